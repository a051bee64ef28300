//! Changing the metadata from any node, by compare-and-append on the controller's log.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::{Batch, BatchBuilder, Headers};
use tokio::time::{Instant, timeout_at};

use super::{Edit, Metadata, metadata::encode};
use crate::{
    error::unavailable,
    ids::PartitionId,
    node::{NodeState, now_ms, random_id},
    replica::Proposal,
};

/// Long enough for an election or two.
const PATIENCE: Duration = Duration::from_secs(8);
const MAX_EDIT_BYTES: usize = 16 << 20;

impl NodeState {
    /// The metadata, once it includes every change that was complete anywhere before this call.
    pub async fn sync_metadata(&self) -> Result<Arc<Metadata>, Error> {
        let deadline = Instant::now() + PATIENCE;
        let synced = timeout_at(deadline, self.newest_metadata()).await.ok();
        synced.filter(|metadata| metadata.version > 0).ok_or_else(no_controller)
    }

    /// Runs `change` on the newest metadata and commits what it edits, all or nothing. If another change
    /// comes between, it runs again. On return this node's metadata includes the edit.
    pub async fn update<T>(&self, mut change: impl FnMut(&mut Edit) -> Result<T, Error>) -> Result<T, Error> {
        self.update_from_scratch(|edit| if edit.version == 0 { Err(no_controller()) } else { change(edit) })
            .await
    }

    /// As [`Self::update`], also before the cluster has any metadata.
    pub async fn update_from_scratch<T>(
        &self,
        mut change: impl FnMut(&mut Edit) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _turn = timeout_at(Instant::now() + 2 * PATIENCE, self.edit_turn.lock())
            .await
            .map_err(|_| no_controller())?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let base = timeout_at(deadline, self.newest_metadata()).await.map_err(|_| no_controller())?;
            let mut edit = self.edit(&base);
            let result = change(&mut edit)?;
            let write = random_id();
            let Some(batch) = to_batch(&edit, &base, write)? else { return Ok(result) };
            match timeout_at(deadline, self.append_edit(batch, base.version, write)).await {
                Ok(true) => return Ok(result),
                Ok(false) => {}
                Err(_) => {
                    let message = "the controller lost its leader, so the change may or may not be made; \
                                   check with `logmill cluster status`, and retry";
                    return Err(Error::new(ErrorCode::OutcomeUnknown, message));
                }
            }
        }
    }

    /// A working copy of this metadata. Only [`Self::update`] commits one.
    pub fn edit(&self, base: &Metadata) -> Edit {
        let live = base.nodes.keys().copied().filter(|node| self.presence.is_alive(*node)).collect();
        Edit { metadata: base.clone(), live }
    }

    async fn newest_metadata(&self) -> Arc<Metadata> {
        loop {
            match self.confirm_at_leader(PartitionId::CONTROLLER).await {
                Ok(end) => return self.metadata_from(end.base_offset).await,
                Err(_) => self.presence.pause_for_news().await,
            }
        }
    }

    /// The metadata, once it has reached this version.
    pub async fn metadata_from(&self, version: i64) -> Arc<Metadata> {
        let mut versions = self.watch_metadata();
        let reached = versions.wait_for(|metadata| metadata.version >= version).await;
        reached.map_or_else(|_| self.metadata(), |metadata| metadata.clone())
    }

    /// Whether the edit went in. Sending it again is harmless, as only one batch can have its offset.
    async fn append_edit(&self, batch: Batch, version: i64, write: u64) -> bool {
        loop {
            let proposal = Proposal::Append { batch: batch.clone(), term: None, offset: Some(version) };
            let outcome = self.propose_at_leader(PartitionId::CONTROLLER, proposal).await;
            if outcome.is_ok() {
                self.metadata_from(version + 1).await;
                return true;
            }
            self.presence.pause_for_news().await;
            let metadata = self.metadata();
            if metadata.version > version {
                return metadata.recent_writes.contains(&write);
            }
        }
    }
}

fn to_batch(edit: &Edit, base: &Metadata, write: u64) -> Result<Option<Batch>, Error> {
    let changes = edit.changes_since(base);
    if changes.is_empty() {
        return Ok(None);
    }
    let (mut batch, now) = (BatchBuilder::new(), now_ms());
    for (key, value) in changes.into_iter().chain([("write".to_owned(), Some(encode(&write)))]) {
        batch.push(now, Some(key.as_bytes()), value.as_deref(), Headers::NONE);
    }
    if batch.len() > MAX_EDIT_BYTES {
        let message =
            format!("the change is over {MAX_EDIT_BYTES} bytes of metadata; make it in smaller steps");
        return Err(Error::new(ErrorCode::Refused, message));
    }
    Ok(Some(batch.finish()))
}

fn no_controller() -> Error {
    unavailable(
        "the controller has no leader; start a majority of the nodes, and see `logmill cluster status`",
    )
}
