//! The term of every entry, as runs, so that asking for one never touches the disk.

/// Pairs of (first index, term), both rising. The first pair is the log's base: the entry just
/// before the first one that Raft may read. So the list is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Terms(Vec<(u64, u64)>);

impl Terms {
    pub fn new(base_index: u64, base_term: u64) -> Self {
        Self(vec![(base_index, base_term)])
    }

    pub fn from_runs(runs: Vec<(u64, u64)>) -> Option<Self> {
        (!runs.is_empty() && runs.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)).then_some(Self(runs))
    }

    pub fn runs(&self) -> &[(u64, u64)] {
        &self.0
    }

    pub fn base_index(&self) -> u64 {
        self.0[0].0
    }

    pub fn last_term(&self) -> u64 {
        self.0[self.0.len() - 1].1
    }

    /// The caller checks that `index` is not past the end of the log.
    pub fn get(&self, index: u64) -> Option<u64> {
        let runs_begun = self.0.partition_point(|run| run.0 <= index);
        Some(self.0[runs_begun.checked_sub(1)?].1)
    }

    pub fn push(&mut self, index: u64, term: u64) {
        if term != self.last_term() {
            self.0.push((index, term));
        }
    }

    /// Forgets `index`, which is above the base, and everything after it.
    pub fn truncate(&mut self, index: u64) {
        self.0.truncate(self.0.partition_point(|run| run.0 < index));
    }

    /// Moves the base up to `index`, unless it is there already.
    pub fn advance_base(&mut self, index: u64) {
        if index > self.base_index() {
            self.0.drain(..self.0.partition_point(|run| run.0 <= index) - 1);
            self.0[0].0 = index;
        }
    }
}
