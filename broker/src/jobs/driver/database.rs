//! The node's one fjall database, with a keyspace for each store that has had a checkpoint.
//!
//! It is opened when a store first needs it, and created at the first checkpoint. Checkpoints are ingested as
//! sorted tables, which is atomic and skips fjall's journal and memtables. Everything here can be rebuilt
//! from changelogs, so a database that does not open is replaced by an empty one.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{Arc, Weak},
};

use fjall::{Keyspace, KeyspaceCreateOptions, Slice, config::PartitioningPolicy};
use parking_lot::{Mutex, RwLock};

use crate::jobs::store::{Disk, DiskError, DiskRows, KeyRange};

const MAX_OPEN_FILES: usize = 256;

pub struct Database {
    path: PathBuf,
    cache_bytes: u64,
    open: Mutex<Option<fjall::Database>>,
    /// The disks that were handed out, which must not be deleted under their stores.
    disks: Mutex<Vec<Weak<KeyspaceDisk>>>,
}

impl From<fjall::Error> for DiskError {
    fn from(error: fjall::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        Self(causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

/// Damaged files make fjall panic in places.
fn guarded<T>(call: impl FnOnce() -> fjall::Result<T>) -> Result<T, DiskError> {
    let panicked = |_| DiskError("its files are damaged".into());
    Ok(catch_unwind(AssertUnwindSafe(call)).map_err(panicked)??)
}

impl Database {
    pub fn new(path: PathBuf, cache_bytes: u64) -> Arc<Self> {
        Arc::new(Self { path, cache_bytes, open: Mutex::default(), disks: Mutex::default() })
    }

    /// The disk of the store with this name.
    pub fn disk(self: &Arc<Self>, name: String) -> Arc<dyn Disk> {
        let disk = Arc::new(KeyspaceDisk { database: self.clone(), name, keyspace: RwLock::new(None) });
        let mut disks = self.disks.lock();
        disks.retain(|disk| disk.strong_count() > 0);
        disks.push(Arc::downgrade(&disk));
        disk
    }

    /// Lets go of the files, which close once no store is left.
    pub fn close(&self) {
        *self.open.lock() = None;
    }

    /// Whether it is on disk.
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Deletes the stores that are not wanted, and says whether that was all: one that is in use stays.
    pub fn sweep(&self, is_wanted: impl Fn(&str) -> bool) -> Result<bool, DiskError> {
        let names = self.existing()?.map(|database| database.list_keyspace_names()).unwrap_or_default();
        let mut complete = true;
        for name in names.iter().filter(|name| !is_wanted(name)) {
            let disks = self.disks.lock();
            if disks.iter().filter_map(Weak::upgrade).any(|disk| *disk.name == **name) {
                complete = false;
            } else {
                self.delete(name)?;
            }
        }
        Ok(complete)
    }

    fn delete(&self, name: &str) -> Result<(), DiskError> {
        let Some(database) = self.existing()?.filter(|database| database.keyspace_exists(name)) else {
            return Ok(());
        };
        guarded(|| database.delete_keyspace(database.keyspace(name, options)?))
    }

    fn existing(&self) -> Result<Option<fjall::Database>, DiskError> {
        self.exists().then(|| self.open_or_create()).transpose()
    }

    fn open_or_create(&self) -> Result<fjall::Database, DiskError> {
        let mut open = self.open.lock();
        if let Some(database) = &*open {
            return Ok(database.clone());
        }
        let attempt = || {
            let builder = fjall::Database::builder(&self.path).cache_size(self.cache_bytes);
            builder.worker_threads(1).max_cached_files(Some(MAX_OPEN_FILES)).open()
        };
        let path = self.path.display();
        let database = match catch_unwind(AssertUnwindSafe(attempt)) {
            Ok(Ok(database)) => database,
            Ok(Err(fjall::Error::Locked)) => return Err(DiskError(format!("{path} is still in use"))),
            Ok(Err(fjall::Error::InvalidVersion(Some(version)))) => {
                return Err(DiskError(format!(
                    "{path} has format {version}, which this release cannot read; delete it, and the stores \
                     are rebuilt from their changelogs"
                )));
            }
            Ok(Err(_)) | Err(_) => {
                tracing::warn!("cannot open {path}; rebuilding the stores from their changelogs");
                fs::remove_dir_all(&self.path).map_err(fjall::Error::from)?;
                guarded(attempt)?
            }
        };
        Ok(open.insert(database).clone())
    }
}

/// Whole filters and indexes of large tables would not fit the cache, and be read again for each lookup.
fn options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .filter_block_partitioning_policy(PartitioningPolicy::all(true))
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
}

struct KeyspaceDisk {
    database: Arc<Database>,
    name: String,
    keyspace: RwLock<Option<Keyspace>>,
}

impl KeyspaceDisk {
    fn existing(&self) -> Result<Option<Keyspace>, DiskError> {
        if let Some(keyspace) = &*self.keyspace.read() {
            return Ok(Some(keyspace.clone()));
        }
        let exists = self.database.existing()?.is_some_and(|database| database.keyspace_exists(&self.name));
        exists.then(|| self.open_or_create()).transpose()
    }

    fn open_or_create(&self) -> Result<Keyspace, DiskError> {
        let database = self.database.open_or_create()?;
        let keyspace = guarded(|| database.keyspace(&self.name, options))?;
        *self.keyspace.write() = Some(keyspace.clone());
        Ok(keyspace)
    }
}

impl Disk for KeyspaceDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>, DiskError> {
        self.existing()?.map_or(Ok(None), |keyspace| guarded(|| keyspace.get(key)))
    }

    fn range(&self, range: KeyRange<'_>) -> DiskRows<'static> {
        let mut rows = match self.existing() {
            Ok(Some(keyspace)) if !range.is_empty() => keyspace.range::<&[u8], _>(range.bounds()),
            Ok(_) => return Box::new(std::iter::empty()),
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let reverse = range.reverse;
        Box::new(std::iter::from_fn(move || {
            let next = || {
                if reverse { rows.next_back() } else { rows.next() }.map(|row| row.into_inner()).transpose()
            };
            guarded(next).transpose()
        }))
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (Slice, Option<Slice>)>) -> Result<(), DiskError> {
        let keyspace = self.open_or_create()?;
        guarded(|| {
            let mut ingestion = keyspace.start_ingestion()?;
            for (key, value) in changes {
                match value {
                    Some(value) => ingestion.write(key, value)?,
                    None => ingestion.write_tombstone(key)?,
                }
            }
            ingestion.finish()
        })
    }

    fn clear(&self) -> Result<(), DiskError> {
        *self.keyspace.write() = None;
        self.database.delete(&self.name)
    }

    fn bytes(&self) -> u64 {
        self.keyspace.read().as_ref().map_or(0, Keyspace::disk_space)
    }
}
