//! A stream that is grouped by key, and perhaps by window, ready to be aggregated.

use std::fmt;

use crate::operators::aggregator::Average;
use crate::operators::windows::WindowRules;
use crate::{Aggregator, Data, Key, Number, Stored, Stream, Table, Value};

/// Records grouped by key, and by the windows `W`.
///
/// Each method makes a table with one row for each group. Records whose key or value is `None` are left
/// out. The table sends on the latest value of each key once for each commit, or
/// [every update](Stored::every_update) if asked to, or if it feeds another aggregation of a stream.
///
/// `count`, `sum`, `avg`, `min` and `max`, and aggregators with a merge function, combine records before a
/// repartition. A hot key then costs one record for each commit.
#[must_use = "grouping does nothing until the groups are aggregated"]
pub struct Grouped<K, V, W = Unwindowed> {
    pub(crate) stream: Stream<K, V>,
    pub(crate) windows: W,
    pub(crate) rules: WindowRules,
}

/// The windowing of a [`Grouped`] stream that has no windows.
#[derive(Clone, Copy, Debug)]
pub struct Unwindowed;

/// How a [`Grouped`] stream is cut in time: [`Unwindowed`], [`Windows`](crate::Windows) or
/// [`Sessions`](crate::Sessions).
pub trait Windowing: sealed::Sealed + Sized {
    /// The key of the results.
    type Key<K: Key>: Key;

    #[doc(hidden)]
    fn aggregate<K: Key, V: Value, A: Value>(
        grouped: &Grouped<K, V, Self>,
        store: Stored,
        aggregator: Aggregator<K, V, A>,
    ) -> Table<Self::Key<K>, A>;
}

pub(crate) mod sealed {
    pub trait Sealed: Clone {}

    #[diagnostic::on_unimplemented(
        message = "sessions can merge, so their aggregate needs a merge function",
        note = "use `aggregate_with` and `Aggregator::merge`"
    )]
    pub trait NeverMerges {}

    #[diagnostic::on_unimplemented(message = "this needs windows; call `windowed_by` first")]
    pub trait HasWindows {}
}

impl sealed::Sealed for Unwindowed {}
impl sealed::NeverMerges for Unwindowed {}

impl<K: Data, V: Value> Stream<K, V> {
    /// Groups the records by a new key.
    ///
    /// ```
    /// use logmill_streams::testing::TestDriver;
    ///
    /// let driver = TestDriver::start(|job| {
    ///     job.stream::<(), String>("names").group_by(|_, name| name.len() as i64).count("lengths");
    /// })?;
    /// for name in ["Ann", "Bob", "Clara"] {
    ///     driver.topic::<(), String>("names").send((), name)?;
    /// }
    /// assert_eq!(driver.table::<i64, i64>("lengths").rows()?, [(3, 2), (5, 1)]);
    /// # Ok::<(), logmill_streams::testing::TestError>(())
    /// ```
    pub fn group_by<J: Key>(&self, select: impl Fn(&K, &V) -> J + Send + Sync + 'static) -> Grouped<J, V> {
        self.select_key(select).group_by_key()
    }

    /// Puts all records in one group, with the key `()`. In a query, that is the empty key.
    pub fn group_all(&self) -> Grouped<(), V> {
        self.group_by(|_, _| ())
    }
}

impl<K: Key, V: Value> Stream<K, V> {
    /// Groups the records by the key that they have. That needs no repartition unless the key has changed.
    pub fn group_by_key(&self) -> Grouped<K, V> {
        Grouped { stream: self.clone(), windows: Unwindowed, rules: WindowRules::default() }
    }
}

impl<K: Key, V: Value, W: Windowing> Grouped<K, V, W> {
    /// How many records each group has.
    pub fn count(&self, store: impl Into<Stored>) -> Table<W::Key<K>, i64> {
        self.aggregate_with(store, Aggregator::sum("count", |_| 1))
    }

    /// The sum of a number taken from each record. An overflow makes the record a bad one.
    pub fn sum<N: Number>(
        &self,
        store: impl Into<Stored>,
        number: impl Fn(&V) -> N + Send + Sync + 'static,
    ) -> Table<W::Key<K>, N> {
        self.aggregate_with(store, Aggregator::sum("sum", number))
    }

    /// The mean of a number taken from each record.
    pub fn avg(
        &self,
        store: impl Into<Stored>,
        number: impl Fn(&V) -> f64 + Send + Sync + 'static,
    ) -> Table<W::Key<K>, f64> {
        self.aggregate_with(store, Aggregator::average(number)).map_values(Average::mean)
    }

    /// The least of something taken from each record. NaN counts only in a group that has nothing else.
    pub fn min<T: Value + PartialOrd>(
        &self,
        store: impl Into<Stored>,
        select: impl Fn(&V) -> T + Send + Sync + 'static,
    ) -> Table<W::Key<K>, T> {
        self.aggregate_with(store, Aggregator::extreme("min", std::cmp::Ordering::Less, select))
    }

    /// The greatest of something taken from each record. NaN counts only in a group that has nothing else.
    pub fn max<T: Value + PartialOrd>(
        &self,
        store: impl Into<Stored>,
        select: impl Fn(&V) -> T + Send + Sync + 'static,
    ) -> Table<W::Key<K>, T> {
        self.aggregate_with(store, Aggregator::extreme("max", std::cmp::Ordering::Greater, select))
    }

    /// Starts each group with its first value, and folds in the rest: `reduce(so_far, next)`.
    pub fn reduce(
        &self,
        store: impl Into<Stored>,
        reduce: impl Fn(&V, &V) -> V + Send + Sync + 'static,
    ) -> Table<W::Key<K>, V> {
        self.aggregate_with(store, Aggregator::reduce(reduce))
    }

    /// Starts each group with `start()`, and has `add` change it for each record.
    ///
    /// ```
    /// use logmill_streams::{Json, testing::TestDriver};
    ///
    /// let driver = TestDriver::start(|job| {
    ///     let visits = job.stream::<String, String>("visits").group_by_key();
    ///     visits.aggregate("paths", || Json(Vec::new()), |path, _user, page| path.push(page.clone()));
    /// })?;
    /// driver.topic::<String, String>("visits").send("ann", "home")?;
    /// driver.topic::<String, String>("visits").send("ann", "cart")?;
    /// let path = driver.table::<String, Json<Vec<String>>>("paths").get("ann")?;
    /// assert_eq!(path.unwrap().0, ["home", "cart"]);
    /// # Ok::<(), logmill_streams::testing::TestError>(())
    /// ```
    pub fn aggregate<A: Value>(
        &self,
        store: impl Into<Stored>,
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &K, &V) + Send + Sync + 'static,
    ) -> Table<W::Key<K>, A>
    where
        W: sealed::NeverMerges,
    {
        self.aggregate_with(store, Aggregator::new(start, add))
    }

    /// Aggregates with an [`Aggregator`], which can also merge, fail or delete its row.
    pub fn aggregate_with<A: Value>(
        &self,
        store: impl Into<Stored>,
        aggregator: Aggregator<K, V, A>,
    ) -> Table<W::Key<K>, A> {
        W::aggregate(self, store.into(), aggregator)
    }
}

impl<K, V, W: Clone> Clone for Grouped<K, V, W> {
    fn clone(&self) -> Self {
        Self { stream: self.stream.clone(), windows: self.windows.clone(), rules: self.rules.clone() }
    }
}

impl<K, V, W: fmt::Debug> fmt::Debug for Grouped<K, V, W> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Grouped").field("windows", &self.windows).finish_non_exhaustive()
    }
}
