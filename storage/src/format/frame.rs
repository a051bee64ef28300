//! A frame: one entry as a 64-byte header, the origin and the payload.
//!
//! The header has a checksum of its own, so that a search can hop from header to header. That
//! checksum also covers the segment's random id and the frame's position. So bytes left by another
//! file, or a payload made to look like a frame, never pass for one.

use bytes::Bytes;

use super::{array, i64_at, u32_at, u64_at};
use crate::entry::{Entry, EntryHeader, MAX_ORIGIN_BYTES, MAX_PAYLOAD_BYTES};

pub(crate) const HEADER_BYTES: usize = 64;

const BATCH_HEADER_BYTES: usize = 61;
const BATCH_MAX_TIMESTAMP_AT: usize = 35;
const BATCH_RECORD_COUNT_AT: usize = 57;

/// The `max_timestamp` of something that holds no records.
pub(crate) const NO_TIMESTAMP: i64 = i64::MIN;

/// What the writer of a frame noted on it for later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    None,
    /// The log was durable through this index. Recovery tells damage from a torn tail by it.
    Synced(u64),
    /// Compaction first applied the entry's keys at this time. Its tombstones expire from then.
    Cleaned(i64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameHeader {
    pub entry: EntryHeader,
    pub mark: Mark,
    pub origin_len: u32,
    pub payload_len: u32,
    pub body_crc: u32,
}

/// Whether an entry can be framed, and if not, why.
pub(crate) fn check_shape(header: &EntryHeader, origin: usize, payload: usize) -> Result<(), &'static str> {
    if origin > MAX_ORIGIN_BYTES {
        Err("its origin is over 64 KiB")
    } else if payload > MAX_PAYLOAD_BYTES {
        Err("its payload is over 1 GiB")
    } else if header.has_batch() && payload < BATCH_HEADER_BYTES {
        Err("it takes offsets but holds no record batch")
    } else if header.index > i64::MAX as u64 || header.base_offset < 0 || header.next_offset() == i64::MAX {
        Err("its index or offset is out of range")
    } else {
        Ok(())
    }
}

/// The largest record timestamp in an entry that passed `check_shape`.
pub(crate) fn max_timestamp(entry: &Entry) -> i64 {
    if !entry.header.has_batch() || u32_at(&entry.payload, BATCH_RECORD_COUNT_AT) == 0 {
        return NO_TIMESTAMP;
    }
    i64::from_be_bytes(array(&entry.payload, BATCH_MAX_TIMESTAMP_AT))
}

fn header_crc(fields: &[u8], salt: u64, position: u64) -> u32 {
    let mut covered = [0; HEADER_BYTES + 12];
    covered[..8].copy_from_slice(&salt.to_le_bytes());
    covered[8..16].copy_from_slice(&position.to_le_bytes());
    covered[16..].copy_from_slice(fields);
    crc32fast::hash(&covered)
}

impl FrameHeader {
    /// The header for an entry whose origin and payload are stored as the run of `body`.
    pub fn new(entry: &Entry, mark: Mark, body: &[&[u8]]) -> Self {
        let mut crc = crc32fast::Hasher::new();
        body.iter().filter(|part| !part.is_empty()).for_each(|part| crc.update(part));
        Self {
            entry: entry.header,
            mark,
            origin_len: entry.origin.len() as u32,
            payload_len: entry.payload.len() as u32,
            body_crc: crc.finalize(),
        }
    }

    /// The size of the whole frame.
    pub fn frame_bytes(&self) -> usize {
        HEADER_BYTES + self.origin_len as usize + self.payload_len as usize
    }

    pub fn encode(&self, salt: u64, position: u64) -> [u8; HEADER_BYTES] {
        let (mark_kind, mark) = match self.mark {
            Mark::None => (1, 0),
            Mark::Synced(index) => (2, index),
            Mark::Cleaned(time) => (3, time as u64),
        };
        let mut bytes = [0; HEADER_BYTES];
        bytes[4..8].copy_from_slice(&self.body_crc.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.origin_len.to_le_bytes());
        bytes[12..16].copy_from_slice(&self.payload_len.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.entry.index.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.entry.term.to_le_bytes());
        bytes[32..40].copy_from_slice(&self.entry.base_offset.to_le_bytes());
        bytes[40..48].copy_from_slice(&self.entry.append_time.to_le_bytes());
        bytes[48..56].copy_from_slice(&mark.to_le_bytes());
        bytes[56..60].copy_from_slice(&self.entry.offset_count.to_le_bytes());
        bytes[60..].copy_from_slice(&[self.entry.kind, self.entry.flags, mark_kind, 0]);
        let crc = header_crc(&bytes[4..], salt, position);
        bytes[..4].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// The header with which `bytes` starts, if it was written for this salt and position.
    pub fn decode(bytes: &[u8], salt: u64, position: u64) -> Option<Self> {
        let bytes = bytes.get(..HEADER_BYTES)?;
        // No kind of mark is zero, so preallocated space is never a header, whatever the salt.
        let mark = match (bytes[62], bytes[63]) {
            (1, 0) => Mark::None,
            (2, 0) => Mark::Synced(u64_at(bytes, 48)),
            (3, 0) => Mark::Cleaned(i64_at(bytes, 48)),
            _ => return None,
        };
        if header_crc(&bytes[4..], salt, position) != u32_at(bytes, 0) {
            return None;
        }
        let entry = EntryHeader {
            index: u64_at(bytes, 16),
            term: u64_at(bytes, 24),
            kind: bytes[60],
            flags: bytes[61],
            base_offset: i64_at(bytes, 32),
            offset_count: u32_at(bytes, 56),
            append_time: i64_at(bytes, 40),
        };
        let (origin_len, payload_len) = (u32_at(bytes, 8), u32_at(bytes, 12));
        check_shape(&entry, origin_len as usize, payload_len as usize).ok()?;
        Some(Self { entry, mark, origin_len, payload_len, body_crc: u32_at(bytes, 4) })
    }

    /// Borrows the entry of the frame that starts at `at`, if its body is whole and intact.
    pub fn entry(&self, bytes: &Bytes, at: usize) -> Option<Entry> {
        let body = bytes.get(at + HEADER_BYTES..at + self.frame_bytes())?;
        self.unverified_entry(bytes, at).filter(|_| crc32fast::hash(body) == self.body_crc)
    }

    /// As [`entry`](Self::entry), for a body that is known to be intact.
    pub fn unverified_entry(&self, bytes: &Bytes, at: usize) -> Option<Entry> {
        let (start, end) = (at + HEADER_BYTES, at + self.frame_bytes());
        let split = start + self.origin_len as usize;
        (end <= bytes.len()).then(|| Entry {
            header: self.entry,
            origin: bytes.slice(start..split),
            payload: bytes.slice(split..end),
        })
    }
}
