//! Keeps what runs on this node in line with the metadata: a worker for each local changelog replica, and a
//! copy of each global table.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Tenure,
    crashes::Crashes,
    global,
    pool::{Pool, Seat},
    worker::Launch,
};
use crate::{
    cluster::{JobFailure, JobRecord, JobSource, Metadata},
    error::blocking,
    ids::{JobId, PartitionId, TopicId},
    jobs::{
        control,
        graph::Graph,
        worker::{Assignment, Code, GlobalTable},
    },
    node::NodeState,
    partition::Partition,
};

const TICK: Duration = Duration::from_millis(500);
/// A replica that should lead weighs this much more on its lane than a standby.
const LEADER_LOAD: usize = 4;
const QUARANTINED: &str = "the job is quarantined, because it killed a node twice at the same place; mend its \
                           code and run `logmill job update`, or try again with `logmill job resume`";

/// The name of a store in the database.
fn disk_name(partition: PartitionId) -> String {
    partition.to_string()
}

struct Supervisor {
    node: Arc<NodeState>,
    pool: Pool,
    /// By the changelog partition, or the partition of a global table's topic, that each follows.
    seated: BTreeMap<PartitionId, (Seat, Tenure)>,
    /// Tenures that have ended, as long as their effects may not have.
    ended: BTreeMap<PartitionId, Tenure>,
    code: BTreeMap<JobId, (JobSource, Code)>,
    /// Opened with the first job. Inside, `None` if that failed.
    crashes: Option<Option<Arc<Crashes>>>,
    /// Whether the database may hold stores that nothing here needs.
    untidy: bool,
}

/// Runs until the node stops.
pub(crate) async fn supervise(node: Arc<NodeState>) {
    let (mut versions, mut replicas) = (node.watch_metadata(), node.watch_replicas());
    let mut supervisor = Supervisor {
        pool: Pool::new(std::thread::available_parallelism().map_or(2, usize::from)),
        seated: BTreeMap::new(),
        ended: BTreeMap::new(),
        code: BTreeMap::new(),
        crashes: None,
        untidy: node.jobs.running.database.exists(),
        node: node.clone(),
    };
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    node.spawn(control::end_abandoned_drains(node.clone()));
    let mut is_stale = true;
    loop {
        if is_stale {
            let metadata = versions.borrow_and_update().clone();
            replicas.mark_unchanged();
            supervisor.reconcile(&metadata);
        }
        let has_work = supervisor.untidy || !supervisor.code.is_empty();
        is_stale = tokio::select! {
            () = node.shutdown.cancelled() => break,
            Ok(()) = versions.changed() => true,
            Ok(()) = replicas.changed() => true,
            _ = ticks.tick(), if has_work => supervisor.tick().await,
        };
    }
    node.jobs.running.workers.write().clear();
    node.jobs.running.globals.write().clear();
    let tenures = supervisor.seated.values().map(|(_, tenure)| tenure).chain(supervisor.ended.values());
    let effects = futures_util::future::join_all(tenures.map(|tenure| tenure.effects.wait()));
    // A step that is stuck in user code must not keep the node from stopping.
    drop(tokio::time::timeout(10 * TICK, effects).await);
    drop(blocking(move || node.jobs.running.database.close()).await);
}

impl Supervisor {
    fn reconcile(&mut self, metadata: &Metadata) {
        let graph = Graph::new(metadata);
        let mut wanted = BTreeSet::new();
        self.code.retain(|id, _| metadata.jobs.values().any(|job| job.id == *id));
        for job in metadata.jobs.values() {
            let code = self.code_of(job);
            for topic in job.plan.globals.iter().filter_map(|global| metadata.topics.get(&global.topic)) {
                wanted.extend(topic.partition_ids());
                self.keep_global(topic.id, topic.partition_count());
            }
            for stage in &job.plan.stages {
                let changelog =
                    metadata.topics.get(&stage.changelog).into_iter().flat_map(|topic| topic.partition_ids());
                for partition in changelog {
                    let Some(replica) = self.node.partition(partition) else { continue };
                    let Some(mut assignment) = graph.assignment(job, stage, partition.index) else {
                        continue;
                    };
                    let cache_bytes = self.node.config.state_budget_bytes as usize / 16;
                    assignment.task.cache_bytes = assignment.task.cache_bytes.min(cache_bytes);
                    let first = metadata.placement(partition).and_then(|placement| placement.nodes().next());
                    let load = if first == Some(self.node.id) { LEADER_LOAD } else { 1 };
                    wanted.insert(partition);
                    self.keep_worker(replica, (assignment, code.clone()), load);
                }
            }
        }
        let unwanted: Vec<_> =
            self.seated.keys().copied().filter(|partition| !wanted.contains(partition)).collect();
        self.untidy |= !unwanted.is_empty();
        unwanted.into_iter().for_each(|partition| self.end(partition));
        let running = &self.node.jobs.running;
        running.globals.write().retain(|&topic, _| wanted.contains(&PartitionId { topic, index: 0 }));
        running.metadata_version.send_replace(metadata.version);
    }

    fn code_of(&mut self, job: &JobRecord) -> Code {
        let crashes = self.crashes.get_or_insert_with(|| open_crashes(&self.node));
        if crashes.as_ref().is_some_and(|crashes| crashes.culprits.contains(&(job.id, job.run))) {
            return Err(QUARANTINED.to_owned());
        }
        if let Some((_, code)) = self.code.get(&job.id).filter(|(source, _)| *source == job.source) {
            return code.clone();
        }
        let missing = |error| format!("node {} cannot run it: {error}", self.node.id);
        let code = control::build(&self.node, &job.source).map_err(missing);
        self.code.insert(job.id, (job.source.clone(), code.clone()));
        code
    }

    fn keep_worker(&mut self, replica: Arc<Partition>, orders: (Assignment, Code), load: usize) {
        let (node, partition) = (self.node.clone(), replica.id);
        let running = &node.jobs.running;
        if let Some(handle) =
            running.workers.read().get(&partition).filter(|old| Arc::ptr_eq(&old.changelog, &replica))
        {
            handle.orders.send_if_modified(|old| {
                old.0 != orders.0 && {
                    *old = orders;
                    true
                }
            });
            return;
        }
        self.end(partition);
        let (tenure, may_begin) = Tenure::after(self.ended.remove(&partition), &node.shutdown);
        let (handle, launch) = Launch::new(replica, orders, tenure.clone());
        let (disk, crashes) = (running.database.disk(disk_name(partition)), self.crashes.clone().flatten());
        let on_lane = node.clone();
        let run = move || async move {
            may_begin.await;
            launch.run(on_lane, disk, crashes).await;
        };
        if self.seat(partition, tenure, load, run) {
            running.workers.write().insert(partition, handle);
        }
    }

    fn keep_global(&mut self, topic: TopicId, partitions: u32) {
        let node = self.node.clone();
        let running = &node.jobs.running;
        let partitions = (0..partitions).map(|index| PartitionId { topic, index });
        let new = || {
            let disks = partitions.clone().map(|partition| running.database.disk(disk_name(partition)));
            Arc::new(GlobalTable::new(disks.collect(), &running.budget))
        };
        let table = running.globals.write().entry(topic).or_insert_with(new).clone();
        for partition in partitions {
            if !self.seated.contains_key(&partition) {
                let (tenure, may_begin) = Tenure::after(self.ended.remove(&partition), &node.shutdown);
                let follow = global::follow(node.clone(), table.clone(), partition, tenure.clone());
                self.seat(partition, tenure, 1, move || async move {
                    may_begin.await;
                    follow.await;
                });
            }
        }
    }

    fn seat<F: Future<Output = ()> + 'static>(
        &mut self,
        partition: PartitionId,
        tenure: Tenure,
        load: usize,
        make: impl FnOnce() -> F + Send + 'static,
    ) -> bool {
        match self.pool.spawn(load, make) {
            Ok(seat) => self.seated.insert(partition, (seat, tenure)).is_none(),
            Err(error) => {
                tracing::error!("cannot start a thread for tasks: {error}");
                self.ended.insert(partition, tenure);
                false
            }
        }
    }

    fn end(&mut self, partition: PartitionId) {
        if let Some((_, tenure)) = self.seated.remove(&partition) {
            tenure.ended.cancel();
            self.ended.insert(partition, tenure);
            self.node.jobs.running.workers.write().remove(&partition);
        }
    }

    /// Does what no event calls for, and says whether something has to be started again.
    async fn tick(&mut self) -> bool {
        let node = self.node.clone();
        let (running, metadata) = (&node.jobs.running, node.metadata());
        self.ended.retain(|_, tenure| !tenure.effects.is_empty());
        if running.budget.is_tight() {
            running.nudge.send_replace(());
        }
        if self.untidy && metadata.version > 0 {
            // A replica that is still being opened has no worker yet.
            let placed = metadata
                .partitions()
                .filter(|(_, placement)| placement.all().any(|replica| replica.node() == node.id));
            let changelogs = placed.map(|(partition, _)| partition).filter(|partition| {
                metadata.topic_by_id(partition.topic).is_some_and(|topic| topic.is_internal())
            });
            let wanted: BTreeSet<_> = changelogs.chain(self.seated.keys().copied()).map(disk_name).collect();
            let database = running.database.clone();
            self.untidy =
                matches!(blocking(move || database.sweep(|name| wanted.contains(name))).await, Ok(Ok(false)));
        }
        let blocked = self.seated.iter().filter(|(_, (seat, _))| seat.is_blocked());
        let mut restarts: Vec<_> = blocked.map(|(partition, _)| *partition).collect();
        restarts.extend(
            running.workers.read().iter().filter(|(_, worker)| worker.has_ended()).map(|(id, _)| *id),
        );
        restarts.iter().for_each(|partition| self.end(*partition));
        !restarts.is_empty()
    }
}

fn open_crashes(node: &Arc<NodeState>) -> Option<Arc<Crashes>> {
    let path = node.config.data_dir.join("running-tasks");
    let crashes = Crashes::open(&path).inspect_err(|error| {
        tracing::warn!(
            "a job that kills this node will not be quarantined; cannot use {}: {error}",
            path.display()
        );
    });
    let crashes = crashes.ok()?;
    for &(job, run) in &crashes.culprits {
        control::report_failure(node, job, run, JobFailure::new(QUARANTINED.to_owned()));
    }
    Some(Arc::new(crashes))
}
