//! A job on the simulated cluster: its topics, its tasks, and the checks that hold for any job.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use logmill_broker::sim::{
    DeliveryOrigin, JobId, PartitionId, TopicId,
    jobs::{Assignment, KeyRange, Mode, Summary, read_change_key},
};
use logmill_record::Record;
use logmill_streams::runtime::{Destination, JobCode};

use crate::{
    clients::{Answer, Generator},
    controller::Cleanup,
    node::Address,
    report::{Invariant, Path, require},
    updates::Orders,
    world::World,
};

pub const INPUT: &str = "input";
/// The second input of a join.
pub const RIGHT: &str = "right";
pub const OUTPUT: &str = "output";
pub const PARTITIONS: u32 = 2;

/// Works out, in the plainest way, what a job's output may be.
pub trait Reference {
    /// Takes a record that has been committed to an input. The inputs' partitions are the first groups.
    fn input(&mut self, group: usize, record: &Record);
    /// Takes a record that has been committed to the output, or says why it cannot be right.
    fn output(&mut self, record: &Record) -> Result<(), String>;
    /// Something that the output still lacks.
    fn missing(&self) -> Option<String>;
}

pub struct Job {
    /// Oldest first.
    pub orders: Vec<Orders>,
    input_groups: usize,
    /// By the group of their changelog.
    pub tasks: BTreeMap<usize, Assignment>,
    /// A topic's id is the group of its first partition.
    topics: BTreeMap<String, (TopicId, Destination)>,
    /// The memory of each store. With little, stores keep writing checkpoints.
    pub store_memory: usize,
    pub lane_latency: u64,
    /// The chance that a worker's thread stalls just before it proposes a commit.
    pub commit_stall: f32,
    reference: Box<dyn Reference>,
    /// Reported last, so that a run shows what harm an unfenced commit does.
    unfenced_commit: Option<String>,
}

impl Job {
    pub fn group_of(&self, partition: PartitionId) -> usize {
        partition.topic.0 as usize + partition.index as usize
    }

    /// The inputs of the task whose changelog this group is, each with its own group.
    pub fn inputs_of(&self, changelog: usize) -> impl Iterator<Item = (PartitionId, usize)> {
        let inputs = self.tasks.get(&changelog).into_iter().flat_map(|assignment| &assignment.task.inputs);
        inputs.map(|(partition, _)| (*partition, self.group_of(*partition)))
    }

    fn is_in(&self, topic: &str, group: usize) -> bool {
        let (id, destination) = self.topics[topic];
        (id.0..id.0 + u64::from(destination.partitions)).contains(&(group as u64))
    }
}

impl World {
    /// Sets up a job that writes `OUTPUT`, with a producer for each input partition.
    pub fn add_job(
        &mut self,
        code: Arc<dyn JobCode>,
        inputs: &[(&str, Cleanup, Generator)],
        reference: Box<dyn Reference>,
    ) {
        let sources = inputs.iter().map(|(name, ..)| (name.to_string(), PARTITIONS));
        let plan = Arc::new(code.plan("job", &sources.collect()).unwrap());
        let mut topics = BTreeMap::new();
        let mut add_topic = |world: &mut Self, name: &str, partitions, cleanup| {
            let first = world.groups.len();
            (0..partitions).for_each(|_| _ = world.add_group(cleanup));
            let destination =
                Destination { partitions, max_batch_bytes: 400, keys_required: cleanup == Cleanup::Compact };
            topics.insert(name.to_owned(), (TopicId(first as u64), destination));
            first..world.groups.len()
        };
        for &(name, cleanup, generate) in inputs {
            for group in add_topic(self, name, PARTITIONS, cleanup) {
                self.add_producer(group, self.clients.job_period.unwrap_or(100), generate);
                self.add_reader(group);
            }
        }
        add_topic(self, OUTPUT, 1, Cleanup::Compact);
        for (name, stage) in plan.repartition_topics() {
            add_topic(self, name, stage.partitions, Cleanup::Trim);
        }
        let changelogs: Vec<_> = plan
            .stages
            .iter()
            .map(|stage| add_topic(self, &stage.changelog, stage.partitions, Cleanup::Compact))
            .collect();

        let mut tasks = BTreeMap::new();
        for (stage, groups) in plan.stages.iter().zip(changelogs) {
            for (partition, group) in (0..).zip(groups) {
                let topic = |name: &str| topics.get(name).copied();
                let mut assignment =
                    Assignment::new(JobId(1), plan.clone(), stage.id, partition, topic).unwrap();
                assignment.task.cache_bytes = [300, 1 << 20][self.rng.usize(..2)];
                tasks.insert(group, assignment);
            }
        }
        let commit_stall = [0.0, 0.005, 0.02][self.rng.usize(..3)];
        // A stalled commit takes seconds to do its harm, and a crash would end it first.
        if commit_stall > 0.01 {
            self.climate.calm_down();
        }
        self.job = Some(Job {
            orders: vec![Orders { run: 1, mode: Mode::Run, code }],
            input_groups: inputs.len() * PARTITIONS as usize,
            tasks,
            topics,
            store_memory: [0, 3000, 1 << 20][self.rng.usize(..3)],
            lane_latency: [2, 40][self.rng.usize(..2)],
            commit_stall,
            reference,
            unfenced_commit: None,
        });
    }

    /// Gives the reference an entry that has just been committed.
    pub fn check_committed_output(&mut self, group: usize, index: u64) {
        let Some(job) = &mut self.job else { return };
        let (entry, records) = &self.groups[group].history.entries[&index];
        if group < job.input_groups {
            records.iter().for_each(|record| job.reference.input(group, record));
        } else if job.is_in(OUTPUT, group) {
            for record in records {
                let verdict = job.reference.output(record);
                require!(
                    verdict.is_ok(),
                    Invariant::ExactlyOnce,
                    "{verdict:?}, from {:?}",
                    DeliveryOrigin::of(entry)
                );
            }
        }
    }

    /// The first offset of a replica that the job has not read, as far as the replica's own node knows.
    pub fn first_unread_offset(&self, input: Address) -> i64 {
        let Some(job) = &self.job else { return i64::MAX };
        let position = |changelog: usize, partition| {
            let state = self.local(input.node(), changelog)?.replica.state().read();
            Summary::read(state.last_commit.as_ref()?.summary.clone()).unwrap().position(partition)
        };
        let positions = job.tasks.keys().flat_map(|&changelog| {
            let read = job.inputs_of(changelog).filter(|(_, group)| *group == input.group);
            read.map(move |(partition, _)| position(changelog, partition).unwrap_or(0))
        });
        positions.min().unwrap_or(i64::MAX)
    }

    pub fn check_fencing(&mut self, address: Address, started_in: u64, outcome: &Answer) {
        let Ok(appended) = outcome else {
            let leads_again = self
                .hosted(address)
                .map(|hosted| hosted.replica.view())
                .is_some_and(|view| view.leading && view.term > started_in);
            return self.coverage.reach_if(leads_again, Path::StaleCommitRefused);
        };
        let term = self.groups[address.group].history.entries[&appended.index].0.header.term;
        if let Some(job) = self.job.as_mut().filter(|_| term != started_in) {
            job.unfenced_commit =
                Some(format!("{address} took a commit from term {started_in} in term {term}"));
        }
    }

    pub fn check_all_commits_were_fenced(&self) {
        let unfenced = self.job.as_ref().and_then(|job| job.unfenced_commit.as_ref());
        require!(unfenced.is_none(), Invariant::Fencing, "{unfenced:?}");
    }

    /// Checks that a worker's store is exactly its changelog, as far as it has read.
    pub fn audit_store(&mut self, address: Address) {
        let Some(lane) = self.lane(address) else { return };
        let ids: Vec<_> = lane.worker.assignment().task.stage().stores.iter().map(|store| store.id).collect();
        let index = lane.worker.standby().cursor().index;
        let Some(store) = lane.worker.standby().store_mut() else { return };
        let mut found = BTreeMap::new();
        for id in ids {
            let rows = store.range(id, KeyRange::ALL).map(Result::unwrap);
            found.extend(rows.map(|(key, value)| ((id, key.to_vec()), Bytes::copy_from_slice(&value))));
        }
        let changes = self.groups[address.group].history.table_through(index);
        let locate = |key: &Bytes| read_change_key(key).map(|(id, key)| (id, key.to_vec())).unwrap();
        let wanted: BTreeMap<_, _> =
            changes.iter().map(|(key, value)| (locate(key), value.clone())).collect();
        require!(
            found == wanted,
            Invariant::Table,
            "at {index}, the store of {address} has {found:?}, and not {wanted:?}"
        );
    }

    pub fn unfinished_job(&self) -> Option<String> {
        let job = self.job.as_ref()?;
        let is_updating = job.orders.last().is_some_and(|orders| orders.mode != Mode::Run);
        is_updating.then(|| "an update has not ended".to_owned()).or_else(|| job.reference.missing())
    }
}
