//! One node's part in a restore. Logs wait under `restoring/ID/` until the metadata names them, and then become
//! replicas.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{Stream, StreamExt};
use logmill_proto::v1::{Error, ErrorCode};
use logmill_storage::{
    Checkpoint, Fs, HardState, Log, LogConfig, SnapshotSink, StorageError, create_dir_all,
};

use super::{
    format::{Item, LogStart},
    refound::refound,
    refused,
};
use crate::{
    cluster::Metadata,
    error::{blocking, invalid, storage_error},
    ids::{PartitionId, ReplicaId},
    node::NodeState,
    peer::proto::{StagePiece, Staged},
    replica::{Failure, Membership, PartitionState},
};

const STAGING_DIR: &str = "restoring";

/// A log that is coming in.
struct Incoming {
    log: Log,
    sink: SnapshotSink,
    checkpoint: Checkpoint,
}

fn staged_dir(node: &NodeState, restore: u64, partition: PartitionId) -> PathBuf {
    node.config.data_dir.join(STAGING_DIR).join(restore.to_string()).join(partition.to_string())
}

pub(super) async fn stage(
    node: &Arc<NodeState>,
    mut pieces: impl Stream<Item = StagePiece> + Unpin,
) -> Result<Staged, Error> {
    let StagePiece { cluster, restore, .. } = pieces.next().await.unwrap_or_default();
    node.check_cluster(cluster)?;
    node.sync_metadata().await?;
    // A store on disk is found by its topic's id, which a restored topic may have too.
    let (fs, stores) = (node.fs.clone(), node.config.data_dir.join("state"));
    if blocking(move || fs.exists(&stores)).await?.unwrap_or(true) {
        return Err(refused(
            "it has run jobs before; restore into nodes that start with an empty --data-dir",
        ));
    }
    let (mut incoming, mut staged) = (None, Staged::default());
    while let Some(piece) = pieces.next().await {
        node.metadata().check_restoring(restore)?;
        if node.health.is_disk_full() {
            return Err(Error::new(
                ErrorCode::DiskFull,
                "its disk is nearly full; restore onto larger disks",
            ));
        }
        let (node, item) = (node.clone(), Item::from_bytes(piece.item)?);
        staged.partitions += u64::from(item == Item::LogEnd(()));
        let step = move || match (incoming, item) {
            (None, Item::LogStart(start)) => Incoming::begin(&node, restore, start).map(Some),
            (Some(incoming), Item::Chunk(chunk)) => Incoming::write(incoming, chunk).map(Some),
            (Some(incoming), Item::LogEnd(())) => Incoming::finish(incoming).map(|()| None),
            _ => Err(invalid("the items of a restore are out of order")),
        };
        incoming = blocking(step).await??;
    }
    Ok(staged)
}

fn failed(error: StorageError) -> Error {
    storage_error(&error)
}

impl Incoming {
    fn begin(node: &NodeState, restore: u64, start: LogStart) -> Result<Self, Error> {
        let state = PartitionState::from_checkpoint(&start.checkpoint);
        let checkpoint = state.map_err(|failure| invalid(failure.to_string()))?.checkpoint();
        let (fs, dir) = (&node.fs, staged_dir(node, restore, start.partition()));
        let log =
            Log::create(fs.clone(), &dir, LogConfig::default(), Checkpoint::default(), HardState::default());
        Ok(Self {
            log: log.map_err(failed)?,
            sink: SnapshotSink::create(fs.clone(), dir).map_err(failed)?,
            checkpoint,
        })
    }

    fn write(mut self, chunk: bytes::Bytes) -> Result<Self, Error> {
        self.sink.write(chunk).map_err(failed).map(|()| self)
    }

    fn finish(mut self) -> Result<(), Error> {
        self.log.install(self.sink.finish(self.checkpoint).map_err(failed)?).map_err(failed)
    }
}

/// Makes a staged log the founder's own, in `dir`. Says whether there is a log now. It can be repeated after a
/// crash at any point.
pub(crate) fn adopt(
    node: &NodeState,
    (restore, partition): (u64, PartitionId),
    founders: &[ReplicaId],
    dir: &Path,
) -> Result<bool, Failure> {
    let (fs, staged) = (&*node.fs, staged_dir(node, restore, partition));
    let failed = |error: io::Error| Failure::Io(format!("cannot move {}: {error}", staged.display()));
    if fs.exists(&staged).map_err(failed)? {
        let voters = founders.iter().map(|founder| founder.0).collect();
        refound(node.fs.clone(), &staged, &Membership { voters, ..Membership::default() })?;
        Log::destroy(fs, dir)?;
        dir.parent().map_or(Ok(()), |parent| create_dir_all(fs, parent))?;
        fs.rename(&staged, dir).map_err(failed)?;
    }
    let adopted = fs.exists(dir).map_err(failed)?;
    if adopted {
        dir.parent().map_or(Ok(()), |parent| fs.sync_dir(parent)).map_err(failed)?;
    }
    Ok(adopted)
}

/// Removes what finished and abandoned restores have left. Every replica of this metadata must have been created.
pub(crate) fn remove_leftovers(fs: &dyn Fs, data_dir: &Path, metadata: &Metadata) {
    let dir = data_dir.join(STAGING_DIR);
    let is_over = |id: u64| id <= metadata.cluster.last_id && metadata.cluster.restoring != Some(id);
    for name in fs.list(&dir).unwrap_or_default().iter().filter(|name| name.parse().is_ok_and(is_over)) {
        if let Err(error) = fs.remove_dir_all(&dir.join(name)) {
            tracing::warn!("cannot remove {}: {error}", dir.join(name).display());
        }
    }
}
