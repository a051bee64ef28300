//! Committing a group's offsets: by hand, on a timer, at a hand-over and in a transaction.

use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::{fmt, time::Duration};

use logmill_proto::v1::{ErrorCode, TransactionalProducer};

use super::state::Shared;
use crate::retry::Attempts;
use crate::{Error, Offsets, Result, group};

/// Which records a commit covers. Each includes the partitions that are being handed over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Through {
    Returned,
    Processed,
    HandedOver,
}

/// A consumer's positions at one moment, for [`Producer::send_offsets`](crate::Producer::send_offsets).
#[derive(Clone)]
pub struct Checkpoint {
    shared: Arc<Shared>,
    offsets: Offsets,
    tenure: u64,
}

impl Checkpoint {
    pub(super) fn take(shared: &Arc<Shared>) -> Result<Self> {
        let group = shared.group()?;
        if shared.settings.auto_commit.is_some() {
            return Err(Error::usage("a checkpoint needs a consumer that was built with manual_commits()"));
        }
        let state = shared.state.lock();
        if state.gave_up_unsaved {
            return Err(partitions_moved(group));
        }

        Ok(Self { shared: shared.clone(), offsets: state.positions(), tenure: state.standing.tenure })
    }

    /// The consumer's group.
    pub fn group(&self) -> &str {
        self.shared.settings.group.as_deref().unwrap_or_default()
    }

    /// The offset of the next record in each partition.
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    pub(crate) async fn commit_in(&self, transaction: TransactionalProducer) -> Result<()> {
        self.shared.store(&self.offsets, self.tenure, Some(transaction)).await?;
        self.shared
            .state
            .lock()
            .for_each_progress(&self.offsets, |progress, offset| progress.saved.store(offset, Relaxed));
        Ok(())
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("group", &self.group()).field("offsets", &self.offsets).finish()
    }
}

impl Shared {
    pub async fn commit(&self, through: Through) -> Result<()> {
        self.group()?;
        let _in_order = self.committing.lock().await;
        let (offsets, tenure) = {
            let state = self.state.lock();
            let mut offsets = state.handed_over.clone();
            for (name, assigned) in state.partitions.iter().filter(|_| through != Through::HandedOver) {
                let progress = &assigned.progress;
                if through == Through::Returned {
                    progress.processed.store(progress.returned.load(Relaxed), Relaxed);
                }
                let offset = progress.processed.load(Relaxed);
                if through == Through::Returned || offset != progress.committed.load(Relaxed) {
                    offsets.insert(name.clone(), offset);
                }
            }
            (offsets, state.standing.tenure)
        };
        self.store_and_note(&offsets, tenure).await
    }

    pub async fn commit_exactly(&self, offsets: &Offsets) -> Result<()> {
        let _in_order = self.committing.lock().await;
        let tenure = {
            let state = self.state.lock();
            if let Some(name) = offsets.keys().find(|name| !state.partitions.contains_key(name)) {
                return Err(super::not_assigned(name));
            }
            state.standing.tenure
        };
        self.store_and_note(offsets, tenure).await
    }

    pub async fn commit_regularly(self: Arc<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            match self.commit(Through::Processed).await {
                Err(error) if !is_superseded(&error) => {
                    self.state.lock().report(None, error.context("cannot commit the group's offsets"));
                }
                _ => {}
            }
        }
    }

    async fn store_and_note(&self, offsets: &Offsets, tenure: u64) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        // If the answer is lost, the group's offset is unknown and must not be taken as committed.
        self.state.lock().for_each_progress(offsets, |progress, _| progress.committed.store(-1, Relaxed));
        self.store(offsets, tenure, None).await?;
        let mut state = self.state.lock();
        state.handed_over.retain(|name, offset| offsets.get(name) != Some(offset));
        state.for_each_progress(offsets, |progress, offset| {
            progress.committed.store(offset, Relaxed);
            progress.saved.store(offset, Relaxed);
        });
        Ok(())
    }

    /// Commits under the newest generation, waiting out a rebalance, as long as no partition has left.
    async fn store(
        &self,
        offsets: &Offsets,
        tenure: u64,
        transaction: Option<TransactionalProducer>,
    ) -> Result<()> {
        use ErrorCode::{IllegalGeneration, RebalanceInProgress, UnknownMember};
        let (client, name) = (&self.client, self.group()?);
        let mut attempts = Attempts::new(client, client.timeout());
        loop {
            let standing = self.state.lock().standing.clone();
            if standing.expelled || standing.tenure != tenure {
                return Err(partitions_moved(name));
            }
            let is_member = standing.membership.is_some();
            match group::commit(client, name, standing.membership, transaction.clone(), offsets).await {
                Err(error) if error.is(IllegalGeneration) || error.is(RebalanceInProgress) => {
                    attempts.pause(error).await?;
                }
                Err(error) if error.is(UnknownMember) && is_member => return Err(partitions_moved(name)),
                Err(error) if error.is(UnknownMember) => {
                    let message =
                        format!("group {name:?} has members; subscribe instead of assigning partitions");
                    return Err(Error::refused(ErrorCode::GroupNotEmpty, message));
                }
                result => return result,
            }
        }
    }
}

fn partitions_moved(group: &str) -> Error {
    let message = format!(
        "group {group:?} has moved partitions away from this consumer, so their records will be read again; \
         in a transaction, abort() it and rewind() the consumer"
    );
    Error::refused(ErrorCode::RebalanceInProgress, message)
}

/// Whether a commit failed only because the partitions are no longer this consumer's.
pub(super) fn is_superseded(error: &Error) -> bool {
    error.is(ErrorCode::RebalanceInProgress) || error.is(ErrorCode::FencedInstance)
}
