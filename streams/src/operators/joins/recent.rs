//! Where one side of a stream join has stored its records, by the hash of their keys.
//!
//! With it a record finds its few partners without a scan, for which the store would have to keep its keys in order.
//! It is only a hint: it may name a record of another key or one that is gone, and says when it may lack some.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::RandomState;

/// For a key with more records than this, a scan is quicker.
const LONGEST_CHAIN: usize = 16;
/// A link and its entry in the map, both of which grow by doubling.
const BYTES_PER_RECORD: usize = 2 * (size_of::<Link>() + size_of::<(u64, u64)>());

struct Link {
    hash: u64,
    timestamp: i64,
    serial: u64,
    /// The number of the record before it with the same hash, or 0.
    previous: u64,
}

pub(super) struct Recent {
    hasher: RandomState,
    /// In the order of arrival.
    links: VecDeque<Link>,
    first_number: u64,
    /// The number of each hash's latest record.
    latest: HashMap<u64, u64>,
    /// Stored records with timestamps up to this one may be missing here.
    unknown_through: Option<i64>,
}

impl Recent {
    pub fn new(unknown_through: Option<i64>) -> Self {
        let (hasher, links, latest) = Default::default();
        Self { hasher, links, first_number: 1, latest, unknown_through }
    }

    /// Notes a record, and forgets the oldest if they take more than `room` bytes.
    pub fn add(&mut self, key: &[u8], timestamp: i64, serial: u64, room: usize) {
        let hash = self.hasher.hash_one(key);
        let previous = self.latest.insert(hash, self.first_number + self.links.len() as u64).unwrap_or(0);
        self.links.push_back(Link { hash, timestamp, serial, previous });
        if self.links.len() * BYTES_PER_RECORD > room {
            self.unknown_through = self.unknown_through.max(self.pop());
        }
    }

    /// Frees memory, once the store has no record with this timestamp or an earlier one.
    pub fn forget_through(&mut self, timestamp: i64) {
        while self.links.front().is_some_and(|link| link.timestamp <= timestamp) {
            self.pop();
        }
    }

    fn pop(&mut self) -> Option<i64> {
        let link = self.links.pop_front()?;
        if let Entry::Occupied(latest) = self.latest.entry(link.hash)
            && *latest.get() == self.first_number
        {
            latest.remove();
        }
        self.first_number += 1;
        Some(link.timestamp)
    }

    /// In order, the timestamp and serial of every record that a key may have in a span, unless a scan must tell.
    pub fn candidates(&self, key: &[u8], span: Range<i64>) -> Option<Vec<(i64, u64)>> {
        if self.unknown_through >= Some(span.start) {
            return None;
        }
        let link = |number: u64| self.links.get(number.checked_sub(self.first_number)? as usize);
        let latest = self.latest.get(&self.hasher.hash_one(key)).and_then(|&number| link(number));
        let mut chain = std::iter::successors(latest, |later| link(later.previous));
        let near = chain.by_ref().take(LONGEST_CHAIN).filter(|link| span.contains(&link.timestamp));
        let mut found: Vec<_> = near.map(|link| (link.timestamp, link.serial)).collect();
        found.sort_unstable();
        chain.next().is_none().then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_names_every_stored_record_or_asks_for_a_scan() {
        let (mut rng, mut recent, mut stored) = (fastrand::Rng::with_seed(1), Recent::new(None), Vec::new());
        let (mut answered, mut refused) = (0, 0);
        for serial in 0..20_000 {
            let keys = if rng.u8(..4) == 0 { 1 } else { 50 };
            let (key, time) = (rng.u8(..keys), serial as i64 + rng.i64(-30..30));
            recent.add(&[key], time, serial, 100 * BYTES_PER_RECORD);
            stored.push((time, serial, key));
            if rng.u8(..) == 0 {
                stored.retain(|record| record.0 > time - 40);
                recent.forget_through(time - 40);
            }
            let span = time - rng.i64(0..150)..time + 10;
            let wanted = stored.iter().filter(|record| record.2 == key && span.contains(&record.0));
            let mut wanted: Vec<_> = wanted.map(|record| (record.0, record.1)).collect();
            wanted.sort_unstable();
            match recent.candidates(&[key], span) {
                Some(found) => {
                    assert!(found.is_sorted() && wanted.iter().all(|record| found.contains(record)));
                    answered += 1;
                }
                None => refused += 1,
            }
            assert!(recent.latest.len() <= recent.links.len() && recent.links.len() <= 100);
        }
        assert!(answered > 2000 && refused > 2000, "{answered} answered, {refused} refused");
    }
}
