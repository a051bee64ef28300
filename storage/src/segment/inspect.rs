//! Reads a log that is not open, changes nothing, and goes on past damage.
//!
//! Files are read rather than mapped, one segment at a time, so a failing disk gives an error and no signal.

use std::ops::ControlFlow;
use std::path::Path;

use bytes::Bytes;

use super::recover::{len_without_trailing_zeros, vouches_for};
use super::{HEADER_BYTES, MAGIC, Summary, check_header};
use crate::entry::Entry;
use crate::error::{IoContext, Result, StorageError};
use crate::format::frame::FrameHeader;
use crate::format::manifest::Manifest;
use crate::format::state::State;
use crate::format::{VERSION, envelope, i64_at, u64_at};
use crate::fs::Fs;

/// What [`inspect`] meets, in the order of the log.
#[derive(Debug)]
#[non_exhaustive]
pub enum Finding<'a> {
    /// An entry that passes its checksums.
    Entry {
        /// The entry.
        entry: Entry,
        /// Its segment.
        file: &'a Path,
        /// Where its frame starts there.
        position: usize,
    },
    /// Something is damaged or cannot be read.
    Problem(StorageError),
    /// The log ends in a write that a crash cut short. Opening it removes that, and nothing is lost.
    TornTail,
}

/// Shows `visit` all that the log in `dir` holds, until it breaks off. Without a good manifest, that is
/// every segment file there.
pub fn inspect(fs: &dyn Fs, dir: &Path, visit: &mut dyn FnMut(Finding<'_>) -> ControlFlow<()>) {
    let _ = Inspector { fs, dir, visit }.log();
}

struct Inspector<'a> {
    fs: &'a dyn Fs,
    dir: &'a Path,
    visit: &'a mut dyn FnMut(Finding<'_>) -> ControlFlow<()>,
}

impl Inspector<'_> {
    fn check<T>(&mut self, result: Result<T>) -> ControlFlow<(), Option<T>> {
        match result {
            Ok(value) => ControlFlow::Continue(Some(value)),
            Err(error) => (self.visit)(Finding::Problem(error)).map_continue(|()| None),
        }
    }

    fn log(&mut self) -> ControlFlow<()> {
        let manifest = self.check(Manifest::load(self.fs, self.dir))?;
        let state = self.check(State::load(self.fs, self.dir))?.map(|(state, _)| state);
        let Some(manifest) = manifest else { return self.unlisted_segments() };
        let (active, sealed) = manifest.segments.split_last().expect("a manifest lists a segment");
        let synced = state.map_or(0, |state| match state.synced_segment == active.id {
            true => state.synced_index.max(state.hard.commit),
            false => state.hard.commit,
        });
        let synced = Some(synced.max(manifest.checkpoint.index));
        for (summary, synced) in sealed.iter().map(|sealed| (sealed, None)).chain([(active, synced)]) {
            let path = self.dir.join(summary.file_name());
            if let Some(bytes) = self.read(&path)? {
                self.check(check_header(&path, summary, &bytes))?;
                self.segment(&path, bytes, summary, synced)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn unlisted_segments(&mut self) -> ControlFlow<()> {
        let names = self.check(self.fs.list(self.dir).at("list", self.dir))?;
        for name in names.iter().flatten().filter(|name| name.ends_with(".log")) {
            let path = self.dir.join(name);
            let Some(bytes) = self.read(&path)? else { continue };
            let header = self.check(envelope::unwrap(&path, MAGIC, VERSION, &bytes))?;
            if let Some(body) = header.filter(|body| body.len() == 24) {
                let summary = Summary::empty(u64_at(body, 0), u64_at(body, 8), i64_at(body, 16), true);
                self.segment(&path, bytes, &summary, Some(0))?;
            }
        }
        ControlFlow::Continue(())
    }

    fn read(&mut self, path: &Path) -> ControlFlow<(), Option<Bytes>> {
        let found = self.fs.read(path).if_found("read", path);
        self.check(found.and_then(|found| found.map(Bytes::from).ok_or_else(|| StorageError::missing(path))))
    }

    /// `synced` is given for a segment whose end is not listed: the index through which it is known durable.
    fn segment(
        &mut self,
        file: &Path,
        mut bytes: Bytes,
        summary: &Summary,
        synced: Option<u64>,
    ) -> ControlFlow<()> {
        let damaged = |cause: String| Finding::Problem(StorageError::damaged(file, cause));
        let end = match synced {
            Some(_) => len_without_trailing_zeros(&bytes),
            None => {
                if (bytes.len() as u64) < summary.bytes {
                    (self.visit)(damaged(format!("it has {} of its {} bytes", bytes.len(), summary.bytes)))?;
                }
                bytes.truncate(summary.bytes as usize);
                bytes.len()
            }
        };
        let header_at = |at: usize| FrameHeader::decode(&bytes[at..], summary.id, at as u64);
        let (mut position, mut next_index, mut durable) =
            (HEADER_BYTES as usize, summary.first_index, synced);
        while position < end {
            let header = header_at(position);
            durable = durable.map(|known| known.max(header.as_ref().map_or(0, vouches_for)));
            if let Some((header, entry)) =
                header.and_then(|header| Some((header, header.entry(&bytes, position)?)))
            {
                next_index = entry.header.index + 1;
                (self.visit)(Finding::Entry { entry, file, position })?;
                position += header.frame_bytes();
                continue;
            }
            let mut later = (position + 1..end).filter_map(|at| Some((at, header_at(at)?)));
            let is_torn = |known| {
                known < next_index && later.clone().all(|(_, header)| vouches_for(&header) < next_index)
            };
            if durable.is_some_and(is_torn) {
                return (self.visit)(Finding::TornTail);
            }
            (self.visit)(damaged(match header {
                Some(header) => format!("entry {} at byte {position} fails its checksum", header.entry.index),
                None => format!("the frame header at byte {position} fails its checksum"),
            }))?;
            let Some((next, _)) = later.next() else { return ControlFlow::Continue(()) };
            position = next;
        }
        match durable.filter(|durable| *durable >= next_index) {
            Some(durable) => (self.visit)(damaged(format!(
                "entry {next_index} at byte {position} is missing, but entries to {durable} were synced"
            ))),
            None => ControlFlow::Continue(()),
        }
    }
}
