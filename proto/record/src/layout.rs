//! Byte positions in a RecordBatch v2 header. All integers are big-endian.

/// The size of a batch that holds no records.
pub const BATCH_HEADER_BYTES: usize = 61;

pub(crate) const BASE_OFFSET: usize = 0;
pub(crate) const LENGTH: usize = 8;
/// The length field counts the bytes from here on.
pub(crate) const LEADER_EPOCH: usize = 12;
pub(crate) const MAGIC: usize = 16;
pub(crate) const CRC: usize = 17;
/// The checksum covers the bytes from here on.
pub(crate) const ATTRIBUTES: usize = 21;
pub(crate) const LAST_OFFSET_DELTA: usize = 23;
pub(crate) const BASE_TIMESTAMP: usize = 27;
pub(crate) const MAX_TIMESTAMP: usize = 35;
pub(crate) const PRODUCER_ID: usize = 43;
pub(crate) const PRODUCER_EPOCH: usize = 51;
pub(crate) const BASE_SEQUENCE: usize = 53;
pub(crate) const RECORD_COUNT: usize = 57;

pub(crate) const MAGIC_V2: u8 = 2;

/// Every defined attribute bit is in the field's low byte.
pub(crate) const FLAGS: usize = ATTRIBUTES + 1;
pub(crate) const CODEC_MASK: u8 = 0b111;
pub(crate) const APPEND_TIME: u8 = 1 << 3;
pub(crate) const TRANSACTIONAL: u8 = 1 << 4;
pub(crate) const CONTROL: u8 = 1 << 5;

#[inline]
pub(crate) fn get<const N: usize>(batch: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&batch[at..at + N]);
    field
}

#[inline]
pub(crate) fn put<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}

pub(crate) fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES..])
}

/// Fills in the length and the checksum, once everything else is final.
pub(crate) fn seal(batch: &mut [u8]) {
    let length = (batch.len() - LEADER_EPOCH) as u32;
    put(batch, LENGTH, length.to_be_bytes());
    let crc = checksum(batch);
    put(batch, CRC, crc.to_be_bytes());
}
