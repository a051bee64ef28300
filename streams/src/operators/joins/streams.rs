//! Joining two streams by key, within a window of time.
//!
//! Each record is stored under its side, key, timestamp and serial, with its stamp and whether it has matched.
//! Whether two records match depends only on their timestamps and stamps, never on which came first. A record
//! that is sent on unmatched has closed its window, and matches nothing that is stamped later.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use crate::codec::{self, Malformed, Reader};
use crate::dsl::millis;
use crate::engine::{Advanced, Agenda, Cx, Done, Meta, Next, Operator, items, key_bytes, put_field, stored};
use crate::graph::Node;
use crate::operators::late::Late;
use crate::runtime::{Clock, KeyCheck, StorePlan};
use crate::{Data, Grace, Key, Stream, Value};

const LEFT: usize = 0;
const RIGHT: usize = 1;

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
            let side = |part, reach: i64, outer| Side {
                waiting: Agenda::new(wiring.side_store(&own, part)),
                reach,
                allowance: reach.max(0) + window.grace.millis,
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
    /// The keys of its stored records, by timestamp.
    waiting: Agenda,
    /// How much later than one of its records a partner may be.
    reach: i64,
    /// How long after its timestamp a record's window is open.
    allowance: i64,
    /// Whether its records are sent on unmatched.
    outer: bool,
}

impl Side {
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

        let mut row_key = vec![(1 - side) as u8];
        codec::put_terminated(&mut row_key, key_bytes(&key, &mut Vec::new())?);
        let partners = self.partners::<P>(cx, meta, side, &row_key)?;
        let mut row = vec![(!partners.is_empty()).into()];
        codec::put_signed(&mut row, meta.stamp);
        put_field(&mut row, value)?;
        row_key[0] = side as u8;
        codec::put_ordered(&mut row_key, meta.timestamp);
        row_key.extend_from_slice(&self.sides[side].waiting.serial(cx)?.to_be_bytes());
        cx.host.put(self.store, &row_key, &row)?;
        self.sides[side].waiting.add(cx, meta.timestamp, &row_key)?;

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

    fn partners<P: Value>(
        &self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        side: usize,
        prefix: &[u8],
    ) -> Done<Vec<Partner<P>>> {
        let (own, other) = (&self.sides[side], &self.sides[1 - side]);
        let [from, to] = [-other.reach, own.reach + 1].map(|offset| {
            let mut bound = prefix.to_vec();
            codec::put_ordered(&mut bound, meta.timestamp.saturating_add(offset));
            bound
        });
        let mut partners = Vec::new();
        cx.scan(self.store, &from, Some(&to), |row_key, row| {
            let (timestamp, mut fields) = (Reader(&row_key[prefix.len()..]).ordered()?, Reader(row));
            let (matched, stamp) = (fields.byte()? != 0, fields.signed()?);
            if own.admits(meta.timestamp, stamp) && other.admits(timestamp, meta.stamp) {
                let marked =
                    (other.outer && !matched).then(|| (row_key.to_vec(), [&[1], &row[1..]].concat()));
                partners.push(Partner { timestamp, stamp, value: stored(fields.nullable()?)?, marked });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(partners)
    }

    /// How long after its timestamp a side's record can still be matched.
    fn retention(&self, side: usize) -> i64 {
        let own = &self.sides[side];
        if own.outer { own.allowance } else { own.reach + self.sides[1 - side].allowance }
    }

    /// Removes a record, and sends it on if it is owed that.
    fn retire(&mut self, cx: &mut Cx<'_>, side: usize, timestamp: i64, row_key: &[u8]) -> Done {
        if self.sides[side].outer {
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
            let Some((timestamp, chunk)) = self.sides[side].waiting.pop(cx, through[side])? else { break };
            for row_key in items(&chunk) {
                self.retire(cx, side, timestamp, row_key?)?;
                cx.work();
            }
        }
        let mut advanced = Advanced::to(clock.time);
        for (side, through) in self.sides.iter_mut().zip(through) {
            advanced =
                advanced.busy(side.waiting.is_due(cx, through)?).unflushed(side.waiting.settle(cx, flush)?);
            if side.outer {
                let oldest = side.waiting.next_time(cx)?.unwrap_or(i64::MAX);
                advanced =
                    advanced.no_later_than(oldest).no_later_than(clock.time.saturating_sub(side.allowance));
            }
        }
        Ok(advanced)
    }
}
