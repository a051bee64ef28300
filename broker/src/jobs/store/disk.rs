//! Where a store's checkpoints go.

use fjall::Slice;

use super::KeyRange;

/// The longest key that a [`Disk`] takes.
pub const MAX_DISK_KEY_BYTES: usize = 60 << 10;

/// A store's disk failed or holds damaged data. The changelog still has everything.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct DiskError(pub String);

/// Rows in the order of a range.
pub type DiskRows<'a> = Box<dyn Iterator<Item = Result<(Slice, Slice), DiskError>> + 'a>;

/// An ordered map of bytes that survives restarts. Each changelog replica has its own.
pub trait Disk: Send + Sync {
    /// The value of a key.
    fn get(&self, key: &[u8]) -> Result<Option<Slice>, DiskError>;
    /// The rows in a range.
    fn range(&self, range: KeyRange<'_>) -> DiskRows<'static>;
    /// Sets or deletes keys, which come in rising order, all together and durably.
    fn write(&self, changes: &mut dyn Iterator<Item = (Slice, Option<Slice>)>) -> Result<(), DiskError>;
    /// Deletes everything.
    fn clear(&self) -> Result<(), DiskError>;
    /// About how much space it takes.
    fn bytes(&self) -> u64;
}
