//! Tables that keep their past, and joining a stream with them as of each record's timestamp.
//!
//! A version's key is the row's key, terminated, and its timestamp inverted, so that a forward scan from a
//! time finds the version in force. Its value is a byte that says whether the row exists, and the value.

use std::cell::RefCell;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use crate::codec::{self, Reader};
use crate::dsl::millis;
use crate::engine::{
    Advanced, Agenda, Cx, Done, KeyLayout, Meta, Operator, Shared, Wiring, items, key_bytes, put_optional,
    stored,
};
use crate::graph::{Node, NodeId};
use crate::operators::stored_table::{StoredTable, TableSpec};
use crate::runtime::{Clock, KeyCheck};
use crate::{Data, JobBuilder, Key, Source, Stored, Stream, Table, Value};

/// A table that knows what each key's value was at any time in a recent stretch of event time.
///
/// Timestamps decide which value is the latest, not the order of arrival. A write that is further out of
/// order than the history is late. Old versions are kept until every joined stream has passed them.
///
/// ```
/// use std::time::Duration;
/// use logmill_streams::testing::TestDriver;
///
/// let driver = TestDriver::start(|job| {
///     let rates = job.versioned_table::<String, f64>("rates", "rates", Duration::from_secs(3600));
///     job.stream::<String, f64>("payments").join_as_of(&rates, |amount, rate| amount * rate).to("euros");
/// })?;
/// driver.topic::<String, f64>("rates").send_at("USD", 0.5, 1_000)?;
/// driver.topic::<String, f64>("rates").send_at("USD", 2.0, 5_000)?;
/// driver.topic::<String, f64>("payments").send_at("USD", 100.0, 3_000)?;
/// assert_eq!(driver.topic::<(), f64>("euros").read()?, [((), 50.0)]);
/// # Ok::<(), logmill_streams::testing::TestError>(())
/// ```
pub struct VersionedTable<K, V> {
    latest: Table<K, V>,
    name: String,
}

impl<K, V> VersionedTable<K, V> {
    /// The table of each key's latest version. A write that is not the latest does not change it.
    pub fn latest(&self) -> &Table<K, V> {
        &self.latest
    }
}

impl JobBuilder {
    /// Reads topics as a [`VersionedTable`] that reaches `history` back. Queries see its latest values.
    pub fn versioned_table<K: Key, V: Value>(
        &self,
        source: impl Into<Source<K, V>>,
        store: impl Into<Stored>,
        history: Duration,
    ) -> VersionedTable<K, V> {
        self.changelog(source.into()).to_versioned_table(store, history)
    }
}

impl<K: Key, V: Value> Stream<K, Option<V>> {
    /// The [`VersionedTable`] of these values, reaching `history` back. `None` deletes the key.
    pub fn to_versioned_table(&self, store: impl Into<Stored>, history: Duration) -> VersionedTable<K, V> {
        let (store, history) = (store.into(), millis(history));
        let name = store.name.clone();
        self.job.require(store.ttl.is_none(), || format!("the versioned table {name:?} cannot have a TTL"));
        let stream = self.placed(&name, KeyCheck::Warn);
        let (parent, spec) = (stream.node, TableSpec::new(&self.job, store, KeyLayout::plain()));
        let own = spec.clone();
        let node =
            Node::new(format!("keep table {name} with {history} ms of history"), &[parent], move |wiring| {
                let versions = Versions::<K, V> {
                    latest: own.operator(wiring),
                    store: wiring.side_store(&own.stored.name, "versions"),
                    pruning: Agenda::new(wiring.side_store(&own.stored.name, "pruning")),
                    history,
                    readers: readers(wiring, own.node),
                };
                let versions = wiring.schedule(versions);
                wiring.listen(parent, move |cx, meta, key, value| {
                    versions.borrow_mut().write(cx, meta, key, value)
                });
            });
        let stores = spec.stores(spec.plain_store::<V>(), &["versions", "pruning"]);
        let changes = stream.then(Node { stores, uses_clock: true, ..node });
        VersionedTable { latest: Table { changes, view: Some(spec.view()) }, name }
    }
}

/// The clocks of the streams that are joined with a table.
fn readers(wiring: &mut Wiring<'_>, table: NodeId) -> Shared<Vec<Clock>> {
    wiring.shared(table, |_| RefCell::new(Vec::new()))
}

/// The range of a key's versions from the one in force at `time` back.
fn versions_from(key: &impl Key, time: i64) -> Done<(Vec<u8>, Option<Vec<u8>>)> {
    let mut from = Vec::new();
    codec::put_terminated(&mut from, key_bytes(key, &mut Vec::new())?);
    let to = codec::after_prefix(&from);
    codec::put_ordered(&mut from, !time);
    Ok((from, to))
}

struct Versions<K, V> {
    latest: StoredTable<K, V>,
    store: usize,
    /// Each version, by its time. Once that is out of reach, the versions before it are.
    pruning: Agenda,
    history: i64,
    readers: Shared<Vec<Clock>>,
}

impl<K: Key, V: Value> Versions<K, V> {
    fn write(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, value: Option<V>) -> Done {
        if key.is_none() {
            return Ok(());
        }
        if meta.stamp.max(self.latest.clock) > meta.timestamp.saturating_add(self.history) {
            cx.host.count_late(1);
            return Ok(());
        }
        let ((version, _), mut bytes) = (versions_from(&key, meta.timestamp)?, Vec::new());
        put_optional(&mut bytes, value.as_ref())?;
        cx.host.put(self.store, &version, &bytes)?;
        self.pruning.add(cx, meta.timestamp, &version)?;
        match cx.first_key(self.store, row_of(&version), Some(&version))? {
            Some(_newer) => Ok(()),
            None => self.latest.upsert(cx, meta, key, value),
        }
    }

    /// Removes the versions before this one, and itself if it is a deletion.
    fn prune(&self, cx: &mut Cx<'_>, version: &[u8]) -> Done {
        let mut obsolete = Vec::new();
        cx.scan(self.store, version, codec::after_prefix(row_of(version)).as_deref(), |key, value| {
            if key != version || value == [0] {
                obsolete.push(key.to_vec());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(obsolete.iter().try_for_each(|key| cx.host.delete(self.store, key))?)
    }
}

fn row_of(version: &[u8]) -> &[u8] {
    &version[..version.len().saturating_sub(size_of::<i64>())]
}

impl<K: Key, V: Value> Operator for Versions<K, V> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        let readers =
            self.readers.borrow().iter().filter(|reader| !reader.idle).map(|reader| reader.time).min();
        let through = clock.time.min(readers.unwrap_or(i64::MAX)).saturating_sub(self.history);
        while let Some((_, chunk)) = self.pruning.pop(cx, through)? {
            for version in items(&chunk) {
                self.prune(cx, version?)?;
                cx.work();
            }
        }
        let advanced = self.latest.advance(cx, clock, flush)?;
        Ok(advanced.busy(self.pruning.is_due(cx, through)?).unflushed(self.pruning.settle(cx, flush)?))
    }
}

/// Tells a table how far a stream that is joined with it has come.
struct AsOf {
    readers: Shared<Vec<Clock>>,
    index: usize,
}

impl Operator for AsOf {
    fn advance(&mut self, _: &mut Cx<'_>, clock: Clock, _: bool) -> Done<Advanced> {
        self.readers.borrow_mut()[self.index] = clock;
        Ok(Advanced::to(clock.time))
    }
}

impl<K: Key, V: Value> Stream<K, V> {
    /// Joins each record with the value that its key had at the record's timestamp, and drops it if there was
    /// none. To give the table's updates time to arrive, [`hold_back`](Self::hold_back) the stream first.
    pub fn join_as_of<T: Value, R: Data>(
        &self,
        table: &VersionedTable<K, T>,
        join: impl Fn(V, &T) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.look_up_as_of("join", table, move |value, row| row.map(|row| join(value, row)))
    }

    /// Like [`join_as_of`](Self::join_as_of), but a record without a row is joined with `None`.
    pub fn left_join_as_of<T: Value, R: Data>(
        &self,
        table: &VersionedTable<K, T>,
        join: impl Fn(V, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.look_up_as_of("left join", table, move |value, row| Some(join(value, row)))
    }

    fn look_up_as_of<T: Value, R: Data>(
        &self,
        kind: &str,
        table: &VersionedTable<K, T>,
        join: impl Fn(V, Option<&T>) -> Option<R> + Send + Sync + 'static,
    ) -> Stream<K, R> {
        table.latest.changes.must_fit(&self.job);
        let stream = self.placed("join", KeyCheck::Fail);
        let (parent, table_node, name, join) =
            (stream.node, table.latest.changes.node, table.name.clone(), Arc::new(join));
        let node = Node::new(format!("{kind} table {name} as of each record"), &[parent], move |wiring| {
            let readers = readers(wiring, table_node);
            let index = readers.borrow().len();
            readers.borrow_mut().push(Clock::START);
            wiring.schedule(AsOf { readers, index });
            let (store, join, mut next) = (wiring.side_store(&name, "versions"), join.clone(), wiring.next());
            wiring.listen(parent, move |cx, meta, key: K, value: V| {
                if value.is_none() {
                    return Ok(());
                }
                let row =
                    if key.is_none() { None } else { version_at::<T>(cx, store, &key, meta.timestamp)? };
                join(value, row.as_ref()).map_or(Ok(()), |result| next.push(cx, meta, key, result))
            });
        });
        stream.then(Node { looks_into: Some(table_node), uses_clock: true, ..node })
    }
}

fn version_at<T: Value>(cx: &mut Cx<'_>, store: usize, key: &impl Key, time: i64) -> Done<Option<T>> {
    let ((from, to), mut row) = (versions_from(key, time)?, None);
    cx.scan(store, &from, to.as_deref(), |_, value| {
        let mut reader = Reader(value);
        if reader.byte()? != 0 {
            row = Some(stored(reader.nullable()?)?);
        }
        Ok(ControlFlow::Break(()))
    })?;
    Ok(row)
}

impl<K, V> fmt::Debug for VersionedTable<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("VersionedTable").field(&self.name).finish()
    }
}
