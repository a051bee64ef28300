//! Sliding windows.
//!
//! Records are kept, by key, timestamp and serial, until every window that they define or lie in has closed.
//! A new window is folded from the records that were on time for it, so it holds the same whichever of them
//! came first.

use std::ops::ControlFlow;

use super::WindowRules;
use super::table::{Closing, WindowSpec, WindowTable};
use crate::codec::{self, Reader};
use crate::engine::{Advanced, Agenda, Cx, Done, Meta, Operator, items, key_bytes, put_field, stored};
use crate::graph::{Need, Node};
use crate::operators::late::Late;
use crate::runtime::{Clock, KeyCheck};
use crate::{Aggregator, Key, Stored, Stream, Table, Value, Window, Windowed};

pub(super) fn aggregate<K: Key, V: Value, A: Value>(
    stream: &Stream<K, V>,
    span: i64,
    rules: &WindowRules,
    store: Stored,
    aggregator: Aggregator<K, V, A>,
) -> Table<Windowed<K>, A> {
    let closing = Closing { delay: rules.grace.millis + 1, open_end: 0 };
    let stream = stream.without_nones().placed(&store.name, KeyCheck::Warn);
    let spec = WindowSpec::new(&stream, store, rules, closing);
    let (parent, own, adder) = (stream.node, spec.clone(), aggregator.clone());
    let label = spec.label(&aggregator, &format!("sliding windows of {span} ms"));
    let node = Node::new(label, &[parent], move |wiring| {
        let name = &own.table.stored.name;
        let sliding = Sliding {
            table: own.operator::<A>(wiring),
            aggregator: adder.clone(),
            span,
            closing,
            late: own.rules.grace.wire(wiring),
            records: wiring.side_store(name, "records"),
            expiry: Agenda::new(wiring.side_store(name, "record-expiry")),
        };
        let sliding = wiring.schedule(sliding);
        wiring.listen(parent, move |cx, meta, key, value| sliding.borrow_mut().take(cx, meta, key, value));
    });
    spec.finish(&stream, Node { every_update: Need::Yes, ..node }, &aggregator, &["records", "record-expiry"])
}

struct Sliding<K, V, A> {
    table: WindowTable<K, A>,
    aggregator: Aggregator<K, V, A>,
    span: i64,
    closing: Closing,
    late: Late,
    records: usize,
    expiry: Agenda,
}

/// A record of the same key, near in time.
struct Neighbour<V> {
    serial: i64,
    timestamp: i64,
    stamp: i64,
    value: V,
}

impl<K: Key, V: Value, A: Value> Sliding<K, V, A> {
    /// The window that ends at a record. None starts before the epoch.
    fn ending_at(&self, time: i64) -> Window {
        Window { start: (time - self.span).max(0), end: time.max(self.span) }
    }

    fn starting_after(&self, time: i64) -> Window {
        Window { start: time.saturating_add(1), end: time.saturating_add(1 + self.span) }
    }

    fn counts_in(&self, record: &Neighbour<V>, window: Window) -> bool {
        (window.start..=window.end).contains(&record.timestamp)
            && !self.closing.is_closed(window, record.stamp)
    }

    fn take(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, value: V) -> Done {
        let time = meta.timestamp;
        if self.table.is_closed(self.ending_at(time), meta) {
            self.late.report(cx, meta, &key, &value, 1)?;
        }
        if self.table.is_closed(Window { start: time, end: time.saturating_add(self.span) }, meta) {
            return Ok(());
        }
        let mut stored_key = Vec::new();
        codec::put_terminated(&mut stored_key, key_bytes(&key, &mut Vec::new())?);
        let mut stored_value = Vec::new();
        codec::put_signed(&mut stored_value, self.table.time_of(meta));
        put_field(&mut stored_value, &value)?;

        let mut records = self.neighbours(cx, &stored_key, time)?;
        let serial = self.expiry.serial(cx)? as i64;
        records.push(Neighbour { serial, timestamp: time, stamp: self.table.time_of(meta), value });
        self.update_windows(cx, meta, key, &records)?;

        codec::put_ordered(&mut stored_key, time);
        codec::put_ordered(&mut stored_key, serial);
        cx.host.put(self.records, &stored_key, &stored_value)?;
        self.expiry.add(cx, self.starting_after(time).end, &stored_key)
    }

    /// The records that define or lie in a window that one at `time` can change, in the order of their arrival.
    fn neighbours(&self, cx: &mut Cx<'_>, prefix: &[u8], time: i64) -> Done<Vec<Neighbour<V>>> {
        let [from, to] = [time - self.span - 1, time.saturating_add(self.span + 2)].map(|time| {
            let mut bound = prefix.to_vec();
            codec::put_ordered(&mut bound, time);
            bound
        });
        let mut records = Vec::new();
        cx.scan(self.records, &from, Some(&to), |key, value| {
            let (mut key, mut value) = (Reader(&key[prefix.len()..]), Reader(value));
            let (timestamp, serial, stamp) = (key.ordered()?, key.ordered()?, value.signed()?);
            records.push(Neighbour { serial, timestamp, stamp, value: stored(value.nullable()?)? });
            Ok(ControlFlow::Continue(()))
        })?;
        records.sort_unstable_by_key(|record| record.serial);
        Ok(records)
    }

    /// Adds the last of `records` to the windows that hold it, and makes those that it brings about.
    fn update_windows(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, records: &[Neighbour<V>]) -> Done {
        let Some(newest) = records.last() else { return Ok(()) };
        let ending = records.iter().map(|record| (record, self.ending_at(record.timestamp)));
        let ending =
            ending.filter(|&(record, window)| self.counts_in(record, window)).map(|(_, window)| window);
        let starting = records.iter().map(|record| self.starting_after(record.timestamp));
        let mut windows: Vec<_> =
            ending.chain(starting).filter(|&window| self.counts_in(newest, window)).collect();
        windows.push(self.starting_after(newest.timestamp));
        windows.sort_unstable_by(|a, b| b.cmp(a));
        windows.dedup();

        let mut row = Windowed { key, window: Window { start: 0, end: 0 } };
        for window in windows {
            row.window = window;
            if self.table.table.rows.borrow_mut().get(cx, &row)?.value.is_some() {
                if self.counts_in(newest, window) {
                    self.table
                        .fold(cx, meta, &row, |slot| self.aggregator.add(slot, &row.key, &newest.value))?;
                }
                continue;
            }
            let members: Vec<_> = records.iter().filter(|record| self.counts_in(record, window)).collect();
            if let Some(timestamp) = members.iter().map(|record| record.timestamp).max() {
                self.table.fold(cx, &Meta { timestamp, ..*meta }, &row, |slot| {
                    members.iter().try_for_each(|record| self.aggregator.add(slot, &row.key, &record.value))
                })?;
            }
        }
        Ok(())
    }
}

impl<K: Key, V: Value, A: Value> Operator for Sliding<K, V, A> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        let advanced = self.table.advance(cx, clock, flush)?;
        let through = clock.time.saturating_sub(self.closing.delay);
        while let Some((_, chunk)) = self.expiry.pop(cx, through)? {
            for stored_key in items(&chunk) {
                cx.host.delete(self.records, stored_key?)?;
                cx.work();
            }
        }
        Ok(advanced.busy(self.expiry.is_due(cx, through)?).unflushed(self.expiry.settle(cx, flush)?))
    }
}
