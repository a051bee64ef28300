//! The truth about one group, gathered from what its replicas apply and say, and never cleaned.

use std::collections::{BTreeMap, BTreeSet};

use logmill_broker::sim::{EntryKind, LastCommit, Membership, Message, PartitionState, ReplicaId, View};
use logmill_record::{Batch, Record};
use logmill_storage::Entry;

use crate::{
    node::Address,
    report::{Coverage, Invariant, Path, require},
};

pub type Table = BTreeMap<bytes::Bytes, bytes::Bytes>;

#[derive(Default)]
pub struct History {
    /// Every committed entry, with its records.
    pub entries: BTreeMap<u64, (Entry, Vec<Record>)>,
    /// Changes and outbox entries of a task's commit that was closed, and batches of committed transactions.
    closed: BTreeSet<u64>,
    open_run: Vec<u64>,
    /// The batches of each producer's open transaction.
    unmarked: BTreeMap<i64, Vec<u64>>,
    pub has_transactions: bool,
    /// After each index: the start, stable and end offsets, the members and the last commit.
    states: BTreeMap<u64, ([i64; 3], Membership, Option<LastCommit>)>,
    leaders: BTreeMap<u64, ReplicaId>,
    /// The candidate of each voter in each term.
    votes: BTreeMap<(ReplicaId, u64), ReplicaId>,
    /// The highest term that each replica has spoken in.
    terms: BTreeMap<ReplicaId, u64>,
    /// The offset after the last write that a leader has acknowledged.
    pub acknowledged_offset: i64,
}

pub fn records(entry: &Entry) -> Vec<Record> {
    if !entry.header.has_batch() {
        return Vec::new();
    }
    let records = Batch::from_stored(entry.payload.clone()).unwrap().records(1 << 20).unwrap();
    records.iter().map(|record| record.unwrap().to_record()).collect()
}

fn transactional_batch(entry: &Entry) -> Option<Batch> {
    let batch = entry.header.has_batch().then(|| Batch::from_stored(entry.payload.clone()).unwrap());
    batch.filter(Batch::is_transactional)
}

pub fn fold(table: &mut Table, records: &[Record]) {
    for record in records {
        match (record.key.clone(), record.value.clone()) {
            (Some(key), Some(value)) => table.insert(key, value),
            (Some(key), None) => table.remove(&key),
            (None, _) => None,
        };
    }
}

impl History {
    /// Founders start after an entry 1 that never existed.
    pub fn last_index(&self) -> u64 {
        self.entries.last_key_value().map_or(1, |(index, _)| *index)
    }

    /// Takes an entry that a replica has applied, and says whether it is the first to do so.
    pub fn learn(&mut self, by: Address, mut entry: Entry) -> bool {
        let (index, kind) = (entry.header.index, EntryKind::of(&entry));
        if kind == Some(EntryKind::NewTerm) {
            // Each replica dates these itself.
            entry.header.append_time = 0;
        }
        if let Some((known, _)) = self.entries.get(&index) {
            require!(*known == entry, Invariant::Agreement, "{by} applied {entry:?}, and another {known:?}");
            return false;
        }
        require!(index == self.last_index() + 1, Invariant::Agreement, "{by} skipped to entry {index}");
        match kind {
            Some(EntryKind::NewTerm) => self.open_run.clear(),
            Some(EntryKind::Changes | EntryKind::Outbox) => self.open_run.push(index),
            Some(EntryKind::Commit) => self.closed.extend(self.open_run.drain(..)),
            _ => {}
        }
        if let Some(batch) = transactional_batch(&entry) {
            self.has_transactions = true;
            let unmarked = self.unmarked.entry(batch.producer_id()).or_default();
            match batch.marker_commits() {
                None => unmarked.push(index),
                Some(commit) => self.closed.extend(unmarked.drain(..).filter(|_| commit)),
            }
        }
        // A copy, because the bytes would pin a version of the whole simulated file.
        (entry.origin, entry.payload) = (entry.origin.to_vec().into(), entry.payload.to_vec().into());
        let records = records(&entry);
        self.entries.insert(index, (entry, records));
        true
    }

    /// Whether an entry's records take effect. A task's changes do only if its commit was closed, and a
    /// transaction's records only if it committed.
    pub fn counts(&self, entry: &Entry) -> bool {
        let is_conditional = EntryKind::of(entry) == Some(EntryKind::Changes)
            || self.has_transactions && transactional_batch(entry).is_some();
        !is_conditional || self.closed.contains(&entry.header.index)
    }

    /// Whether the replica votes, as of the last entry that was committed.
    pub fn has_voter(&self, id: ReplicaId) -> bool {
        self.states.last_key_value().is_some_and(|(_, (_, membership, _))| membership.is_voter(id))
    }

    pub fn table_through(&self, index: u64) -> Table {
        let mut table = Table::new();
        for (_, (entry, records)) in self.entries.range(..=index) {
            if self.counts(entry) {
                fold(&mut table, records);
            }
        }
        table
    }

    pub fn check_state(&mut self, by: Address, state: &PartitionState) {
        let found = (
            [state.start_offset, state.stable_offset(), state.end_offset],
            state.membership.clone(),
            state.last_commit.clone(),
        );
        let known = self.states.entry(state.index).or_insert_with(|| found.clone());
        require!(
            *known == found,
            Invariant::Agreement,
            "at {}, {by} has {found:?}, and another {known:?}",
            state.index
        );
    }

    pub fn check_leader(&mut self, by: Address, term: u64) {
        let known = *self.leaders.entry(term).or_insert(by.id);
        require!(known == by.id, Invariant::Election, "{by} and {known} both lead term {term}");
    }

    pub fn latest_leader_term(&self) -> u64 {
        self.leaders.last_key_value().map_or(0, |(term, _)| *term)
    }

    pub fn check_message(&mut self, from: Address, message: &Message, coverage: &mut Coverage) {
        use raft::eraftpb::MessageType::*;
        let raft = &message.raft;
        let candidate = match raft.msg_type {
            // These are about a term that has not begun.
            MsgRequestPreVote | MsgRequestPreVoteResponse => return,
            MsgRequestVote => Some(from.id),
            MsgRequestVoteResponse if !raft.reject => Some(message.to()),
            MsgAppend | MsgHeartbeat => {
                self.check_leader(from, raft.term);
                None
            }
            _ => None,
        };
        if let Some(candidate) = candidate {
            let known = *self.votes.entry((from.id, raft.term)).or_insert(candidate);
            require!(known == candidate, Invariant::Election, "{from} voted twice in term {}", raft.term);
            self.terms.entry(from.id).and_modify(|term| *term = raft.term.max(*term)).or_insert(raft.term);
        }
        coverage.reach_if(raft.msg_type == MsgTimeoutNow, Path::LeadershipHandedOver);
        coverage.reach_if(message.quiet, Path::GroupWentQuiet);
    }

    pub fn check_restart(&self, by: Address, view: &View) {
        let voted_in = self.terms.get(&by.id).copied().unwrap_or(0);
        require!(
            view.term >= voted_in,
            Invariant::Election,
            "{by} voted in term {voted_in}, and is back in {}",
            view.term
        );
    }
}
