//! Streams, and their operators that keep no state.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use crate::engine::{Cx, Done, Fault, Meta, Next, Route};
use crate::graph::{Node, NodeId};
use crate::runtime::KeyCheck;
use crate::{BoxError, Data, JobBuilder, Record, RecordInfo, Value};

/// An endless sequence of records, each an event of its own.
///
/// Methods take `&self`, so a stream can feed any number of others. Records keep their timestamps and
/// headers through operators that keep no state. After one that can change the key, the next operator that
/// needs each key in one place repartitions by itself.
#[must_use = "a stream does nothing until it is written to a topic or store"]
pub struct Stream<K, V> {
    pub(crate) job: JobBuilder,
    pub(crate) node: NodeId,
    pub(crate) keys: Keys,
    types: PhantomData<fn() -> (K, V)>,
}

/// What is known about where a stream's keys are.
#[derive(Clone, Debug)]
pub(crate) enum Keys {
    /// Each is in its own partition, if the producers of these sources put it there.
    Placed(Vec<NodeId>),
    Anywhere,
}

impl Keys {
    pub fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Placed(own), Self::Placed(other)) => Self::Placed([&own[..], other].concat()),
            _ => Self::Anywhere,
        }
    }
}

impl<K, V> Stream<K, V> {
    pub(crate) fn at(job: &JobBuilder, node: NodeId, keys: Keys) -> Self {
        Self { job: job.share(), node, keys, types: PhantomData }
    }

    /// The records of a new node, whose keys are placed as these are.
    pub(crate) fn then<J, W>(&self, node: Node) -> Stream<J, W> {
        Stream::at(&self.job, self.job.add(node), self.keys.clone())
    }

    /// For the far side of a join in `job`: it must be of that job, and its keys in the right partitions.
    pub(crate) fn must_fit(&self, job: &JobBuilder) {
        job.require_same(&self.job);
        if let Keys::Placed(sources) = &self.keys {
            self.job.check_keys(sources, KeyCheck::Fail);
        }
    }

    pub(crate) fn rekeyed(mut self) -> Self {
        self.keys = Keys::Anywhere;
        self
    }
}

impl<K: Data, V: Data> Stream<K, V> {
    /// Keeps the records for which `keep` is true.
    pub fn filter(&self, keep: impl Fn(&K, &V) -> bool + Send + Sync + 'static) -> Self {
        self.apply("filter", move |cx, meta, key, value, next| match keep(&key, &value) {
            true => next.push(cx, meta, key, value),
            false => Ok(()),
        })
    }

    /// Replaces each key and value.
    pub fn map<J: Data, W: Data>(
        &self,
        map: impl Fn(K, V) -> (J, W) + Send + Sync + 'static,
    ) -> Stream<J, W> {
        let mapped = self.apply("map", move |cx, meta, key, value, next| {
            let (key, value) = map(key, value);
            next.push(cx, meta, key, value)
        });
        mapped.rekeyed()
    }

    /// Replaces each value. Unlike [`map`](Self::map), this never causes a repartition.
    pub fn map_values<W: Data>(&self, map: impl Fn(V) -> W + Send + Sync + 'static) -> Stream<K, W> {
        self.apply("map values", move |cx, meta, key, value, next| next.push(cx, meta, key, map(value)))
    }

    /// Like [`map_values`](Self::map_values). On an error the job's error policy applies.
    pub fn try_map_values<W: Data, E: Into<BoxError>>(
        &self,
        map: impl Fn(V) -> Result<W, E> + Send + Sync + 'static,
    ) -> Stream<K, W> {
        self.apply("map values", move |cx, meta, key, value, next| {
            next.push(cx, meta, key, map(value).map_err(Into::into)?)
        })
    }

    /// Replaces each value, given also the record's key, timestamp, headers and place.
    pub fn map_values_with<W: Data>(
        &self,
        map: impl Fn(&K, V, &RecordInfo<'_>) -> W + Send + Sync + 'static,
    ) -> Stream<K, W> {
        self.apply("map values", move |cx, meta, key, value, next| {
            let value = map(&key, value, &RecordInfo::of(meta));
            next.push(cx, meta, key, value)
        })
    }

    /// Replaces each record, with its timestamp and headers.
    ///
    /// A new timestamp chooses the record's windows, but does not move the clock that closes them. To take
    /// event time from a record's contents, use [`Source::timestamp`](crate::Source::timestamp).
    pub fn map_record<J: Data, W: Data>(
        &self,
        map: impl Fn(Record<K, V>) -> Record<J, W> + Send + Sync + 'static,
    ) -> Stream<J, W> {
        let mapped = self.apply("map record", move |cx, meta, key, value, next| {
            map(Record::of(meta, key, value)).send(meta, |meta, key, value| next.push(cx, meta, key, value))
        });
        mapped.rekeyed()
    }

    /// Replaces each record with any number of records. An `Option` gives none or one.
    pub fn flat_map<J: Data, W: Data, I: IntoIterator<Item = (J, W)>>(
        &self,
        map: impl Fn(K, V) -> I + Send + Sync + 'static,
    ) -> Stream<J, W> {
        self.try_flat_map(move |key, value| Ok::<_, BoxError>(map(key, value)))
    }

    /// Like [`flat_map`](Self::flat_map). On an error the job's error policy applies.
    pub fn try_flat_map<J: Data, W: Data, I: IntoIterator<Item = (J, W)>, E: Into<BoxError>>(
        &self,
        map: impl Fn(K, V) -> Result<I, E> + Send + Sync + 'static,
    ) -> Stream<J, W> {
        let mapped = self.apply("flat map", move |cx, meta, key, value, next| {
            let mut records = map(key, value).map_err(Into::into)?.into_iter();
            records.try_for_each(|(key, value)| next.push(cx, meta, key, value))
        });
        mapped.rekeyed()
    }

    /// Replaces each value with any number of values, under the same key. An `Option` gives none or one.
    pub fn flat_map_values<I: IntoIterator<Item: Data>>(
        &self,
        map: impl Fn(V) -> I + Send + Sync + 'static,
    ) -> Stream<K, I::Item> {
        self.try_flat_map_values(move |value| Ok::<_, BoxError>(map(value)))
    }

    /// Like [`flat_map_values`](Self::flat_map_values). On an error the job's error policy applies.
    pub fn try_flat_map_values<I: IntoIterator<Item: Data>, E: Into<BoxError>>(
        &self,
        map: impl Fn(V) -> Result<I, E> + Send + Sync + 'static,
    ) -> Stream<K, I::Item> {
        self.apply("flat map values", move |cx, meta, key: K, value, next| {
            map(value)
                .map_err(Into::into)?
                .into_iter()
                .try_for_each(|value| next.push(cx, meta, key.clone(), value))
        })
    }

    /// Gives each record a new key.
    pub fn select_key<J: Data>(&self, select: impl Fn(&K, &V) -> J + Send + Sync + 'static) -> Stream<J, V> {
        let mapped = self.apply("select key", move |cx, meta, key, value, next| {
            let key = select(&key, &value);
            next.push(cx, meta, key, value)
        });
        mapped.rekeyed()
    }

    /// Shows each record to `look`, and passes it on.
    ///
    /// What `look` does is outside the job's commit: after a crash it can see a record again.
    pub fn inspect(&self, look: impl Fn(&K, &V) + Send + Sync + 'static) -> Self {
        self.apply("inspect", move |cx, meta, key, value, next| {
            look(&key, &value);
            next.push(cx, meta, key, value)
        })
    }

    /// Hands each record to `act`. As with [`inspect`](Self::inspect), it can see a record again after a crash.
    pub fn for_each(&self, act: impl Fn(K, V) + Send + Sync + 'static) {
        let _: Stream<(), ()> = self.apply("for each", move |_, _, key, value, _| {
            act(key, value);
            Ok(())
        });
    }

    /// Splits the stream into `N`. Each record goes to the one whose number `choose` gives, or nowhere if there
    /// is no such stream.
    ///
    /// ```
    /// # let job = logmill_streams::JobBuilder::new();
    /// let amounts = job.stream::<String, i64>("amounts");
    /// let [small, large] = amounts.branch(|_, &amount| if amount < 1000 { 0 } else { 1 });
    /// small.to("small");
    /// large.to("large");
    /// ```
    pub fn branch<const N: usize>(
        &self,
        choose: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
    ) -> [Self; N] {
        let (parent, choose) = (self.node, Arc::new(choose));
        let router = self.job.add(Node::new("branch", &[parent], move |wiring| {
            let choose = choose.clone();
            let mut branches: [Next<K, V>; N] =
                std::array::from_fn(|index| wiring.next_of(wiring.node() + 1 + index));
            wiring.listen(parent, move |cx, meta, key, value| {
                branches.get_mut(choose(&key, &value)).map_or(Ok(()), |next| next.push(cx, meta, key, value))
            });
        }));
        std::array::from_fn(|_| self.then(Node::new("", &[router], |_| {})))
    }

    /// The records of both streams. Each keeps its own order.
    pub fn merge(&self, other: &Self) -> Self {
        self.job.require_same(&other.job);
        Self::merged(&self.job, &[self.node, other.node], self.keys.and(&other.keys))
    }

    pub(crate) fn merged(job: &JobBuilder, parents: &[NodeId], keys: Keys) -> Self {
        let listened = parents.to_vec();
        let node = Node::new("merge", parents, move |wiring| {
            let next = Rc::new(RefCell::new(wiring.next::<K, V>()));
            for &parent in &listened {
                let next = next.clone();
                wiring
                    .listen(parent, move |cx, meta, key, value| next.borrow_mut().push(cx, meta, key, value));
            }
        });
        Self::at(job, job.add(node), keys)
    }

    /// A node that runs `operator` on each record.
    pub(crate) fn stateless<J: Data, W: Data>(
        &self,
        label: &str,
        operator: impl Fn(&mut Cx<'_>, &Meta<'_>, K, V, &mut Next<J, W>) -> Done + Send + Sync + 'static,
    ) -> Node {
        let (parent, operator) = (self.node, Arc::new(operator));
        Node::new(label, &[parent], move |wiring| {
            let (operator, mut next) = (operator.clone(), wiring.next());
            wiring.listen(parent, move |cx, meta, key, value| operator(cx, meta, key, value, &mut next));
        })
    }

    pub(crate) fn apply<J: Data, W: Data>(
        &self,
        label: &str,
        operator: impl Fn(&mut Cx<'_>, &Meta<'_>, K, V, &mut Next<J, W>) -> Done + Send + Sync + 'static,
    ) -> Stream<J, W> {
        self.then(self.stateless(label, operator))
    }
}

impl<K: Value, V: Value> Stream<K, V> {
    /// Moves each record to the partition of its key, through an internal topic.
    ///
    /// Operators do this by themselves after a key has changed. Call it for a topic whose producers do not
    /// partition by murmur2. Records whose key is `None` pass through, and those with the key `()` all meet in
    /// one partition.
    pub fn repartition(&self) -> Self {
        self.shuffle("stream", None)
    }

    /// Like [`repartition`](Self::repartition), and sets how many tasks run what follows.
    pub fn repartition_to(&self, partitions: u32) -> Self {
        self.job.require(partitions > 0, || "a stream cannot be repartitioned to 0 partitions".into());
        self.shuffle("stream", Some(partitions))
    }

    /// Writes the records to a topic, which is created if it is missing.
    ///
    /// They are partitioned by key. Those with a null key keep their task's partition number.
    pub fn to(&self, topic: impl Into<String>) {
        self.write(topic.into(), Route::ByKey);
    }

    /// Like [`to`](Self::to), but if the topic has one partition for each task, every record keeps its partition.
    pub fn to_same_partition(&self, topic: impl Into<String>) {
        self.write(topic.into(), Route::SamePartition);
    }

    /// Writes each record to the topic that `choose` names, which must be one of `topics`.
    ///
    /// ```
    /// # let job = logmill_streams::JobBuilder::new();
    /// job.stream::<String, String>("logs").to_one_of(["errors", "rest"], |_, line| {
    ///     if line.starts_with("ERROR") { "errors" } else { "rest" }
    /// });
    /// ```
    pub fn to_one_of<T: AsRef<str>>(
        &self,
        topics: impl IntoIterator<Item: Into<String>>,
        choose: impl Fn(&K, &V) -> T + Send + Sync + 'static,
    ) {
        let mut topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        topics.sort();
        let (parent, choose, sorted) = (self.node, Arc::new(choose), topics.clone());
        let node = Node::new(format!("write one of {}", topics.join(", ")), &[parent], move |wiring| {
            let outputs: Vec<_> = sorted.iter().map(|topic| (topic.clone(), wiring.output(topic))).collect();
            let choose = choose.clone();
            wiring.listen(parent, move |cx, meta, key: K, value: V| {
                let chosen = choose(&key, &value);
                let chosen = chosen.as_ref();
                match outputs.binary_search_by(|(topic, _)| topic.as_str().cmp(chosen)) {
                    Ok(found) => cx.emit(outputs[found].1, meta, &key, &value),
                    Err(_) => {
                        Err(Fault::record(format_args!("topic {chosen:?} is not in the list of to_one_of()")))
                    }
                }
            });
        });
        self.job.add(Node { topics, ..node });
    }

    fn write(&self, topic: String, route: Route) {
        let (parent, topics) = (self.node, vec![topic.clone()]);
        let node = Node::new(format!("write {topic}"), &[parent], move |wiring| {
            let output = wiring.output(&topic);
            wiring.listen(parent, move |cx, meta, key: K, value: V| {
                cx.emit_routed(output, meta, &key, &value, route)
            });
        });
        self.job.add(Node { topics, ..node });
    }
}

impl<K, V> Clone for Stream<K, V> {
    fn clone(&self) -> Self {
        Self::at(&self.job, self.node, self.keys.clone())
    }
}

impl<K, V> fmt::Debug for Stream<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Stream").finish_non_exhaustive()
    }
}
