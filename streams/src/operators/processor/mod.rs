//! The processor API: user code with stores and timers of its own.

mod context;
mod runner;
mod stores;
mod timers;

use std::sync::Arc;

pub use context::Context;
use runner::Runner;
pub use stores::{KeyValueStore, Stores, WindowStore};
pub use timers::{Every, Schedule, Timer};

use crate::graph::Node;
use crate::runtime::StorePlan;
use crate::{BoxError, Data, Key, Record, Stream, Value};

/// Code that handles one record at a time, for what the other operators cannot express.
///
/// Each task has a processor of its own. What it does through its [`Context`] (stores, timers and outputs) is
/// part of the task's commit, and so happens exactly once. Its own fields are not, and start afresh after a
/// crash. An error or panic is handled by the job's error policy.
///
/// ```
/// use std::time::Duration;
/// use logmill_streams::{BoxError, Context, KeyValueStore, Processor, Record, Timer, testing::TestDriver};
///
/// /// Reports each sensor that has said nothing for a minute.
/// struct Silence {
///     deadlines: KeyValueStore<String, i64>,
/// }
///
/// impl Processor for Silence {
///     type Key = String;
///     type Value = f64;
///     type OutKey = String;
///     type OutValue = String;
///
///     fn process(&mut self, cx: &mut Context<'_, Self>, record: Record<String, f64>) -> Result<(), BoxError> {
///         if let Some(deadline) = self.deadlines.get(cx, &record.key)? {
///             cx.cancel_timer(&record.key, Timer::EventTime(deadline))?;
///         }
///         let deadline = record.timestamp + 60_000;
///         self.deadlines.put(cx, &record.key, &deadline)?;
///         cx.set_timer(&record.key, Timer::EventTime(deadline))
///     }
///
///     fn on_timer(&mut self, cx: &mut Context<'_, Self>, sensor: String, _: Timer) -> Result<(), BoxError> {
///         self.deadlines.delete(cx, &sensor)?;
///         cx.send(sensor, "silent".into())
///     }
/// }
///
/// let driver = TestDriver::start(|job| {
///     job.close_when_quiet();
///     let readings = job.stream::<String, f64>("readings");
///     readings.process("silence", |stores| Silence { deadlines: stores.key_value("deadlines") }).to("alerts");
/// })?;
/// driver.topic::<String, f64>("readings").send("s1", 20.5)?;
/// driver.advance(Duration::from_secs(60))?;
/// assert_eq!(driver.topic::<String, String>("alerts").read()?, [("s1".into(), "silent".into())]);
/// # Ok::<(), logmill_streams::testing::TestError>(())
/// ```
pub trait Processor: Sized + 'static {
    /// The key of the records that it takes, and of its timers.
    type Key: Key;
    /// The value of the records that it takes.
    type Value: Value;
    /// The key of the records that it sends.
    type OutKey: Data;
    /// The value of the records that it sends.
    type OutValue: Data;

    /// Runs each time its task starts, before any record. This is where to [schedule](Context::schedule).
    /// An error here fails the job, whatever its error policy.
    fn init(&mut self, cx: &mut Context<'_, Self>) -> Result<(), BoxError> {
        let _ = cx;
        Ok(())
    }

    /// Handles a record.
    fn process(
        &mut self,
        cx: &mut Context<'_, Self>,
        record: Record<Self::Key, Self::Value>,
    ) -> Result<(), BoxError>;

    /// Handles a timer that it [set](Context::set_timer).
    fn on_timer(&mut self, cx: &mut Context<'_, Self>, key: Self::Key, timer: Timer) -> Result<(), BoxError> {
        let _ = (cx, key, timer);
        Ok(())
    }

    /// Handles a turn of a schedule. `now` is the time on that schedule's clock.
    fn punctuate(
        &mut self,
        cx: &mut Context<'_, Self>,
        schedule: Schedule,
        now: i64,
    ) -> Result<(), BoxError> {
        let _ = (cx, schedule, now);
        Ok(())
    }

    /// Runs when its task is stopped in good order, and not after a crash.
    fn close(&mut self) {}
}

impl<K: Key, V: Value> Stream<K, V> {
    /// Runs a [`Processor`] on the records. Its timers are kept under `name`.
    ///
    /// `make` declares the processor's stores and returns it. It is called for each task, and once when the
    /// job is built, and must declare the same stores each time.
    ///
    /// The stream is repartitioned first if its keys have changed, unless they are `()`.
    pub fn process<P: Processor<Key = K, Value = V>>(
        &self,
        name: &str,
        make: impl Fn(&mut Stores) -> P + Send + Sync + 'static,
    ) -> Stream<P::OutKey, P::OutValue> {
        self.job.require_name(name);
        self.placed_if_keyed(name).run_processor(name, make).rekeyed()
    }

    /// Runs a processor where the records are, as one that keeps their keys.
    pub(super) fn run_processor<P: Processor<Key = K, Value = V>>(
        &self,
        name: &str,
        make: impl Fn(&mut Stores) -> P + Send + Sync + 'static,
    ) -> Stream<P::OutKey, P::OutValue> {
        let mut declared = Stores::default();
        make(&mut declared);
        let stores =
            [vec![StorePlan::internal::<K>(name).side("timers")], declared.plans(&self.job)].concat();
        let (parent, own, make) = (self.node, name.to_owned(), Arc::new(make));
        let node = Node::new(format!("process {name}"), &[parent], move |wiring| {
            let mut declared = Stores::default();
            let processor = make(&mut declared);
            let runner = Runner::new(&own, processor, declared, wiring);
            let runner = wiring.schedule(runner);
            wiring.listen(parent, move |cx, meta, key, value| runner.borrow_mut().take(cx, meta, key, value));
        });
        self.then(Node { stores, uses_clock: true, ..node })
    }
}
