//! Aggregating a stream by key, without windows.

use super::combiner::{Combiner, Part};
use super::stored_table::TableSpec;
use crate::dsl::Keys;
use crate::engine::{Done, KeyLayout};
use crate::graph::{Need, Node};
use crate::runtime::{KeyCheck, StorePlan};
use crate::{Aggregator, Data, Grouped, Key, Stored, Stream, Table, Unwindowed, Value, Windowing};

impl Windowing for Unwindowed {
    type Key<K: Key> = K;

    fn aggregate<K: Key, V: Value, A: Value>(
        grouped: &Grouped<K, V, Self>,
        store: Stored,
        aggregator: Aggregator<K, V, A>,
    ) -> Table<K, A> {
        aggregate(&grouped.stream, store, aggregator, Need::Yes)
    }
}

/// `upstream` says whether the tables that `stream` comes from must send every update.
pub(super) fn aggregate<K: Key, V: Value, A: Value>(
    stream: &Stream<K, V>,
    store: Stored,
    aggregator: Aggregator<K, V, A>,
    upstream: Need,
) -> Table<K, A> {
    let (label, hidden_suffix) = (aggregator.label, aggregator.hidden_suffix);
    if !stream.should_combine(&aggregator) {
        let placed = stream.without_nones().placed(&store.name, KeyCheck::Warn);
        let step = move |slot: &mut _, key: &K, value: V| aggregator.add(slot, key, &value);
        return fold_into(&placed, store, Folding { label, hidden_suffix, upstream }, step);
    }
    let (parent, adder, stored) = (stream.node, aggregator.clone(), store.clone());
    let node = Node::new(format!("combine {label}"), &[parent], move |wiring| {
        let combiner =
            Combiner::<K, A>::new(&stored.name, stored.every_update || wiring.every_update(), wiring);
        let (combiner, adder) = (wiring.schedule(combiner), adder.clone());
        wiring.listen(parent, move |cx, meta, key: K, value: V| {
            if key.is_none() || value.is_none() {
                return Ok(());
            }
            combiner.borrow_mut().add(cx, meta, key, |slot, key| adder.add(slot, key, &value))
        });
    });
    let parts = stream.then::<K, Part<A>>(Node { every_update: upstream, ..node }).shuffle(&store.name, None);
    let step = move |slot: &mut _, _: &K, part: Part<A>| aggregator.absorb(slot, part.aggregate);
    fold_into(&parts, store, Folding { label, hidden_suffix, upstream: Need::PassedOn }, step)
}

/// What the planner is told about a [`fold_into`].
pub(super) struct Folding {
    pub label: &'static str,
    pub hidden_suffix: usize,
    pub upstream: Need,
}

/// Folds the records of a stream, whose keys are placed, into a table.
pub(super) fn fold_into<K: Key, V: Data, A: Value>(
    stream: &Stream<K, V>,
    store: Stored,
    folding: Folding,
    step: impl Fn(&mut Option<A>, &K, V) -> Done + Clone + Send + Sync + 'static,
) -> Table<K, A> {
    let (parent, spec) = (stream.node, TableSpec::new(&stream.job, store, KeyLayout::plain()));
    let own = spec.clone();
    let node = Node::new(format!("{} into {}", folding.label, spec.stored.name), &[parent], move |wiring| {
        let table = own.operator::<A>(wiring);
        let (table, step) = (wiring.schedule(table), step.clone());
        wiring.listen(parent, move |cx, meta, key: K, value: V| {
            table.borrow_mut().fold(cx, meta, &key, |slot| step(slot, &key, value)).map(drop)
        });
    });
    let stores =
        spec.stores(StorePlan { hidden_suffix: folding.hidden_suffix, ..spec.plain_store::<A>() }, &[]);
    let every_update = if spec.stored.every_update { Need::Yes } else { folding.upstream };
    Table { changes: stream.then(Node { stores, every_update, ..node }), view: Some(spec.view()) }
}

impl<K: Value, V: Value> Stream<K, V> {
    pub(super) fn should_combine<A>(&self, aggregator: &Aggregator<K, V, A>) -> bool {
        matches!(self.keys, Keys::Anywhere) && aggregator.can_combine()
    }

    /// Leaves out the records whose key or value is `None`.
    pub(super) fn without_nones(&self) -> Self {
        self.apply("", |cx, meta, key: K, value: V, next| match key.is_none() || value.is_none() {
            true => Ok(()),
            false => next.push(cx, meta, key, value),
        })
    }
}
