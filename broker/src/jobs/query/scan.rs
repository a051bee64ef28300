//! Scans: the pages of every partition, merged by key.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use logmill_proto::v1::{Error, Row, RowBatch, ScanRowsRequest};
use logmill_streams::runtime::Query;
use tokio::sync::mpsc;

use super::Table;
use crate::{
    error::unavailable,
    jobs::{
        control::PATIENCE,
        peer::proto::{PageRequest, StoredRow},
        until_shutdown,
        worker::Cursor,
    },
    node::NodeState,
};

/// The pages of all partitions together take about this much.
const SCAN_BYTES: u32 = 4 << 20;
const PAGE_BYTES: (u32, u32) = (4 << 10, 256 << 10);
const BATCH_BYTES: usize = 256 << 10;
/// Once rows have been sent, the client cannot simply retry.
const MIDWAY_PATIENCE: Duration = Duration::from_secs(30);

/// The messages of a scan or subscription. An error is the last.
pub(crate) type RowStream = mpsc::Receiver<Result<RowBatch, Error>>;
pub(super) type RowSink = mpsc::Sender<Result<RowBatch, Error>>;

/// Runs `produce` until it ends, its reader goes away or the node stops.
pub(super) fn stream<F>(node: &Arc<NodeState>, produce: impl FnOnce(RowSink) -> F) -> RowStream
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let (sink, stream) = mpsc::channel(2);
    let (producing, node) = (produce(sink.clone()), node.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = sink.closed() => {}
            outcome = until_shutdown(&node, producing) => {
                if let Err(error) = outcome {
                    drop(sink.send(Err(error)).await);
                }
            }
        }
    });
    stream
}

pub(super) async fn send(sink: &RowSink, batch: RowBatch) -> Result<(), Error> {
    sink.send(Ok(batch)).await.map_err(|_| unavailable("the reader has gone"))
}

/// Gathers rows into messages of a good size.
#[derive(Default)]
pub(super) struct Batcher {
    pub batch: RowBatch,
    bytes: usize,
}

impl Batcher {
    pub async fn push(&mut self, row: Row, sink: &RowSink) -> Result<(), Error> {
        self.bytes += size_of::<Row>() + row.key.len() + row.value.as_ref().map_or(0, Bytes::len);
        self.batch.rows.push(row);
        if self.bytes >= BATCH_BYTES {
            self.flush(sink).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self, sink: &RowSink) -> Result<(), Error> {
        match std::mem::take(self).batch {
            batch if batch == RowBatch::default() => Ok(()),
            batch => send(sink, batch).await,
        }
    }
}

/// A scan of one partition.
pub(super) struct Part {
    pub index: u32,
    /// For each run of pages that were read at one place in the log: its first key, and that place.
    pub as_of: Vec<(Bytes, Cursor)>,
    rows: std::vec::IntoIter<StoredRow>,
    next_page: Option<PageRequest>,
}

impl Part {
    async fn fill(&mut self, table: &Table, patience: Duration) -> Result<(), Error> {
        let Some(request) = self.next_page.take_if(|_| self.rows.len() == 0) else { return Ok(()) };
        let page = table.page(self.index, &request, patience).await?;
        let as_of = Cursor::from(page.as_of);
        if self.as_of.last().is_none_or(|(_, last)| last.offset != as_of.offset) {
            self.as_of.push((request.from.clone(), as_of));
        }
        let after = page.rows.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
        self.next_page = after.map(|from| PageRequest { from: from.into(), ..request });
        self.rows = page.rows.into_iter();
        Ok(())
    }
}

/// A scan that has its first pages.
pub(super) struct Scan {
    pub table: Table,
    pub query: Query,
    pub parts: Vec<Part>,
}

impl Scan {
    pub async fn start(table: Table, query: Query) -> Result<Self, Error> {
        let partitions = table.partitions_for(&query);
        let max_bytes = (SCAN_BYTES / partitions.len() as u32).clamp(PAGE_BYTES.0, PAGE_BYTES.1);
        let first = PageRequest { max_bytes, ..table.first_page(&query)? };
        let start = |index| {
            let mut part =
                Part { index, as_of: Vec::new(), rows: Default::default(), next_page: Some(first.clone()) };
            let table = &table;
            async move { part.fill(table, PATIENCE).await.map(|()| part) }
        };
        let parts = try_join_all(partitions.into_iter().map(start)).await?;
        Ok(Self { table, query, parts })
    }

    /// Sends up to `limit` rows, but for the last few, which it gives back.
    pub async fn send(&mut self, mut limit: u64, sink: &RowSink) -> Result<Batcher, Error> {
        let mut batcher = Batcher::default();
        batcher.batch.store = Some(self.table.layout.description.clone());
        let head =
            |place: usize, part: &mut Part| part.rows.next().map(|row| Reverse((row.key, place, row.value)));
        let mut heads: BinaryHeap<_> =
            self.parts.iter_mut().enumerate().filter_map(|(place, part)| head(place, part)).collect();
        while let Some(Reverse((key, place, value))) = heads.pop().filter(|_| limit > 0) {
            if let Some(row) =
                self.table.row(&self.query, &key, Some(&value))?.filter(|row| row.value.is_some())
            {
                batcher.push(row, sink).await?;
                limit -= 1;
            }
            self.parts[place].fill(&self.table, MIDWAY_PATIENCE).await?;
            heads.extend(head(place, &mut self.parts[place]));
        }
        Ok(batcher)
    }
}

pub(crate) async fn scan(node: &Arc<NodeState>, request: ScanRowsRequest) -> Result<RowStream, Error> {
    let table = Table::open(node, request.table, request.allow_stale).await?;
    let query = table.query(request.filter)?;
    let mut scan = Scan::start(table, query).await?;
    let limit = if request.limit == 0 { u64::MAX } else { request.limit };
    Ok(stream(node, |sink| async move { scan.send(limit, &sink).await?.flush(&sink).await }))
}
