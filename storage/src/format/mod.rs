//! The bytes on disk, one module per structure. `docs/formats.md` describes them all.
//! Integers are little-endian, and checksums are CRC-32.

pub(crate) mod envelope;
pub(crate) mod frame;
pub(crate) mod index;
pub(crate) mod manifest;
pub(crate) mod state;

/// The version of every file of a log, and of the snapshot stream.
pub(crate) const VERSION: u32 = 1;

/// Panics if `bytes` ends earlier, so callers check the length first.
fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(array(bytes, at))
}

pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(array(bytes, at))
}

pub(crate) fn i64_at(bytes: &[u8], at: usize) -> i64 {
    i64::from_le_bytes(array(bytes, at))
}
