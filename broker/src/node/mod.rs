//! A running node: what its parts share, and the background work that keeps it in step with the cluster.

mod clock;
mod health;
mod identity;
mod janitor;
mod joining;
mod lifecycle;
mod replicas;

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use logmill_storage::Fs;
use tokio::sync::{Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[cfg(feature = "sim")]
pub use self::janitor::{compaction_verdict, retained_from};
pub use self::lifecycle::{Listeners, Node};
pub(crate) use self::{
    clock::{compare_clocks, now_ms, system_ms},
    identity::Identity,
    replicas::{PARTITIONS_DIR, parse_replica_dir},
};
use self::{health::Health, identity::IdentityFile, replicas::Replicas};
use crate::{
    NodeConfig, NodeError,
    cluster::{Metadata, NodeRecord},
    coordinator::Coordinated,
    ids::{DiskId, NodeId},
    jobs::Jobs,
    partition::Shards,
    peer::{Links, Presence, Throttle},
};

/// The most bytes of clients' batches that wait for replication at once. Further ones are not read.
pub(crate) const MAX_UNACKNOWLEDGED_BYTES: usize = 64 << 20;

pub(crate) struct NodeState {
    pub id: NodeId,
    pub disk: DiskId,
    pub config: NodeConfig,
    /// How this node describes itself to the controller.
    pub record: NodeRecord,
    pub fs: Arc<dyn Fs>,
    pub identity: IdentityFile,
    pub shards: Shards,
    pub links: Links,
    pub presence: Presence,
    pub throttle: Throttle,
    pub health: Health,
    pub coordinated: Coordinated,
    pub jobs: Jobs,
    pub access: crate::access::Access,
    pub transport: crate::transport::Transport,
    pub metrics: crate::metrics::Metrics,
    pub unacknowledged: Arc<Semaphore>,
    /// This node's edits of the metadata go one at a time, since they would only conflict.
    pub edit_turn: tokio::sync::Mutex<()>,
    /// Cancelled once leadership has been handed over and the node is about to close.
    pub shutdown: CancellationToken,
    /// Stopping waits for these.
    pub tasks: TaskTracker,
    replicas: Replicas,
    metadata: watch::Sender<Arc<Metadata>>,
    fatal: watch::Sender<Option<NodeError>>,
}

impl NodeState {
    /// This node's copy, which may be a moment behind. It is empty until the node has joined.
    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub fn watch_metadata(&self) -> watch::Receiver<Arc<Metadata>> {
        self.metadata.subscribe()
    }

    pub fn publish(&self, metadata: Metadata) {
        if metadata.version > self.metadata().version {
            self.metadata.send_replace(Arc::new(metadata));
        }
    }

    pub fn cluster_id(&self) -> Option<u64> {
        self.identity.get().cluster
    }

    /// Runs a task until it ends or the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.shutdown.clone().run_until_cancelled_owned(task));
    }

    /// Reports that the node cannot go on. Whoever started it stops it.
    pub fn fail(&self, error: NodeError) {
        self.fatal.send_modify(|first| *first = first.take().or(Some(error)));
    }
}

/// A positive 63-bit number, seeded by the operating system.
pub(crate) fn random_id() -> u64 {
    (RandomState::new().hash_one(0) >> 1).max(1)
}
