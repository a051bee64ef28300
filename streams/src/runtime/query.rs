//! Reading a store from outside its task: queries become byte ranges, and stored bytes become rows.

use std::borrow::Cow;

use logmill_record::partition_for_key;

use super::{StoreKind, StorePlan};
use crate::codec::{self, Malformed};
use crate::{Window, row};

/// Which rows are wanted: those that meet every condition that is set. Keys are in the store's key format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// Only this key. A window store has a row for each of its windows.
    pub key: Option<Vec<u8>>,
    /// Keys that start with these bytes.
    pub prefix: Option<Vec<u8>>,
    /// Keys from this one on, comparing bytes.
    pub from_key: Option<Vec<u8>>,
    /// Keys before this one.
    pub before_key: Option<Vec<u8>>,
    /// Windows that start at this time or later.
    pub from_time: Option<i64>,
    /// Windows that start before this time.
    pub before_time: Option<i64>,
}

/// The stored keys from `from` on and before `to`, which is never below `from`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    /// The first key.
    pub from: Vec<u8>,
    /// The key after the last, or `None` for all the rest.
    pub to: Option<Vec<u8>>,
}

/// A row of a store, or a change to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The key, in the store's key format.
    pub key: Cow<'a, [u8]>,
    /// Its window, in a window store.
    pub window: Option<Window>,
    /// The value, in the store's value format. `None` if the row is deleted or holds null.
    pub value: Option<&'a [u8]>,
    /// The largest timestamp behind the value, or that of its last write. Global tables have none.
    pub timestamp: Option<i64>,
}

/// Why a query has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// The store is an operator's own.
    #[error("store {0:?} is an operator's buffer, and cannot be queried")]
    Internal(String),
    /// The query has times, and the store has no windows.
    #[error("store {0:?} has no windows; leave the times out")]
    NoWindows(String),
    /// A row has an unknown layout.
    #[error("store {0:?} holds a row that this version cannot read; upgrade this node")]
    Unreadable(String),
}

impl Query {
    /// Whether a row meets every condition.
    pub fn matches(&self, row: &Row<'_>) -> bool {
        let key = &*row.key;
        let start = row.window.map(|window| window.start);
        self.key.as_deref().is_none_or(|wanted| key == wanted)
            && self.prefix.as_deref().is_none_or(|prefix| key.starts_with(prefix))
            && self.from_key.as_deref().is_none_or(|from| key >= from)
            && self.before_key.as_deref().is_none_or(|before| key < before)
            && self.from_time.zip(start).is_none_or(|(from, start)| start >= from)
            && self.before_time.zip(start).is_none_or(|(before, start)| start < before)
    }
}

impl KeyRange {
    fn narrow(&mut self, from: Vec<u8>, to: Option<Vec<u8>>) {
        self.from = from.max(std::mem::take(&mut self.from));
        self.to = [self.to.take(), to].into_iter().flatten().min().map(|to| to.max(self.from.clone()));
    }
}

impl StorePlan {
    /// The partition that holds a key, unless a task has seen [stray keys](super::TaskStatus::stray_keys).
    pub fn partition_of(&self, key: &[u8], partitions: u32) -> u32 {
        partition_for_key(&key[..key.len().saturating_sub(self.unhashed_suffix)], partitions)
    }

    /// The stored keys to scan for a query. Pass each through [`row`](Self::row) and [`Query::matches`].
    ///
    /// Stored keys sort by key and then by window, so the scans of several partitions can be merged by
    /// them. In any store but a window store, a key is stored as it is and can be read with a plain `get`.
    pub fn range(&self, query: &Query) -> Result<KeyRange, QueryError> {
        let windowed = self.kind == StoreKind::Window;
        if self.kind == StoreKind::Internal {
            return Err(QueryError::Internal(self.name.clone()));
        }
        if !windowed && query.from_time.or(query.before_time).is_some() {
            return Err(QueryError::NoWindows(self.name.clone()));
        }
        let stored = |key: &[u8]| {
            let mut out = Vec::new();
            if windowed {
                codec::put_escaped(&mut out, key)
            } else {
                out.extend_from_slice(key)
            }
            out
        };
        let mut range = KeyRange::default();
        range.narrow(
            query.from_key.as_deref().map(stored).unwrap_or_default(),
            query.before_key.as_deref().map(stored),
        );
        if let Some(prefix) = query.prefix.as_deref().map(stored) {
            let to = codec::after_prefix(&prefix);
            range.narrow(prefix, to);
        }
        if let Some(key) = query.key.as_deref().map(stored) {
            if windowed {
                let mut from = [&key[..], &[0, 0]].concat();
                // A window never ends before it starts.
                codec::put_ordered(&mut from, query.from_time.unwrap_or(i64::MIN));
                range.narrow(from, Some([&key[..], &[0, 1]].concat()));
            } else {
                let to = [&key[..], &[0]].concat();
                range.narrow(key, Some(to));
            }
        }
        Ok(range)
    }

    /// Reads a stored key and value, or a deletion of that key.
    pub fn row<'a>(&self, key: &'a [u8], value: Option<&'a [u8]>) -> Result<Row<'a>, QueryError> {
        let unreadable = |Malformed| QueryError::Unreadable(self.name.clone());
        let (key, window) = match self.kind {
            StoreKind::Internal => return Err(QueryError::Internal(self.name.clone())),
            StoreKind::Global => return Ok(Row { key: key.into(), window: None, value, timestamp: None }),
            StoreKind::KeyValue => (key.into(), None),
            StoreKind::Window => {
                let (key, window) = row::read_window_key(key).map_err(unreadable)?;
                (key.into(), Some(window))
            }
        };
        let stored = value.map(row::read_value).transpose().map_err(unreadable)?;
        let value = stored.and_then(|(_, value)| value);
        let value = value.map(|value| &value[..value.len().saturating_sub(self.hidden_suffix)]);
        Ok(Row { key, window, value, timestamp: stored.map(|(header, _)| header.timestamp) })
    }
}
