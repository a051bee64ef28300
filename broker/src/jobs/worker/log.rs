//! Reading what is committed and decided in a local replica.

use std::sync::Arc;

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::Batch;
use logmill_storage::{Entry, LogReader, StorageError};
use logmill_streams::runtime::{Chunk, Sender, StageId};
use parking_lot::RwLock;

use crate::{
    error::storage_error,
    replica::{DeliveryOrigin, EntryKind, PartitionState},
};

/// How much one read takes.
pub const READ_BYTES: usize = 1 << 20;

/// A place between two entries. It means the same on every replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The next offset.
    pub offset: i64,
    /// The index of the entry before, which tells apart entries that take no offsets. 0 if it is not known.
    pub index: u64,
}

impl Cursor {
    /// Before everything that lies at this offset.
    pub fn at(offset: i64) -> Self {
        Self { offset, index: 0 }
    }
}

/// The result of one read.
#[derive(Clone, Debug, Default)]
pub struct Read {
    /// Batches and notes, without markers and without what was aborted. None if the cursor was trimmed away.
    pub chunks: Vec<Chunk>,
    /// Where the next read starts.
    pub next: Cursor,
    /// The first offset retained.
    pub start_offset: i64,
    /// How far the replica could be read.
    pub end: Cursor,
    /// The offset of the last tombstone that compaction had dropped, or -1, before the read and after it.
    pub dropped_tombstone: (i64, i64),
}

/// A replica on this node.
#[derive(Clone)]
pub struct LocalLog {
    pub(super) reader: LogReader,
    pub(super) state: Arc<RwLock<PartitionState>>,
    pub(super) failed: Arc<dyn Fn(StorageError) -> Error + Send + Sync>,
}

impl LocalLog {
    /// The replica with this reader and state.
    pub fn new(reader: LogReader, state: Arc<RwLock<PartitionState>>) -> Self {
        Self { reader, state, failed: Arc::new(|error| storage_error(&error)) }
    }

    /// Passes each failed read through `failed`, which may stop the replica.
    #[must_use]
    pub fn on_failure(self, failed: impl Fn(StorageError) -> Error + Send + Sync + 'static) -> Self {
        Self { failed: Arc::new(failed), ..self }
    }

    /// The place up to which everything is committed and decided.
    pub fn end(&self) -> Cursor {
        end_of(&self.state.read())
    }

    /// Reads on from a cursor. It may wait for the disk.
    pub fn read(&self, from: Cursor) -> Result<Read, Error> {
        let dropped_tombstone = || self.reader.last_dropped_tombstone().unwrap_or(-1);
        let dropped_before = dropped_tombstone();
        // Cleaning forgets aborted and void runs once it has removed them, so they are looked up first.
        let state = self.state.read();
        let end = end_of(&state);
        let aborted = state.producers.aborted_between(from.offset, end.offset);
        let void = state.void_runs();
        drop(state);

        let mut read = Read { next: from, end, ..Read::default() };
        if from.offset <= end.offset && from.index < end.index {
            let entries = match from.index {
                0 => self.reader.read(from.offset, end.index, READ_BYTES),
                index => self.reader.entries(index + 1, end.index, READ_BYTES),
            };
            let entries = entries.map_err(&*self.failed)?;
            read.next = match entries.last().map(|entry| entry.header) {
                Some(last) if last.index < end.index => {
                    let offset = from.offset.max(last.base_offset + i64::from(last.offset_count));
                    Cursor { offset, index: last.index }
                }
                _ => end,
            };
            for entry in
                entries.into_iter().filter(|entry| !void.iter().any(|run| run.contains(&entry.header.index)))
            {
                let is_aborted = |batch: &Batch| aborted.iter().any(|transaction| transaction.covers(batch));
                read.chunks
                    .extend(chunk(entry)?.filter(|chunk| !chunk.batch.as_ref().is_some_and(is_aborted)));
            }
        }
        // Read afterwards, so that whatever cleaning took away meanwhile is noticed.
        read.dropped_tombstone = (dropped_before, dropped_tombstone());
        read.start_offset = self.state.read().start_offset.max(self.reader.start_offset());
        if from.offset < read.start_offset {
            (read.chunks, read.next) = (Vec::new(), from);
        }
        Ok(read)
    }
}

fn end_of(state: &PartitionState) -> Cursor {
    Cursor { offset: state.stable_offset(), index: state.closed_index() }
}

fn chunk(entry: Entry) -> Result<Option<Chunk>, Error> {
    if !matches!(EntryKind::of(&entry), Some(EntryKind::Records | EntryKind::Delivery | EntryKind::Changes)) {
        return Ok(None);
    }
    let origin = DeliveryOrigin::of(&entry);
    let sender = origin.as_ref().map(|DeliveryOrigin { sender, .. }| Sender {
        job: sender.job.0,
        stage: StageId(sender.stage),
        partition: sender.partition,
    });
    let batch = (entry.header.offset_count > 0).then(|| Batch::from_stored(entry.payload)).transpose();
    let batch = batch.map_err(|error| damaged(format_args!("entry {}: {error}", entry.header.index)))?;
    Ok(Some(Chunk { sender, note: origin.map(|origin| origin.note).unwrap_or_default(), batch }))
}

/// Something in a log that passed its checksum and still makes no sense.
pub fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot read {what}"))
}
