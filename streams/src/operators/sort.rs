//! Holding records back, and releasing them in the order of their timestamps.

use std::any::TypeId;
use std::time::Duration;

use super::late::Late;
use crate::codec::Reader;
use crate::engine::{
    Advanced, Agenda, Cx, Done, Meta, Next, Operator, items, put_field, put_headers, stored,
};
use crate::graph::Node;
use crate::runtime::{Clock, KeyCheck, StorePlan};
use crate::{Grace, Stream, Value};

impl<K: Value, V: Value> Stream<K, V> {
    /// Puts the records of each task, and so of each key, in the order of their timestamps.
    ///
    /// A record waits in the store `name` until event time is more than `grace` past it. One that is further
    /// out of order than that is late. Timers downstream fire in their place among the records.
    pub fn sort_by_time(&self, name: &str, grace: impl Into<Grace>) -> Self {
        self.buffer(name, grace.into(), true)
    }

    /// Delays each record until event time is `grace` past it, so that a
    /// [versioned table](crate::VersionedTable) that lags can catch up before the two are joined.
    ///
    /// Records are released in the order of their timestamps. One that is later than `grace` passes at once.
    pub fn hold_back(&self, name: &str, grace: Duration) -> Self {
        self.buffer(name, grace.into(), false)
    }

    /// Like [`placed`](Self::placed), but a stream without keys stays where it is.
    pub(super) fn placed_if_keyed(&self, name: &str) -> Self {
        if TypeId::of::<K>() == TypeId::of::<()>() { self.clone() } else { self.placed(name, KeyCheck::Warn) }
    }

    fn buffer(&self, name: &str, grace: Grace, strict: bool) -> Self {
        self.job.require_name(name);
        let stream = self.placed_if_keyed(name);
        let (parent, own, topics) = (stream.node, name.to_owned(), grace.topics());
        let label =
            format!("{} for {} ms in {name}", if strict { "sort" } else { "hold back" }, grace.millis);
        let node = Node::new(label, &[parent], move |wiring| {
            let buffer = Buffer::<K, V> {
                name: own.clone(),
                records: Agenda::new(wiring.store(&own)),
                grace: grace.millis,
                late: strict.then(|| grace.wire(wiring)),
                next: wiring.next(),
                clock: i64::MIN,
                passed_on: i64::MIN,
                item: Vec::new(),
            };
            let buffer = wiring.schedule(buffer);
            wiring.listen(parent, move |cx, meta, key, value| buffer.borrow_mut().take(cx, meta, key, value));
        });
        stream.then(Node { stores: vec![StorePlan::internal::<K>(name)], topics, uses_clock: true, ..node })
    }
}

struct Buffer<K, V> {
    name: String,
    records: Agenda,
    grace: i64,
    /// Set if the order is strict. Without it, late records pass.
    late: Option<Late>,
    next: Next<K, V>,
    clock: i64,
    passed_on: i64,
    item: Vec<u8>,
}

impl<K: Value, V: Value> Buffer<K, V> {
    fn take(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, value: V) -> Done {
        if meta.stamp.max(self.clock) > meta.timestamp.saturating_add(self.grace) {
            return match self.late {
                Some(late) => late.report(cx, meta, &key, &value, 1),
                None => self.next.push(cx, meta, key, value),
            };
        }
        self.item.clear();
        put_field(&mut self.item, &key)?;
        put_field(&mut self.item, &value)?;
        put_headers(&mut self.item, meta.headers);
        self.records.add(cx, meta.timestamp, &self.item)
    }

    fn release(&mut self, cx: &mut Cx<'_>, time: i64, item: &[u8]) -> Done {
        let mut reader = Reader(item);
        let (key, value, headers) = (reader.nullable()?, reader.nullable()?, reader.headers()?);
        let meta = Meta { headers: headers.as_slice().into(), ..Meta::at(time, time) };
        self.next.push(cx, &meta, stored(key)?, stored(value)?)?;
        cx.settle(&self.name, time, key, value)
    }
}

impl<K: Value, V: Value> Operator for Buffer<K, V> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        self.clock = clock.time;
        let reached = clock.time.saturating_sub(self.grace);
        // More records can still come for the very instant that has been reached.
        let through = reached.saturating_sub(self.late.is_some().into());
        // A record at or after an alarm waits until the clock has been passed on up to it.
        while let Some((time, chunk)) =
            self.records.pop(cx, through.min(self.passed_on.max(cx.common.alarm.saturating_sub(1))))?
        {
            for item in items(&chunk) {
                self.release(cx, time, item?)?;
                cx.work();
            }
        }
        self.passed_on = reached.min(self.records.next_time(cx)?.unwrap_or(i64::MAX));
        Ok(Advanced::to(self.passed_on)
            .busy(self.records.is_due(cx, through)?)
            .unflushed(self.records.settle(cx, flush)?))
    }
}
