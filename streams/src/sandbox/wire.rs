//! The messages between host and guest. Integers are little-endian; bytes follow their 4-byte length, which
//! is all ones for null. Reading never trusts a length.

use bytes::Bytes;
use logmill_record::{Header, Headers};
use serde::{Serialize, de::DeserializeOwned};

use crate::runtime::{Clock, InputRecord, Outlook, StageError};

/// The first byte of a call. The answer's is [`OK`] or, before a message, [`FAILED`].
pub mod call {
    pub const DEFINE: u8 = 0;
    pub const PLAN: u8 = 1;
    pub const STAGE: u8 = 2;
    pub const OPEN: u8 = 3;
    pub const EVENT_TIMES: u8 = 4;
    pub const PROCESS: u8 = 5;
    pub const ADVANCE_CLOCK: u8 = 6;
    pub const FLUSH: u8 = 7;
    pub const SAVE: u8 = 8;
    pub const CLOSE: u8 = 9;
}

/// The first byte of each command in a guest's request. Only the last command may be one with an answer.
pub mod command {
    pub const PUT: u8 = 0;
    pub const DELETE: u8 = 1;
    pub const EMIT: u8 = 2;
    pub const SET_CLOCK: u8 = 3;
    pub const REJECT_INPUT: u8 = 4;
    pub const REJECT_ROW: u8 = 5;
    pub const COUNT_LATE: u8 = 6;
    pub const PANIC: u8 = 7;
    pub const GET: u8 = 8;
    pub const GET_GLOBAL: u8 = 9;
    pub const RANGE: u8 = 10;
    /// As `EMIT`, and answered with the reason for a refusal, or null.
    pub const TRY_EMIT: u8 = 11;
}

pub const OK: u8 = 0;
pub const FAILED: u8 = 1;
const NULL: u32 = u32::MAX;

pub fn garbage() -> StageError {
    StageError::new(
        "the module sent something that cannot be read; build it again with this release's logmill-streams",
    )
}

pub trait Write {
    fn byte(&mut self, byte: u8) -> &mut Self;
    fn count(&mut self, count: usize) -> &mut Self;
    fn long(&mut self, number: i64) -> &mut Self;
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self;
    fn nullable(&mut self, bytes: Option<&[u8]>) -> &mut Self;

    fn json(&mut self, value: &impl Serialize) -> &mut Self {
        self.bytes(&serde_json::to_vec(value).unwrap_or_default())
    }

    fn clock(&mut self, clock: Clock) -> &mut Self {
        self.long(clock.time).byte(clock.idle.into())
    }

    fn outlook(&mut self, outlook: Outlook) -> &mut Self {
        self.byte(outlook.busy.into()).count(outlook.unflushed_bytes);
        self.byte(outlook.wake_at.is_some().into()).long(outlook.wake_at.unwrap_or(0))
    }

    fn headers(&mut self, headers: Headers<'_>) -> &mut Self {
        self.count(headers.len());
        for header in headers.iter() {
            self.bytes(header.key.as_bytes()).nullable(header.value);
        }
        self
    }

    fn records(&mut self, records: &[InputRecord<'_>]) -> &mut Self {
        self.count(records.len());
        for record in records {
            self.long(record.offset).long(record.timestamp).long(record.stamp).long(record.clock);
            self.nullable(record.key).nullable(record.value).headers(record.headers);
        }
        self
    }
}

impl Write for Vec<u8> {
    #[inline]
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.push(byte);
        self
    }

    #[inline]
    fn count(&mut self, count: usize) -> &mut Self {
        self.extend_from_slice(&u32::try_from(count).unwrap_or(NULL - 1).to_le_bytes());
        self
    }

    #[inline]
    fn long(&mut self, number: i64) -> &mut Self {
        self.extend_from_slice(&number.to_le_bytes());
        self
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).extend_from_slice(bytes);
        self
    }

    #[inline]
    fn nullable(&mut self, bytes: Option<&[u8]>) -> &mut Self {
        match bytes {
            Some(bytes) => return self.bytes(bytes),
            None => self.extend_from_slice(&NULL.to_le_bytes()),
        }
        self
    }
}

pub struct Reader<'a>(pub &'a [u8]);

type Read<T> = Result<T, StageError>;

impl<'a> Reader<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(garbage)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn byte(&mut self) -> Read<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn flag(&mut self) -> Read<bool> {
        self.byte().map(|byte| byte != 0)
    }

    #[inline]
    pub fn count(&mut self) -> Read<usize> {
        self.array().map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    #[inline]
    pub fn long(&mut self) -> Read<i64> {
        self.array().map(i64::from_le_bytes)
    }

    #[inline]
    pub fn nullable(&mut self) -> Read<Option<&'a [u8]>> {
        match self.count()? {
            length if length == NULL as usize => Ok(None),
            length => self.0.split_off(..length).map(Some).ok_or_else(garbage),
        }
    }

    #[inline]
    pub fn bytes(&mut self) -> Read<&'a [u8]> {
        self.nullable()?.ok_or_else(garbage)
    }

    pub fn text(&mut self) -> Read<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| garbage())
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Read<T> {
        serde_json::from_slice(self.bytes()?).map_err(|_| garbage())
    }

    /// A count, and that many items. The list grows only as items are really there.
    #[inline]
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        let count = self.count()?;
        let mut items = Vec::with_capacity(count.min(self.0.len() / 32));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn clock(&mut self) -> Read<Clock> {
        Ok(Clock { time: self.long()?, idle: self.flag()? })
    }

    pub fn outlook(&mut self) -> Read<Outlook> {
        let (busy, unflushed_bytes, wakes, at) = (self.flag()?, self.count()?, self.flag()?, self.long()?);
        Ok(Outlook { busy, unflushed_bytes, wake_at: wakes.then_some(at) })
    }

    #[inline]
    pub fn headers(&mut self) -> Read<Vec<Header>> {
        self.list(|reader| {
            Ok(Header {
                key: reader.text()?.to_owned(),
                value: reader.nullable()?.map(Bytes::copy_from_slice),
            })
        })
    }

    /// Reads records, and lends them to `work`.
    pub fn with_records<T>(&mut self, work: impl FnOnce(&[InputRecord<'_>]) -> Read<T>) -> Read<T> {
        let (mut headers, mut position) = (Vec::new(), 0);
        let mut records = self.list(|reader| {
            let [offset, timestamp, stamp, clock] =
                [reader.long()?, reader.long()?, reader.long()?, reader.long()?];
            let (key, value, own) = (reader.nullable()?, reader.nullable()?, reader.headers()?);
            if !own.is_empty() {
                headers.push((position, own));
            }
            position += 1;
            Ok(InputRecord { offset, timestamp, stamp, clock, key, value, headers: Headers::NONE })
        })?;
        for (position, own) in &headers {
            records[*position].headers = own.as_slice().into();
        }
        work(&records)
    }
}
