//! Jobs, with their plans and tasks.

use axum::{Json, extract::Query};
use logmill_broker::Broker;
use logmill_client::Admin;
use logmill_proto::v1::{
    DescribeJobRequest, ErrorPolicy, InputPosition, JobDescription, JobState, JobSummary, ListJobsRequest,
    StageDescription, StoreDescription, TaskDescription,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FIGURES_TIMEOUT, Named, gather};
use crate::{caller::Caller, failure::Result};

#[derive(Deserialize)]
pub(crate) struct Listing {
    #[serde(default)]
    tasks: bool,
}

/// A job has no stages here if they were not asked for, or could not be had in time.
pub(crate) async fn list(caller: Caller, Query(listing): Query<Listing>) -> Result<Json<Value>> {
    let jobs = caller.broker.list_jobs(ListJobsRequest {}).await?.jobs;
    let calls: Vec<_> = jobs
        .iter()
        .filter(|_| listing.tasks)
        .map(|job| description(&caller.broker, job.name.clone()))
        .collect();
    let mut descriptions = gather(FIGURES_TIMEOUT, calls).await.into_iter();
    let stages = |found: Option<Result<JobDescription>>| found?.ok().map(|it| it.stages);
    Ok(Json(jobs.iter().map(|job| to_json(job, &stages(descriptions.next()).unwrap_or_default())).collect()))
}

pub(crate) async fn describe(caller: Caller, Query(Named { name }): Query<Named>) -> Result<Json<Value>> {
    let description = description(&caller.broker, name).await?;
    let (job, admin) = (description.job.unwrap_or_default(), caller.client().await?.admin());
    let calls: Vec<_> = job.outputs.iter().map(|topic| written(&admin, topic)).collect();
    let written = gather(FIGURES_TIMEOUT, calls).await;
    let mut json = to_json(&job, &description.stages);
    json["output_offsets"] = written.into_iter().flatten().collect();
    json["internal_topics"] = description.internal_topics.into_iter().map(|topic| topic.name).collect();
    json["notes"] = description.notes.into();
    Ok(Json(json))
}

async fn description(broker: &Broker, name: String) -> Result<JobDescription> {
    Ok(broker.describe_job(DescribeJobRequest { name }).await?)
}

/// A topic's name, and the sum of its end offsets.
async fn written(admin: &Admin, topic: &str) -> Result<Value> {
    let extents = admin.topic_offsets(topic).await?;
    Ok(json!([topic, extents.iter().map(|extent| extent.end).fold(0, i64::saturating_add)]))
}

fn to_json(job: &JobSummary, stages: &[StageDescription]) -> Value {
    let state = match job.state() {
        JobState::Running => "running",
        JobState::Paused => "paused",
        JobState::Failed => "failed",
        _ => "unknown",
    };
    let on_error = match job.on_error() {
        ErrorPolicy::Skip => "skip",
        ErrorPolicy::DeadLetter => "dead-letter",
        _ => "fail",
    };
    let store = |store: &StoreDescription| {
        json!({
            "name": store.name, "stage": store.stage, "kind": store.kind, "readable": store.kind != "internal",
            "key_format": store.key_format, "value_format": store.value_format,
        })
    };
    let stage = |stage: &StageDescription| {
        json!({
            "stage": stage.stage, "inputs": stage.inputs, "outputs": stage.outputs, "operators": stage.operators,
            "tasks": stage.tasks.iter().map(task).collect::<Value>(),
        })
    };
    let mut params = Vec::from_iter(&job.params);
    params.sort();
    // A reset starts the counters again, so the figures of each revision are kept apart.
    json!({
        "name": job.name, "id": format!("{}.{}", job.id, job.revision), "state": state, "error": job.error,
        "kind": job.kind, "code": job.code, "params": params, "on_error": on_error, "owner": job.owner,
        "inputs": job.inputs, "outputs": job.outputs, "revision": job.revision, "submitted_at": job.submitted_at,
        "stores": job.stores.iter().map(store).collect::<Value>(),
        "stages": stages.iter().map(stage).collect::<Value>(),
    })
}

fn task(task: &TaskDescription) -> Value {
    let input = |input: &InputPosition| json!({ "topic": input.topic, "offset": input.offset });
    json!({
        "partition": task.partition, "node": task.node, "state": task.state, "lag": task.lag,
        "clock": task.clock.map(|clock| clock.to_string()), "state_bytes": task.state_bytes,
        "processed_records": task.processed_records, "late_records": task.late_records,
        "bad_records": task.bad_records, "last_error": Some(&task.last_error).filter(|it| !it.is_empty()),
        "inputs": task.inputs.iter().map(input).collect::<Value>(),
    })
}
