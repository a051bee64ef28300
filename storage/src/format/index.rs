//! A segment's sparse index: one point about every 8 KiB, searchable by index, offset or time.
//!
//! The same bytes serve in memory and in the file. The file is only a cache: it is never synced, and
//! one that is missing or wrong is rebuilt from the segment.

use std::path::Path;

use bytes::Bytes;

use super::{VERSION, envelope, i64_at, u64_at};

const MAGIC: &[u8] = b"LMIX";
const POINT_BYTES: usize = 32;
const INTERVAL_BYTES: u64 = 8 << 10;

/// A frame at which a search can start. No field ever goes down from one point to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub position: u64,
    pub index: u64,
    pub base_offset: i64,
    /// The largest record timestamp in the segment's earlier frames.
    pub max_timestamp_before: i64,
}

fn decode(bytes: &[u8; POINT_BYTES]) -> Point {
    Point {
        position: u64_at(bytes, 0),
        index: u64_at(bytes, 8),
        base_offset: i64_at(bytes, 16),
        max_timestamp_before: i64_at(bytes, 24),
    }
}

/// Adds the point if it is far enough from the last one.
pub(crate) fn offer(points: &mut Vec<u8>, point: Point) {
    let last_position = points.last_chunk().map_or(0, |last| decode(last).position);
    if point.position >= last_position + INTERVAL_BYTES {
        points.extend(point.position.to_le_bytes());
        points.extend(point.index.to_le_bytes());
        points.extend(point.base_offset.to_le_bytes());
        points.extend(point.max_timestamp_before.to_le_bytes());
    }
}

/// The last point for which `early` holds. It must hold for all the points before that one too.
pub(crate) fn last_where(points: &[u8], early: impl Fn(&Point) -> bool) -> Option<Point> {
    let (points, _) = points.as_chunks();
    let count = points.partition_point(|point| early(&decode(point)));
    Some(decode(&points[count.checked_sub(1)?]))
}

pub(crate) fn encode_file(segment_id: u64, segment_bytes: u64, points: &[u8]) -> Vec<u8> {
    envelope::wrap(
        MAGIC,
        VERSION,
        &[&segment_id.to_le_bytes(), &segment_bytes.to_le_bytes(), points].concat(),
    )
}

/// The points in an index file, if it is intact and was made for this very segment.
pub(crate) fn decode_file(file: &Bytes, segment_id: u64, segment_bytes: u64) -> Option<Bytes> {
    let body = envelope::unwrap(Path::new(""), MAGIC, VERSION, file).ok()?;
    let points = body.strip_prefix(&segment_id.to_le_bytes())?.strip_prefix(&segment_bytes.to_le_bytes())?;
    Some(file.slice_ref(points))
}
