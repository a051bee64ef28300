//! The old part of the log: checkpoints and cleaning, and bringing followers up to date from it.

use logmill_storage::{CleanPolicy, Cleaned, SnapshotSource, StagedLog, StorageError};
use raft::{
    ProgressState, SnapshotStatus,
    eraftpb::{self, MessageType},
};

use super::{Action, ColdEntries, ColdRead, Failure, Message, PartitionState, Replica, entry};
use crate::{
    ids::ReplicaId,
    planted::{self, Bug},
};

/// A restart replays about this much at most.
const CHECKPOINT_BYTES: u64 = 64 << 20;
/// Cleaning waits for a live follower that is no more than this behind. A slower one gets a snapshot.
const FOLLOWER_PATIENCE_BYTES: u64 = 4 << 30;
/// A reader looks up aborted and void runs just after it has read their entries.
const FORGET_DELAY_MS: i64 = 60_000;

#[derive(Default)]
pub(super) struct Upkeep {
    pub cleaning: bool,
    pub bytes_since_checkpoint: u64,
    /// First indexes of the cold reads that are out.
    reading: Vec<u64>,
    /// An index and offset before which cleaning had ended, and when that was.
    cleaned_before: Option<(u64, i64, i64)>,
}

impl<T> Replica<T> {
    /// Ends the active segment, so that cleaning can reach what is in it.
    pub fn seal(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.node.mut_store().log.roll()
        {
            self.fail(error.into());
        }
    }

    /// Starts trimming or compacting, no further than is safe. Returns false if the replica is busy with that.
    pub fn clean(&mut self, mut policy: CleanPolicy) -> bool {
        if self.upkeep.cleaning || self.incoming.is_some() || self.failure.is_some() {
            return false;
        }
        let state = self.node.store().state.read();
        let own_limit = if policy.compact.is_some() { state.compactable_index() } else { state.index };
        policy.through_index = policy.through_index.min(own_limit).min(self.needed_by_followers());
        if let Some(compaction) = policy.compact.as_mut().filter(|_| planted::is_on(Bug::DropTombstonesEarly))
        {
            compaction.keep_tombstones_from_offset = i64::MAX;
        }
        let checkpoint = state.checkpoint();
        drop(state);
        let job = self.node.mut_store().log.begin_clean(checkpoint, policy);
        self.upkeep.cleaning = true;
        self.upkeep.bytes_since_checkpoint = 0;
        self.actions.push(Action::Clean(job));
        true
    }

    /// Takes the result of an [`Action::Clean`].
    pub fn handle_cleaned(&mut self, now: i64, result: Result<Cleaned, StorageError>) {
        self.upkeep.cleaning = false;
        match result {
            _ if self.failure.is_some() => {}
            Ok(cleaned) => {
                let problem = cleaned
                    .compaction_error()
                    .map(|error| (error.is_damaged(), crate::error::with_causes(error)));
                self.node.mut_store().log.finish_clean(cleaned);
                match problem {
                    Some((true, damage)) => self.fail(Failure::Lost(damage)),
                    Some((false, problem)) => tracing::warn!("compaction stopped early: {problem}"),
                    None => self.forget_cleaned_runs(now),
                }
            }
            // The log is as it was, and serving it matters more than cleaning it.
            Err(error) if error.is_full_disk() => {}
            Err(error) => self.fail(error.into()),
        }
    }

    /// Takes the result of an [`Action::Read`].
    pub fn handle_read(&mut self, read: ColdEntries) {
        self.upkeep.reading.retain(|from| *from != read.from_index);
        if self.failure.is_some() || !self.is_leader() {
            return;
        }
        match read.entries {
            Ok(entries) => {
                // Compaction may have made holes in the range meanwhile. Raft then turns to a snapshot.
                let unbroken = entries
                    .iter()
                    .zip(read.from_index..)
                    .take_while(|(entry, index)| entry.header.index == *index);
                self.node.mut_store().fetched = unbroken.map(|(entry, _)| entry::to_raft(entry)).collect();
            }
            Err(error) if read.from_index >= self.node.store().log.first_index() => {
                return self.fail(error.into());
            }
            Err(_) => {}
        }
        for follower in self.followers_at(read.from_index) {
            self.fill_window(follower);
        }
        self.node.mut_store().fetched = Vec::new();
    }

    /// The state after the applied entries, and the log up to there. Later cleaning does not affect it.
    pub fn snapshot(&self) -> (PartitionState, SnapshotSource) {
        let store = self.node.store();
        let state = store.state.read().clone();
        let source = store.log.snapshot(state.index);
        (state, source)
    }

    /// Takes a copy of the leader's log, to replace this one if Raft agrees.
    pub fn handle_snapshot(&mut self, message: Message, staged: StagedLog) {
        if self.failure.is_none()
            && message.raft.msg_type == MessageType::MsgSnapshot
            && message.raft.term != 0
        {
            self.incoming = Some((message, staged));
            self.wake();
        }
    }

    /// Takes the result of an [`Action::SendSnapshot`].
    pub fn handle_snapshot_sent(&mut self, to: ReplicaId, delivered: bool) {
        self.node
            .report_snapshot(to.0, if delivered { SnapshotStatus::Finish } else { SnapshotStatus::Failure });
        self.wake();
    }

    pub(super) fn begin_checkpoint(&mut self) {
        if self.upkeep.bytes_since_checkpoint >= CHECKPOINT_BYTES {
            self.clean(CleanPolicy { through_index: 0, trim_before_offset: None, compact: None });
        }
    }

    pub(super) fn begin_cold_reads(&mut self) {
        for from_index in self.node.store().wanted.take() {
            let Some(follower) = self.followers_at(from_index).pop() else { continue };
            if !self.upkeep.reading.contains(&from_index) && !self.down_nodes.contains(&follower.node()) {
                self.upkeep.reading.push(from_index);
                let (reader, through_index) = (self.reader(), self.applied_index());
                let destination = follower.node();
                self.actions.push(Action::Read(ColdRead { reader, from_index, through_index, destination }));
            }
        }
    }

    pub(super) fn send_snapshot(&mut self, message: eraftpb::Message) {
        let source = self.node.store().log.snapshot(message.get_snapshot().get_metadata().index);
        self.actions.push(Action::SendSnapshot(self.envelope(message), source));
    }

    pub(super) fn step_incoming_snapshot(&mut self) -> Option<StagedLog> {
        if self.is_syncing() || self.upkeep.cleaning {
            return None;
        }
        let (message, staged) = self.incoming.take()?;
        // The only error is for a sender that is no longer a member.
        let _ = self.node.step(message.raft);
        Some(staged)
    }

    pub(super) fn install_snapshot(
        &mut self,
        snapshot: &eraftpb::Snapshot,
        staged: Option<StagedLog>,
    ) -> Result<(), Failure> {
        let staged = staged.expect("Raft is given a snapshot only together with its log");
        let state = PartitionState::from_checkpoint(&snapshot.data)?;
        let store = self.node.mut_store();
        // Readers take the state's lock after they read entries, and so never judge new ones by the old state.
        let mut current = store.state.write();
        store.log.install(staged)?;
        *current = state;
        if planted::is_on(Bug::SnapshotWithoutProducers) {
            current.producers = Default::default();
        }
        store.unapplied.clear();
        self.upkeep = Upkeep::default();
        Ok(())
    }

    fn followers_at(&self, next_index: u64) -> Vec<ReplicaId> {
        let mut followers = self.followers();
        followers.retain(|id| {
            self.node.raft.prs().get(id.0).is_some_and(|progress| progress.next_idx == next_index)
        });
        followers
    }

    /// The last index that no live follower still needs, within reason.
    fn needed_by_followers(&self) -> u64 {
        if !self.is_leader() {
            return u64::MAX;
        }
        let segments = self.reader().segments();
        let bytes_after = |index: u64| -> u64 {
            segments.iter().filter(|segment| segment.first_index > index).map(|segment| segment.bytes).sum()
        };
        let live = self.followers().into_iter().filter(|id| !self.down_nodes.contains(&id.node()));
        live.filter_map(|id| self.node.raft.prs().get(id.0))
            .map(|progress| match progress.state {
                ProgressState::Snapshot => progress.pending_snapshot,
                ProgressState::Probe => progress.matched.max(progress.next_idx - 1),
                ProgressState::Replicate => progress.matched,
            })
            .filter(|has| {
                has + 1 >= self.node.store().log.first_index() && bytes_after(*has) <= FOLLOWER_PATIENCE_BYTES
            })
            .min()
            .unwrap_or(u64::MAX)
    }

    fn forget_cleaned_runs(&mut self, now: i64) {
        let store = self.node.store();
        if let Some((index, offset, _)) =
            self.upkeep.cleaned_before.take_if(|(_, _, at)| now - *at > FORGET_DELAY_MS)
        {
            store.state.write().forget_before(index, offset);
        }
        let first_index = store.log.first_index();
        let first_whole = store.log.reader().segments().into_iter().find(|segment| !segment.compacted);
        if let Some(segment) = first_whole {
            self.upkeep.cleaned_before.get_or_insert((first_index, segment.base_offset, now));
        }
    }
}
