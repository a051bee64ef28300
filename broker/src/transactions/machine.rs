//! The transactional ids of one partition of the transactions' topic, as a state machine without IO.
//!
//! A transaction is Ongoing from its first partition until a decision is stored: PrepareCommit or PrepareAbort.
//! From then on the outcome is fixed. Its markers are written, by this coordinator or the next, and only then
//! is it complete and can the next one begin.

use std::collections::{BTreeMap, BTreeSet};

use logmill_proto::v1::{
    Error, ErrorCode, TransactionDescription, TransactionState as State, TransactionalProducer,
};
use prost::Message;

use super::records::{self, Key, Place, Producer, Transaction};
use crate::coordinator::{DAY, FormatError, MINUTE, Machine, Millis, Output, decode_value};

const TIMEOUTS: std::ops::RangeInclusive<Millis> = 1..=15 * MINUTE;
const ID_RETENTION: Millis = 7 * DAY;
/// No producer gets this epoch, so there is always one left with which to fence it.
const LAST_EPOCH: i32 = i16::MAX as i32;
const MAX_IDS: usize = 100_000;
const MAX_PARTITIONS: usize = 10_000;
const MAX_GROUPS: usize = 16;
/// The memory that the partitions and groups of all unfinished transactions may take.
const MAX_TARGET_BYTES: usize = 32 << 20;

/// Markers to write. Once they all are, call `Transactions::complete`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ending {
    pub transactional_id: String,
    pub producer: Producer,
    pub serial: u64,
    pub commit: bool,
    pub partitions: Vec<Place>,
    pub groups: Vec<String>,
}

/// What a producer is about to write to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target<'a> {
    Partition(Place),
    Group(&'a str),
}

#[derive(Debug, Default)]
pub(crate) struct Transactions {
    ids: BTreeMap<String, Transaction>,
    timers: BTreeSet<(Millis, String)>,
    target_bytes: usize,
    output: Output<Ending>,
}

impl Transactions {
    /// `spare_id` is an unused producer id, for a new transactional id or one that has run out of epochs.
    pub(super) fn init(
        &mut self,
        now: Millis,
        name: &str,
        timeout_ms: u32,
        current: Option<Producer>,
        spare_id: i64,
    ) -> Result<Producer, Error> {
        if !TIMEOUTS.contains(&timeout_ms.into()) {
            let message =
                format!("the transaction timeout is {timeout_ms} ms; give one of at most 15 minutes");
            return Err(Error::new(ErrorCode::InvalidTimeout, message));
        }
        let Some(mut transaction) = self.ids.get(name).cloned() else {
            if self.ids.len() >= MAX_IDS {
                let message = "the coordinator holds as many transactional ids as it may; reuse ids";
                return Err(Error::new(ErrorCode::Overloaded, message));
            }
            let producer = Producer { id: spare_id, epoch: 0 };
            let state = State::Empty.into();
            let first =
                Transaction { producer, previous: current, state, timeout_ms, ..Transaction::default() };
            self.store(now, name, first);
            return Ok(producer);
        };
        let is_repeat = current.is_some() && current == transaction.previous;
        if !is_repeat && current.is_some_and(|current| current != transaction.producer) {
            return Err(fenced(name));
        }
        match transaction.state() {
            State::PrepareCommit | State::PrepareAbort => return Err(still_ending()),
            State::Ongoing if is_repeat => return Ok(transaction.producer),
            State::Ongoing => {
                transaction.raise_epoch(current);
                self.decide(now, name, transaction, false, None);
                return Err(still_ending());
            }
            _ if is_repeat => {}
            _ => transaction.raise_epoch(current),
        }
        transaction.renew_if_exhausted(spare_id);
        transaction.set_state(State::Empty);
        transaction.timeout_ms = timeout_ms;
        let producer = transaction.producer;
        self.store(now, name, transaction);
        Ok(producer)
    }

    pub(super) fn add(
        &mut self,
        now: Millis,
        name: &str,
        producer: Producer,
        partitions: &[Place],
        groups: &[String],
    ) -> Result<(), Error> {
        let before = self.held_by(name, producer)?;
        let mut transaction = before.clone();
        match transaction.state() {
            State::PrepareCommit | State::PrepareAbort => return Err(still_ending()),
            State::Ongoing => {}
            _ => {
                transaction.set_state(State::Ongoing);
                transaction.serial += 1;
                transaction.start_time = now;
            }
        }
        merge(&mut transaction.partitions, partitions);
        merge(&mut transaction.groups, groups);
        if transaction.partitions.len() > MAX_PARTITIONS || transaction.groups.len() > MAX_GROUPS {
            let message = format!(
                "a transaction has at most {MAX_PARTITIONS} partitions and {MAX_GROUPS} groups; split it"
            );
            return Err(Error::new(ErrorCode::InvalidArgument, message));
        }
        if self.target_bytes - before.target_bytes() + transaction.target_bytes() > MAX_TARGET_BYTES {
            let message =
                "the coordinator holds as many open transactions as it may; retry when some have ended";
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        let size = |transaction: &Transaction| {
            (transaction.serial, transaction.partitions.len(), transaction.groups.len())
        };
        if size(&transaction) != size(before) {
            self.store(now, name, transaction);
        }
        Ok(())
    }

    /// With a `spare_id`, as for `init`, the producer goes on in a new epoch.
    pub(super) fn end(
        &mut self,
        now: Millis,
        name: &str,
        producer: Producer,
        commit: bool,
        spare_id: Option<i64>,
    ) -> Result<Producer, Error> {
        if let (Some(transaction), Some(spare_id)) = (self.ids.get(name), spare_id)
            && transaction.previous == Some(producer)
        {
            if transaction.outcome() != Some(commit) {
                return Err(self.refusal(name, producer));
            }
            let mut transaction = transaction.clone();
            transaction.renew_if_exhausted(spare_id);
            let next = transaction.producer;
            self.store(now, name, transaction);
            return Ok(next);
        }

        let mut transaction = self.held_by(name, producer)?.clone();
        match (transaction.state(), spare_id) {
            (State::Ongoing, None) => {}
            (State::PrepareCommit | State::PrepareAbort, Some(_)) => return Err(still_ending()),
            (_, Some(_)) => transaction.raise_epoch(Some(producer)),
            (_, None) if transaction.outcome() == Some(commit) => return Ok(producer),
            (_, None) => {
                let wanted = if commit { "commit" } else { "abort" };
                let message = format!("transactional id {name:?} has no open transaction to {wanted}");
                return Err(Error::new(ErrorCode::InvalidTransactionState, message));
            }
        }
        Ok(self.decide(now, name, transaction, commit, spare_id))
    }

    /// Takes note that the markers of an `Ending` are written.
    pub(super) fn complete(&mut self, now: Millis, name: &str, serial: u64) {
        let Some(mut transaction) = self.ids.get(name).filter(|found| found.serial == serial).cloned() else {
            return;
        };
        match transaction.state() {
            State::PrepareCommit => transaction.set_state(State::CompleteCommit),
            State::PrepareAbort => transaction.set_state(State::CompleteAbort),
            _ => return,
        }
        (transaction.partitions, transaction.groups) = (Vec::new(), Vec::new());
        self.store(now, name, transaction);
    }

    /// The serial of the producer's open transaction, if the target is part of it and so will get its marker.
    pub(super) fn verify(&self, name: &str, producer: Producer, target: Target) -> Result<u64, Error> {
        let transaction = self.held_by(name, producer)?;
        let added = match target {
            Target::Partition(place) => transaction.partitions.binary_search(&place).is_ok(),
            Target::Group(group) => transaction.groups.iter().any(|added| added == group),
        };
        if added && transaction.state() == State::Ongoing {
            return Ok(transaction.serial);
        }
        let message =
            format!("the write is not part of an open transaction of {name:?}; add its target first");
        Err(Error::new(ErrorCode::InvalidTransactionState, message))
    }

    pub(super) fn is_ending(&self, name: &str) -> bool {
        self.ids.get(name).is_some_and(Transaction::is_ending)
    }

    pub(super) fn list(&self) -> Vec<TransactionDescription> {
        self.ids.iter().map(|(name, transaction)| transaction.summary(name)).collect()
    }

    /// The description, with its partitions apart: only the caller knows the names of their topics.
    pub(super) fn describe(&self, name: &str) -> Result<(TransactionDescription, Vec<Place>), Error> {
        let transaction = self.ids.get(name).ok_or_else(|| unknown_id(name))?;
        let groups = transaction.groups.clone();
        Ok((TransactionDescription { groups, ..transaction.summary(name) }, transaction.partitions.clone()))
    }

    fn held_by(&self, name: &str, producer: Producer) -> Result<&Transaction, Error> {
        let held =
            self.ids.get(name).filter(|found| found.producer == producer && producer.epoch < LAST_EPOCH);
        held.ok_or_else(|| self.refusal(name, producer))
    }

    /// Why a producer does not hold a transactional id.
    fn refusal(&self, name: &str, producer: Producer) -> Error {
        match self.ids.get(name) {
            Some(found) if found.previous == Some(producer) => {
                let message = format!(
                    "the transaction of {name:?} has ended, by its timeout of {} ms or by an earlier call; \
                     abort, and begin another",
                    found.timeout_ms
                );
                Error::new(ErrorCode::ProducerFenced, message)
            }
            Some(found) if found.producer.id == producer.id => fenced(name),
            _ => unknown_id(name),
        }
    }

    /// Fixes the outcome, and asks for the markers. Gives the producer that may begin the next transaction.
    fn decide(
        &mut self,
        now: Millis,
        name: &str,
        mut transaction: Transaction,
        commit: bool,
        spare_id: Option<i64>,
    ) -> Producer {
        transaction.set_state(if commit { State::PrepareCommit } else { State::PrepareAbort });
        transaction.marked_by = transaction.producer;
        if let Some(spare_id) = spare_id {
            transaction.renew_if_exhausted(spare_id);
        }
        self.output.actions.extend(transaction.ending(name));
        let next = transaction.producer;
        self.store(now, name, transaction);
        next
    }

    fn store(&mut self, now: Millis, name: &str, mut transaction: Transaction) {
        transaction.update_time = now;
        self.output.put(&Key::new(name), &transaction);
        self.replace(name, Some(transaction));
    }

    fn replace(&mut self, name: &str, transaction: Option<Transaction>) {
        if let Some(former) = self.ids.remove(name) {
            self.target_bytes -= former.target_bytes();
            if let Some(time) = former.deadline() {
                self.timers.remove(&(time, name.to_owned()));
            }
        }
        if let Some(transaction) = transaction {
            self.target_bytes += transaction.target_bytes();
            self.timers.extend(transaction.deadline().map(|time| (time, name.to_owned())));
            self.ids.insert(name.to_owned(), transaction);
        }
    }
}

impl Machine for Transactions {
    type Action = Ending;

    fn new(_seed: u64) -> Self {
        Self::default()
    }

    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        let key = Key::decode(key)?;
        if key.kind != records::TRANSACTION {
            return Err(FormatError::UnknownKind(key.kind));
        }
        self.replace(&key.transactional_id, value.map(decode_value).transpose()?);
        Ok(())
    }

    fn start(&mut self, now: Millis) {
        self.output
            .actions
            .extend(self.ids.iter().filter_map(|(name, transaction)| transaction.ending(name)));
        // If the last coordinator's clock was ahead, a transaction would block its readers for that much longer.
        let early =
            self.ids.iter().filter(|(_, found)| found.state() == State::Ongoing && found.start_time > now);
        for (name, transaction) in
            early.map(|(name, found)| (name.clone(), found.clone())).collect::<Vec<_>>()
        {
            self.store(now, &name, Transaction { start_time: now, ..transaction });
        }
    }

    fn handle_timeout(&mut self, now: Millis) {
        while let Some((_, name)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            let mut transaction = self.ids[&name].clone();
            if transaction.state() == State::Ongoing {
                transaction.raise_epoch(Some(transaction.producer));
                self.decide(now, &name, transaction, false, None);
            } else {
                self.output.delete(&Key::new(&name));
                self.replace(&name, None);
            }
        }
    }

    fn poll_timeout(&self) -> Millis {
        self.timers.first().map_or(Millis::MAX, |(time, _)| *time)
    }

    fn queued_bytes(&self) -> usize {
        self.output.bytes
    }

    fn take_output(&mut self) -> Output<Ending> {
        std::mem::take(&mut self.output)
    }
}

impl Transaction {
    fn raise_epoch(&mut self, previous: Option<Producer>) {
        self.producer.epoch = LAST_EPOCH.min(self.producer.epoch + 1);
        self.previous = previous;
    }

    fn renew_if_exhausted(&mut self, spare_id: i64) {
        if self.producer.epoch >= LAST_EPOCH {
            self.producer = Producer { id: spare_id, epoch: 0 };
        }
    }

    /// Whether the last transaction commits, if that is decided.
    fn outcome(&self) -> Option<bool> {
        match self.state() {
            State::PrepareCommit | State::CompleteCommit => Some(true),
            State::PrepareAbort | State::CompleteAbort => Some(false),
            _ => None,
        }
    }

    fn is_ending(&self) -> bool {
        matches!(self.state(), State::PrepareCommit | State::PrepareAbort)
    }

    fn target_bytes(&self) -> usize {
        size_of_val(&self.partitions[..]) + self.groups.iter().map(String::len).sum::<usize>()
    }

    /// When it times out, or the id expires.
    fn deadline(&self) -> Option<Millis> {
        match self.state() {
            State::Ongoing => Some(self.start_time.saturating_add(Millis::from(self.timeout_ms))),
            _ if self.is_ending() => None,
            _ => Some(self.update_time.saturating_add(ID_RETENTION)),
        }
    }

    fn ending(&self, name: &str) -> Option<Ending> {
        self.is_ending().then(|| Ending {
            transactional_id: name.to_owned(),
            producer: self.marked_by,
            serial: self.serial,
            commit: self.state() == State::PrepareCommit,
            partitions: self.partitions.clone(),
            groups: self.groups.clone(),
        })
    }

    fn summary(&self, name: &str) -> TransactionDescription {
        TransactionDescription {
            producer: Some(self.producer.named(name)),
            state: self.state,
            timeout_ms: self.timeout_ms,
            start_time: (self.is_ending() || self.state() == State::Ongoing).then_some(self.start_time),
            ..TransactionDescription::default()
        }
    }
}

impl Producer {
    pub(super) fn named(self, name: &str) -> TransactionalProducer {
        TransactionalProducer { transactional_id: name.to_owned(), producer_id: self.id, epoch: self.epoch }
    }
}

impl From<&TransactionalProducer> for Producer {
    fn from(producer: &TransactionalProducer) -> Self {
        Self { id: producer.producer_id, epoch: producer.epoch }
    }
}

fn merge<T: Ord + Clone>(sorted: &mut Vec<T>, more: &[T]) {
    sorted.extend_from_slice(more);
    sorted.sort();
    sorted.dedup();
}

fn fenced(name: &str) -> Error {
    let message = format!("a newer producer has taken over transactional id {name:?}; stop this one");
    Error::new(ErrorCode::ProducerFenced, message)
}

fn unknown_id(name: &str) -> Error {
    let message =
        format!("transactional id {name:?} is unknown or belongs to another producer; initialise it");
    Error::new(ErrorCode::UnknownTransactionalId, message)
}

fn still_ending() -> Error {
    Error::new(ErrorCode::ConcurrentTransactions, "the previous transaction is still ending; retry")
}
