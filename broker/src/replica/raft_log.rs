//! The partition's log as raft-rs sees it.
//!
//! Raft reads synchronously and panics on most errors. So entries stay in memory until they are applied,
//! and older ones, which only lagging followers need, are read on another thread and handed back.

use std::{cell::RefCell, collections::VecDeque, sync::Arc};

use logmill_storage::Log;
use parking_lot::RwLock;
use raft::{
    GetEntriesContext, RaftState, StorageError,
    eraftpb::{Entry, HardState, Snapshot},
};

use super::PartitionState;

pub(super) struct RaftLog {
    pub log: Log,
    pub state: Arc<RwLock<PartitionState>>,
    /// Every entry after the applied one.
    pub unapplied: VecDeque<Entry>,
    /// What a cold read just brought, for as long as it takes to send it.
    pub fetched: Vec<Entry>,
    /// First indexes that Raft asked for and did not get.
    pub wanted: RefCell<Vec<u64>>,
    pub hard_state: HardState,
}

impl raft::Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.state.read().membership.conf_state()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let max_size = max_size.into().unwrap_or(u64::MAX);
        if let Some(skip) = self.unapplied.front().and_then(|first| low.checked_sub(first.index)) {
            return Ok(take(self.unapplied.iter().skip(skip as usize), high, max_size));
        }
        if self.fetched.first().is_some_and(|first| first.index == low) {
            return Ok(take(self.fetched.iter(), high, u64::MAX));
        }
        if !context.can_async() {
            return Err(StorageError::Unavailable.into());
        }
        self.wanted.borrow_mut().push(low);
        Err(StorageError::LogTemporarilyUnavailable.into())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let missing =
            if index < self.log.first_index() { StorageError::Compacted } else { StorageError::Unavailable };
        self.log.term(index).ok_or(missing.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.log.first_index())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.log.last_index())
    }

    /// Only the state goes in here. The segments up to its index travel beside the message.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.state.read().raft_snapshot())
    }
}

/// The entries before index `high`, up to `max_size` bytes but at least one.
fn take<'a>(entries: impl Iterator<Item = &'a Entry>, high: u64, max_size: u64) -> Vec<Entry> {
    let mut size = 0;
    let fits = |entry: &&Entry| {
        let first = size == 0;
        size += 1 + (entry.data.len() + entry.context.len()) as u64;
        entry.index < high && (first || size <= max_size)
    };
    entries.take_while(fits).cloned().collect()
}
