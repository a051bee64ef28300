//! A durable queue of things to do at given times: windows to close, rows to expire, records to release.
//!
//! Items for one time are packed into chunks, so that a million windows with one end cost a few hundred
//! rows. A chunk's key is a byte 1, its time and a serial; it holds items with their lengths. The row with
//! the key 0 counts the tasks that have written here, and serials start from that count.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Cx, Done};
use crate::codec::{self, Malformed, Reader};

const CHUNK_BYTES: usize = 16 << 10;
const EPOCH_KEY: &[u8] = &[0];
const CHUNK_TAG: u8 = 1;
const SERIAL_BITS: u32 = 36;

/// Rising numbers that cost one write for each task that uses them.
pub(crate) struct Serials {
    store: usize,
    next: Option<u64>,
}

impl Serials {
    pub fn new(store: usize) -> Self {
        Self { store, next: None }
    }

    /// A number that is larger than any given before, even in an earlier task.
    pub fn next(&mut self, cx: &mut Cx<'_>) -> Done<u64> {
        let serial = match self.next.filter(|serial| serial % (1 << SERIAL_BITS) != 0) {
            Some(serial) => serial,
            None => {
                let stored = cx.host.get(self.store, EPOCH_KEY)?;
                let epoch = stored.map(|bytes| Reader(&bytes).varint()).transpose()?.unwrap_or(0);
                let mut value = Vec::new();
                codec::put_varint(&mut value, epoch + 1);
                cx.host.put(self.store, EPOCH_KEY, &value)?;
                epoch << SERIAL_BITS
            }
        };
        self.next = Some(serial + 1);
        Ok(serial)
    }
}

pub(crate) struct Agenda {
    store: usize,
    /// Items that are not in the store yet.
    fresh: BTreeMap<i64, Vec<u8>>,
    fresh_bytes: usize,
    /// The time and key of the first stored chunk. The outer `None` is before the store has been read.
    first: Option<Option<(i64, Vec<u8>)>>,
    serials: Serials,
}

impl Agenda {
    pub fn new(store: usize) -> Self {
        Self { store, fresh: BTreeMap::new(), fresh_bytes: 0, first: None, serials: Serials::new(store) }
    }

    /// A number that is larger than any that this agenda has given before.
    pub fn serial(&mut self, cx: &mut Cx<'_>) -> Done<u64> {
        self.serials.next(cx)
    }

    pub fn add(&mut self, cx: &mut Cx<'_>, time: i64, item: &[u8]) -> Done {
        let chunk = self.fresh.entry(time).or_default();
        let before = chunk.len();
        codec::put_bytes(chunk, item);
        self.fresh_bytes += chunk.len() - before;
        if chunk.len() >= CHUNK_BYTES {
            let chunk = self.fresh.remove(&time).unwrap_or_default();
            self.write(cx, time, &chunk)?;
        }
        Ok(())
    }

    /// The time of the earliest item.
    pub fn next_time(&mut self, cx: &mut Cx<'_>) -> Done<Option<i64>> {
        let stored = self.first_stored(cx)?;
        Ok(stored.into_iter().chain(self.fresh.keys().next().copied()).min())
    }

    /// The time of the latest stored item. A store is only read forwards, so this bisects.
    pub fn last_stored_time(&mut self, cx: &mut Cx<'_>) -> Done<Option<i64>> {
        let Some(mut last) = self.first_stored(cx)? else { return Ok(None) };
        let mut limit = i64::MAX;
        while last < limit {
            let (middle, mut from) = ((last + 1).midpoint(limit), vec![CHUNK_TAG]);
            codec::put_ordered(&mut from, middle);
            match cx.first_key(self.store, &from, None)? {
                Some(key) => last = Reader(&key[1..]).ordered()?,
                None => limit = middle - 1,
            }
        }
        Ok(Some(last))
    }

    /// Whether an item has this time or an earlier one.
    pub fn is_due(&mut self, cx: &mut Cx<'_>, through: i64) -> Done<bool> {
        Ok(self.next_time(cx)?.is_some_and(|time| time <= through))
    }

    /// Removes the earliest chunk, if it is due and the operator need not yield. Read it with [`items`], and
    /// handle all of them. Items of one time come in the order in which they were added.
    pub fn pop(&mut self, cx: &mut Cx<'_>, through: i64) -> Done<Option<(i64, Bytes)>> {
        let Some(time) = self.next_time(cx)?.filter(|&time| time <= through && !cx.must_yield()) else {
            return Ok(None);
        };
        if let Some((_, key)) = self.first.as_mut().and_then(|first| first.take_if(|first| first.0 == time)) {
            let chunk = cx.host.get(self.store, &key)?.ok_or(Malformed)?;
            cx.host.delete(self.store, &key)?;
            self.find_first(cx, &key)?;
            return Ok(Some((time, chunk)));
        }
        let chunk = self.fresh.remove(&time).unwrap_or_default();
        self.fresh_bytes -= chunk.len();
        Ok(Some((time, chunk.into())))
    }

    /// Writes the fresh items if `flush` is set, and says how many bytes are left to write.
    pub fn settle(&mut self, cx: &mut Cx<'_>, flush: bool) -> Done<usize> {
        while let Some((time, chunk)) = flush.then(|| self.fresh.pop_first()).flatten() {
            self.write(cx, time, &chunk)?;
        }
        Ok(self.fresh_bytes)
    }

    fn write(&mut self, cx: &mut Cx<'_>, time: i64, chunk: &[u8]) -> Done {
        let is_first = self.first_stored(cx)?.is_none_or(|first| time < first);
        let mut key = vec![CHUNK_TAG];
        codec::put_ordered(&mut key, time);
        key.extend_from_slice(&self.serial(cx)?.to_be_bytes());
        cx.host.put(self.store, &key, chunk)?;
        self.fresh_bytes -= chunk.len();
        if is_first {
            self.first = Some(Some((time, key)));
        }
        Ok(())
    }

    fn first_stored(&mut self, cx: &mut Cx<'_>) -> Done<Option<i64>> {
        if self.first.is_none() {
            self.find_first(cx, &[CHUNK_TAG])?;
        }
        Ok(self.first.iter().flatten().map(|&(time, _)| time).next())
    }

    fn find_first(&mut self, cx: &mut Cx<'_>, from: &[u8]) -> Done {
        let key = cx.first_key(self.store, from, None)?;
        let time = key.as_ref().map(|key| Reader(&key[1..]).ordered()).transpose()?;
        self.first = Some(time.zip(key));
        Ok(())
    }
}

/// The items of a chunk.
pub(crate) fn items(chunk: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    let mut reader = Reader(chunk);
    std::iter::from_fn(move || (!reader.is_empty()).then(|| reader.bytes()))
}
