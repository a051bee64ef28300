//! Drives the real group and transaction machines on the leaders of their partitions, in rounds, as a node's
//! shards do: nothing is answered before the records of its round are committed.

use std::collections::{BTreeMap, VecDeque};

use logmill_broker::sim::{
    Coordinator, Effect, GroupAnswer, Markers, PartitionId, Proposal, Reader, Role, TopicId,
};
use logmill_proto::v1::{CommitOffsetsRequest, Error, ErrorCode, TransactionalProducer};
use logmill_record::{Batch, BatchBuilder, Headers};

use crate::{
    clients::Answer,
    controller::Cleanup,
    node::{Address, Life},
    report::{Invariant, Path, require},
    scripts::{Caller, Respond, not_here, sleep, world},
    world::{World, trace},
};

/// The groups of the two coordinators' partitions.
pub const GROUPS: usize = 0;
pub const TRANSACTIONS: usize = 1;

type Release = Box<dyn FnOnce(&mut World)>;

pub struct Shard {
    machine: Coordinator,
    seat: Seat,
    offset: i64,
    /// Its clock less the world's. It does not jump.
    clock_lead: i64,
    is_writing: bool,
    waiting: Vec<Release>,
    parked: BTreeMap<u64, Respond<GroupAnswer>>,
}

/// One shard, from loading to closing.
#[derive(Clone, Copy, PartialEq)]
struct Seat {
    life: Life,
    term: u64,
    number: u64,
}

pub fn partition_of(group: usize) -> PartitionId {
    PartitionId { topic: TopicId(group as u64), index: 0 }
}

impl World {
    pub fn add_coordinators(&mut self) {
        for (group, role) in [(GROUPS, Role::Groups), (TRANSACTIONS, Role::Transactions)] {
            assert_eq!(self.add_group(Cleanup::Compact), group);
            for node in 0..self.nodes.len() {
                self.every(100, move |world| {
                    let local = world.local(node, group).map(|hosted| hosted.life);
                    local
                        .filter(|_| world.is_running(node))
                        .into_iter()
                        .for_each(|life| world.tend_shard(life, role));
                });
            }
        }
    }

    fn tend_shard(&mut self, life: Life, role: Role) {
        let (address, number, clock) = (life.address, self.rng.u64(..), self.wall_clock(life.address.node()));
        let hosted = self.nodes[address.node()].replicas.get_mut(&address).expect("it is local");
        let view = hosted.replica.view();
        hosted.shard.take_if(|shard| !view.leading || view.term != shard.seat.term);
        if view.leading && hosted.shard.is_none() {
            let reader = Reader::new(&hosted.replica);
            let is_compacted = hosted.replica.reader().segments()[0].compacted;
            let (machine, offset) = match Coordinator::load(role, &reader, number, clock) {
                Ok(loaded) => loaded,
                Err(problem) => return self.cannot_read(address, &problem),
            };
            let (seat, clock_lead) = (Seat { life, term: view.term, number }, clock - self.now as i64);
            let (waiting, parked) = Default::default();
            hosted.shard =
                Some(Shard { machine, seat, offset, clock_lead, is_writing: false, waiting, parked });
            trace!(self, "{address} coordinates {role:?} from offset {offset}");
            self.coverage.reach_if(is_compacted, Path::CoordinatorLoadedCompactedLog);
            return self.begin_round(address, true);
        }
        self.begin_round(address, false);
    }

    /// Only a damaged log may be unreadable. An audit finds the damage, and stops the replica.
    pub fn cannot_read(&mut self, address: Address, problem: &str) {
        let was_damaged = self.climate.damaged_node == Some(address.node());
        require!(was_damaged, Invariant::NeedlessStop, "{address} cannot be read: {problem}");
        self.audit(address);
    }

    fn shard(&mut self, address: Address) -> Option<&mut Shard> {
        self.nodes[address.node()].replicas.get_mut(&address)?.shard.as_mut()
    }

    fn seated(&mut self, seat: Seat) -> Option<&mut Shard> {
        self.shard(seat.life.address).filter(|shard| shard.seat == seat)
    }

    /// Runs a step that queues nothing.
    pub fn peek<T>(
        &mut self,
        address: Address,
        step: impl FnOnce(&mut Coordinator, i64) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let now = self.now as i64;
        let shard = self.shard(address).ok_or_else(not_here)?;
        step(&mut shard.machine, now + shard.clock_lead)
    }

    /// Runs a step, and answers once all that it saw or did is committed.
    pub fn coordinate<T: 'static>(
        &mut self,
        address: Address,
        step: impl FnOnce(&mut Coordinator, i64) -> Result<T, Error>,
        respond: Respond<T>,
    ) {
        let result = self.peek(address, step);
        let Some(shard) = self.shard(address) else { return respond(self, result) };
        shard.waiting.push(Box::new(move |world| respond(world, result)));
        self.begin_round(address, false);
    }

    /// Runs a join or a sync, which waits for other members.
    pub fn park(
        &mut self,
        address: Address,
        step: impl FnOnce(&mut Coordinator, i64, u64) -> Result<(), Error>,
        respond: Respond<GroupAnswer>,
    ) {
        let ticket = self.rng.u64(..);
        let Some(shard) = self.shard(address) else { return respond(self, Err(not_here())) };
        shard.parked.insert(ticket, respond);
        let seat = shard.seat;
        let refuse = move |world: &mut Self, outcome: Result<(), Error>| {
            outcome.unwrap_or_else(|error| world.perform(seat, Effect::Answer(ticket, Err(error))));
        };
        self.coordinate(address, |machine, now| step(machine, now, ticket), Box::new(refuse));
    }

    fn begin_round(&mut self, address: Address, is_first: bool) {
        // Any prefix of a round's records may be all that is committed.
        let (now, per_batch) = (self.now as i64, [1, 100][self.rng.usize(..2)]);
        let Some(shard) = self.shard(address).filter(|shard| !shard.is_writing) else { return };
        let (records, effects) = shard.machine.take_round(now + shard.clock_lead);
        let (seat, waiting) = (shard.seat, std::mem::take(&mut shard.waiting));
        if records.is_empty() && effects.is_empty() && waiting.is_empty() {
            return;
        }
        shard.is_writing = true;
        let resumes = is_first && effects.iter().any(|effect| matches!(effect, Effect::End(_)));
        self.coverage.reach_if(resumes, Path::EndingResumed);
        let release = Box::new(move |world: &mut Self| {
            world.seated(seat).expect("only open shards release").is_writing = false;
            waiting.into_iter().for_each(|release| release(world));
            effects.into_iter().for_each(|effect| world.perform(seat, effect));
            world.begin_round(address, false);
        });
        let batches = records.chunks(per_batch).map(|records| {
            let mut batch = BatchBuilder::new();
            records.iter().for_each(|(key, value)| batch.push(0, Some(key), value.as_deref(), Headers::NONE));
            batch.finish()
        });
        self.write_round(seat, batches.collect(), release);
    }

    /// Appends the batches in turn. With none, it confirms that the replica still leads.
    fn write_round(&mut self, seat: Seat, mut batches: VecDeque<Batch>, release: Release) {
        let address = seat.life.address;
        let shard = self.seated(seat).expect("only open shards write");
        let proposal = batches.pop_front().map(|batch| {
            let offset = Some(shard.offset);
            shard.offset += i64::from(batch.offset_count());
            Proposal::Append { batch, term: Some(seat.term), offset }
        });
        let reply = Box::new(move |world: &mut Self, answer: Answer| {
            if world.seated(seat).is_none() {
                return;
            }
            let hosted = world.nodes[address.node()].replicas.get_mut(&address).expect("it is seated");
            if answer.is_err() || hosted.replica.view().term != seat.term {
                hosted.shard = None;
            } else if batches.is_empty() {
                release(world);
            } else {
                world.write_round(seat, batches, release);
            }
        });
        self.input(address, |replica, now| match proposal {
            Some(proposal) => replica.propose(now, proposal, reply),
            None => replica.confirm(reply),
        });
    }

    fn perform(&mut self, seat: Seat, effect: Effect) {
        match effect {
            Effect::Answer(ticket, answer) => {
                if let Some(respond) = self.seated(seat).and_then(|shard| shard.parked.remove(&ticket)) {
                    respond(self, answer);
                }
            }
            Effect::End(markers) => self.spawn(Some(seat.life.address.node()), async move {
                _ = end_transaction(seat, markers).await;
            }),
        }
    }

    /// Appends a transaction's batch, once the coordinator has said that this partition will get its marker.
    pub fn produce_in_transaction(
        &mut self,
        address: Address,
        producer: TransactionalProducer,
        batch: Batch,
        respond: Respond<logmill_broker::sim::Appended>,
    ) {
        let hosted = &self.nodes[address.node()].replicas[&address];
        let (life, view) = (hosted.life, hosted.replica.view());
        if !view.leading {
            return respond(self, Err(not_here()));
        }
        let is_open = hosted
            .replica
            .state()
            .read()
            .producers
            .in_transaction(batch.producer_id(), batch.producer_epoch());
        self.spawn(Some(address.node()), async move {
            if !is_open
                && let Err(error) = verify(address.node(), producer, Ok(partition_of(address.group))).await
            {
                return world(|world| respond(world, Err(error)));
            }
            let transaction_checked_at = (!is_open).then_some(view.applied_index);
            let proposal = Proposal::Produce { batch, any_first_sequence: false, transaction_checked_at };
            world(|world| {
                let queueing = world.queueing();
                world.later(life, queueing, move |world| {
                    world.input(address, |replica, now| replica.propose(now, proposal, respond));
                });
            });
        });
    }

    /// Stores a group's offsets. Those of a transaction are verified first, as its batches are.
    pub fn commit_offsets(&mut self, address: Address, request: CommitOffsetsRequest, respond: Respond<()>) {
        let now = self.now as i64;
        let Some(shard) = self.shard(address) else { return respond(self, Err(not_here())) };
        let (seat, asked_at) = (shard.seat, now + shard.clock_lead);
        self.spawn(Some(address.node()), async move {
            let mut verified = None;
            if let Some(producer) = request.transaction.clone() {
                match verify(address.node(), producer, Err(request.group.clone())).await {
                    Ok(serial) => verified = Some((serial, asked_at)),
                    Err(error) => return world(|world| respond(world, Err(error))),
                }
                sleep(world(World::queueing)).await;
            }
            world(|world| match world.seated(seat) {
                Some(_) => world.coordinate(
                    address,
                    |groups, now| groups.commit_offsets(now, &request, verified),
                    respond,
                ),
                None => respond(world, Err(not_here())),
            });
        });
    }

    /// How long a verified write waits for its turn. Its transaction may end meanwhile.
    fn queueing(&mut self) -> u64 {
        let longest = if self.rng.u8(..12) == 0 { 1500 } else { 120 };
        if self.misfortune(0.35) { self.rng.u64(..longest) } else { 0 }
    }
}

/// Asks whether a partition, or the group of some name, is part of an open transaction.
async fn verify(
    node: usize,
    producer: TransactionalProducer,
    target: Result<PartitionId, String>,
) -> Result<u64, Error> {
    let verified = Caller::on(node).call(TRANSACTIONS, move |world, address, respond| {
        let target = target.as_ref().copied().map_err(String::as_str);
        world.coordinate(address, |machine, _| machine.verify(&producer, target), respond);
    });
    verified.await.map_err(|error| match error.code().is_retriable() {
        true => Error::new(ErrorCode::Unavailable, "cannot check the transaction"),
        false => error,
    })
}

/// Tells the groups and then the partitions, unless the shard closes first.
async fn end_transaction(seat: Seat, Markers { name, marker, partitions, groups }: Markers) -> Option<()> {
    let address = seat.life.address;
    let (caller, is_open) = (Caller::on(address.node()), || world(|world| world.seated(seat).map(drop)));
    for group in groups {
        let settle = move |world: &mut World, address, respond| {
            let step = |groups: &mut Coordinator, now| {
                groups.settle_offsets(now, &group, marker);
                Ok(())
            };
            world.coordinate(address, step, respond);
        };
        while caller.call(GROUPS, settle.clone()).await.is_err() {
            is_open()?;
        }
    }
    for partition in partitions {
        while caller.propose(partition.topic.0 as usize, Proposal::Marker(marker)).await.is_err() {
            is_open()?;
        }
    }
    is_open()?;
    let complete = |machine: &mut Coordinator, now| {
        machine.complete(now, &name, marker.serial);
        Ok(())
    };
    world(|world| world.coordinate(address, complete, Box::new(|_, _| {})));
    Some(())
}
