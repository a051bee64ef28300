//! Asking the node that has a task or a partition, whether that is this one or another. Each call is one attempt.

use std::time::Duration;

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::Batch;
use logmill_streams::runtime::{Chunk, Sender, StageId};

use super::{
    answers::Answers,
    worker::{Cursor, Read, damaged},
};
use crate::{
    error::unavailable,
    ids::{NodeId, PartitionId},
    node::NodeState,
};

#[allow(missing_docs, clippy::all, reason = "generated code")]
pub(super) mod proto {
    tonic::include_proto!("logmill.jobs");
}

/// Calls a method of [`Answers`] on some node.
macro_rules! ask {
    ($node:expr, $at:expr, $method:ident($request:expr)) => {{
        let (at, request) = ($at, $request);
        if at == $node.id {
            Answers($node).$method(request).await
        } else {
            let client = proto::tasks_client::TasksClient::new($node.channel(at)?);
            let mut client = client.max_decoding_message_size(usize::MAX);
            $node.while_alive(at, client.$method(request)).await
        }
    }};
}

fn target(node: &NodeState, partition: PartitionId) -> Option<proto::Target> {
    Some(proto::Target {
        cluster: node.cluster_id().unwrap_or_default(),
        topic: partition.topic.0,
        index: partition.index,
    })
}

/// Reads at the leader, which waits a while if there is nothing.
pub(super) async fn read(node: &NodeState, partition: PartitionId, from: Cursor) -> Result<Read, Error> {
    let request = proto::ReadRequest { partition: target(node, partition), from: Some(from.into()) };
    ask!(node, node.known_leader(partition)?, read(request))?.try_into()
}

/// Where a partition starts and ends, and the first record from some time on.
pub(super) async fn extent(
    node: &NodeState,
    partition: PartitionId,
    time: Option<i64>,
) -> Result<proto::ExtentResponse, Error> {
    ask!(
        node,
        node.known_leader(partition)?,
        extent(proto::ExtentRequest { partition: target(node, partition), time })
    )
}

/// A place after every write that was acknowledged before the call, and is not in an open transaction.
pub(super) async fn end(node: &NodeState, partition: PartitionId) -> Result<Cursor, Error> {
    Ok(extent(node, partition, None).await?.end.into())
}

/// Waits for a task to catch up, or to stop if that is what this version of the metadata tells it. The answer
/// changes whenever the task commits any output.
pub(super) async fn catch_up(
    node: &NodeState,
    changelog: PartitionId,
    metadata_version: i64,
) -> Result<u64, Error> {
    let request = proto::CatchUpRequest { changelog: target(node, changelog), metadata_version };
    Ok(ask!(node, node.known_leader(changelog)?, catch_up(request))?.last_output_index)
}

pub(super) async fn status(node: &NodeState, changelog: PartitionId) -> Result<proto::StatusResponse, Error> {
    ask!(
        node,
        node.known_leader(changelog)?,
        status(proto::StatusRequest { changelog: target(node, changelog) })
    )
}

pub(super) async fn page(
    node: &NodeState,
    at: NodeId,
    partition: PartitionId,
    request: proto::PageRequest,
) -> Result<proto::PageResponse, Error> {
    ask!(node, at, page(proto::PageRequest { partition: target(node, partition), ..request }))
}

/// Repeats a call through elections and restarts, until it has an answer that will not change.
pub(super) async fn persist<T, F>(node: &NodeState, mut call: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match call().await {
            // A replica with a failed disk is replaced by another.
            Err(error) if error.code().is_retriable() || error.code() == ErrorCode::Storage => {
                node.presence.pause_for_news().await;
            }
            outcome => return outcome,
        }
    }
}

/// As [`persist`], for a limited time.
pub(super) async fn persist_for<T, F>(
    node: &NodeState,
    patience: Duration,
    mut call: impl FnMut() -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let last = parking_lot::Mutex::new(None);
    let attempts = persist(node, || {
        let (attempt, last) = (call(), &last);
        async move { attempt.await.inspect_err(|error| *last.lock() = Some(error.clone())) }
    });
    let outcome = tokio::time::timeout(patience, attempts).await;
    let silent = || unavailable("a task does not answer; see `logmill job describe`, and retry");
    outcome.unwrap_or_else(|_| Err(last.lock().take().unwrap_or_else(silent)))
}

impl From<Cursor> for proto::Place {
    fn from(Cursor { offset, index }: Cursor) -> Self {
        Self { offset, index }
    }
}

impl From<Option<proto::Place>> for Cursor {
    fn from(place: Option<proto::Place>) -> Self {
        let proto::Place { offset, index } = place.unwrap_or_default();
        Self { offset, index }
    }
}

impl From<Read> for proto::ReadResponse {
    fn from(read: Read) -> Self {
        let chunk = |Chunk { sender, note, batch }| proto::Chunk {
            sender: sender.map(|Sender { job, stage, partition }| proto::Sender {
                job,
                stage: stage.0,
                partition,
            }),
            note,
            batch: batch.map(Batch::into_bytes),
        };
        Self {
            chunks: read.chunks.into_iter().map(chunk).collect(),
            next: Some(read.next.into()),
            start_offset: read.start_offset,
            end: Some(read.end.into()),
            dropped_tombstone_before: read.dropped_tombstone.0,
            dropped_tombstone_after: read.dropped_tombstone.1,
        }
    }
}

impl TryFrom<proto::ReadResponse> for Read {
    type Error = Error;

    fn try_from(read: proto::ReadResponse) -> Result<Self, Error> {
        let chunk = |proto::Chunk { sender, note, batch }| {
            let sender = sender.map(|proto::Sender { job, stage, partition }| Sender {
                job,
                stage: StageId(stage),
                partition,
            });
            let batch = batch.map(Batch::from_stored).transpose();
            Ok(Chunk {
                sender,
                note,
                batch: batch.map_err(|error| damaged(format_args!("another node's batch: {error}")))?,
            })
        };
        Ok(Self {
            chunks: read.chunks.into_iter().map(chunk).collect::<Result<_, Error>>()?,
            next: read.next.into(),
            start_offset: read.start_offset,
            end: read.end.into(),
            dropped_tombstone: (read.dropped_tombstone_before, read.dropped_tombstone_after),
        })
    }
}
