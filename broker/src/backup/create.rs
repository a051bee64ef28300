//! Takes one cut across all nodes, and joins their logs into the bytes of a backup.
//!
//! No node copies anything until every node has closed its gates. So whatever a gated entry in the backup
//! depends on was committed before any copy was taken, and is in the backup too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, future::try_join_all, stream::BoxStream};
use logmill_proto::v1::{Error, ErrorCode};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    at_node, connect_to,
    contents::Contents,
    cut::{self, CHUNK_BYTES, LONGEST_GATING},
    format::{Encoder, Item, Record, Start},
    refused,
};
use crate::{
    cluster::Metadata,
    error::unavailable,
    ids::{NodeId, PartitionId},
    node::{NodeState, now_ms},
    peer::proto::{CutAnswer, CutOrder},
};

/// How long to keep trying for a cut, through elections and changes of the metadata.
const PATIENCE: Duration = Duration::from_secs(15);
const FIRST_GATING: Duration = Duration::from_millis(500);
/// A caller or a node that makes no progress for this long is dropped, which frees the segments.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(60);

/// The conversation with one node. Dropping it frees all that the node holds.
struct Session {
    peer: NodeId,
    orders: mpsc::Sender<CutOrder>,
    answers: BoxStream<'static, Result<CutAnswer, Error>>,
}

struct Cut {
    metadata: Arc<Metadata>,
    taken_at: i64,
    sessions: Vec<Session>,
}

/// Takes the cut, and gives the bytes of the backup.
pub(super) async fn create(node: &Arc<NodeState>) -> Result<ReceiverStream<Result<Bytes, Error>>, Error> {
    let (deadline, mut limit) = (Instant::now() + PATIENCE, FIRST_GATING);
    let cut = loop {
        let began = Instant::now();
        match take_cut(node, limit).await {
            Ok(cut) => break cut,
            Err(error) if Instant::now() > deadline => {
                return Err(unavailable(format!(
                    "cannot take a backup: {error}; see `logmill cluster status`"
                )));
            }
            Err(error) => tracing::debug!("a backup's cut is tried again: {error}"),
        }
        if began.elapsed() >= limit {
            limit = LONGEST_GATING.min(limit * 2);
        }
        sleep(Duration::from_millis(fastrand::u64(50..250))).await;
    };
    let ((sender, stream), cluster) = (mpsc::channel(2), node.cluster_id().unwrap_or_default());
    node.spawn(async move {
        let mut writer = Writer { encoder: Encoder::new(), contents: Contents::default(), sender };
        if let Err(error) = writer.write(cut, cluster).await {
            tracing::warn!("a backup was not finished: {error}");
            let error = unavailable(format!("{error}; take the backup again"));
            drop(timeout(10 * STALL_LIMIT, writer.sender.send(Err(error))).await);
        }
    });
    Ok(ReceiverStream::new(stream))
}

async fn take_cut(node: &Arc<NodeState>, limit: Duration) -> Result<Cut, Error> {
    let before = node.sync_metadata().await?;
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for (partition, _) in before.partitions() {
        by_leader.entry(node.known_leader(partition)?).or_default().push(partition);
    }
    let too_slow = |_| unavailable("a node does not answer");
    let opening = try_join_all(by_leader.keys().map(|peer| Session::open(node, *peer)));
    let mut sessions = timeout(LONGEST_GATING, opening).await.map_err(too_slow)??;

    let (cluster, limit_ms) = (node.cluster_id().unwrap_or_default(), limit.as_millis() as u32);
    let cutting = async {
        let close = CutOrder { cluster, limit_ms, partitions: Vec::new() };
        let led = try_join_all(sessions.iter_mut().map(|session| session.ask(close.clone()))).await?;
        for (wanted, led) in by_leader.values().zip(led) {
            let led: BTreeSet<_> = led.partitions.into_iter().map(PartitionId::from).collect();
            if let Some(moved) = wanted.iter().find(|partition| !led.contains(*partition)) {
                return Err(unavailable(format!("{} changed its leader", before.describe(*moved))));
            }
        }
        let copies = sessions.iter_mut().zip(by_leader.values()).map(|(session, wanted)| {
            let partitions = wanted.iter().map(|partition| (*partition).into()).collect();
            session.ask(CutOrder { partitions, ..CutOrder::default() })
        });
        try_join_all(copies).await
    };
    timeout(2 * limit, cutting).await.map_err(too_slow)??;

    let (taken_at, metadata) = (now_ms(), node.sync_metadata().await?);
    let partitions = |metadata: &Metadata| metadata.partitions().map(|(id, _)| id).collect::<Vec<_>>();
    if metadata.jobs != before.jobs || partitions(&metadata) != partitions(&before) {
        return Err(unavailable("topics or jobs keep changing"));
    }
    Ok(Cut { metadata, taken_at, sessions })
}

impl Session {
    async fn open(node: &Arc<NodeState>, peer: NodeId) -> Result<Self, Error> {
        let (orders, received) = mpsc::channel(1);
        let received = ReceiverStream::new(received);
        let answers = if peer == node.id {
            cut::serve(node, received).boxed()
        } else {
            let answers =
                connect_to(node, peer)?.cut(received).await.map_err(|error| at_node(peer, error))?;
            answers.into_inner().map(|answer| answer.map_err(Error::from)).boxed()
        };
        Ok(Self { peer, orders, answers })
    }

    async fn order(&mut self, order: CutOrder) {
        // If the node has ended its part, its answers say why.
        drop(self.orders.send(order).await);
    }

    async fn answer(&mut self) -> Result<Option<CutAnswer>, Error> {
        let answer = timeout(STALL_LIMIT, self.answers.next()).await;
        let answer = answer.unwrap_or_else(|_| Some(Err(unavailable("it sends nothing"))));
        answer.transpose().map_err(|error| at_node(self.peer, error))
    }

    async fn ask(&mut self, order: CutOrder) -> Result<CutAnswer, Error> {
        self.order(order).await;
        self.answer().await?.ok_or_else(|| unavailable(format!("node {} is stopping", self.peer)))
    }
}

struct Writer {
    encoder: Encoder,
    /// Keeps a backup that lacks something from ever getting its end.
    contents: Contents,
    sender: mpsc::Sender<Result<Bytes, Error>>,
}

impl Writer {
    async fn write(&mut self, Cut { metadata, taken_at, sessions }: Cut, cluster: u64) -> Result<(), Error> {
        let (release, last_id) = (env!("CARGO_PKG_VERSION").to_owned(), metadata.cluster.last_id);
        self.put(Item::Start(Start { created_at: taken_at, cluster, release, last_id }).to_bytes()).await?;
        for (key, value) in metadata.backed_up() {
            self.put(Item::Record(Record { key, value: value.into() }).to_bytes()).await?;
        }
        self.put(Item::Users(metadata.export_users().into()).to_bytes()).await?;
        for mut session in sessions {
            session.order(CutOrder::default()).await;
            while let Some(answer) = session.answer().await? {
                self.put(answer.item).await?;
            }
        }
        self.put(Item::End(()).to_bytes()).await?;
        self.flush().await
    }

    async fn put(&mut self, item: Bytes) -> Result<(), Error> {
        let checked = self.contents.take(&Item::from_bytes(item.clone())?);
        checked
            .map_err(|cause| Error::new(ErrorCode::Unavailable, format!("a node stopped early: {cause}")))?;
        self.encoder.push(&item);
        if self.encoder.pending_bytes() >= CHUNK_BYTES / 2 { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let mut bytes = self.encoder.take();
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(2 * CHUNK_BYTES));
            match timeout(STALL_LIMIT, self.sender.send(Ok(piece))).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => return Err(refused("the caller has gone")),
                Err(_) => return Err(refused(format!("the caller read nothing for {STALL_LIMIT:?}"))),
            }
        }
        Ok(())
    }
}
