//! Tumbling, hopping and calendar windows: those that a record's timestamp alone decides.

use std::fmt;

use super::WindowRules;
use super::calendar::Calendar;
use super::shared_part::{Overlap, SharedPart};
use super::table::{Closing, WindowSpec};
use crate::engine::{Cx, Done, Fault};
use crate::graph::{Need, Node};
use crate::operators::combiner::{Combiner, Part};
use crate::runtime::KeyCheck;
use crate::{Aggregator, Key, Stored, Stream, Table, Value, Window, Windowed};

/// A part is copied into each of its windows in one step, which cannot yield.
const WINDOWS_PER_PART: usize = 8;

#[derive(Clone, Debug)]
pub(super) enum Grid {
    Hopping { size: i64, advance: i64 },
    Calendar(Calendar),
}

impl Grid {
    /// The windows that hold a time, earliest first.
    #[inline]
    fn windows_of(&mut self, time: i64) -> Done<impl Iterator<Item = Window> + use<>> {
        let (first, advance) = match self {
            &mut Self::Hopping { size, advance } => {
                let start = time.saturating_sub(size - advance).max(0) / advance * advance;
                (Window { start, end: start.saturating_add(size) }, advance)
            }
            Self::Calendar(calendar) => (calendar.window_of(time).map_err(Fault::record)?, i64::MAX),
        };
        Ok(std::iter::successors(Some(first), move |window| {
            let next =
                Window { start: window.start.checked_add(advance)?, end: window.end.checked_add(advance)? };
            (next.start <= time).then_some(next)
        }))
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hopping { size, advance } if size == advance => write!(formatter, "windows of {size} ms"),
            Self::Hopping { size, advance } => write!(formatter, "windows of {size} ms every {advance} ms"),
            Self::Calendar(_) => write!(formatter, "calendar windows"),
        }
    }
}

pub(super) fn aggregate<K: Key, V: Value, A: Value>(
    stream: &Stream<K, V>,
    grid: Grid,
    rules: &WindowRules,
    store: Stored,
    aggregator: Aggregator<K, V, A>,
) -> Table<Windowed<K>, A> {
    let closing = Closing { delay: rules.grace.millis, open_end: 1 };
    // A part that turns out late could not be taken apart for the late topic.
    if stream.should_combine(&aggregator) && rules.grace.late_topic.is_none() {
        let windows = grid.to_string();
        let parts = combine(&stream.without_nones(), grid, closing, &store, aggregator.clone());
        return merge_parts(&parts.shuffle(&store.name, None), &windows, closing, rules, store, aggregator);
    }
    let stream = stream.without_nones().placed(&store.name, KeyCheck::Warn);
    let spec = WindowSpec::new(&stream, store, rules, closing);
    let (parent, own, adder) = (stream.node, spec.clone(), aggregator.clone());
    let node = Node::new(spec.label(&aggregator, &grid.to_string()), &[parent], move |wiring| {
        let table = own.operator::<A>(wiring);
        let (table, late) = (wiring.schedule(table), own.rules.grace.wire(wiring));
        let (mut grid, adder) = (grid.clone(), adder.clone());
        wiring.listen(parent, move |cx, meta, key: K, value: V| {
            let (mut table, mut missed) = (table.borrow_mut(), 0);
            let mut row = Windowed { key, window: Window { start: 0, end: 0 } };
            for window in grid.windows_of(meta.timestamp)? {
                row.window = window;
                if table.is_closed(window, meta) {
                    missed += 1;
                } else {
                    table.fold(cx, meta, &row, |slot| adder.add(slot, &row.key, &value))?;
                }
            }
            late.report(cx, meta, &row.key, &value, missed)
        });
    });
    spec.finish(&stream, Node { every_update: Need::Yes, ..node }, &aggregator, &[])
}

/// Judges each record by its own stamp, and combines the rest by key and by the span of their open windows.
fn combine<K: Key, V: Value, A: Value>(
    stream: &Stream<K, V>,
    grid: Grid,
    closing: Closing,
    store: &Stored,
    aggregator: Aggregator<K, V, A>,
) -> Stream<Windowed<K>, SharedPart<A>> {
    let overlap = match grid {
        Grid::Hopping { size, advance } if advance < size => Overlap::Hopping { size, advance },
        _ => Overlap::None,
    };
    let (parent, store) = (stream.node, store.clone());
    let node = Node::new(format!("combine {}", aggregator.label), &[parent], move |wiring| {
        let combiner =
            Combiner::<Windowed<K>, A>::new(&store.name, store.every_update || wiring.every_update(), wiring);
        let (combiner, mut grid, adder) = (wiring.schedule(combiner), grid.clone(), aggregator.clone());
        wiring.listen(parent, move |cx, meta, key: K, value: V| {
            let mut combiner = combiner.borrow_mut();
            let (mut span, mut windows) = (None::<Window>, 0);
            let time = meta.stamp.max(combiner.clock);
            let mut add = |cx: &mut Cx<'_>, key, window| {
                combiner
                    .add(cx, meta, Windowed { key, window }, |slot, row| adder.add(slot, &row.key, &value))
            };
            for window in grid.windows_of(meta.timestamp)? {
                cx.work();
                if closing.is_closed(window, time) {
                    cx.host.count_late(1);
                    continue;
                }
                if let Some(full) = span.take_if(|_| windows % WINDOWS_PER_PART == 0) {
                    add(cx, key.clone(), full)?;
                }
                span.get_or_insert(window).end = window.end;
                windows += 1;
            }
            span.map_or(Ok(()), |span| add(cx, key, span))
        });
    });
    let parts: Stream<Windowed<K>, Part<A>> = stream.then(Node { every_update: Need::Yes, ..node });
    parts.apply("", move |cx, meta, key, part, next| next.push(cx, meta, key, SharedPart { overlap, part }))
}

fn merge_parts<K: Key, V: Value, A: Value>(
    parts: &Stream<Windowed<K>, SharedPart<A>>,
    windows: &str,
    closing: Closing,
    rules: &WindowRules,
    store: Stored,
    aggregator: Aggregator<K, V, A>,
) -> Table<Windowed<K>, A> {
    let spec = WindowSpec::new(parts, store, rules, closing);
    let (parent, own, merger) = (parts.node, spec.clone(), aggregator.clone());
    let node = Node::new(spec.label(&aggregator, windows), &[parent], move |wiring| {
        let table = own.operator::<A>(wiring);
        let (table, merger) = (wiring.schedule(table), merger.clone());
        wiring.listen(parent, move |cx, meta, mut row: Windowed<K>, shared: SharedPart<A>| {
            let (windows, part) = (shared.overlap.windows_within(row.window), shared.part);
            let (mut table, span, mut aggregate) = (table.borrow_mut(), row.window, Some(part.aggregate));
            for window in windows {
                row.window = window;
                if table.is_closed(window, meta) {
                    cx.host.count_late(part.records);
                } else if let Some(own) =
                    if window.end == span.end { aggregate.take() } else { aggregate.clone() }
                {
                    // One window that cannot take the part does not keep it from the others.
                    cx.guard(|cx| table.fold(cx, meta, &row, |slot| merger.absorb(slot, own)).map(drop))?;
                }
            }
            Ok(())
        });
    });
    spec.finish(parts, node, &aggregator, &[])
}
