//! The single writer of a log: appending, rolling and truncating.
//!
//! A rolled segment is *closing* until a sync has made it durable and put its successor in the
//! manifest. Until then recovery knows nothing of the successor, and rightly so, since no entry in
//! it has been reported as synced.

pub(crate) mod catalog;
mod open;
mod sync;

use std::path::Path;
use std::sync::{Arc, Weak};

use self::catalog::{Catalog, Epoch};
pub use self::open::Recovered;
pub use self::sync::{SyncJob, Synced};
use crate::entry::{Entry, HardState};
use crate::error::{IoContext, Result, StorageError};
use crate::format::frame::{self, Mark};
use crate::format::state::State;
use crate::fs::File;
use crate::reader::{LogReader, View};
use crate::segment::{Builder, Home, Segment, Summary, Writer, frame_bytes};
use crate::terms::Terms;

/// A log's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    /// The size at which segments roll. One call to [`Log::append`] is never split, and may exceed it.
    pub segment_bytes: u64,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { segment_bytes: 128 << 20 }
    }
}

/// The one writer of a log.
///
/// Only [`truncate`](Self::truncate) and [`install`](Self::install) wait for the disk. Syncing and
/// cleaning are handed out as jobs to run on other threads. Dropping the log makes its unfinished
/// jobs fail with [`StorageError::Closed`], and waits if one is replacing a file just then.
#[derive(Debug)]
pub struct Log {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) reader: LogReader,
    pub(crate) config: LogConfig,
    pub(crate) terms: Terms,
    pub(crate) active: Writer,
    /// Oldest first. The first is the manifest's active segment, unless a sync in flight has moved on.
    pub(crate) closing: Vec<(Arc<Segment>, Arc<dyn File>)>,
    pub(crate) epoch: Epoch,
    pub(crate) synced_index: u64,
    /// The highest index that a saved commit or checkpoint may name. Entries up to it must stay.
    pub(crate) settled_index: u64,
    /// Alive while a clean job, or its result, is.
    pub(crate) cleaning: Weak<()>,
    hard_state: HardState,
    /// What the state file holds once the sync in flight is done.
    saved: State,
    save_mark: bool,
    syncing: bool,
    /// A write failed half-way.
    failed: bool,
}

impl Log {
    /// The log's directory.
    pub fn dir(&self) -> &Path {
        &self.home().dir
    }

    /// A handle for reading from any thread.
    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    /// The first index after the trimmed or compacted range. From here on there are no holes.
    pub fn first_index(&self) -> u64 {
        self.terms.base_index() + 1
    }

    /// The index of the last entry, or `first_index() - 1` if there is none from there on.
    pub fn last_index(&self) -> u64 {
        self.active.summary.last_index()
    }

    /// The last index that is known to be durable.
    pub fn synced_index(&self) -> u64 {
        self.synced_index
    }

    /// The term of an entry from `first_index() - 1` to `last_index()`.
    pub fn term(&self, index: u64) -> Option<u64> {
        self.terms.get(index).filter(|_| index <= self.last_index())
    }

    /// The base offset that the next entry must have.
    pub fn next_offset(&self) -> i64 {
        self.active.summary.next_offset
    }

    /// The hard state as last set, durable or not.
    pub fn hard_state(&self) -> HardState {
        self.hard_state
    }

    /// The next sync makes a change of term or vote durable. A change of commit alone is saved with
    /// the next such change, or after [`record_synced_index`](Self::record_synced_index).
    pub fn set_hard_state(&mut self, hard_state: HardState) {
        self.hard_state = hard_state;
    }

    /// Applies new settings from the next append on.
    pub fn set_config(&mut self, config: LogConfig) {
        self.config = config;
    }

    /// Writes entries that continue the log, and shows them to readers. They are durable after the
    /// next sync.
    ///
    /// On an error none was added. If the disk had no room for them, or they were invalid, the log
    /// stays usable. After a failed write it must be opened again.
    pub fn append(&mut self, entries: &[Entry]) -> Result<(), StorageError> {
        self.check_usable()?;
        if entries.is_empty() {
            return Ok(());
        }
        self.check_continues(entries)?;
        let bytes = entries.iter().map(frame_bytes).sum();
        if self.active.summary.bytes + bytes > self.config.segment_bytes {
            self.roll()?;
        }
        self.active.reserve(bytes, self.config.segment_bytes)?;
        let mark = Mark::Synced(self.synced_index);
        self.active.append(entries.iter().map(|entry| (entry, mark))).inspect_err(|_| self.failed = true)?;
        entries.iter().for_each(|entry| self.terms.push(entry.header.index, entry.header.term));
        Ok(())
    }

    fn check_continues(&self, entries: &[Entry]) -> Result<()> {
        let (mut index, mut term, mut offset) =
            (self.last_index(), self.terms.last_term(), self.next_offset());
        for Entry { header, origin, payload } in entries {
            frame::check_shape(header, origin.len(), payload.len())
                .map_err(|cause| StorageError::Invalid(format!("entry {}: {cause}", header.index)))?;
            if header.index != index + 1 || header.term < term || header.base_offset != offset {
                return Err(StorageError::Invalid(format!(
                    "entry {} of term {} at offset {} does not follow entry {index} of term {term}, \
                     which ends at offset {offset}",
                    header.index, header.term, header.base_offset
                )));
            }
            (index, term, offset) = (header.index, header.term, header.next_offset());
        }
        Ok(())
    }

    /// Starts a new segment, unless the active one is empty. The old one counts as sealed, and can
    /// be cleaned, once the next sync has finished.
    pub fn roll(&mut self) -> Result<(), StorageError> {
        self.check_usable()?;
        if self.active.summary.has_frames() {
            let next = Writer::create(self.home(), self.last_index() + 1, self.next_offset(), false)?;
            self.reader.update(|view| view.segments.push(next.segment.clone()));
            self.closing.push(std::mem::replace(&mut self.active, next).seal());
        }
        Ok(())
    }

    /// Durably removes the entries from `first_index_to_drop` on, and syncs all that stay.
    ///
    /// No byte is overwritten, so entries that were read earlier stay intact. Committed entries are
    /// refused. After any other error the log must be opened again.
    pub fn truncate(&mut self, first_index_to_drop: u64) -> Result<(), StorageError> {
        self.check_usable()?;
        if first_index_to_drop > self.last_index() {
            return Ok(());
        }
        if first_index_to_drop <= self.settled_index {
            return Err(StorageError::Invalid(format!(
                "cannot truncate from entry {first_index_to_drop}: entries to {} are committed",
                self.settled_index
            )));
        }
        self.cut_at(first_index_to_drop).inspect_err(|_| self.failed = true)
    }

    fn cut_at(&mut self, end_index: u64) -> Result<()> {
        let old = self.reader.view();
        let holder = old.segments.partition_point(|segment| segment.summary().next_index <= end_index);
        let cut = old.segments[holder].cut(end_index)?;
        let next_offset = cut.summary().next_offset;
        let mut new_files = Builder::new(self.home());
        let next = new_files.create(end_index, next_offset, false)?;

        // The manifest is rewritten from a segment that it lists whether or not a sync in flight is done.
        let rewritten = holder.min(old.sealed);
        let mut segments = old.segments[..holder].to_vec();
        segments.extend(Some(cut).filter(|cut| cut.summary().has_frames()));
        segments.push(next.segment.clone());
        let closing = self.closing.iter().map(|(segment, file)| (segment, file));
        for (segment, file) in
            closing.chain([&self.active, &next].map(|writer| (&writer.segment, &writer.file)))
        {
            file.sync().at("sync", &segment.path())?;
        }

        let tail: Vec<Summary> = segments[rewritten..].iter().map(|segment| segment.summary()).collect();
        let mut catalog = self.catalog.lock()?;
        let manifest = catalog.with_tail(old.segments[rewritten].summary().id, &tail, &self.terms);
        catalog.replace(manifest, Some(&mut new_files))?;
        catalog.epoch().truncations += 1;
        self.epoch = *catalog.epoch();
        drop(catalog);

        for dropped in old.segments[holder..].iter().map(|segment| segment.summary()) {
            if dropped.first_index >= end_index {
                self.home().discard_segment(&dropped);
            }
        }
        self.terms.truncate(end_index);
        self.continue_in(next, segments, old.last_dropped_tombstone);
        Ok(())
    }

    /// Adopts a durable list of segments, of which the last is `active`.
    pub(crate) fn continue_in(
        &mut self,
        active: Writer,
        segments: Vec<Arc<Segment>>,
        last_dropped_tombstone: Option<i64>,
    ) {
        self.reader
            .update(|view| *view = View { sealed: segments.len() - 1, segments, last_dropped_tombstone });
        self.active = active;
        self.closing.clear();
        self.synced_index = self.last_index();
    }

    pub(crate) fn home(&self) -> &Arc<Home> {
        &self.catalog.home
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        if self.failed { Err(StorageError::Closed { path: self.dir().to_owned() }) } else { Ok(()) }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.catalog.close();
    }
}
