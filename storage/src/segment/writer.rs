//! Appends frames to a segment with `pwritev`, into space that is reserved in growing steps.

use std::io::IoSlice;
use std::sync::Arc;

use super::{Home, Index, MAGIC, Segment, Summary, frame_bytes, header_body};
use crate::entry::Entry;
use crate::error::{IoContext, Result};
use crate::format::frame::{FrameHeader, HEADER_BYTES, Mark};
use crate::format::{VERSION, envelope};
use crate::fs::{self, File};

/// The reserved space doubles until a step is this large.
const MAX_STEP_BYTES: u64 = 8 << 20;
const BLOCK_BYTES: u64 = 4096;
/// The bytes at the start of a batch that hold its base offset and leader epoch.
const STAMP_BYTES: usize = 16;

/// Maps run far ahead of the file, so that a segment is mapped anew only two or three times.
pub(super) fn map_bytes_for(file_bytes: u64) -> u64 {
    let mut len = 1 << 20;
    while len < file_bytes {
        len *= 16;
    }
    len
}

/// The only writer of one segment.
#[derive(Debug)]
pub(crate) struct Writer {
    pub segment: Arc<Segment>,
    pub file: Arc<dyn File>,
    /// Equal to the published summary, and read without a lock.
    pub summary: Summary,
    allocated: u64,
}

impl Writer {
    /// Makes a new, unsynced segment file.
    pub fn create(home: &Arc<Home>, first_index: u64, base_offset: i64, compacted: bool) -> Result<Self> {
        let summary = Summary::empty(home.fs.random_id(), first_index, base_offset, compacted);
        let path = home.dir.join(summary.file_name());
        fs::write_new(&*home.fs, &path, &envelope::wrap(MAGIC, VERSION, &header_body(&summary)))
            .and_then(|file| Self::resume(home, file, summary.bytes, summary, Vec::new()))
            .inspect_err(|_| home.discard_segment(&summary))
    }

    /// Goes on writing to a file that holds what `summary` says, and then only zeros.
    pub(super) fn resume(
        home: &Arc<Home>,
        file: Arc<dyn File>,
        allocated: u64,
        summary: Summary,
        points: Vec<u8>,
    ) -> Result<Self> {
        let map = file.map(map_bytes_for(allocated)).at("map", &home.dir.join(summary.file_name()))?;
        Ok(Self {
            segment: Segment::new(home, summary, map, Index::Growing(points)),
            file,
            summary,
            allocated,
        })
    }

    /// Follows a rename of the directory of a segment that is still empty.
    pub fn moved_to(self, home: &Arc<Home>) -> Self {
        let map = self.segment.published.lock().map.clone();
        Self { segment: Segment::new(home, self.summary, map, Index::Growing(Vec::new())), ..self }
    }

    /// Makes room for `bytes` more, and for later writes too as long as the file stays within
    /// `generous_up_to`. A failure changes nothing that matters.
    pub fn reserve(&mut self, bytes: u64, generous_up_to: u64) -> Result<()> {
        let needed = self.summary.bytes + bytes;
        if needed <= self.allocated {
            return Ok(());
        }
        let generous = (needed + needed.min(MAX_STEP_BYTES)).next_multiple_of(BLOCK_BYTES);
        let mut size = generous.min(generous_up_to).max(needed);
        let path = self.segment.path();
        match self.file.allocate(self.allocated..size).at("grow", &path) {
            Err(error) if error.is_full_disk() && size > needed => {
                size = needed;
                self.file.allocate(self.allocated..size).at("grow", &path)?;
            }
            other => other?,
        }
        if map_bytes_for(size) > map_bytes_for(self.allocated) {
            let map = self.file.map(map_bytes_for(size)).at("map", &path)?;
            let old = std::mem::replace(&mut self.segment.published.lock().map, map);
            drop(old);
        }
        self.allocated = size;
        Ok(())
    }

    /// Writes well-shaped entries into reserved space, then shows them to readers. After a failure
    /// the file holds unknown bytes, and must not be appended to again.
    pub fn append<'a>(&mut self, entries: impl Iterator<Item = (&'a Entry, Mark)> + Clone) -> Result<()> {
        let mut position = self.summary.bytes;
        let heads: Vec<Head<'_>> = entries
            .clone()
            .map(|(entry, mark)| {
                let head = Head::new(entry, mark, self.summary.id, position);
                position += frame_bytes(entry);
                head
            })
            .collect();
        assert!(position <= self.allocated, "space is reserved before it is written");
        let mut parts = Vec::with_capacity(4 * heads.len());
        parts.extend(heads.iter().flat_map(Head::parts).filter(|part| !part.is_empty()).map(IoSlice::new));
        let written = self.file.write_at(self.summary.bytes, &mut parts);
        if written.is_err() {
            return written.at("write", &self.segment.path());
        }

        let mut published = self.segment.published.lock();
        let Index::Growing(points) = &mut published.index else {
            unreachable!("sealing consumes the writer")
        };
        entries.for_each(|(entry, _)| self.summary.push(entry, points));
        published.summary = self.summary;
        Ok(())
    }

    /// Ends writing and publishes the final summary. Syncing the file is left to the caller.
    pub fn seal(self) -> (Arc<Segment>, Arc<dyn File>) {
        let mut published = self.segment.published.lock();
        published.summary = self.summary;
        if let Index::Growing(points) = &mut published.index {
            published.index = Index::Unsaved(std::mem::take(points).into());
        }
        drop(published);
        (self.segment, self.file)
    }
}

/// The few bytes of a frame that are not borrowed from its entry.
struct Head<'a> {
    /// The frame header, then room for the stamp, so that without an origin they are one part.
    bytes: [u8; HEADER_BYTES + STAMP_BYTES],
    stamp_len: usize,
    origin: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Head<'a> {
    fn new(entry: &'a Entry, mark: Mark, salt: u64, position: u64) -> Self {
        let mut bytes = [0; HEADER_BYTES + STAMP_BYTES];
        let (header, stamp) = bytes.split_at_mut(HEADER_BYTES);
        let stamp_len = if entry.header.has_batch() { STAMP_BYTES } else { 0 };
        if stamp_len > 0 {
            let epoch = i32::try_from(entry.header.term).unwrap_or(i32::MAX);
            stamp.copy_from_slice(&logmill_record::stamped_prefix(
                &entry.payload,
                entry.header.base_offset,
                epoch,
            ));
        }
        let (origin, rest) = (&entry.origin[..], &entry.payload[stamp_len..]);
        let frame = FrameHeader::new(entry, mark, &[origin, &stamp[..stamp_len], rest]);
        header.copy_from_slice(&frame.encode(salt, position));
        Self { bytes, stamp_len, origin, rest }
    }

    fn parts(&self) -> [&[u8]; 4] {
        let own = &self.bytes[..HEADER_BYTES + self.stamp_len];
        let (before, after) = own.split_at(if self.origin.is_empty() { own.len() } else { HEADER_BYTES });
        [before, self.origin, after, self.rest]
    }
}
