//! The bytes behind a task's stores.
//!
//! A read looks at three layers: the task's uncommitted [`Overlay`], then the committed rows that a [`Store`]
//! has in memory, then its [`Disk`]. The changelog is the write-ahead log, so the disk is written only at
//! checkpoints, and read only once the node's [`Budget`] has pushed rows out of memory.
//!
//! Only committed changes reach a `Store`, and a checkpoint carries its changelog position, so a crash at any
//! point leaves a disk from which replay can go on.

mod budget;
mod committed;
mod disk;
mod heap;
mod layout;
#[cfg(any(test, feature = "sim"))]
mod memory_disk;
mod overlay;
mod rows;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    ops::{Bound, Deref},
};

pub use budget::Budget;
pub use committed::{Checkpoint, Store};
pub use disk::{Disk, DiskError, DiskRows};
use fjall::Slice;
use heap::Row;
#[cfg(feature = "sim")]
pub use layout::read_bucket;
use logmill_streams::runtime::StoreId;
#[cfg(any(test, feature = "sim"))]
pub use memory_disk::MemoryDisk;
pub use overlay::Overlay;

use crate::planted::{self, Bug};

/// How much of its changelog a store has applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    /// The last Raft index applied.
    pub index: u64,
    /// The offset after the last change applied.
    pub offset: i64,
    /// Tombstones up to this offset were already dropped when the store started empty, so it has none of
    /// the values that they deleted.
    pub harmless_tombstone: i64,
}

impl Position {
    /// That of an empty store.
    pub const START: Self = Self { index: 0, offset: 0, harmless_tombstone: -1 };

    /// Whether the store may hold a key whose tombstone it will never see, given the last one dropped.
    pub fn misses(&self, dropped_tombstone: i64) -> bool {
        dropped_tombstone >= self.offset
            && dropped_tombstone > self.harmless_tombstone
            && !planted::is_on(Bug::IgnoreDroppedTombstones)
    }
}

/// The keys from one key up to, but without, another, and a direction to go through them.
#[derive(Debug, Clone, Copy)]
pub struct KeyRange<'a> {
    /// The lowest key.
    pub from: &'a [u8],
    /// The key after the highest, if there is a highest.
    pub before: Option<&'a [u8]>,
    /// Whether to start at the highest.
    pub reverse: bool,
}

impl<'a> KeyRange<'a> {
    /// Every key, rising.
    pub const ALL: Self = Self { from: &[], before: None, reverse: false };

    /// Whether no key can be in it.
    pub fn is_empty(&self) -> bool {
        self.before.is_some_and(|before| before <= self.from)
    }

    /// Whether this key is in it.
    pub fn contains(&self, key: &[u8]) -> bool {
        self.from <= key && self.before.is_none_or(|before| key < before)
    }

    /// Its ends, as ordered maps take them.
    pub fn bounds(&self) -> (Bound<&'a [u8]>, Bound<&'a [u8]>) {
        (Bound::Included(self.from), self.before.map_or(Bound::Unbounded, Bound::Excluded))
    }
}

/// A key or a value that was read.
pub enum Field<'a> {
    /// Lent by the rows in memory.
    Memory(&'a [u8]),
    /// From the disk.
    Disk(Slice),
}

impl Deref for Field<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Memory(bytes) => bytes,
            Self::Disk(bytes) => bytes,
        }
    }
}

/// Lays rows over others that come in the same order, leaving out what they delete.
fn merge<'a>(
    above: impl Iterator<Item = Row<'a>>,
    below: impl Iterator<Item = Result<(Field<'a>, Field<'a>), DiskError>>,
    reverse: bool,
) -> impl Iterator<Item = Result<(Field<'a>, Field<'a>), DiskError>> {
    let (mut above, mut below) = (above.peekable(), below.peekable());
    std::iter::from_fn(move || {
        loop {
            let order = match (above.peek(), below.peek()) {
                (None, _) | (_, Some(Err(_))) => Ordering::Greater,
                (Some(_), None) => Ordering::Less,
                (Some(row), Some(Ok((key, _)))) if reverse => (**key).cmp(row.key),
                (Some(row), Some(Ok((key, _)))) => row.key.cmp(&**key),
            };
            match order {
                Ordering::Greater => return below.next(),
                Ordering::Equal => drop(below.next()),
                Ordering::Less => {}
            }
            let row = above.next()?;
            if let Some(value) = row.value {
                return Some(Ok((Field::Memory(row.key), Field::Memory(value))));
            }
        }
    })
}
