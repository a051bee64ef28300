//! What is known about a segment without reading it.

use super::HEADER_BYTES;
use crate::entry::Entry;
use crate::format::frame::{self, NO_TIMESTAMP};
use crate::format::index::{self, Point};

/// A segment's extent. The ranges of neighbours meet, even where compaction left no entry at the edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    /// Random. It names the file and salts the checksums.
    pub id: u64,
    pub first_index: u64,
    pub next_index: u64,
    pub base_offset: i64,
    pub next_offset: i64,
    /// The logical length of the file.
    pub bytes: u64,
    pub first_append_time: i64,
    /// The largest, in case leaders' clocks disagree.
    pub last_append_time: i64,
    pub max_timestamp: i64,
    /// Tombstones that compaction has seen and kept, and when it first saw the oldest.
    pub tombstones: u64,
    pub tombstones_cleaned_at: i64,
    pub compacted: bool,
}

impl Summary {
    pub fn empty(id: u64, first_index: u64, base_offset: i64, compacted: bool) -> Self {
        Self {
            id,
            first_index,
            next_index: first_index,
            base_offset,
            next_offset: base_offset,
            bytes: HEADER_BYTES,
            first_append_time: 0,
            last_append_time: 0,
            max_timestamp: NO_TIMESTAMP,
            tombstones: 0,
            tombstones_cleaned_at: i64::MAX,
            compacted,
        }
    }

    /// The same segment before its first entry.
    pub fn emptied(&self) -> Self {
        Self::empty(self.id, self.first_index, self.base_offset, self.compacted)
    }

    pub fn has_frames(&self) -> bool {
        self.bytes > HEADER_BYTES
    }

    pub fn last_index(&self) -> u64 {
        self.next_index - 1
    }

    /// Accounts for the next entry, here and in the segment's index.
    pub fn push(&mut self, entry: &Entry, points: &mut Vec<u8>) {
        let header = &entry.header;
        let point = Point {
            position: self.bytes,
            index: header.index,
            base_offset: header.base_offset,
            max_timestamp_before: self.max_timestamp,
        };
        index::offer(points, point);
        if !self.has_frames() {
            (self.first_append_time, self.last_append_time) = (header.append_time, header.append_time);
        }
        self.last_append_time = self.last_append_time.max(header.append_time);
        self.max_timestamp = self.max_timestamp.max(frame::max_timestamp(entry));
        self.next_index = header.index + 1;
        self.next_offset = header.next_offset();
        self.bytes += super::frame_bytes(entry);
    }

    pub fn file_name(&self) -> String {
        format!("{:020}-{:016x}.log", self.first_index, self.id)
    }

    pub fn index_file_name(&self) -> String {
        format!("{:020}-{:016x}.index", self.first_index, self.id)
    }
}
