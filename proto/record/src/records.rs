//! Reading the records of a batch, with no allocation per record.

use bytes::Bytes;

use crate::{BatchError, Header, Headers, varint};

/// A record that owns its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The key. Null differs from empty.
    pub key: Option<Bytes>,
    /// The value. Null is a tombstone.
    pub value: Option<Bytes>,
    /// The headers, in order.
    pub headers: Vec<Header>,
}

/// A record borrowed from [`Records`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordRef<'a> {
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The key. Null differs from empty.
    pub key: Option<&'a [u8]>,
    /// The value. Null is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The headers, in order.
    pub headers: Headers<'a>,
}

impl RecordRef<'_> {
    /// An owned copy.
    #[doc(hidden)]
    pub fn to_record(&self) -> Record {
        Record {
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key.map(Bytes::copy_from_slice),
            value: self.value.map(Bytes::copy_from_slice),
            headers: self.headers.to_vec(),
        }
    }
}

/// What turns the deltas in a record into its offset and timestamp.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bases {
    pub offset: i64,
    pub timestamp: i64,
    /// The broker's time, which replaces that of every record.
    pub append_time: Option<i64>,
}

/// The decompressed records of one batch. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Records {
    pub(crate) bytes: Bytes,
    pub(crate) count: u32,
    pub(crate) bases: Bases,
}

/// A place in [`Records`] from which reading can go on later. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordCursor {
    position: usize,
    index: u32,
}

impl Records {
    /// The records in order. The iterator ends after its first error.
    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        self.iter_from(RecordCursor::default())
    }

    /// Goes on from where [`RecordIter::cursor`] was taken on these same records.
    #[inline]
    pub fn iter_from(&self, cursor: RecordCursor) -> RecordIter<'_> {
        RecordIter {
            records: self,
            rest: self.bytes.get(cursor.position..).unwrap_or_default(),
            remaining: self.count.saturating_sub(cursor.index),
        }
    }

    /// How many records the header promises.
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Whether compaction left none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The buffer that the records borrow from.
    pub fn buffer(&self) -> &Bytes {
        &self.bytes
    }

    /// The decompressed size.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// A key or value of one of these records as `Bytes`, without a copy.
    ///
    /// # Panics
    /// If `part` was not borrowed from these records.
    #[inline]
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = Result<RecordRef<'a>, BatchError>;
    type IntoIter = RecordIter<'a>;

    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

/// Iterates over [`Records`].
#[derive(Clone, Debug)]
pub struct RecordIter<'a> {
    records: &'a Records,
    rest: &'a [u8],
    remaining: u32,
}

impl<'a> RecordIter<'a> {
    /// The place of the next record.
    #[inline]
    pub fn cursor(&self) -> RecordCursor {
        RecordCursor {
            position: self.records.bytes.len() - self.rest.len(),
            index: self.records.count - self.remaining,
        }
    }

    /// The encoded records that have not been read yet.
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[cold]
    fn fail(&mut self) -> BatchError {
        let reason = match (self.remaining, self.rest) {
            (0, _) => "it holds more records than its header says",
            (_, []) => "it holds fewer records than its header says",
            _ => "a record's lengths do not add up, or a header's key is not UTF-8",
        };
        (self.remaining, self.rest) = (0, &[]);
        BatchError::Malformed(reason)
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<RecordRef<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 {
            return if self.rest.is_empty() { None } else { Some(Err(self.fail())) };
        }
        let Some((record, rest)) = parse(self.rest, &self.records.bases) else {
            return Some(Err(self.fail()));
        };
        self.rest = rest;
        self.remaining -= 1;
        Some(Ok(record))
    }
}

#[inline(always)]
fn parse<'a>(mut input: &'a [u8], bases: &Bases) -> Option<(RecordRef<'a>, &'a [u8])> {
    let (_attributes, mut body) = varint::read_bytes(&mut input)??.split_first()?;
    let timestamp = bases.timestamp.wrapping_add(varint::read_i64(&mut body)?);
    let record = RecordRef {
        offset: bases.offset.wrapping_add(varint::read_i32(&mut body)?.into()),
        timestamp: bases.append_time.unwrap_or(timestamp),
        key: varint::read_bytes(&mut body)?,
        value: varint::read_bytes(&mut body)?,
        headers: Headers::parse(body)?,
    };
    Some((record, input))
}
