//! Searches by record timestamp. Timestamps come from producers, in any order.

use super::LogReader;
use crate::error::{Result, StorageError};
use crate::format::frame::{self, NO_TIMESTAMP};
use crate::segment::Segment;

impl LogReader {
    /// The offset and timestamp of the first record from `from_offset` on whose timestamp is
    /// `timestamp` or later.
    pub fn offset_for_time(
        &self,
        timestamp: i64,
        from_offset: i64,
        through_index: u64,
    ) -> Result<Option<(i64, i64)>, StorageError> {
        for segment in &self.view().segments {
            if let Some(found) = first_at_or_after(segment, timestamp, from_offset, through_index)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The offset and timestamp of the first record from `from_offset` on that has the largest timestamp.
    pub fn max_timestamp(
        &self,
        from_offset: i64,
        through_index: u64,
    ) -> Result<Option<(i64, i64)>, StorageError> {
        let view = self.view();
        let mut largest = NO_TIMESTAMP;
        for segment in view.segments.iter().rev() {
            let summary = segment.summary();
            if summary.base_offset >= from_offset && summary.last_index() <= through_index {
                largest = largest.max(summary.max_timestamp);
            } else if summary.max_timestamp > largest && summary.next_offset > from_offset {
                largest = largest.max(largest_in_part(segment, from_offset, through_index)?);
            }
        }
        self.offset_for_time(largest, from_offset, through_index)
    }
}

fn first_at_or_after(
    segment: &Segment,
    timestamp: i64,
    from_offset: i64,
    through_index: u64,
) -> Result<Option<(i64, i64)>> {
    let summary = segment.summary();
    if summary.max_timestamp < timestamp
        || summary.next_offset <= from_offset
        || summary.first_index > through_index
    {
        return Ok(None);
    }
    let mut frames = segment
        .frames_from(|point| point.max_timestamp_before < timestamp || point.base_offset <= from_offset)?;
    let mut found = None;
    while found.is_none()
        && let Some(frame) = frames.next()?.filter(|frame| frame.header.entry.index <= through_index)
    {
        let entry = frames.entry(&frame)?;
        if entry.header.has_batch() && frame::max_timestamp(&entry) >= timestamp {
            frames.for_each_record(&entry, |record| {
                if found.is_none() && record.offset >= from_offset && record.timestamp >= timestamp {
                    found = Some((record.offset, record.timestamp));
                }
            })?;
        }
    }
    Ok(found)
}

fn largest_in_part(segment: &Segment, from_offset: i64, through_index: u64) -> Result<i64> {
    let mut frames = segment.frames_from(|point| point.base_offset <= from_offset)?;
    let mut largest = NO_TIMESTAMP;
    while let Some(frame) = frames.next()?.filter(|frame| frame.header.entry.index <= through_index) {
        let entry = frames.entry(&frame)?;
        if entry.header.base_offset >= from_offset {
            largest = largest.max(frame::max_timestamp(&entry));
        } else if entry.header.next_offset() > from_offset {
            frames.for_each_record(&entry, |record| {
                if record.offset >= from_offset {
                    largest = largest.max(record.timestamp);
                }
            })?;
        }
    }
    Ok(largest)
}
