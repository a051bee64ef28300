//! For tools that read a backup, or the data directory of a stopped node. Nothing here changes a file.

use std::{
    fs::{self, File, TryLockError},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use logmill_storage::{Entry, Finding, OsFs, inspect};

pub use crate::backup::{BackupCheck, BackupError, BackupSummary};
use crate::{
    NodeError,
    cluster::Metadata,
    error::with_causes,
    ids::PartitionId,
    node::{Identity, PARTITIONS_DIR, parse_replica_dir},
    replica::EntryKind,
};

/// The logs under a path. While this lives, no node can start on them.
#[derive(Debug)]
#[non_exhaustive]
pub struct StoredLogs {
    /// In order of topic and partition.
    pub logs: Vec<StoredLog>,
    /// What is wrong with the data directory, outside those logs.
    pub problems: Vec<String>,
    _lock: Option<File>,
}

/// One replica's files, which `logmill_storage::inspect` reads.
#[derive(Debug)]
#[non_exhaustive]
pub struct StoredLog {
    /// Its directory.
    pub dir: PathBuf,
    /// Its topic and partition, if the node's copy of the metadata has them.
    pub partition: Option<(String, u32)>,
    /// Whether it is the controller's log, which holds the users' credentials.
    pub is_controller: bool,
}

impl StoredLogs {
    /// Takes a data directory, or the directory of one replica.
    pub fn find(path: &Path) -> Result<Self, NodeError> {
        let unusable = |cause: String| NodeError::DataDir { dir: path.to_owned(), cause };
        let failed = |error: std::io::Error| unusable(error.to_string());
        let real = path.canonicalize().map_err(failed)?;
        let is_data_dir = |dir: &Path| dir.join(PARTITIONS_DIR).is_dir() || dir.join("node").is_file();
        if is_data_dir(path) {
            return Self::of_node(path);
        }
        let mut names = fs::read_dir(path).map_err(failed)?.flatten().map(|entry| entry.file_name());
        if !names.any(|name| name == "manifest" || name.to_string_lossy().ends_with(".log")) {
            return Err(unusable(
                "it holds no log; give a node's --data-dir, or a folder under its partitions/".into(),
            ));
        }
        let Some(data_dir) = real
            .ancestors()
            .nth(2)
            .filter(|_| real.parent().is_some_and(|dir| dir.ends_with(PARTITIONS_DIR)))
        else {
            // A copy can have any name, so only what it holds says whether it has secrets.
            let lone =
                StoredLog { dir: path.to_owned(), partition: None, is_controller: holds_metadata(path) };
            return Ok(Self { logs: vec![lone], problems: Vec::new(), _lock: None });
        };
        let mut all = Self::of_node(data_dir)?;
        all.logs.retain(|log| log.dir == real);
        Ok(Self { problems: Vec::new(), ..all })
    }

    fn of_node(dir: &Path) -> Result<Self, NodeError> {
        let failed =
            |error: std::io::Error| NodeError::DataDir { dir: dir.to_owned(), cause: error.to_string() };
        let lock = File::open(dir).map_err(failed)?;
        lock.try_lock_shared().map_err(|error| match error {
            TryLockError::WouldBlock => NodeError::DataDir {
                dir: dir.to_owned(),
                cause: "a node is running there; stop it, or read a copy of the directory".to_owned(),
            },
            TryLockError::Error(error) => failed(error),
        })?;

        let mut found = Vec::new();
        if dir.join(PARTITIONS_DIR).exists() {
            for entry in fs::read_dir(dir.join(PARTITIONS_DIR)).map_err(failed)? {
                let entry = entry.map_err(failed)?;
                let place = parse_replica_dir(&entry.file_name().to_string_lossy());
                found.extend(place.map(|(partition, serial)| (partition, serial, entry.path())));
            }
        }
        found.sort();
        let controllers = found.iter().filter(|(partition, ..)| *partition == PartitionId::CONTROLLER);
        let metadata =
            controllers.map(|(.., dir)| read_metadata(dir)).max_by_key(|metadata| metadata.version);
        let metadata = metadata.unwrap_or_default();

        let mut problems = Vec::new();
        match Identity::read(&OsFs, dir) {
            Ok(Some(identity)) => {
                let placed = metadata.partitions().filter_map(|(partition, placement)| {
                    Some((partition, placement.replica_on(identity.node)?))
                });
                let on_this_disk =
                    metadata.nodes.get(&identity.node).is_some_and(|node| node.disk == identity.disk);
                let created = placed
                    .filter(|(_, replica)| on_this_disk && replica.serial() <= identity.created_through);
                for (partition, replica) in
                    created.chain(identity.controller.map(|replica| (PartitionId::CONTROLLER, replica)))
                {
                    if found
                        .binary_search_by_key(&(partition, replica.serial()), |(id, serial, _)| {
                            (*id, *serial)
                        })
                        .is_err()
                    {
                        let missing =
                            dir.join(PARTITIONS_DIR).join(format!("{partition}-{}", replica.serial()));
                        problems.push(format!(
                            "{}, which holds {}, is missing",
                            missing.display(),
                            metadata.describe(partition)
                        ));
                    }
                }
            }
            Ok(None) => problems.push(format!("{} is missing", dir.join("node").display())),
            Err(error) => problems.push(with_causes(&error)),
        }
        let named = |(id, _, dir): (PartitionId, u64, PathBuf)| StoredLog {
            dir,
            partition: metadata.topic_by_id(id.topic).map(|topic| (topic.name.clone(), id.index)),
            is_controller: id == PartitionId::CONTROLLER,
        };
        Ok(Self { logs: found.into_iter().map(named).collect(), problems, _lock: Some(lock) })
    }
}

/// As much of it as can be read. Damage is for the caller to report, when it reads this log like any other.
fn read_metadata(dir: &Path) -> Metadata {
    let mut metadata = Metadata::default();
    inspect(&OsFs, dir, &mut |finding| {
        if let Finding::Entry { entry, .. } = finding {
            drop(metadata.take_stored(&entry));
        }
        ControlFlow::Continue(())
    });
    metadata
}

/// Whether the log has a node, a user or the login key at any point, even one that it later deletes.
fn holds_metadata(dir: &Path) -> bool {
    let (mut metadata, mut found) = (Metadata::default(), false);
    inspect(&OsFs, dir, &mut |finding| {
        if let Finding::Entry { entry, .. } = finding {
            drop(metadata.take_stored(&entry));
            found = !metadata.nodes.is_empty() || !metadata.users.is_empty() || metadata.login_key.is_some();
        }
        if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    found
}

/// A word for what the entry is, or `None` if it is from a newer release.
pub fn entry_kind(entry: &Entry) -> Option<&'static str> {
    Some(match EntryKind::of(entry)? {
        EntryKind::NewTerm => "new-term",
        EntryKind::Membership => "membership",
        EntryKind::Records => "records",
        EntryKind::Marker => "marker",
        EntryKind::Delivery => "delivery",
        EntryKind::Changes => "changes",
        EntryKind::Outbox => "outbox",
        EntryKind::Commit => "commit",
        EntryKind::Trim => "trim",
        EntryKind::ForgetJob => "forget-job",
    })
}
