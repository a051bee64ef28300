//! Where the effects of stage code go: the store, the outputs and the error policy.

use std::sync::Arc;

use bytes::Bytes;
use logmill_record::{Header, Headers};

use super::note::Report;
use super::outlet::Outlet;
use super::progress::Counters;
use super::{Culprit, Output, TaskError, TaskSetup};
use crate::runtime::{
    Clock, EmitError, ErrorPolicy, Host, InputRecord, MAX_KEY_BYTES, OutputRecord, Plan, PlanError, Rejected,
    StageError, StagePlan, Store, StoreError, StoreId, Visit,
};

const MAX_REASON_BYTES: usize = 1000;
const SHOWN_KEY_BYTES: usize = 100;

/// What a task has done since its last commit.
#[derive(Debug)]
pub(super) struct Effects {
    pub outlets: Vec<Outlet>,
    pub output_clocks: Vec<Clock>,
    pub counters: Counters,
    pub partition: u32,
    plan: Arc<Plan>,
    stores: Vec<StoreId>,
    dead_letters: Option<Outlet>,
    on_error: ErrorPolicy,
    skip: Vec<Culprit>,
    store_bytes: usize,
    /// The error behind a [`StageError`] that the host gave out, which stage code cannot hide or change.
    failure: Option<TaskError>,
}

impl Effects {
    pub fn new(setup: &TaskSetup, stage: &StagePlan, counters: Counters) -> Result<Self, PlanError> {
        let outlet = |topic: &str| match setup.destinations.get(topic) {
            Some(&to) if to.partitions > 0 => Ok(Outlet::new(topic, to, setup.partition, stage.partitions)),
            _ => Err(PlanError::Invalid(format!(
                "the job writes topic {topic:?}, which does not exist; create it"
            ))),
        };
        let dead_letters = setup.on_error == ErrorPolicy::DeadLetter;
        Ok(Self {
            outlets: stage.outputs.iter().map(|output| outlet(&output.topic)).collect::<Result<_, _>>()?,
            output_clocks: vec![Clock::START; stage.outputs.len()],
            counters,
            partition: setup.partition,
            plan: setup.plan.clone(),
            stores: stage.stores.iter().map(|store| store.id).collect(),
            dead_letters: dead_letters.then(|| outlet(&setup.plan.dead_letter_topic())).transpose()?,
            on_error: setup.on_error,
            skip: setup.skip.clone(),
            store_bytes: 0,
            failure: None,
        })
    }

    /// The size of the next commit so far.
    pub fn bytes(&self) -> usize {
        self.store_bytes + self.outlets.iter().chain(&self.dead_letters).map(Outlet::bytes).sum::<usize>()
    }

    /// Ends a commit whose other outlets have been closed.
    pub fn commit(&mut self, outputs: &mut Vec<Output>) {
        if let Some(outlet) = &mut self.dead_letters {
            outlet.commit(Report::START, |_| false, outputs);
        }
        self.store_bytes = 0;
    }

    /// Runs stage code with a host.
    pub fn call<T>(
        &mut self,
        store: &mut dyn Store,
        now: i64,
        input: Option<(&str, &[InputRecord<'_>])>,
        code: impl FnOnce(&mut dyn Host) -> Result<T, StageError>,
    ) -> Result<T, TaskError> {
        let result = code(&mut TaskHost { effects: self, store, now, input });
        self.failure.take().map_or(result.map_err(TaskError::Stage), Err)
    }

    pub fn culprit(&self, topic: &str, offset: i64) -> Culprit {
        Culprit::Record { topic: topic.to_owned(), partition: self.partition, offset }
    }

    /// Fails the task, unless it has been told to skip this culprit.
    pub fn refuse(&mut self, culprit: Culprit, reason: &str) -> Result<(), TaskError> {
        if !self.skip.contains(&culprit) {
            return Err(TaskError::BadRecord { culprit, reason: shorten(reason).to_owned() });
        }
        self.count_bad(&culprit, reason);
        Ok(())
    }

    /// Applies the error policy.
    pub fn reject(
        &mut self,
        culprit: Culprit,
        record: &InputRecord<'_>,
        reason: &str,
    ) -> Result<(), TaskError> {
        if self.on_error == ErrorPolicy::Fail {
            return self.refuse(culprit, reason);
        }
        self.count_bad(&culprit, reason);
        let Some(outlet) = &mut self.dead_letters else { return Ok(()) };
        let header =
            |name: &str, value: &dyn ToString| Header::new(format!("logmill.{name}"), value.to_string());
        let mut place = vec![header("reason", &shorten(reason))];
        match &culprit {
            Culprit::Record { topic, partition, offset } => {
                place.extend([
                    header("topic", topic),
                    header("partition", partition),
                    header("offset", offset),
                ]);
            }
            Culprit::Row { operator, .. } => place.push(header("operator", operator)),
        }
        let headers = [record.headers.to_vec(), place.clone()].concat();
        let letter = OutputRecord {
            timestamp: record.timestamp,
            stamp: record.timestamp,
            key: record.key,
            value: record.value,
            headers: headers.as_slice().into(),
            partition_by: None,
            keep_partition: false,
        };
        if outlet.push(&letter).is_ok() {
            return Ok(());
        }
        // The place still leads to the original.
        place.push(header("omitted", &"key, value and headers"));
        let bare =
            OutputRecord { key: Some(&[]), value: Some(&[]), headers: place.as_slice().into(), ..letter };
        outlet.push(&bare).map_err(|refusal| TaskError::BadRecord {
            culprit,
            reason: format!("{}; and its dead letter cannot be written: {refusal}", shorten(reason)),
        })
    }

    fn count_bad(&mut self, culprit: &Culprit, reason: &str) {
        self.counters.bad += 1;
        self.counters.last_error = format!("skipped {culprit}: {}", shorten(reason));
    }
}

fn shorten(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]
}

struct TaskHost<'a, 'r> {
    effects: &'a mut Effects,
    store: &'a mut dyn Store,
    now: i64,
    input: Option<(&'a str, &'a [InputRecord<'r>])>,
}

impl TaskHost<'_, '_> {
    fn fail(&mut self, error: TaskError) -> StageError {
        let passed_on = StageError::new(&error);
        self.effects.failure.get_or_insert(error);
        passed_on
    }

    #[inline]
    fn with_store<T>(
        &mut self,
        id: Option<StoreId>,
        action: impl FnOnce(&mut dyn Store, StoreId) -> Result<T, StoreError>,
    ) -> Result<T, StageError> {
        let id = id.ok_or_else(|| not_planned("a store"))?;
        action(self.store, id).map_err(|error| self.fail(error.into()))
    }

    #[inline]
    fn own(&self, store: usize) -> Option<StoreId> {
        self.effects.stores.get(store).copied()
    }
}

#[cold]
fn not_planned(what: &str) -> StageError {
    StageError::new(format!("the job's code names {what} that is not in its plan"))
}

impl Host for TaskHost<'_, '_> {
    fn now(&self) -> i64 {
        self.now
    }

    fn limits(&self, output: usize) -> Option<super::Destination> {
        self.effects.outlets.get(output).map(|outlet| outlet.destination)
    }

    fn get(&mut self, store: usize, key: &[u8]) -> Result<Option<Bytes>, StageError> {
        if key.len() > MAX_KEY_BYTES {
            return Ok(None);
        }
        self.with_store(self.own(store), |store, id| store.get(id, key))
    }

    fn get_global(&mut self, table: usize, key: &[u8]) -> Result<Option<Bytes>, StageError> {
        let id = self.effects.plan.globals.get(table).map(|global| global.store.id);
        self.with_store(id, |store, id| store.get(id, key))
    }

    fn range(
        &mut self,
        store: usize,
        from: &[u8],
        to: Option<&[u8]>,
        visit: Visit<'_>,
    ) -> Result<(), StageError> {
        // No key is longer than the limit, so the rest of a bound changes nothing.
        let from = &from[..from.len().min(MAX_KEY_BYTES + 1)];
        let to = to.map(|to| &to[..to.len().min(MAX_KEY_BYTES + 1)]);
        if to.is_some_and(|to| to <= from) {
            return Ok(());
        }
        self.with_store(self.own(store), |store, id| store.range(id, from, to, visit))
    }

    fn put(&mut self, store: usize, key: &[u8], value: &[u8]) -> Result<(), StageError> {
        if key.len() > MAX_KEY_BYTES {
            return Err(StageError::new(format!(
                "a store key of {} bytes is over {MAX_KEY_BYTES}",
                key.len()
            )));
        }
        self.effects.store_bytes += key.len() + value.len() + 8;
        self.with_store(self.own(store), |store, id| store.put(id, key, value))
    }

    fn delete(&mut self, store: usize, key: &[u8]) -> Result<(), StageError> {
        if key.len() > MAX_KEY_BYTES {
            return Ok(());
        }
        self.effects.store_bytes += key.len() + 8;
        self.with_store(self.own(store), |store, id| store.delete(id, key))
    }

    fn emit(&mut self, output: usize, record: &OutputRecord<'_>) -> Result<(), EmitError> {
        let outlet = self.effects.outlets.get_mut(output);
        outlet
            .ok_or_else(|| EmitError::Fatal(not_planned("an output")))?
            .push(record)
            .map_err(EmitError::Refused)
    }

    fn set_clock(&mut self, output: usize, clock: Clock) -> Result<(), StageError> {
        *self.effects.output_clocks.get_mut(output).ok_or_else(|| not_planned("an output"))? = clock;
        Ok(())
    }

    fn reject(&mut self, what: Rejected<'_>, reason: &str) -> Result<(), StageError> {
        let (culprit, record) = match what {
            Rejected::Input(index) => {
                let found = self.input.and_then(|(topic, records)| Some((topic, *records.get(index)?)));
                let (topic, record) = found.ok_or_else(|| not_planned("a record"))?;
                (self.effects.culprit(topic, record.offset), record)
            }
            Rejected::Row { operator, timestamp, key, value } => {
                let shown = key.map_or(&[][..], |key| &key[..key.len().min(SHOWN_KEY_BYTES)]);
                let culprit = Culprit::Row {
                    operator: shorten(operator).to_owned(),
                    key: shown.escape_ascii().to_string(),
                };
                let (stamp, clock, headers) = (timestamp, timestamp, Headers::NONE);
                (culprit, InputRecord { offset: -1, timestamp, stamp, clock, key, value, headers })
            }
        };
        self.effects.reject(culprit, &record, reason).map_err(|error| self.fail(error))
    }

    fn count_late(&mut self, records: u64) {
        self.effects.counters.late = self.effects.counters.late.saturating_add(records);
    }
}
