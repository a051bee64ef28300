//! Jobs as tables and as JSON.

use indicatif::HumanBytes;
use logmill_client::{
    ErrorPolicy, InputPosition, InternalTopic, JobDescription, JobState, JobSummary, StageDescription,
    StoreDescription, TaskDescription,
};
use logmill_streams::runtime::StoreKind;
use serde_json::{Value, json};

use crate::error::Result;
use crate::output::{Table, escape, list, or_dash, print, time};

pub(super) fn state(job: &JobSummary) -> &'static str {
    match job.state() {
        JobState::Running => "running",
        JobState::Paused => "paused",
        JobState::Failed => "failed",
        _ => "unknown",
    }
}

fn on_error(job: &JobSummary) -> &'static str {
    match job.on_error() {
        ErrorPolicy::Skip => "skip",
        ErrorPolicy::DeadLetter => "dead-letter",
        _ => "fail",
    }
}

pub(super) fn lag(description: &JobDescription) -> u64 {
    description.stages.iter().flat_map(|stage| &stage.tasks).map(|task| task.lag).sum()
}

fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// The stores that can be queried, without the operators' own buffers.
fn tables(job: &JobSummary) -> impl Iterator<Item = &StoreDescription> {
    job.stores.iter().filter(|store| store.kind != StoreKind::Internal.name())
}

/// What a job reads, writes and keeps.
pub(super) fn connections(job: &JobSummary) -> Table {
    let mut facts = Table::of_facts();
    facts.row(&[&"Reads:", &list(&job.inputs)]);
    facts.row(&[&"Writes:", &list(&job.outputs)]);
    for StoreDescription { name, kind, key_format, value_format, .. } in tables(job) {
        facts
            .row(&[&"Table:", &format_args!("{}/{name} ({kind}, {key_format} to {value_format})", job.name)]);
    }
    facts
}

fn summary_json(job: &JobSummary) -> Value {
    let store = |store: &StoreDescription| {
        json!({
            "name": store.name, "stage": store.stage, "kind": store.kind,
            "key_format": store.key_format, "value_format": store.value_format,
        })
    };
    json!({
        "name": job.name, "id": job.id, "state": state(job), "error": non_empty(&job.error), "kind": job.kind,
        "code": job.code, "params": job.params, "on_error": on_error(job), "inputs": job.inputs, "outputs": job.outputs,
        "stores": job.stores.iter().map(store).collect::<Value>(), "revision": job.revision,
        "submitted_at": job.submitted_at, "owner": Some(&job.owner).filter(|owner| !owner.is_empty()),
    })
}

pub(super) fn print_list(jobs: &[JobSummary], json: bool) -> Result {
    if json {
        return print(jobs.iter().map(summary_json).collect::<Value>());
    }
    let mut table = Table::new(&["JOB", "STATE", "CODE", "READS", "WRITES", "STORES"]);
    for job in jobs {
        let stores = list(tables(job).map(|store| &store.name));
        table.row(&[&job.name, &state(job), &job.code, &list(&job.inputs), &list(&job.outputs), &stores]);
    }
    print(table)
}

pub(super) fn print_description(description: &JobDescription, json: bool) -> Result {
    let job = description.job.clone().unwrap_or_default();
    if json {
        return print(description_json(&job, description));
    }
    let mut facts = connections(&job);
    facts.row(&[&"Code:", &format_args!("{} {}, revision {}", job.kind, job.code, job.revision)]);
    if !job.owner.is_empty() {
        facts.row(&[&"Owner:", &job.owner]);
    }
    facts.row(&[&"Params:", &list(job.params.iter().map(|(key, value)| format!("{key}={value}")))]);
    facts.row(&[&"On error:", &on_error(&job)]);
    for topic in &description.internal_topics {
        facts.row(&[&"Internal:", &format_args!("{} ({})", topic.name, topic.kind)]);
    }
    description.notes.iter().for_each(|note| facts.row(&[&"Note:", note]));
    let error = non_empty(&job.error).map(|error| format!(": {}", escape(error))).unwrap_or_default();
    let is = if job.state() == JobState::Failed { "has" } else { "is" };
    print(format_args!("Job {} {is} {}{error}\n\n{facts}", job.name, state(&job)))?;
    description.stages.iter().try_for_each(print_stage)
}

fn print_stage(stage: &StageDescription) -> Result {
    let mut tasks =
        Table::new(&["PARTITION", "NODE", "STATE", "LAG", "PROCESSED", "LATE", "BAD", "SIZE", "CLOCK"]);
    let mut errors = String::new();
    for task in &stage.tasks {
        let TaskDescription { partition, state, lag, processed_records, late_records, bad_records, .. } =
            task;
        let (node, size, clock) =
            (or_dash(task.node), HumanBytes(task.state_bytes), or_dash(task.clock.map(time)));
        tasks.row(&[
            partition,
            &node,
            state,
            lag,
            processed_records,
            late_records,
            bad_records,
            &size,
            &clock,
        ]);
        if let Some(error) = non_empty(&task.last_error) {
            errors += &format!("\nLast error in partition {partition}: {}", escape(error));
        }
    }
    let operators: String = stage.operators.iter().map(|operator| format!("  {operator}\n")).collect();
    let (inputs, outputs) = (list(&stage.inputs), list(&stage.outputs));
    print(format_args!("\nStage {}: {inputs} -> {outputs}\n{operators}{tasks}{errors}", stage.stage))
}

fn description_json(job: &JobSummary, description: &JobDescription) -> Value {
    let input = |input: &InputPosition| json!({ "topic": input.topic, "partition": input.partition, "offset": input.offset, "end_offset": input.end_offset });
    let task = |task: &TaskDescription| {
        json!({
            "partition": task.partition, "node": task.node, "state": task.state, "lag": task.lag, "clock": task.clock,
            "state_bytes": task.state_bytes, "processed_records": task.processed_records,
            "late_records": task.late_records, "bad_records": task.bad_records,
            "last_error": non_empty(&task.last_error), "undelivered_bytes": task.undelivered_bytes,
            "inputs": task.inputs.iter().map(input).collect::<Value>(),
        })
    };
    let stage = |stage: &StageDescription| {
        json!({
            "stage": stage.stage, "inputs": stage.inputs, "outputs": stage.outputs, "operators": stage.operators,
            "tasks": stage.tasks.iter().map(task).collect::<Value>(),
        })
    };
    let internal = |topic: &InternalTopic| json!({ "name": topic.name, "kind": topic.kind });
    let mut json = summary_json(job);
    json["lag"] = lag(description).into();
    json["notes"] = description.notes.clone().into();
    json["stages"] = description.stages.iter().map(stage).collect();
    json["internal_topics"] = description.internal_topics.iter().map(internal).collect();
    json
}
