//! The stores of a processor. They have the same layout as tables, and can be queried as those can.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, ControlFlow, RangeBounds};
use std::time::Duration;

use super::{Context, Processor};
use crate::dsl::millis;
use crate::engine::{Advanced, Agenda, Cx, Done, Fault, Wiring, items, key_bytes, stored};
use crate::row::{self, RowHeader};
use crate::runtime::{Query, StoreKind, StorePlan};
use crate::{BoxError, JobBuilder, Key, Stored, Value, Window, Windowed};

/// Where a [`Processor`] declares its stores.
#[derive(Debug, Default)]
pub struct Stores(Vec<Declared>);

#[derive(Debug)]
struct Declared {
    plan: StorePlan,
    has_ttl: bool,
    /// For windows, how long after their end they are kept.
    keep: Option<i64>,
}

impl Stores {
    /// A store with one value for each key.
    pub fn key_value<K: Key, V: Value>(&mut self, store: impl Into<Stored>) -> KeyValueStore<K, V> {
        KeyValueStore(self.declare::<K, V>(store.into(), None), PhantomData)
    }

    /// A store with one value for each key and window or session. A row is removed once event time is more
    /// than `keep` past its window's end.
    pub fn windows<K: Key, V: Value>(
        &mut self,
        store: impl Into<Stored>,
        keep: Duration,
    ) -> WindowStore<K, V> {
        WindowStore(self.declare::<K, V>(store.into(), Some(millis(keep))), PhantomData)
    }

    fn declare<K: Key, V: Value>(&mut self, store: Stored, keep: Option<i64>) -> usize {
        let kind = if keep.is_some() { StoreKind::Window } else { StoreKind::KeyValue };
        let plan = StorePlan { in_memory: store.in_memory, ..StorePlan::typed::<K, V>(&store.name, kind) };
        self.0.push(Declared { plan, has_ttl: store.ttl.is_some(), keep });
        self.0.len() - 1
    }

    pub(super) fn plans(self, job: &JobBuilder) -> Vec<StorePlan> {
        let plans = self.0.into_iter().flat_map(|Declared { plan, has_ttl, keep }| {
            job.require_name(&plan.name);
            job.require(!has_ttl, || {
                format!("a processor's store cannot have a TTL; clear {:?} with timers", plan.name)
            });
            plan.with_sides(if keep.is_some() { &["expiry"] } else { &[] })
        });
        plans.collect()
    }

    pub(super) fn open(self, wiring: &Wiring<'_>) -> Vec<OpenStore> {
        let open = |Declared { plan, keep, .. }| OpenStore {
            store: wiring.store(&plan.name),
            expiry: keep.map(|keep| (keep, Agenda::new(wiring.side_store(&plan.name, "expiry")))),
            plan,
        };
        self.0.into_iter().map(open).collect()
    }
}

pub(super) struct OpenStore {
    plan: StorePlan,
    store: usize,
    expiry: Option<(i64, Agenda)>,
}

impl OpenStore {
    pub fn expire(&mut self, cx: &mut Cx<'_>, clock: i64, flush: bool, advanced: Advanced) -> Done<Advanced> {
        let Some((keep, agenda)) = &mut self.expiry else { return Ok(advanced) };
        let through = clock.saturating_sub(*keep + 1);
        while let Some((_, chunk)) = agenda.pop(cx, through)? {
            for key in items(&chunk) {
                cx.host.delete(self.store, key?)?;
                cx.work();
            }
        }
        Ok(advanced.busy(agenda.is_due(cx, through)?).unflushed(agenda.settle(cx, flush)?))
    }
}

impl<P: Processor> Context<'_, P> {
    fn read<V: Value>(&mut self, index: usize, key: &[u8]) -> Done<Option<V>> {
        let bytes = self.cx.host.get(self.bench.stores[index].store, key)?;
        bytes.map(|bytes| stored(row::read_value(&bytes)?.1)).transpose()
    }

    fn write(&mut self, index: usize, key: &[u8], value: Option<&impl Value>) -> Done {
        let store = self.bench.stores[index].store;
        let Some(value) = value else { return Ok(self.cx.host.delete(store, key)?) };
        let (header, mut bytes) =
            (RowHeader { timestamp: self.meta.timestamp, expires_at: None }, Vec::new());
        row::put_value(&mut bytes, header, value.encoded(&mut Vec::new())?);
        Ok(self.cx.host.put(store, key, &bytes)?)
    }

    /// The first `limit` rows in the range of `query` whose windows are `wanted`.
    fn select<K: Key, V: Value>(
        &mut self,
        index: usize,
        query: &Query,
        limit: usize,
        wanted: impl Fn(Window) -> bool,
    ) -> Done<Vec<(K, Option<Window>, V)>> {
        let OpenStore { plan, store, .. } = &self.bench.stores[index];
        let (range, mut rows) = (plan.range(query).map_err(Fault::fatal)?, Vec::new());
        self.cx.scan(*store, &range.from, range.to.as_deref(), |key, value| {
            let row = plan.row(key, Some(value)).map_err(Fault::fatal)?;
            if rows.len() < limit && row.window.is_none_or(&wanted) {
                rows.push((stored(Some(&row.key))?, row.window, stored(row.value)?));
            }
            Ok(if rows.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(rows)
    }
}

fn keys_in<K: Key>(range: impl RangeBounds<K>) -> Done<Query> {
    // The first key after another is that key and a zero.
    let bytes = |key: &K, after: bool| -> Done<_> {
        Ok(Some([key_bytes(key, &mut Vec::new())?, if after { &[0] } else { &[] }].concat()))
    };
    let from_key = match range.start_bound() {
        Bound::Included(key) => bytes(key, false)?,
        Bound::Excluded(key) => bytes(key, true)?,
        Bound::Unbounded => None,
    };
    let before_key = match range.end_bound() {
        Bound::Included(key) => bytes(key, true)?,
        Bound::Excluded(key) => bytes(key, false)?,
        Bound::Unbounded => None,
    };
    Ok(Query { from_key, before_key, ..Query::default() })
}

fn keys_with(prefix: &[u8]) -> Query {
    Query { prefix: Some(prefix.to_vec()), ..Query::default() }
}

/// A handle on a processor's store with one value for each key. Each task has its own rows.
///
/// Keys are ordered by their bytes, so negative integers come after the others.
pub struct KeyValueStore<K, V>(usize, PhantomData<fn() -> (K, V)>);

impl<K: Key, V: Value> KeyValueStore<K, V> {
    /// The value of a key.
    pub fn get(&self, cx: &mut Context<'_, impl Processor>, key: &K) -> Result<Option<V>, BoxError> {
        Ok(cx.read(self.0, key_bytes(key, &mut Vec::new())?)?)
    }

    /// Sets the value of a key.
    pub fn put(&self, cx: &mut Context<'_, impl Processor>, key: &K, value: &V) -> Result<(), BoxError> {
        Ok(cx.write(self.0, key_bytes(key, &mut Vec::new())?, Some(value))?)
    }

    /// Removes a key, if it is there.
    pub fn delete(&self, cx: &mut Context<'_, impl Processor>, key: &K) -> Result<(), BoxError> {
        Ok(cx.write(self.0, key_bytes(key, &mut Vec::new())?, None::<&V>)?)
    }

    /// The first `limit` rows whose keys are in a range.
    pub fn range(
        &self,
        cx: &mut Context<'_, impl Processor>,
        keys: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(K, V)>, BoxError> {
        self.rows(cx, &keys_in(keys)?, limit)
    }

    /// The first `limit` rows whose keys start with these bytes.
    pub fn prefix(
        &self,
        cx: &mut Context<'_, impl Processor>,
        prefix: impl AsRef<[u8]>,
        limit: usize,
    ) -> Result<Vec<(K, V)>, BoxError> {
        self.rows(cx, &keys_with(prefix.as_ref()), limit)
    }

    fn rows(
        &self,
        cx: &mut Context<'_, impl Processor>,
        query: &Query,
        limit: usize,
    ) -> Result<Vec<(K, V)>, BoxError> {
        Ok(cx
            .select(self.0, query, limit, |_| true)?
            .into_iter()
            .map(|(key, _, value)| (key, value))
            .collect())
    }
}

/// A handle on a processor's store with one value for each key and window. The processor chooses the bounds,
/// so this holds sessions too. Rows are ordered by key, and then by the window's end.
pub struct WindowStore<K, V>(usize, PhantomData<fn() -> (K, V)>);

impl<K: Key, V: Value> WindowStore<K, V> {
    /// The value of a key in a window with exactly these bounds.
    pub fn get(
        &self,
        cx: &mut Context<'_, impl Processor>,
        key: &K,
        window: Window,
    ) -> Result<Option<V>, BoxError> {
        Ok(cx.read(self.0, &window_key(key, window)?)?)
    }

    /// Sets the value of a key in a window.
    pub fn put(
        &self,
        cx: &mut Context<'_, impl Processor>,
        key: &K,
        window: Window,
        value: &V,
    ) -> Result<(), BoxError> {
        if window.end < window.start {
            return Err(format!("{window:?} ends before it starts").into());
        }
        let key = window_key(key, window)?;
        let OpenStore { store, expiry, .. } = &mut cx.bench.stores[self.0];
        if let (None, Some((_, agenda))) = (cx.cx.host.get(*store, &key)?, expiry) {
            agenda.add(&mut cx.cx, window.end, &key)?;
        }
        Ok(cx.write(self.0, &key, Some(value))?)
    }

    /// Removes a key's window, if it is there.
    pub fn delete(
        &self,
        cx: &mut Context<'_, impl Processor>,
        key: &K,
        window: Window,
    ) -> Result<(), BoxError> {
        Ok(cx.write(self.0, &window_key(key, window)?, None::<&V>)?)
    }

    /// A key's windows that end at `from` or later and start at `to` or earlier. With `time - gap` and
    /// `time + gap`, those are the sessions that a record joins.
    pub fn overlapping(
        &self,
        cx: &mut Context<'_, impl Processor>,
        key: &K,
        from: i64,
        to: i64,
    ) -> Result<Vec<(Window, V)>, BoxError> {
        let key = Some(key_bytes(key, &mut Vec::new())?.to_vec());
        let query = Query { key, from_time: Some(from), ..Query::default() };
        let rows = cx.select::<K, V>(self.0, &query, usize::MAX, |window| window.start <= to)?;
        Ok(rows.into_iter().filter_map(|(_, window, value)| Some((window?, value))).collect())
    }

    /// The first `limit` rows whose keys are in a range.
    pub fn range(
        &self,
        cx: &mut Context<'_, impl Processor>,
        keys: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(Windowed<K>, V)>, BoxError> {
        self.rows(cx, &keys_in(keys)?, limit)
    }

    /// The first `limit` rows whose keys start with these bytes.
    pub fn prefix(
        &self,
        cx: &mut Context<'_, impl Processor>,
        prefix: impl AsRef<[u8]>,
        limit: usize,
    ) -> Result<Vec<(Windowed<K>, V)>, BoxError> {
        self.rows(cx, &keys_with(prefix.as_ref()), limit)
    }

    fn rows(
        &self,
        cx: &mut Context<'_, impl Processor>,
        query: &Query,
        limit: usize,
    ) -> Result<Vec<(Windowed<K>, V)>, BoxError> {
        let rows = cx.select(self.0, query, limit, |_| true)?.into_iter();
        Ok(rows.filter_map(|(key, window, value)| Some((Windowed { key, window: window? }, value))).collect())
    }
}

fn window_key(key: &impl Key, window: Window) -> Done<Vec<u8>> {
    let mut out = Vec::new();
    row::put_window_key(&mut out, key_bytes(key, &mut Vec::new())?, window);
    Ok(out)
}

impl<K, V> fmt::Debug for KeyValueStore<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("KeyValueStore").field(&self.0).finish()
    }
}

impl<K, V> fmt::Debug for WindowStore<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("WindowStore").field(&self.0).finish()
    }
}
