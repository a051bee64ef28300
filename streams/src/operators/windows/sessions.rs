//! Session windows.
//!
//! A record is judged by itself, before any merge, and a session stays open for as long as a record that is
//! on time can reach it. So the sessions do not depend on the order in which senders' records arrive.

use std::ops::ControlFlow;

use super::WindowRules;
use super::table::{Closing, WindowSpec, WindowTable};
use crate::engine::{Cx, Done, Meta, key_bytes};
use crate::graph::{Need, Node};
use crate::runtime::KeyCheck;
use crate::{Aggregator, Key, Stored, Stream, Table, Value, Window, Windowed, codec, row};

pub(super) fn aggregate<K: Key, V: Value, A: Value>(
    stream: &Stream<K, V>,
    gap: i64,
    rules: &WindowRules,
    store: Stored,
    aggregator: Aggregator<K, V, A>,
) -> Table<Windowed<K>, A> {
    // How far out of order a record may be.
    let allowance = rules.grace.millis + if rules.final_results { 0 } else { gap };
    let stream = stream.without_nones().placed(&store.name, KeyCheck::Warn);
    let spec = WindowSpec::new(&stream, store, rules, Closing { delay: gap + allowance + 1, open_end: 0 });
    let (parent, own, adder) = (stream.node, spec.clone(), aggregator.clone());
    let label = spec.label(&aggregator, &format!("sessions with a gap of {gap} ms"));
    let node = Node::new(label, &[parent], move |wiring| {
        let table = own.operator::<A>(wiring);
        let (table, late, adder) = (wiring.schedule(table), own.rules.grace.wire(wiring), adder.clone());
        wiring.listen(parent, move |cx, meta, key: K, value: V| {
            let mut table = table.borrow_mut();
            if table.time_of(meta) > meta.timestamp.saturating_add(allowance) {
                return late.report(cx, meta, &key, &value, 1);
            }
            let touched = touched(cx, &table, &key, meta.timestamp, gap)?;
            add(cx, &mut table, meta, key, &touched, &adder, &value)
        });
    });
    spec.finish(&stream, Node { every_update: Need::Yes, ..node }, &aggregator, &[])
}

/// The sessions of a key that are within `gap` of `time`, earliest first.
fn touched<K: Key, A: Value>(
    cx: &mut Cx<'_>,
    table: &WindowTable<K, A>,
    key: &K,
    time: i64,
    gap: i64,
) -> Done<Vec<Window>> {
    let mut from = Vec::new();
    codec::put_terminated(&mut from, key_bytes(key, &mut Vec::new())?);
    let to = codec::after_prefix(&from);
    codec::put_ordered(&mut from, time.saturating_sub(gap));
    let (store, mut windows) = (table.table.rows.borrow().store, Vec::new());
    cx.scan(store, &from, to.as_deref(), |stored_key, _| {
        let window = row::window_of(stored_key)?;
        if window.start > time.saturating_add(gap) {
            return Ok(ControlFlow::Break(()));
        }
        windows.push(window);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(windows)
}

fn add<K: Key, V, A: Value>(
    cx: &mut Cx<'_>,
    table: &mut WindowTable<K, A>,
    meta: &Meta<'_>,
    key: K,
    touched: &[Window],
    aggregator: &Aggregator<K, V, A>,
    value: &V,
) -> Done {
    let merged = Window {
        start: touched.first().map_or(meta.timestamp, |first| first.start.min(meta.timestamp)),
        end: touched.last().map_or(meta.timestamp, |last| last.end.max(meta.timestamp)),
    };
    let mut row = Windowed { key, window: merged };
    if touched == [merged] {
        // The row is in the store already, so scans find it even while this change waits in the cache.
        let slot = table.fold(cx, meta, &row, |slot| aggregator.add(slot, &row.key, value))?;
        let mut rows = table.table.rows.borrow_mut();
        return if rows.peek(slot).value.is_none() { rows.write_slot(cx, slot) } else { Ok(()) };
    }
    // The old sessions are left whole until user code has had its chance to fail.
    let mut aggregate = None;
    for &window in touched {
        row.window = window;
        if let Some(old) = table.table.rows.borrow_mut().get(cx, &row)?.value.clone() {
            aggregator.absorb(&mut aggregate, old)?;
        }
    }
    aggregator.add(&mut aggregate, &row.key, value)?;
    for (window, new) in touched.iter().map(|&window| (window, None)).chain([(merged, aggregate)]) {
        row.window = window;
        let slot = table.fold(cx, &Meta { timestamp: window.end, ..*meta }, &row, |slot| {
            *slot = new;
            Ok(())
        })?;
        table.table.rows.borrow_mut().write_slot(cx, slot)?;
    }
    Ok(())
}
