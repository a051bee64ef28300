//! Notes: what a task tells the readers of a partition beside its records.
//!
//! A version byte, a flags byte, the sender's clock if flagged, and then the records' stamps in runs. A
//! run is its length, doubled; plus one, and the stamp, if the stamps are not the records' timestamps. A
//! stamp is written as its distance from that of the run before.

use bytes::Bytes;

use crate::codec::{self, Malformed, Reader};

const VERSION: u8 = 1;
const HAS_REPORT: u8 = 1;
const LOADED: u8 = 2;
const ACTIVITY_SHIFT: u8 = 2;

/// Whether a sender holds its readers back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Active = 0,
    /// Its source is silent, so it is skipped.
    Idle = 1,
    /// All sources of its stage are silent. The stage's tasks all reach the same clock, so it is skipped
    /// only together with them.
    Resting = 2,
}

/// What a sender says of itself. It holds from the end of the batch that it came with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Report {
    pub time: i64,
    pub activity: Activity,
    /// Whether it has sent all that its tables held when the job started.
    pub loaded: bool,
}

impl Report {
    pub const START: Self = Self { time: i64::MIN, activity: Activity::Active, loaded: false };

    pub fn write(self, out: &mut Vec<u8>) {
        out.push(HAS_REPORT | if self.loaded { LOADED } else { 0 } | (self.activity as u8) << ACTIVITY_SHIFT);
        codec::put_signed(out, self.time);
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        let flags = reader.byte()?;
        if flags & HAS_REPORT == 0 {
            return Ok(None);
        }
        let activity = match flags >> ACTIVITY_SHIFT {
            0 => Activity::Active,
            1 => Activity::Idle,
            2 => Activity::Resting,
            _ => return Err(Malformed),
        };
        Ok(Some(Self { time: reader.signed()?, activity, loaded: flags & LOADED != 0 }))
    }
}

/// Gathers the stamps of one batch.
#[derive(Debug, Default)]
pub(super) struct NoteWriter {
    runs: Vec<u8>,
    length: u64,
    /// The stamp of the open run, unless its stamps are its timestamps.
    stamp: Option<i64>,
    written_stamp: i64,
}

impl NoteWriter {
    #[inline]
    pub fn push(&mut self, timestamp: i64, stamp: i64) {
        if self.stamp.unwrap_or(timestamp) != stamp {
            self.end_run();
            self.stamp = (stamp != timestamp).then_some(stamp);
        }
        self.length += 1;
    }

    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn finish(mut self, report: Option<Report>) -> Bytes {
        self.end_run();
        let mut out = Vec::with_capacity(self.runs.len() + 12);
        out.push(VERSION);
        match report {
            Some(report) => report.write(&mut out),
            None => out.push(0),
        }
        out.extend_from_slice(&self.runs);
        out.into()
    }

    fn end_run(&mut self) {
        if self.length > 0 {
            codec::put_varint(&mut self.runs, self.length << 1 | u64::from(self.stamp.is_some()));
            if let Some(stamp) = self.stamp {
                codec::put_signed(&mut self.runs, stamp.wrapping_sub(self.written_stamp));
                self.written_stamp = stamp;
            }
            self.length = 0;
        }
    }
}

/// A note that has been read.
#[derive(Debug, Default)]
pub(super) struct Note {
    pub report: Option<Report>,
    /// For each run, the number of records up to its end, and its stamp.
    runs: Vec<(u64, Option<i64>)>,
}

impl Note {
    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        if reader.byte()? != VERSION {
            return Err(Malformed);
        }
        let report = Report::read(&mut reader)?;
        let (mut runs, mut end, mut stamp) = (Vec::new(), 0u64, 0i64);
        while !reader.is_empty() {
            let head = reader.varint()?;
            end = end.saturating_add(head >> 1);
            if head & 1 == 1 {
                stamp = stamp.wrapping_add(reader.signed()?);
            }
            runs.push((end, (head & 1 == 1).then_some(stamp)));
        }
        Ok(Self { report, runs })
    }

    /// The stamp of the record `index` offsets into the batch. Compaction keeps that distance.
    #[inline]
    pub fn stamp(&self, index: u64, timestamp: i64) -> i64 {
        let run = self.runs.partition_point(|&(end, _)| end <= index);
        self.runs.get(run).and_then(|&(_, stamp)| stamp).unwrap_or(timestamp)
    }
}

#[cfg(feature = "fuzz")]
pub(crate) fn is_note(bytes: &[u8]) -> bool {
    Note::read(bytes).map(|note| note.stamp(1, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn stamps_come_back(records in prop::collection::vec((0..4i64, prop_oneof![0..4i64, Just(i64::MIN)]), 0..40)) {
            let mut writer = NoteWriter::default();
            records.iter().for_each(|&(timestamp, stamp)| writer.push(timestamp, stamp));
            let report = Report { time: 7, activity: Activity::Resting, loaded: true };
            let note = Note::read(&writer.finish(Some(report))).unwrap();
            prop_assert_eq!(note.report, Some(report));
            for (index, &(timestamp, stamp)) in records.iter().enumerate() {
                prop_assert_eq!(note.stamp(index as u64, timestamp), stamp);
            }
        }
    }

    #[test]
    fn a_newer_note_is_refused() {
        assert!(Note::read(&[VERSION + 1, 0]).is_err());
    }
}
