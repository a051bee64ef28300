//! Keeping rows in order, for `row_number()`, `rank()` and `ORDER BY`.

use std::{cmp::Ordering, rc::Rc};

use logmill_record::{Encoded, Serde, SerdeError};

use crate::{
    codec::binary::{self, Reader, Row, put_number, put_values},
    error::RowError,
    expr::Expr,
    value::{Scales, Value, Values},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

/// What rows get that are equal in all that they are sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Numbering {
    /// Each its own number.
    RowNumber,
    /// All the number of the first.
    Rank,
}

impl Numbering {
    pub fn named(function: &str) -> Option<Self> {
        [Self::RowNumber, Self::Rank].into_iter().find(|numbering| numbering.name() == function)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::RowNumber => "row_number",
            Self::Rank => "rank",
        }
    }
}

/// An order of rows. It compares *entries*: the values to sort by, then the row, whose values break ties.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Order {
    pub keys: Vec<SortKey>,
    pub numbering: Numbering,
}

impl Order {
    pub fn entry(&self, row: &[Value]) -> Result<Values, RowError> {
        let mut scales = Scales::default();
        self.keys
            .iter()
            .map(|key| scales.weighed(key.expr.eval(row)?))
            .chain(row.iter().cloned().map(Ok))
            .collect()
    }

    /// The rows of sorted entries, each followed by its number, up to the number `last`.
    pub fn numbered<'a>(
        &self,
        entries: impl Iterator<Item = &'a Values>,
        last: usize,
    ) -> impl Iterator<Item = Row> {
        let mut before = None::<(&Values, usize)>;
        entries.zip(1..).map_while(move |(entry, place)| {
            let number =
                before.filter(|(other, _)| self.are_tied(other, entry)).map_or(place, |(_, number)| number);
            before = Some((entry, number));
            let values = entry[self.keys.len()..].iter().cloned();
            (number <= last).then(|| Row(values.chain([Value::Int(number as i64)]).collect()))
        })
    }

    /// Whether two entries get the same number.
    pub fn are_tied(&self, a: &[Value], b: &[Value]) -> bool {
        self.numbering == Numbering::Rank && a[..self.keys.len()] == b[..self.keys.len()]
    }

    pub fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let by_key = self.keys.iter().zip(a.iter().zip(b)).map(|(key, (a, b))| {
            let reversed = if a.is_null() || b.is_null() { key.nulls_first } else { key.descending };
            if reversed { b.cmp(a) } else { a.cmp(b) }
        });
        by_key.into_iter().find(|ordering| ordering.is_ne()).unwrap_or_else(|| a.cmp(b))
    }
}

/// A run is split when it has twice this many entries.
const RUN: usize = 128;

/// The entries of one partition, in order. They are in runs, so that a change moves and copies only a few.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranked {
    /// None is empty.
    runs: Vec<Rc<Vec<Values>>>,
    count: usize,
}

impl Ranked {
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Values> {
        self.runs.iter().flat_map(|run| run.iter())
    }

    /// The first run that does not end before an entry, or else the last.
    fn run_of(&self, order: &Order, entry: &[Value]) -> usize {
        let before = self.runs.partition_point(|run| order.compare(&run[run.len() - 1], entry).is_lt());
        before.min(self.runs.len().saturating_sub(1))
    }

    /// Adds an entry, and keeps those whose numbers are at most `keep`.
    pub fn insert(&mut self, order: &Order, entry: &[Value], keep: usize) {
        let is_behind = |last: &Values| order.compare(last, entry).is_le() && !order.are_tied(last, entry);
        if self.count >= keep && self.entries().next_back().is_none_or(is_behind) {
            return;
        }
        self.add(order, entry);
        // All that are past the limit have the same number.
        let ends = (self.count > keep).then(|| self.entries().nth(keep - 1).zip(self.entries().next_back()));
        if ends.flatten().is_some_and(|(kept, last)| !order.are_tied(kept, last)) {
            while self.count > keep {
                let last = self.runs.len() - 1;
                self.remove_at(last, self.runs[last].len() - 1);
            }
        }
    }

    fn add(&mut self, order: &Order, entry: &[Value]) {
        let index = self.run_of(order, entry);
        if self.runs.is_empty() {
            self.runs.push(Rc::default());
        }
        let run = Rc::make_mut(&mut self.runs[index]);
        run.insert(run.partition_point(|other| order.compare(other, entry).is_le()), entry.into());
        self.count += 1;
        if run.len() == 2 * RUN {
            let half = run.split_off(RUN);
            self.runs.insert(index + 1, half.into());
        }
    }

    pub fn remove(&mut self, order: &Order, entry: &[Value]) {
        let index = self.run_of(order, entry);
        let found = self.runs.get(index).map(|run| run.binary_search_by(|other| order.compare(other, entry)));
        if let Some(Ok(place)) = found {
            self.remove_at(index, place);
        }
    }

    fn remove_at(&mut self, run: usize, place: usize) {
        Rc::make_mut(&mut self.runs[run]).remove(place);
        self.count -= 1;
        if self.runs[run].is_empty() {
            self.runs.remove(run);
        }
    }
}

impl Serde for Ranked {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        binary::encode(out, |out| {
            put_number(out, self.count as u64);
            self.entries().for_each(|entry| put_values(out, entry));
        })
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let entries: Vec<Values> = binary::decode(bytes, |reader| reader.list(Reader::values::<Values>))?;
        Ok(Self {
            runs: entries.chunks(RUN).map(|run| Rc::new(run.to_vec())).collect(),
            count: entries.len(),
        })
    }
}
