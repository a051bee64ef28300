//! Writes a run of whole new segments, for compaction and for a received snapshot.
//!
//! The files sit in the log's directory, but are not part of the log until a manifest lists them.
//! Dropping the builder removes them, and so does the next `Log::open` after a crash.

use std::sync::Arc;

use super::{HEADER_BYTES, Home, Segment, Summary, Writer, frame_bytes};
use crate::entry::Entry;
use crate::error::{IoContext, Result};
use crate::format::frame::Mark;

const FLUSH_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Builder {
    home: Arc<Home>,
    open: Option<Writer>,
    pending: Vec<(Entry, Mark)>,
    pending_bytes: u64,
    /// The files to remove on drop.
    owned: Vec<Summary>,
}

impl Builder {
    pub fn new(home: &Arc<Home>) -> Self {
        Self { home: home.clone(), open: None, pending: Vec::new(), pending_bytes: 0, owned: Vec::new() }
    }

    /// Whether a segment has begun and not ended.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the open segment has entries, and no room for `bytes` more.
    pub fn would_overflow(&self, bytes: u64, segment_bytes: u64) -> bool {
        let size = self.open.as_ref().map_or(0, |writer| writer.summary.bytes) + self.pending_bytes;
        size > HEADER_BYTES && size + bytes > segment_bytes
    }

    pub fn begin(&mut self, first_index: u64, base_offset: i64, compacted: bool) -> Result<()> {
        assert!(self.open.is_none(), "one segment is written at a time");
        self.open = Some(self.create(first_index, base_offset, compacted)?);
        Ok(())
    }

    /// A segment that the caller writes, and whose file goes with the builder's own.
    pub fn create(&mut self, first_index: u64, base_offset: i64, compacted: bool) -> Result<Writer> {
        let writer = Writer::create(&self.home, first_index, base_offset, compacted)?;
        self.owned.push(writer.summary);
        Ok(writer)
    }

    /// Notes tombstones in the open segment that were first seen at `cleaned_at` or later.
    pub fn count_tombstones(&mut self, count: u64, cleaned_at: i64) {
        let summary = &mut self.open.as_mut().expect("a segment has begun").summary;
        if count > 0 {
            summary.tombstones = summary.tombstones.saturating_add(count);
            summary.tombstones_cleaned_at = summary.tombstones_cleaned_at.min(cleaned_at);
        }
    }

    pub fn push(&mut self, entry: Entry, mark: Mark) -> Result<()> {
        self.pending_bytes += frame_bytes(&entry);
        self.pending.push((entry, mark));
        if self.pending_bytes >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let writer = self.open.as_mut().expect("a segment has begun");
        writer.reserve(std::mem::take(&mut self.pending_bytes), 0)?;
        writer.append(self.pending.iter().map(|(entry, mark)| (entry, *mark)))?;
        self.pending.clear();
        Ok(())
    }

    /// Syncs the open segment, whose range ends just before the given index and offset.
    pub fn end(&mut self, next_index: u64, next_offset: i64) -> Result<Arc<Segment>> {
        self.flush()?;
        let mut writer = self.open.take().expect("a segment has begun");
        (writer.summary.next_index, writer.summary.next_offset) = (next_index, next_offset);
        let (segment, file) = writer.seal();
        file.sync().at("sync", &segment.path())?;
        segment.save_index();
        Ok(segment)
    }

    /// Removes the files made so far that are not among `wanted`.
    pub fn discard_all_but(&mut self, wanted: &[Arc<Segment>]) {
        let wanted: foldhash::HashSet<u64> = wanted.iter().map(|segment| segment.summary().id).collect();
        for unwanted in self.owned.extract_if(.., |summary| !wanted.contains(&summary.id)) {
            self.home.discard_segment(&unwanted);
        }
    }

    /// Leaves the files in place, because a manifest lists them or may do.
    pub fn keep_files(&mut self) {
        self.owned.clear();
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        self.discard_all_but(&[]);
    }
}
