//! The right side of a foreign-key join: who has subscribed to each row, and telling them of its changes.
//!
//! A subscription's key is the foreign key, terminated, and the left key; its value is the serial. A row with
//! many subscribers is announced a page at a time, and the place reached is kept in a store of its own.

use std::ops::ControlFlow;

use logmill_record::{Encoded, Serde, SerdeError};

use crate::codec::{self, Malformed, Reader};
use crate::dsl::{Lookup, Seen};
use crate::engine::{Advanced, Cx, Done, Meta, Next, Operator, key_bytes, put_field, put_optional, stored};
use crate::graph::Node;
use crate::runtime::{Clock, StorePlan};
use crate::{Change, Key, Stream, Table, Value};

const PAGE: usize = 512;

/// From a left row to the task that has its foreign key.
#[derive(Clone)]
pub(crate) struct Request<K> {
    pub left: K,
    /// `None` ends the subscription.
    pub serial: Option<u64>,
}

impl<K: Serde> Serde for Request<K> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        codec::put_varint(out, self.serial.map_or(0, |serial| serial + 1));
        put_field(out, &self.left)?;
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let mut reader = Reader(bytes.unwrap_or_default());
        Ok(Self { serial: reader.varint()?.checked_sub(1), left: reader.field()? })
    }
}

/// The right row, for the left row that subscribed with this serial.
#[derive(Clone)]
pub(crate) struct Reply<T> {
    pub serial: u64,
    pub row: Option<T>,
}

impl<T: Serde> Serde for Reply<T> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        codec::put_varint(out, self.serial);
        put_optional(out, self.row.as_ref())?;
        Ok(Encoded::Bytes)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let mut reader = Reader(bytes.unwrap_or_default());
        Ok(Self { serial: reader.varint()?, row: reader.optional()? })
    }
}

/// The replies to `requests` from `table`, keyed by left key.
pub(super) fn serve<K: Key, F: Key, T: Value>(
    name: &str,
    requests: &Stream<F, Request<K>>,
    table: &Table<F, T>,
) -> Stream<K, Reply<T>> {
    let view = table.joined_in(&requests.job);
    let (requested, changed, own) = (requests.node, table.changes.node, name.to_owned());
    let node = Node::new(format!("answer subscriptions for {name}"), &[requested, changed], move |wiring| {
        let server = Server::<K, F, T> {
            name: own.clone(),
            rows: view(wiring, Seen::Sent),
            subscriptions: wiring.side_store(&own, "subscriptions"),
            unfinished: wiring.side_store(&own, "unfinished"),
            has_unfinished: true,
            next: wiring.next(),
            passed_on: i64::MIN,
        };
        let server = wiring.schedule(server);
        let on_request = server.clone();
        wiring.listen(requested, move |cx, meta, key: F, request| {
            on_request.borrow_mut().answer(cx, meta, &key, request)
        });
        wiring.listen(changed, move |cx, meta, key: F, _: Change<T>| {
            let prefix = prefix_of(&key)?;
            server.borrow_mut().announce(cx, meta, &key, &prefix, &prefix)
        });
    });
    let main = StorePlan::internal::<F>(name);
    requests.then(Node { stores: vec![main.side("subscriptions"), main.side("unfinished")], ..node })
}

fn prefix_of(key: &impl Key) -> Done<Vec<u8>> {
    let mut prefix = Vec::new();
    codec::put_terminated(&mut prefix, key_bytes(key, &mut Vec::new())?);
    Ok(prefix)
}

struct Server<K, F, T> {
    name: String,
    rows: Lookup<F, T>,
    subscriptions: usize,
    /// For each row whose change is not fully announced: its timestamp and stamp, and the next subscription.
    unfinished: usize,
    /// False only if that store is known to be empty.
    has_unfinished: bool,
    next: Next<K, Reply<T>>,
    passed_on: i64,
}

impl<K: Key, F: Key, T: Value> Server<K, F, T> {
    fn row(&self, cx: &mut Cx<'_>, key: &F) -> Done<(Option<T>, i64)> {
        let mut found = (None, i64::MIN);
        (self.rows)(cx, key, &mut |row, timestamp| found = (Some(row.clone()), timestamp))?;
        Ok(found)
    }

    fn answer(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: &F, request: Request<K>) -> Done {
        let (mut subscription, mut scratch) = (prefix_of(key)?, Vec::new());
        subscription.extend_from_slice(key_bytes(&request.left, &mut scratch)?);
        let Some(serial) = request.serial else {
            return Ok(cx.host.delete(self.subscriptions, &subscription)?);
        };
        scratch.clear();
        codec::put_varint(&mut scratch, serial);
        cx.host.put(self.subscriptions, &subscription, &scratch)?;
        let (row, written) = self.row(cx, key)?;
        self.next.push(
            cx,
            &Meta { timestamp: meta.timestamp.max(written), ..*meta },
            request.left,
            Reply { serial, row },
        )
    }

    /// Sends a row as it now is to a page of its subscribers, and notes where to go on.
    fn announce(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: &F, prefix: &[u8], from: &[u8]) -> Done {
        let (mut page, mut rest) = (Vec::new(), None);
        cx.scan(self.subscriptions, from, codec::after_prefix(prefix).as_deref(), |subscription, serial| {
            if page.len() == PAGE {
                rest = Some(subscription.to_vec());
                return Ok(ControlFlow::Break(()));
            }
            page.push((stored::<K>(subscription.get(prefix.len()..))?, Reader(serial).varint()?));
            Ok(ControlFlow::Continue(()))
        })?;
        let row = if page.is_empty() { None } else { self.row(cx, key)?.0 };
        for (left, serial) in page {
            self.next.push(cx, meta, left, Reply { serial, row: row.clone() })?;
            cx.work();
        }
        if let Some(rest) = rest {
            let mut place = Vec::new();
            codec::put_signed(&mut place, meta.timestamp);
            codec::put_signed(&mut place, meta.stamp);
            place.extend_from_slice(&rest);
            (self.has_unfinished, cx.common.put_off) = (true, true);
            cx.host.put(self.unfinished, prefix, &place)?;
        } else if self.has_unfinished {
            cx.host.delete(self.unfinished, prefix)?;
        }
        Ok(())
    }

    fn go_on(&mut self, cx: &mut Cx<'_>, prefix: &[u8]) -> Done {
        let place = cx.host.get(self.unfinished, prefix)?.ok_or(Malformed)?;
        let mut place = Reader(&place);
        let (meta, key) = (Meta::at(place.signed()?, place.signed()?), Reader(prefix).terminated()?);
        self.announce(cx, &meta, &stored(Some(&key))?, prefix, place.0)?;
        cx.settle(&self.name, meta.timestamp, Some(&key), None)
    }
}

impl<K: Key, F: Key, T: Value> Operator for Server<K, F, T> {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, _: bool) -> Done<Advanced> {
        while self.has_unfinished && !cx.must_yield() {
            match cx.first_key(self.unfinished, &[], None)? {
                Some(prefix) => self.go_on(cx, &prefix)?,
                None => self.has_unfinished = false,
            }
            cx.work();
        }
        if !self.has_unfinished {
            self.passed_on = clock.time;
        }
        Ok(Advanced::to(self.passed_on).busy(self.has_unfinished))
    }
}
