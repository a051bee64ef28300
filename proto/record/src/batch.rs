//! A record batch: its framing, its header fields, and the few ways in which it is rewritten.

use std::fmt;

use bytes::Bytes;

use crate::builder::compress_and_seal;
use crate::layout::{self, BATCH_HEADER_BYTES, get, put};
use crate::records::Bases;
use crate::{BatchBuilder, BatchError, Compression, Headers, RecordRef, Records, compression};

/// Who wrote a batch, which lets the broker drop a repeated one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    /// The id that the cluster gave to the producer.
    pub id: i64,
    /// A higher epoch fences all lower ones.
    pub epoch: i16,
    /// The first record's number among those this producer sent to the partition.
    pub base_sequence: i32,
    /// Whether the batch is part of a transaction.
    pub transactional: bool,
}

impl ProducerStamp {
    /// The stamp of a producer that is not idempotent.
    pub const NONE: Self = Self { id: -1, epoch: -1, base_sequence: -1, transactional: false };

    pub(crate) fn write(&self, header: &mut [u8]) {
        put(header, layout::PRODUCER_ID, self.id.to_be_bytes());
        put(header, layout::PRODUCER_EPOCH, self.epoch.to_be_bytes());
        put(header, layout::BASE_SEQUENCE, self.base_sequence.to_be_bytes());
        header[layout::FLAGS] &= !layout::TRANSACTIONAL;
        if self.transactional {
            header[layout::FLAGS] |= layout::TRANSACTIONAL;
        }
    }
}

/// One RecordBatch v2. Cloning shares the bytes.
///
/// Its framing is always sound, so the getters cannot fail. Its records are known to be sound only
/// if it has passed [`Batch::validate`].
#[derive(Clone, PartialEq, Eq)]
pub struct Batch(Bytes);

impl Batch {
    /// Wraps exactly one batch that was validated earlier. Checks the framing only.
    pub fn from_stored(bytes: Bytes) -> Result<Self, BatchError> {
        if framed_size(&bytes)? != bytes.len() {
            return Err(BatchError::Invalid("bytes follow it; send exactly one batch per partition"));
        }
        Ok(Self(bytes))
    }

    /// Iterates over concatenated batches, checking their framing. Ends after the first error.
    pub fn split(bytes: Bytes) -> Split {
        Split(bytes)
    }

    /// The control batch that ends a transaction.
    pub fn marker(
        producer_id: i64,
        epoch: i16,
        commit: bool,
        coordinator_epoch: i32,
        timestamp: i64,
    ) -> Self {
        let stamp = ProducerStamp { id: producer_id, epoch, base_sequence: -1, transactional: true };
        let mut value = [0; 6];
        put(&mut value, 2, coordinator_epoch.to_be_bytes());
        let mut builder = BatchBuilder::with_capacity(80).producer(stamp);
        builder.push(timestamp, Some(&[0, 0, 0, commit.into()]), Some(&value), Headers::NONE);
        builder.finish_with_flags(layout::CONTROL)
    }

    pub(crate) fn sealed(mut bytes: Vec<u8>) -> Self {
        layout::seal(&mut bytes);
        Self(bytes.into())
    }

    /// The encoded batch.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The encoded batch.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    /// The first offset that the batch covers. Compaction may have removed that record.
    #[inline]
    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(get(&self.0, layout::BASE_OFFSET))
    }

    /// The last offset that the batch covers. Compaction may have removed that record.
    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset().wrapping_add(self.last_offset_delta().into())
    }

    /// How many offsets the batch covers.
    #[inline]
    pub fn offset_count(&self) -> u32 {
        (self.last_offset_delta() as u32).wrapping_add(1)
    }

    /// How many records it holds: fewer than [`offset_count`](Self::offset_count) after compaction.
    #[inline]
    pub fn record_count(&self) -> u32 {
        u32::from_be_bytes(get(&self.0, layout::RECORD_COUNT))
    }

    /// The epoch of the leader that appended it.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(get(&self.0, layout::LEADER_EPOCH))
    }

    /// The largest timestamp of its records.
    #[inline]
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(get(&self.0, layout::MAX_TIMESTAMP))
    }

    /// The producer's id, or -1 if it is not idempotent.
    #[inline]
    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(get(&self.0, layout::PRODUCER_ID))
    }

    /// The producer's epoch, or -1.
    #[inline]
    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(get(&self.0, layout::PRODUCER_EPOCH))
    }

    /// The sequence number at the base offset, or -1.
    #[inline]
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(get(&self.0, layout::BASE_SEQUENCE))
    }

    /// The sequence number at the last offset, or -1. Sequences wrap from `i32::MAX` to 0.
    #[inline]
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            ..0 => -1,
            base => base.wrapping_add(self.last_offset_delta()) & i32::MAX,
        }
    }

    /// How the records are compressed.
    #[inline]
    pub fn compression(&self) -> Compression {
        Compression::from_id(self.flags() & layout::CODEC_MASK).unwrap_or_default()
    }

    /// Whether it is part of a transaction. Markers are.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.flags() & layout::TRANSACTIONAL != 0
    }

    /// Whether it is a marker, which consumers hide.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.flags() & layout::CONTROL != 0
    }

    /// Whether its records carry the broker's time instead of their own.
    #[inline]
    pub fn has_append_time(&self) -> bool {
        self.flags() & layout::APPEND_TIME != 0
    }

    /// For a marker, whether it commits its transaction or aborts it.
    pub fn marker_commits(&self) -> Option<bool> {
        if !self.is_control() {
            return None;
        }
        match self.records(0).ok()?.iter().next()?.ok()?.key? {
            [_, _, 0, 0] => Some(false),
            [_, _, 0, 1] => Some(true),
            _ => None,
        }
    }

    /// Checks the CRC, which [`from_stored`](Self::from_stored) and [`split`](Self::split) do not.
    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        let stored = u32::from_be_bytes(get(&self.0, layout::CRC));
        let computed = layout::checksum(&self.0);
        if stored == computed { Ok(()) } else { Err(BatchError::Checksum { stored, computed }) }
    }

    /// The records. Compressed ones are unpacked, to at most `max_decompressed` bytes.
    pub fn records(&self, max_decompressed: usize) -> Result<Records, BatchError> {
        let bytes = match self.compression() {
            Compression::None => self.0.slice(BATCH_HEADER_BYTES..),
            codec => compression::decompress(codec, &self.0[BATCH_HEADER_BYTES..], max_decompressed)?.into(),
        };
        let bases = Bases {
            offset: self.base_offset(),
            timestamp: i64::from_be_bytes(get(&self.0, layout::BASE_TIMESTAMP)),
            append_time: self.has_append_time().then(|| self.max_timestamp()),
        };
        Ok(Records { bytes, count: self.record_count(), bases })
    }

    /// The batch without the records that `keep` refuses, for compaction.
    ///
    /// It covers the same offsets and sequence numbers, even if no record is left.
    pub fn retain(
        &self,
        max_decompressed: usize,
        mut keep: impl FnMut(&RecordRef<'_>) -> bool,
    ) -> Result<Self, BatchError> {
        let records = self.records(max_decompressed)?;
        let mut out = self.0[..BATCH_HEADER_BYTES].to_vec();
        let (mut count, mut max_timestamp) = (0u32, None);
        let mut iter = records.iter();
        let mut before = iter.rest();
        while let Some(record) = iter.next().transpose()? {
            if keep(&record) {
                out.extend_from_slice(&before[..before.len() - iter.rest().len()]);
                count += 1;
                max_timestamp = max_timestamp.max(Some(record.timestamp));
            }
            before = iter.rest();
        }
        if count == self.record_count() {
            return Ok(self.clone());
        }
        put(&mut out, layout::RECORD_COUNT, count.to_be_bytes());
        put(&mut out, layout::MAX_TIMESTAMP, max_timestamp.unwrap_or(self.max_timestamp()).to_be_bytes());
        Ok(compress_and_seal(out, self.compression()))
    }

    /// A copy in which every record has this timestamp, the broker's.
    #[must_use]
    pub fn with_append_time(&self, timestamp: i64) -> Self {
        self.rewritten(|header| {
            header[layout::FLAGS] |= layout::APPEND_TIME;
            put(header, layout::MAX_TIMESTAMP, timestamp.to_be_bytes());
        })
    }

    /// A copy under another producer id, epoch or sequence number.
    #[must_use]
    pub fn with_producer(&self, producer: ProducerStamp) -> Self {
        self.rewritten(|header| producer.write(header))
    }

    /// A copy as the broker stores it at this offset.
    #[must_use]
    pub fn with_base_offset(&self, base_offset: i64, leader_epoch: i32) -> Self {
        let mut bytes = self.0.to_vec();
        put(&mut bytes, 0, stamped_prefix(&self.0, base_offset, leader_epoch));
        Self(bytes.into())
    }

    pub(crate) fn rewritten(&self, edit_header: impl FnOnce(&mut [u8])) -> Self {
        let mut bytes = self.0.to_vec();
        edit_header(&mut bytes[..BATCH_HEADER_BYTES]);
        Self::sealed(bytes)
    }

    #[inline]
    pub(crate) fn flags(&self) -> u8 {
        self.0[layout::FLAGS]
    }

    #[inline]
    fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(get(&self.0, layout::LAST_OFFSET_DELTA))
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("offsets", &(self.base_offset()..=self.last_offset()))
            .field("records", &self.record_count())
            .field("bytes", &self.0.len())
            .field("compression", &self.compression())
            .field("producer_id", &self.producer_id())
            .finish_non_exhaustive()
    }
}

/// The first 16 bytes of `batch` as the broker stores them. They lie outside the checksum, so the
/// rest is written unchanged, without a copy.
pub fn stamped_prefix(batch: &[u8], base_offset: i64, leader_epoch: i32) -> [u8; 16] {
    let mut prefix = [0; 16];
    put(&mut prefix, layout::BASE_OFFSET, base_offset.to_be_bytes());
    put(&mut prefix, layout::LENGTH, (batch.len().saturating_sub(layout::LEADER_EPOCH) as u32).to_be_bytes());
    put(&mut prefix, layout::LEADER_EPOCH, leader_epoch.to_be_bytes());
    prefix
}

/// The size of the batch at the start of `bytes`.
fn framed_size(bytes: &[u8]) -> Result<usize, BatchError> {
    // Older formats keep their version at the same place, and can be shorter than our header.
    if let Some(&version) = bytes.get(layout::MAGIC).filter(|&&version| version != layout::MAGIC_V2) {
        return Err(BatchError::UnsupportedVersion(version));
    }
    let available = bytes.len();
    if available < BATCH_HEADER_BYTES {
        return Err(BatchError::Truncated { needed: BATCH_HEADER_BYTES, available });
    }
    let length = i32::from_be_bytes(get(bytes, layout::LENGTH));
    let needed = usize::try_from(length).map_or(0, |length| length + layout::LEADER_EPOCH);
    if needed < BATCH_HEADER_BYTES {
        return Err(BatchError::Malformed("its length is less than that of a header"));
    }
    if needed > available {
        return Err(BatchError::Truncated { needed, available });
    }
    if Compression::from_id(bytes[layout::FLAGS] & layout::CODEC_MASK).is_none() {
        return Err(BatchError::Malformed("it names an unknown compression codec"));
    }
    Ok(needed)
}

/// The iterator of [`Batch::split`].
#[derive(Clone, Debug)]
pub struct Split(Bytes);

impl Iterator for Split {
    type Item = Result<Batch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let size = framed_size(&self.0).inspect_err(|_| self.0.clear());
        Some(size.map(|size| Batch(self.0.split_to(size))))
    }
}
