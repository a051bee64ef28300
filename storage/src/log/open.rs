//! Creating, opening and destroying a log's directory.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use super::catalog::{Catalog, Epoch};
use super::{Log, LogConfig};
use crate::entry::{Checkpoint, HardState};
use crate::error::{IoContext, Result, StorageError};
use crate::format::manifest::{self, Manifest};
use crate::format::state::{self, State};
use crate::fs::{self, Fs};
use crate::reader::{LogReader, View};
use crate::segment::{Home, Segment, Summary, Tail, Writer};
use crate::terms::Terms;

/// What [`Log::open`] found besides the entries.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recovered {
    /// Its commit is between the checkpoint's index and the last index, and its term is at least
    /// that of the last entry.
    pub hard_state: HardState,
    /// Its index is between `first_index() - 1` and `last_index()`.
    pub checkpoint: Checkpoint,
    /// The size of the torn tail that was cut off.
    pub torn_bytes: u64,
    /// For replaying the log at once, and not to be kept: it trusts the entries that opening has verified.
    pub replay: LogReader,
}

impl Log {
    /// Atomically and durably makes an empty log that starts after `checkpoint`, at offset 0.
    /// `dir` must not exist. Missing parents are created.
    pub fn create(
        fs: Arc<dyn Fs>,
        dir: impl AsRef<Path>,
        config: LogConfig,
        checkpoint: Checkpoint,
        hard_state: HardState,
    ) -> Result<Self, StorageError> {
        let dir = dir.as_ref();
        if checkpoint.index >= i64::MAX as u64 {
            return Err(StorageError::Invalid(format!("no entry can follow index {}", checkpoint.index)));
        }
        if fs.exists(dir).at("look for", dir)? {
            return Err(io::Error::from(io::ErrorKind::AlreadyExists)).at("create", dir);
        }
        fs::create_dir_all(&*fs, fs::parent(dir))?;
        let staging = Arc::new(Home { fs: fs.clone(), dir: fs::temporary_name(dir) });
        fs.remove_dir_all(&staging.dir).if_found("remove", &staging.dir)?;
        fs.create_dir(&staging.dir).at("create", &staging.dir)?;

        let active = Writer::create(&staging, checkpoint.index + 1, 0, false)?;
        let hard = HardState { commit: checkpoint.index, ..hard_state };
        let state = State { hard, synced_segment: active.summary.id, synced_index: checkpoint.index };
        let terms = Terms::new(checkpoint.index, checkpoint.term);
        let segments = vec![active.summary];
        let manifest = Manifest { checkpoint, terms: terms.clone(), last_dropped_tombstone: None, segments };
        // All are written before any is synced, so that one commit of the disk's journal serves them all.
        let files = [
            fs::write_new(&*fs, &staging.dir.join(state::FILE_NAME), &state.encode_file())?,
            fs::write_new(&*fs, &staging.dir.join(manifest::FILE_NAME), &manifest.encode_file())?,
            active.file.clone(),
        ];
        files.iter().try_for_each(|file| file.sync()).at("sync the files in", &staging.dir)?;
        fs::sync_dir(&*fs, &staging.dir)?;
        fs.rename(&staging.dir, dir).at("create", dir)?;
        fs::sync_dir(&*fs, fs::parent(dir))?;

        let home = Arc::new(Home { fs, dir: dir.to_owned() });
        let active = active.moved_to(&home);
        Ok(Self::assemble(Catalog::new(home, manifest), View::default(), active, terms, state, config))
    }

    /// Opens a log, cuts a torn tail and makes what is left durable. It reads the active segment
    /// and only the headers of the others, and needs no free space. A log that is damaged or of an
    /// unknown version is left untouched.
    ///
    /// The caller sees to it that nobody else has the log open.
    pub fn open(
        fs: Arc<dyn Fs>,
        dir: impl AsRef<Path>,
        config: LogConfig,
    ) -> Result<(Self, Recovered), StorageError> {
        let home = Arc::new(Home { fs, dir: dir.as_ref().to_owned() });
        let (fs, dir) = (&*home.fs, &home.dir);
        let manifest = Manifest::load(fs, dir)?;
        let (found, order) = State::load(fs, dir)?;
        let (listed_active, sealed) = manifest.segments.split_last().expect("a manifest lists a segment");
        let segments = sealed.iter().map(|&summary| Segment::open(&home, summary)).collect::<Result<_>>()?;

        let commit = found.hard.commit.max(manifest.checkpoint.index);
        let mark = if found.synced_segment == listed_active.id { found.synced_index } else { 0 };
        let mut terms = manifest.terms.clone();
        let tail = Tail::read(&home, *listed_active, commit.max(mark), &mut terms)?;
        let torn_bytes = tail.torn.end - tail.torn.start;

        // Nothing was changed up to here. If only the process died, the names just read may not be
        // durable yet, and must become so before anything is built on them.
        fs::sync_dir(fs, dir)?;
        fs::sync_dir(fs, fs::parent(dir))?;
        remove_unlisted_files(&home, &manifest.segments)?;
        let active = tail.repair()?;
        // Entries reach the disk before the term they came with. No vote was sent in such a term.
        let hard = match terms.last_term() {
            term if term > found.hard.term => HardState { term, vote: 0, commit },
            _ => HardState { commit, ..found.hard },
        };
        let state =
            State { hard, synced_segment: active.summary.id, synced_index: active.summary.last_index() };
        state.save(fs, dir, order)?;

        let checkpoint = manifest.checkpoint.clone();
        let view =
            View { segments, sealed: sealed.len(), last_dropped_tombstone: manifest.last_dropped_tombstone };
        let log = Self::assemble(Catalog::new(home, manifest), view, active, terms, state, config);
        let replay = log.reader().trusting(&log.active.summary);
        Ok((log, Recovered { hard_state: hard, checkpoint, torn_bytes, replay }))
    }

    fn assemble(
        catalog: Catalog,
        mut sealed: View,
        active: Writer,
        terms: Terms,
        saved: State,
        config: LogConfig,
    ) -> Self {
        sealed.segments.push(active.segment.clone());
        Self {
            catalog: Arc::new(catalog),
            reader: LogReader::new(sealed),
            config,
            terms,
            active,
            closing: Vec::new(),
            epoch: Epoch::default(),
            synced_index: saved.synced_index,
            settled_index: saved.hard.commit,
            cleaning: Weak::new(),
            hard_state: saved.hard,
            saved,
            save_mark: false,
            syncing: false,
            failed: false,
        }
    }

    /// Atomically and durably removes a log that is not open, if it exists. Its readers go on working.
    pub fn destroy(fs: &dyn Fs, dir: impl AsRef<Path>) -> Result<(), StorageError> {
        let dir = dir.as_ref();
        let doomed = fs::temporary_name(dir);
        fs.remove_dir_all(&doomed).if_found("remove", &doomed)?;
        if fs.rename(dir, &doomed).if_found("remove", dir)?.is_some() {
            fs::sync_dir(fs, fs::parent(dir))?;
            fs.remove_dir_all(&doomed).at("remove", &doomed)?;
        }
        Ok(())
    }

    /// The names of the logs in `parent`, which holds nothing else. What a crash left of a
    /// [`create`](Self::create) or a [`destroy`](Self::destroy) is removed, so neither may be running.
    pub fn list(fs: &dyn Fs, parent: impl AsRef<Path>) -> Result<Vec<String>, StorageError> {
        let parent = parent.as_ref();
        let mut names = fs.list(parent).if_found("list", parent)?.unwrap_or_default();
        for leftover in names.extract_if(.., |name| name.ends_with(fs::TEMPORARY_SUFFIX)) {
            // The rename that doomed it may not be durable yet.
            fs::sync_dir(fs, parent)?;
            let path = parent.join(leftover);
            fs.remove_dir_all(&path).at("remove", &path)?;
        }
        Ok(names)
    }
}

fn remove_unlisted_files(home: &Home, listed: &[Summary]) -> Result<()> {
    let listed: foldhash::HashSet<String> =
        listed.iter().flat_map(|segment| [segment.file_name(), segment.index_file_name()]).collect();
    for name in home.fs.list(&home.dir).at("list", &home.dir)? {
        let is_ours = [".log", ".index", fs::TEMPORARY_SUFFIX].iter().any(|suffix| name.ends_with(suffix));
        if is_ours && !listed.contains(&name) {
            home.discard(&name);
        }
    }
    Ok(())
}
