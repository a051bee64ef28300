//! The progress blob: what a task must remember beside its stores.
//!
//! Inputs are named by topic and not by place, so that the blob still fits after an update.

use bytes::Bytes;

use super::note::{Activity, Report};
use super::senders::SavedSenders;
use super::{InputStatus, Sender, TaskError, TaskStatus};
use crate::codec::{self, Malformed, Reader};
use crate::runtime::StageId;

const VERSION: u8 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Counters {
    pub processed: u64,
    pub late: u64,
    pub bad: u64,
    pub stray_keys: u64,
    pub last_error: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SavedInput {
    pub topic: String,
    pub position: i64,
    pub loaded: bool,
    pub senders: SavedSenders,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub counters: Counters,
    pub inputs: Vec<SavedInput>,
    /// What the stage's code saved.
    pub code: Vec<u8>,
}

impl Progress {
    pub fn write(&self) -> Bytes {
        let mut out = vec![VERSION];
        let counters = &self.counters;
        for count in [counters.processed, counters.late, counters.bad, counters.stray_keys] {
            codec::put_varint(&mut out, count);
        }
        codec::put_bytes(&mut out, counters.last_error.as_bytes());
        codec::put_bytes(&mut out, &self.code);
        for input in &self.inputs {
            input.write(&mut out);
        }
        out.into()
    }

    pub fn read(bytes: &[u8]) -> Result<Self, TaskError> {
        Self::parse(Reader(bytes))
            .map_err(|Malformed| TaskError::Unreadable("the task's saved progress".into()))
    }

    fn parse(mut reader: Reader<'_>) -> Result<Self, Malformed> {
        if reader.byte()? != VERSION {
            return Err(Malformed);
        }
        let counters = Counters {
            processed: reader.varint()?,
            late: reader.varint()?,
            bad: reader.varint()?,
            stray_keys: reader.varint()?,
            last_error: reader.text()?.to_owned(),
        };
        let mut progress = Self { counters, code: reader.bytes()?.to_vec(), inputs: Vec::new() };
        while !reader.is_empty() {
            progress.inputs.push(SavedInput::read(&mut reader)?);
        }
        Ok(progress)
    }

    pub fn into_status(self) -> TaskStatus {
        let Counters { processed, late, bad, stray_keys, last_error } = self.counters;
        let inputs = self.inputs.into_iter().map(|input| InputStatus {
            topic: input.topic,
            position: input.position,
            clock: Some(input.senders.time).filter(|&time| time != i64::MIN),
            idle: input.senders.reports.iter().all(|(_, report)| report.activity != Activity::Active),
        });
        let last_error = Some(last_error).filter(|error| !error.is_empty());
        TaskStatus { inputs: inputs.collect(), processed, late, bad, stray_keys, last_error }
    }
}

impl SavedInput {
    fn write(&self, out: &mut Vec<u8>) {
        codec::put_bytes(out, self.topic.as_bytes());
        codec::put_signed(out, self.position);
        out.push(self.loaded.into());
        codec::put_signed(out, self.senders.time);
        codec::put_signed(out, self.senders.quiet_since);
        codec::put_varint(out, self.senders.reports.len() as u64);
        for (sender, report) in &self.senders.reports {
            out.push(sender.is_some().into());
            for part in sender.iter().flat_map(|id| [id.job, id.stage.0.into(), id.partition.into()]) {
                codec::put_varint(out, part);
            }
            report.write(out);
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (topic, position, loaded) = (reader.text()?.to_owned(), reader.signed()?, reader.byte()? != 0);
        let mut senders =
            SavedSenders { time: reader.signed()?, quiet_since: reader.signed()?, reports: vec![] };
        for _ in 0..reader.varint()? {
            let sender = match reader.byte()? {
                0 => None,
                _ => Some(Sender {
                    job: reader.varint()?,
                    stage: StageId(reader.number()?),
                    partition: reader.number()?,
                }),
            };
            senders.reports.push((sender, Report::read(reader)?.ok_or(Malformed)?));
        }
        Ok(Self { topic, position, loaded, senders })
    }
}

impl TaskStatus {
    /// The status as of a commit, from its [progress](super::Commit::progress).
    pub fn read(progress: &[u8]) -> Result<Self, TaskError> {
        Progress::read(progress).map(Progress::into_status)
    }

    /// The event time that the task has reached: that of its slowest input that is not idle.
    pub fn clock(&self) -> Option<i64> {
        let active = self.inputs.iter().filter(|input| !input.idle).map(|input| input.clock).min();
        active.unwrap_or_else(|| self.inputs.iter().filter_map(|input| input.clock).max())
    }
}
