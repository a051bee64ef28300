//! Makes the replicas on this node those that the metadata places here.
//!
//! | Placed here | On disk                   | Action                                                     |
//! |-------------|---------------------------|------------------------------------------------------------|
//! | yes         | yes                       | Run it                                                     |
//! | yes         | never created             | Create it, record that, and run it                         |
//! | yes         | staged by a restore       | Move it into place, record that, and run it                |
//! | yes         | missing or damaged        | Ask for a successor under a new id; keep what is there     |
//! | no longer   | yes                       | Close and delete it                                        |
//! | not yet     | yes                       | Wait: this node's metadata is older than its disk          |

mod held;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use logmill_storage::{Log, LogConfig, StorageError};
use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;
use tokio::sync::{Notify, watch};

use super::{NodeState, random_id};
use crate::{
    NodeError, backup,
    cluster::{Metadata, Placement, TopicConfig, TopicKind},
    error::{blocking, with_causes},
    ids::{PartitionId, ReplicaId, TopicId},
    partition::Partition,
    replica::{Failure, Recovery, Target},
};

pub(crate) const PARTITIONS_DIR: &str = "partitions";
const PARALLEL_DISK_JOBS: usize = 8;
const RETRY_EVERY: Duration = Duration::from_secs(1);
const REOPEN_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Replicas {
    running: RwLock<Running>,
    failed: Mutex<BTreeMap<ReplicaId, (PartitionId, Failure, Instant)>>,
    controller: Mutex<Option<ReplicaId>>,
    changed: watch::Sender<()>,
    /// The version of the metadata that the replicas last matched in full.
    matched: watch::Sender<i64>,
    wake: Notify,
    /// Held while replicas are opened or removed.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Running {
    by_id: HashMap<ReplicaId, Arc<Partition>>,
    /// Oldest first. There are two only while a replica hands over to its successor on the same node.
    by_partition: HashMap<PartitionId, Vec<Arc<Partition>>>,
}

/// A replica that should be running here.
#[derive(Clone)]
struct Wanted {
    partition: PartitionId,
    settings: (Target, LogConfig),
    founders: Vec<ReplicaId>,
    /// The restore whose log it starts from, if it is a founder.
    restored: Option<u64>,
    ready: bool,
    retiring: bool,
}

impl Replicas {
    pub fn wanted_controller(&self) -> Option<ReplicaId> {
        *self.controller.lock()
    }
}

impl NodeState {
    /// The running replica of this partition, if the node has one.
    pub fn partition(&self, id: PartitionId) -> Option<Arc<Partition>> {
        let running = self.replicas.running.read();
        match running.by_partition.get(&id)?.as_slice() {
            [only] => Some(only.clone()),
            several => {
                several.iter().max_by_key(|local| (local.view().leading, local.view().applied_index)).cloned()
            }
        }
    }

    /// Every running replica of this partition.
    pub fn replicas_of(&self, id: PartitionId) -> Vec<Arc<Partition>> {
        self.replicas.running.read().by_partition.get(&id).cloned().unwrap_or_default()
    }

    pub fn replica(&self, id: ReplicaId) -> Option<Arc<Partition>> {
        self.replicas.running.read().by_id.get(&id).cloned()
    }

    pub fn local_partitions(&self) -> Vec<Arc<Partition>> {
        self.replicas.running.read().by_id.values().cloned().collect()
    }

    /// Changes whenever a replica starts or stops here.
    pub fn watch_replicas(&self) -> watch::Receiver<()> {
        self.replicas.changed.subscribe()
    }

    /// Whether every replica of this version of the metadata has been started, or has failed.
    pub fn has_replicas_of(&self, version: i64) -> bool {
        *self.replicas.matched.borrow() >= version.max(1)
    }

    pub fn replica_dir(&self, partition: PartitionId, replica: ReplicaId) -> PathBuf {
        self.config.data_dir.join(PARTITIONS_DIR).join(format!("{partition}-{}", replica.serial()))
    }

    pub fn replica_failed(&self, partition: PartitionId, replica: ReplicaId, failure: Failure) {
        tracing::error!("this node's replica of {} stopped: {failure}", self.metadata().describe(partition));
        if let Failure::Newer(_) = failure {
            self.fail(NodeError::DataDir { dir: self.config.data_dir.clone(), cause: failure.to_string() });
        }
        self.replicas.failed.lock().insert(replica, (partition, failure, Instant::now()));
        self.unregister(replica);
        self.replicas.wake.notify_one();
    }

    /// What is wrong with replicas here, for people.
    pub(super) fn replica_problems(&self, most: usize) -> Vec<String> {
        let metadata = self.metadata();
        let describe = |(partition, failure, _): &(PartitionId, Failure, Instant)| {
            format!("its replica of {} stopped: {failure}", metadata.describe(*partition))
        };
        self.replicas.failed.lock().values().take(most).map(describe).collect()
    }

    pub(super) fn want_controller(&self, replica: Option<ReplicaId>) {
        if std::mem::replace(&mut *self.replicas.controller.lock(), replica) != replica {
            self.replicas.wake.notify_one();
        }
    }

    pub(super) fn lost_controller(&self) -> Option<ReplicaId> {
        let lost =
            |id: &ReplicaId| matches!(self.replicas.failed.lock().get(id), Some((_, Failure::Lost(_), _)));
        self.replicas.wanted_controller().filter(lost)
    }

    /// Counts an unreadable replica as lost if it can be spared. A fault that hits several nodes at once, as of
    /// shared storage, may pass, so there it is only opened again.
    fn give_up_unreadable(&self, metadata: &Metadata) {
        let is_well =
            |node| self.presence.with_report(node, |report| report.problems.is_empty()) == Some(true);
        // The placement is only a target: its replicas may still be empty, and need this one to fill them.
        let can_spare = |partition, replica| {
            let placement = metadata.placement(partition);
            placement.is_some_and(|placement| placement.nodes().all(|node| node == self.id || is_well(node)))
                && self.presence.claim(partition).is_some_and(|(_, claim)| claim.can_spare(replica))
        };
        let failed = self.replicas.failed.lock().clone();
        for (replica, (partition, failure, at)) in failed {
            // By then the others' reports show what struck them at the same time.
            if let Failure::Unreadable(cause) = failure
                && at.elapsed() > RETRY_EVERY
                && can_spare(partition, replica)
                && let Some((_, failure, _)) = self.replicas.failed.lock().get_mut(&replica)
            {
                *failure = Failure::Lost(cause);
                self.replicas.wake.notify_one();
            }
        }
    }

    fn unregister(&self, replica: ReplicaId) -> Option<Arc<Partition>> {
        let mut running = self.replicas.running.write();
        let local = running.by_id.remove(&replica)?;
        let mut others = running.by_partition.remove(&local.id).unwrap_or_default();
        others.retain(|other| other.replica != replica);
        if !others.is_empty() {
            running.by_partition.insert(local.id, others);
        }
        self.replicas.changed.send_replace(());
        Some(local)
    }
}

/// The partition and the replica's serial in a name that [`NodeState::replica_dir`] gave.
pub(crate) fn parse_replica_dir(name: &str) -> Option<(PartitionId, u64)> {
    let [topic, index, serial] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    Some((
        PartitionId { topic: TopicId(topic.parse().ok()?), index: index.parse().ok()? },
        serial.parse().ok()?,
    ))
}

/// Waits out a lack of descriptors. Any other error ends the node.
async fn list_replica_dirs(node: &NodeState) -> Option<Vec<String>> {
    loop {
        let (fs, dir) = (node.fs.clone(), node.config.data_dir.join(PARTITIONS_DIR));
        match blocking(move || Log::list(&*fs, dir)).await.ok()? {
            Ok(names) => return Some(names),
            Err(StorageError::Io { error, .. })
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) =>
            {
                tracing::warn!("cannot list this node's logs yet: {error}; raise the limit on open files");
                tokio::time::sleep(RETRY_EVERY).await;
            }
            Err(error) => {
                node.fail(NodeError::DataDir {
                    dir: node.config.data_dir.clone(),
                    cause: with_causes(&error),
                });
                return None;
            }
        }
    }
}

pub(super) async fn run(node: Arc<NodeState>) {
    backup::await_good_standing(&node).await;
    let Some(names) = list_replica_dirs(&node).await else { return };
    let parse = |name: &String| {
        parse_replica_dir(name).map(|(partition, serial)| (ReplicaId::new(node.id, serial), partition))
    };
    let mut keeper = Keeper {
        node: node.clone(),
        on_disk: names.iter().filter_map(parse).collect(),
        settings: HashMap::default(),
    };
    let (mut versions, mut tidied) = (node.watch_metadata(), None);
    loop {
        let metadata = versions.borrow_and_update().clone();
        let turn = node.replicas.turn.lock().await;
        let outcome = keeper.reconcile(&metadata).await;
        match &outcome {
            Ok(()) => drop(node.replicas.matched.send_replace(metadata.version)),
            Err(error) => tracing::warn!("{error}"),
        }
        drop(turn);
        // A restore that comes and goes between two rounds has still given out ids.
        let restores = Some((metadata.cluster.restoring, metadata.cluster.last_id));
        if outcome.is_ok() && std::mem::replace(&mut tidied, restores) != restores {
            let own = node.clone();
            drop(blocking(move || backup::remove_leftovers(&*own.fs, &own.config.data_dir, &metadata)).await);
        }
        let unfinished = outcome.is_err() || !node.replicas.failed.lock().is_empty();
        tokio::select! {
            _ = versions.changed() => {}
            () = node.replicas.wake.notified() => {}
            () = tokio::time::sleep(RETRY_EVERY), if unfinished => {}
        }
    }
}

/// Asks the controller for successors to lost replicas that have a peer to copy from.
pub(super) async fn heal(node: Arc<NodeState>) {
    loop {
        tokio::time::sleep(RETRY_EVERY / 4).await;
        backup::end_overtaken_restore(&node).await;
        let metadata = node.metadata();
        node.give_up_unreadable(&metadata);
        let can_heal =
            |(replica, (partition, failure, _)): (&ReplicaId, &(PartitionId, Failure, Instant))| {
                let placement =
                    metadata.placement(*partition).filter(|_| *partition != PartitionId::CONTROLLER)?;
                let heals = matches!(failure, Failure::Lost(_))
                    && placement.replicas.contains(replica)
                    && placement.all().count() > 1;
                heals.then_some((*partition, *replica))
            };
        let lost: Vec<_> = node.replicas.failed.lock().iter().filter_map(can_heal).collect();
        if lost.is_empty() {
            continue;
        }
        let replaced = node.update(|edit| {
            lost.iter().for_each(|(partition, replica)| edit.replace_replica(*partition, *replica));
            Ok(())
        });
        if let Err(error) = replaced.await {
            tracing::warn!("cannot replace lost replicas yet: {error}");
        }
    }
}

struct Keeper {
    node: Arc<NodeState>,
    on_disk: BTreeMap<ReplicaId, PartitionId>,
    /// What each running replica was last told.
    settings: HashMap<ReplicaId, (Target, LogConfig)>,
}

impl Keeper {
    async fn reconcile(&mut self, metadata: &Metadata) -> Result<(), NodeError> {
        let wanted = self.wanted(metadata);
        self.remove_unwanted(metadata, &wanted).await;
        let remembered = self.remember_lost(metadata).await;

        let (node, identity) = (self.node.clone(), self.node.identity.get());
        let on_this_disk = metadata.nodes.get(&node.id).is_some_and(|record| record.disk == node.disk);
        let (mut existing, mut new) = (Vec::new(), Vec::new());
        for (id, replica) in wanted {
            if let Some(local) = node.replica(id) {
                self.configure(&local, replica.settings);
                continue;
            }
            // A full disk is no reason to wait: only a running replica can free its space.
            let waits = |(_, failure, at): &(_, Failure, Instant)| {
                !matches!(failure, Failure::Io(_) | Failure::Unreadable(_)) || at.elapsed() < REOPEN_AFTER
            };
            if node.replicas.failed.lock().get(&id).is_some_and(waits) {
                continue;
            }
            let is_controller = replica.partition == PartitionId::CONTROLLER;
            let was_created = match is_controller {
                true => identity.controller.is_some_and(|known| id.serial() <= known.serial()),
                false => id.serial() <= identity.created_through,
            };
            let lost = |why: &str| node.replica_failed(replica.partition, id, Failure::Lost(why.to_owned()));
            match (was_created, self.on_disk.contains_key(&id)) {
                (true, true) if identity.lost.contains(&id) => {
                    lost("it lost data before the node was restarted")
                }
                (true, true) => existing.push((id, replica)),
                _ if replica.retiring || !is_controller && !on_this_disk => {}
                (true, false) => lost("its directory is missing"),
                (false, _) => new.push((id, replica)),
            }
        }
        self.open(existing).await;
        self.create(new, metadata.cluster.last_id, on_this_disk).await.and(remembered)
    }

    fn wanted(&self, metadata: &Metadata) -> BTreeMap<ReplicaId, Wanted> {
        let mut wanted = BTreeMap::new();
        let controller_config = TopicConfig::controller();
        let mut add = |id, partition: PartitionId, placement: &Placement| {
            let topic = metadata.topic_by_id(partition.topic);
            let config = topic.map_or(&controller_config, |topic| &topic.config).log_config();
            let replica = Wanted {
                partition,
                settings: (placement.target(partition), config),
                founders: placement.founders.clone(),
                restored: placement.restored.filter(|_| placement.founders.contains(&id)),
                ready: topic.is_none_or(|topic| topic.kind != TopicKind::Changelog),
                retiring: placement.retiring.contains(&id),
            };
            wanted.insert(id, replica);
        };
        for (partition, placement) in metadata.partitions() {
            placement
                .all()
                .filter(|id| id.node() == self.node.id)
                .for_each(|id| add(id, partition, placement));
        }
        // The controller's replica runs before there is any metadata to say so.
        if let Some(id) = self.node.replicas.wanted_controller() {
            let founding = Placement::founding(&self.node.identity.get().founders);
            let current = if metadata.version > 0 { &metadata.cluster.controller } else { &founding };
            let placement = Placement { founders: founding.founders.clone(), ..current.clone() };
            let earlier = placement.retiring.iter().filter(|old| self.on_disk.contains_key(old));
            earlier.chain([&id]).for_each(|id| add(*id, PartitionId::CONTROLLER, &placement));
        }
        wanted
    }

    fn configure(&mut self, local: &Partition, settings: (Target, LogConfig)) {
        if self.settings.insert(local.replica, settings.clone()).as_ref() != Some(&settings) {
            local.with_replica(move |replica| {
                replica.set_target(settings.0);
                replica.set_log_config(settings.1);
            });
        }
    }

    async fn remove_unwanted(&mut self, metadata: &Metadata, wanted: &BTreeMap<ReplicaId, Wanted>) {
        let node = &self.node;
        let dropped = |id: &ReplicaId, partition: &PartitionId| {
            let placed = metadata
                .placement(*partition)
                .is_some_and(|placement| placement.all().any(|placed| placed == *id));
            id.serial() <= metadata.cluster.last_id && !wanted.contains_key(id) && !placed
        };
        node.replicas.failed.lock().retain(|id, (partition, ..)| !dropped(id, partition));
        let removals =
            self.on_disk.extract_if(.., |id, partition| dropped(id, partition)).map(|(id, partition)| {
                let (local, fs, dir) =
                    (node.unregister(id), node.fs.clone(), node.replica_dir(partition, id));
                self.settings.remove(&id);
                async move {
                    if let Some(local) = local {
                        local.close().await;
                    }
                    if let Ok(Err(error)) = blocking(move || Log::destroy(&*fs, dir)).await {
                        tracing::warn!("{}", with_causes(&error));
                    }
                }
            });
        stream::iter(removals.collect::<Vec<_>>()).buffer_unordered(PARALLEL_DISK_JOBS).count().await;
    }

    /// After a failed sync the log can look whole until the page cache is gone, so the verdict is saved.
    /// An only copy is not marked: there is nothing better, and a restart can try it again.
    async fn remember_lost(&self, metadata: &Metadata) -> Result<(), NodeError> {
        let has_peers =
            |partition| metadata.placement(partition).is_some_and(|placement| placement.all().count() > 1);
        let marked = |(id, (partition, failure, _)): (&ReplicaId, &(PartitionId, Failure, Instant))| {
            (matches!(failure, Failure::Lost(_)) && has_peers(*partition)).then_some(*id)
        };
        let before = self.node.identity.get();
        let mut lost: BTreeSet<_> = self.node.replicas.failed.lock().iter().filter_map(marked).collect();
        lost.extend(&before.lost);
        lost.retain(|id| self.on_disk.contains_key(id));
        if lost == before.lost {
            Ok(())
        } else {
            self.node.identity.change(|identity| identity.lost = lost).await
        }
    }

    async fn open(&mut self, replicas: Vec<(ReplicaId, Wanted)>) {
        let mut opened = recover(&self.node, replicas, false);
        while let Some((id, replica, recovery)) = opened.next().await {
            self.start(id, replica, recovery);
        }
    }

    /// A new replica runs only once the identity file says that it exists.
    async fn create(
        &mut self,
        replicas: Vec<(ReplicaId, Wanted)>,
        last_id: u64,
        on_this_disk: bool,
    ) -> Result<(), NodeError> {
        if replicas.is_empty() {
            return Ok(());
        }
        self.on_disk.extend(replicas.iter().map(|(id, replica)| (*id, replica.partition)));
        let created: Vec<_> = recover(&self.node, replicas, true).collect().await;
        if let Some(failure) = created.iter().find_map(|(_, _, recovery)| recovery.as_ref().err()) {
            let cause = format!("a new replica cannot be created: {failure}");
            return Err(NodeError::DataDir { dir: self.node.config.data_dir.clone(), cause });
        }
        let controller = created
            .iter()
            .find(|(_, replica, _)| replica.partition == PartitionId::CONTROLLER)
            .map(|(id, ..)| *id);
        let created_through = if on_this_disk { last_id } else { 0 };
        let record = self.node.identity.change(move |identity| {
            identity.controller = controller.or(identity.controller);
            identity.created_through = identity.created_through.max(created_through);
        });
        record.await?;
        created.into_iter().for_each(|(id, replica, recovery)| self.start(id, replica, recovery));
        Ok(())
    }

    fn start(&mut self, id: ReplicaId, wanted: Wanted, recovery: Result<Recovery, Failure>) {
        let node = &self.node;
        let mut replica = match recovery
            .and_then(|log| log.start(id, wanted.settings.0.clone(), wanted.ready, random_id()))
        {
            Ok(replica) => replica,
            Err(failure) => return node.replica_failed(wanted.partition, id, failure),
        };
        if node.health.is_stopping() {
            replica.retire();
        }
        node.replicas.failed.lock().remove(&id);
        self.settings.insert(id, wanted.settings);
        // Under the lock, so that a failure at once finds it registered.
        let mut running = node.replicas.running.write();
        let local = Arc::new(node.shards.add(wanted.partition, id, replica));
        running.by_id.insert(id, local.clone());
        running.by_partition.entry(wanted.partition).or_default().push(local);
        node.replicas.changed.send_replace(());
    }
}

/// Opens logs, or creates them over whatever an earlier try left.
fn recover(
    node: &Arc<NodeState>,
    replicas: Vec<(ReplicaId, Wanted)>,
    create: bool,
) -> stream::BoxStream<'static, (ReplicaId, Wanted, Result<Recovery, Failure>)> {
    let node = node.clone();
    let one = move |(id, replica): (ReplicaId, Wanted)| {
        let (fs, dir) = (node.fs.clone(), node.replica_dir(replica.partition, id));
        let (config, mut founders) = (replica.settings.1, replica.founders.clone());
        let (node, restored) = (node.clone(), replica.restored.map(|restore| (restore, replica.partition)));
        let recovery = blocking(move || {
            if !create {
                return Recovery::open(fs, &dir, config);
            }
            if let Some(restored) = restored {
                match backup::adopt(&node, restored, &founders, &dir) {
                    Ok(true) => return Recovery::open(fs, &dir, config),
                    Ok(false) | Err(Failure::Lost(_)) => {}
                    Err(failure) => return Err(failure),
                }
                // As a founder it would pass for a whole copy of an empty partition.
                tracing::error!(
                    "the restored log for {} is gone, so it is copied from another node",
                    dir.display()
                );
                founders.clear();
            }
            Log::destroy(&*fs, &dir)?;
            Recovery::create(fs, &dir, config, id, &founders)
        });
        async move { (id, replica, recovery.await.unwrap_or_else(|error| Err(Failure::Io(error.message)))) }
    };
    stream::iter(replicas).map(one).buffer_unordered(PARALLEL_DISK_JOBS).boxed()
}
