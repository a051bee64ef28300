//! Aggregating several streams into one table.

use std::fmt;
use std::sync::Arc;

use logmill_record::{Encoded, Serde, SerdeError};

use crate::dsl::sealed;
use crate::{Aggregator, Grouped, Key, Stored, Stream, Table, Unwindowed, Value, Windowing};

const NULL: u8 = 0x80;

type Adder<K, A> = dyn Fn(&mut A, &K, Option<&[u8]>) -> Result<(), SerdeError> + Send + Sync;

/// Streams with one key type and any value types, each with its own way of changing a shared aggregate `A`.
///
/// In a late topic, each value is followed by one byte: the number of its stream, from 0.
///
/// ```
/// use logmill_streams::testing::TestDriver;
///
/// let driver = TestDriver::start(|job| {
///     let withdrawals = job.stream::<String, i32>("withdrawals");
///     job.stream::<String, i64>("deposits")
///         .group_by_key()
///         .cogroup(|balance: &mut i64, _, amount| *balance += amount)
///         .and(&withdrawals, |balance, _, &amount| *balance -= i64::from(amount))
///         .aggregate("balances", || 0);
/// })?;
/// driver.topic::<String, i64>("deposits").send("ann", 100)?;
/// driver.topic::<String, i32>("withdrawals").send("ann", 30)?;
/// assert_eq!(driver.table::<String, i64>("balances").get("ann")?, Some(70));
/// # Ok::<(), logmill_streams::testing::TestError>(())
/// ```
#[must_use = "a cogroup does nothing until it is aggregated"]
pub struct Cogrouped<K, A, W = Unwindowed> {
    grouped: Grouped<K, Tagged, W>,
    adders: Vec<Arc<Adder<K, A>>>,
}

/// An encoded value, and then a byte with the number of its stream and whether it is null.
#[derive(Clone)]
struct Tagged(Vec<u8>);

impl Serde for Tagged {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        self.0.encode(out)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        Vec::decode(bytes).map(Self)
    }
}

fn tagged<K: Key, V: Value>(stream: &Stream<K, V>, number: usize) -> Stream<K, Tagged> {
    stream.job.require(number < NULL.into(), || format!("a cogroup can have at most {NULL} streams"));
    stream.without_nones().apply("", move |cx, meta, key, value: V, next| {
        let mut bytes = Vec::new();
        let null = if value.encode(&mut bytes)? == Encoded::Null { NULL } else { 0 };
        bytes.push(number as u8 | null);
        next.push(cx, meta, key, Tagged(bytes))
    })
}

fn adder<K, V: Value, A>(add: impl Fn(&mut A, &K, &V) + Send + Sync + 'static) -> Arc<Adder<K, A>> {
    Arc::new(move |aggregate, key, bytes| V::decode(bytes).map(|value| add(aggregate, key, &value)))
}

impl<K: Key, V: Value, W: Windowing> Grouped<K, V, W> {
    /// Starts a [cogroup](Cogrouped) with this stream, whose windows then hold for all.
    pub fn cogroup<A: Value>(
        &self,
        add: impl Fn(&mut A, &K, &V) + Send + Sync + 'static,
    ) -> Cogrouped<K, A, W> {
        let grouped = Grouped {
            stream: tagged(&self.stream, 0),
            windows: self.windows.clone(),
            rules: self.rules.clone(),
        };
        Cogrouped { grouped, adders: vec![adder(add)] }
    }
}

impl<K: Key, A: Value, W: Windowing> Cogrouped<K, A, W> {
    /// Adds a stream, grouped by its key.
    pub fn and<V: Value>(
        mut self,
        stream: &Stream<K, V>,
        add: impl Fn(&mut A, &K, &V) + Send + Sync + 'static,
    ) -> Self {
        self.grouped.stream = self.grouped.stream.merge(&tagged(stream, self.adders.len()));
        self.adders.push(adder(add));
        self
    }

    /// Starts each group with `start()`.
    pub fn aggregate(
        self,
        store: impl Into<Stored>,
        start: impl Fn() -> A + Send + Sync + 'static,
    ) -> Table<W::Key<K>, A>
    where
        W: sealed::NeverMerges,
    {
        self.grouped.aggregate_with(store, aggregator(self.adders, start))
    }

    /// Like [`aggregate`](Self::aggregate), with a function as in [`Aggregator::merge`].
    pub fn aggregate_merging(
        self,
        store: impl Into<Stored>,
        start: impl Fn() -> A + Send + Sync + 'static,
        merge: impl Fn(&mut A, A) + Send + Sync + 'static,
    ) -> Table<W::Key<K>, A> {
        self.grouped.aggregate_with(store, aggregator(self.adders, start).merge(merge))
    }
}

fn aggregator<K: Key, A: Value>(
    adders: Vec<Arc<Adder<K, A>>>,
    start: impl Fn() -> A + Send + Sync + 'static,
) -> Aggregator<K, Tagged, A> {
    let mut aggregator = Aggregator::try_new(start, move |aggregate, key, Tagged(bytes)| {
        let found = bytes
            .split_last()
            .and_then(|(tag, value)| Some((adders.get(usize::from(tag & !NULL))?, tag, value)));
        let (add, tag, value) =
            found.ok_or_else(|| SerdeError::new("the record is from no stream of this cogroup"))?;
        add(aggregate, key, (tag & NULL == 0).then_some(value))
    });
    aggregator.label = "cogroup";
    aggregator
}

impl<K, A, W: fmt::Debug> fmt::Debug for Cogrouped<K, A, W> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Cogrouped").field("streams", &self.adders.len()).finish_non_exhaustive()
    }
}
