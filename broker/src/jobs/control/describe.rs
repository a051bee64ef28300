//! Listing and describing jobs.

use std::time::Duration;

use futures_util::future::join_all;
use logmill_proto::v1::{
    self, Error, InputPosition, InternalTopic, JobDescription, JobSummary, StageDescription,
    StoreDescription, TaskDescription,
};
use logmill_streams::runtime::{ErrorPolicy, StagePlan, StorePlan, TaskStatus};

use super::find;
use crate::{
    cluster::{JobRecord, JobSource, JobState},
    jobs::{
        peer::{self, proto::StatusResponse},
        worker::{Mode, Summary},
    },
    node::NodeState,
};

/// Long enough for an election.
const TASK_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) async fn list(node: &NodeState) -> Result<Vec<JobSummary>, Error> {
    Ok(node.sync_metadata().await?.jobs.values().map(|job| summary(job)).collect())
}

pub(super) fn summary(job: &JobRecord) -> JobSummary {
    let (state, error) = match &job.state {
        JobState::Running => (v1::JobState::Running, ""),
        JobState::Paused => (v1::JobState::Paused, ""),
        JobState::Failed(failure) => (v1::JobState::Failed, failure.message.as_str()),
    };
    let on_error = match job.on_error {
        ErrorPolicy::Skip => v1::ErrorPolicy::Skip,
        ErrorPolicy::DeadLetter => v1::ErrorPolicy::DeadLetter,
        _ => v1::ErrorPolicy::Fail,
    };
    let plan = &job.plan;
    let (kind, code, params) = match &job.source {
        JobSource::Native { topology, params } => ("native", topology.clone(), params.clone()),
        JobSource::Sql { .. } => ("sql", job.name.clone(), Default::default()),
        JobSource::Wasm { module, params } => ("wasm", format!("{module:?}"), params.clone()),
    };
    let dead_letters = (job.on_error == ErrorPolicy::DeadLetter).then(|| plan.dead_letter_topic());
    let stores = plan.stores().map(|(stage, store)| describe_store(Some(stage), store));
    JobSummary {
        name: job.name.clone(),
        id: job.id.0,
        state: state.into(),
        error: error.to_owned(),
        kind: kind.to_owned(),
        code,
        params,
        on_error: on_error.into(),
        inputs: plan.sources.keys().cloned().collect(),
        outputs: plan.output_topics().into_keys().chain(dead_letters).collect(),
        stores: stores.chain(plan.globals.iter().map(|global| describe_store(None, &global.store))).collect(),
        revision: job.revision,
        submitted_at: job.submitted_at,
        owner: job.owner.clone().unwrap_or_default(),
    }
}

pub(crate) fn describe_store(stage: Option<&StagePlan>, store: &StorePlan) -> StoreDescription {
    StoreDescription {
        name: store.name.clone(),
        stage: stage.map(|stage| stage.id.0),
        kind: store.kind.name().to_owned(),
        key_format: store.key_format.name().to_owned(),
        value_format: store.value_format.name().to_owned(),
    }
}

pub(crate) async fn describe(node: &NodeState, name: &str) -> Result<JobDescription, Error> {
    let metadata = node.sync_metadata().await?;
    let job = find(&metadata, name)?;
    let mut stages = Vec::new();
    for stage in &job.plan.stages {
        stages.push(async move {
            StageDescription {
                stage: stage.id.0,
                inputs: stage.inputs.iter().map(|input| input.topic.clone()).collect(),
                outputs: stage.outputs.iter().map(|output| output.topic.clone()).collect(),
                operators: stage.operators.clone(),
                tasks: join_all(
                    (0..stage.partitions).map(|partition| describe_task(node, job, stage, partition)),
                )
                .await,
            }
        });
    }
    let internal = |name: &str, kind: &str| InternalTopic { name: name.to_owned(), kind: kind.to_owned() };
    let changelogs = job.plan.stages.iter().map(|stage| internal(&stage.changelog, "changelog"));
    let internal_topics = changelogs
        .chain(job.plan.repartition_topics().map(|(name, _)| internal(name, "repartition")))
        .collect();
    let mut notes = job.plan.notes();
    if job.mode() == Mode::Drain {
        notes.push(
            "it reads no input just now, because an update or reset waits for it to finish what it has begun"
                .into(),
        );
    }
    Ok(JobDescription { job: Some(summary(job)), stages: join_all(stages).await, internal_topics, notes })
}

/// A task's last commit. It is empty if there is none since the job was reset.
pub(super) fn task_summary(job: &JobRecord, status: &StatusResponse) -> Result<Summary, Error> {
    let summary = (!status.summary.is_empty()).then(|| Summary::read(status.summary.clone())).transpose()?;
    Ok(summary.filter(|summary| summary.resets == job.resets).unwrap_or_default())
}

async fn describe_task(
    node: &NodeState,
    job: &JobRecord,
    stage: &StagePlan,
    partition: u32,
) -> TaskDescription {
    let unreachable = TaskDescription { partition, state: "unreachable".to_owned(), ..Default::default() };
    let Some(changelog) = job.changelog(stage, partition) else { return unreachable };
    let status = peer::persist_for(node, TASK_PATIENCE, || peer::status(node, changelog)).await;
    let (summary, status) = match status.and_then(|status| Ok((task_summary(job, &status)?, status))) {
        Ok(found) => found,
        Err(error) => return TaskDescription { last_error: error.message, ..unreachable },
    };
    let progress = TaskStatus::read(&summary.progress).unwrap_or_default();
    let mut inputs = Vec::new();
    for input in &stage.inputs {
        let Some(id) = job.partition(&input.topic, partition) else { continue };
        let extent =
            peer::persist_for(node, TASK_PATIENCE, || peer::extent(node, id, None)).await.unwrap_or_default();
        let start = || job.start(input, partition).unwrap_or(extent.start_offset);
        let offset = summary.position(id).unwrap_or_else(start);
        let end_offset = extent.end.map_or(offset, |end| end.offset.max(offset));
        inputs.push(InputPosition { topic: input.topic.clone(), partition, offset, end_offset });
    }
    let state = match job.mode() {
        _ if status.running => "running",
        Mode::Stop => "stopped",
        Mode::Run | Mode::Drain => "restoring",
    };
    TaskDescription {
        partition,
        node: Some(status.node),
        state: state.to_owned(),
        lag: inputs.iter().map(|input| input.end_offset.abs_diff(input.offset)).sum(),
        inputs,
        clock: progress.clock(),
        state_bytes: status.state_bytes,
        processed_records: progress.processed,
        late_records: progress.late,
        bad_records: progress.bad,
        last_error: if status.trouble.is_empty() {
            progress.last_error.unwrap_or_default()
        } else {
            status.trouble
        },
        undelivered_bytes: status.undelivered_bytes,
    }
}
