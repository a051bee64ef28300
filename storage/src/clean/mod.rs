//! Removing old data from the front of a log: trimming whole segments, and compacting by key.
//! When to clean, and how far, is the caller's policy.
//!
//! Each of the two steps takes effect by one replacement of the manifest, which also saves the
//! checkpoint. Old files are removed only after it, so a crash leaves the log as before or as after.

mod compact;
mod key_map;

use std::fmt;
use std::sync::Arc;

use crate::entry::{Checkpoint, Entry};
use crate::error::{Result, StorageError};
use crate::log::Log;
use crate::log::catalog::Catalog;
use crate::segment::{Builder, Segment};

/// What to clean. The default only saves the checkpoint.
#[derive(Debug, Default)]
pub struct CleanPolicy {
    /// Only sealed segments wholly at or below this index, and the checkpoint's, are touched.
    pub through_index: u64,
    /// Remove the segments that hold no offset from this one on.
    pub trim_before_offset: Option<i64>,
    /// Compact the segments that trimming leaves.
    pub compact: Option<Compaction>,
}

/// How to compact.
///
/// A record goes if a later one in the range has its key. Entries that take no offsets go too.
/// Survivors keep their index and offset, and the range's last batch stays even if it is left empty.
pub struct Compaction {
    /// The time, in milliseconds since the Unix epoch.
    pub now: i64,
    /// A tombstone is removed by a later compaction at least this long after the first that saw it.
    pub delete_retention_ms: i64,
    /// Tombstones from this offset on stay, however old.
    pub keep_tombstones_from_offset: i64,
    /// The memory for keys. If they need more, compaction takes several passes.
    pub map_bytes: usize,
    /// Judges each entry that holds a batch. It may be asked more than once, and must answer alike.
    pub verdict: Box<dyn Fn(&Entry) -> Verdict + Send>,
}

/// What compaction does with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its records supersede earlier ones with the same key, and are superseded by later ones.
    /// Records without a key, and transaction markers, stay.
    ByKey,
    /// As [`Self::ByKey`], but the entry stays for the sake of its origin, even with no record or no batch.
    ByKeyKeepingEntry,
    /// It stays whole, and takes no part.
    Keep,
    /// It goes, and supersedes nothing: it was aborted, or is void.
    Discard,
}

impl Verdict {
    fn is_by_key(self) -> bool {
        matches!(self, Self::ByKey | Self::ByKeyKeepingEntry)
    }
}

impl fmt::Debug for Compaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compaction")
            .field("now", &self.now)
            .field("delete_retention_ms", &self.delete_retention_ms)
            .field("keep_tombstones_from_offset", &self.keep_tombstones_from_offset)
            .field("map_bytes", &self.map_bytes)
            .finish_non_exhaustive()
    }
}

/// Saves a checkpoint and cleans the log behind it.
#[derive(Debug)]
#[must_use = "nothing is cleaned until it runs"]
pub struct CleanJob {
    catalog: Arc<Catalog>,
    checkpoint: Checkpoint,
    policy: CleanPolicy,
    segment_bytes: u64,
    /// The segments it may touch, or why it must not run.
    range: Result<Vec<Arc<Segment>>>,
    cleaned: Cleaned,
}

/// The outcome of a [`CleanJob`], for [`Log::finish_clean`].
#[derive(Debug)]
#[must_use = "pass it to Log::finish_clean, or the space is not freed and no later clean works"]
pub struct Cleaned {
    installs: u64,
    /// The log's first `removed` segments give way to `added`.
    removed: usize,
    added: Vec<Arc<Segment>>,
    base_index: u64,
    last_dropped_tombstone: Option<i64>,
    compaction_error: Option<StorageError>,
    /// Tells the log that a clean is in flight.
    in_flight: Arc<()>,
}

impl Cleaned {
    /// Why compaction failed, if it did so after trimming had succeeded.
    pub fn compaction_error(&self) -> Option<&StorageError> {
        self.compaction_error.as_ref()
    }
}

impl Log {
    /// The job that saves `checkpoint`, whose index is committed and synced, and then cleans as
    /// `policy` says. The log can be appended to, synced and truncated while it runs.
    ///
    /// The job fails if another is in flight, and does nothing if a snapshot is installed meanwhile.
    pub fn begin_clean(&mut self, checkpoint: Checkpoint, policy: CleanPolicy) -> CleanJob {
        let view = self.reader.view();
        let through_index = policy.through_index.min(checkpoint.index);
        let sealed = &view.segments[..view.sealed];
        let count = sealed.partition_point(|segment| segment.summary().last_index() <= through_index);
        let range = self.check_can_clean(&checkpoint).map(|()| sealed[..count].to_vec());
        let cleaned = Cleaned {
            installs: self.epoch.installs,
            removed: 0,
            added: Vec::new(),
            base_index: self.terms.base_index(),
            last_dropped_tombstone: view.last_dropped_tombstone,
            compaction_error: None,
            in_flight: Arc::new(()),
        };
        if range.is_ok() {
            self.cleaning = Arc::downgrade(&cleaned.in_flight);
            self.settled_index = self.settled_index.max(checkpoint.index);
        }
        let segment_bytes = self.config.segment_bytes;
        CleanJob { catalog: self.catalog.clone(), checkpoint, policy, segment_bytes, range, cleaned }
    }

    fn check_can_clean(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.check_usable()?;
        if self.cleaning.strong_count() > 0 {
            return Err(StorageError::Invalid("a clean is in flight".into()));
        }
        if checkpoint.index > self.synced_index || self.term(checkpoint.index) != Some(checkpoint.term) {
            return Err(StorageError::Invalid(format!(
                "the checkpoint names entry {} of term {}, which is not a synced entry of the log",
                checkpoint.index, checkpoint.term
            )));
        }
        Ok(())
    }

    /// Shows a clean's effect to readers and moves [`first_index`](Self::first_index). The space is
    /// freed once nothing that was read from the old segments is alive.
    pub fn finish_clean(&mut self, cleaned: Cleaned) {
        let is_ours = self.cleaning.ptr_eq(&Arc::downgrade(&cleaned.in_flight));
        if is_ours && cleaned.installs == self.epoch.installs && cleaned.removed > 0 {
            self.terms.advance_base(cleaned.base_index);
            self.reader.update(|view| {
                view.sealed = view.sealed - cleaned.removed + cleaned.added.len();
                view.segments.splice(..cleaned.removed, cleaned.added);
                view.last_dropped_tombstone = cleaned.last_dropped_tombstone;
            });
        }
    }
}

impl CleanJob {
    /// Does the work. After an error the log is as it was, and can be cleaned again.
    pub fn run(mut self) -> Result<Cleaned, StorageError> {
        let range = std::mem::replace(&mut self.range, Ok(Vec::new()))?;
        let expired = |segment: &Arc<Segment>| {
            self.policy.trim_before_offset.is_some_and(|offset| segment.summary().next_offset <= offset)
        };
        let (trimmed, rest) = range.split_at(range.partition_point(expired));
        let compaction = self.policy.compact.take().filter(|_| !rest.is_empty());

        if !trimmed.is_empty() || compaction.is_none() {
            // These can be rebuilt, and on a full disk they make room for the new manifest.
            trimmed.iter().for_each(|segment| segment.discard_index());
            self.replace_front(trimmed, Vec::new(), None, None)?;
        }
        if let Some(compaction) = compaction {
            match self.compact(rest, &compaction) {
                Err(error) if trimmed.is_empty() => return Err(error),
                outcome => self.cleaned.compaction_error = outcome.err(),
            }
        } else {
            rest.iter().for_each(|segment| segment.save_index());
        }
        Ok(self.cleaned)
    }

    fn compact(&mut self, range: &[Arc<Segment>], compaction: &Compaction) -> Result<()> {
        let mut new_files = Builder::new(&self.catalog.home);
        let outcome = compact::compact(range, compaction, self.segment_bytes, &mut new_files)?;
        self.replace_front(range, outcome.segments, outcome.last_dropped_tombstone, Some(&mut new_files))
    }

    /// Durably puts `new` in place of `old`, which are the log's first segments.
    fn replace_front(
        &mut self,
        old: &[Arc<Segment>],
        new: Vec<Arc<Segment>>,
        dropped_tombstone: Option<i64>,
        new_files: Option<&mut Builder>,
    ) -> Result<()> {
        let mut catalog = self.catalog.lock()?;
        if catalog.epoch().installs != self.cleaned.installs {
            return Ok(());
        }
        let mut manifest = catalog.manifest().clone();
        let old: Vec<_> = old.iter().map(|segment| segment.summary()).collect();
        if !manifest.segments.starts_with(&old) {
            return Err(StorageError::Invalid("the outcome of an earlier clean was never finished".into()));
        }
        let base_index = old.last().map_or(0, |segment| segment.last_index());
        manifest.segments.splice(..old.len(), new.iter().map(|segment| segment.summary()));
        manifest.terms.advance_base(base_index);
        manifest.last_dropped_tombstone = manifest.last_dropped_tombstone.max(dropped_tombstone);
        if self.checkpoint.index >= manifest.checkpoint.index {
            manifest.checkpoint = self.checkpoint.clone();
        }
        catalog.replace(manifest, new_files)?;
        drop(catalog);

        let kept: foldhash::HashSet<u64> = new.iter().map(|segment| segment.summary().id).collect();
        let unlisted = old.iter().filter(|segment| !kept.contains(&segment.id));
        unlisted.for_each(|segment| self.catalog.home.discard_segment(segment));
        self.cleaned.removed += old.len();
        self.cleaned.added = new;
        self.cleaned.base_index = self.cleaned.base_index.max(base_index);
        self.cleaned.last_dropped_tombstone = self.cleaned.last_dropped_tombstone.max(dropped_tombstone);
        Ok(())
    }
}
