//! Where the records of one Kafka partition went.
//!
//! Offsets drift apart at every hole in the source and at every transaction marker on either side.
//! The map is bounded by forgetting old runs, which can only make a translation too low: a group
//! then reads some records again, and never misses one.

use serde::{Deserialize, Serialize};

const MAX_RUNS: usize = 4096;

/// Records that are consecutive on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub source: i64,
    pub target: i64,
    pub count: u32,
}

impl Run {
    /// Takes in the next record, if it follows on both sides.
    pub fn extend(&mut self, source: i64, target: i64) -> bool {
        let count = i64::from(self.count);
        let follows = source - count == self.source && target - count == self.target;
        self.count += u32::from(follows);
        follows
    }
}

#[derive(Debug, Default)]
pub(super) struct OffsetMap {
    runs: Vec<Run>,
    /// Sorted source offsets at which groups stand. Their runs are never forgotten.
    pins: Vec<i64>,
}

impl OffsetMap {
    pub fn pin(&mut self, mut offsets: Vec<i64>) {
        offsets.sort_unstable();
        self.pins = offsets;
    }

    pub fn clear(&mut self) {
        self.runs.clear();
    }

    pub fn last(&self) -> Option<Run> {
        self.runs.last().copied()
    }

    /// Adds a run, unless it is known already.
    pub fn push(&mut self, run: Run) {
        if self.last().is_some_and(|last| last.source >= run.source) {
            return;
        }
        self.runs.push(run);
        if self.runs.len() > MAX_RUNS + 4 * self.pins.len() {
            self.thin();
        }
    }

    /// Forgets every second run of the older half.
    fn thin(&mut self) {
        let runs = std::mem::take(&mut self.runs);
        let pins_below = |run: &Run| self.pins.partition_point(|pin| *pin < run.source);
        let stays = |&index: &usize| {
            index >= runs.len() / 2
                || index % 2 == 0
                || pins_below(&runs[index]) != pins_below(&runs[index + 1])
        };
        self.runs = (0..runs.len()).filter(stays).map(|index| runs[index]).collect();
    }

    /// The offset after the copy of the last known record before `source`. Absent if every run is later.
    pub fn translate(&self, source: i64) -> Option<i64> {
        let run = self.runs[..self.runs.partition_point(|run| run.source <= source)].last()?;
        Some(run.target.saturating_add(source.saturating_sub(run.source).min(run.count.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_in_a_hole_goes_after_the_record_before_it() {
        let mut map = OffsetMap::default();
        map.push(Run { source: 10, target: 0, count: 3 });
        map.push(Run { source: 20, target: 4, count: 2 });
        map.push(Run { source: 20, target: 4, count: 2 });
        let translated = [9, 10, 12, 13, 19, 20, 21, 22, 99].map(|offset| map.translate(offset));
        assert_eq!(
            translated,
            [None, Some(0), Some(2), Some(3), Some(3), Some(4), Some(5), Some(6), Some(6)]
        );
    }

    #[test]
    fn a_long_history_stays_small_and_never_skips_a_record() {
        let records = 20 * MAX_RUNS as i64;
        let pinned = [1, 777, 30_001];
        let mut map = OffsetMap::default();
        map.pin(pinned.map(|record| 3 * record).into());
        (0..records).for_each(|record| map.push(Run { source: 3 * record, target: record, count: 1 }));
        assert!(map.runs.len() <= MAX_RUNS + 4 * pinned.len());
        assert!((0..records).all(|record| map.translate(3 * record).is_some_and(|target| target <= record)));
        for record in pinned.into_iter().chain(records - 1000..records) {
            assert_eq!(map.translate(3 * record), Some(record));
        }
    }
}
