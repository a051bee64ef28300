//! What a log holds: entries, and the two small values kept beside them.

use bytes::Bytes;

/// The most bytes an entry's origin may have.
pub const MAX_ORIGIN_BYTES: usize = 64 << 10;
/// The most bytes an entry's payload may have.
pub const MAX_PAYLOAD_BYTES: usize = 1 << 30;

/// The fixed-size part of an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryHeader {
    /// The entry's place in the log. Each entry is one above the last.
    pub index: u64,
    /// The term of the leader that proposed it. Terms never go down.
    pub term: u64,
    /// Opaque to storage.
    pub kind: u8,
    /// Opaque to storage.
    pub flags: u8,
    /// The first offset it takes or, if it takes none, the log's next offset.
    pub base_offset: i64,
    /// How many offsets it takes. If any, the payload is one record batch.
    pub offset_count: u32,
    /// The leader's clock when it proposed the entry, in milliseconds since the Unix epoch.
    pub append_time: i64,
}

impl EntryHeader {
    /// The base offset of the entry that follows.
    pub fn next_offset(&self) -> i64 {
        self.base_offset.saturating_add(i64::from(self.offset_count))
    }

    /// Whether the payload is a record batch.
    pub fn has_batch(&self) -> bool {
        self.offset_count > 0
    }
}

/// One entry of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Where it stands.
    pub header: EntryHeader,
    /// Who sent it. Opaque to storage, and mostly empty.
    pub origin: Bytes,
    /// A record batch, which is stored with the header's base offset and term stamped on it,
    /// or opaque bytes if the entry takes no offsets.
    pub payload: Bytes,
}

/// The caller's summary of the log up to an index, which outlives the entries behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The last entry it covers.
    pub index: u64,
    /// That entry's term.
    pub term: u64,
    /// Opaque to storage.
    pub data: Bytes,
}

/// What a replica must remember besides its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    /// The highest term it has seen.
    pub term: u64,
    /// Whom it voted for in that term, or 0.
    pub vote: u64,
    /// An index known to be committed.
    pub commit: u64,
}
