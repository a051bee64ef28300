//! Holding back the changes of a table, so that each key sends at most one in a given time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use logmill_record::{Encoded, Serde, SerdeError};

use super::stored_table::TableSpec;
use crate::codec::{self, Reader};
use crate::dsl::{Lookup, View, millis};
use crate::engine::{
    Advanced, Agenda, Cx, Done, KeyLayout, Meta, Next, Operator, Rows, Shared, items, put_optional,
};
use crate::graph::{Need, Node};
use crate::runtime::{Clock, StorePlan};
use crate::{Change, Key, Stored, Table, Value};

/// The changes of one key that wait, as one.
#[derive(Clone)]
pub(crate) struct Held<V> {
    change: Change<V>,
    stamp: i64,
}

impl<V: Serde> Serde for Held<V> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        codec::put_signed(out, self.stamp);
        put_optional(out, self.change.old.as_ref())?;
        put_optional(out, self.change.new.as_ref())?;
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let mut reader = Reader(bytes.unwrap_or_default());
        Ok(Self {
            stamp: reader.signed()?,
            change: Change { old: reader.optional()?, new: reader.optional()? },
        })
    }
}

impl<K: Key, V: Value> Table<K, V> {
    /// Holds a key's changes for `wait` of event time, counted from the first, and then sends the latest.
    ///
    /// They wait in the store `name`, on disk, so there is no limit to set. Joins see the value from before
    /// them. For one result for each window, use [`final_results`](crate::Grouped::final_results).
    pub fn suppress(&self, name: &str, wait: Duration) -> Self {
        let (parent, wait) = (self.changes.node, millis(wait));
        let spec = TableSpec::new(&self.changes.job, Stored::named(name), KeyLayout::plain());
        let own = spec.clone();
        let node = Node::new(format!("suppress for {wait} ms in {name}"), &[parent], move |wiring| {
            let name = own.stored.name.clone();
            let due = Agenda::new(wiring.side_store(&name, "due"));
            let suppress = Suppress::<K, V> { rows: own.rows(wiring), next: wiring.next(), name, due, wait };
            let suppress = wiring.schedule(suppress);
            wiring.listen(parent, move |cx, meta, key, change| {
                suppress.borrow_mut().hold(cx, meta, &key, change)
            });
        });
        let stores = StorePlan::internal::<K>(name).with_sides(&["due"]);
        let node = Node { stores, uses_clock: true, old_values: Need::Yes, every_update: Need::No, ..node };
        Table {
            changes: self.changes.then(node),
            view: self.view.clone().map(|upstream| view(upstream, spec)),
        }
    }
}

fn view<K: Key, V: Value>(upstream: View<K, V>, spec: Arc<TableSpec<K>>) -> View<K, V> {
    Arc::new(move |wiring, seen| -> Lookup<K, V> {
        let (upstream, rows) = (upstream(wiring, seen), spec.rows::<Held<V>>(wiring));
        Rc::new(move |cx, key, show| {
            let mut rows = rows.borrow_mut();
            let slot = rows.get(cx, key)?;
            let Some(held) = &slot.value else { return upstream(cx, key, show) };
            held.change.old.iter().for_each(|old| show(old, slot.header.timestamp));
            Ok(())
        })
    })
}

struct Suppress<K, V> {
    name: String,
    rows: Shared<Rows<K, Held<V>>>,
    /// The keys that wait, by the timestamp of their first change.
    due: Agenda,
    wait: i64,
    next: Next<K, Change<V>>,
}

impl<K: Key, V: Value> Suppress<K, V> {
    fn hold(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: &K, change: Change<V>) -> Done {
        let mut rows = self.rows.borrow_mut();
        let index = rows.find(cx, key)?;
        let slot = rows.change(index);
        slot.header.timestamp = meta.timestamp;
        if let Some(held) = &mut slot.value {
            (held.change.new, held.stamp) = (change.new, held.stamp.max(meta.stamp));
            return Ok(());
        }
        slot.value = Some(Held { change, stamp: meta.stamp });
        self.due.add(cx, meta.timestamp, rows.stored_key(key)?)
    }

    fn release(&mut self, cx: &mut Cx<'_>, since: i64, stored_key: &[u8]) -> Done {
        let mut rows = self.rows.borrow_mut();
        let key = (rows.layout.read)(stored_key)?;
        let index = rows.find(cx, &key)?;
        let slot = rows.change(index);
        let Some(Held { change, stamp }) = slot.value.take() else { return Ok(()) };
        let meta = Meta::at(slot.header.timestamp, stamp.max(since));
        drop(rows);
        self.next.push(cx, &meta, key.clone(), change.clone())?;
        cx.settle_row(&self.name, meta.timestamp, &key, change.new.as_ref())
    }
}

impl<K: Key, V: Value> Operator for Suppress<K, V> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        let through = clock.time.saturating_sub(self.wait);
        while let Some((since, chunk)) = self.due.pop(cx, through)? {
            for stored_key in items(&chunk) {
                self.release(cx, since, stored_key?)?;
                cx.work();
            }
        }
        let mut rows = self.rows.borrow_mut();
        if flush {
            rows.write_changes(cx, &self.name)?;
        }
        Ok(Advanced::to(through)
            .no_later_than(self.due.next_time(cx)?.unwrap_or(i64::MAX))
            .busy(self.due.is_due(cx, through)?)
            .unflushed(rows.settle(cx))
            .unflushed(self.due.settle(cx, flush)?))
    }
}
