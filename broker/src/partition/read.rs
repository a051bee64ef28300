//! Reading what a replica has committed, for the node's own use. All of it may wait for the disk.

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::{Batch, Limits, RecordRef};
use logmill_storage::Entry;

use super::Partition;
use crate::{
    error::storage_error,
    replica::{EntryKind, Failure},
};

const REPLAY_STEP_BYTES: usize = 4 << 20;

/// Entries that count: batches and notes, without aborted transactions, void commits or markers.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommittedEntries {
    pub entries: Vec<Entry>,
    /// Where the next read starts, with `last_index` as its `after_index`.
    pub next_offset: i64,
    pub last_index: u64,
    /// Nothing more could be read for now.
    pub at_end: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReplayError {
    #[error("compaction dropped deletions that the reader had not seen, so it must start again from nothing")]
    MissedTombstones,
    #[error("{0}")]
    Rejected(String),
    #[error(transparent)]
    Unreadable(#[from] Error),
}

pub(crate) fn out_of_range(offset: i64, start: i64, end: i64) -> Error {
    let message = if offset < start {
        format!("offset {offset} is no longer retained; resume at {start} or later")
    } else {
        format!("offset {offset} is past the end of the partition; resume at {end} or earlier")
    };
    Error::new(ErrorCode::OffsetOutOfRange, message)
}

impl Partition {
    /// Reads from the batch that holds `offset`, up to the stable offset. `after_index` is the `last_index`
    /// of the read before, or 0; it keeps notes that take no offset from being read twice. An offset past
    /// the end gives nothing, since this replica may be behind.
    pub fn read_committed(
        &self,
        offset: i64,
        after_index: u64,
        max_bytes: usize,
    ) -> Result<CommittedEntries, Error> {
        let view = self.view();
        let mut read = CommittedEntries {
            entries: Vec::new(),
            next_offset: offset,
            last_index: after_index,
            at_end: true,
        };
        let entries = if after_index >= view.closed_index || offset < view.start_offset {
            Ok(Vec::new())
        } else if after_index > 0 {
            self.reader.entries(after_index + 1, view.closed_index, max_bytes)
        } else {
            self.reader.read(offset, view.closed_index, max_bytes)
        };
        let state = self.state();
        // Checked after the read, which trimming may have overtaken.
        if offset < state.start_offset {
            return Err(out_of_range(offset, state.start_offset, state.end_offset));
        }
        let mut entries = entries.map_err(|error| self.read_failed(error))?;
        let Some(last) = entries.last().map(|entry| entry.header) else {
            read.next_offset = offset.max(view.stable_offset);
            return Ok(read);
        };
        read.next_offset = offset.max(last.next_offset());
        read.last_index = last.index;
        read.at_end = last.index >= view.closed_index;
        let aborted = state.producers.aborted_between(offset, read.next_offset);
        entries.retain(|entry| match EntryKind::of(entry) {
            Some(EntryKind::Delivery) => true,
            Some(EntryKind::Changes) => !state.is_void(entry.header.index),
            Some(EntryKind::Records) if aborted.is_empty() => true,
            Some(EntryKind::Records) => Batch::from_stored(entry.payload.clone())
                .is_ok_and(|batch| !aborted.iter().any(|span| span.covers(&batch))),
            _ => false,
        });
        read.entries = entries;
        Ok(read)
    }

    /// Visits every committed record from `offset` on, to rebuild a table, and gives the end offset.
    pub fn replay(
        &self,
        offset: i64,
        mut visit: impl FnMut(&RecordRef<'_>) -> Result<(), String>,
    ) -> Result<i64, ReplayError> {
        let dropped_before = self.reader.last_dropped_tombstone();
        let (mut next, mut after_index) = (offset, 0);
        loop {
            let read = self.read_committed(next, after_index, REPLAY_STEP_BYTES)?;
            // From the very start, only deletions that are dropped meanwhile can be missed.
            let dropped = self.reader.last_dropped_tombstone();
            if dropped >= Some(next) && (offset > 0 || dropped != dropped_before) {
                return Err(ReplayError::MissedTombstones);
            }
            for entry in read.entries.into_iter().filter(|entry| entry.header.offset_count > 0) {
                let corrupt = |error: logmill_record::BatchError| {
                    Error::new(ErrorCode::CorruptBatch, error.to_string())
                };
                let batch = Batch::from_stored(entry.payload).map_err(corrupt)?;
                for record in &batch.records(Limits::default().max_decompressed_bytes).map_err(corrupt)? {
                    let record = record.map_err(corrupt)?;
                    if record.offset >= next {
                        visit(&record).map_err(ReplayError::Rejected)?;
                    }
                }
            }
            if read.at_end {
                return Ok(read.next_offset);
            }
            (next, after_index) = (read.next_offset, read.last_index);
        }
    }

    /// Stops the replica if the error means damage, so that it is rebuilt and another one serves.
    pub fn read_failed(&self, error: logmill_storage::StorageError) -> Error {
        let reported = storage_error(&error);
        if error.is_damaged() || matches!(error, logmill_storage::StorageError::Unreadable { .. }) {
            self.with_replica(|replica| replica.fail(Failure::from(error)));
        }
        reported
    }
}
