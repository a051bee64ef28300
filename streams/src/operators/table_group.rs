//! Aggregating the rows of a table, where a change takes the old value out and puts the new one in.

use std::fmt;

use logmill_record::{Encoded, Serde, SerdeError};

use super::aggregate::{Folding, aggregate, fold_into};
use super::aggregator::OVERFLOW;
use crate::codec::Reader;
use crate::engine::{Fault, catch, put_optional};
use crate::graph::{Need, Node};
use crate::{Aggregator, Data, Key, Number, Stored, Stream, Table, Value};

/// The rows of a table, grouped by a new key.
///
/// A change within one group is one update, so no one sees the old value gone and the new one not yet there.
/// A group that loses all its rows stays, unless its aggregator has [`delete_if`](Aggregator::delete_if).
///
/// ```
/// use logmill_streams::testing::TestDriver;
///
/// let driver = TestDriver::start(|job| {
///     let homes = job.table::<String, String>("homes", "homes");
///     homes.group_by(|_person, city| (city.clone(), ())).count("inhabitants");
/// })?;
/// let homes = driver.topic::<String, String>("homes");
/// homes.send("ann", "Oslo")?;
/// homes.send("bob", "Oslo")?;
/// homes.send("ann", "Rome")?;
/// assert_eq!(driver.table::<String, i64>("inhabitants").rows()?, [("Oslo".into(), 1), ("Rome".into(), 1)]);
/// # Ok::<(), logmill_streams::testing::TestError>(())
/// ```
#[must_use = "grouping does nothing until the groups are aggregated"]
pub struct GroupedTable<K, V>(Stream<K, Swap<V>>);

/// What leaves a group and what enters it.
#[derive(Clone)]
pub(crate) struct Swap<V> {
    old: Option<V>,
    new: Option<V>,
}

impl<V: Serde> Serde for Swap<V> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        put_optional(out, self.old.as_ref())?;
        put_optional(out, self.new.as_ref())?;
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let mut reader = Reader(bytes.unwrap_or_default());
        Ok(Self { old: reader.optional()?, new: reader.optional()? })
    }
}

impl<K: Data, V: Data> Table<K, V> {
    /// Groups the rows. `select` gives a row's group and the value that it has there; if either is `None`, the
    /// row is in no group. It runs again on a row's old value, and must then give the same answer.
    pub fn group_by<J: Key, W: Value>(
        &self,
        select: impl Fn(&K, &V) -> (J, W) + Send + Sync + 'static,
    ) -> GroupedTable<J, W> {
        let select = move |key: &K, value: Option<V>| {
            value
                .map(|value| select(key, &value))
                .filter(|(group, value)| !group.is_none() && !value.is_none())
        };
        let node = self.changes.stateless("group rows", move |cx, meta, key, change, next| {
            // If this fails, it failed when the value was new, and the row is in no group.
            let old = catch(|| Ok(select(&key, change.old))).ok().flatten();
            let mut new = None;
            cx.guard(|_| {
                new = select(&key, change.new);
                Ok(())
            })?;
            match (old, new) {
                (Some((from, old)), Some((to, new))) if from == to => {
                    next.push(cx, meta, to, Swap { old: Some(old), new: Some(new) })
                }
                (old, new) => {
                    old.map_or(Ok(()), |(from, old)| {
                        next.push(cx, meta, from, Swap { old: Some(old), new: None })
                    })?;
                    new.map_or(Ok(()), |(to, new)| {
                        next.push(cx, meta, to, Swap { old: None, new: Some(new) })
                    })
                }
            }
        });
        GroupedTable(self.changes.then(Node { old_values: Need::Yes, ..node }).rekeyed())
    }
}

impl<K: Key, V: Value> GroupedTable<K, V> {
    /// How many rows each group has.
    pub fn count(&self, store: impl Into<Stored>) -> Table<K, i64> {
        self.add_up("count", store.into(), |_| 1)
    }

    /// The sum of a number taken from each row.
    pub fn sum<N: Number>(
        &self,
        store: impl Into<Stored>,
        number: impl Fn(&V) -> N + Send + Sync + 'static,
    ) -> Table<K, N> {
        self.add_up("sum", store.into(), number)
    }

    /// Starts each group with its first value. `add(so_far, value)` puts a value in, and `subtract` takes one out.
    pub fn reduce(
        &self,
        store: impl Into<Stored>,
        add: impl Fn(&V, &V) -> V + Send + Sync + 'static,
        subtract: impl Fn(&V, &V) -> V + Send + Sync + 'static,
    ) -> Table<K, V> {
        let subtract = move |so_far: &mut V, _: &K, value: &V| *so_far = subtract(so_far, value);
        self.aggregate_with(store, Aggregator::reduce(add).subtract(subtract))
    }

    /// Starts each group with `start()`. `add` puts a value in, and `subtract` takes one out.
    pub fn aggregate<A: Value>(
        &self,
        store: impl Into<Stored>,
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &K, &V) + Send + Sync + 'static,
        subtract: impl Fn(&mut A, &K, &V) + Send + Sync + 'static,
    ) -> Table<K, A> {
        self.aggregate_with(store, Aggregator::new(start, add).subtract(subtract))
    }

    /// Aggregates with an [`Aggregator`], which must be able to [subtract](Aggregator::subtract).
    pub fn aggregate_with<A: Value>(
        &self,
        store: impl Into<Stored>,
        aggregator: Aggregator<K, V, A>,
    ) -> Table<K, A> {
        let store = store.into();
        self.0.job.require(aggregator.can_subtract(), || {
            format!(
                "the rows of a table change, so the aggregator of {:?} needs a subtract function",
                store.name
            )
        });
        let folding = Folding { label: aggregator.label, hidden_suffix: 0, upstream: Need::PassedOn };
        fold_into(&self.0.shuffle(&store.name, None), store, folding, move |slot, key, swap: Swap<V>| {
            swap.old.map_or(Ok(()), |old| aggregator.take_out(slot, key, &old))?;
            aggregator.prune(slot);
            swap.new.map_or(Ok(()), |new| aggregator.add(slot, key, &new))
        })
    }

    /// Sums the differences, which can be combined before the repartition.
    fn add_up<N: Number>(
        &self,
        label: &'static str,
        store: Stored,
        number: impl Fn(&V) -> N + Send + Sync + 'static,
    ) -> Table<K, N> {
        let differences = self.0.apply("", move |cx, meta, key, swap: Swap<V>, next| {
            let [old, new] = [swap.old, swap.new].map(|value| value.as_ref().map_or(N::ZERO, &number));
            next.push(cx, meta, key, new.minus(old).ok_or_else(|| Fault::record(OVERFLOW))?)
        });
        let upstream = if store.every_update { Need::Yes } else { Need::PassedOn };
        aggregate(&differences, store, Aggregator::sum(label, |&difference: &N| difference), upstream)
    }
}

impl<K, V> fmt::Debug for GroupedTable<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GroupedTable").finish_non_exhaustive()
    }
}
