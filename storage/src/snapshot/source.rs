//! The sending side of a snapshot.

use std::sync::Arc;

use bytes::Bytes;

use super::{END, ENTRY, SEGMENT, START, preamble};
use crate::entry::{Entry, EntryHeader};
use crate::error::{Result, StorageError};
use crate::format::frame::{FrameHeader, Mark};
use crate::log::Log;
use crate::reader::View;
use crate::segment::Frames;

/// A log's entries up to an index, as a stream of chunks for a [`SnapshotSink`](super::SnapshotSink).
/// It keeps the segments it needs, so later cleaning does not affect it.
#[derive(Debug)]
pub struct SnapshotSource {
    view: Arc<View>,
    base: EntryHeader,
    last_index: u64,
    through_index: u64,
    next_segment: usize,
    frames: Option<Frames>,
    next_offset: i64,
    /// The item that did not fit the last chunk.
    held: Option<Item>,
    phase: Phase,
    position: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Start,
    Body,
    Done,
}

#[derive(Debug)]
struct Item {
    tag: u8,
    header: FrameHeader,
    entry: Entry,
}

impl Item {
    fn control(tag: u8, header: EntryHeader, payload: Vec<u8>) -> Self {
        let entry = Entry { header, origin: Bytes::new(), payload: payload.into() };
        Self { tag, header: FrameHeader::new(&entry, Mark::None, &[&entry.payload]), entry }
    }
}

impl Log {
    /// Everything retained up to `through_index`, which is committed and at least `first_index() - 1`.
    pub fn snapshot(&self, through_index: u64) -> SnapshotSource {
        let (index, term) = self.terms.runs()[0];
        SnapshotSource {
            view: self.reader.view(),
            base: EntryHeader { index, term, ..EntryHeader::default() },
            last_index: self.last_index(),
            through_index,
            next_segment: 0,
            frames: None,
            next_offset: 0,
            held: None,
            phase: Phase::Start,
            position: 0,
        }
    }
}

impl SnapshotSource {
    /// The next chunk, or `None` after the last. It exceeds `max_bytes` only to hold a single entry.
    /// Entries are verified as they are read, which may wait for the disk.
    pub fn next_chunk(&mut self, max_bytes: usize) -> Result<Option<Bytes>, StorageError> {
        let mut chunk = if self.phase == Phase::Start { preamble() } else { Vec::new() };
        let mut items = 0;
        while let Some(item) = self.next_item()? {
            if items > 0 && chunk.len() + 1 + item.header.frame_bytes() > max_bytes {
                self.held = Some(item);
                break;
            }
            let position = self.position + chunk.len() as u64;
            chunk.push(item.tag);
            chunk.extend_from_slice(&item.header.encode(u64::from(item.tag), position));
            chunk.extend_from_slice(&item.entry.origin);
            chunk.extend_from_slice(&item.entry.payload);
            items += 1;
        }
        self.position += chunk.len() as u64;
        Ok((items > 0).then(|| chunk.into()))
    }

    fn next_item(&mut self) -> Result<Option<Item>> {
        match self.phase {
            _ if self.held.is_some() => Ok(self.held.take()),
            Phase::Start => self.start().map(Some),
            Phase::Body => self.body_item().map(Some),
            Phase::Done => Ok(None),
        }
    }

    fn start(&mut self) -> Result<Item> {
        if !(self.base.index..=self.last_index).contains(&self.through_index) {
            return Err(StorageError::Invalid(format!(
                "a snapshot must end at an entry from {} to {}, not at {}",
                self.base.index, self.last_index, self.through_index
            )));
        }
        self.phase = Phase::Body;
        let dropped = self.view.last_dropped_tombstone.unwrap_or(-1);
        Ok(Item::control(START, self.base, dropped.to_le_bytes().into()))
    }

    fn body_item(&mut self) -> Result<Item> {
        if let Some(frames) = &mut self.frames {
            match frames.next()? {
                Some(frame) if frame.header.entry.index <= self.through_index => {
                    return Ok(Item { tag: ENTRY, header: frame.header, entry: frames.entry(&frame)? });
                }
                Some(frame) => return Ok(self.end(frame.header.entry.base_offset)),
                None => self.next_offset = frames.summary.next_offset,
            }
        }
        let Some(segment) = self.view.segments.get(self.next_segment) else {
            return Ok(self.end(self.next_offset));
        };
        let frames = segment.frames();
        let summary = frames.summary;
        if summary.first_index > self.through_index {
            return Ok(self.end(summary.base_offset));
        }
        self.next_segment += 1;
        self.frames = Some(frames);
        let header = EntryHeader {
            index: summary.first_index,
            base_offset: summary.base_offset,
            flags: u8::from(summary.compacted),
            ..EntryHeader::default()
        };
        let payload =
            [summary.tombstones.to_le_bytes(), summary.tombstones_cleaned_at.to_le_bytes()].concat();
        Ok(Item::control(SEGMENT, header, payload))
    }

    fn end(&mut self, next_offset: i64) -> Item {
        self.phase = Phase::Done;
        let header =
            EntryHeader { index: self.through_index, base_offset: next_offset, ..EntryHeader::default() };
        Item::control(END, header, Vec::new())
    }
}
