//! The file `node` in the data directory: whose disk this is, and what it has promised.
//!
//! Its version stands for the layout of the whole directory. Its body is JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
};

use logmill_storage::{Fs, StorageError, create_dir_all, read_small_file, write_small_file};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::{now_ms, random_id, replicas::PARTITIONS_DIR};
use crate::{
    NodeError,
    error::{blocking, with_causes},
    ids::{DiskId, NodeId, ReplicaId},
};

const MAGIC: &[u8; 4] = b"LMND";
const VERSION: u32 = 1;
const STATE_DIR: &str = "state";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub node: NodeId,
    pub disk: DiskId,
    pub cluster: Option<u64>,
    /// The disks that the cluster was founded on, if this is one of them.
    pub founders: BTreeMap<NodeId, DiskId>,
    /// Where the other nodes were last seen.
    pub peers: BTreeMap<NodeId, String>,
    /// This node's replica of the controller, once that has been created.
    pub controller: Option<ReplicaId>,
    /// Every other replica that is placed here, up to this serial, has been created. So one that is
    /// missing has been lost, and must not be made again under its old id.
    pub created_through: u64,
    /// Replicas that lost data, and must never run again.
    pub lost: BTreeSet<ReplicaId>,
    /// Disks that a recovery gave up for lost. If this one is among them, it never runs again.
    #[serde(default)]
    pub banned: BTreeSet<DiskId>,
}

pub(crate) struct IdentityFile(Arc<Shared>);

struct Shared {
    fs: Arc<dyn Fs>,
    dir: PathBuf,
    current: RwLock<Arc<Identity>>,
    writing: Mutex<()>,
}

fn unusable(dir: &Path, error: &dyn std::error::Error) -> NodeError {
    NodeError::DataDir { dir: dir.to_owned(), cause: with_causes(error) }
}

impl Identity {
    /// The identity in a data directory, if it has one.
    pub fn read(fs: &dyn Fs, dir: &Path) -> Result<Option<Self>, StorageError> {
        let path = dir.join("node");
        let json = read_small_file(fs, &path, MAGIC, VERSION)?;
        let unreadable =
            |error| StorageError::Io { action: "read", path, error: std::io::Error::from(error) };
        json.map(|json| serde_json::from_slice(&json).map_err(unreadable)).transpose()
    }
}

impl IdentityFile {
    /// Locks the directory, for as long as the returned file is open, and reads or makes its identity.
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, id: NodeId, has_peers: bool) -> Result<(Self, File), NodeError> {
        create_dir_all(&*fs, dir).map_err(|error| unusable(dir, &error))?;
        let lock = File::open(dir).map_err(|error| unusable(dir, &error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => NodeError::Locked(dir.to_owned()),
            TryLockError::Error(error) => unusable(dir, &error),
        })?;

        let saved = match Identity::read(&*fs, dir) {
            Err(error) if error.is_damaged() => None,
            read => read.map_err(|error| unusable(dir, &error))?,
        };
        let identity = match saved {
            Some(identity) => identity,
            None => {
                set_logs_aside(dir, has_peers)?;
                let (founders, peers, lost, banned) = Default::default();
                let disk = DiskId(random_id());
                let new = Identity {
                    node: id,
                    disk,
                    cluster: None,
                    founders,
                    peers,
                    controller: None,
                    created_through: 0,
                    lost,
                    banned,
                };
                save(&*fs, dir, &new)?;
                new
            }
        };
        if identity.node != id {
            return Err(NodeError::OtherNode { dir: dir.to_owned(), owner: identity.node, id });
        }
        if identity.banned.contains(&identity.disk) {
            return Err(NodeError::Removed(id));
        }
        let current = RwLock::new(Arc::new(identity));
        Ok((Self(Arc::new(Shared { fs, dir: dir.to_owned(), current, writing: Mutex::new(()) })), lock))
    }

    pub fn get(&self) -> Arc<Identity> {
        self.0.current.read().clone()
    }

    /// Makes a change durable, and only then visible.
    pub async fn change(&self, change: impl FnOnce(&mut Identity) + Send + 'static) -> Result<(), NodeError> {
        let shared = self.0.clone();
        let write = move || {
            let _writing = shared.writing.lock();
            let before = shared.current.read().clone();
            let mut identity = Identity::clone(&before);
            change(&mut identity);
            if identity != *before {
                save(&*shared.fs, &shared.dir, &identity)?;
                *shared.current.write() = Arc::new(identity);
            }
            Ok(())
        };
        blocking(write).await.map_err(|error| unusable(&self.0.dir, &error))?
    }
}

/// Logs without an identity may have forgotten anything, so the node starts as if on a new disk. They are
/// kept, in case they turn out to be the last copy.
fn set_logs_aside(dir: &Path, has_peers: bool) -> Result<(), NodeError> {
    let logs = dir.join(PARTITIONS_DIR);
    if !fs::read_dir(&logs).is_ok_and(|mut entries| entries.next().is_some()) {
        return Ok(());
    }
    if !has_peers {
        let cause = "it holds logs, but its file `node` is missing or damaged; restore that file, or give \
                     --peers or --join to copy everything from other nodes";
        return Err(NodeError::DataDir { dir: dir.to_owned(), cause: cause.to_owned() });
    }
    let aside = dir.join(format!("set-aside-{}", now_ms()));
    fs::create_dir(&aside).map_err(|error| unusable(dir, &error))?;
    for entry in fs::read_dir(dir).map_err(|error| unusable(dir, &error))?.flatten() {
        // Job stores go too, since they belong to those logs.
        if [PARTITIONS_DIR, STATE_DIR].iter().any(|name| entry.file_name() == *name) {
            fs::rename(entry.path(), aside.join(entry.file_name())).map_err(|error| unusable(dir, &error))?;
        }
    }
    File::open(&aside).and_then(|aside| aside.sync_all()).map_err(|error| unusable(dir, &error))?;
    tracing::error!(
        "the file `node` is missing or damaged, so this node copies everything from its peers; \
         delete {} once the cluster is healthy",
        aside.display()
    );
    Ok(())
}

fn save(fs: &dyn Fs, dir: &Path, identity: &Identity) -> Result<(), NodeError> {
    let json = serde_json::to_vec(identity).map_err(|error| unusable(dir, &error))?;
    write_small_file(fs, &dir.join("node"), MAGIC, VERSION, &json).map_err(|error| unusable(dir, &error))
}
