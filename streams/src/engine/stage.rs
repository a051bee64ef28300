//! The native [`StageCode`]: it feeds records to the operators, and moves the clock through them.

use std::collections::BTreeMap;

use super::context::Common;
use super::{Cx, Done, Fault, Meta, Shared, catch};
use crate::Place;
use crate::codec::{self, Malformed, Reader};
use crate::runtime::{Clock, EventTime, Host, InputRecord, Outlook, Rejected, StageCode, StageError};

const SAVED_VERSION: u8 = 1;

/// How many items of work one call does before it yields.
const WORK_PER_CALL: usize = 4096;

/// An operator that holds something back or acts on time.
pub(crate) trait Operator {
    /// Does what `clock` and the wall clock have made due, until it [must yield](Cx::must_yield). What is left
    /// must be found again in its stores after a restart. With `flush`, it also writes out and sends on all
    /// that it holds only in memory.
    ///
    /// This is called once before any record comes, and the clock never goes back, even over a restart.
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced>;

    fn close(&mut self) {}
}

/// Where an operator stands after [`Operator::advance`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Advanced {
    /// Nothing that it sends from now on has an earlier stamp.
    pub time: i64,
    /// The event time at which it must see the clock before any later record.
    pub alarm: i64,
    pub outlook: Outlook,
}

impl Advanced {
    pub fn to(time: i64) -> Self {
        Self { time, alarm: i64::MAX, outlook: Outlook::default() }
    }

    pub fn unflushed(mut self, bytes: usize) -> Self {
        self.outlook.unflushed_bytes = self.outlook.unflushed_bytes.saturating_add(bytes);
        self
    }

    pub fn busy(mut self, busy: bool) -> Self {
        self.outlook.busy |= busy;
        self
    }

    pub fn waking_at(mut self, time: Option<i64>) -> Self {
        self.outlook.wake_at = self.outlook.wake_at.into_iter().chain(time).min();
        self
    }

    pub fn no_later_than(mut self, time: i64) -> Self {
        self.time = self.time.min(time);
        self
    }
}

/// Turns the records of one input into typed ones, and pushes them on.
pub(crate) trait Intake {
    fn event_time(&mut self, record: &InputRecord<'_>) -> Done<EventTime>;

    fn take(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, record: &InputRecord<'_>) -> Done;
}

/// One node of the stage, as the clock sees it.
pub(super) struct Step {
    pub source: ClockSource,
    /// The name under which its clock is saved.
    pub name: Option<String>,
    pub operator: Option<Shared<dyn Operator>>,
    pub reached: i64,
    pub passed_on: Clock,
}

pub(super) enum ClockSource {
    Input(usize),
    Steps(Vec<usize>),
}

pub(super) struct Stage {
    pub intakes: Vec<(String, Box<dyn Intake>)>,
    /// From upstream to downstream.
    pub steps: Vec<Step>,
    /// For each output, the steps that write it.
    pub writers: Vec<Vec<usize>>,
    pub caches: usize,
    pub clocks: Vec<Clock>,
    pub partition: u32,
    pub common: Common,
}

impl Stage {
    /// Moves the clocks until nothing is due or the call has done enough.
    fn advance(&mut self, host: &mut dyn Host) -> Result<Outlook, StageError> {
        let mut work = 0;
        loop {
            let outlook = self.pass(host, false, &mut work)?;
            if !outlook.busy || work >= WORK_PER_CALL {
                return Ok(outlook);
            }
        }
    }

    fn pass(&mut self, host: &mut dyn Host, flush: bool, work: &mut usize) -> Result<Outlook, StageError> {
        let mut total = Advanced::to(0);
        self.common.put_off = false;
        for index in 0..self.steps.len() {
            let mut clock = match &self.steps[index].source {
                ClockSource::Input(input) => self.clocks[*input],
                ClockSource::Steps(parents) => slowest(&self.steps, parents),
            };
            let step = &mut self.steps[index];
            step.reached = step.reached.max(clock.time);
            clock.time = step.reached;
            if let Some(operator) = &step.operator {
                self.common.work = 0;
                let cx = &mut Cx { host, common: &mut self.common };
                let Advanced { time, alarm, outlook } =
                    catch(|| operator.borrow_mut().advance(cx, clock, flush)).map_err(fatal)?;
                *work += self.common.work + 1;
                total =
                    total.busy(outlook.busy).unflushed(outlook.unflushed_bytes).waking_at(outlook.wake_at);
                total.alarm = total.alarm.min(alarm);
                clock = Clock { time, idle: clock.idle && !outlook.busy && outlook.unflushed_bytes == 0 };
            }
            step.passed_on = clock;
        }
        self.common.alarm = total.alarm;
        for (output, writers) in self.writers.iter().enumerate() {
            host.set_clock(output, slowest(&self.steps, writers))?;
        }
        Ok(total.outlook)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), Malformed> {
        let mut reader = Reader(saved);
        if !reader.is_empty() && reader.byte()? != SAVED_VERSION {
            return Err(Malformed);
        }
        let mut clocks = BTreeMap::new();
        while !reader.is_empty() {
            clocks.insert(reader.text()?, reader.signed()?);
        }
        for step in &mut self.steps {
            step.reached =
                step.name.as_deref().and_then(|name| clocks.get(name)).map_or(i64::MIN, |&time| time);
        }
        Ok(())
    }
}

/// The slowest clock that is not idle, or the fastest if all are.
fn slowest(steps: &[Step], among: &[usize]) -> Clock {
    let clocks = among.iter().map(|&index| steps[index].passed_on);
    let active = clocks.clone().filter(|clock| !clock.idle).min_by_key(|clock| clock.time);
    active.or_else(|| clocks.max_by_key(|clock| clock.time)).unwrap_or(Clock::START)
}

fn fatal(fault: Fault) -> StageError {
    match fault {
        Fault::Fatal(error) => error,
        Fault::Record(reason) => StageError::new(reason),
    }
}

fn no_such_input(input: usize) -> StageError {
    StageError::new(format!("the stage has no input {input}"))
}

impl StageCode for Stage {
    fn open(
        &mut self,
        _: &mut dyn Host,
        partition: u32,
        cache_bytes: usize,
        saved: &[u8],
    ) -> Result<(), StageError> {
        self.partition = partition;
        self.common.cache_bytes = cache_bytes / self.caches.max(1);
        self.restore(saved).map_err(|malformed| fatal(malformed.into()))
    }

    fn event_times(
        &mut self,
        input: usize,
        records: &[InputRecord<'_>],
    ) -> Result<Vec<EventTime>, StageError> {
        let (_, intake) = self.intakes.get_mut(input).ok_or_else(|| no_such_input(input))?;
        let time = |record| match catch(|| intake.event_time(record)) {
            Ok(time) => Ok(time),
            Err(Fault::Record(reason)) => Ok(EventTime::Bad(reason.into())),
            Err(Fault::Fatal(error)) => Err(error),
        };
        records.iter().map(time).collect()
    }

    fn process(
        &mut self,
        host: &mut dyn Host,
        input: usize,
        records: &[InputRecord<'_>],
    ) -> Result<usize, StageError> {
        if input >= self.intakes.len() {
            return Err(no_such_input(input));
        }
        let mut work = 0;
        for (index, record) in records.iter().enumerate() {
            if record.clock >= self.common.alarm && record.clock > self.clocks[input].time {
                self.clocks[input] = Clock { time: record.clock, idle: false };
                if self.advance(host)?.busy {
                    return Ok(index);
                }
            }
            self.common.work = 0;
            let (topic, intake) = &mut self.intakes[input];
            let place = Some(Place { topic, partition: self.partition, offset: record.offset });
            let meta =
                Meta { timestamp: record.timestamp, stamp: record.stamp, headers: record.headers, place };
            let mut cx = Cx { host, common: &mut self.common };
            cx.guard(|cx| intake.take(cx, &meta, record)).map_err(fatal)?;
            if let Some(reason) = cx.take_failure() {
                host.reject(Rejected::Input(index), &reason)?;
            }
            work += self.common.work;
            if self.common.put_off || work >= WORK_PER_CALL {
                return Ok(index + 1);
            }
        }
        Ok(records.len())
    }

    fn advance_clock(&mut self, host: &mut dyn Host, clocks: &[Clock]) -> Result<Outlook, StageError> {
        for (own, given) in self.clocks.iter_mut().zip(clocks) {
            *own = Clock { time: own.time.max(given.time), idle: given.idle };
        }
        self.advance(host)
    }

    fn flush(&mut self, host: &mut dyn Host) -> Result<Outlook, StageError> {
        self.pass(host, true, &mut 0)
    }

    fn save(&mut self) -> Result<Vec<u8>, StageError> {
        let mut out = vec![SAVED_VERSION];
        for (name, time) in self.steps.iter().filter_map(|step| Some((step.name.as_ref()?, step.reached))) {
            codec::put_bytes(&mut out, name.as_bytes());
            codec::put_signed(&mut out, time);
        }
        Ok(out)
    }

    fn close(&mut self) {
        for operator in self.steps.iter().filter_map(|step| step.operator.as_ref()) {
            // The task is over, so a panic here has nothing left to fail.
            let _ = catch(|| {
                operator.borrow_mut().close();
                Ok(())
            });
        }
    }
}
