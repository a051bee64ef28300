//! The receiving side of a snapshot. Its input comes from a socket, so nothing in it is trusted.
//!
//! New segments are written beside the old ones, unlisted. Installing is one replacement of the
//! manifest, so a crash leaves the old log or the new one.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::{END, ENTRY, MAGIC, SEGMENT, START, preamble};
use crate::entry::{Checkpoint, Entry, EntryHeader};
use crate::error::{IoContext, Result, StorageError};
use crate::format::frame::{FrameHeader, Mark};
use crate::format::manifest::Manifest;
use crate::format::{VERSION, i64_at, u32_at, u64_at};
use crate::fs::Fs;
use crate::log::Log;
use crate::segment::{Builder, Home, Segment, Writer};
use crate::terms::Terms;

/// Writes the chunks of a [`SnapshotSource`](super::SnapshotSource) to disk. Dropping it removes them.
#[derive(Debug)]
pub struct SnapshotSink {
    home: Arc<Home>,
    builder: Builder,
    segments: Vec<Arc<Segment>>,
    terms: Terms,
    last_dropped_tombstone: Option<i64>,
    phase: Phase,
    position: u64,
    /// Where the stream has got to. In a compacted segment the next item may lie further on.
    next_index: u64,
    next_offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Preamble,
    Start,
    FirstSegment,
    InSegment { compacted: bool, first_index: u64 },
    Ended,
    Failed,
}

/// A whole, durable log that is waiting for [`Log::install`]. Dropping it removes its files.
#[derive(Debug)]
pub struct StagedLog {
    home: Arc<Home>,
    files: Builder,
    manifest: Manifest,
    sealed: Vec<Arc<Segment>>,
    active: Writer,
}

fn require(condition: bool, otherwise: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(refused(otherwise)) }
}

fn refused(cause: &str) -> StorageError {
    StorageError::BadSnapshot(cause.to_owned())
}

impl SnapshotSink {
    /// Starts receiving a replacement for the log in `log_dir`, which stays in use meanwhile.
    pub fn create(fs: Arc<dyn Fs>, log_dir: impl AsRef<Path>) -> Result<Self, StorageError> {
        let home = Arc::new(Home { fs, dir: log_dir.as_ref().to_owned() });
        home.fs.list(&home.dir).at("open", &home.dir)?;
        Ok(Self {
            builder: Builder::new(&home),
            home,
            segments: Vec::new(),
            terms: Terms::new(0, 0),
            last_dropped_tombstone: None,
            phase: Phase::Preamble,
            position: 0,
            next_index: 0,
            next_offset: 0,
        })
    }

    /// Checks and writes the next chunk, cut as the source cut it. After an error the sink is of no use.
    pub fn write(&mut self, chunk: Bytes) -> Result<(), StorageError> {
        self.take_chunk(&chunk).inspect_err(|_| self.phase = Phase::Failed)
    }

    fn take_chunk(&mut self, chunk: &Bytes) -> Result<()> {
        let mut at = 0;
        if self.phase == Phase::Preamble {
            at = preamble().len();
            require(chunk.len() >= at && chunk.starts_with(&MAGIC), "it does not start like a snapshot")?;
            let found = u32_at(chunk, MAGIC.len());
            if found != VERSION {
                let path = self.home.dir.join("(incoming snapshot)");
                return Err(StorageError::UnknownVersion { path, found, supported: VERSION });
            }
            self.phase = Phase::Start;
        }
        while let Some(&tag) = chunk.get(at) {
            let header = FrameHeader::decode(&chunk[at + 1..], u64::from(tag), self.position + at as u64)
                .ok_or_else(|| refused("a chunk is damaged, missing or out of order"))?;
            let entry = header.entry(chunk, at + 1).ok_or_else(|| refused("an entry fails its checksum"))?;
            self.take_item(tag, entry, header.mark)?;
            at += 1 + header.frame_bytes();
        }
        self.position += chunk.len() as u64;
        Ok(())
    }

    fn take_item(&mut self, tag: u8, entry: Entry, mark: Mark) -> Result<()> {
        let Entry { header, payload, .. } = &entry;
        match (tag, self.phase) {
            (START, Phase::Start) if payload.len() == 8 => {
                self.terms = Terms::new(header.index, header.term);
                self.last_dropped_tombstone = Some(i64_at(payload, 0)).filter(|&offset| offset >= 0);
                self.phase = Phase::FirstSegment;
            }
            (SEGMENT, Phase::FirstSegment | Phase::InSegment { .. }) if payload.len() == 16 => {
                self.end_segment(header.index, header.base_offset)?;
                let compacted = header.flags == 1;
                self.builder.begin(header.index, header.base_offset, compacted)?;
                self.builder.count_tombstones(u64_at(payload, 0), i64_at(payload, 8));
                self.phase = Phase::InSegment { compacted, first_index: header.index };
            }
            (ENTRY, Phase::InSegment { compacted, .. }) => {
                self.check_entry(header, compacted)?;
                (self.next_index, self.next_offset) = (header.index + 1, header.next_offset());
                // How far the sender had synced says nothing about this disk.
                self.builder.push(entry, if compacted { mark } else { Mark::None })?;
            }
            (END, Phase::FirstSegment | Phase::InSegment { .. }) => {
                self.end_segment(header.index + 1, header.base_offset)?;
                self.phase = Phase::Ended;
            }
            _ => return Err(refused("its parts are out of order")),
        }
        Ok(())
    }

    fn check_entry(&mut self, header: &EntryHeader, compacted: bool) -> Result<()> {
        require(self.follows(header.index, header.base_offset, compacted), "its entries do not join up")?;
        if !compacted {
            let in_order = header.index > self.terms.base_index() && header.term >= self.terms.last_term();
            require(in_order, "its terms do not join up")?;
            self.terms.push(header.index, header.term);
        }
        Ok(())
    }

    fn follows(&self, index: u64, offset: i64, holes_allowed: bool) -> bool {
        match holes_allowed {
            true => index >= self.next_index && offset >= self.next_offset,
            false => (index, offset) == (self.next_index, self.next_offset),
        }
    }

    fn end_segment(&mut self, next_index: u64, next_offset: i64) -> Result<()> {
        require(next_index > 0, "a segment starts at index 0")?;
        if let Phase::InSegment { compacted, first_index } = self.phase {
            let joined = self.follows(next_index, next_offset, compacted) && next_index > first_index;
            require(joined, "its segments do not join up")?;
            self.segments.push(self.builder.end(next_index, next_offset)?);
        }
        (self.next_index, self.next_offset) = (next_index, next_offset);
        Ok(())
    }

    /// Checks that the stream was whole, and makes it durable. `checkpoint` names one of its entries,
    /// usually the last.
    pub fn finish(mut self, checkpoint: Checkpoint) -> Result<StagedLog, StorageError> {
        require(self.phase == Phase::Ended, "it is incomplete")?;
        let named =
            checkpoint.index < self.next_index && self.terms.get(checkpoint.index) == Some(checkpoint.term);
        require(named, "its checkpoint names an entry that it does not hold")?;
        let active = self.builder.create(self.next_index, self.next_offset, false)?;
        active.file.sync().at("sync", &active.segment.path())?;
        let manifest = Manifest {
            checkpoint,
            terms: self.terms,
            last_dropped_tombstone: self.last_dropped_tombstone,
            segments: self.segments.iter().map(|segment| segment.summary()).chain([active.summary]).collect(),
        };
        require(manifest.is_consistent(), "its segments do not match its base")?;
        Ok(StagedLog { home: self.home, files: self.builder, manifest, sealed: self.segments, active })
    }
}

impl StagedLog {
    /// The checkpoint that it was finished with.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.manifest.checkpoint
    }
}

impl Log {
    /// Atomically and durably replaces all entries and the checkpoint. The hard state stays, and
    /// readers follow. A snapshot that ends before a saved commit or checkpoint is refused.
    pub fn install(&mut self, staged: StagedLog) -> Result<(), StorageError> {
        self.check_usable()?;
        let StagedLog { home, mut files, manifest, sealed: mut segments, active } = staged;
        if home.dir != self.dir() {
            return Err(StorageError::Invalid(format!("the snapshot was staged in {}", home.dir.display())));
        }
        if active.summary.last_index() < self.settled_index {
            return Err(refused(&format!("it ends before entry {}, which is committed", self.settled_index)));
        }
        for path in manifest.segments.iter().map(|segment| home.dir.join(segment.file_name())) {
            require(home.fs.exists(&path).at("look for", &path)?, "the log was reopened while it arrived")?;
        }

        let mut catalog = self.catalog.lock()?;
        let old_listed = catalog.manifest().segments.clone();
        catalog.replace(manifest.clone(), Some(&mut files))?;
        catalog.epoch().installs += 1;
        self.epoch = *catalog.epoch();
        drop(catalog);

        let old = self.reader.view();
        let old_unlisted = old.segments[old.sealed + 1..].iter().map(|segment| segment.summary());
        old_listed.into_iter().chain(old_unlisted).for_each(|segment| home.discard_segment(&segment));
        self.terms = manifest.terms;
        self.settled_index = self.settled_index.max(manifest.checkpoint.index);
        segments.push(active.segment.clone());
        self.continue_in(active, segments, manifest.last_dropped_tombstone);
        Ok(())
    }
}
