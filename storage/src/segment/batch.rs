//! Looks inside a stored record batch, which only compaction and the search by time do.

use logmill_record::{Batch, BatchError, RecordRef};

use super::Frames;
use crate::entry::Entry;
use crate::error::{Result, StorageError};

/// Batches were checked against the topic's own, lower limit on their way in.
const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;

impl Frames {
    pub fn for_each_record(&self, entry: &Entry, mut visit: impl FnMut(&RecordRef<'_>)) -> Result<()> {
        Batch::from_stored(entry.payload.clone())
            .and_then(|batch| batch.records(MAX_DECOMPRESSED_BYTES))
            .and_then(|records| records.iter().try_for_each(|record| record.map(|record| visit(&record))))
            .map_err(|error| self.bad_batch(entry, error))
    }

    /// The entry's batch without the records that `keep` refuses.
    pub fn retain_records(&self, entry: &Entry, keep: impl FnMut(&RecordRef<'_>) -> bool) -> Result<Batch> {
        Batch::from_stored(entry.payload.clone())
            .and_then(|batch| batch.retain(MAX_DECOMPRESSED_BYTES, keep))
            .map_err(|error| self.bad_batch(entry, error))
    }

    fn bad_batch(&self, entry: &Entry, error: BatchError) -> StorageError {
        self.damaged(format!("entry {} holds a bad record batch ({error})", entry.header.index))
    }
}
