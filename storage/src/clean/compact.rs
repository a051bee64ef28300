//! Key compaction in bounded memory.
//!
//! A pass maps the keys of as many dirty records as fit the budget, then rewrites the segments up to
//! there without the records that those supersede. Passes repeat until every dirty record has been
//! mapped. Only the last pass stamps entries as cleaned and drops expired tombstones, so a tombstone
//! never goes before every earlier value of its key has.
//!
//! Records are dirty from the first entry that is judged by key and has no stamp yet.

use std::sync::Arc;

use super::key_map::KeyMap;
use super::{Compaction, Verdict};
use crate::entry::Entry;
use crate::error::Result;
use crate::format::frame::Mark;
use crate::segment::{Builder, Frame, Frames, Segment, frame_bytes};

pub(super) struct Outcome {
    /// They cover the same indexes and offsets as the input. Some may be input segments, unchanged.
    pub segments: Vec<Arc<Segment>>,
    pub last_dropped_tombstone: Option<i64>,
}

/// `range` starts at the front of the log and is not empty.
pub(super) fn compact(
    range: &[Arc<Segment>],
    policy: &Compaction,
    segment_bytes: u64,
    builder: &mut Builder,
) -> Result<Outcome> {
    let end_offset = range[range.len() - 1].summary().next_offset;
    let mut segments = range.to_vec();
    let mut dirty_from = first_dirty_offset(range, policy)?.unwrap_or(end_offset);
    loop {
        let mut keys = KeyMap::new(policy.map_bytes);
        let unmapped_from = map_keys(&segments, dirty_from, policy, &mut keys)?;
        let is_last = unmapped_from.is_none();
        let affected =
            |segment: &Arc<Segment>| unmapped_from.is_none_or(|end| segment.summary().base_offset < end);
        let untouched = segments.split_off(segments.partition_point(affected));

        let mut pass = Pass { policy, keys, is_last, end_offset, last_dropped_tombstone: None };
        segments = pass.rewrite(&segments, segment_bytes, builder)?;
        segments.extend(untouched);
        builder.discard_all_but(&segments);
        match unmapped_from {
            Some(offset) => dirty_from = offset,
            None => return Ok(Outcome { segments, last_dropped_tombstone: pass.last_dropped_tombstone }),
        }
    }
}

fn verdict(policy: &Compaction, entry: &Entry) -> Verdict {
    match (policy.verdict)(entry) {
        // All markers share two keys.
        Verdict::ByKey if is_marker(entry) => Verdict::Keep,
        verdict => verdict,
    }
}

fn is_marker(entry: &Entry) -> bool {
    logmill_record::Batch::from_stored(entry.payload.clone()).is_ok_and(|batch| batch.is_control())
}

fn first_dirty_offset(segments: &[Arc<Segment>], policy: &Compaction) -> Result<Option<i64>> {
    for segment in segments {
        let mut frames = segment.frames();
        while let Some(frame) = frames.next()? {
            if frame.header.entry.has_batch()
                && !matches!(frame.header.mark, Mark::Cleaned(_))
                && verdict(policy, &frames.entry(&frame)?).is_by_key()
            {
                return Ok(Some(frame.header.entry.base_offset));
            }
        }
    }
    Ok(None)
}

/// Maps the keys from `from_offset` on. If the map fills up, gives the first offset left out.
fn map_keys(
    segments: &[Arc<Segment>],
    from_offset: i64,
    policy: &Compaction,
    keys: &mut KeyMap,
) -> Result<Option<i64>> {
    let mut unmapped_from = None;
    for segment in segments.iter().filter(|segment| segment.summary().next_offset > from_offset) {
        let mut frames = segment.frames_from(|point| point.base_offset <= from_offset)?;
        while let Some(frame) = frames.next()? {
            if !frame.header.entry.has_batch() || frame.header.entry.next_offset() <= from_offset {
                continue;
            }
            let entry = frames.entry(&frame)?;
            if !verdict(policy, &entry).is_by_key() {
                continue;
            }
            frames.for_each_record(&entry, |record| {
                if unmapped_from.is_none()
                    && record.offset >= from_offset
                    && record.key.is_some_and(|key| !keys.insert(key, record.offset))
                {
                    unmapped_from = Some(record.offset);
                }
            })?;
            if unmapped_from.is_some() {
                return Ok(unmapped_from);
            }
        }
    }
    Ok(None)
}

struct Pass<'a> {
    policy: &'a Compaction,
    keys: KeyMap,
    is_last: bool,
    /// The offset after the whole range.
    end_offset: i64,
    last_dropped_tombstone: Option<i64>,
}

/// What is left of an entry.
struct Survivor {
    entry: Entry,
    mark: Mark,
    tombstones: u64,
    changed: bool,
}

impl Pass<'_> {
    fn rewrite(
        &mut self,
        input: &[Arc<Segment>],
        segment_bytes: u64,
        builder: &mut Builder,
    ) -> Result<Vec<Arc<Segment>>> {
        let mut output = Vec::new();
        for segment in input {
            let summary = segment.summary();
            // Small segments are always rewritten, which merges them.
            if summary.compacted && summary.bytes >= segment_bytes / 2 && !self.would_change(segment)? {
                if builder.is_open() {
                    output.push(builder.end(summary.first_index, summary.base_offset)?);
                }
                output.push(segment.clone());
                continue;
            }
            if !builder.is_open() {
                builder.begin(summary.first_index, summary.base_offset, true)?;
            }
            let mut frames = segment.frames();
            while let Some(frame) = frames.next()? {
                let Some(Survivor { entry, mark, tombstones, .. }) = self.filter(&frames, &frame)? else {
                    continue;
                };
                if builder.would_overflow(frame_bytes(&entry), segment_bytes) {
                    output.push(builder.end(entry.header.index, entry.header.base_offset)?);
                    builder.begin(entry.header.index, entry.header.base_offset, true)?;
                }
                if let Mark::Cleaned(time) = mark {
                    builder.count_tombstones(tombstones, time);
                }
                builder.push(entry, mark)?;
            }
        }
        if let Some(last) = input.last().map(|segment| segment.summary())
            && builder.is_open()
        {
            output.push(builder.end(last.next_index, last.next_offset)?);
        }
        Ok(output)
    }

    fn would_change(&mut self, segment: &Segment) -> Result<bool> {
        let mut frames = segment.frames();
        while let Some(frame) = frames.next()? {
            if self.filter(&frames, &frame)?.is_none_or(|survivor| survivor.changed) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn filter(&mut self, frames: &Frames, frame: &Frame) -> Result<Option<Survivor>> {
        let mut entry = frames.entry(frame)?;
        let verdict = verdict(self.policy, &entry);
        let is_wanted = verdict == Verdict::ByKeyKeepingEntry;
        if !entry.header.has_batch() {
            return Ok(is_wanted.then_some(Survivor {
                entry,
                mark: Mark::None,
                tombstones: 0,
                changed: false,
            }));
        }
        // Readers learn from the last batch where the range ends.
        let must_stay = is_wanted || entry.header.next_offset() == self.end_offset;
        let cleaned_at = match frame.header.mark {
            Mark::Cleaned(time) => Some(time),
            Mark::None | Mark::Synced(_) => None,
        };
        let mut mark = cleaned_at.map_or(Mark::None, Mark::Cleaned);
        let mut tombstones = 0;
        let batch = match verdict {
            Verdict::Keep => {
                return Ok(Some(Survivor {
                    entry,
                    mark: Mark::None,
                    tombstones,
                    changed: cleaned_at.is_some(),
                }));
            }
            Verdict::Discard if !must_stay => return Ok(None),
            Verdict::Discard => frames.retain_records(&entry, |_| false)?,
            Verdict::ByKey | Verdict::ByKeyKeepingEntry => {
                let Compaction { now, delete_retention_ms, keep_tombstones_from_offset, .. } = *self.policy;
                let expired = self.is_last
                    && cleaned_at.is_some_and(|time| time.saturating_add(delete_retention_ms) <= now);
                if self.is_last {
                    mark = Mark::Cleaned(cleaned_at.unwrap_or(now));
                }
                frames.retain_records(&entry, |record| {
                    let Some(key) = record.key else { return true };
                    if self.keys.get(key).is_some_and(|latest| latest > record.offset) {
                        return false;
                    }
                    if record.value.is_none() && expired && record.offset < keep_tombstones_from_offset {
                        self.last_dropped_tombstone = self.last_dropped_tombstone.max(Some(record.offset));
                        return false;
                    }
                    tombstones += u64::from(record.value.is_none());
                    true
                })?
            }
        };
        if batch.record_count() == 0 && !must_stay {
            return Ok(None);
        }
        let changed = mark != frame.header.mark || *batch.bytes() != entry.payload;
        entry.payload = batch.into_bytes();
        Ok(Some(Survivor { entry, mark, tombstones, changed }))
    }
}
