//! Joining two streams by key, within a window of time.
//!
//! Each record is stored under its side, key, timestamp and serial, with its stamp and whether it has matched.
//! Whether two records match depends only on their timestamps and stamps, never on which came first. A record
//! that is sent on unmatched has closed its window, and matches nothing that is stamped later.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::recent::Recent;
use crate::codec::{self, Malformed, Reader};
use crate::dsl::millis;
use crate::engine::{Advanced, Agenda, Cx, Done, Meta, Next, Operator, items, key_bytes, stored};
use crate::graph::Node;
use crate::operators::late::Late;
use crate::runtime::{Clock, KeyCheck, StorePlan};
use crate::{Data, Grace, Key, Stream, Value};

const LEFT: usize = 0;
const RIGHT: usize = 1;
/// Records that owe no result are removed in this many steps for the time that they are kept, and not each by itself.
const REMOVAL_STEPS: i64 = 16;

/// How near in time two records must be to be joined. Both bounds are included.
///
/// A `Duration` will do wherever a `JoinWindow` is wanted, and means [`within`](Self::within).
#[derive(Clone, Debug)]
pub struct JoinWindow {
    before: i64,
    after: i64,
    grace: Grace,
}

impl JoinWindow {
    /// The right record is at most this far from the left one, either way.
    pub fn within(distance: Duration) -> Self {
        Self::around(distance, distance)
    }

    /// The right record is at most `before` earlier than the left one, and at most `after` later.
    pub fn around(before: Duration, after: Duration) -> Self {
        Self { before: millis(before), after: millis(after), grace: Grace::default() }
    }

    /// The right record's timestamp less the left one's is in this range of milliseconds, which need not hold 0.
    pub fn offsets(range: std::ops::RangeInclusive<i64>) -> Self {
        let bounded = |offset: i64| offset.signum() * millis(Duration::from_millis(offset.unsigned_abs()));
        Self { before: -bounded(*range.start()), after: bounded(*range.end()), grace: Grace::default() }
    }

    /// Keeps each record's window open this much longer, for records that come out of order. By default none.
    #[must_use]
    pub fn grace(mut self, grace: impl Into<Grace>) -> Self {
        self.grace = grace.into();
        self
    }
}

impl From<Duration> for JoinWindow {
    fn from(distance: Duration) -> Self {
        Self::within(distance)
    }
}

impl<K: Key, V: Value> Stream<K, V> {
    /// Joins each record with every record of `other` that has its key and is within `window` of it. Records
    /// wait in the store `name`. Those whose key or value is `None` match nothing.
    ///
    /// ```
    /// use std::time::Duration;
    /// use logmill_streams::testing::TestDriver;
    ///
    /// let driver = TestDriver::start(|job| {
    ///     let (ads, clicks) = (job.stream::<i64, String>("ads"), job.stream::<i64, String>("clicks"));
    ///     ads.join("views", &clicks, Duration::from_secs(10), |ad, user| format!("{user}: {ad}")).to("hits");
    /// })?;
    /// driver.topic::<i64, String>("ads").send_at(1, "shoes", 1_000)?;
    /// driver.topic::<i64, String>("clicks").send_at(1, "ann", 5_000)?;
    /// driver.topic::<i64, String>("clicks").send_at(1, "bob", 12_000)?;
    /// assert_eq!(driver.topic::<i64, String>("hits").read()?, [(1, "ann: shoes".into())]);
    /// # Ok::<(), logmill_streams::testing::TestError>(())
    /// ```
    pub fn join<T: Value, R: Data>(
        &self,
        name: &str,
        other: &Stream<K, T>,
        window: impl Into<JoinWindow>,
        join: impl Fn(&V, &T) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.join_streams(name, other, window.into(), [false, false], move |left, right| {
            Some(join(left?, right?))
        })
    }

    /// Like [`join`](Self::join), and a record of this stream that has no match when its window closes is
    /// joined with `None`. A record never gives both that and a match.
    pub fn left_join<T: Value, R: Data>(
        &self,
        name: &str,
        other: &Stream<K, T>,
        window: impl Into<JoinWindow>,
        join: impl Fn(&V, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.join_streams(name, other, window.into(), [true, false], move |left, right| {
            Some(join(left?, right))
        })
    }

    /// Like [`left_join`](Self::left_join), for the records of both streams.
    pub fn outer_join<T: Value, R: Data>(
        &self,
        name: &str,
        other: &Stream<K, T>,
        window: impl Into<JoinWindow>,
        join: impl Fn(Option<&V>, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.join_streams(name, other, window.into(), [true, true], move |left, right| {
            Some(join(left, right))
        })
    }

    fn join_streams<T: Value, R: Data>(
        &self,
        name: &str,
        other: &Stream<K, T>,
        window: JoinWindow,
        outer: [bool; 2],
        join: impl Fn(Option<&V>, Option<&T>) -> Option<R> + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.job.require_name(name);
        self.job.require_same(&other.job);
        self.job.require(window.before + window.after >= 0, || {
            format!("the window of {name:?} ends before it starts")
        });
        let stream = self.placed(&format!("{name}.left"), KeyCheck::Fail);
        let (left, right) = (stream.node, other.placed(&format!("{name}.right"), KeyCheck::Fail).node);
        let kind = ["join", "left join", "outer join"][outer.iter().filter(|&&outer| outer).count()];
        let label = format!("{kind} streams from {} to {} ms apart in {name}", -window.before, window.after);
        let (own, topics, join) =
            (name.to_owned(), window.grace.topics(), Arc::new(join) as Arc<Joiner<V, T, R>>);
        let node = Node::new(label, &[left, right], move |wiring| {
            wiring.count_cache();
            let span = window.before + window.after + window.grace.millis;
            let side = |part, reach: i64, outer| Side {
                waiting: Agenda::new(wiring.side_store(&own, part)),
                recent: None,
                reach,
                allowance: reach.max(0) + window.grace.millis,
                removal_step: if outer { 1 } else { (span / REMOVAL_STEPS).max(1) },
                outer,
            };
            let joined = StreamJoin::<K, V, T, R> {
                sides: [side("left", window.after, outer[LEFT]), side("right", window.before, outer[RIGHT])],
                name: own.clone(),
                store: wiring.store(&own),
                late: window.grace.wire(wiring),
                join: join.clone(),
                next: wiring.next(),
                clock: i64::MIN,
                buffers: Default::default(),
            };
            let (on_left, flipped, join) = (wiring.schedule(joined), join.clone(), join.clone());
            let on_right = on_left.clone();
            // Listeners of one parent are called in the reverse of this order.
            wiring.listen(right, move |cx, meta, key, value: T| {
                on_right.borrow_mut().take(cx, meta, RIGHT, key, &value, |left| flipped(left, Some(&value)))
            });
            wiring.listen(left, move |cx, meta, key, value: V| {
                on_left.borrow_mut().take(cx, meta, LEFT, key, &value, |right| join(Some(&value), right))
            });
        });
        let stores = StorePlan::internal::<K>(name).with_sides(&["left", "right"]);
        stream.then(Node { stores, topics, uses_clock: true, ..node })
    }
}

type Joiner<V, T, R> = dyn Fn(Option<&V>, Option<&T>) -> Option<R> + Send + Sync;

struct Side {
    /// The keys of its stored records, by their [removal times](Self::removal_time).
    waiting: Agenda,
    /// Made when it is first needed.
    recent: Option<Recent>,
    removal_step: i64,
    /// How much later than one of its records a partner may be.
    reach: i64,
    /// How long after its timestamp a record's window is open.
    allowance: i64,
    /// Whether its records are sent on unmatched.
    outer: bool,
}

impl Side {
    /// A timestamp, rounded up.
    fn removal_time(&self, timestamp: i64) -> i64 {
        timestamp.saturating_add(timestamp.wrapping_neg().rem_euclid(self.removal_step))
    }

    fn recent(&mut self, cx: &mut Cx<'_>) -> Done<&mut Recent> {
        // An earlier task's records are in the store by now, and this one has added none.
        let inherited = if self.recent.is_none() { self.waiting.last_stored_time(cx)? } else { None };
        Ok(self.recent.get_or_insert_with(|| Recent::new(inherited)))
    }

    /// Whether a record of this side may still match one with this stamp.
    fn admits(&self, timestamp: i64, partner_stamp: i64) -> bool {
        !self.outer || partner_stamp <= timestamp.saturating_add(self.allowance)
    }
}

struct StreamJoin<K, V, T, R> {
    name: String,
    store: usize,
    sides: [Side; 2],
    late: Late,
    join: Arc<Joiner<V, T, R>>,
    next: Next<K, R>,
    clock: i64,
    buffers: [Vec<u8>; 3],
}

/// Ends a row's key.
fn put_place(row_key: &mut Vec<u8>, timestamp: i64, serial: u64) {
    codec::put_ordered(row_key, timestamp);
    row_key.extend_from_slice(&serial.to_be_bytes());
}

fn timestamp_in(row_key: &[u8]) -> Result<i64, Malformed> {
    Reader(row_key.last_chunk::<16>().ok_or(Malformed)?).ordered()
}

/// A stored record that a new one matches.
struct Partner<P> {
    timestamp: i64,
    stamp: i64,
    value: P,
    /// Its row, marked as matched, if that must be written.
    marked: Option<(Vec<u8>, Vec<u8>)>,
}

impl<K: Key, V: Value, T: Value, R: Data> StreamJoin<K, V, T, R> {
    fn take<P: Value>(
        &mut self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        side: usize,
        key: K,
        value: &impl Value,
        join: impl Fn(Option<&P>) -> Option<R>,
    ) -> Done {
        if value.is_none() {
            return Ok(());
        }
        if key.is_none() {
            let result = self.sides[side].outer.then(|| join(None)).flatten();
            return result.map_or(Ok(()), |result| self.next.push(cx, meta, key, result));
        }
        let (own, other) = (&self.sides[side], &self.sides[1 - side]);
        let meta = &Meta { stamp: meta.stamp.max(self.clock), ..*meta };
        let closed = meta.stamp > meta.timestamp.saturating_add(own.allowance);
        // Even with its own window open, it may come after a partner has been sent on unmatched.
        if closed || !other.admits(meta.timestamp.saturating_sub(other.reach), meta.stamp) {
            self.late.report(cx, meta, &key, value, 1)?;
        }
        if closed {
            return Ok(());
        }

        let [mut row_key, mut row, mut scratch] = std::mem::take(&mut self.buffers);
        row_key.clear();
        row_key.push((1 - side) as u8);
        codec::put_terminated(&mut row_key, key_bytes(&key, &mut scratch)?);
        let (partners, key_end) = (self.partners::<P>(cx, meta, side, &mut row_key)?, row_key.len());
        row.clear();
        row.push((!partners.is_empty()).into());
        codec::put_signed(&mut row, meta.stamp);
        codec::put_nullable(&mut row, value.encoded(&mut scratch)?);

        let (own, room) = (&mut self.sides[side], cx.common.cache_bytes / 2);
        let serial = own.waiting.serial(cx)?;
        row_key[0] = side as u8;
        own.recent(cx)?.add(&row_key[..key_end], meta.timestamp, serial, room);
        put_place(&mut row_key, meta.timestamp, serial);
        cx.host.put(self.store, &row_key, &row)?;
        own.waiting.add(cx, own.removal_time(meta.timestamp), &row_key)?;
        self.buffers = [row_key, row, scratch];

        for Partner { timestamp, stamp, value, marked } in partners {
            cx.work();
            marked.map(|(row_key, row)| cx.host.put(self.store, &row_key, &row)).transpose()?;
            let meta =
                Meta { timestamp: timestamp.max(meta.timestamp), stamp: stamp.max(meta.stamp), ..*meta };
            cx.guard(|cx| {
                join(Some(&value)).map_or(Ok(()), |result| self.next.push(cx, &meta, key.clone(), result))
            })?;
        }
        Ok(())
    }

    /// The partners among the rows whose keys start with `prefix`, which is left as it was.
    fn partners<P: Value>(
        &mut self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        side: usize,
        prefix: &mut Vec<u8>,
    ) -> Done<Vec<Partner<P>>> {
        let offsets = [-self.sides[1 - side].reach, self.sides[side].reach + 1];
        let [from, to] = offsets.map(|offset| meta.timestamp.saturating_add(offset));
        let candidates = self.sides[1 - side].recent(cx)?.candidates(prefix, from..to);
        let (own, other, mut partners) = (&self.sides[side], &self.sides[1 - side], Vec::new());
        let mut consider = |row_key: &[u8], row: &[u8]| {
            let (timestamp, mut fields) = (timestamp_in(row_key)?, Reader(row));
            let (matched, stamp) = (fields.byte()? != 0, fields.signed()?);
            if own.admits(meta.timestamp, stamp) && other.admits(timestamp, meta.stamp) {
                let marked =
                    (other.outer && !matched).then(|| (row_key.to_vec(), [&[1], &row[1..]].concat()));
                partners.push(Partner { timestamp, stamp, value: stored(fields.nullable()?)?, marked });
            }
            Ok(ControlFlow::Continue(()))
        };
        let Some(candidates) = candidates else {
            let [from, to] = [from, to].map(|time| {
                let mut bound = prefix.clone();
                codec::put_ordered(&mut bound, time);
                bound
            });
            cx.scan(self.store, &from, Some(&to), consider)?;
            return Ok(partners);
        };
        let length = prefix.len();
        for (timestamp, serial) in candidates {
            put_place(prefix, timestamp, serial);
            cx.host.get(self.store, prefix)?.map(|row| consider(prefix, &row)).transpose()?;
            prefix.truncate(length);
        }
        Ok(partners)
    }

    /// How long after its timestamp a side's record can still be matched.
    fn retention(&self, side: usize) -> i64 {
        let own = &self.sides[side];
        if own.outer { own.allowance } else { own.reach + self.sides[1 - side].allowance }
    }

    /// Removes a record, and sends it on if it is owed that.
    fn retire(&mut self, cx: &mut Cx<'_>, side: usize, row_key: &[u8]) -> Done {
        if self.sides[side].outer {
            let timestamp = timestamp_in(row_key)?;
            let row = cx.host.get(self.store, row_key)?.ok_or(Malformed)?;
            let mut fields = Reader(&row);
            if let (0, stamp, value) = (fields.byte()?, fields.signed()?, fields.nullable()?) {
                let key = Reader(&row_key[1..]).terminated()?;
                cx.guard(|cx| {
                    let result = match side {
                        LEFT => (self.join)(Some(&stored(value)?), None),
                        _ => (self.join)(None, Some(&stored(value)?)),
                    };
                    let meta = Meta::at(timestamp, stamp.max(timestamp));
                    result.map_or(Ok(()), |result| self.next.push(cx, &meta, stored(Some(&key))?, result))
                })?;
                cx.settle(&self.name, timestamp, Some(&key), value)?;
            }
        }
        Ok(cx.host.delete(self.store, row_key)?)
    }
}

impl<K: Key, V: Value, T: Value, R: Data> Operator for StreamJoin<K, V, T, R> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        self.clock = clock.time;
        let through = [LEFT, RIGHT].map(|side| clock.time.saturating_sub(self.retention(side) + 1));
        loop {
            let mut due = [None; 2];
            for side in [LEFT, RIGHT] {
                due[side] = self.sides[side]
                    .waiting
                    .next_time(cx)?
                    .filter(|&time| time <= through[side])
                    .map(|time| (time, side));
            }
            let Some((_, side)) = due.into_iter().flatten().min() else { break };
            let Some((_, chunk)) = self.sides[side].waiting.pop(cx, through[side])? else { break };
            for row_key in items(&chunk) {
                self.retire(cx, side, row_key?)?;
                cx.work();
            }
        }
        let mut advanced = Advanced::to(clock.time);
        for (side, through) in self.sides.iter_mut().zip(through) {
            advanced =
                advanced.busy(side.waiting.is_due(cx, through)?).unflushed(side.waiting.settle(cx, flush)?);
            let oldest = side.waiting.next_time(cx)?.unwrap_or(i64::MAX);
            if let Some(recent) = &mut side.recent {
                recent.forget_through(oldest.saturating_sub(side.removal_step));
            }
            if side.outer {
                advanced =
                    advanced.no_later_than(oldest).no_later_than(clock.time.saturating_sub(side.allowance));
            }
        }
        Ok(advanced)
    }
}
