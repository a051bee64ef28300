//! Records as user code sees them, with their timestamps and headers.

use logmill_record::{Header, Headers};

use crate::engine::{Done, Fault, Meta};

/// A record with everything that user code can change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<K, V> {
    /// Its key.
    pub key: K,
    /// Its value.
    pub value: V,
    /// Its event time, in milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// Its headers.
    pub headers: Vec<Header>,
}

impl<K, V> Record<K, V> {
    /// A record without headers.
    pub fn new(key: K, value: V, timestamp: i64) -> Self {
        Self { key, value, timestamp, headers: Vec::new() }
    }

    /// The same record with another value.
    pub fn with_value<W>(self, value: W) -> Record<K, W> {
        Record { key: self.key, value, timestamp: self.timestamp, headers: self.headers }
    }

    /// The same record with one more header.
    #[must_use]
    pub fn with_header(mut self, header: Header) -> Self {
        self.headers.push(header);
        self
    }

    pub(crate) fn of(meta: &Meta<'_>, key: K, value: V) -> Self {
        Self { key, value, timestamp: meta.timestamp, headers: meta.headers.to_vec() }
    }

    /// Takes apart a record that user code made while handling one with `cause`.
    pub(crate) fn send(self, cause: &Meta<'_>, push: impl FnOnce(&Meta<'_>, K, V) -> Done) -> Done {
        let Self { key, value, timestamp, headers } = self;
        if timestamp < 0 && timestamp != cause.timestamp {
            return Err(Fault::record(format_args!(
                "the job's code set a timestamp, {timestamp}, before 1970"
            )));
        }
        push(
            &Meta { timestamp, stamp: cause.stamp, headers: headers.as_slice().into(), place: cause.place },
            key,
            value,
        )
    }
}

/// Where a record was read. After a repartition, that is the repartition topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The partition.
    pub partition: u32,
    /// The offset.
    pub offset: i64,
}

/// Everything about a record but its key and value.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RecordInfo<'a> {
    /// Its event time, in milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// Its headers.
    pub headers: Headers<'a>,
    /// Where it was read. A record that an aggregate, window or timer sent on by itself has no place.
    pub place: Option<Place<'a>>,
}

impl<'a> RecordInfo<'a> {
    pub(crate) fn of(meta: &Meta<'a>) -> Self {
        Self { timestamp: meta.timestamp, headers: meta.headers, place: meta.place }
    }
}
