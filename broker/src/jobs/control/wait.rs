//! Waiting for a job to catch up: each stage in turn, after the stages that feed it.

use futures_util::future::try_join_all;
use logmill_proto::v1::{Error, ErrorCode, Operation};
use logmill_streams::runtime::{InputKind, Plan, StagePlan};

use super::{find, refused};
use crate::{
    Broker,
    access::{Resource, Rights},
    cluster::{JobRecord, JobState},
    jobs::{graph::Graph, peer, worker::Mode},
    node::NodeState,
};

pub(crate) async fn wait(broker: &Broker, name: &str) -> Result<(), Error> {
    let (node, rights) = (&*broker.node, broker.rights().await?);
    let mut metadata = node.sync_metadata().await?;
    'jobs: loop {
        let jobs = Graph::new(&metadata).upstream_first(find(&metadata, name)?);
        jobs.iter().rev().try_for_each(|job| check_runs(job, name, &rights))?;
        for job in jobs {
            // During an update or reset there is nothing to wait for but its end.
            let caught_up = match job.mode() {
                Mode::Run => catch_up(node, job).await?,
                _ => changed(node, job).await,
            };
            if caught_up == Outcome::JobChanged {
                metadata = node.metadata();
                continue 'jobs;
            }
        }
        return Ok(());
    }
}

fn check_runs(job: &JobRecord, awaited: &str, rights: &Rights) -> Result<(), Error> {
    let name = &job.name;
    // A job's error can quote its records.
    if job.state != JobState::Running && !rights.allows(Operation::Describe, Resource::Job(name)) {
        return Err(refused(format!("a job that feeds job {awaited} is not running; ask an administrator")));
    }
    let which = if name == awaited {
        format!("job {name}")
    } else {
        format!("job {name}, which feeds job {awaited},")
    };
    match &job.state {
        JobState::Running => Ok(()),
        JobState::Paused => {
            Err(refused(format!("{which} is paused; start it with `logmill job resume {name}`")))
        }
        JobState::Failed(failure) => {
            Err(Error::new(ErrorCode::JobFailed, format!("{which} has failed: {}", failure.message)))
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    CaughtUp,
    /// It was deleted, or its tasks were told something new.
    JobChanged,
}

/// Waits until a job's tasks have done all that their mode asks of them, and delivered the results.
pub(super) async fn catch_up(node: &NodeState, job: &JobRecord) -> Result<Outcome, Error> {
    let version = node.metadata().version;
    let levels = levels(&job.plan);
    let cycles = job
        .plan
        .stages
        .iter()
        .flat_map(|stage| &stage.inputs)
        .filter(|input| input.kind == InputKind::Feedback);
    // With input that keeps coming a cycle never rests, but one record goes round each only so often.
    let most_passes = match job.mode() {
        Mode::Run => 1 + 2 * cycles.count(),
        Mode::Drain => usize::MAX,
        Mode::Stop => 1,
    };
    let passes = async {
        let mut previous = Vec::new();
        for _ in 0..most_passes {
            let mut outputs = Vec::new();
            for level in &levels {
                let tasks: Vec<_> = level.iter().flat_map(|stage| job.tasks(stage)).collect();
                let task = |task| peer::persist(node, move || peer::catch_up(node, task, version));
                outputs.extend(try_join_all(tasks.into_iter().map(task)).await?);
            }
            if std::mem::replace(&mut previous, outputs) == previous {
                break;
            }
        }
        // A task that has heard of a failure or a pause counts as caught up, and this node may not have heard.
        node.sync_metadata().await?;
        Ok(if has_changed(node, job) { Outcome::JobChanged } else { Outcome::CaughtUp })
    };
    tokio::select! {
        outcome = changed(node, job) => Ok(outcome),
        outcome = passes => outcome,
    }
}

fn has_changed(node: &NodeState, job: &JobRecord) -> bool {
    let orders = |job: &JobRecord| {
        let drain = job.drain.map(|drain| drain.request_id);
        (job.id, job.run, std::mem::discriminant(&job.state), drain)
    };
    node.metadata().jobs.get(&job.name).is_none_or(|now| orders(now) != orders(job))
}

async fn changed(node: &NodeState, job: &JobRecord) -> Outcome {
    let mut versions = node.watch_metadata();
    while !has_changed(node, job) && versions.changed().await.is_ok() {}
    Outcome::JobChanged
}

/// The stages in groups, each fed only by earlier groups, feedback aside.
fn levels(plan: &Plan) -> Vec<Vec<&StagePlan>> {
    let (mut levels, mut left) = (Vec::new(), plan.stages.iter().collect::<Vec<_>>());
    while !left.is_empty() {
        let is_free = |stage: &&StagePlan| {
            let inputs = stage.inputs.iter().filter(|input| input.kind != InputKind::Feedback);
            let mut writers = inputs.flat_map(|input| plan.writers_of(&input.topic));
            writers.all(|writer| writer.id == stage.id || left.iter().all(|other| other.id != writer.id))
        };
        let (mut level, mut rest): (Vec<_>, Vec<_>) = left.iter().copied().partition(is_free);
        if level.is_empty() {
            // A cycle through a user's topic has to start somewhere.
            level.push(rest.remove(0));
        }
        levels.push(level);
        left = rest;
    }
    levels
}
