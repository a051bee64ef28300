//! Reads a backup, sends each log to the nodes that will hold it, and then names all topics in one edit.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    future::{try_join, try_join_all},
    stream::BoxStream,
};
use logmill_proto::v1::{Error, RestoreBackupRequest, RestoreBackupResponse};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    BackupCheck, BackupError, at_node, connect_to, contents::Contents, create::STALL_LIMIT, format::Item,
    refused, stage::stage,
};
use crate::{
    cluster::RestorePlan,
    error::{invalid, unavailable},
    ids::NodeId,
    node::{NodeState, now_ms},
    peer::proto::StagePiece,
};

/// One edit of the metadata holds 16 MiB, and a job's record up to 11.
const JOB_BYTES_PER_EDIT: usize = 2 << 20;

struct Reader {
    requests: BoxStream<'static, Result<RestoreBackupRequest, Error>>,
    check: BackupCheck,
    replicas: Option<u32>,
}

/// The way to one node, and how many logs it has been sent.
struct Outlet {
    pieces: mpsc::Sender<StagePiece>,
    logs: u64,
}

fn bad_backup(error: BackupError) -> Error {
    invalid(format!("the backup is refused: {error}"))
}

impl Reader {
    /// The next item, or none after the whole of a backup.
    async fn next(&mut self) -> Result<Option<(Item, Bytes)>, Error> {
        loop {
            if let Some(item) = self.check.next().map_err(bad_backup)? {
                return Ok(Some(item));
            }
            let request = timeout(STALL_LIMIT, self.requests.next()).await;
            let stalled = |_| refused(format!("the caller sent nothing for {STALL_LIMIT:?}"));
            let Some(request) = request.map_err(stalled)?.transpose()? else {
                return self.check.finish().map(|_| None).map_err(bad_backup);
            };
            self.replicas = self.replicas.or(request.replicas);
            self.check.push(&request.data);
        }
    }
}

pub(super) async fn restore(
    node: &Arc<NodeState>,
    requests: BoxStream<'static, Result<RestoreBackupRequest, Error>>,
) -> Result<RestoreBackupResponse, Error> {
    let mut reader = Reader { requests, check: BackupCheck::default(), replicas: None };
    while !matches!(reader.next().await?, Some((Item::Users(_), _)) | None) {}
    let Contents { start, metadata: backup, users, .. } = &reader.check.contents;
    let plan = node.update(|edit| edit.begin_restore(backup, start.last_id, users, reader.replicas)).await?;
    let outcome = async {
        send_logs(node, &plan, &mut reader).await?;
        finish(node, &plan, &reader.check.contents).await
    };
    if let Err(error) = outcome.await {
        tracing::warn!("a restore was given up: {error}");
        abandon(node, plan.id).await;
        return Err(error);
    }
    node.spread_metadata().await;
    Ok(RestoreBackupResponse { narrowed_topics: plan.narrowed })
}

async fn send_logs(node: &Arc<NodeState>, plan: &RestorePlan, reader: &mut Reader) -> Result<(), Error> {
    let cluster = node.cluster_id().unwrap_or_default();
    let (mut outlets, mut calls) = (BTreeMap::new(), Vec::new());
    for &peer in plan.disks.keys() {
        let (pieces, received) = mpsc::channel(2);
        drop(pieces.send(StagePiece { cluster, restore: plan.id, item: Bytes::new() }).await);
        outlets.insert(peer, Outlet { pieces, logs: 0 });
        calls.push(stage_on(node, peer, ReceiverStream::new(received)));
    }
    let feed = async {
        let mut holders = Vec::new();
        while let Some((item, bytes)) = reader.next().await? {
            match &item {
                Item::LogStart(start) => holders = plan.holders(start.partition()),
                Item::End(()) => holders.clear(),
                _ => {}
            }
            for (peer, outlet) in outlets.iter_mut().filter(|(peer, _)| holders.contains(peer)) {
                outlet.logs += u64::from(item == Item::LogEnd(()));
                let piece = StagePiece { item: bytes.clone(), ..StagePiece::default() };
                // If the node has ended its part, its call says why.
                let sent = timeout(STALL_LIMIT, outlet.pieces.send(piece)).await;
                drop(sent.map_err(|_| unavailable(format!("node {peer} takes nothing")))?);
            }
        }
        Ok(std::mem::take(&mut outlets).into_values().map(|outlet| outlet.logs).collect::<Vec<_>>())
    };
    let (sent, staged) = try_join(feed, try_join_all(calls)).await?;
    if sent == staged { Ok(()) } else { Err(unavailable("a node did not get all of its logs")) }
}

/// Gives the count of logs that the node has made durable.
async fn stage_on(
    node: &Arc<NodeState>,
    peer: NodeId,
    pieces: ReceiverStream<StagePiece>,
) -> Result<u64, Error> {
    let staged = match peer == node.id {
        true => stage(node, pieces).await,
        false => {
            connect_to(node, peer)?.stage(pieces).await.map(tonic::Response::into_inner).map_err(Error::from)
        }
    };
    Ok(staged.map_err(|error| at_node(peer, error))?.partitions)
}

/// Jobs that do not fit the last edit go ahead of it. Without their topics they do nothing.
async fn finish(node: &NodeState, plan: &RestorePlan, contents: &Contents) -> Result<(), Error> {
    let (mut ahead, mut bytes) = (Vec::new(), 0);
    for job in contents.metadata.jobs.values() {
        bytes += serde_json::to_vec(job).map_or(0, |json| json.len());
        ahead.push(job);
        if bytes > JOB_BYTES_PER_EDIT {
            node.update(|edit| edit.restore_jobs(plan.id, &ahead)).await?;
            (ahead, bytes) = (Vec::new(), 0);
        }
    }
    node.update(|edit| edit.finish_restore(plan, &contents.metadata, &contents.users, now_ms())).await
}

/// Lets the nodes remove what they have staged. If this fails, the next restore or the first topic does it.
async fn abandon(node: &NodeState, id: u64) {
    let abandoned = node.update(|edit| {
        edit.abandon_restore(id);
        Ok(())
    });
    drop(abandoned.await);
}

/// Gives up a restore that cannot finish any more, because the cluster is in use.
pub(crate) async fn end_overtaken_restore(node: &NodeState) {
    let metadata = node.metadata();
    if let Some(id) = metadata.cluster.restoring.filter(|_| metadata.first_used_topic().is_some()) {
        abandon(node, id).await;
    }
}
