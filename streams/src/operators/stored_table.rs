//! The operator behind every table that has a store: it writes rows, sends on changes, and expires rows.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use crate::dsl::{Lookup, Seen, View};
use crate::engine::{
    Advanced, Agenda, Cx, Done, KeyLayout, Meta, Next, Operator, Rows, Shared, Wiring, catch, items,
};
use crate::graph::{Need, Node, NodeId};
use crate::row::RowHeader;
use crate::runtime::{Clock, KeyCheck, StoreKind, StorePlan};
use crate::{Change, JobBuilder, Key, Stored, Stream, Table, Value};

/// When the changes made by [`StoredTable::fold`] are sent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    AtOnce,
    /// The latest for each key, at the next commit.
    AtCommit,
    /// Not by this operator. Final results are sent when their windows close.
    Never,
}

/// Everything that a table's operator and its lookups are made from.
pub(crate) struct TableSpec<K> {
    pub stored: Stored,
    pub layout: KeyLayout<K>,
    /// The node that owns the store.
    pub node: NodeId,
}

impl<K: Key> TableSpec<K> {
    /// For the node that is added to `job` next.
    pub fn new(job: &JobBuilder, stored: Stored, layout: KeyLayout<K>) -> Arc<Self> {
        job.require_name(&stored.name);
        Arc::new(Self { stored, layout, node: job.next_id() })
    }

    /// The table's store, with its own side stores and those named here.
    pub fn stores(&self, main: StorePlan, sides: &[&str]) -> Vec<StorePlan> {
        let sides = [sides, if self.stored.ttl.is_some() { &["ttl"] } else { &[] }].concat();
        StorePlan { in_memory: self.stored.in_memory, ..main }.with_sides(&sides)
    }

    /// The store of a table without windows.
    pub fn plain_store<V: Value>(&self) -> StorePlan {
        StorePlan::typed::<K, V>(&self.stored.name, StoreKind::KeyValue)
    }

    pub fn rows<V: Value>(&self, wiring: &mut Wiring<'_>) -> Shared<Rows<K, V>> {
        wiring.shared(self.node, |wiring| {
            wiring.count_cache();
            RefCell::new(Rows::new(wiring.store(&self.stored.name), self.layout))
        })
    }

    fn backlog<V: Value>(&self, wiring: &mut Wiring<'_>) -> Shared<Backlog<V>> {
        wiring.shared(self.node, |_| RefCell::new(Backlog { rows: Vec::new(), is_read: false }))
    }

    pub fn view<V: Value>(self: &Arc<Self>) -> View<K, V> {
        let spec = self.clone();
        Arc::new(move |wiring, seen| -> Lookup<K, V> {
            let (rows, backlog) = (spec.rows::<V>(wiring), spec.backlog::<V>(wiring));
            backlog.borrow_mut().is_read |= seen == Seen::Sent;
            Rc::new(move |cx, key, show| {
                let (mut rows, backlog) = (rows.borrow_mut(), backlog.borrow());
                let slot = rows.get(cx, key)?;
                let mark = slot.mark.filter(|_| seen == Seen::Sent);
                let unsent = mark.and_then(|mark| backlog.rows[mark as usize].as_ref());
                if let Some(value) = unsent.map_or(&slot.value, |unsent| &unsent.old) {
                    show(value, slot.header.timestamp);
                }
                Ok(())
            })
        })
    }

    pub fn operator<V: Value>(&self, wiring: &mut Wiring<'_>) -> StoredTable<K, V> {
        let name = &self.stored.name;
        StoredTable {
            name: name.clone(),
            rows: self.rows(wiring),
            next: wiring.next(),
            needs_old: wiring.needs_old(),
            sending: if self.stored.every_update || wiring.every_update() {
                Sending::AtOnce
            } else {
                Sending::AtCommit
            },
            ttl: self.stored.ttl.map(|ttl| (ttl, Agenda::new(wiring.side_store(name, "ttl")))),
            backlog: self.backlog(wiring),
            clock: i64::MIN,
            passed_on: i64::MIN,
        }
    }
}

/// A row that has changed since it was last sent on. Its slot's mark is its place in the list of these.
struct Unsent<V> {
    slot: usize,
    old: Option<V>,
    existed: bool,
    stamp: i64,
}

struct Backlog<V> {
    rows: Vec<Option<Unsent<V>>>,
    /// Whether a join looks at the old values.
    is_read: bool,
}

pub(crate) struct StoredTable<K, V> {
    pub name: String,
    /// Never borrowed while a record is pushed on, since what follows may look into it.
    pub rows: Shared<Rows<K, V>>,
    pub next: Next<K, Change<V>>,
    pub sending: Sending,
    /// The clock that has reached it.
    pub clock: i64,
    needs_old: bool,
    ttl: Option<(i64, Agenda)>,
    backlog: Shared<Backlog<V>>,
    passed_on: i64,
}

/// Whether a row was there before a [`StoredTable::fold`], and where it is in the cache.
pub(crate) struct Folded {
    pub slot: usize,
    pub created: bool,
}

impl<K: Key, V: Value> StoredTable<K, V> {
    /// Sets or deletes a row, and sends the change on at once.
    pub fn upsert(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, new: Option<V>) -> Done {
        let mut rows = self.rows.borrow_mut();
        let mut header = RowHeader { timestamp: meta.timestamp, expires_at: None };
        let (mut old, mut may_exist) = (None, true);
        if self.needs_old || self.ttl.is_some() {
            let slot = rows.get(cx, &key)?;
            may_exist = slot.value.is_some();
            old = slot.value.as_ref().filter(|_| self.needs_old).cloned();
            let expiry = slot.header.expires_at;
            header.expires_at =
                new.as_ref().map_or(Ok(None), |_| renew(&mut self.ttl, cx, &mut rows, &key, expiry))?;
        }
        if may_exist || new.is_some() {
            rows.write_through(cx, &key, new.as_ref(), header)?;
        }
        drop(rows);
        self.next.push(cx, meta, key, Change { old, new })
    }

    /// Like [`upsert`](Self::upsert), but deleting a row that is not there does nothing.
    pub fn set_result(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, new: Option<V>) -> Done {
        if new.is_none() && self.rows.borrow_mut().get(cx, &key)?.value.is_none() {
            return Ok(());
        }
        self.upsert(cx, meta, key, new)
    }

    /// Has `change` work on a row in place. The row's timestamp becomes the largest behind it.
    #[inline]
    pub fn fold(
        &mut self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        key: &K,
        change: impl FnOnce(&mut Option<V>) -> Done,
    ) -> Done<Folded> {
        let mut rows = self.rows.borrow_mut();
        let index = rows.find(cx, key)?;
        let slot = rows.change(index);
        let (existed, first_change) = (slot.value.is_some(), slot.mark.is_none());
        let wants_old =
            || self.needs_old || self.sending == Sending::AtCommit && self.backlog.borrow().is_read;
        let keeps_old = first_change && self.sending != Sending::Never && wants_old();
        let old = if keeps_old { slot.value.clone() } else { None };
        if let Err(fault) = catch(|| change(&mut slot.value)) {
            if keeps_old || !existed {
                slot.value = old;
            }
            return Err(fault);
        }
        let timestamp = if existed { slot.header.timestamp.max(meta.timestamp) } else { meta.timestamp };
        let (exists, expiry) = (slot.value.is_some(), slot.header.expires_at);
        let expires_at = if exists { renew(&mut self.ttl, cx, &mut rows, key, expiry)? } else { None };
        let slot = rows.peek(index);
        slot.header = RowHeader { timestamp, expires_at };
        match (self.sending, slot.mark) {
            (Sending::Never, _) => {}
            (Sending::AtOnce, _) if !existed && !exists => {}
            (Sending::AtOnce, _) => {
                let new = slot.value.clone();
                drop(rows);
                self.next.push(cx, &Meta { timestamp, ..*meta }, key.clone(), Change { old, new })?;
            }
            (Sending::AtCommit, None) => {
                let unsent = &mut self.backlog.borrow_mut().rows;
                slot.mark = Some(unsent.len() as u32);
                unsent.push(Some(Unsent { slot: index, old, existed, stamp: meta.stamp }));
            }
            (Sending::AtCommit, Some(mark)) => {
                if let Some(unsent) = &mut self.backlog.borrow_mut().rows[mark as usize] {
                    unsent.stamp = unsent.stamp.max(meta.stamp);
                }
            }
        }
        Ok(Folded { slot: index, created: exists && !existed })
    }

    /// Removes a row without telling what follows, once its last change has been sent.
    pub fn forget(&mut self, cx: &mut Cx<'_>, slot: usize) -> Done {
        self.send_slot(cx, slot)?;
        let mut rows = self.rows.borrow_mut();
        let slot = rows.change(slot);
        (slot.value, slot.header.expires_at) = (None, None);
        Ok(())
    }

    /// As [`forget`](Self::forget), without reading a row that is not in the cache.
    pub fn forget_stored(&mut self, cx: &mut Cx<'_>, stored_key: &[u8]) -> Done {
        let mut rows = self.rows.borrow_mut();
        let Some(slot) = rows.cached(&(rows.layout.read)(stored_key)?) else {
            return Ok(cx.host.delete(rows.store, stored_key)?);
        };
        let exists = rows.peek(slot).value.is_some();
        drop(rows);
        if exists { self.forget(cx, slot) } else { Ok(()) }
    }

    /// Sends on a change of the operator's own making, and applies the error policy to it.
    pub fn send(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, slot: usize, old: Option<V>) -> Done {
        let rows = self.rows.borrow();
        let (key, row) = rows.at(slot);
        let (key, new) = (key.clone(), row.value.clone());
        drop(rows);
        self.next.push(cx, meta, key, Change { old, new })?;
        let rows = self.rows.borrow();
        let (key, row) = rows.at(slot);
        cx.settle_row(&self.name, meta.timestamp, key, row.value.as_ref())
    }

    fn send_slot(&mut self, cx: &mut Cx<'_>, slot: usize) -> Done {
        let mark = self.rows.borrow_mut().peek(slot).mark;
        mark.map_or(Ok(()), |mark| self.send_unsent(cx, mark as usize))
    }

    fn send_unsent(&mut self, cx: &mut Cx<'_>, mark: usize) -> Done {
        let unsent = self.backlog.borrow_mut().rows[mark].take();
        let Some(Unsent { slot, old, existed, stamp }) = unsent else { return Ok(()) };
        let mut rows = self.rows.borrow_mut();
        let row = rows.peek(slot);
        row.mark = None;
        let (exists, meta) = (row.value.is_some(), Meta::at(row.header.timestamp, stamp));
        drop(rows);
        if existed || exists { self.send(cx, &meta, slot, old) } else { Ok(()) }
    }

    /// Deletes the rows whose time is up, and says whether more are.
    fn expire(&mut self, cx: &mut Cx<'_>) -> Done<bool> {
        let (now, mut seen) = (cx.host.now(), BTreeSet::new());
        while let Some((_, chunk)) = self.ttl.as_mut().map_or(Ok(None), |(_, agenda)| agenda.pop(cx, now))? {
            for stored_key in items(&chunk) {
                let stored_key = stored_key?;
                if seen.insert(chunk.slice_ref(stored_key)) {
                    self.expire_row(cx, stored_key, now)?;
                }
                cx.work();
            }
        }
        self.ttl.as_mut().map_or(Ok(false), |(_, agenda)| agenda.is_due(cx, now))
    }

    fn expire_row(&mut self, cx: &mut Cx<'_>, stored_key: &[u8], now: i64) -> Done {
        let mut rows = self.rows.borrow_mut();
        let key = (rows.layout.read)(stored_key)?;
        let slot = rows.find(cx, &key)?;
        let row = rows.peek(slot);
        let (header, exists) = (row.header, row.value.is_some());
        drop(rows);
        match (header.expires_at.filter(|_| exists), &mut self.ttl) {
            (Some(later), Some((ttl, agenda))) if later > now => {
                // A row that was deleted and written again has several items. At round times they meet, and merge.
                let round = later - later.rem_euclid((*ttl / 2).max(1));
                agenda.add(cx, if round > now { round } else { later }, stored_key)
            }
            (Some(_), _) => {
                self.send_slot(cx, slot)?;
                let old = self.rows.borrow_mut().peek(slot).value.clone();
                self.forget(cx, slot)?;
                self.rows.borrow_mut().write_slot(cx, slot)?;
                if self.sending == Sending::Never {
                    return Ok(());
                }
                let time = header.timestamp.max(self.clock);
                self.send(cx, &Meta::at(time, time), slot, old)
            }
            (None, _) => Ok(()),
        }
    }
}

/// A row's new expiry time. A row enters the agenda when it is new, and is put back if it has been written since.
#[inline]
fn renew<K: Key, V: Value>(
    ttl: &mut Option<(i64, Agenda)>,
    cx: &mut Cx<'_>,
    rows: &mut Rows<K, V>,
    key: &K,
    expiry: Option<i64>,
) -> Done<Option<i64>> {
    let Some((ttl, agenda)) = ttl else { return Ok(None) };
    let time = cx.host.now().saturating_add(*ttl);
    if expiry.is_none_or(|expiry| time < expiry) {
        agenda.add(cx, time, rows.stored_key(key)?)?;
    }
    Ok(Some(time))
}

impl<K: Key, V: Value> Operator for StoredTable<K, V> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        self.clock = clock.time;
        let busy = self.expire(cx)?;
        if flush {
            let unsent = self.backlog.borrow().rows.len();
            (0..unsent).try_for_each(|mark| self.send_unsent(cx, mark))?;
            self.backlog.borrow_mut().rows.clear();
            self.rows.borrow_mut().write_changes(cx, &self.name)?;
        }
        if self.backlog.borrow().rows.is_empty() {
            self.passed_on = clock.time;
        }
        let mut advanced =
            Advanced::to(self.passed_on).busy(busy).unflushed(self.rows.borrow_mut().settle(cx));
        if let Some((_, agenda)) = &mut self.ttl {
            advanced = advanced.unflushed(agenda.settle(cx, flush)?).waking_at(agenda.next_time(cx)?);
        }
        Ok(advanced)
    }
}

impl<K: Key, V: Value> Stream<K, Option<V>> {
    /// The table of each key's latest value, in the order of arrival. `None` deletes the key.
    pub fn to_table(&self, store: impl Into<Stored>) -> Table<K, V> {
        let stored = store.into();
        let stream = self.placed(&stored.name, KeyCheck::Warn);
        let (parent, spec) = (stream.node, TableSpec::new(&self.job, stored, KeyLayout::plain()));
        let own = spec.clone();
        let node = Node::new(format!("keep table {}", spec.stored.name), &[parent], move |wiring| {
            let table = own.operator::<V>(wiring);
            let table = wiring.schedule(table);
            wiring.listen(parent, move |cx, meta, key: K, value| match key.is_none() {
                true => Ok(()),
                false => table.borrow_mut().upsert(cx, meta, key, value),
            });
        });
        let every_update = if spec.stored.every_update { Need::Yes } else { Need::PassedOn };
        let stores = spec.stores(spec.plain_store::<V>(), &[]);
        Table { changes: stream.then(Node { stores, every_update, ..node }), view: Some(spec.view()) }
    }
}

impl<K: Key, V: Value> Stream<K, V> {
    /// The table of each key's latest value, in the order of arrival.
    pub fn latest(&self, store: impl Into<Stored>) -> Table<K, V> {
        let stored = store.into();
        let placed = self.placed(&stored.name, KeyCheck::Warn);
        placed.apply("", |cx, meta, key, value, next| next.push(cx, meta, key, Some(value))).to_table(stored)
    }
}

impl<K: Key, V: Value> Table<K, V> {
    /// A copy of the table in a store of its own, where it can be queried.
    pub fn store(&self, store: impl Into<Stored>) -> Self {
        self.to_stream().to_table(store)
    }
}
