//! Keeping rows in order, for `row_number()` and `ORDER BY`.

use std::cmp::Ordering;

use logmill_record::{Encoded, Serde, SerdeError};

use crate::{
    codec::binary::{self, Reader, Row, put_number, put_values},
    error::RowError,
    expr::Expr,
    value::{Value, Values},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

/// An order of rows. It compares *entries*: the values to sort by, then the row, whose values break ties.
#[derive(Clone, Debug)]
pub(crate) struct Order(pub Vec<SortKey>);

impl Order {
    pub fn entry(&self, row: &[Value]) -> Result<Values, RowError> {
        self.0.iter().map(|key| key.expr.eval(row)).chain(row.iter().cloned().map(Ok)).collect()
    }

    /// The row of the entry at this place, and then its number.
    pub fn numbered(&self, index: usize, entry: &[Value]) -> Row {
        Row(entry[self.0.len()..].iter().cloned().chain([Value::Int(index as i64 + 1)]).collect())
    }

    pub fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let by_key = self.0.iter().zip(a.iter().zip(b)).map(|(key, (a, b))| {
            let reversed = if a.is_null() || b.is_null() { key.nulls_first } else { key.descending };
            if reversed { b.cmp(a) } else { a.cmp(b) }
        });
        by_key.into_iter().find(|ordering| ordering.is_ne()).unwrap_or_else(|| a.cmp(b))
    }
}

/// The entries of one partition, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranked(pub Vec<Values>);

impl Ranked {
    /// Adds an entry, and keeps the first `keep`.
    pub fn insert(&mut self, order: &Order, entry: Values, keep: usize) {
        let place = self.0.partition_point(|other| order.compare(other, &entry).is_le());
        if place < keep {
            self.0.truncate(keep - 1);
            self.0.insert(place, entry);
        }
    }

    pub fn remove(&mut self, order: &Order, entry: &[Value]) {
        if let Ok(place) = self.0.binary_search_by(|other| order.compare(other, entry)) {
            self.0.remove(place);
        }
    }
}

impl Serde for Ranked {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        binary::encode(out, |out| {
            put_number(out, self.0.len() as u64);
            self.0.iter().for_each(|entry| put_values(out, entry));
        })
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        binary::decode(bytes, |reader| reader.list(Reader::values::<Values>).map(Self))
    }
}
