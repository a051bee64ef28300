//! Consume, transform, produce: members of one group copy a source to two partitions, in transactions that
//! also hold their offsets. They abort, doze past their timeouts, and are replaced while they still run.

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_broker::sim::GroupAnswer;
use logmill_proto::v1::{
    CommitOffsetsRequest, EndTransactionRequest, Error, ErrorCode, GroupMembership, GroupOffset,
    GroupProtocol, HeartbeatRequest, InitTransactionsRequest, JoinGroupRequest, SyncGroupRequest,
    TransactionalProducer,
};
use logmill_record::{Batch, BatchBuilder, Headers, ProducerStamp};

use crate::{
    coordinators::{GROUPS, TRANSACTIONS, partition_of},
    ledger::{GROUP, SINKS, SOURCE, SOURCE_PARTITIONS, fetch_offsets},
    report::Path,
    scripts::{Caller, sleep, world},
    world::{World, trace},
};

pub struct Copier {
    /// Names its transactional id, which its successors share.
    number: usize,
    incarnation: u64,
    /// With `repeats` it takes a new epoch with each transaction, as native clients do. Without, it is an older
    /// Kafka client, which is safe only because it takes one after each doubt.
    caller: Caller,
    producer: Option<TransactionalProducer>,
    sequence: i32,
    member: GroupMembership,
    share: Option<Vec<u32>>,
}

impl World {
    /// Starts a copier. One that had this number goes on until it is refused something.
    pub fn start_copier(&mut self, number: usize, is_static: bool) {
        let incarnation =
            self.ledger().incarnations.entry(number).and_modify(|count| *count += 1).or_default();
        let instance_id = if is_static { format!("instance{number}") } else { String::new() };
        let copier = Copier {
            number,
            incarnation: *incarnation,
            caller: Caller { from: None, repeats: self.rng.bool(), timeout: 500 },
            producer: None,
            sequence: 0,
            member: GroupMembership { instance_id, ..GroupMembership::default() },
            share: None,
        };
        self.spawn(None, copier.run());
    }
}

impl Copier {
    async fn run(mut self) {
        while self.is_latest() {
            let Err(error) = self.copy().await else { continue };
            let code = error.code();
            world(|world| {
                trace!(world, "copier {}.{} starts over: {error}", self.number, self.incarnation);
                world.coverage.reach_if(code == ErrorCode::ProducerFenced, Path::ProducerFenced);
                world.coverage.reach_if(code == ErrorCode::UnknownMember, Path::MemberDropped);
            });
            if matches!(code, ErrorCode::UnknownMember | ErrorCode::FencedInstance) {
                (self.member.member_id, self.share) = (String::new(), None);
            } else if matches!(code, ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) {
                self.share = None;
            }
            sleep(20).await;
        }
    }

    fn is_latest(&self) -> bool {
        world(|world| world.ledger().incarnations[&self.number] == self.incarnation)
    }

    /// Aborts whatever is open, finds its place, and copies from there.
    async fn copy(&mut self) -> Result<(), Error> {
        self.init().await?;
        let share = match self.share.clone() {
            Some(share) => share,
            None => self.join().await?,
        };
        let mut positions = BTreeMap::new();
        while self.is_latest() || world(|world| world.is_stormy()) {
            self.heartbeat().await?;
            if positions.len() < share.len() {
                let stable = fetch_offsets(self.caller).await?;
                positions.extend(stable.into_iter().filter(|(partition, _)| share.contains(partition)));
            }
            let end = world(|world| world.source_end());
            let Some((&partition, next)) =
                positions.iter_mut().filter(|(_, next)| **next < end).min_by_key(|(_, next)| **next)
            else {
                sleep(150).await;
                continue;
            };
            doze().await;
            if self.transact(partition, *next..end).await? {
                *next = end;
            }
        }
        Ok(())
    }

    async fn init(&mut self) -> Result<(), Error> {
        let request = InitTransactionsRequest {
            transactional_id: format!("copier{}", self.number),
            timeout_ms: world(|world| if world.is_stormy() { world.rng.u32(500..4000) } else { 10_000 }),
            current: self.producer.take(),
        };
        let producer = self.caller.call(TRANSACTIONS, move |world, address, respond| {
            let spare_id = world.rng.i64(1 << 32..);
            world.coordinate(address, |machine, now| machine.init(now, &request, spare_id), respond);
        });
        (self.producer, self.sequence) = (Some(producer.await?), 0);
        Ok(())
    }

    async fn join(&mut self) -> Result<Vec<u32>, Error> {
        let patience = world(|world| if world.is_stormy() { world.rng.u32(1000..1500) } else { 4000 });
        let caller = Caller { timeout: u64::from(patience) + 300, repeats: false, from: None };
        let request = JoinGroupRequest {
            group: GROUP.to_owned(),
            member_id: self.member.member_id.clone(),
            instance_id: self.member.instance_id.clone(),
            session_timeout_ms: patience,
            protocol_type: "copy".to_owned(),
            protocols: vec![GroupProtocol { name: "any".to_owned(), metadata: Bytes::new() }],
            id_first: self.caller.repeats,
            ..JoinGroupRequest::default()
        };
        let joined = caller.call(GROUPS, move |world, address, respond| {
            world.park(address, |groups, now, ticket| groups.join(now, ticket, &request), respond);
        });
        let GroupAnswer::Joined(joined) = joined.await? else { panic!("a join was answered as a sync") };
        (self.member.member_id, self.member.generation) = (joined.member_id, joined.generation);
        if joined.generation < 0 {
            return Box::pin(self.join()).await;
        }

        let mut shares = BTreeMap::<String, Vec<u8>>::new();
        for partition in (0..SOURCE_PARTITIONS).filter(|_| !joined.members.is_empty()) {
            let owner = &joined.members[world(|world| world.rng.usize(..joined.members.len()))];
            shares.entry(owner.member_id.clone()).or_default().push(partition as u8);
        }
        let request = SyncGroupRequest {
            group: GROUP.to_owned(),
            member: Some(self.member.clone()),
            assignments: shares.into_iter().map(|(member, share)| (member, share.into())).collect(),
            ..SyncGroupRequest::default()
        };
        let synced = caller.call(GROUPS, move |world, address, respond| {
            world.park(address, |groups, now, ticket| groups.sync(now, ticket, &request), respond);
        });
        let GroupAnswer::Synced(synced) = synced.await? else { panic!("a sync was answered as a join") };
        let share: Vec<u32> = synced.assignment.iter().copied().map(u32::from).collect();
        world(|world| world.ledger().check_share(&self.member, &share));
        Ok(self.share.insert(share).clone())
    }

    async fn heartbeat(&self) -> Result<(), Error> {
        let request = HeartbeatRequest { group: GROUP.to_owned(), member: Some(self.member.clone()) };
        let beat = Caller { repeats: true, ..self.caller }.call(GROUPS, move |world, address, respond| {
            let outcome = world.peek(address, |groups, now| groups.heartbeat(now, &request));
            respond(world, outcome);
        });
        beat.await
    }

    /// Says whether it committed.
    async fn transact(&mut self, partition: u32, offsets: std::ops::Range<i64>) -> Result<bool, Error> {
        let (caller, producer) = (self.caller, self.producer.clone().expect("it has begun with `init`"));
        let adding = producer.clone();
        let added = caller.call(TRANSACTIONS, move |world, address, respond| {
            let (partitions, groups) = (SINKS.map(partition_of), [GROUP.to_owned()]);
            world.coordinate(
                address,
                |machine, now| machine.add(now, &adding, &partitions, &groups),
                respond,
            );
        });
        added.await?;

        let attempt = world(|world| world.ledger().begin(partition, offsets.clone()));
        let (commit, is_hasty) = world(|world| (!world.misfortune(0.35), world.rng.u8(..4) > 0));
        let (batch, is_hasty) = (self.batch(&producer, attempt, offsets.clone()), is_hasty && !commit);
        let offset = GroupOffset {
            topic: SOURCE.to_owned(),
            partition,
            offset: offsets.end,
            ..GroupOffset::default()
        };
        let request = CommitOffsetsRequest {
            group: GROUP.to_owned(),
            member: Some(self.member.clone()),
            offsets: vec![offset],
            transaction: Some(producer.clone()),
        };
        let writes = write(caller, batch, request);
        if is_hasty {
            // The abort races with the writes.
            world(|world| world.spawn(None, async { _ = writes.await }));
            sleep(world(|world| world.rng.u64(..60))).await;
        } else {
            writes.await?;
            doze().await;
        }

        world(|world| world.ledger().ask(attempt, commit));
        let request =
            EndTransactionRequest { producer: Some(producer.clone()), commit, new_epoch: caller.repeats };
        let next = caller.call(TRANSACTIONS, move |world, address, respond| {
            let spare_id = world.rng.i64(1 << 32..);
            world.coordinate(address, |machine, now| machine.end(now, &request, spare_id), respond);
        });
        let next = next.await?;
        world(|world| world.ledger().acknowledge(attempt));
        if next != producer {
            (self.producer, self.sequence) = (Some(next), 0);
        } else if is_hasty {
            self.init().await?;
        }
        Ok(commit)
    }

    fn batch(
        &mut self,
        producer: &TransactionalProducer,
        attempt: usize,
        offsets: std::ops::Range<i64>,
    ) -> Batch {
        let (id, epoch) = (producer.producer_id, producer.epoch as i16);
        let stamp = ProducerStamp { id, epoch, base_sequence: self.sequence, transactional: true };
        let mut batch = BatchBuilder::new().producer(stamp);
        for offset in offsets {
            let key = format!("key{}", offset % 7);
            batch.push(0, Some(key.as_bytes()), Some(attempt.to_string().as_bytes()), Headers::NONE);
            self.sequence += 1;
        }
        batch.finish()
    }
}

/// Writes the batch to each sink, and then the offsets.
async fn write(caller: Caller, batch: Batch, offsets: CommitOffsetsRequest) -> Result<(), Error> {
    for sink in SINKS {
        let (sent, producer) = (batch.clone(), offsets.transaction.clone().unwrap_or_default());
        let appended = caller.call(sink, move |world, address, respond| {
            world.produce_in_transaction(address, producer, sent, respond);
        });
        let appended = appended.await?;
        world(|world| world.check_acknowledged(sink, &batch, appended));
    }
    caller.call(GROUPS, move |world, address, respond| world.commit_offsets(address, offsets, respond)).await
}

/// Now and then, stops for longer than its session and its transaction last.
async fn doze() {
    let chance = world(|world| world.ledger().doze);
    sleep(world(|world| if world.misfortune(chance) { world.rng.u64(1000..4000) } else { 0 })).await;
}
