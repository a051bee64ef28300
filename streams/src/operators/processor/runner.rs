//! The operator that calls a processor.

use super::context::Workbench;
use super::timers::{Domain, Timers};
use super::{Context, Processor, Stores};
use crate::engine::{Advanced, Cx, Done, Fault, Meta, Operator, Wiring, catch, stored};
use crate::runtime::Clock;
use crate::{BoxError, Record};

pub(super) struct Runner<P: Processor> {
    name: String,
    processor: P,
    bench: Workbench<P>,
    started: bool,
    passed_on: i64,
}

impl<P: Processor> Runner<P> {
    pub fn new(name: &str, processor: P, stores: Stores, wiring: &mut Wiring<'_>) -> Self {
        let timers = Timers::new(wiring.side_store(name, "timers"));
        let bench = Workbench { next: wiring.next(), stores: stores.open(wiring), timers, clock: i64::MIN };
        Self { name: name.to_owned(), processor, bench, started: false, passed_on: i64::MIN }
    }

    pub fn take(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: P::Key, value: P::Value) -> Done {
        // An operator upstream can send before the clock first gets here.
        self.start(cx)?;
        self.call(cx, *meta, |processor, context| processor.process(context, Record::of(meta, key, value)))
    }

    fn call(
        &mut self,
        cx: &mut Cx<'_>,
        meta: Meta<'_>,
        method: impl FnOnce(&mut P, &mut Context<'_, P>) -> Result<(), BoxError>,
    ) -> Done {
        let cx = Cx { host: &mut *cx.host, common: &mut *cx.common };
        Ok(method(&mut self.processor, &mut Context { cx, meta, bench: &mut self.bench })?)
    }

    fn start(&mut self, cx: &mut Cx<'_>) -> Done {
        if std::mem::replace(&mut self.started, true) {
            return Ok(());
        }
        let meta = Meta::at(self.bench.clock.max(0), self.bench.clock);
        catch(|| self.call(cx, meta, P::init)).map_err(|fault| match fault {
            Fault::Record(reason) => {
                Fault::fatal(format_args!("processor {} cannot start: {reason}", self.name))
            }
            fatal => fatal,
        })?;
        cx.settle(&self.name, meta.timestamp, None, None)
    }

    /// Fires the timers of one clock and then its schedules, and says whether it had to yield first.
    fn fire(&mut self, cx: &mut Cx<'_>, domain: Domain, now: i64) -> Done<bool> {
        while !cx.must_yield() {
            cx.work();
            if let Some((time, key)) = self.bench.timers.pop(cx, domain, now)? {
                let meta = self.meta_at(domain, time);
                let typed = stored(Some(&key))?;
                cx.guard(|cx| {
                    self.call(cx, meta, |processor, context| {
                        processor.on_timer(context, typed, domain.timer(time))
                    })
                })?;
                cx.settle(&self.name, meta.timestamp, Some(&key), None)?;
            } else if let Some(schedule) = self.bench.timers.next_turn(domain, now) {
                let meta = self.meta_at(domain, now);
                cx.guard(|cx| {
                    self.call(cx, meta, |processor, context| processor.punctuate(context, schedule, now))
                })?;
                cx.settle(&self.name, meta.timestamp, None, None)?;
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn meta_at(&mut self, domain: Domain, time: i64) -> Meta<'static> {
        if domain == Domain::Event {
            self.passed_on = self.passed_on.max(time);
        }
        Meta::at(time.max(0), self.passed_on)
    }
}

impl<P: Processor> Operator for Runner<P> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        self.bench.clock = clock.time;
        self.start(cx)?;
        let mut busy = self.fire(cx, Domain::Event, clock.time)?;
        if !busy {
            self.passed_on = clock.time;
            busy = self.fire(cx, Domain::Wall, cx.host.now())?;
        }
        let alarm = self.bench.timers.next_due(Domain::Event).unwrap_or(i64::MAX);
        // A timer on the wall clock may have set one on event time that is due already.
        let busy = busy || alarm <= clock.time && clock.time != i64::MIN;
        let mut advanced = Advanced { alarm, ..Advanced::to(self.passed_on) }.busy(busy);
        for store in &mut self.bench.stores {
            advanced = store.expire(cx, clock.time, flush, advanced)?;
        }
        Ok(advanced.waking_at(self.bench.timers.next_due(Domain::Wall)))
    }

    fn close(&mut self) {
        self.processor.close();
    }
}
