//! Shipping a whole log to a replica that is new, or behind what the leader has compacted or deleted.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_storage::{SnapshotSink, SnapshotSource, StorageError};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    time::Instant,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{proto::SnapshotChunk, wire};
use crate::{
    error::{blocking, invalid, storage_error, unavailable},
    ids::PartitionId,
    node::NodeState,
    replica::{Failure, Message, snapshot_checkpoint},
};

const CHUNK_BYTES: usize = 1 << 20;
const CONCURRENT_TRANSFERS: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Limits how many logs a node sends at once, and how fast.
pub(crate) struct Throttle {
    transfers: Semaphore,
    bytes_per_second: f64,
    busy_until: Mutex<Instant>,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Self {
        let transfers = Semaphore::new(CONCURRENT_TRANSFERS);
        Self {
            transfers,
            bytes_per_second: bytes_per_second.max(1) as f64,
            busy_until: Mutex::new(Instant::now()),
        }
    }

    async fn admit(&self, bytes: usize) {
        let turn = {
            let mut busy_until = self.busy_until.lock();
            let turn = Instant::now().max(*busy_until);
            *busy_until = turn + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
            turn
        };
        tokio::time::sleep_until(turn).await;
    }
}

/// Says whether the receiver has it all. An error is about the sender's own log.
pub(crate) async fn send_snapshot(
    node: &NodeState,
    partition: PartitionId,
    message: Message,
    source: SnapshotSource,
) -> Result<bool, Failure> {
    // A node can do nothing without the controller's log, so that never queues behind partitions that move.
    let throttle = (partition != PartitionId::CONTROLLER).then_some(&node.throttle);
    let transfer = match throttle {
        Some(throttle) => throttle.transfers.acquire().await.ok(),
        None => None,
    };
    let to = message.to().node();
    let (chunks, outgoing) = mpsc::channel(2);
    let cluster = node.cluster_id().unwrap_or_default();
    let first = SnapshotChunk { cluster, message: Some(wire::encode_message(message)), ..Default::default() };
    let call = async {
        node.while_alive(to, node.peer_client(to)?.install_snapshot(ReceiverStream::new(outgoing))).await
    };
    let outcome = tokio::select! {
        outcome = call => outcome,
        Err(error) = read_chunks(throttle, first, source, chunks) => return Err(error.into()),
    };
    drop(transfer);
    if let Err(error) = &outcome {
        tracing::debug!("a log could not be sent to node {to}: {error}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    Ok(outcome.is_ok())
}

async fn read_chunks(
    throttle: Option<&Throttle>,
    first: SnapshotChunk,
    mut source: SnapshotSource,
    chunks: mpsc::Sender<SnapshotChunk>,
) -> Result<(), StorageError> {
    let mut chunk = first;
    loop {
        let last = chunk.last;
        if chunks.send(chunk).await.is_err() || last {
            return Ok(());
        }
        let Ok((data, rest)) = blocking(move || (source.next_chunk(CHUNK_BYTES), source)).await else {
            return Ok(());
        };
        let data = data?;
        source = rest;
        chunk = SnapshotChunk { last: data.is_none(), data: data.unwrap_or_default(), ..Default::default() };
        if let Some(throttle) = throttle {
            throttle.admit(chunk.data.len()).await;
        }
    }
}

pub(super) async fn receive_snapshot(
    node: &Arc<NodeState>,
    mut chunks: Streaming<SnapshotChunk>,
) -> Result<(), Error> {
    let first = chunks.message().await?.unwrap_or_default();
    node.check_cluster(first.cluster)?;
    let message = first
        .message
        .and_then(wire::decode_message)
        .ok_or_else(|| invalid("a snapshot must begin with its message"))?;
    let partition =
        node.replica(message.to()).ok_or_else(|| unavailable("the replica is not running here yet"))?;
    let _receiving =
        partition.receiving.try_lock().map_err(|_| unavailable("another snapshot is coming in"))?;

    let failed = |error| storage_error(&error);
    let (fs, dir) = (node.fs.clone(), node.replica_dir(partition.id, partition.replica));
    let mut sink = blocking(move || SnapshotSink::create(fs, dir)).await?.map_err(failed)?;
    loop {
        let chunk = chunks.message().await?.ok_or_else(|| unavailable("the snapshot was cut short"))?;
        if chunk.last {
            break;
        }
        if node.health.is_disk_full() && partition.id != PartitionId::CONTROLLER {
            return Err(Error::new(
                ErrorCode::DiskFull,
                format!("the disk of node {} is nearly full", node.id),
            ));
        }
        sink = blocking(move || sink.write(chunk.data).map(|()| sink)).await?.map_err(failed)?;
    }
    let checkpoint = snapshot_checkpoint(&message);
    let staged = blocking(move || sink.finish(checkpoint)).await?.map_err(failed)?;
    partition.with_replica(|replica| replica.handle_snapshot(message, staged));
    Ok(())
}
