//! Walking over a segment's frames, and checking each before it is used.

use std::cell::Cell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::{HEADER_BYTES, Home, Summary, check_header, load};
use crate::entry::Entry;
use crate::error::{Result, StorageError};
use crate::format::frame::{self, FrameHeader};
use crate::fs::Map;

/// The least that is loaded at once, so that small frames share a system call.
const LOAD_BYTES: usize = 64 << 10;

/// A frame whose header has been verified.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub header: FrameHeader,
    position: usize,
}

/// A cursor over a segment as it was at one moment.
#[derive(Debug)]
pub(crate) struct Frames {
    home: Arc<Home>,
    pub summary: Summary,
    map: Arc<dyn Map>,
    bytes: Bytes,
    /// The start and end of what was loaded last.
    loaded: Cell<(usize, usize)>,
    pub(super) position: usize,
    /// The least index and offset that the next frame can have.
    next_index: u64,
    next_offset: i64,
    /// The bodies of the frames before this position have just been verified.
    pub verified_bytes: usize,
}

impl Frames {
    /// `bytes` is the view of `map` that `summary` describes.
    pub(super) fn new(home: Arc<Home>, summary: Summary, map: Arc<dyn Map>, bytes: Bytes) -> Self {
        let (position, next_index, next_offset) =
            (HEADER_BYTES as usize, summary.first_index, summary.base_offset);
        let (loaded, verified_bytes) = Default::default();
        Self { home, summary, map, bytes, loaded, position, next_index, next_offset, verified_bytes }
    }

    pub fn next(&mut self) -> Result<Option<Frame>> {
        let position = self.position;
        if position >= self.bytes.len() {
            return Ok(None);
        }
        self.load(position..position + frame::HEADER_BYTES)?;
        let header = FrameHeader::decode(&self.bytes[position..], self.summary.id, position as u64)
            .ok_or_else(|| self.damaged(format!("the frame header at byte {position} fails its checksum")))?;
        let entry = &header.entry;
        if !(self.next_index..self.summary.next_index).contains(&entry.index)
            || entry.base_offset < self.next_offset
            || entry.next_offset() > self.summary.next_offset
        {
            return Err(self.damaged(format!("entry {} at byte {position} is out of order", entry.index)));
        }
        (self.next_index, self.next_offset) = (entry.index + 1, entry.next_offset());
        self.position += header.frame_bytes();
        Ok(Some(Frame { header, position }))
    }

    /// Borrows a frame's body, once that is verified.
    pub fn entry(&self, frame: &Frame) -> Result<Entry> {
        let (index, position) = (frame.header.entry.index, frame.position);
        self.load(position..position + frame.header.frame_bytes())?;
        let entry = match position < self.verified_bytes {
            true => frame.header.unverified_entry(&self.bytes, position),
            false => frame.header.entry(&self.bytes, position),
        };
        entry.ok_or_else(|| self.damaged(format!("entry {index} at byte {position} fails its checksum")))
    }

    /// Checks the segment's header, and all the frames that are left.
    pub(super) fn verify(mut self) -> Result<()> {
        self.load(0..HEADER_BYTES as usize)?;
        check_header(&self.path(), &self.summary, &self.bytes)?;
        while let Some(frame) = self.next()? {
            self.entry(&frame)?;
        }
        Ok(())
    }

    pub fn damaged(&self, cause: String) -> StorageError {
        StorageError::damaged(&self.path(), cause)
    }

    fn load(&self, range: Range<usize>) -> Result<()> {
        let (start, end) = self.loaded.get();
        if range.start < start || range.end.min(self.bytes.len()) > end {
            let end = range.end.max(range.start + LOAD_BYTES).min(self.bytes.len());
            load(|| self.path(), &*self.map, range.start..end)?;
            self.loaded.set((range.start, end));
        }
        Ok(())
    }

    fn path(&self) -> PathBuf {
        self.home.dir.join(self.summary.file_name())
    }
}
