//! What a consumer hands to the application.

use std::sync::Arc;

use bytes::Bytes;
use logmill_record::{BatchError, Header, RecordCursor, RecordRef, Records};

use super::state::Progress;
use crate::{Error, ErrorCode, Result};

/// One record, decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received<K = Option<Bytes>, V = Option<Bytes>> {
    /// Its topic.
    pub topic: Arc<str>,
    /// Its partition.
    pub partition: u32,
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// Its key.
    pub key: K,
    /// Its value.
    pub value: V,
    /// Its headers, in order.
    pub headers: Vec<Header>,
}

/// One or more consecutive records of a partition, still in the buffer in which they arrived.
#[derive(Clone, Debug)]
pub struct ReceivedBatch {
    pub(super) progress: Arc<Progress>,
    pub(super) records: Records,
    pub(super) cursor: RecordCursor,
    pub(super) remaining: usize,
    pub(super) next_offset: i64,
}

impl ReceivedBatch {
    /// The records' topic.
    pub fn topic(&self) -> &str {
        &self.progress.topic
    }

    /// The records' partition.
    pub fn partition(&self) -> u32 {
        self.progress.partition
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.remaining
    }

    /// Whether there are none, which is never so for a batch from a consumer.
    pub fn is_empty(&self) -> bool {
        self.remaining == 0
    }

    /// The offset to commit once all of them are processed.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The records, borrowed, with no allocation. [`Serde::decode`](crate::Serde::decode) gives typed values.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Result<RecordRef<'_>>> {
        self.records
            .iter_from(self.cursor)
            .map(|record| record.map_err(|error| self.progress.damaged(&error)))
    }
}

impl Progress {
    #[cold]
    pub(super) fn damaged(&self, error: &BatchError) -> Error {
        let Self { topic, partition, .. } = self;
        let message = format!("cannot read a batch in partition {partition} of topic {topic:?}: {error}");
        Error::refused(ErrorCode::CorruptBatch, message)
    }
}
