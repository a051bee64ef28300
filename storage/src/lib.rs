//! Logmill's log on disk: segments, indexes, recovery, trimming, compaction and snapshots.
//!
//! This crate is internal to Logmill, and may change in any release.
//!
//! A log is a run of [`Entry`] values, each with a Raft index and term. An entry that holds a record
//! batch also takes offsets. The crate has no Raft, network, threads or clock of its own:
//!
//! - [`Log`] is the single writer. It hands out slow work as a [`SyncJob`] or a [`CleanJob`].
//! - [`LogReader`] reads from any thread, lending bytes straight from memory-mapped segments.
//! - [`SnapshotSource`] and [`SnapshotSink`] copy one log over another.
//! - [`inspect`] reads a log that is not open, past any damage.
//! - [`Fs`] is the only way to files, so that a simulated disk can stand in (feature `sim`).
//!
//! ```
//! use std::sync::Arc;
//! use logmill_storage::{Checkpoint, Entry, EntryHeader, HardState, Log, LogConfig, OsFs};
//!
//! # let temporary = tempfile::tempdir()?;
//! # let dir = temporary.path().join("log");
//! let (fs, config) = (Arc::new(OsFs), LogConfig::default());
//! let mut log = Log::create(fs.clone(), &dir, config, Checkpoint::default(), HardState::default())?;
//! let header = EntryHeader { index: 1, term: 1, ..EntryHeader::default() };
//! log.append(&[Entry { header, payload: "hello".into(), ..Entry::default() }])?;
//!
//! let job = log.begin_sync().expect("an entry is unsynced");
//! let synced = std::thread::spawn(|| job.run()).join().unwrap()?;
//! log.finish_sync(synced);
//! drop(log);
//!
//! let (log, _recovered) = Log::open(fs, &dir, config)?;
//! assert_eq!(log.reader().entries(1, 1, usize::MAX)?[0].payload, "hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod clean;
mod entry;
mod error;
mod format;
mod fs;
mod log;
mod reader;
mod segment;
mod snapshot;
mod terms;
#[cfg(test)]
mod tests;

pub use clean::{CleanJob, CleanPolicy, Cleaned, Compaction, Verdict};
pub use entry::{Checkpoint, Entry, EntryHeader, HardState, MAX_ORIGIN_BYTES, MAX_PAYLOAD_BYTES};
pub use error::StorageError;
pub use format::envelope::{read_small_file, write_small_file};
#[cfg(any(test, feature = "sim"))]
pub use fs::SimFs;
pub use fs::{File, Fs, Map, OsFs, create_dir_all, is_mapped};
pub use log::{Log, LogConfig, Recovered, SyncJob, Synced};
pub use reader::{LogReader, SegmentInfo};
pub use segment::{Finding, inspect};
pub use snapshot::{SnapshotSink, SnapshotSource, StagedLog};
