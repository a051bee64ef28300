//! Finding sequences of records within a time limit.
//!
//! For each length short of the whole, a key keeps one partial match: the one that started last, which can
//! go wherever an earlier one can. So its state never grows past the square of the pattern's length.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use logmill_record::{Encoded, Serde, SerdeError};

use crate::codec::{self, Reader};
use crate::dsl::millis;
use crate::engine::put_field;
use crate::{BoxError, Context, Grace, Key, KeyValueStore, Processor, Record, Stream, Timer, Value};

const MAX_STEPS: usize = 100;

type Test<V> = Arc<dyn Fn(&V) -> bool + Send + Sync>;

/// A sequence of conditions that the records of one key must meet, in order and within a time limit.
///
/// Other records may come in between, unless the pattern is [`consecutive`](Self::consecutive).
///
/// ```
/// use std::time::Duration;
/// use logmill_streams::{Pattern, testing::TestDriver};
///
/// let driver = TestDriver::start(|job| {
///     let card_testing = Pattern::within(Duration::from_secs(600))
///         .times(3, |outcome: &String| outcome == "declined")
///         .then(|outcome| outcome == "approved");
///     job.stream::<String, String>("payments")
///         .find_pattern("card-testing", card_testing, Duration::ZERO)
///         .map_values(|records| records.join(" "))
///         .to("alerts");
/// })?;
/// let payments = driver.topic::<String, String>("payments");
/// for (time, outcome) in (0..).zip(["declined", "declined", "declined", "approved", "approved"]) {
///     payments.send_at("card-1", outcome, time)?;
/// }
/// assert_eq!(driver.topic::<(), String>("alerts").read()?, [((), "declined declined declined approved".into())]);
/// # Ok::<(), logmill_streams::testing::TestError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Pattern<V> {
    within: i64,
    steps: Vec<Test<V>>,
    breakers: Vec<Test<V>>,
    consecutive: bool,
}

impl<V> Pattern<V> {
    /// A pattern, with no steps yet, whose last record is at most `limit` after its first.
    pub fn within(limit: Duration) -> Self {
        Self { within: millis(limit), steps: Vec::new(), breakers: Vec::new(), consecutive: false }
    }

    /// Adds a step: one record for which `test` is true.
    pub fn then(self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.times(1, test)
    }

    /// Adds `count` steps with one test. A pattern can have 100 steps.
    pub fn times(mut self, count: usize, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.steps.extend(std::iter::repeat_n(Arc::new(test) as Test<V>, count.min(MAX_STEPS + 1)));
        self
    }

    /// Makes a record for which `test` is true end the matches under way for its key.
    pub fn unless(mut self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.breakers.push(Arc::new(test));
        self
    }

    /// Lets no other record of the key come between those of a match.
    pub fn consecutive(mut self) -> Self {
        self.consecutive = true;
        self
    }
}

impl<K: Key, V: Value> Stream<K, V> {
    /// The values of each match of `pattern`, with the timestamp of the last. After a match, its key starts afresh.
    ///
    /// The records are first [sorted](Self::sort_by_time) under `name`, so a match is sent once event time is
    /// more than `grace` past it. Matches under way are kept in the store `NAME.partial`.
    pub fn find_pattern(
        &self,
        name: &str,
        pattern: Pattern<V>,
        grace: impl Into<Grace>,
    ) -> Stream<K, Vec<V>> {
        self.job.require((1..=MAX_STEPS).contains(&pattern.steps.len()), || {
            format!("the pattern of {name:?} must have from 1 to {MAX_STEPS} steps")
        });
        let store = format!("{name}.partial");
        let sorted = self.without_nones().sort_by_time(name, grace);
        sorted.run_processor(name, move |stores| Matcher {
            pattern: pattern.clone(),
            partials: stores.key_value(store.as_str()),
        })
    }
}

/// A key's matches under way, each with the timestamp of its first record, longest first.
#[derive(Clone)]
pub(crate) struct Partials<V>(Vec<(i64, Vec<V>)>);

impl<V: Serde> Serde for Partials<V> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        for (start, values) in &self.0 {
            codec::put_signed(out, *start);
            codec::put_varint(out, values.len() as u64);
            values.iter().try_for_each(|value| put_field(out, value))?;
        }
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let (mut reader, mut partials) = (Reader(bytes.unwrap_or_default()), Vec::new());
        while !reader.is_empty() {
            let (start, count) = (reader.signed()?, reader.varint()?);
            partials.push((start, (0..count).map(|_| reader.field()).collect::<Result<_, _>>()?));
        }
        Ok(Self(partials))
    }
}

struct Matcher<K, V> {
    pattern: Pattern<V>,
    partials: KeyValueStore<K, Partials<V>>,
}

impl<V: Value> Pattern<V> {
    /// The matches under way after one more record, longest first. The first may be whole.
    fn step(&self, mut partials: Vec<(i64, Vec<V>)>, time: i64, value: &V) -> Vec<(i64, Vec<V>)> {
        if self.breakers.iter().any(|breaks| breaks(value)) {
            return Vec::new();
        }
        partials.retain(|(start, _)| time - start <= self.within);
        let fresh = (time, Vec::new());
        let grows = |values: &[V]| self.steps.get(values.len()).is_some_and(|test| test(value));
        let grown = partials.iter().chain([&fresh]).filter(|(_, values)| grows(values));
        let mut next: Vec<_> = grown
            .map(|(start, values)| (*start, [&values[..], std::slice::from_ref(value)].concat()))
            .collect();
        if !self.consecutive {
            next.extend(partials);
        }
        next.sort_by_key(|(start, values)| std::cmp::Reverse((values.len(), *start)));
        next.dedup_by_key(|(_, values)| values.len());
        next
    }
}

impl<K: Key, V: Value> Processor for Matcher<K, V> {
    type Key = K;
    type Value = V;
    type OutKey = K;
    type OutValue = Vec<V>;

    fn process(&mut self, cx: &mut Context<'_, Self>, record: Record<K, V>) -> Result<(), BoxError> {
        let before = self.partials.get(cx, &record.key)?;
        let had_any = before.is_some();
        let mut partials = self.pattern.step(
            before.map(|before| before.0).unwrap_or_default(),
            record.timestamp,
            &record.value,
        );
        if partials.first().is_some_and(|(_, values)| values.len() == self.pattern.steps.len()) {
            self.partials.delete(cx, &record.key)?;
            return cx.send(record.key, partials.swap_remove(0).1);
        }
        if partials.is_empty() {
            return if had_any { self.partials.delete(cx, &record.key) } else { Ok(()) };
        }
        if partials.iter().any(|&(start, _)| start == record.timestamp) {
            cx.set_timer(
                &record.key,
                Timer::EventTime(record.timestamp.saturating_add(self.pattern.within + 1)),
            )?;
        }
        self.partials.put(cx, &record.key, &Partials(partials))
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>, key: K, _: Timer) -> Result<(), BoxError> {
        let oldest = cx.info().timestamp - self.pattern.within;
        let partials = self.partials.get(cx, &key)?;
        match partials.is_some_and(|partials| partials.0.iter().all(|&(start, _)| start < oldest)) {
            true => self.partials.delete(cx, &key),
            false => Ok(()),
        }
    }
}

impl<V> fmt::Debug for Pattern<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pattern").field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}
