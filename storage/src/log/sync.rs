//! Making appended entries and the hard state durable, off the writer's thread.
//!
//! The order is entries, manifest, state file. So the manifest never lists, and the saved commit and
//! synced mark never name, anything that could still be lost.

use std::sync::Arc;

use super::Log;
use super::catalog::{Catalog, Epoch};
use crate::entry::HardState;
use crate::error::{IoContext, StorageError};
use crate::format::state::State;
use crate::fs::File;
use crate::segment::{Segment, Summary};
use crate::terms::Terms;

/// Syncs everything that was appended or set before [`Log::begin_sync`].
#[derive(Debug)]
#[must_use = "no further sync can begin until this one has run and been finished"]
pub struct SyncJob {
    catalog: Arc<Catalog>,
    epoch: Epoch,
    last_index: u64,
    closing: Vec<(Arc<Segment>, Arc<dyn File>)>,
    /// Absent if only the state file is to be written.
    active: Option<(Arc<Segment>, Arc<dyn File>)>,
    /// Present if there are closing segments.
    terms: Option<Terms>,
    state: Option<State>,
}

/// The outcome of a [`SyncJob`], for [`Log::finish_sync`].
#[derive(Debug)]
#[must_use = "pass it to Log::finish_sync"]
pub struct Synced {
    epoch: Epoch,
    last_index: u64,
    sealed: usize,
}

impl Log {
    /// The job that makes all changes so far durable. `None` if there are none, or if a sync is
    /// still in flight. The log can be changed in any way while the job runs.
    pub fn begin_sync(&mut self) -> Option<SyncJob> {
        let has_writes = self.last_index() > self.synced_index || !self.closing.is_empty();
        let commit = self.hard_state.commit.min(self.last_index()).max(self.saved.hard.commit);
        let state = State {
            hard: HardState { commit, ..self.hard_state },
            synced_segment: self.active.summary.id,
            synced_index: self.last_index(),
        };
        let voted = (state.hard.term, state.hard.vote) != (self.saved.hard.term, self.saved.hard.vote);
        if self.syncing {
            return None;
        }
        let save_state = (std::mem::take(&mut self.save_mark) && state != self.saved) || voted;
        if !has_writes && !save_state {
            return None;
        }
        if save_state {
            self.saved = state;
            self.settled_index = self.settled_index.max(commit);
        }
        self.syncing = true;
        Some(SyncJob {
            catalog: self.catalog.clone(),
            epoch: self.epoch,
            last_index: self.last_index(),
            closing: self.closing.clone(),
            active: has_writes.then(|| (self.active.segment.clone(), self.active.file.clone())),
            terms: (!self.closing.is_empty()).then(|| self.terms.clone()),
            state: save_state.then_some(state),
        })
    }

    /// Takes note of a finished sync, which allows the next.
    pub fn finish_sync(&mut self, synced: Synced) {
        self.syncing = false;
        // A truncation or an install has since synced all that is left of what the job covered.
        if synced.epoch != self.epoch {
            return;
        }
        self.synced_index = synced.last_index;
        if synced.sealed > 0 {
            self.closing.drain(..synced.sealed);
            self.reader.update(|view| view.sealed += synced.sealed);
        }
    }

    /// Whether a sync has begun and not been finished.
    pub fn is_syncing(&self) -> bool {
        self.syncing
    }

    /// Makes the next sync also save the commit and how far the log is durable. Call it when the
    /// log goes idle or closes: without it, damage to the last sync's entries looks like a torn tail.
    pub fn record_synced_index(&mut self) {
        self.save_mark = true;
    }

    /// Begins, runs and finishes a sync on this thread. None may be in flight.
    pub fn sync(&mut self) -> Result<(), StorageError> {
        if self.syncing {
            return Err(StorageError::Invalid("a sync is in flight, or has failed".into()));
        }
        if let Some(job) = self.begin_sync() {
            self.finish_sync(job.run()?);
        }
        Ok(())
    }
}

impl SyncJob {
    /// Waits for the disk. A failed sync cannot be retried, since the kernel may have dropped the
    /// data: the log never syncs again, and must be opened anew.
    pub fn run(self) -> Result<Synced, StorageError> {
        self.write().inspect_err(|_| self.catalog.close())?;
        Ok(Synced { epoch: self.epoch, last_index: self.last_index, sealed: self.closing.len() })
    }

    fn write(&self) -> Result<(), StorageError> {
        let segments = || self.closing.iter().chain(&self.active);
        for (segment, file) in segments() {
            if let failure @ Err(_) = file.sync() {
                return failure.at("sync", &segment.path());
            }
        }
        if let Some(terms) = &self.terms {
            let tail: Vec<Summary> = segments().map(|(segment, _)| segment.summary()).collect();
            let mut catalog = self.catalog.lock()?;
            if *catalog.epoch() == self.epoch {
                let manifest = catalog.with_tail(tail[0].id, &tail, terms);
                catalog.replace(manifest, None)?;
                self.closing.iter().for_each(|(segment, _)| segment.save_index());
            }
        }
        if let Some(state) = self.state {
            self.catalog.lock()?.save_state(state)?;
        }
        Ok(())
    }
}
