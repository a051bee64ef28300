//! Reading topics: decoding, timestamp extractors, and the two ends of a repartition.

use std::any::TypeId;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::{Keys, Stored};
use crate::engine::{Cx, Done, Fault, Intake, Meta, Next, Route};
use crate::graph::{Node, NodeId, Role};
use crate::runtime::{EventTime, InputKind, InputRecord, KeyCheck, OutputRecord};
use crate::{BoxError, Data, JobBuilder, Key, Stream, Table, Value};

type DecodeValue<V> = dyn Fn(Option<&[u8]>) -> Result<V, BoxError> + Send + Sync;
type Extract<K, V> = dyn Fn(&K, &V) -> Result<i64, BoxError> + Send + Sync;

/// The topics that a stream or table is read from, and how.
///
/// A topic's name, or an array of names, will do wherever a `Source` is wanted.
///
/// ```
/// use logmill_streams::{JobBuilder, Json, Source};
///
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Reading {
///     celsius: f64,
///     taken_at: i64,
/// }
///
/// let job = JobBuilder::new();
/// let source = Source::topics(["indoor", "outdoor"]).timestamp(|_, reading: &Json<Reading>| reading.taken_at);
/// let readings = job.stream::<String, _>(source);
/// ```
pub struct Source<K, V> {
    topics: Vec<String>,
    decode: Arc<DecodeValue<V>>,
    extract: Option<Arc<Extract<K, V>>>,
    repartition: bool,
}

impl<K, V: Value> Source<K, V> {
    /// One topic.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::topics([name])
    }

    /// Several topics, read as one.
    pub fn topics(names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::decoded_by(names, V::decode)
    }
}

impl<K, V> Source<K, V> {
    /// Topics whose values are decoded by a function, for formats that are chosen at run time.
    pub fn decoded_by<E: Into<BoxError>>(
        names: impl IntoIterator<Item: Into<String>>,
        decode: impl Fn(Option<&[u8]>) -> Result<V, E> + Send + Sync + 'static,
    ) -> Self {
        let decode = Arc::new(move |bytes: Option<&[u8]>| decode(bytes).map_err(Into::into));
        Self {
            topics: names.into_iter().map(Into::into).collect(),
            decode,
            extract: None,
            repartition: false,
        }
    }

    /// Takes each record's event time from its contents, in milliseconds since the Unix epoch.
    ///
    /// A tombstone in a table has no contents, and takes the latest time of its partition.
    #[must_use]
    pub fn timestamp(self, extract: impl Fn(&K, &V) -> i64 + Send + Sync + 'static) -> Self {
        self.try_timestamp(move |key, value| Ok::<_, BoxError>(extract(key, value)))
    }

    /// Like [`timestamp`](Self::timestamp). An error makes the record a bad one.
    #[must_use]
    pub fn try_timestamp<E: Into<BoxError>>(
        mut self,
        extract: impl Fn(&K, &V) -> Result<i64, E> + Send + Sync + 'static,
    ) -> Self {
        self.extract = Some(Arc::new(move |key, value| extract(key, value).map_err(Into::into)));
        self
    }

    /// Repartitions the records by key as they are read, for topics whose producers do not use murmur2.
    #[must_use]
    pub fn repartition(mut self) -> Self {
        self.repartition = true;
        self
    }
}

impl<K, V: Value> From<&str> for Source<K, V> {
    fn from(name: &str) -> Self {
        Self::topic(name)
    }
}

impl<K, V: Value> From<String> for Source<K, V> {
    fn from(name: String) -> Self {
        Self::topic(name)
    }
}

impl<K, V: Value, const N: usize> From<[&str; N]> for Source<K, V> {
    fn from(names: [&str; N]) -> Self {
        Self::topics(names)
    }
}

impl<K, V> fmt::Debug for Source<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Source").field("topics", &self.topics).finish_non_exhaustive()
    }
}

impl JobBuilder {
    /// Reads topics as a stream of events.
    ///
    /// A null key or value is a bad record unless its type is an `Option`, or `()`, which ignores the bytes.
    pub fn stream<K: Value, V: Data>(&self, source: impl Into<Source<K, V>>) -> Stream<K, V> {
        let Source { topics, decode, extract, repartition } = source.into();
        let decoder = Decoder {
            decode: Arc::new(move |record| {
                Ok(Some((
                    decode_key(record)?,
                    decode(record.value).map_err(|error| unreadable("value", &error))?,
                )))
            }),
            extract: extract
                .map(|extract| Arc::new(move |key: &K, value: &V| Ok(Some(extract(key, value)?))) as _),
        };
        self.read(&topics, InputKind::Stream, repartition, &decoder)
    }

    /// Reads topics as a table that holds the latest value of each key.
    ///
    /// A null value deletes its key, and records with a null key are ignored. When a job starts, a table that
    /// a stream is joined with loads to its end first.
    pub fn table<K: Key, V: Value>(
        &self,
        source: impl Into<Source<K, V>>,
        store: impl Into<Stored>,
    ) -> Table<K, V> {
        self.changelog(source.into()).to_table(store)
    }

    /// Reads topics whole as the changes of a table, with `None` for a deletion, so that they can be reshaped
    /// before [`to_table`](Stream::to_table) stores them.
    pub fn changelog<K: Key, V: Data>(&self, source: Source<K, V>) -> Stream<K, Option<V>> {
        let Source { topics, decode, extract, repartition } = source;
        let decoder = Decoder {
            decode: Arc::new(move |record| {
                if record.key.is_none() {
                    return Ok(None);
                }
                let value = record.value.map(|bytes| decode(Some(bytes))).transpose();
                Ok(Some((decode_key(record)?, value.map_err(|error| unreadable("value", &error))?)))
            }),
            extract: extract.map(|extract| {
                Arc::new(move |key: &K, value: &Option<V>| {
                    Ok(value.as_ref().map(|value| extract(key, value)).transpose()?)
                }) as _
            }),
        };
        self.read(&topics, InputKind::Table, repartition, &decoder)
    }

    fn read<K: Value, V: Data>(
        &self,
        topics: &[String],
        kind: InputKind,
        repartition: bool,
        decoder: &Decoder<K, V>,
    ) -> Stream<K, V> {
        self.require(!topics.is_empty(), || "a source has no topics; name at least one".into());
        let mut sources = Vec::new();
        for topic in topics {
            let own = decoder.clone();
            let mut source = Node::new("", &[], move |wiring| {
                let target = match wiring.edge() {
                    Some(output) => Target::Shuffle(output),
                    None => Target::Next(wiring.next_of(wiring.node() + 1)),
                };
                wiring.set_intake(Reader { decoder: own.clone(), decoded: VecDeque::new(), target });
            });
            source.role = Role::Source {
                topic: topic.clone(),
                kind,
                extracts_time: decoder.extract.is_some(),
                key_check: KeyCheck::Off,
                unhashed_suffix: K::UNHASHED_SUFFIX,
            };
            let source = self.add(source);
            let name = topic.chars().take(64).collect();
            let decoder = Decoder { extract: None, ..decoder.clone() };
            self.add(edge(source, Role::Edge { name, optional: !repartition, partitions: None }, decoder));
            sources.push(source);
        }
        let edges: Vec<_> = sources.iter().map(|source| source + 1).collect();
        // The key `()` says nothing about where a record is.
        let keys =
            if TypeId::of::<K>() == TypeId::of::<()>() { Keys::Anywhere } else { Keys::Placed(sources) };
        match edges[..] {
            [edge] => Stream::at(self, edge, keys),
            _ => Stream::merged(self, &edges, keys),
        }
    }
}

impl<K: Value, V: Value> Stream<K, V> {
    /// Sends the records through a repartition topic whose name holds `name`.
    pub(crate) fn shuffle(&self, name: &str, partitions: Option<u32>) -> Self {
        let parent = self.node;
        let sender = self.job.add(Node::new("", &[parent], move |wiring| {
            let output = wiring.edge().expect("a repartition that was asked for is always made");
            wiring.listen(parent, move |cx, meta, key: K, value: V| {
                cx.emit_routed(output, meta, &key, &value, Route::ByState)
            });
        }));
        let decode = |record: &InputRecord<'_>| Ok(Some((K::decode(record.key)?, V::decode(record.value)?)));
        let role = Role::Edge { name: name.to_owned(), optional: false, partitions };
        let receiver = self.job.add(edge(sender, role, Decoder { decode: Arc::new(decode), extract: None }));
        Stream::at(&self.job, receiver, Keys::Placed(Vec::new()))
    }

    /// The stream with each key in its own partition, shuffled only if its keys may have changed.
    pub(crate) fn placed(&self, name: &str, check: KeyCheck) -> Self {
        match &self.keys {
            Keys::Placed(sources) => {
                self.job.check_keys(sources, check);
                self.clone()
            }
            Keys::Anywhere => self.shuffle(name, None),
        }
    }
}

fn edge<K: Value, V: Data>(sender: NodeId, role: Role, decoder: Decoder<K, V>) -> Node {
    let node = Node::new("", &[sender], move |wiring| {
        if wiring.has_input() {
            let target = Target::Next(wiring.next());
            wiring.set_intake(Reader { decoder: decoder.clone(), decoded: VecDeque::new(), target });
        }
    });
    Node { role, ..node }
}

fn decode_key<K: Value>(record: &InputRecord<'_>) -> Done<K> {
    K::decode(record.key).map_err(|error| unreadable("key", &error))
}

#[cold]
fn unreadable(part: &str, error: &dyn fmt::Display) -> Fault {
    Fault::record(format_args!("its {part} is unreadable: {error}"))
}

/// Gives `None` for a record that is ignored.
type Decode<K, V> = dyn Fn(&InputRecord<'_>) -> Done<Option<(K, V)>> + Send + Sync;
/// Gives `None` for a record with no time of its own.
type ExtractTime<K, V> = dyn Fn(&K, &V) -> Done<Option<i64>> + Send + Sync;

#[derive(Clone)]
struct Decoder<K, V> {
    decode: Arc<Decode<K, V>>,
    extract: Option<Arc<ExtractTime<K, V>>>,
}

enum Target<K, V> {
    Next(Next<K, V>),
    /// The record goes on as it came. It is decoded first, so that a bad one is reported at its source.
    Shuffle(usize),
}

struct Reader<K, V> {
    decoder: Decoder<K, V>,
    /// Records that were decoded for their timestamps, by offset, so that none is decoded twice.
    decoded: VecDeque<(i64, K, V)>,
    target: Target<K, V>,
}

impl<K: Value, V> Intake for Reader<K, V> {
    fn event_time(&mut self, record: &InputRecord<'_>) -> Done<EventTime> {
        let Some(extract) = &self.decoder.extract else { return Ok(EventTime::At(record.timestamp)) };
        let Some((key, value)) = (self.decoder.decode)(record)? else { return Ok(EventTime::Current) };
        let time = extract(&key, &value)?;
        self.decoded.push_back((record.offset, key, value));
        Ok(time.map_or(EventTime::Current, EventTime::At))
    }

    fn take(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, record: &InputRecord<'_>) -> Done {
        while self.decoded.pop_front_if(|(offset, ..)| *offset < record.offset).is_some() {}
        let decoded = match self.decoded.pop_front_if(|(offset, ..)| *offset == record.offset) {
            Some((_, key, value)) => Some((key, value)),
            None => (self.decoder.decode)(record)?,
        };
        let Some((key, value)) = decoded else { return Ok(()) };
        match &mut self.target {
            Target::Next(next) => next.push(cx, meta, key, value),
            Target::Shuffle(output) => {
                let InputRecord { timestamp, stamp, key, value, headers, .. } = *record;
                let partition_by = key.map(|key| &key[..key.len().saturating_sub(K::UNHASHED_SUFFIX)]);
                let record = OutputRecord {
                    timestamp,
                    stamp,
                    key,
                    value,
                    headers,
                    partition_by,
                    keep_partition: false,
                };
                cx.emit_raw(*output, &record)
            }
        }
    }
}
