//! Joining two tables by their keys.
//!
//! The result has a store of its own. What follows it then gets the old value that it was really sent, even
//! where both sides come from one table and change at once.

use std::sync::Arc;

use crate::dsl::{Lookup, Seen};
use crate::engine::{Cx, Done, KeyLayout, Meta, Shared, Wiring};
use crate::graph::{Node, NodeId};
use crate::operators::stored_table::{StoredTable, TableSpec};
use crate::{Change, Data, Key, Stored, Table, Value};

impl<K: Key, V: Data> Table<K, V> {
    /// The table of the keys that both tables have, kept in `store`.
    pub fn join<T: Data, R: Value>(
        &self,
        store: impl Into<Stored>,
        other: &Table<K, T>,
        join: impl Fn(&V, &T) -> R + Send + Sync + 'static,
    ) -> Table<K, R> {
        self.join_by_key("join", store.into(), other, move |left, right| Some(join(left?, right?)))
    }

    /// The table of this table's keys, each joined with the other's row if there is one.
    pub fn left_join<T: Data, R: Value>(
        &self,
        store: impl Into<Stored>,
        other: &Table<K, T>,
        join: impl Fn(&V, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Table<K, R> {
        self.join_by_key("left join", store.into(), other, move |left, right| Some(join(left?, right)))
    }

    /// The table of the keys that either table has.
    pub fn outer_join<T: Data, R: Value>(
        &self,
        store: impl Into<Stored>,
        other: &Table<K, T>,
        join: impl Fn(Option<&V>, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Table<K, R> {
        let join = move |left: Option<&V>, right: Option<&T>| {
            (left.is_some() || right.is_some()).then(|| join(left, right))
        };
        self.join_by_key("outer join", store.into(), other, join)
    }

    fn join_by_key<T: Data, R: Value>(
        &self,
        kind: &str,
        store: Stored,
        other: &Table<K, T>,
        join: impl Fn(Option<&V>, Option<&T>) -> Option<R> + Send + Sync + 'static,
    ) -> Table<K, R> {
        let job = &self.changes.job;
        let (left_view, right_view) = (self.joined_in(job), other.joined_in(job));
        let (left, right) = (self.changes.node, other.changes.node);
        let (spec, join) = (TableSpec::new(job, store, KeyLayout::plain()), Arc::new(join));
        let own = spec.clone();
        let node =
            Node::new(format!("{kind} tables into {}", spec.stored.name), &[left, right], move |wiring| {
                let results = own.operator::<R>(wiring);
                let results = wiring.schedule(results);
                let (lefts, rights, join, flipped) = (
                    left_view(wiring, Seen::Sent),
                    right_view(wiring, Seen::Sent),
                    join.clone(),
                    join.clone(),
                );
                // Listeners of one parent are called in the reverse of this order.
                listen(wiring, right, lefts, results.clone(), move |right, left| flipped(left, right));
                listen(wiring, left, rights, results, move |left, right| join(left, right));
            });
        let stores = spec.stores(spec.plain_store::<R>(), &[]);
        Table { changes: self.changes.then(Node { stores, ..node }), view: Some(spec.view()) }
    }
}

/// Has each change of one side looked up in the other.
fn listen<K: Key, V: Data, T: Data, R: Value>(
    wiring: &mut Wiring<'_>,
    side: NodeId,
    other: Lookup<K, T>,
    results: Shared<StoredTable<K, R>>,
    join: impl Fn(Option<&V>, Option<&T>) -> Option<R> + 'static,
) {
    wiring.listen(side, move |cx: &mut Cx<'_>, meta, key: K, change: Change<V>| -> Done {
        let (mut result, mut timestamp) = (None, meta.timestamp);
        // If the join fails, the old result is still out of date, and goes.
        cx.guard(|cx| {
            let mut found = false;
            other(cx, &key, &mut |row, written| {
                (found, timestamp) = (true, timestamp.max(written));
                result = join(change.new.as_ref(), Some(row));
            })?;
            if !found {
                result = join(change.new.as_ref(), None);
            }
            Ok(())
        })?;
        results.borrow_mut().set_result(cx, &Meta { timestamp, ..*meta }, key, result)
    });
}
