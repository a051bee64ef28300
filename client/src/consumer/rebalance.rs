//! Applying the group's decisions, between two records, and telling the application.

use std::sync::atomic::Ordering::Relaxed;

use super::reader::Reader;
use super::state::Change;
use crate::group::Partitions;
use crate::offsets::Located;
use crate::{Offsets, Result, TopicPartition};

pub(super) type Listener = Box<dyn FnMut(&mut Rebalance) + Send + Sync>;

/// What happens to the partitions of a [`Rebalance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RebalanceKind {
    /// The consumer is about to start reading them.
    Assigned,
    /// The consumer hands them to another member, who starts after this callback and its commit.
    Revoked,
    /// The group has dropped the consumer, and others may be reading them already. Nothing can be committed.
    Lost,
}

/// A change to a member's partitions. It names only those that come or go.
#[derive(Debug)]
pub struct Rebalance {
    kind: RebalanceKind,
    offsets: Offsets,
    commit: bool,
}

impl Rebalance {
    /// What happens to the partitions.
    pub fn kind(&self) -> RebalanceKind {
        self.kind
    }

    /// The partitions, each with the offset of its next record.
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// Changes where an assigned partition starts, or what is committed for a revoked one.
    /// Says whether the partition is among [`offsets`](Self::offsets).
    pub fn seek(&mut self, partition: &TopicPartition, offset: i64) -> bool {
        self.offsets.get_mut(partition).map(|current| *current = offset).is_some()
    }

    /// Commits the offsets of revoked partitions before they are handed on, as automatic commits do.
    pub fn commit(&mut self) {
        self.commit = true;
    }
}

impl Reader {
    #[cold]
    pub(super) fn apply_changes(&mut self) -> Result<()> {
        loop {
            let mut state = self.shared.state.lock();
            let Some(change) = state.changes.pop_front() else {
                self.shared.has_changes.store(false, Relaxed);
                return Ok(());
            };
            drop(state);
            // Nobody waits for the answer if the member's task has moved on.
            match change {
                Change::Assigned(located) => self.take_up(located),
                Change::Revoked(partitions, done) => {
                    self.give_up(RebalanceKind::Revoked, &partitions);
                    let _ = done.send(());
                }
                Change::Lost(done) => {
                    let partitions = self.shared.state.lock().partitions.keys().cloned().collect();
                    self.give_up(RebalanceKind::Lost, &partitions);
                    self.shared.state.lock().standing.expelled = false;
                    let _ = done.send(());
                }
                Change::Fatal(error) => {
                    self.ended = true;
                    return Err(error);
                }
            }
            self.shared.wake_fetcher.notify_one();
        }
    }

    fn take_up(&mut self, located: Vec<Located>) {
        let offsets = located.iter().map(|at| (at.extent.partition.clone(), at.offset)).collect();
        let rebalance = self.tell(RebalanceKind::Assigned, offsets);
        let mut state = self.shared.state.lock();
        for at in located {
            let offset = rebalance.offsets[&at.extent.partition];
            state.place(Located { offset, ..at }, self.shared.settings.stop_at_end);
        }
        state.awaiting_assignment = false;
    }

    fn give_up(&mut self, kind: RebalanceKind, partitions: &Partitions) {
        let (mut offsets, mut unsaved) = (Offsets::new(), false);
        let mut state = self.shared.state.lock();
        for name in partitions {
            let Some(assigned) = state.remove(name) else { continue };
            let returned = assigned.progress.returned.load(Relaxed);
            unsaved |= returned != assigned.progress.saved.load(Relaxed);
            offsets.insert(name.clone(), returned);
        }
        state.standing.tenure += 1;
        state.awaiting_assignment = true;
        state.gave_up_unsaved |= unsaved;
        drop(state);
        partitions.iter().for_each(|name| self.forget_current(name));

        let rebalance = self.tell(kind, offsets);
        if kind == RebalanceKind::Revoked && rebalance.commit {
            self.shared.state.lock().handed_over.extend(rebalance.offsets);
        }
    }

    fn tell(&mut self, kind: RebalanceKind, offsets: Offsets) -> Rebalance {
        let mut rebalance = Rebalance { kind, offsets, commit: self.shared.settings.auto_commit.is_some() };
        if let Some(listener) = self.listener.as_mut().filter(|_| !rebalance.offsets.is_empty()) {
            listener(&mut rebalance);
        }
        rebalance
    }
}
