//! Subscriptions: a scan, and then the changelog from where the scan began.
//!
//! The scan's pages are read at different places in the log. A change is sent only if it came after the page
//! that covers its key, so each key's snapshot value is followed by exactly its later changes.

use std::sync::Arc;

use futures_util::future::try_join_all;
use logmill_proto::v1::{Error, ErrorCode, SubscribeRowsRequest};
use logmill_record::Batch;

use super::{
    Table,
    scan::{Batcher, Part, RowSink, RowStream, Scan, stream},
};
use crate::{
    jobs::{
        peer,
        worker::{MAX_DECOMPRESSED_BYTES, damaged, read_change_key},
    },
    node::NodeState,
};

pub(crate) async fn subscribe(
    node: &Arc<NodeState>,
    request: SubscribeRowsRequest,
) -> Result<RowStream, Error> {
    let table = Table::open(node, request.table, false).await?;
    let query = table.query(request.filter)?;
    let mut scan = Scan::start(table, query).await?;
    Ok(stream(node, |sink| async move {
        let mut rest = scan.send(u64::MAX, &sink).await?;
        rest.batch.snapshot_done = true;
        rest.flush(&sink).await?;
        let mut parts = Vec::new();
        for part in &scan.parts {
            parts.push(follow(&scan, part, &sink));
        }
        try_join_all(parts).await.map(drop)
    }))
}

async fn follow(scan: &Scan, part: &Part, sink: &RowSink) -> Result<(), Error> {
    let (table, partition) = (&scan.table, scan.table.partition(part.index));
    let mut cursor =
        part.as_of.iter().map(|(_, place)| *place).min_by_key(|place| place.offset).unwrap_or_default();
    loop {
        let read = || async move {
            table.check_exists()?;
            peer::read(&table.node, partition, cursor).await
        };
        let read = peer::persist(&table.node, read).await?;
        // A right may have gone while the read waited.
        table.check_exists()?;
        if read.dropped_tombstone.1 >= cursor.offset || read.start_offset > cursor.offset {
            let message = "the subscriber fell behind deletions that the log has dropped; subscribe again";
            return Err(Error::new(ErrorCode::OffsetOutOfRange, message));
        }
        let mut batcher = Batcher::default();
        for batch in read.chunks.into_iter().filter_map(|chunk| chunk.batch) {
            send_changes(scan, part, &batch, &mut batcher, sink).await?;
        }
        batcher.flush(sink).await?;
        cursor = read.next;
    }
}

async fn send_changes(
    scan: &Scan,
    part: &Part,
    batch: &Batch,
    batcher: &mut Batcher,
    sink: &RowSink,
) -> Result<(), Error> {
    let unreadable = |error| damaged(format_args!("the batch at offset {}: {error}", batch.base_offset()));
    let records = batch.records(MAX_DECOMPRESSED_BYTES).map_err(unreadable)?;
    for record in &records {
        let record = record.map_err(unreadable)?;
        let (store, key) = match record.key {
            Some(key) if scan.table.is_global() => (scan.table.store_id(), key),
            Some(key) => read_change_key(key)?,
            None => continue,
        };
        let page = part.as_of.partition_point(|(from, _)| **from <= *key).checked_sub(1);
        if store != scan.table.store_id() || page.is_none_or(|page| record.offset < part.as_of[page].1.offset)
        {
            continue;
        }
        let value = record.value.map(|value| records.share(value));
        if let Some(row) = scan.table.row(&scan.query, &records.share(key), value.as_ref())? {
            batcher.push(row, sink).await?;
        }
    }
    Ok(())
}
