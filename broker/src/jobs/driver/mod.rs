//! Gives workers and global tables their threads, disks, clocks and network.

mod crashes;
pub(super) mod database;
mod global;
mod pool;
mod requests;
mod rest;
mod supervisor;
mod worker;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::database::Database;
pub(super) use self::{supervisor::supervise, worker::WorkerHandle};
use super::{
    store::{Budget, Checkpoint, DiskError},
    worker::{GlobalTable, LocalLog},
};
use crate::{
    config::NodeConfig,
    error::blocking,
    ids::{PartitionId, TopicId},
    partition::Partition,
};

/// What runs on this node, and what it shares.
pub(super) struct Running {
    pub workers: RwLock<BTreeMap<PartitionId, Arc<WorkerHandle>>>,
    pub globals: RwLock<BTreeMap<TopicId, Arc<GlobalTable>>>,
    /// Every worker has been given its assignment in this version of the metadata.
    pub metadata_version: watch::Sender<i64>,
    /// Fires when a global table has moved, or memory is short.
    pub nudge: watch::Sender<()>,
    budget: Budget,
    database: Arc<Database>,
    /// A checkpoint sorts its rows and compresses them, so only a few run at once.
    checkpoints: Semaphore,
    /// When a leader last had a turn and still had more of its store to restore.
    leader_restored_at: Mutex<Option<Instant>>,
}

impl Running {
    pub fn new(config: &NodeConfig) -> Self {
        let disk_cache_bytes = config.state_budget_bytes / 4;
        // As much again goes to the copies that checkpoints make of rows, and to tasks' operator caches.
        let row_bytes = config.state_budget_bytes / 8 * 3;
        Self {
            workers: RwLock::default(),
            globals: RwLock::default(),
            metadata_version: watch::Sender::new(0),
            nudge: watch::Sender::new(()),
            budget: Budget::new(row_bytes as usize),
            database: Database::new(config.data_dir.join("state"), disk_cache_bytes),
            checkpoints: Semaphore::new(2),
            leader_restored_at: Mutex::default(),
        }
    }

    async fn write(&self, checkpoint: Checkpoint) -> Result<(), DiskError> {
        let _turn = self.checkpoints.acquire().await;
        blocking(|| checkpoint.run()).await.map_err(|error| DiskError(error.message))?
    }
}

/// The time during which one future has a store to itself.
///
/// Its commits and checkpoints can outlast it, so they are tracked, and its successor waits for them.
#[derive(Clone)]
struct Tenure {
    ended: CancellationToken,
    effects: TaskTracker,
}

impl Tenure {
    /// A tenure, and a future that says when it may begin.
    fn after(
        previous: Option<Tenure>,
        shutdown: &CancellationToken,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let tenure = Self { ended: shutdown.child_token(), effects: TaskTracker::new() };
        tenure.effects.close();
        let waiting =
            previous.map(|previous| tenure.effects.spawn(async move { previous.effects.wait().await }));
        (tenure, async move {
            if let Some(waiting) = waiting {
                drop(waiting.await);
            }
        })
    }

    /// Covers work that may start an effect. There is none once the tenure has ended.
    fn work(&self) -> Option<impl Sized + use<>> {
        Some(self.effects.token()).filter(|_| !self.ended.is_cancelled())
    }
}

/// A replica, as workers read it. Damage that they find stops it, so that it is rebuilt.
pub(super) fn local_log(partition: &Arc<Partition>) -> LocalLog {
    let replica = partition.clone();
    LocalLog::new(partition.reader().clone(), partition.shared_state())
        .on_failure(move |error| replica.read_failed(error))
}
