//! Serialises changes to a log's manifest and state file, which come from the writer, the sync job
//! and the clean job, each on its own thread.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::error::{Result, StorageError};
use crate::format::envelope;
use crate::format::manifest::{self, Manifest};
use crate::format::state::{Order, State};
use crate::fs;
use crate::segment::{Builder, Home, Summary};
use crate::terms::Terms;

/// Counts the events that make a job's picture of the log out of date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub installs: u64,
    pub truncations: u64,
}

#[derive(Debug)]
pub(crate) struct Catalog {
    pub home: Arc<Home>,
    inner: Mutex<Inner>,
}

#[derive(Debug)]
struct Inner {
    /// What the file holds.
    manifest: Manifest,
    epoch: Epoch,
    closed: bool,
}

/// The right to change the files. It is held across disk IO.
pub(crate) struct Locked<'a> {
    home: &'a Home,
    inner: MutexGuard<'a, Inner>,
}

impl Catalog {
    pub fn new(home: Arc<Home>, manifest: Manifest) -> Self {
        Self { home, inner: Mutex::new(Inner { manifest, epoch: Epoch::default(), closed: false }) }
    }

    pub fn lock(&self) -> Result<Locked<'_>> {
        let inner = self.inner.lock();
        if inner.closed {
            return Err(StorageError::Closed { path: self.home.dir.clone() });
        }
        Ok(Locked { home: &self.home, inner })
    }

    /// Stops jobs that outlive their log from writing to what may by then be another one.
    pub fn close(&self) {
        self.inner.lock().closed = true;
    }
}

impl Locked<'_> {
    pub fn manifest(&self) -> &Manifest {
        &self.inner.manifest
    }

    pub fn epoch(&mut self) -> &mut Epoch {
        &mut self.inner.epoch
    }

    pub fn save_state(&mut self, state: State) -> Result<()> {
        state.save(&*self.home.fs, &self.home.dir, Order::Usual)
    }

    /// Durably replaces the manifest. The segments that it lists must be synced. `new_files` gives
    /// up its files as soon as they may be listed.
    pub fn replace(&mut self, manifest: Manifest, new_files: Option<&mut Builder>) -> Result<()> {
        assert!(manifest.is_consistent(), "an inconsistent manifest would lose the log: {manifest:?}");
        let (fs, path) = (&*self.home.fs, self.home.dir.join(manifest::FILE_NAME));
        // The names of new segments must reach the disk before the manifest that lists them.
        fs::sync_dir(fs, &self.home.dir)?;
        envelope::stage(fs, &path, &manifest.encode_file())?;
        new_files.into_iter().for_each(Builder::keep_files);
        envelope::publish(fs, &path).inspect_err(|_| self.inner.closed = true)?;
        self.inner.manifest = manifest;
        Ok(())
    }

    /// The manifest with `tail` in place of the segment `from_id` and all after it.
    pub fn with_tail(&self, from_id: u64, tail: &[Summary], terms: &Terms) -> Manifest {
        let mut manifest = self.manifest().clone();
        let kept = manifest.segments.iter().rposition(|segment| segment.id == from_id);
        manifest.segments.truncate(kept.expect("the tail starts at a listed segment"));
        let (active, sealed) = tail.split_last().expect("a tail ends with the active segment");
        manifest.segments.extend(sealed);
        manifest.segments.push(active.emptied());
        // A clean job may have moved the base since `terms` was copied.
        let base_index = manifest.terms.base_index();
        manifest.terms = terms.clone();
        manifest.terms.advance_base(base_index);
        manifest.terms.truncate(active.first_index);
        manifest
    }
}
