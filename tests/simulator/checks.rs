//! Compares replicas with the history: a little after every flush, and all of a log whenever it is
//! opened, cleaned or replaced.

use logmill_broker::sim::{EntryKind, Reader};
use logmill_storage::{Entry, StorageError};

use crate::{
    controller::Cleanup,
    history::{Table, fold, records},
    node::Address,
    report::{Invariant, Path, require},
    world::{World, trace},
};

impl World {
    /// Checks what a flush has done.
    pub fn observe(&mut self, address: Address) {
        self.watch_tail(address);
        let hosted = self.nodes[address.node()].replicas.get_mut(&address).expect("it was just flushed");
        let (view, reader) = (hosted.replica.view(), hosted.replica.reader());
        let history = &mut self.groups[address.group].history;
        if view.leading {
            history.check_leader(address, view.term);
            self.coverage.reach_if(view.term < history.latest_leader_term(), Path::TwoLeadersAtOnce);
        }
        let checked = std::mem::replace(&mut hosted.checked_index, view.applied_index);
        require!(
            view.applied_index >= checked,
            Invariant::Agreement,
            "{address} went back from entry {checked}"
        );
        if hosted
            .snapshot_index
            .take_if(|index| *index <= view.applied_index)
            .is_some_and(|index| index > checked)
        {
            trace!(self, "{address} has installed a snapshot");
            self.coverage.reach(Path::SnapshotInstalled);
            self.coverage.reach_if(reader.segments()[0].compacted, Path::CompactedSnapshotInstalled);
            return self.audit(address);
        }
        if view.applied_index > checked {
            self.learn_applied(address, checked + 1);
        }
    }

    /// Adds a replica's applied entries to the history, or compares them with it. Gives all that it read.
    fn learn_applied(&mut self, address: Address, from_index: u64) -> Option<Vec<Entry>> {
        let replica = &self.hosted(address)?.replica;
        let (state, reader) = (replica.state().read().clone(), replica.reader());
        let entries = reader
            .entries(from_index, state.index, usize::MAX)
            .map_err(|error| self.scrub_failed(address, error))
            .ok()?;
        let first_whole = reader.segments().iter().find(|segment| !segment.compacted)?.first_index;
        self.groups[address.group].history.check_state(address, &state);
        self.coverage.reach_if(!state.void_runs().is_empty(), Path::CommitVoided);
        for entry in entries.iter().filter(|entry| entry.header.index >= first_whole) {
            if self.groups[address.group].history.learn(address, entry.clone()) {
                trace!(self, "{address} commits {:?} {:?}", EntryKind::of(entry), entry.header);
                self.coverage
                    .reach_if(EntryKind::of(entry) == Some(EntryKind::Membership), Path::MembershipChanged);
                self.check_committed_write(address.group, entry.header.index);
                self.check_committed_output(address.group, entry.header.index);
                self.check_committed_transaction(address.group, entry.header.index);
                self.learn_metadata(address.group, entry.header.index);
            }
        }
        Some(entries)
    }

    fn scrub_failed(&mut self, address: Address, error: StorageError) {
        self.input(address, |replica, _| replica.fail(error.into()));
    }

    /// Checks that a replica's log holds all that it should, and nothing else.
    pub fn audit(&mut self, address: Address) {
        let Some(entries) = self.learn_applied(address, 0) else { return };
        let view = self.nodes[address.node()].replicas[&address].replica.view();
        let group = &self.groups[address.group];
        let history = &group.history;
        let mut table = Table::new();
        for entry in &entries {
            let (original, all) = &history.entries[&entry.header.index];
            let kept = if entry.payload == original.payload { all.clone() } else { records(entry) };
            let is_part = kept.iter().all(|record| all.contains(record));
            require!(is_part, Invariant::Agreement, "{address} holds {kept:?} in place of {all:?}");
            if history.counts(entry) {
                fold(&mut table, &kept);
            }
        }
        match group.cleanup {
            Cleanup::Trim => {
                let first_held = entries.first().map_or(view.end_offset, |entry| entry.header.base_offset);
                let unbroken = entries
                    .iter()
                    .rev()
                    .zip((0..=view.applied_index).rev())
                    .all(|(entry, index)| entry.header.index == index);
                let whole = unbroken && first_held <= view.start_offset;
                require!(
                    whole,
                    Invariant::Durability,
                    "{address} holds offsets from {first_held}, with {view:?}"
                );
            }
            Cleanup::Compact => {
                let wanted = history.table_through(view.applied_index);
                require!(table == wanted, Invariant::Table, "{address} gives {table:?}, and not {wanted:?}");
            }
        }
        if history.has_transactions {
            self.audit_committed_reads(address);
        }
    }

    /// Checks that a reader of committed records gets those, and no others.
    fn audit_committed_reads(&mut self, address: Address) {
        let max_bytes = self.rng.usize(1..2000);
        let (replica, group) =
            (&self.nodes[address.node()].replicas[&address].replica, &self.groups[address.group]);
        let (view, history) = (replica.view(), &group.history);
        let entries = Reader::new(replica).committed(max_bytes).expect("the audit has just read them");
        let mut table = Table::new();
        for entry in &entries {
            let records = records(entry);
            let index = entry.header.index;
            require!(
                records.is_empty() || history.counts(entry),
                Invariant::Atomicity,
                "{address} shows uncommitted entry {index}"
            );
            fold(&mut table, &records);
        }
        let is_whole = match group.cleanup {
            Cleanup::Compact => table == history.table_through(view.closed_index),
            Cleanup::Trim => {
                let closed = history.entries.range(..=view.closed_index).map(|(_, (entry, _))| entry);
                let retained = closed.filter(|entry| {
                    entry.header.has_batch() && entry.header.next_offset() > view.start_offset
                });
                retained.filter(|entry| history.counts(entry)).count() == entries.len()
            }
        };
        require!(is_whole, Invariant::Atomicity, "{address} hides committed records, with {view:?}");
    }

    pub fn audit_everything(&mut self) {
        for node in 0..self.nodes.len() {
            for address in self.nodes[node].addresses() {
                self.audit(address);
                self.audit_store(address);
            }
        }
    }
}
