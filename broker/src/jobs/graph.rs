//! How jobs feed each other through topics, and what each task is to run given that.

use std::{collections::BTreeSet, sync::Arc};

use logmill_streams::runtime::{Destination, InputKind, InputPlan, Sender, StagePlan};

use super::worker::{Assignment, Mode};
use crate::{
    cluster::{JobRecord, JobState, Metadata},
    ids::{JobId, PartitionId},
};

/// The jobs in one version of the metadata.
pub(super) struct Graph<'a> {
    metadata: &'a Metadata,
    /// The jobs on whose clocks another job depends.
    timed: BTreeSet<&'a str>,
}

fn writes(job: &JobRecord, topic: &str) -> bool {
    job.plan.writers_of(topic).next().is_some()
}

impl JobRecord {
    /// One partition of one of the job's topics.
    pub(super) fn partition(&self, topic: &str, index: u32) -> Option<PartitionId> {
        Some(PartitionId { topic: *self.topics.get(topic)?, index })
    }

    pub(super) fn changelog(&self, stage: &StagePlan, index: u32) -> Option<PartitionId> {
        self.partition(&stage.changelog, index)
    }

    /// The changelog partition of each task of a stage.
    pub(super) fn tasks(&self, stage: &StagePlan) -> impl Iterator<Item = PartitionId> {
        (0..stage.partitions).filter_map(|index| self.changelog(stage, index))
    }

    /// Where a task starts in an input, if not at the first record retained.
    pub(super) fn start(&self, input: &InputPlan, partition: u32) -> Option<i64> {
        self.starts
            .get(&input.topic)
            .filter(|_| input.kind == InputKind::Stream)?
            .get(partition as usize)
            .copied()
    }

    pub(super) fn mode(&self) -> Mode {
        match (&self.state, self.drain) {
            (JobState::Failed(_), _) | (JobState::Paused, None) => Mode::Stop,
            (_, Some(drain)) if drain.drained_run == self.run => Mode::Stop,
            (_, Some(_)) => Mode::Drain,
            (JobState::Running, None) => Mode::Run,
        }
    }
}

impl<'a> Graph<'a> {
    pub fn new(metadata: &'a Metadata) -> Self {
        let mut graph = Self { metadata, timed: BTreeSet::new() };
        let sources =
            |job: &'a Arc<JobRecord>| job.plan.timed_sources().into_iter().map(move |topic| (job, topic));
        let mut needed: Vec<_> = metadata.jobs.values().flat_map(sources).collect();
        while let Some((reader, topic)) = needed.pop() {
            for writer in graph.writers(reader, topic) {
                if graph.timed.insert(&writer.name) {
                    needed.extend(writer.plan.sources.keys().map(|topic| (writer, topic.as_str())));
                }
            }
        }
        graph
    }

    /// The other jobs that write a topic which `reader` reads.
    fn writers(&self, reader: &JobRecord, topic: &str) -> Vec<&'a Arc<JobRecord>> {
        self.metadata.jobs.values().filter(|job| job.id != reader.id && writes(job, topic)).collect()
    }

    /// A job and all that feed it, each after those that feed it, as far as they form no cycle.
    pub fn upstream_first(&self, job: &'a Arc<JobRecord>) -> Vec<&'a Arc<JobRecord>> {
        let (mut order, mut seen, mut path) = (Vec::new(), BTreeSet::from([job.id]), vec![job]);
        while let Some(&job) = path.last() {
            let mut feeders = job.plan.sources.keys().flat_map(|topic| self.writers(job, topic));
            match feeders.find(|feeder| seen.insert(feeder.id)) {
                Some(feeder) => path.push(feeder),
                None => order.extend(path.pop()),
            }
        }
        order
    }

    /// What one task is to run.
    pub fn assignment(&self, job: &JobRecord, stage: &StagePlan, partition: u32) -> Option<Assignment> {
        let topic = |name: &str| {
            let topic = self.metadata.topic_by_id(*job.topics.get(name)?)?;
            let (partitions, config) = (topic.partition_count(), &topic.config);
            Some((
                topic.id,
                Destination {
                    partitions,
                    max_batch_bytes: config.max_message_bytes,
                    keys_required: config.compact,
                },
            ))
        };
        let mut assignment = Assignment::new(job.id, job.plan.clone(), stage.id, partition, topic)?;
        let task = &mut assignment.task;
        (task.run, task.resets, task.epoch) = (job.run, job.resets, job.epoch);
        (task.on_error, task.skip, task.skip_gaps_in_run) =
            (job.on_error, job.skip.clone(), job.skip_gaps_in_run);
        for ((_, start), input) in task.inputs.iter_mut().zip(&stage.inputs) {
            *start = job.start(input, partition);
        }
        assignment.mode = job.mode();
        assignment.timed_readers = self.timed.contains(job.name.as_str());
        if assignment.timed_readers {
            assignment.task.readers = self.readers(job, stage);
        }
        assignment.upstream = stage.inputs.iter().map(|input| self.senders(job, input)).collect();
        Some(assignment)
    }

    fn readers(&self, writer: &JobRecord, stage: &StagePlan) -> Vec<(JobId, u64)> {
        let reads =
            |job: &JobRecord| stage.outputs.iter().any(|output| job.plan.sources.contains_key(&output.topic));
        let readers = self.metadata.jobs.values().filter(|job| job.id != writer.id && reads(job));
        readers.map(|job| (job.id, job.run)).collect()
    }

    fn senders(&self, reader: &JobRecord, input: &InputPlan) -> Vec<Sender> {
        let mut senders = Vec::new();
        for job in self.writers(reader, &input.topic) {
            for stage in job.plan.writers_of(&input.topic) {
                senders.extend((0..stage.partitions).map(|partition| Sender {
                    job: job.id.0,
                    stage: stage.id,
                    partition,
                }));
            }
        }
        senders
    }
}
