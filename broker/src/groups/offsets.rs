//! The offsets of one group: those committed, and those that wait for a transaction to end.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    machine::GroupOutput,
    records::{Key, StoredOffset},
};

/// A topic's name and a partition.
pub(super) type Place = (String, u32);

#[derive(Debug, Default)]
pub(super) struct Offsets {
    pub committed: BTreeMap<Place, StoredOffset>,
    /// By place and producer id.
    pub pending: BTreeMap<(Place, i64), StoredOffset>,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    /// Stores an offset: as committed, or as pending if a producer is named.
    pub fn put(
        &mut self,
        group: &str,
        place: Place,
        producer_id: Option<i64>,
        mut offset: StoredOffset,
        output: &mut GroupOutput,
    ) {
        let earlier = self.pending_at(&place).chain(self.committed.get(&place));
        offset.order = earlier.map(|earlier| earlier.order + 1).max().unwrap_or(0);
        match producer_id {
            None => {
                output.put(&Key::offset(group, &place), &offset);
                self.committed.insert(place, offset);
            }
            Some(producer_id) => {
                output.put(&Key::pending_offset(group, &place, producer_id), &offset);
                self.pending.insert((place, producer_id), offset);
            }
        }
    }

    /// Commits or drops the offsets of a transaction. A late repeat finds none, even if the next has begun.
    pub fn end_transaction(
        &mut self,
        group: &str,
        (producer_id, serial): (i64, u64),
        commit: bool,
        output: &mut GroupOutput,
    ) {
        let ended =
            self.pending.extract_if(.., |(_, id), offset| *id == producer_id && offset.serial == serial);
        for ((place, _), offset) in ended {
            let pending_key = Key::pending_offset(group, &place, producer_id);
            if commit && self.committed.get(&place).is_none_or(|current| current.order < offset.order) {
                output.put(&Key::offset(group, &place), &offset);
                self.committed.insert(place, offset);
            }
            output.delete(&pending_key);
        }
    }

    pub fn unstable(&self) -> BTreeSet<&Place> {
        self.pending.keys().map(|(place, _)| place).collect()
    }

    /// Deletes the committed and pending offsets that meet a condition.
    pub fn delete_if(
        &mut self,
        group: &str,
        output: &mut GroupOutput,
        condition: impl Fn(&Place, &StoredOffset) -> bool,
    ) {
        for (place, _) in self.committed.extract_if(.., |place, offset| condition(place, offset)) {
            output.delete(&Key::offset(group, &place));
        }
        for ((place, id), _) in self.pending.extract_if(.., |(place, _), offset| condition(place, offset)) {
            output.delete(&Key::pending_offset(group, &place, id));
        }
    }

    pub fn bytes(&self) -> usize {
        let pending = self.pending.iter().map(|((place, _), offset)| (place, offset));
        self.committed
            .iter()
            .chain(pending)
            .map(|(place, offset)| offset_bytes(&place.0, &offset.metadata))
            .sum()
    }

    fn pending_at(&self, place: &Place) -> impl Iterator<Item = &StoredOffset> {
        self.pending.range((place.clone(), i64::MIN)..=(place.clone(), i64::MAX)).map(|(_, offset)| offset)
    }
}

/// About how much memory an offset takes.
pub(super) fn offset_bytes(topic: &str, metadata: &str) -> usize {
    size_of::<(Place, StoredOffset)>() + topic.len() + metadata.len()
}
