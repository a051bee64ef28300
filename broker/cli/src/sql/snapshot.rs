//! Each key's latest record in a topic, in bounded memory: when the keys do not fit, half of them are left for
//! another pass.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use logmill_client::{Header, RecordRef};

pub(super) struct Snapshot {
    latest: BTreeMap<Vec<u8>, Kept>,
    bytes: usize,
    max_bytes: usize,
    hasher: RandomState,
    current: Share,
    waiting: Vec<Share>,
}

/// The keys whose hashes end in these bits.
#[derive(Clone, Copy, Default)]
struct Share {
    mask: u64,
    bits: u64,
}

pub(super) struct Kept {
    pub partition: u32,
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<Header>,
}

impl Kept {
    pub fn record(&self) -> RecordRef<'_> {
        let (key, value, headers) =
            (self.key.as_deref(), self.value.as_deref(), self.headers.as_slice().into());
        RecordRef { offset: self.offset, timestamp: self.timestamp, key, value, headers }
    }

    fn bytes(&self) -> usize {
        let header = |header: &Header| {
            size_of::<Header>() + header.key.len() + header.value.as_ref().map_or(0, |value| value.len())
        };
        let [key, value] = [&self.key, &self.value].map(|bytes| bytes.as_ref().map_or(0, Vec::len));
        2 * (size_of::<Self>() + key) + value + self.headers.iter().map(header).sum::<usize>()
    }
}

impl Snapshot {
    pub fn new(max_bytes: usize) -> Self {
        let (current, hasher) = (Share::default(), RandomState::new());
        Self { latest: BTreeMap::new(), bytes: 0, max_bytes, hasher, current, waiting: vec![current] }
    }

    /// Whether the topic must be read, again or for the first time.
    pub fn begin_pass(&mut self) -> bool {
        self.waiting.pop().map(|share| self.current = share).is_some()
    }

    pub fn add(&mut self, key: Vec<u8>, record: &RecordRef<'_>, partition: u32) {
        // Producers that hash differently can put one key in two partitions, where only time can order them.
        let is_newer = |kept: &Kept| kept.partition != partition && kept.timestamp > record.timestamp;
        if self.hasher.hash_one(&key) & self.current.mask != self.current.bits
            || self.latest.get(&key).is_some_and(is_newer)
        {
            return;
        }
        let (offset, timestamp, headers) = (record.offset, record.timestamp, record.headers.to_vec());
        let kept = Kept {
            partition,
            offset,
            timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers,
        };
        self.bytes += kept.bytes();
        self.bytes -= self.latest.insert(key, kept).map_or(0, |old| old.bytes());
        if self.bytes > self.max_bytes && self.latest.len() > 1 && self.current.mask < u64::MAX {
            let Share { mask, bits } = self.current;
            self.current.mask = mask << 1 | 1;
            self.waiting.push(Share { mask: self.current.mask, bits: bits | (mask + 1) });
            self.latest.retain(|key, _| self.hasher.hash_one(key) & self.current.mask == bits);
            self.bytes = self.latest.values().map(Kept::bytes).sum();
        }
    }

    /// The latest records of this pass's keys, tombstones included.
    pub fn end_pass(&mut self) -> std::collections::btree_map::IntoValues<Vec<u8>, Kept> {
        self.bytes = 0;
        std::mem::take(&mut self.latest).into_values()
    }
}

#[cfg(test)]
mod tests {
    use logmill_client::Headers;

    use super::*;

    #[test]
    fn keys_that_do_not_fit_come_once_each_in_later_passes() {
        let (mut snapshot, mut found, mut passes) = (Snapshot::new(20_000), Vec::new(), 0);
        while snapshot.begin_pass() {
            for offset in 0..3000_i64 {
                let key = (offset % 1000).to_be_bytes();
                let record = RecordRef {
                    offset,
                    timestamp: 0,
                    key: Some(&key),
                    value: Some(b"v"),
                    headers: Headers::NONE,
                };
                snapshot.add(key.to_vec(), &record, 0);
            }
            found.extend(snapshot.end_pass().map(|kept| kept.offset));
            passes += 1;
        }
        found.sort();
        assert_eq!(found, Vec::from_iter(2000..3000));
        assert!(passes > 8, "{passes}");
    }
}
