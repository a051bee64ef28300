//! Joining a table with another by a key in its values.
//!
//! Each change to a left row gets a serial, and subscribes to its foreign key at the task that has that key.
//! That task replies with the right row, then and whenever it changes. A reply counts only if it carries the
//! left row's current serial, so one that was overtaken is dropped.

use std::sync::Arc;

use logmill_record::{Encoded, Serde, SerdeError};

use super::subscriptions::{Reply, Request, serve};
use crate::codec::{self, Reader};
use crate::engine::{
    Advanced, Cx, Done, KeyLayout, Meta, Next, Operator, Rows, Serials, Shared, key_bytes, put_field,
    put_optional,
};
use crate::graph::Node;
use crate::operators::stored_table::{StoredTable, TableSpec};
use crate::row::RowHeader;
use crate::runtime::{Clock, StorePlan};
use crate::{Change, Key, Stored, Stream, Table, Value};

impl<K: Key, V: Value> Table<K, V> {
    /// The table of this table's rows, each joined with the row of `other` that `foreign_key` names. A row
    /// that names none, or one that is not there, has no result. A change on either side updates the result.
    ///
    /// ```
    /// use logmill_streams::testing::TestDriver;
    ///
    /// let driver = TestDriver::builder().topic("orders", 4).topic("customers", 2).start(|job| {
    ///     let names = job.table::<i64, String>("customers", "names");
    ///     let orders = job.table::<String, i64>("orders", "buyers");
    ///     orders.join_foreign("named", &names, |_order, &customer| Some(customer), |_, name| name.clone());
    /// })?;
    /// driver.topic::<String, i64>("orders").send("o1", 7)?;
    /// driver.topic::<i64, String>("customers").send(7, "Ann")?;
    /// assert_eq!(driver.table::<String, String>("named").get("o1")?.unwrap(), "Ann");
    /// # Ok::<(), logmill_streams::testing::TestError>(())
    /// ```
    pub fn join_foreign<F: Key, T: Value, R: Value>(
        &self,
        store: impl Into<Stored>,
        other: &Table<F, T>,
        foreign_key: impl Fn(&K, &V) -> Option<F> + Send + Sync + 'static,
        join: impl Fn(&V, &T) -> R + Send + Sync + 'static,
    ) -> Table<K, R> {
        self.join_by_foreign_key("join", store.into(), other, foreign_key, move |left, right| {
            Some(join(left, right?))
        })
    }

    /// Like [`join_foreign`](Self::join_foreign), but every row has a result, if need be joined with `None`.
    pub fn left_join_foreign<F: Key, T: Value, R: Value>(
        &self,
        store: impl Into<Stored>,
        other: &Table<F, T>,
        foreign_key: impl Fn(&K, &V) -> Option<F> + Send + Sync + 'static,
        join: impl Fn(&V, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Table<K, R> {
        self.join_by_foreign_key("left join", store.into(), other, foreign_key, move |left, right| {
            Some(join(left, right))
        })
    }

    fn join_by_foreign_key<F: Key, T: Value, R: Value>(
        &self,
        kind: &str,
        store: Stored,
        other: &Table<F, T>,
        foreign_key: impl Fn(&K, &V) -> Option<F> + Send + Sync + 'static,
        join: impl Fn(&V, Option<&T>) -> Option<R> + Send + Sync + 'static,
    ) -> Table<K, R> {
        let (job, name) = (&self.changes.job, store.name.clone());
        let links = Stored { name: format!("{name}:left"), ttl: None, ..store.clone() };
        let links = Arc::new(TableSpec { stored: links, layout: KeyLayout::plain(), node: job.next_id() });
        let requests =
            self.subscribe(&name, links.clone(), foreign_key).shuffle(&format!("{name}.requests"), None);
        let replies = serve(&name, &requests, other).shuffle(&format!("{name}.replies"), None);

        let (left, replied) = (self.changes.node, replies.node);
        let (spec, join) = (TableSpec::new(job, store, KeyLayout::plain()), Arc::new(join));
        let own = spec.clone();
        let node = Node::new(format!("{kind} by foreign key into {name}"), &[left, replied], move |wiring| {
            let results = own.operator::<R>(wiring);
            let resolver =
                Resolver { links: links.rows::<Link<V, F>>(wiring), results: wiring.schedule(results) };
            let (on_change, on_reply) = ((resolver.clone(), join.clone()), (resolver, join.clone()));
            // The node that subscribes comes first, and so has seen the change already.
            wiring.listen(left, move |cx, meta, key: K, _: Change<V>| {
                let (resolver, join) = &on_change;
                resolver.resolve(
                    cx,
                    meta,
                    key,
                    |link| link.is_none_or(|link| link.foreign.is_none()),
                    |left| join(left, None),
                )
            });
            wiring.listen(replied, move |cx, meta, key: K, reply: Reply<T>| {
                let (resolver, join) = &on_reply;
                let is_current =
                    |link: Option<&Link<V, F>>| link.is_some_and(|link| link.serial == reply.serial);
                resolver.resolve(cx, meta, key, is_current, |left| join(left, reply.row.as_ref()))
            });
        });
        let stores = spec.stores(spec.plain_store::<R>(), &[]);
        Table { changes: self.changes.then(Node { stores, ..node }), view: Some(spec.view()) }
    }

    fn subscribe<F: Key>(
        &self,
        name: &str,
        links: Arc<TableSpec<K>>,
        foreign_key: impl Fn(&K, &V) -> Option<F> + Send + Sync + 'static,
    ) -> Stream<F, Request<K>> {
        let (parent, own, foreign_key) = (self.changes.node, name.to_owned(), Arc::new(foreign_key));
        let main = StorePlan { in_memory: links.stored.in_memory, ..StorePlan::internal::<K>(name) };
        let node = Node::new(format!("subscribe for {name}"), &[parent], move |wiring| {
            let serials = Serials::new(wiring.side_store(&own, "serials"));
            let subscriber =
                Subscriber::<K, V, F> { links: links.rows(wiring), serials, next: wiring.next() };
            let (subscriber, foreign_key) = (wiring.schedule(subscriber), foreign_key.clone());
            wiring.listen(parent, move |cx, meta, key: K, change: Change<V>| {
                let mut row = None;
                // A row whose foreign key cannot be found counts as deleted.
                cx.guard(|_| {
                    let Some(value) = change.new else { return Ok(()) };
                    let foreign = foreign_key(&key, &value).filter(|foreign| !foreign.is_none());
                    foreign
                        .as_ref()
                        .map(|foreign| key_bytes(foreign, &mut Vec::new()).map(drop))
                        .transpose()?;
                    row = Some((value, foreign));
                    Ok(())
                })?;
                subscriber.borrow_mut().link(cx, meta, key, row)
            });
        });
        self.changes.then(Node { stores: vec![main.side("left"), main.side("serials")], ..node })
    }
}

/// A left row as it was when it subscribed.
#[derive(Clone)]
pub(crate) struct Link<V, F> {
    serial: u64,
    foreign: Option<F>,
    value: V,
}

impl<V: Serde, F: Serde> Serde for Link<V, F> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        codec::put_varint(out, self.serial);
        put_optional(out, self.foreign.as_ref())?;
        put_field(out, &self.value)?;
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let mut reader = Reader(bytes.unwrap_or_default());
        Ok(Self { serial: reader.varint()?, foreign: reader.optional()?, value: reader.field()? })
    }
}

struct Subscriber<K, V, F> {
    links: Shared<Rows<K, Link<V, F>>>,
    serials: Serials,
    next: Next<F, Request<K>>,
}

impl<K: Key, V: Value, F: Key> Subscriber<K, V, F> {
    fn link(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, row: Option<(V, Option<F>)>) -> Done {
        let serial = self.serials.next(cx)?;
        let link = row.map(|(value, foreign)| Link { serial, foreign, value });
        let mut links = self.links.borrow_mut();
        let old = links.get(cx, &key)?.value.as_ref().and_then(|link| link.foreign.clone());
        links.write_through(
            cx,
            &key,
            link.as_ref(),
            RowHeader { timestamp: meta.timestamp, expires_at: None },
        )?;
        drop(links);
        let new = link.and_then(|link| link.foreign);
        if let Some(old) = old.filter(|old| Some(old) != new.as_ref()) {
            self.next.push(cx, meta, old, Request { left: key.clone(), serial: None })?;
        }
        new.map_or(Ok(()), |new| self.next.push(cx, meta, new, Request { left: key, serial: Some(serial) }))
    }
}

impl<K: Key, V: Value, F: Key> Operator for Subscriber<K, V, F> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, _: bool) -> Done<Advanced> {
        Ok(Advanced::to(clock.time).unflushed(self.links.borrow_mut().settle(cx)))
    }
}

#[derive(Clone)]
struct Resolver<K, V, F, R> {
    links: Shared<Rows<K, Link<V, F>>>,
    results: Shared<StoredTable<K, R>>,
}

impl<K: Key, V: Value, F: Key, R: Value> Resolver<K, V, F, R> {
    /// Sets a key's result, if its left row is one that `applies`.
    fn resolve(
        &self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        key: K,
        applies: impl FnOnce(Option<&Link<V, F>>) -> bool,
        join: impl FnOnce(&V) -> Option<R>,
    ) -> Done {
        let mut links = self.links.borrow_mut();
        let link = links.get(cx, &key)?.value.as_ref();
        if !applies(link) {
            return Ok(());
        }
        let mut result = None;
        cx.guard(|_| {
            result = link.and_then(|link| join(&link.value));
            Ok(())
        })?;
        drop(links);
        self.results.borrow_mut().set_result(cx, meta, key, result)
    }
}
