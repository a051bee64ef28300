//! Copying a whole log to a replica that has fallen behind its front.
//!
//! The stream is a magic and a version, then items: a start, each segment followed by its entries,
//! and an end. An item is a tag byte and a frame. The frame's checksum covers the tag and the item's
//! position in the stream, so a lost, repeated or reordered chunk is noticed. Chunks hold whole items.

mod sink;
mod source;

pub use self::sink::{SnapshotSink, StagedLog};
pub use self::source::SnapshotSource;
use crate::format::VERSION;

const MAGIC: [u8; 4] = *b"LMSN";

fn preamble() -> Vec<u8> {
    [MAGIC, VERSION.to_le_bytes()].concat()
}

/// Has the base's index and term. The payload is the last dropped tombstone's offset, or -1.
const START: u8 = 1;
/// Has the segment's first index and base offset, and flags of 1 if it is compacted. The payload is
/// its count of tombstones and the time the oldest was first seen.
const SEGMENT: u8 = 2;
const ENTRY: u8 = 3;
/// Has the last index and the next offset.
const END: u8 = 4;
