//! Finds the end of the active segment after a restart.
//!
//! | The first bad or missing frame is        | Meaning      | Action                           |
//! |------------------------------------------|--------------|----------------------------------|
//! | At or below the saved synced mark        | Damaged disk | Fail, naming file and position   |
//! | At or below a later frame's synced index | Damaged disk | The same                         |
//! | Above both                               | Torn write   | End there, and zero what follows |
//!
//! Writes reach the disk in any order, so intact frames may follow a torn one. Left in place, they
//! could line up behind a new frame of the same size and come back. Hence the zeroing.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;

use super::{Home, Summary, Writer, load, open_file};
use crate::error::{IoContext, Result, StorageError};
use crate::format::frame::{FrameHeader, Mark};
use crate::fs::{File, Map};
use crate::terms::Terms;

const PIECE_BYTES: usize = 1 << 20;

/// An active segment that has been read and not yet changed.
pub(crate) struct Tail {
    home: Arc<Home>,
    file: Arc<dyn File>,
    map: Arc<dyn Map>,
    size: u64,
    pub summary: Summary,
    points: Vec<u8>,
    /// Where the frames start that are not known to be durable.
    unsynced_from: u64,
    /// The bytes after the last good frame, up to the last that is not zero.
    pub torn: Range<u64>,
}

impl Tail {
    /// Reads the segment, which is known to be durable through `synced`, and adds its terms to `terms`.
    pub fn read(home: &Arc<Home>, listed: Summary, mut synced: u64, terms: &mut Terms) -> Result<Self> {
        let path = home.dir.join(listed.file_name());
        let (file, size) = open_file(home, &listed)?;
        let map = file.map(size).at("map", &path)?;
        load(|| path.clone(), &*map, 0..size as usize)?;
        // SAFETY: the file has `size` bytes, and no part of the view outlives this function.
        let bytes = unsafe { map.view(size) };
        let header_at = |at: usize| FrameHeader::decode(&bytes[at..], listed.id, at as u64);

        let (mut summary, mut points) = (listed.emptied(), Vec::new());
        // The index and position of each frame that no later frame vouches for.
        let mut unsynced = std::collections::VecDeque::new();
        while let Some(header) = header_at(summary.bytes as usize)
            && let Some(entry) = header.entry(&bytes, summary.bytes as usize)
            && (entry.header.index, entry.header.base_offset) == (summary.next_index, summary.next_offset)
            && entry.header.term >= terms.last_term()
        {
            unsynced.push_back((entry.header.index, summary.bytes));
            terms.push(entry.header.index, entry.header.term);
            summary.push(&entry, &mut points);
            synced = synced.max(vouches_for(&header));
            while unsynced.pop_front_if(|(index, _)| *index <= synced).is_some() {}
        }

        let end = summary.bytes as usize;
        let torn = end..end + len_without_trailing_zeros(&bytes[end..]);
        let later = torn.clone().filter_map(header_at).map(|header| vouches_for(&header));
        let synced = later.fold(synced, u64::max);
        if synced >= summary.next_index {
            let index = summary.next_index;
            let cause =
                format!("entry {index} at byte {end} is unreadable, but entries to {synced} were synced");
            return Err(StorageError::damaged(&path, cause));
        }
        let unsynced_from = unsynced.front().map_or(summary.bytes, |&(_, position)| position);
        let torn = summary.bytes..torn.end as u64;
        Ok(Self { home: home.clone(), file, map, size, summary, points, unsynced_from, torn })
    }

    /// Makes the good frames durable and erases the rest. It needs no free space.
    pub fn repair(self) -> Result<Writer> {
        let path = self.home.dir.join(self.summary.file_name());
        let write =
            |at: u64, piece: &[u8]| self.file.write_at(at, &mut [IoSlice::new(piece)]).at("write", &path);
        // After a failed sync, Linux keeps the pages readable but calls them clean. Only writing
        // them again gets them to the disk.
        for range in pieces(self.unsynced_from..self.summary.bytes) {
            // SAFETY: the file has these bytes, and the view is gone by the end of the statement.
            let piece = unsafe { self.map.view(range.end) }[range.start as usize..].to_vec();
            write(range.start, &piece)?;
        }
        for range in pieces(self.torn.clone()) {
            write(range.start, &vec![0; (range.end - range.start) as usize])?;
        }
        self.file.sync().at("sync", &path)?;
        Writer::resume(&self.home, self.file, self.size, self.summary, self.points)
    }
}

pub(super) fn vouches_for(header: &FrameHeader) -> u64 {
    match header.mark {
        Mark::Synced(index) => index,
        Mark::None | Mark::Cleaned(_) => 0,
    }
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(PIECE_BYTES).map(move |start| start..end.min(start + PIECE_BYTES as u64))
}

pub(super) fn len_without_trailing_zeros(mut bytes: &[u8]) -> usize {
    while let Some(rest) = bytes.strip_suffix(&[0; 512]) {
        bytes = rest;
    }
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}
