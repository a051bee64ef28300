//! Reading a log from any thread.
//!
//! Each call works on the list of segments as it was when the call began. The list is replaced
//! whole, and a removed segment stays mapped until its last reader is done.

mod time;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::entry::{Entry, EntryHeader};
use crate::error::{Result, StorageError};
use crate::format::index::Point;
use crate::segment::{Segment, Summary};

#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    /// Oldest first. Never empty once a reader has it.
    pub segments: Vec<Arc<Segment>>,
    /// How many of them the manifest lists as sealed.
    pub sealed: usize,
    pub last_dropped_tombstone: Option<i64>,
}

/// A description of one segment, on which to base retention and compaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The first index of its range. Compaction may have removed that entry.
    pub first_index: u64,
    /// The last index of its range, or `first_index - 1` if the range is empty.
    pub last_index: u64,
    /// The first offset of its range.
    pub base_offset: i64,
    /// The offset after its range.
    pub next_offset: i64,
    /// Its size, without preallocated space.
    pub bytes: u64,
    /// The append time of its first entry, or 0 if it has none.
    pub first_append_time: i64,
    /// The latest append time of its entries, or 0 if it has none.
    pub last_append_time: i64,
    /// Whether it is complete and durable, and so can be cleaned.
    pub sealed: bool,
    /// Whether compaction wrote it.
    pub compacted: bool,
    /// How many tombstones compaction has kept in it.
    pub tombstones: u64,
    /// When compaction first saw the oldest of those. Its retention runs from then.
    pub tombstones_cleaned_at: Option<i64>,
}

/// Reads a log. Clones are cheap, and follow the log through every change.
///
/// Every entry borrows its bytes from the segment's map, and is checked against its checksum unless
/// [`Recovered::replay`](crate::Recovered::replay) knows it to be intact. A read
/// may wait for the disk, but never makes the writer wait. It sees entries as soon as they are
/// appended, so callers bound it by `through_index`, usually the commit index.
#[derive(Clone, Debug)]
pub struct LogReader {
    view: Arc<Mutex<Arc<View>>>,
    /// The id of a segment, and how much of it [`Log::open`](crate::Log::open) has just verified.
    verified: Option<(u64, u64)>,
}

/// What a read does with an entry.
enum Step {
    Skip,
    /// Take it if it fits.
    Take,
    /// Take it whatever its size, and do not count it as progress.
    TakeAlong,
}

impl LogReader {
    pub(crate) fn new(view: View) -> Self {
        Self { view: Arc::new(Mutex::new(Arc::new(view))), verified: None }
    }

    pub(crate) fn trusting(self, verified: &Summary) -> Self {
        Self { verified: Some((verified.id, verified.bytes)), ..self }
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.lock().clone()
    }

    /// Only the writer calls this, so nothing changes between the copy and the swap.
    pub(crate) fn update(&self, change: impl FnOnce(&mut View)) {
        let old = self.view();
        let mut new = View::clone(&old);
        change(&mut new);
        *self.view.lock() = Arc::new(new);
    }

    /// The entries from `from_index` through `through_index`, up to `max_bytes` as stored, but at
    /// least one if there is any. Entries that were trimmed or compacted away are passed over.
    pub fn entries(
        &self,
        from_index: u64,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StorageError> {
        self.collect(
            |segment| segment.next_index <= from_index,
            |point| point.index <= from_index,
            |entry, _| if entry.index < from_index { Step::Skip } else { Step::Take },
            through_index,
            max_bytes,
        )
    }

    /// The entries from the batch that holds `offset`, or else from the next one, including those
    /// that take no offsets and whose base offset is `offset` or more.
    ///
    /// The result reaches the first batch whatever `max_bytes` says, so that a caller who asks
    /// again from the offset after the last entry always gets on.
    pub fn read(
        &self,
        offset: i64,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StorageError> {
        self.collect(
            |segment| segment.next_offset < offset,
            |point| point.base_offset < offset,
            |entry, progressed| match entry.has_batch() {
                true if entry.next_offset() <= offset => Step::Skip,
                false if entry.base_offset < offset => Step::Skip,
                false if !progressed => Step::TakeAlong,
                _ => Step::Take,
            },
            through_index,
            max_bytes,
        )
    }

    /// As [`read`](Self::read), but only the entries that hold a batch.
    pub fn read_batches(
        &self,
        offset: i64,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StorageError> {
        self.collect(
            |segment| segment.next_offset <= offset,
            |point| point.base_offset <= offset,
            |entry, _| {
                if entry.has_batch() && entry.next_offset() > offset { Step::Take } else { Step::Skip }
            },
            through_index,
            max_bytes,
        )
    }

    fn collect(
        &self,
        segment_is_early: impl Fn(&Summary) -> bool,
        point_is_early: impl Fn(&Point) -> bool,
        step: impl Fn(&EntryHeader, bool) -> Step,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>> {
        let view = self.view();
        let first = view.segments.partition_point(|segment| segment_is_early(&segment.summary()));
        let (mut entries, mut bytes, mut progressed) = (Vec::new(), 0, false);
        for (number, segment) in view.segments[first..].iter().enumerate() {
            let mut frames =
                if number == 0 { segment.frames_from(&point_is_early)? } else { segment.frames() };
            if let Some((_, bytes)) = self.verified.filter(|(id, _)| *id == frames.summary.id) {
                frames.verified_bytes = bytes as usize;
            }
            while let Some(frame) = frames.next()? {
                let header = &frame.header.entry;
                if header.index > through_index {
                    return Ok(entries);
                }
                match step(header, progressed) {
                    Step::Skip => continue,
                    Step::Take if progressed && bytes + frame.header.frame_bytes() > max_bytes => {
                        return Ok(entries);
                    }
                    Step::Take => progressed = true,
                    Step::TakeAlong => {}
                }
                bytes += frame.header.frame_bytes();
                entries.push(frames.entry(&frame)?);
            }
        }
        Ok(entries)
    }

    /// All segments, oldest first. The last is the active one.
    pub fn segments(&self) -> Vec<SegmentInfo> {
        let view = self.view();
        let describe = |(number, segment): (usize, &Arc<Segment>)| {
            let summary = segment.summary();
            SegmentInfo {
                first_index: summary.first_index,
                last_index: summary.last_index(),
                base_offset: summary.base_offset,
                next_offset: summary.next_offset,
                bytes: summary.bytes,
                first_append_time: summary.first_append_time,
                last_append_time: summary.last_append_time,
                sealed: number < view.sealed,
                compacted: summary.compacted,
                tombstones: summary.tombstones,
                tombstones_cleaned_at: (summary.tombstones > 0).then_some(summary.tombstones_cleaned_at),
            }
        };
        view.segments.iter().enumerate().map(describe).collect()
    }

    /// The first offset that has not been trimmed. Compaction does not move it.
    pub fn start_offset(&self) -> i64 {
        self.view().segments[0].summary().base_offset
    }

    /// The size of all segments, without preallocated space.
    pub fn size_bytes(&self) -> u64 {
        self.view().segments.iter().map(|segment| segment.summary().bytes).sum()
    }

    /// The offset of the last tombstone that compaction has removed. A copy of the data that was
    /// built from this log and has not got past that offset may hold a deleted key.
    pub fn last_dropped_tombstone(&self) -> Option<i64> {
        self.view().last_dropped_tombstone
    }

    /// Reads every entry and checks its checksums.
    pub fn verify(&self) -> Result<(), StorageError> {
        self.view().segments.iter().try_for_each(|segment| segment.verify())
    }
}
