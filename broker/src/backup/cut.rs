//! One node's part in a backup: close the gates of what it leads, copy that, and send the copies.
//!
//! All that it holds belongs to one task, which ends with the caller's stream. The gates also have a time limit.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, future::try_join_all};
use logmill_proto::v1::Error;
use logmill_storage::SnapshotSource;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;

use super::format::{Item, LogStart};
use crate::{
    error::{blocking, unavailable},
    ids::PartitionId,
    node::NodeState,
    partition::{ClosedGate, Hold, Partition},
    peer::proto::{CutAnswer, CutOrder},
    replica::PartitionState,
};

pub(super) const LONGEST_GATING: Duration = Duration::from_secs(8);
pub(super) const CHUNK_BYTES: usize = 1 << 20;

type Answers = mpsc::Sender<Result<CutAnswer, Error>>;

/// A partition that this node led in this term when its gate closed.
struct Gated {
    local: Arc<Partition>,
    term: u64,
    _gate: ClosedGate,
    /// Compaction must not drop a tombstone for being read by a commit that comes after the cut.
    _hold: Hold,
}

/// It keeps its segments mapped, whatever cleaning does meanwhile.
struct Copy {
    local: Arc<Partition>,
    state: PartitionState,
    source: SnapshotSource,
}

pub(super) fn serve(
    node: &Arc<NodeState>,
    orders: impl Stream<Item = CutOrder> + Send + Unpin + 'static,
) -> ReceiverStream<Result<CutAnswer, Error>> {
    let ((answers, stream), own) = (mpsc::channel(2), node.clone());
    node.spawn(async move {
        tokio::select! {
            outcome = take_part(&own, orders, &answers) => if let Err(error) = outcome {
                drop(answers.send(Err(error)).await);
            },
            () = answers.closed() => {}
        }
    });
    ReceiverStream::new(stream)
}

fn given_up<E>(_: E) -> Error {
    unavailable("the backup was given up")
}

async fn take_part(
    node: &NodeState,
    mut orders: impl Stream<Item = CutOrder> + Unpin,
    answers: &Answers,
) -> Result<(), Error> {
    let answer = async |answer| answers.send(Ok(answer)).await.map_err(given_up);
    let first = orders.next().await.ok_or(()).map_err(given_up)?;
    node.check_cluster(first.cluster)?;
    let limit = Duration::from_millis(first.limit_ms.into()).min(LONGEST_GATING);
    let cutting = async {
        let mut gated = close_gates(node)?;
        let partitions = gated.keys().map(|partition| (*partition).into()).collect();
        answer(CutAnswer { partitions, ..CutAnswer::default() }).await?;
        let wanted = orders.next().await.ok_or(()).map_err(given_up)?.partitions;
        try_join_all(wanted.into_iter().filter_map(|group| gated.remove(&group.into())).map(copy)).await
    };
    let too_slow = |_| unavailable(format!("its partitions were not confirmed within {limit:?}"));
    let copies = timeout(limit, cutting).await.map_err(too_slow)??;
    answer(CutAnswer::default()).await?;

    orders.next().await.ok_or(()).map_err(given_up)?;
    let send = |item: Item| answer(CutAnswer { item: item.to_bytes(), ..CutAnswer::default() });
    for Copy { local, state, mut source } in copies {
        let (topic, index) = (local.id.topic.0, local.id.index);
        send(Item::LogStart(LogStart { topic, index, checkpoint: state.checkpoint().data })).await?;
        loop {
            let chunk;
            (chunk, source) = blocking(move || (source.next_chunk(CHUNK_BYTES), source)).await?;
            match chunk.map_err(|error| local.read_failed(error))? {
                Some(chunk) => send(Item::Chunk(chunk)).await?,
                None => break,
            }
        }
        send(Item::LogEnd(())).await?;
    }
    Ok(())
}

fn close_gates(node: &NodeState) -> Result<BTreeMap<PartitionId, Gated>, Error> {
    let mut gated = BTreeMap::new();
    for local in node.local_partitions().into_iter().filter(|local| local.id != PartitionId::CONTROLLER) {
        let view = local.view();
        if view.leading {
            let gate = local.close_gate().ok_or_else(|| unavailable("another backup is taking its cut"))?;
            gated.insert(local.id, Gated { term: view.term, _gate: gate, _hold: local.hold(0), local });
        }
    }
    Ok(gated)
}

/// The copy has all that was committed before this call. In an unchanged term, it has nothing that came to the
/// gate after that closed.
async fn copy(gated: Gated) -> Result<Copy, Error> {
    gated.local.confirm().await?;
    let (sender, taken) = oneshot::channel();
    gated.local.with_replica(|replica| drop(sender.send(replica.snapshot())));
    match taken.await {
        Ok((state, source)) if state.term == gated.term => {
            Ok(Copy { local: gated.local.clone(), state, source })
        }
        _ => Err(unavailable("a partition changed its leader")),
    }
}
