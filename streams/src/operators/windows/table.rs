//! The table of a windowed aggregate: it closes windows, sends final results and expires rows.

use std::sync::Arc;

use super::WindowRules;
use crate::engine::{Advanced, Agenda, Cx, Done, KeyLayout, Meta, Operator, Wiring, items};
use crate::graph::{Need, Node};
use crate::operators::stored_table::{Sending, StoredTable, TableSpec};
use crate::runtime::{Clock, StoreKind, StorePlan};
use crate::{Aggregator, Key, Stored, Stream, Table, Value, Window, Windowed};

/// When the windows of one aggregate close.
#[derive(Clone, Copy, Debug)]
pub(super) struct Closing {
    /// A window is closed once the clock is this far past its end.
    pub delay: i64,
    /// How far its last instant is before its end: 1 or 0.
    pub open_end: i64,
}

impl Closing {
    #[inline]
    pub fn is_closed(self, window: Window, time: i64) -> bool {
        time >= window.end.saturating_add(self.delay)
    }
}

/// Everything that a [`WindowTable`] is made from.
pub(super) struct WindowSpec<K> {
    pub table: Arc<TableSpec<Windowed<K>>>,
    pub rules: WindowRules,
    pub closing: Closing,
}

impl<K: Key> WindowSpec<K> {
    /// For the node that is added after `stream` next.
    pub fn new<J, V>(
        stream: &Stream<J, V>,
        store: Stored,
        rules: &WindowRules,
        closing: Closing,
    ) -> Arc<Self> {
        stream.job.require(store.ttl.is_none(), || {
            format!("the windows of {:?} expire by event time; use keep_for() in place of a TTL", store.name)
        });
        Arc::new(Self {
            table: TableSpec::new(&stream.job, store, KeyLayout::windowed()),
            rules: rules.clone(),
            closing,
        })
    }

    pub fn label<V, A>(&self, aggregator: &Aggregator<K, V, A>, windows: &str) -> String {
        let results = if self.rules.final_results { ", final results only" } else { "" };
        format!("{} in {windows} into {}{results}", aggregator.label, self.table.stored.name)
    }

    /// Adds the node, with the side stores named here beside its own.
    pub fn finish<J, X, V, A: Value>(
        &self,
        stream: &Stream<J, X>,
        node: Node,
        aggregator: &Aggregator<K, V, A>,
        sides: &[&str],
    ) -> Table<Windowed<K>, A> {
        let name = &self.table.stored.name;
        // A window that was deleted and made again is in the agenda twice, and would be sent twice.
        stream.job.require(!(aggregator.deletes() && self.rules.final_results && self.rules.keep > 0), || {
            format!("{name:?} cannot have delete_if(), final_results() and keep_for() together; filter its results")
        });
        let main = StorePlan {
            hidden_suffix: aggregator.hidden_suffix,
            ..StorePlan::typed::<K, A>(name, StoreKind::Window)
        };
        let stores = self.table.stores(main, &[&["closing", "expiry"], sides].concat());
        let every_update = if self.rules.final_results && node.every_update != Need::Yes {
            Need::No
        } else {
            node.every_update
        };
        let node = Node { stores, every_update, topics: self.rules.grace.topics(), uses_clock: true, ..node };
        Table { changes: stream.then(node), view: (!self.rules.final_results).then(|| self.table.view()) }
    }

    pub fn operator<A: Value>(&self, wiring: &mut Wiring<'_>) -> WindowTable<K, A> {
        let mut table = self.table.operator(wiring);
        if self.rules.final_results {
            table.sending = Sending::Never;
        }
        let agenda = |part| Agenda::new(wiring.side_store(&table.name, part));
        WindowTable {
            open: agenda("closing"),
            closed: agenda("expiry"),
            closing: self.closing,
            keep: self.rules.keep,
            table,
        }
    }
}

pub(super) struct WindowTable<K, A> {
    pub table: StoredTable<Windowed<K>, A>,
    closing: Closing,
    keep: i64,
    /// The stored keys of the open windows, and of the closed ones that are kept, by their ends.
    open: Agenda,
    closed: Agenda,
}

impl<K: Key, A: Value> WindowTable<K, A> {
    /// The time by which a record is judged: its stamp, unless idleness has taken the clock past that.
    #[inline]
    pub fn time_of(&self, meta: &Meta<'_>) -> i64 {
        meta.stamp.max(self.table.clock)
    }

    #[inline]
    pub fn is_closed(&self, window: Window, meta: &Meta<'_>) -> bool {
        self.closing.is_closed(window, self.time_of(meta))
    }

    /// Changes the row of an open window, and gives its place in the cache.
    #[inline]
    pub fn fold(
        &mut self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        key: &Windowed<K>,
        change: impl FnOnce(&mut Option<A>) -> Done,
    ) -> Done<usize> {
        cx.work();
        let folded = self.table.fold(cx, meta, key, change)?;
        if folded.created {
            self.open.add(cx, key.window.end, self.table.rows.borrow_mut().stored_key(key)?)?;
        }
        Ok(folded.slot)
    }

    fn close(&mut self, cx: &mut Cx<'_>, end: i64, stored_key: &[u8]) -> Done {
        let is_final = self.table.sending == Sending::Never;
        if !is_final && self.keep == 0 {
            return self.forget(cx, stored_key);
        }
        if is_final && let Some(slot) = self.find(cx, stored_key)? {
            let last = end - self.closing.open_end;
            self.table.send(cx, &Meta::at(last, last), slot, None)?;
            if self.keep == 0 {
                self.table.forget(cx, slot)?;
            }
        }
        if self.keep > 0 { self.closed.add(cx, end, stored_key) } else { Ok(()) }
    }

    fn forget(&mut self, cx: &mut Cx<'_>, stored_key: &[u8]) -> Done {
        if self.closing.open_end > 0 {
            return self.table.forget_stored(cx, stored_key);
        }
        // Most sessions have been merged into others by now, and need no tombstone.
        self.find(cx, stored_key)?.map_or(Ok(()), |slot| self.table.forget(cx, slot))
    }

    /// The place in the cache of a window's row, if it still has one.
    fn find(&mut self, cx: &mut Cx<'_>, stored_key: &[u8]) -> Done<Option<usize>> {
        let mut rows = self.table.rows.borrow_mut();
        let key = (rows.layout.read)(stored_key)?;
        let slot = rows.find(cx, &key)?;
        Ok(rows.peek(slot).value.is_some().then_some(slot))
    }
}

impl<K: Key, A: Value> Operator for WindowTable<K, A> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        let Closing { delay, open_end } = self.closing;
        let closed_through = clock.time.saturating_sub(delay);
        while let Some((end, chunk)) = self.open.pop(cx, closed_through)? {
            for stored_key in items(&chunk) {
                self.close(cx, end, stored_key?)?;
                cx.work();
            }
        }
        let expired_through = closed_through.saturating_sub(self.keep);
        while let Some((_, chunk)) = self.closed.pop(cx, expired_through)? {
            for stored_key in items(&chunk) {
                self.forget(cx, stored_key?)?;
                cx.work();
            }
        }
        let mut advanced = self.table.advance(cx, clock, flush)?;
        if self.table.sending == Sending::Never {
            let next_end = self.open.next_time(cx)?.unwrap_or(i64::MAX);
            advanced = advanced
                .no_later_than(clock.time.saturating_sub(delay - 1 + open_end))
                .no_later_than(next_end - open_end);
        }
        Ok(advanced
            .busy(self.open.is_due(cx, closed_through)? || self.closed.is_due(cx, expired_through)?)
            .unflushed(self.open.settle(cx, flush)? + self.closed.settle(cx, flush)?))
    }
}
