//! One input partition of a task: what has been fetched, how far it is processed, and stamping.

use std::collections::VecDeque;

use logmill_record::{BatchError, RecordCursor, RecordRef, Records, partition_for_key};

use super::effects::Effects;
use super::note::Note;
use super::progress::SavedInput;
use super::senders::Senders;
use super::{Chunk, Fetched, Sender, TaskError};
use crate::runtime::{
    Clock, EventTime, InputPlan, InputRecord, KeyCheck, StageCode, StageError, Store, TimeRules,
};

/// An input stops asking for more once it holds this much.
const BUFFER_BYTES: usize = 1 << 20;
/// Batches were checked against their topic's limits on entry, so this only guards against damage.
const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;
/// How much goes to the stage's code in one call.
const CALL_RECORDS: usize = 512;
const CALL_BYTES: usize = 64 << 10;

/// The batch that is being processed.
#[derive(Debug)]
struct OpenBatch {
    records: Records,
    sender: Option<Sender>,
    /// Its note, if that is where its stamps come from.
    note: Option<Note>,
    base_offset: i64,
    next_offset: i64,
    cursor: RecordCursor,
    /// The extracted times of the records from `cursor` on.
    times: VecDeque<EventTime>,
    /// The timestamp of the record at `cursor`.
    head: i64,
}

/// What a call on an input needs from its task.
pub(super) struct Turn<'a> {
    pub now: i64,
    /// Records with a later timestamp must wait for another input.
    pub through: i64,
    pub timed: bool,
    pub code: &'a mut dyn StageCode,
    pub effects: &'a mut Effects,
    pub store: &'a mut dyn Store,
}

/// Why a record is not passed to the stage's code.
enum Flaw {
    Bad(String),
    Stray(u32),
}

#[derive(Debug)]
pub(super) struct Input {
    pub plan: InputPlan,
    pub senders: Senders,
    /// The first offset that is not processed yet.
    pub position: i64,
    /// Whether all that the input held when the job first saw it is processed.
    pub loaded: bool,
    index: usize,
    partitions: u32,
    rules: TimeRules,
    queue: VecDeque<Chunk>,
    queued_bytes: usize,
    open: Option<OpenBatch>,
    next_offset: i64,
    end_offset: Option<i64>,
    first_end_offset: Option<i64>,
}

impl Input {
    pub fn new(
        plan: &InputPlan,
        index: usize,
        partitions: u32,
        rules: TimeRules,
        start: Start,
        now: i64,
    ) -> Self {
        let (position, loaded, senders) = match start {
            Start::Saved(saved) => (saved.position, saved.loaded, Some(saved.senders)),
            Start::At(offset) => (offset, false, None),
        };
        Self {
            plan: plan.clone(),
            senders: Senders::new(rules, !plan.extracts_time, senders, now),
            position,
            loaded,
            index,
            partitions,
            rules,
            queue: VecDeque::new(),
            queued_bytes: 0,
            open: None,
            next_offset: position,
            end_offset: None,
            first_end_offset: None,
        }
    }

    pub fn save(&self) -> SavedInput {
        let (position, loaded) = (self.position, self.loaded);
        SavedInput { topic: self.plan.topic.clone(), position, loaded, senders: self.senders.save() }
    }

    pub fn wants(&self) -> Option<i64> {
        (self.queued_bytes < BUFFER_BYTES).then_some(self.next_offset)
    }

    pub fn feed(&mut self, fetched: Fetched) {
        self.queued_bytes += fetched.chunks.iter().map(size).sum::<usize>();
        self.queue.extend(fetched.chunks);
        self.next_offset = self.next_offset.max(fetched.next_offset);
        self.end_offset = Some(fetched.end_offset);
        self.first_end_offset.get_or_insert(fetched.end_offset);
    }

    pub fn skip_to(&mut self, offset: i64) {
        self.next_offset = self.next_offset.max(offset);
    }

    /// Whether nothing that was fed is left.
    pub fn is_drained(&self) -> bool {
        self.open.is_none() && self.queue.is_empty() && self.position >= self.next_offset
    }

    /// Whether its leader is known to have nothing more either.
    pub fn at_end(&self) -> bool {
        self.is_drained() && self.end_offset.is_some_and(|end| self.next_offset >= end)
    }

    /// The timestamp of the next record, after [`prepare`](Self::prepare).
    pub fn head(&self) -> Option<i64> {
        self.open.as_ref().map(|open| open.head)
    }

    pub fn update_clock(&mut self, now: i64) -> Clock {
        self.senders.update(now, self.at_end(), self.runs_on())
    }

    pub fn deadline(&self, now: i64) -> Option<i64> {
        self.senders.deadline(now, self.at_end(), self.runs_on())
    }

    fn runs_on(&self) -> bool {
        self.rules.close_when_quiet && !self.plan.kind.is_internal()
    }

    /// Goes on to the next record, taking in the notes before it.
    pub fn prepare(&mut self, code: &mut dyn StageCode, now: i64) -> Result<(), TaskError> {
        while self.open.is_none() {
            let Some(chunk) = self.queue.pop_front() else {
                self.position = self.position.max(self.next_offset);
                break;
            };
            self.queued_bytes -= size(&chunk);
            self.open_chunk(chunk, code, now)?;
        }
        self.loaded |= match self.plan.kind.is_internal() {
            true => self.senders.all_loaded(),
            false => self.first_end_offset.is_some_and(|end| self.position >= end),
        };
        Ok(())
    }

    fn open_chunk(&mut self, chunk: Chunk, code: &mut dyn StageCode, now: i64) -> Result<(), TaskError> {
        let internal = self.plan.kind.is_internal();
        let sender =
            chunk.sender.map(|sender| Sender { job: if internal { 0 } else { sender.job }, ..sender });
        let noted = !chunk.note.is_empty() && (internal || self.senders.follows_notes(sender));
        let note =
            noted.then(|| Note::read(&chunk.note)).transpose().map_err(|_| self.unreadable("a note"))?;
        let Some(batch) = chunk.batch else {
            self.take_report(sender, note, now);
            return Ok(());
        };
        let next_offset = batch.last_offset().saturating_add(1);
        if next_offset <= self.position || batch.is_control() {
            self.position = self.position.max(next_offset);
            return Ok(());
        }
        let records = batch.records(MAX_DECOMPRESSED_BYTES).map_err(|error| self.damaged(&error))?;
        let mut iter = records.iter();
        while iter.clone().next().is_some_and(|next| next.is_ok_and(|next| next.offset < self.position)) {
            iter.next();
        }
        let cursor = iter.cursor();
        let mut times = VecDeque::new();
        if self.plan.extracts_time {
            let rest: Result<Vec<_>, _> =
                iter.map(|record| record.map(|record| unstamped(&record))).collect();
            let rest = rest.map_err(|error| self.damaged(&error))?;
            times = code.event_times(self.index, &rest)?.into();
            if times.len() != rest.len() {
                return Err(StageError::new("the job's code gave the wrong number of timestamps").into());
            }
        }
        let base_offset = batch.base_offset();
        self.resume(
            OpenBatch { records, sender, note, base_offset, next_offset, cursor, times, head: 0 },
            now,
        )
    }

    /// Keeps a batch open at its cursor, or finishes it if no record is left.
    fn resume(&mut self, mut open: OpenBatch, now: i64) -> Result<(), TaskError> {
        match open.records.iter_from(open.cursor).next() {
            Some(record) => {
                let record = record.map_err(|error| self.damaged(&error))?;
                open.head = match open.times.front() {
                    None => record.timestamp,
                    Some(&EventTime::At(time)) => time,
                    Some(_) => i64::MIN,
                };
                // A timestamp that will be refused must not keep the records behind it waiting.
                if open.head > now.saturating_add(self.rules.max_future) {
                    open.head = i64::MIN;
                }
                self.position = record.offset;
                self.open = Some(open);
            }
            None => {
                self.position = open.next_offset;
                self.take_report(open.sender, open.note, now);
            }
        }
        Ok(())
    }

    fn take_report(&mut self, sender: Option<Sender>, note: Option<Note>, now: i64) {
        if let Some(report) = note.and_then(|note| note.report).filter(|_| self.senders.follows_notes(sender))
        {
            self.senders.report(sender, report, now);
        }
    }

    /// Processes a run of records. Says how many were done, and whether the code yielded.
    pub fn process(&mut self, turn: Turn<'_>) -> Result<(usize, bool), TaskError> {
        let Some(mut open) = self.open.take() else { return Ok((0, false)) };
        let Turn { now, effects, .. } = turn;
        let (mut largest, limit) = match open.note {
            Some(_) => (i64::MIN, i64::MIN),
            None => self.senders.begin_records(open.sender, now),
        };
        let clock = self.senders.update(now, false, false).time;
        let latest = now.saturating_add(self.rules.max_future);
        let checks_time = turn.timed && !self.plan.kind.is_internal();

        let mut records = Vec::new();
        let (mut bytes, mut flawed, mut first_stray) = (0, None, None);
        let mut iter = open.records.iter_from(open.cursor);
        let mut cursor = open.cursor;
        while records.len() < CALL_RECORDS && bytes < CALL_BYTES {
            let Some(record) = iter.next() else { break };
            let mut record = unstamped(&record.map_err(|error| self.damaged(&error))?);
            let mut flaw = None;
            match open.times.get(records.len()) {
                None => {}
                Some(&EventTime::At(time)) => record.timestamp = time,
                Some(EventTime::Current) => record.timestamp = largest.max(0),
                Some(EventTime::Bad(reason)) => flaw = Some(Flaw::Bad(reason.clone())),
            }
            let sound_time = (0..=latest).contains(&record.timestamp);
            if checks_time && !sound_time && flaw.is_none() {
                flaw = Some(Flaw::Bad(bad_time(record.timestamp, now)));
            }
            let stray = self.proper_partition(record.key).filter(|&proper| proper != effects.partition);
            if let Some(proper) = stray.filter(|_| self.plan.key_check == KeyCheck::Fail) {
                flaw = flaw.or(Some(Flaw::Stray(proper)));
            }
            if !records.is_empty() && (flaw.is_some() || record.timestamp > turn.through) {
                break;
            }
            cursor = iter.cursor();
            if let Some(flaw) = flaw {
                flawed = Some((record, flaw));
                break;
            }
            if stray.is_some() {
                first_stray.get_or_insert(records.len());
            }
            if let Some(note) = &open.note {
                record.stamp = note.stamp(record.offset.abs_diff(open.base_offset), record.timestamp);
                record.clock = clock;
            } else {
                largest = if sound_time { largest.max(record.timestamp) } else { largest };
                (record.stamp, record.clock) = (largest, clock.max(largest.min(limit)));
            }
            bytes += record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
            records.push(record);
        }

        let (done, yielded) = if let Some((record, flaw)) = flawed {
            self.reject(effects, &record, flaw)?;
            (1, false)
        } else {
            let input = Some((self.plan.topic.as_str(), records.as_slice()));
            let done =
                effects.call(turn.store, now, input, |host| turn.code.process(host, self.index, &records))?;
            let done = done.min(records.len());
            if done < records.len() {
                let mut iter = open.records.iter_from(open.cursor);
                iter.by_ref().take(done).for_each(drop);
                cursor = iter.cursor();
            }
            if let Some(last) = records[..done].last().filter(|_| open.note.is_none()) {
                self.senders.end_records(open.sender, last.stamp, now);
            }
            if let Some(strays) = first_stray.and_then(|first| records.get(first..done)) {
                self.warn_of_strays(effects, strays);
            }
            (done, done < records.len())
        };
        effects.counters.processed += done as u64;
        open.cursor = cursor;
        open.times.drain(..done.min(open.times.len()));
        self.resume(open, now)?;
        Ok((done, yielded))
    }

    /// Where murmur2 puts a key, if that matters here.
    #[inline]
    fn proper_partition(&self, key: Option<&[u8]>) -> Option<u32> {
        let key = key.filter(|_| self.plan.key_check != KeyCheck::Off && self.partitions > 1)?;
        Some(partition_for_key(&key[..key.len().saturating_sub(self.plan.unhashed_suffix)], self.partitions))
    }

    fn reject(&self, effects: &mut Effects, record: &InputRecord<'_>, flaw: Flaw) -> Result<(), TaskError> {
        let culprit = effects.culprit(&self.plan.topic, record.offset);
        match flaw {
            Flaw::Bad(reason) => effects.reject(culprit, record, &reason),
            Flaw::Stray(proper) => effects.refuse(
                culprit,
                &format!("its key belongs in partition {proper}, so a join would miss it; {STRAY_ADVICE}"),
            ),
        }
    }

    fn warn_of_strays(&self, effects: &mut Effects, records: &[InputRecord<'_>]) {
        for record in records {
            let Some(proper) =
                self.proper_partition(record.key).filter(|&proper| proper != effects.partition)
            else {
                continue;
            };
            effects.counters.stray_keys += 1;
            if effects.counters.stray_keys == 1 {
                effects.counters.last_error = format!(
                    "the key of {} belongs in partition {proper}, so its state may be split; {STRAY_ADVICE}",
                    effects.culprit(&self.plan.topic, record.offset)
                );
            }
        }
    }

    fn unreadable(&self, what: &str) -> TaskError {
        TaskError::Unreadable(format!("{what} in topic {} near offset {}", self.plan.topic, self.position))
    }

    fn damaged(&self, error: &BatchError) -> TaskError {
        self.unreadable(&format!("a batch ({error})"))
    }
}

/// Where an input starts.
pub(super) enum Start {
    Saved(SavedInput),
    At(i64),
}

const STRAY_ADVICE: &str = "have producers partition by murmur2, or call repartition() on this input";

fn size(chunk: &Chunk) -> usize {
    size_of::<Chunk>() + chunk.note.len() + chunk.batch.as_ref().map_or(0, |batch| batch.bytes().len())
}

#[inline]
fn unstamped<'a>(record: &RecordRef<'a>) -> InputRecord<'a> {
    let RecordRef { offset, timestamp, key, value, headers } = *record;
    InputRecord { offset, timestamp, stamp: i64::MIN, clock: i64::MIN, key, value, headers }
}

#[cold]
fn bad_time(timestamp: i64, now: i64) -> String {
    if timestamp < 0 {
        return format!("its timestamp, {timestamp}, is before 1970");
    }
    let hours = timestamp.saturating_sub(now) / 3_600_000;
    format!(
        "its timestamp, {timestamp}, is {hours} hours ahead of the wall clock; if that is right, raise max_future"
    )
}
