//! The clients: idempotent producers that retry, writers that do not, and readers that want the latest.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use bytes::Bytes;
use logmill_broker::sim::{Appended, EntryKind, Proposal};
use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::{Batch, BatchBuilder, Headers, ProducerStamp};

use crate::{
    network::Peer,
    report::{Invariant, Path, require},
    world::{STORM_ENDS, World},
};

pub type Answer = Result<Appended, Error>;
/// What happens, on the replica's node, when it answers a request.
pub type Reply = Box<dyn FnOnce(&mut World, Answer)>;
/// Makes up a record's key and value for a group.
pub type Generator = fn(&mut fastrand::Rng, usize) -> (Option<String>, Option<String>);

/// As for Kafka's producers.
const MAX_IN_FLIGHT: usize = 5;
/// Far enough from 0 that no window starts before it.
const FIRST_TIMESTAMP: i64 = 2000;

#[derive(Default)]
pub struct Clients {
    /// How far a record's timestamp may be behind the time at which it is made.
    pub disorder: i64,
    /// How often the producers of a job's inputs write, if not as usual.
    pub job_period: Option<u64>,
    producers: Vec<Producer>,
    /// The values of one-off writes that are committed, and of those that were certainly refused.
    committed: BTreeSet<Bytes>,
    refused: BTreeSet<Bytes>,
    /// Groups that have yet to confirm a read after the last crash.
    unconfirmed: BTreeSet<usize>,
}

struct Producer {
    group: usize,
    next_sequence: i32,
    /// By first sequence number. A batch stays until it and all before it are acknowledged.
    in_flight: BTreeMap<i32, InFlight>,
    /// The sequence number that the log should get next.
    committed_sequence: i32,
}

struct InFlight {
    batch: Batch,
    acknowledged: bool,
    send_at: u64,
}

impl World {
    /// Sends a proposal to the likely leader. Each may be lost or repeated, and so may each answer.
    pub fn request(
        &mut self,
        from: Peer,
        group: usize,
        proposal: Proposal,
        answered: impl Fn(&mut Self, Answer) + 'static,
    ) {
        let (node, answered) = (self.likely_leader(group), Rc::new(answered));
        self.send(from, Some(node), move |world| {
            let reply = move |world: &mut Self, answer| {
                world.send_at_most_once(Some(node), from, move |world| answered(world, answer));
            };
            world.propose_on(node, group, proposal, Box::new(reply));
        });
    }

    fn propose_on(&mut self, node: usize, group: usize, proposal: Proposal, reply: Reply) {
        self.on_node(node, move |world| {
            if let Some(address) = world.local(node, group).map(|hosted| hosted.life.address) {
                world.input(address, |replica, now| replica.propose(now, proposal, reply));
            }
        });
    }

    /// A producer that writes in bursts while the storm lasts, and retries until all is acknowledged.
    pub fn add_producer(&mut self, group: usize, period: u64, generate: Generator) {
        let number = self.clients.producers.len();
        self.clients.producers.push(Producer {
            group,
            next_sequence: 0,
            in_flight: BTreeMap::new(),
            committed_sequence: 0,
        });
        self.every(period, move |world| {
            if world.groups[group].is_deleted {
                return world.clients.producers[number].in_flight.clear();
            }
            if world.clients_are_busy() && world.clients.producers[number].in_flight.len() < MAX_IN_FLIGHT {
                world.add_batch(number, generate);
            }
            world.send_due_batches(number);
        });
    }

    /// All clients rest at the same times, so that groups go quiet.
    fn clients_are_busy(&self) -> bool {
        self.is_stormy() && self.now % 6000 < 4800
    }

    fn add_batch(&mut self, number: usize, generate: Generator) {
        let producer = &mut self.clients.producers[number];
        let base_sequence = producer.next_sequence;
        let stamp = ProducerStamp { id: number as i64, epoch: 0, base_sequence, transactional: false };
        let mut builder = BatchBuilder::new().producer(stamp);
        for _ in 0..self.rng.usize(1..4) {
            let (key, value) = generate(&mut self.rng, producer.group);
            let (key, value) = (key.as_deref().map(str::as_bytes), value.as_deref().map(str::as_bytes));
            let timestamp = FIRST_TIMESTAMP + self.now as i64 - self.rng.i64(0..=self.clients.disorder);
            builder.push(timestamp, key, value, Headers::NONE);
            producer.next_sequence += 1;
        }
        producer
            .in_flight
            .insert(base_sequence, InFlight { batch: builder.finish(), acknowledged: false, send_at: 0 });
    }

    fn send_due_batches(&mut self, number: usize) {
        let producer = &mut self.clients.producers[number];
        let (group, mut due) = (producer.group, Vec::new());
        for waiting in producer
            .in_flight
            .values_mut()
            .filter(|waiting| !waiting.acknowledged && waiting.send_at <= self.now)
        {
            waiting.send_at = self.now + 300;
            due.push(waiting.batch.clone());
        }
        for batch in due {
            let proposal = Proposal::Produce {
                batch: batch.clone(),
                any_first_sequence: false,
                transaction_checked_at: None,
            };
            self.request(None, group, proposal, move |world, answer| {
                world.producer_answered(number, &batch, answer)
            });
        }
    }

    fn producer_answered(&mut self, number: usize, batch: &Batch, answer: Answer) {
        let group = self.clients.producers[number].group;
        match &answer {
            Ok(appended) => self.check_acknowledged(group, batch, *appended),
            Err(error) => {
                self.coverage.reach_if(error.code() == ErrorCode::OutcomeUnknown, Path::OutcomeUnknown)
            }
        }
        let in_flight = &mut self.clients.producers[number].in_flight;
        if let Some(waiting) = in_flight.get_mut(&batch.base_sequence()) {
            waiting.acknowledged |= answer.is_ok();
            waiting.send_at = self.now;
        }
        while in_flight.first_key_value().is_some_and(|(_, first)| first.acknowledged) {
            in_flight.pop_first();
        }
    }

    pub fn check_acknowledged(&mut self, group: usize, batch: &Batch, appended: Appended) {
        let history = &mut self.groups[group].history;
        let mut committed = history.entries.range(..=appended.index).rev().map(|(_, (entry, _))| entry);
        let found = committed
            .find(|entry| entry.header.has_batch() && entry.header.base_offset <= appended.base_offset);
        // The first 16 bytes are the broker's to stamp.
        let found = found.filter(|entry| {
            entry.header.base_offset == appended.base_offset && entry.payload[16..] == batch.bytes()[16..]
        });
        require!(
            found.is_some(),
            Invariant::Durability,
            "group {group} acknowledged {appended:?} and has not committed it"
        );
        self.coverage.reach_if(
            found.is_some_and(|entry| entry.header.index < appended.index),
            Path::RepeatAcknowledged,
        );
        self.coverage.reach_if(self.now < STORM_ENDS, Path::AcknowledgedInTheStorm);
        history.acknowledged_offset = history.acknowledged_offset.max(appended.base_offset + 1);
    }

    /// Checks an entry that has just been committed against what the clients know.
    pub fn check_committed_write(&mut self, group: usize, index: u64) {
        let (entry, records) = &self.groups[group].history.entries[&index];
        if EntryKind::of(entry) != Some(EntryKind::Records) {
            return;
        }
        let batch = Batch::from_stored(entry.payload.clone()).unwrap();
        if batch.is_transactional() {
            return;
        }
        if let Ok(number) = usize::try_from(batch.producer_id()) {
            let (found, wanted) =
                (batch.base_sequence(), &mut self.clients.producers[number].committed_sequence);
            require!(
                found == *wanted,
                Invariant::ProducerOrder,
                "producer {number} got sequence {found} in, for {wanted}"
            );
            *wanted += records.len() as i32;
        } else if let Some(value) = records[0].value.clone() {
            require!(
                !self.clients.refused.contains(&value),
                Invariant::FailedWriteAbsent,
                "{value:?} was refused"
            );
            self.clients.committed.insert(value);
        }
    }

    /// A writer that tries each record once, at any node, and believes what the error says.
    pub fn add_one_off_writer(&mut self, group: usize) {
        self.every(150, move |world| {
            if !world.clients_are_busy() {
                return;
            }
            let (value, mut builder) =
                (Bytes::from(format!("once to {group} at {}", world.now)), BatchBuilder::new());
            builder.push(0, Some(b"once"), Some(&value), Headers::NONE);
            let batch = builder.finish();
            let proposal = Proposal::Produce {
                batch: batch.clone(),
                any_first_sequence: false,
                transaction_checked_at: None,
            };
            let reply = move |world: &mut Self, answer: Answer| match answer {
                Ok(appended) => world.check_acknowledged(group, &batch, appended),
                Err(error) if error.code().may_have_happened() => {}
                Err(error) => {
                    require!(
                        !world.clients.committed.contains(&value),
                        Invariant::FailedWriteAbsent,
                        "{value:?}: {error}"
                    );
                    world.clients.refused.insert(value);
                    world.coverage.reach(Path::WriteRefused);
                }
            };
            let node = world.likely_leader(group);
            world.propose_on(node, group, proposal, Box::new(reply));
        });
    }

    /// Moves the start of a log up behind the writers, as retention would.
    pub fn add_trimmer(&mut self, group: usize) {
        self.every(500, move |world| {
            if world.clients_are_busy() {
                let before_offset = world.groups[group].history.acknowledged_offset - world.rng.i64(0..20);
                world.request(None, group, Proposal::Trim { before_offset }, |_, _| {});
            }
        });
    }

    /// Asks each node, leader or not, to confirm that it has the latest.
    pub fn add_reader(&mut self, group: usize) {
        self.every(350, move |world| {
            if world.clients_are_busy() || world.clients.unconfirmed.contains(&group) {
                for node in 0..world.nodes.len() {
                    world.on_node(node, move |world| world.confirm_on(node, group));
                }
            }
        });
    }

    fn confirm_on(&mut self, node: usize, group: usize) {
        let Some(address) = self.local(node, group).map(|hosted| hosted.life.address) else { return };
        let acknowledged = self.groups[group].history.acknowledged_offset;
        let reply = move |world: &mut Self, answer: Answer| {
            if let Ok(Appended { base_offset: end, .. }) = answer {
                require!(
                    end >= acknowledged,
                    Invariant::FreshRead,
                    "{address} ends at {end}, before {acknowledged}"
                );
                world.clients.unconfirmed.remove(&group);
            }
        };
        self.input(address, |replica, _| replica.confirm(Box::new(reply)));
    }

    pub fn ask_every_group_again(&mut self) {
        self.clients.unconfirmed = self.clients.producers.iter().map(|producer| producer.group).collect();
    }

    pub fn unfinished_clients(&self) -> Option<String> {
        let waiting = self.clients.producers.iter().find(|producer| !producer.in_flight.is_empty());
        let unconfirmed =
            self.clients.unconfirmed.iter().copied().find(|group| !self.groups[*group].is_deleted);
        let group = waiting.map(|producer| producer.group).or(unconfirmed)?;
        Some(format!(
            "a client of group {group} still waits; {}",
            self.unconverged(group).unwrap_or_default()
        ))
    }
}
