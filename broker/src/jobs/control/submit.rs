//! Registering a job, and reading the parts of a request that updates and resets share.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::try_join_all;
use logmill_proto::v1::{
    self, Error, ErrorCode, JobSummary, Operation, StartPosition, SubmitJobRequest, job_code::Source,
    start_position::Place,
};
use logmill_streams::runtime::{ErrorPolicy, InputKind, JobCode, PartitionCounts, Plan};

use super::{PATIENCE, build, describe::summary, guarded, refused, topics};
use crate::{
    Broker,
    access::{Resource, Rights},
    cluster::{Edit, JobRecord, JobSource, JobState, Metadata, Module, check_name},
    error::{blocking, invalid, unavailable},
    ids::{JobId, TopicId},
    jobs::peer,
    node::{NodeState, now_ms},
};

/// Leaves room for what the names of a job's topics add.
const MAX_NAME_BYTES: usize = 128;
const MAX_PARAM_BYTES: usize = 64 << 10;
const MAX_JOBS: usize = 1000;

pub(crate) async fn submit(broker: &Broker, request: SubmitJobRequest) -> Result<JobSummary, Error> {
    let source = source(request.code.clone())?;
    register(broker, request, source, |_, _| Ok(())).await
}

/// Registers a job in one edit with whatever `also` changes.
pub(super) async fn register(
    broker: &Broker,
    request: SubmitJobRequest,
    source: JobSource,
    also: impl Fn(&mut Edit, &Plan) -> Result<(), Error>,
) -> Result<JobSummary, Error> {
    let (node, name) = (&*broker.node, &request.name);
    check_name("job", name)?;
    if name.len() > MAX_NAME_BYTES {
        let message = format!("the job's name has {} characters; use at most {MAX_NAME_BYTES}", name.len());
        return Err(Error::new(ErrorCode::InvalidName, message));
    }
    let on_error = policy(request.on_error)?.unwrap_or_default();
    let code = build(node, &source)?;
    let metadata = node.sync_metadata().await?;
    let plan = Arc::new(plan(broker, code, name, &metadata).await?);
    let starts = Starts::find(node, &metadata, &plan, request.start).await?;
    let job = node.update(|edit| {
        match edit.jobs.get(name) {
            Some(job) if request.request_id != 0 && job.request_id == request.request_id => {
                return Ok(job.clone());
            }
            Some(_) => {
                let message = format!(
                    "job {name:?} exists already; change it with `logmill job update`, or choose another name"
                );
                return Err(Error::new(ErrorCode::JobExists, message));
            }
            None if edit.jobs.len() >= MAX_JOBS => {
                return Err(refused(format!("a cluster runs at most {MAX_JOBS} jobs; delete one first")));
            }
            None => {}
        }
        let mut job = JobRecord {
            id: JobId(edit.new_id()),
            name: name.clone(),
            submitted_at: now_ms(),
            owner: broker.user().map(str::to_owned),
            source: source.clone(),
            on_error,
            plan: plan.clone(),
            state: JobState::Running,
            topics: BTreeMap::new(),
            starts: starts.checked(edit)?,
            revision: 1,
            run: 1,
            resets: 0,
            epoch: 0,
            skip: Vec::new(),
            skip_gaps_in_run: 0,
            drain: None,
            request_id: request.request_id,
            store_changes: Default::default(),
        };
        also(edit, &plan)?;
        topics::bind(edit, &mut job)?;
        edit.put_job(job.clone());
        Ok(Arc::new(job))
    });
    let job = job.await?;
    if job.owner.is_some() {
        // The rights on its internal topics follow from its record.
        node.spread_metadata().await;
    }
    Ok(summary(&job))
}

pub(super) fn source(code: Option<v1::JobCode>) -> Result<JobSource, Error> {
    let v1::JobCode { source, params } = code.unwrap_or_default();
    if params.iter().map(|(name, value)| name.len() + value.len() + 8).sum::<usize>() > MAX_PARAM_BYTES {
        return Err(invalid(format!(
            "the job's parameters are over {MAX_PARAM_BYTES} bytes; put large data in a topic"
        )));
    }
    match source {
        Some(Source::Native(topology)) => Ok(JobSource::Native { topology, params }),
        Some(Source::Sql(_)) => Err(invalid("SQL goes through the catalog")),
        Some(Source::Wasm(bytes)) => Ok(JobSource::Wasm { module: Module::new(bytes)?, params }),
        None => Err(invalid("the request has no code; name a topology")),
    }
}

pub(super) fn policy(number: i32) -> Result<Option<ErrorPolicy>, Error> {
    match v1::ErrorPolicy::try_from(number) {
        Ok(v1::ErrorPolicy::Unspecified) => Ok(None),
        Ok(v1::ErrorPolicy::Fail) => Ok(Some(ErrorPolicy::Fail)),
        Ok(v1::ErrorPolicy::Skip) => Ok(Some(ErrorPolicy::Skip)),
        Ok(v1::ErrorPolicy::DeadLetter) => Ok(Some(ErrorPolicy::DeadLetter)),
        _ => Err(invalid(format!("there is no error policy {number}; use fail, skip or dead-letter"))),
    }
}

/// Plans code for the topics as they are now. That runs the user's code, and may compile it first.
pub(super) async fn plan(
    broker: &Broker,
    code: Arc<dyn JobCode>,
    job: &str,
    metadata: &Arc<Metadata>,
) -> Result<Plan, Error> {
    let (job, metadata, rights) = (job.to_owned(), metadata.clone(), broker.rights().await?);
    blocking(move || plan_here(&*code, &job, &metadata, &rights)).await?
}

fn plan_here(code: &dyn JobCode, job: &str, metadata: &Metadata, rights: &Rights) -> Result<Plan, Error> {
    let mut counts = PartitionCounts::new();
    for topic in guarded(|| Ok(code.source_topics()))? {
        rights.check(Operation::Read, Resource::Topic(&topic))?;
        let count = metadata.topic(&topic)?.partition_count();
        counts.insert(topic, count);
    }
    guarded(|| code.plan(job, &counts).and_then(|plan| plan.check().map(|()| plan)))
}

/// A start position, as offsets in each input stream.
pub(super) struct Starts(Vec<(String, TopicId, Vec<i64>)>);

impl Starts {
    pub async fn find(
        node: &NodeState,
        metadata: &Metadata,
        plan: &Plan,
        start: Option<StartPosition>,
    ) -> Result<Self, Error> {
        let time = match start.and_then(|start| start.place) {
            None | Some(Place::Beginning(_)) => return Ok(Self(Vec::new())),
            Some(Place::End(_)) => None,
            Some(Place::Time(time)) => Some(time),
        };
        let offset = |partition| async move {
            let extent = peer::persist_for(node, PATIENCE, || peer::extent(node, partition, time)).await?;
            Ok::<_, Error>(extent.offset_at_time.unwrap_or(extent.end.unwrap_or_default().offset))
        };
        let mut starts = Vec::new();
        for input in plan.stages.iter().flat_map(|stage| &stage.inputs) {
            if input.kind == InputKind::Stream {
                let topic = metadata.topic(&input.topic)?;
                starts.push((
                    topic.name.clone(),
                    topic.id,
                    try_join_all(topic.partition_ids().map(offset)).await?,
                ));
            }
        }
        Ok(Self(starts))
    }

    /// The offsets by topic, unless a topic has been replaced since they were found.
    pub fn checked(&self, metadata: &Metadata) -> Result<BTreeMap<String, Vec<i64>>, Error> {
        let check = |(name, id, offsets): &(String, TopicId, Vec<i64>)| match metadata.topic_by_id(*id) {
            Some(_) => Ok((name.clone(), offsets.clone())),
            None => Err(unavailable(format!("topic {name:?} changed meanwhile; retry"))),
        };
        self.0.iter().map(check).collect()
    }
}
