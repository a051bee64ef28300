//! How this node is: free space, the scrub, and the report that the other nodes get.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use logmill_proto::v1::{Error, ErrorCode};

use super::{NodeState, clock::undoubted_ms, system_ms};
use crate::{
    error::blocking,
    ids::{NodeId, PartitionId},
    partition::Partition,
    peer::proto::Report,
};

const MEASURE_EVERY: Duration = Duration::from_millis(200);
/// A periodic scrub rests this many times as long as it works, to leave the disk to others.
const SCRUB_REST: u32 = 3;
const REPORTED_PROBLEMS: usize = 5;

#[derive(Default)]
pub(crate) struct Health {
    available_bytes: AtomicU64,
    disk_full: AtomicBool,
    verified: AtomicBool,
    stopping: AtomicBool,
}

impl Health {
    pub fn is_disk_full(&self) -> bool {
        self.disk_full.load(Relaxed)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub(super) fn begin_stopping(&self) {
        self.stopping.store(true, Relaxed);
    }
}

impl NodeState {
    pub fn report(&self) -> Report {
        Report {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            clock: system_ms(),
            cautious_clock: system_ms().min(undoubted_ms()),
            available_bytes: self.health.available_bytes.load(Relaxed),
            disk_full: self.health.is_disk_full(),
            verified: self.health.verified.load(Relaxed),
            stopping: self.health.is_stopping(),
            quiet_replicas: self.shards.quiet_replicas(),
            problems: self.replica_problems(REPORTED_PROBLEMS),
        }
    }

    /// What the clocks of the other live nodes said in their last reports.
    pub fn other_clocks(&self) -> Vec<i64> {
        let clock = |node: &NodeId| self.presence.with_report(*node, |report| report.clock);
        self.metadata().nodes.keys().filter_map(clock).collect()
    }

    /// The earliest of the live nodes' clocks, so that one which jumps ahead deletes nothing. A node that has
    /// restarted since a jump thus still heeds the others' doubt.
    pub(super) fn cautious_clock(&self) -> i64 {
        let clock = |node: &NodeId| self.presence.with_report(*node, |report| report.cautious_clock);
        self.metadata().nodes.keys().filter_map(clock).fold(undoubted_ms(), i64::min)
    }

    /// Refuses new data for a partition while any live node that holds it is nearly out of space. What is
    /// left is for elections, retention and the controller.
    pub fn check_room(&self, partition: PartitionId) -> Result<(), Error> {
        let metadata = self.metadata();
        let is_full = |node| match node == self.id {
            true => self.health.is_disk_full(),
            false => self.presence.with_report(node, |report| report.disk_full) == Some(true),
        };
        let Some(full) =
            metadata.placement(partition).and_then(|placement| placement.nodes().find(|node| is_full(*node)))
        else {
            return Ok(());
        };
        let message = format!(
            "the disk of node {full} is nearly full, so {} takes no writes; free space there, delete records or \
             shorten retention, and writes resume by themselves",
            metadata.describe(partition)
        );
        Err(Error::new(ErrorCode::DiskFull, message))
    }
}

pub(super) async fn watch_disk(node: Arc<NodeState>) {
    loop {
        let measured = node.clone();
        if let Ok(Ok(available)) =
            blocking(move || measured.fs.available_bytes(&measured.config.data_dir)).await
        {
            let log_bytes =
                || node.local_partitions().iter().map(|local| local.reader().size_bytes()).sum::<u64>();
            let full = available < node.config.min_free_bytes
                || node.config.max_log_bytes.is_some_and(|most| log_bytes() > most);
            node.health.available_bytes.store(available, Relaxed);
            match (node.health.disk_full.swap(full, Relaxed), full) {
                (false, true) => {
                    tracing::warn!("the disk is nearly full, so writes are refused until there is room")
                }
                (true, false) => tracing::info!("the disk has room again"),
                _ => {}
            }
        }
        tokio::time::sleep(MEASURE_EVERY).await;
    }
}

/// Checks every frame after a start and then periodically, so that damage is healed while the other copies are
/// still good.
pub(super) async fn scrub(node: Arc<NodeState>) {
    while !node.has_replicas_of(node.metadata().version) {
        node.presence.pause_for_news().await;
    }
    for local in node.local_partitions() {
        verify(&local).await;
    }
    node.health.verified.store(true, Relaxed);
    loop {
        tokio::time::sleep(node.config.scrub_interval).await;
        // Only ids are kept, since a replica's handle would keep a deleted log's space in use.
        let replicas: Vec<_> = node.local_partitions().iter().map(|local| local.replica).collect();
        for replica in replicas {
            let began = Instant::now();
            if let Some(local) = node.replica(replica) {
                verify(&local).await;
            }
            tokio::time::sleep(began.elapsed() * SCRUB_REST).await;
        }
    }
}

async fn verify(local: &Partition) {
    let reader = local.reader().clone();
    if let Ok(Err(error)) = blocking(move || reader.verify()).await {
        local.read_failed(error);
        // Its failure must be in the report before the report says that the scrub is done.
        let _ =
            tokio::time::timeout(Duration::from_secs(1), local.watch().wait_for(|view| view.stopped)).await;
    }
}
