//! This node's tasks, for its metrics. Nothing here waits for a worker, which may be stuck in a job's code.

use std::ops::Range;

use logmill_proto::v1::Error;
use logmill_streams::runtime::{StagePlan, TaskStatus};

use super::{
    peer,
    worker::{Cursor, Summary},
};
use crate::{cluster::JobRecord, ids::PartitionId, node::NodeState};

pub(crate) struct TaskFigures {
    pub job: String,
    pub stage: u32,
    pub partition: u32,
    pub running: bool,
    pub state_bytes: u64,
    pub undelivered_bytes: u64,
    /// As of its last commit, like the positions.
    pub progress: TaskStatus,
    /// Its next offset in each input. None stands for the first one retained.
    pub positions: Vec<(PartitionId, Option<i64>)>,
}

/// The tasks whose changelog this node leads.
pub(crate) fn task_figures(node: &NodeState) -> Vec<TaskFigures> {
    let mut tasks = Vec::new();
    for job in node.metadata().jobs.values() {
        for stage in &job.plan.stages {
            tasks.extend((0..stage.partitions).filter_map(|partition| of_task(node, job, stage, partition)));
        }
    }
    tasks
}

fn of_task(node: &NodeState, job: &JobRecord, stage: &StagePlan, partition: u32) -> Option<TaskFigures> {
    let changelog = node.leading(job.changelog(stage, partition)?).ok()?;
    let stored = changelog.state().last_commit.as_ref().map(|last| last.summary.clone());
    let summary = stored.filter(|bytes| !bytes.is_empty()).map(Summary::read).transpose().ok()?;
    let summary = summary.filter(|summary| summary.resets == job.resets).unwrap_or_default();
    let worker = node.jobs.running.workers.read().get(&changelog.id).cloned();
    let figures = worker.map(|worker| worker.figures.lock().clone()).unwrap_or_default();
    let positions = stage.inputs.iter().filter_map(|input| {
        let id = job.partition(&input.topic, partition)?;
        Some((id, summary.position(id).or_else(|| job.start(input, partition))))
    });
    Some(TaskFigures {
        job: job.name.clone(),
        stage: stage.id.0,
        partition,
        running: figures.running,
        state_bytes: figures.state_bytes,
        undelivered_bytes: figures.undelivered_bytes,
        progress: TaskStatus::read(&summary.progress).unwrap_or_default(),
        positions: positions.collect(),
    })
}

/// The size of the stores of this node's tasks and standbys.
pub(crate) fn state_bytes(node: &NodeState) -> u64 {
    node.jobs.running.workers.read().values().map(|worker| worker.figures.lock().state_bytes).sum()
}

/// From a partition's first offset to its stable one, as its leader says. It is one attempt, with no time limit.
pub(crate) async fn offset_range(node: &NodeState, partition: PartitionId) -> Result<Range<i64>, Error> {
    let extent = peer::extent(node, partition, None).await?;
    Ok(extent.start_offset..Cursor::from(extent.end).offset)
}
