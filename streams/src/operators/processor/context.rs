//! What a processor can do while it is called.

use std::fmt;

use super::stores::OpenStore;
use super::timers::Timers;
use super::{Every, Processor, Schedule, Timer};
use crate::engine::{Cx, Meta, Next, key_bytes};
use crate::{BoxError, Record, RecordInfo};

/// What a processor's calls share.
pub(super) struct Workbench<P: Processor> {
    pub next: Next<P::OutKey, P::OutValue>,
    pub stores: Vec<OpenStore>,
    pub timers: Timers,
    pub clock: i64,
}

/// A [`Processor`]'s way to its outputs, timers and stores.
pub struct Context<'a, P: Processor> {
    pub(super) cx: Cx<'a>,
    pub(super) meta: Meta<'a>,
    pub(super) bench: &'a mut Workbench<P>,
}

impl<P: Processor> Context<'_, P> {
    /// Sends a key and value on, with the timestamp and headers of the record that is being handled, or the
    /// time of the timer or schedule.
    pub fn send(&mut self, key: P::OutKey, value: P::OutValue) -> Result<(), BoxError> {
        Ok(self.bench.next.push(&mut self.cx, &self.meta, key, value)?)
    }

    /// Sends a record on, with its own timestamp and headers.
    pub fn forward(&mut self, record: Record<P::OutKey, P::OutValue>) -> Result<(), BoxError> {
        Ok(record
            .send(&self.meta, |meta, key, value| self.bench.next.push(&mut self.cx, meta, key, value))?)
    }

    /// The timestamp, headers and place of what is being handled.
    pub fn info(&self) -> RecordInfo<'_> {
        RecordInfo::of(&self.meta)
    }

    /// The event time that has reached the processor, once there is one. It can lag behind the records.
    pub fn event_time(&self) -> Option<i64> {
        Some(self.bench.clock).filter(|&time| time != i64::MIN)
    }

    /// The wall clock, in milliseconds since the Unix epoch.
    pub fn wall_clock(&self) -> i64 {
        self.cx.host.now()
    }

    /// Has [`on_timer`](Processor::on_timer) called once for this key and time, even after a crash. Setting the
    /// same timer again changes nothing, and one in the past fires at once.
    pub fn set_timer(&mut self, key: &P::Key, timer: Timer) -> Result<(), BoxError> {
        Ok(self.bench.timers.set(&mut self.cx, timer, key_bytes(key, &mut Vec::new())?)?)
    }

    /// Removes a timer, if it is set.
    pub fn cancel_timer(&mut self, key: &P::Key, timer: Timer) -> Result<(), BoxError> {
        Ok(self.bench.timers.cancel(&mut self.cx, timer, key_bytes(key, &mut Vec::new())?)?)
    }

    /// Has [`punctuate`](Processor::punctuate) called again and again, until the task stops.
    pub fn schedule(&mut self, every: Every) -> Schedule {
        self.bench.timers.schedule(&mut self.cx, every)
    }

    /// Ends a schedule.
    pub fn cancel_schedule(&mut self, schedule: Schedule) {
        self.bench.timers.unschedule(schedule);
    }
}

impl<P: Processor> fmt::Debug for Context<'_, P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Context").field("info", &self.info()).finish_non_exhaustive()
    }
}
