//! The outside of a sandbox: job code and stage code that pass every call to a guest, and check its answers.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    serve::{Server, shorten},
    wire::{FAILED, OK, Reader, Write, call, garbage},
};
use crate::runtime::{
    Clock, EventTime, Host, InputRecord, JobCode, Outlook, OutputKind, PartitionCounts, Plan, PlanError,
    StageCode, StageError, StageId, StagePlan,
};

const MAX_PLAN_BYTES: usize = 1 << 20;
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// A task cannot commit, or give up its thread, until a flush is over.
const MAX_FLUSH_CALLS: u32 = 16;
const MAX_SAVED_BYTES: usize = 64 << 10;
/// Leaves most of a guest's memory to the job's own code.
const MAX_CACHE_BYTES: usize = 64 << 20;

/// Carries out a guest's request, and fills the buffer with the answer. After an error the guest must not go on.
pub type Serve<'a> = &'a mut dyn FnMut(&[u8], &mut Vec<u8>) -> Result<(), StageError>;

/// One isolated [`Guest`](super::Guest).
pub trait Sandbox {
    /// Has the guest answer a call, with `serve` for its requests meanwhile. The answer stays the guest's.
    fn call(&mut self, message: &[u8], serve: Serve<'_>) -> Result<&[u8], StageError>;
}

type Spawn = dyn Fn() -> Result<Box<dyn Sandbox>, StageError> + Send + Sync;

/// A job whose code runs in sandboxes: one for each task, and one for each question about its plan.
#[derive(Clone)]
pub struct SandboxedJob {
    spawn: Arc<Spawn>,
    params: Vec<(String, String)>,
}

impl std::fmt::Debug for SandboxedJob {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("SandboxedJob").field("params", &self.params).finish_non_exhaustive()
    }
}

impl SandboxedJob {
    /// The job that guests from `spawn` define with these parameters.
    pub fn new(
        spawn: impl Fn() -> Result<Box<dyn Sandbox>, StageError> + Send + Sync + 'static,
        params: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        Self { spawn: Arc::new(spawn), params: params.into_iter().collect() }
    }

    fn define(&self) -> Result<(Remote, Vec<String>), StageError> {
        let mut remote = Remote {
            sandbox: (self.spawn)()?,
            message: Vec::new(),
            outputs: 0,
            broken: false,
            flush_calls: 0,
            used_bytes: 0,
        };
        remote.message.byte(call::DEFINE).json(&self.params);
        let topics = remote.send(None, read_json)?;
        Ok((remote, topics))
    }
}

fn read_json<T: serde::de::DeserializeOwned>(answer: &mut Reader<'_>) -> Result<T, StageError> {
    if answer.0.len() > MAX_PLAN_BYTES { Err(garbage()) } else { answer.json() }
}

fn invalid(error: StageError) -> PlanError {
    PlanError::Invalid(error.to_string())
}

impl JobCode for SandboxedJob {
    /// None if the guest fails, and then [`plan`](Self::plan) says why.
    fn source_topics(&self) -> Vec<String> {
        self.define().map(|(_, topics)| topics).unwrap_or_default()
    }

    fn plan(&self, job: &str, partitions: &PartitionCounts) -> Result<Plan, PlanError> {
        let (mut remote, _) = self.define().map_err(invalid)?;
        remote.message.byte(call::PLAN).bytes(job.as_bytes()).json(partitions);
        let plan: Plan = remote.send(None, read_json).map_err(invalid)?;
        plan.check()?;
        if is_own(&plan, job, partitions) { Ok(plan) } else { Err(invalid(garbage())) }
    }

    fn stage(&self, plan: &Plan, stage: StageId) -> Result<Box<dyn StageCode>, PlanError> {
        let (mut remote, _) = self.define().map_err(invalid)?;
        remote.outputs = plan.stage(stage).ok_or(PlanError::Mismatch)?.outputs.len();
        remote.message.byte(call::STAGE).json(plan).json(&stage);
        remote.send(None, |_| Ok(())).map_err(invalid)?;
        Ok(Box::new(remote))
    }
}

/// Whether a guest's plan is for this job, and claims no topic or id that is not its own to name.
fn is_own(plan: &Plan, job: &str, partitions: &PartitionCounts) -> bool {
    let stores = plan.stores().map(|(_, store)| store).chain(plan.globals.iter().map(|global| &global.store));
    let store_ids: Vec<_> = stores.map(|store| store.id.0).collect();
    let stage_ids: Vec<_> = plan.stages.iter().map(|stage| stage.id.0).collect();
    let distinct = |ids: &[u32]| {
        ids.iter().collect::<BTreeSet<_>>().len() == ids.len() && ids.iter().all(|id| *id < plan.next_id)
    };
    let repartitions: BTreeSet<_> = plan.repartition_topics().map(|(name, _)| name).collect();
    let mut outputs = plan.stages.iter().flat_map(|stage| &stage.outputs);
    plan.job == job
        && !plan.stages.is_empty()
        && plan.next_id < u32::MAX / 2
        && distinct(&stage_ids)
        && distinct(&store_ids)
        && plan.sources.iter().all(|(topic, count)| partitions.get(topic) == Some(count))
        && plan.globals.iter().all(|global| partitions.contains_key(&global.topic))
        && plan.stages.iter().all(|stage| stage.changelog == StagePlan::changelog_name(job, stage.id))
        && repartitions.len() == plan.repartition_topics().count()
        && plan.repartition_topics().all(|(name, reader)| {
            name.starts_with(&format!("{job}-{}-", reader.id)) && name.ends_with("-repartition")
        })
        && outputs.all(|output| {
            (output.kind == OutputKind::Repartition) == repartitions.contains(output.topic.as_str())
        })
}

struct Remote {
    sandbox: Box<dyn Sandbox>,
    /// The next call.
    message: Vec<u8>,
    outputs: usize,
    /// A guest that was cut off may be in any state.
    broken: bool,
    /// How often the flush under way has yielded. Its calls share the allowance of one for what they write.
    flush_calls: u32,
    used_bytes: usize,
}

impl Remote {
    fn begin(&mut self, kind: u8, now: i64) -> &mut Vec<u8> {
        self.message.byte(kind).long(now)
    }

    fn send<T>(
        &mut self,
        host: Option<&mut dyn Host>,
        read: impl FnOnce(&mut Reader<'_>) -> Result<T, StageError>,
    ) -> Result<T, StageError> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(StageError::new("the module has failed before"));
        }
        let used_bytes = if self.flush_calls == 0 { 0 } else { self.used_bytes };
        let mut server = Server { host: host.map(|host| host as &mut dyn Host), used_bytes };
        let answer =
            self.sandbox.call(&self.message, &mut |request, answer| server.serve(request, answer))?;
        self.message.clear();
        self.used_bytes = server.used_bytes;
        let mut answer = Reader(answer);
        let value = match answer.byte()? {
            OK if answer.0.len() <= MAX_ANSWER_BYTES => read(&mut answer)?,
            FAILED => return Err(StageError::new(shorten(answer.text()?))),
            _ => return Err(garbage()),
        };
        self.broken = !answer.0.is_empty();
        if self.broken { Err(garbage()) } else { Ok(value) }
    }
}

impl StageCode for Remote {
    fn open(
        &mut self,
        host: &mut dyn Host,
        partition: u32,
        cache_bytes: usize,
        saved: &[u8],
    ) -> Result<(), StageError> {
        let limits: Vec<_> = (0..self.outputs).map_while(|output| host.limits(output)).collect();
        let message = self.begin(call::OPEN, host.now()).count(limits.len());
        for limits in limits {
            message
                .count(limits.partitions as usize)
                .count(limits.max_batch_bytes)
                .byte(limits.keys_required.into());
        }
        message.count(partition as usize).count(cache_bytes.min(MAX_CACHE_BYTES)).bytes(saved);
        self.send(Some(host), |_| Ok(()))
    }

    fn event_times(
        &mut self,
        input: usize,
        records: &[InputRecord<'_>],
    ) -> Result<Vec<EventTime>, StageError> {
        self.begin(call::EVENT_TIMES, 0).count(input).records(records);
        let time = |answer: &mut Reader<'_>| match answer.byte()? {
            0 => Ok(EventTime::At(answer.long()?)),
            1 => Ok(EventTime::Current),
            2 => Ok(EventTime::Bad(shorten(answer.text()?).to_owned())),
            _ => Err(garbage()),
        };
        self.send(None, |answer| match answer.count()? == records.len() {
            true => records.iter().map(|_| time(answer)).collect(),
            false => Err(garbage()),
        })
    }

    fn process(
        &mut self,
        host: &mut dyn Host,
        input: usize,
        records: &[InputRecord<'_>],
    ) -> Result<usize, StageError> {
        self.begin(call::PROCESS, host.now()).count(input).records(records);
        self.send(Some(host), |answer| {
            Some(answer.count()?).filter(|done| *done <= records.len()).ok_or_else(garbage)
        })
    }

    fn advance_clock(&mut self, host: &mut dyn Host, clocks: &[Clock]) -> Result<Outlook, StageError> {
        let message = self.begin(call::ADVANCE_CLOCK, host.now()).count(clocks.len());
        clocks.iter().for_each(|clock| _ = message.clock(*clock));
        self.send(Some(host), |answer| answer.outlook())
    }

    fn flush(&mut self, host: &mut dyn Host) -> Result<Outlook, StageError> {
        self.begin(call::FLUSH, host.now());
        let outlook = self.send(Some(host), |answer| answer.outlook())?;
        self.flush_calls = if outlook.unflushed_bytes == 0 { 0 } else { self.flush_calls + 1 };
        if self.flush_calls >= MAX_FLUSH_CALLS {
            return Err(StageError::new(format!(
                "the module still has unwritten state after {MAX_FLUSH_CALLS} flushes; build it again with this release"
            )));
        }
        Ok(outlook)
    }

    fn save(&mut self) -> Result<Vec<u8>, StageError> {
        self.begin(call::SAVE, 0);
        self.send(None, |answer| {
            Some(answer.bytes()?)
                .filter(|saved| saved.len() <= MAX_SAVED_BYTES)
                .map(Vec::from)
                .ok_or_else(garbage)
        })
    }

    fn close(&mut self) {
        self.begin(call::CLOSE, 0);
        // The task is over either way.
        let _ = self.send(None, |_| Ok(()));
    }
}
