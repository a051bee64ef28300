//! The kinds of windows, and how a grouped stream is given one.

mod calendar;
mod fixed;
mod sessions;
mod shared_part;
mod sliding;
mod table;

use std::time::Duration;

use calendar::Calendar;
pub use calendar::CalendarUnit;

use crate::dsl::{millis, sealed};
use crate::{Aggregator, Grace, Grouped, Key, Stored, Table, Value, Windowed, Windowing};

/// How many hopping windows may overlap. Each record updates that many rows.
const MAX_OVERLAP: i64 = 100_000;

/// Windows whose bounds do not depend on what else is in them.
///
/// ```
/// use std::time::Duration;
/// use logmill_streams::{Window, Windowed, Windows, testing::TestDriver};
///
/// let driver = TestDriver::start(|job| {
///     job.stream::<String, String>("clicks")
///         .group_by_key()
///         .windowed_by(Windows::tumbling(Duration::from_secs(10)), Duration::from_secs(2))
///         .final_results()
///         .count("clicks-per-10s")
///         .to_stream()
///         .to("counts");
/// })?;
/// let (clicks, counts) = (driver.topic::<String, String>("clicks"), driver.topic("counts"));
/// clicks.send_at("ann", "home", 1_000)?;
/// clicks.send_at("bob", "home", 11_000)?;
/// clicks.send_at("ann", "cart", 9_000)?; // out of order, but within the grace
/// assert_eq!(counts.read()?, []);
///
/// clicks.send_at("bob", "cart", 12_000)?;
/// let first = Windowed { key: "ann".to_string(), window: Window { start: 0, end: 10_000 } };
/// assert_eq!(counts.read()?, [(first, 2_i64)]);
/// # Ok::<(), logmill_streams::testing::TestError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Windows(Result<Shape, String>);

#[derive(Clone, Debug)]
enum Shape {
    Fixed(fixed::Grid),
    Sliding(i64),
}

impl Windows {
    /// Windows of one size that follow each other, from the Unix epoch on.
    pub fn tumbling(size: Duration) -> Self {
        Self::hopping(size, size)
    }

    /// Windows of one size, one starting at each multiple of `advance`. A record is in several.
    pub fn hopping(size: Duration, advance: Duration) -> Self {
        let (size, advance) = (millis(size), millis(advance));
        Self(if advance < 1 || advance > size {
            Err(format!(
                "windows of {size} ms cannot advance by {advance} ms; it must be from 1 ms to their size"
            ))
        } else if size / advance > MAX_OVERLAP {
            Err(format!(
                "a record would be in {} windows, and {MAX_OVERLAP} is the limit; advance further",
                size / advance
            ))
        } else {
            Ok(Shape::Fixed(fixed::Grid::Hopping { size, advance }))
        })
    }

    /// One window for each different set of a key's records that lie within `span` of each other: one that
    /// ends at each record, and one that starts just after it.
    ///
    /// A record costs as much as its key has records within `span`.
    pub fn sliding(span: Duration) -> Self {
        Self(Ok(Shape::Sliding(millis(span))))
    }

    /// The hours, days, weeks, months or years of a time zone: a name such as `Europe/Paris`, or an offset such
    /// as `+08:00`. A day on which the clocks change has 23 or 25 hours.
    ///
    /// The rules of time zones are compiled in, so that all nodes agree.
    pub fn calendar(unit: CalendarUnit, zone: &str) -> Self {
        Self(Calendar::new(unit, zone).map(|calendar| Shape::Fixed(fixed::Grid::Calendar(calendar))))
    }
}

/// Windows that follow a key's activity: a session lasts while its records are at most a gap apart.
///
/// A session's window is from its first record to its last. When it grows or two merge, the old rows are
/// deleted. With [final results](Grouped::final_results), a record that is more than the grace out of order
/// is late, since it could belong to a session that has been sent. Otherwise it may be the gap more than that.
///
/// Sessions merge, so an aggregate without a [merge function](Aggregator::merge) does not compile:
///
/// ```compile_fail,E0277
/// # use std::time::Duration;
/// # let job = logmill_streams::JobBuilder::new();
/// job.stream::<String, i64>("clicks")
///     .group_by_key()
///     .windowed_by(logmill_streams::Sessions::with_gap(Duration::from_secs(60)), Duration::ZERO)
///     .aggregate("visits", || 0_i64, |total, _, _| *total += 1);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Sessions {
    gap: i64,
}

impl Sessions {
    /// Sessions that end after `gap` without a record.
    pub fn with_gap(gap: Duration) -> Self {
        Self { gap: millis(gap) }
    }
}

/// What is common to all kinds of windows.
#[derive(Clone, Debug, Default)]
pub(crate) struct WindowRules {
    grace: Grace,
    final_results: bool,
    keep: i64,
}

impl sealed::Sealed for Windows {}
impl sealed::HasWindows for Windows {}
impl sealed::NeverMerges for Windows {}
impl sealed::Sealed for Sessions {}
impl sealed::HasWindows for Sessions {}

impl Windowing for Windows {
    type Key<K: Key> = Windowed<K>;

    fn aggregate<K: Key, V: Value, A: Value>(
        grouped: &Grouped<K, V, Self>,
        store: Stored,
        aggregator: Aggregator<K, V, A>,
    ) -> Table<Windowed<K>, A> {
        let Grouped { stream, windows, rules } = grouped;
        // After a mistake the job is never built, and any shape will do.
        let shape = windows.0.clone().unwrap_or_else(|mistake| {
            stream.job.require(false, || mistake);
            Shape::Sliding(0)
        });
        match shape {
            Shape::Fixed(grid) => fixed::aggregate(stream, grid, rules, store, aggregator),
            Shape::Sliding(span) => sliding::aggregate(stream, span, rules, store, aggregator),
        }
    }
}

impl Windowing for Sessions {
    type Key<K: Key> = Windowed<K>;

    fn aggregate<K: Key, V: Value, A: Value>(
        grouped: &Grouped<K, V, Self>,
        store: Stored,
        aggregator: Aggregator<K, V, A>,
    ) -> Table<Windowed<K>, A> {
        let Grouped { stream, windows, rules } = grouped;
        stream.job.require(windows.gap > 0, || "the gap of sessions must be at least 1 ms".into());
        stream.job.require(aggregator.can_merge(), || {
            format!("sessions can merge, so the aggregator of {:?} needs a merge function", store.name)
        });
        sessions::aggregate(stream, windows.gap, rules, store, aggregator)
    }
}

impl<K: Key, V: Value> Grouped<K, V> {
    /// Splits each group by [`Windows`] or [`Sessions`] of event time.
    ///
    /// A window takes records until event time has passed its end by `grace`. Then it closes, and its row is
    /// removed without a deletion being sent on.
    pub fn windowed_by<W: Windowing + sealed::HasWindows>(
        &self,
        windows: W,
        grace: impl Into<Grace>,
    ) -> Grouped<K, V, W> {
        let rules = WindowRules { grace: grace.into(), ..WindowRules::default() };
        Grouped { stream: self.stream.clone(), windows, rules }
    }
}

impl<K, V, W: sealed::HasWindows> Grouped<K, V, W> {
    /// Sends each window on once, when it closes, with its last instant as timestamp.
    ///
    /// Queries still see the open windows. To join the results, [store](Table::store) them first.
    pub fn final_results(mut self) -> Self {
        self.rules.final_results = true;
        self
    }

    /// Keeps the rows of closed windows for this much more event time, for queries and joins.
    pub fn keep_for(mut self, duration: Duration) -> Self {
        self.rules.keep = millis(duration);
        self
    }
}
