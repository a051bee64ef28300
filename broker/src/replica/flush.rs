//! Turns Raft's Ready into writes, syncs, messages and applied entries.
//!
//! A leader sends entries while it syncs them. Everything else that a replica says waits for what it has
//! written to be durable, except that heartbeats are answered as soon as the term is.

use logmill_storage::{HardState, StagedLog, StorageError, Synced};
use raft::{
    Ready,
    eraftpb::{self, MessageType},
};
use rustix::io::Errno;

use super::{Action, EntryKind, Failure, Replica, entry};
use crate::planted::{self, Bug};

impl<T> Replica<T> {
    /// Does the work that inputs since the last call have caused, and gives the driver its share.
    /// Publish the view before delivering the replies, so that whoever is answered can read their write.
    pub fn flush(&mut self, now: i64) -> Vec<Action<T>> {
        if self.failure.is_none()
            && let Err(failure) = self.advance(now)
        {
            self.fail(failure);
        }
        std::mem::take(&mut self.actions)
    }

    /// Takes the result of an [`Action::Sync`].
    pub fn handle_synced(&mut self, result: Result<Synced, StorageError>) {
        let Some((covered, _)) = self.syncs.running.take() else { return };
        match result {
            _ if self.failure.is_some() => {}
            Ok(synced) => {
                self.node.mut_store().log.finish_sync(synced);
                self.became_durable(covered);
            }
            Err(error) if lost_nothing(&error) => self.fail(error.into()),
            // The kernel may have dropped the pages, so a second sync would prove nothing.
            Err(error) => self.fail(Failure::Lost(format!("a sync failed: {}", Failure::from(error)))),
        }
    }

    fn advance(&mut self, now: i64) -> Result<(), Failure> {
        let mut staged = self.step_incoming_snapshot();
        loop {
            self.notice_lost_leadership();
            self.send_new_entries();
            self.begin_read_round();
            self.continue_hand_over();
            if !self.node.has_ready() {
                break;
            }
            let ready = self.node.ready();
            self.process(ready, &mut staged, now)?;
            self.notice_won_leadership();
            self.answer_requests();
            self.change_membership(now)?;
            self.begin_sync();
        }
        self.answer_requests();
        self.begin_sync();
        self.begin_cold_reads();
        self.begin_checkpoint();
        self.update_claim();
        Ok(())
    }

    fn process(&mut self, mut ready: Ready, staged: &mut Option<StagedLog>, now: i64) -> Result<(), Failure> {
        let number = ready.number();
        self.syncs.latest = number;
        if let Some(hard) = ready.hs() {
            let store = self.node.mut_store();
            let before = std::mem::replace(&mut store.hard_state, hard.clone());
            store.log.set_hard_state(HardState { term: hard.term, vote: hard.vote, commit: hard.commit });
            if (before.term, before.vote) != (hard.term, hard.vote) {
                self.syncs.voted = number;
            }
        }
        if ready.must_sync() {
            self.syncs.written = number;
        }
        let installs = !ready.snapshot().is_empty();
        if installs {
            self.install_snapshot(ready.snapshot(), staged.take())?;
        }
        self.write(ready.take_entries(), now)?;

        // Even a leader waits for its vote: a lone voter wins without telling anyone, and after a crash
        // could win the same term again, with other entries than its learners were sent.
        for message in ready.take_messages() {
            self.send_after(self.syncs.voted, message);
        }
        for message in ready.take_persisted_messages() {
            let is_beat = message.msg_type == MessageType::MsgHeartbeatResponse;
            self.send_after(if is_beat { self.syncs.voted } else { self.syncs.written }, message);
        }

        let reads = ready.take_read_states();
        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        if installs {
            // Raft counts a snapshot as applied at once, and panics unless it is durable by then.
            self.node.mut_store().log.sync()?;
            self.became_durable(number);
        }
        reads.iter().for_each(|read| self.end_read_round(read));
        self.apply(&committed, now)?;
        self.node.advance_apply();
        // A replica can win with its own removal still uncommitted. Raft would let it lead on, and then panic.
        if self.is_leader() && !self.node.raft.promotable() && !planted::is_on(Bug::LeadAfterOwnRemoval) {
            let term = self.node.raft.term;
            self.node.raft.become_follower(term, raft::INVALID_ID);
        }
        if planted::is_on(Bug::AcknowledgeBeforeSync) {
            self.became_durable(number);
        }
        Ok(())
    }

    fn write(&mut self, entries: Vec<eraftpb::Entry>, now: i64) -> Result<(), Failure> {
        let Some(first) = entries.first().map(|entry| entry.index) else { return Ok(()) };
        let store = self.node.mut_store();
        if first <= store.log.last_index() {
            store.log.truncate(first)?;
            store.unapplied.retain(|entry| entry.index < first);
        }
        let mut next_offset = store.log.next_offset();
        let mut stored = Vec::with_capacity(entries.len());
        for entry in &entries {
            let entry = entry::from_raft(entry, next_offset, now).ok_or_else(|| unreadable(entry))?;
            next_offset += i64::from(entry.header.offset_count);
            stored.push(entry);
        }
        store.log.append(&stored)?;
        store.unapplied.extend(entries);
        Ok(())
    }

    fn apply(&mut self, committed: &[eraftpb::Entry], now: i64) -> Result<(), Failure> {
        let Some(last) = committed.last() else { return Ok(()) };
        for raft_entry in committed {
            let mut state = self.node.store().state.write();
            let entry =
                entry::from_raft(raft_entry, state.end_offset, now).ok_or_else(|| unreadable(raft_entry))?;
            let before =
                (EntryKind::of(&entry) == Some(EntryKind::Membership)).then(|| state.membership.clone());
            state.apply(&entry)?;
            let change = before.and_then(|before| state.membership.change_from(&before));
            // Raft may ask for a snapshot, and so for this lock, while it applies a change.
            drop(state);
            if let Some(change) = change {
                self.node.apply_conf_change(&change).map_err(|error| {
                    Failure::Lost(format!(
                        "entry {} is not a valid membership change: {error}",
                        raft_entry.index
                    ))
                })?;
            }
            self.upkeep.bytes_since_checkpoint += entry.payload.len() as u64 + 256;
        }
        let unapplied = &mut self.node.mut_store().unapplied;
        while unapplied.pop_front_if(|entry| entry.index <= last.index).is_some() {}
        Ok(())
    }

    fn begin_sync(&mut self) {
        if self.syncs.running.is_some() {
            return;
        }
        match self.node.mut_store().log.begin_sync() {
            Some(job) => {
                self.syncs.running = Some((self.syncs.latest, self.ticks));
                self.actions.push(Action::Sync(job));
            }
            None => self.became_durable(self.syncs.latest),
        }
    }

    fn became_durable(&mut self, number: u64) {
        if number <= self.syncs.durable {
            return;
        }
        self.syncs.durable = number;
        self.node.on_persist_ready(number);
        for (needs, message) in std::mem::take(&mut self.syncs.held) {
            self.send_after(needs, message);
        }
    }

    fn send_after(&mut self, needs: u64, message: eraftpb::Message) {
        // A snapshot holds only committed entries, and the log must be captured while it matches the state.
        if message.msg_type == MessageType::MsgSnapshot {
            return self.send_snapshot(message);
        }
        if needs > self.syncs.durable {
            return self.syncs.held.push_back((needs, message));
        }
        // One sync usually covers several appends, and only the last acknowledgement says anything.
        if let Some(Action::Send(earlier)) = self.actions.last_mut()
            && supersedes(&message, &earlier.raft)
        {
            earlier.raft = message;
        } else {
            self.actions.push(Action::Send(self.envelope(message)));
        }
    }
}

/// A sync also replaces small files, which takes room and descriptors. Every node may run out of those at
/// once. The log is closed when the same befell a cleaning.
fn lost_nothing(error: &StorageError) -> bool {
    match error {
        StorageError::Closed { .. } => true,
        StorageError::Io { error: cause, .. } => {
            error.is_full_disk() || matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE))
        }
        _ => false,
    }
}

fn supersedes(later: &eraftpb::Message, earlier: &eraftpb::Message) -> bool {
    let accepts =
        |message: &eraftpb::Message| message.msg_type == MessageType::MsgAppendResponse && !message.reject;
    accepts(later)
        && accepts(earlier)
        && (later.to, later.term) == (earlier.to, earlier.term)
        && later.index >= earlier.index
}

fn unreadable(entry: &eraftpb::Entry) -> Failure {
    Failure::Lost(format!("entry {} came from the leader with a header that cannot be read", entry.index))
}
