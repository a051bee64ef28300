//! Combining records before a repartition, so that a key costs one record for each commit.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use logmill_record::{Encoded, Serde, SerdeError};

use crate::codec::{self, Malformed, Reader};
use crate::engine::{Advanced, Cx, Done, Meta, Next, Operator, Wiring};
use crate::runtime::Clock;
use crate::{Key, Value};

/// A guess at what a part takes in a repartition topic. Commits come early by this measure.
const PART_BYTES: usize = 32;

/// The aggregate of some records of one group.
#[derive(Clone, Debug)]
pub(crate) struct Part<A> {
    pub aggregate: A,
    pub records: u64,
}

/// The number of records, doubled, plus one if the aggregate is null; then the aggregate.
impl<A: Serde> Serde for Part<A> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        let start = out.len();
        codec::put_varint(out, self.records << 1);
        if self.aggregate.encode(out)? == Encoded::Null {
            out[start] |= 1;
        }
        Ok(Encoded::Bytes)
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let mut reader = Reader(bytes.unwrap_or_default());
        let head = reader.varint().map_err(|Malformed| SerdeError::new("expected a partial aggregate"))?;
        Ok(Self { aggregate: A::decode((head & 1 == 0).then_some(reader.0))?, records: head >> 1 })
    }
}

struct Pending<A> {
    aggregate: Option<A>,
    records: u64,
    timestamp: i64,
    stamp: i64,
}

pub(crate) struct Combiner<K, A> {
    name: String,
    pending: IndexMap<K, Pending<A>, RandomState>,
    next: Next<K, Part<A>>,
    /// Whether each record goes on as a part of its own.
    every_update: bool,
    /// The clock that has reached it.
    pub clock: i64,
    passed_on: i64,
}

impl<K: Key, A: Value> Combiner<K, A> {
    pub fn new(name: &str, every_update: bool, wiring: &mut Wiring<'_>) -> Self {
        let (next, pending) = (wiring.next(), IndexMap::default());
        Self { name: name.to_owned(), pending, next, every_update, clock: i64::MIN, passed_on: i64::MIN }
    }

    /// Has `add` put a record into its group's part.
    #[inline]
    pub fn add(
        &mut self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        key: K,
        add: impl FnOnce(&mut Option<A>, &K) -> Done,
    ) -> Done {
        if let Some(pending) = self.pending.get_mut(&key) {
            add(&mut pending.aggregate, &key)?;
            pending.records += 1;
            pending.timestamp = pending.timestamp.max(meta.timestamp);
            pending.stamp = pending.stamp.max(meta.stamp);
            return Ok(());
        }
        let mut aggregate = None;
        add(&mut aggregate, &key)?;
        if self.every_update {
            return aggregate
                .map_or(Ok(()), |aggregate| self.next.push(cx, meta, key, Part { aggregate, records: 1 }));
        }
        self.pending
            .insert(key, Pending { aggregate, records: 1, timestamp: meta.timestamp, stamp: meta.stamp });
        Ok(())
    }
}

impl<K: Key, A: Value> Operator for Combiner<K, A> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        self.clock = clock.time;
        if flush {
            for (key, Pending { aggregate, records, timestamp, stamp }) in self.pending.drain(..) {
                let Some(aggregate) = aggregate else { continue };
                self.next.push(cx, &Meta::at(timestamp, stamp), key.clone(), Part { aggregate, records })?;
                cx.settle_row(&self.name, timestamp, &key, None::<&A>)?;
            }
        }
        if self.pending.is_empty() {
            self.passed_on = clock.time;
        }
        Ok(Advanced::to(self.passed_on).unflushed(self.pending.len() * PART_BYTES))
    }
}
