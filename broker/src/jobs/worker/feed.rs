//! Brings a task its input, from local replicas or from leaders.
//!
//! A follower may not know yet of a write that was acknowledged. So a task that joins several sources gets a
//! record only after every source's leader has been asked for its end *since that record was seen*. The task
//! then waits for whatever was written to the others before it. Other tasks ask once, when they start.

use logmill_proto::v1::Error;
use logmill_streams::runtime::{Fetched, InputKind, Task};

use super::{
    Cursor, MAX_DECOMPRESSED_BYTES, Mode, Read, Summary, TaskSpec,
    formats::Mark,
    io::{Next, Now, Purpose, RETRY_AFTER, Request, Step, Ticket},
};
use crate::{cluster::JobFailure, ids::PartitionId};

pub struct Feed {
    owner: u64,
    inputs: Vec<Input>,
    /// Every partition of every global table.
    globals: Vec<PartitionId>,
    joins_sources: bool,
    round: Round,
    had_round: bool,
    retry_at: i64,
}

struct Input {
    partition: PartitionId,
    is_source: bool,
    is_table: bool,
    /// The task has none of the values that tombstones up to here deleted. Known from its first read on.
    harmless_tombstone: Option<i64>,
    /// After what the task has been given.
    cursor: Cursor,
    /// Whether the task has a definite place here, so that retention passing it is an error.
    anchored: bool,
    reading: bool,
    /// Read, and not given to the task yet.
    held: Option<Read>,
    /// The index up to which the task may be given entries.
    horizon: u64,
    /// The furthest that any replica is known to reach.
    end: Cursor,
}

/// Asking every leader for its end.
enum Round {
    Idle,
    /// With the end index of each input as it was known before asking.
    Asking(Vec<u64>),
    /// With the answers too. It ends when the global tables have come that far.
    Answered(Vec<u64>, Vec<Cursor>),
}

impl Feed {
    /// `positions` are the task's, and `last` is the commit that it starts from.
    pub fn new(owner: u64, spec: &TaskSpec, positions: &[i64], last: Option<&Summary>) -> Self {
        let forgiven = last.map_or(0, |last| last.run) < spec.skip_gaps_in_run;
        let inputs = spec.inputs.iter().zip(&spec.stage().inputs).zip(positions);
        let inputs = inputs.map(|((&(partition, start), plan), &position)| Input {
            partition,
            is_source: !plan.kind.is_internal(),
            is_table: plan.kind == InputKind::Table,
            harmless_tombstone: last.filter(|_| !forgiven).and_then(|last| {
                let mut marks = last.harmless_tombstones.iter();
                marks.find(|mark| mark.partition_id() == partition).map(|mark| mark.value)
            }),
            cursor: Cursor::at(position),
            anchored: !forgiven && last.and_then(|last| last.position(partition)).or(start).is_some(),
            reading: false,
            held: None,
            horizon: 0,
            end: Cursor::default(),
        });
        let inputs: Vec<_> = inputs.collect();
        let globals = spec
            .globals
            .iter()
            .flat_map(|&(_, topic, count)| (0..count).map(move |index| PartitionId { topic, index }));
        let globals: Vec<_> = globals.collect();
        let joins_sources = !globals.is_empty() || inputs.iter().filter(|input| input.is_source).count() > 1;
        Self {
            owner,
            inputs,
            globals,
            joins_sources,
            round: Round::Idle,
            had_round: false,
            retry_at: i64::MIN,
        }
    }

    /// Whether the task may run: it knows where its inputs end, and its global tables are loaded.
    pub fn has_started(&self) -> bool {
        self.had_round
    }

    /// Gives the task what it wants, as far as that is at hand, and asks for the rest.
    pub fn supply(
        &mut self,
        step: &mut Step<'_>,
        task: &mut Task,
        spec: &TaskSpec,
    ) -> Result<(), JobFailure> {
        self.finish_round(step, task);
        for index in 0..self.inputs.len() {
            if self.inputs[index].held.is_none() && task.wants(index).is_some() {
                self.read(step, index);
            }
            let input = &mut self.inputs[index];
            let Some(mut read) =
                input.held.take_if(|read| read.chunks.is_empty() || read.next.index <= input.horizon)
            else {
                continue;
            };
            if input.cursor.offset >= read.start_offset {
                if input.misses_deletion(&read) {
                    let topic = &spec.stage().inputs[index].topic;
                    return Err(JobFailure::missed_deletion(topic, spec.partition));
                }
                if !input.anchored {
                    drop_records_before(&mut read, input.cursor.offset);
                }
                (input.cursor, input.anchored) = (read.next, true);
                task.feed(index, input.fetched(read));
            } else if input.anchored {
                let topic = &spec.stage().inputs[index].topic;
                return Err(JobFailure::gap(topic, spec.partition, input.cursor.offset..read.start_offset));
            } else {
                input.cursor = Cursor::at(read.start_offset);
                task.skip_to(index, read.start_offset);
            }
            // There may be more, or something that is held for the next round.
            step.next.by(Next::Now);
        }
        let wants_round = !self.had_round || self.inputs.iter().any(|input| input.held.is_some());
        if wants_round && matches!(self.round, Round::Idle) && step.is_due(self.retry_at) {
            self.round = Round::Asking(self.inputs.iter().map(|input| input.end.index).collect());
            let partitions =
                self.inputs.iter().map(|input| input.partition).chain(self.globals.iter().copied());
            step.requests.push(Request::Ends(self.ticket(Purpose::Ends), partitions.collect()));
        }
        Ok(())
    }

    fn ticket(&self, purpose: Purpose) -> Ticket {
        Ticket { owner: self.owner, purpose }
    }

    fn read(&mut self, step: &mut Step<'_>, index: usize) {
        let ticket = self.ticket(Purpose::Read { input: index });
        let input = &mut self.inputs[index];
        if input.reading {
            return;
        }
        if let Some(log) = step.node.log(input.partition) {
            let end = log.end();
            if end.index <= input.cursor.index || end.offset < input.cursor.offset {
                return;
            }
            // If this replica is damaged, the leader's may not be.
            if let Ok(read) = log.read(input.cursor) {
                return input.hold(read);
            }
        }
        if step.is_due(self.retry_at) {
            input.reading = true;
            step.requests.push(Request::Read(ticket, input.partition, input.cursor));
        }
    }

    fn finish_round(&mut self, step: &Step<'_>, task: &mut Task) {
        let Round::Answered(seen, ends) = &self.round else { return };
        let is_loaded = |(partition, end): (&PartitionId, &Cursor)| {
            let table = step.node.global(partition.topic);
            table
                .and_then(|table| table.parts().get(partition.index as usize))
                .is_some_and(|part| part.has_reached(*end))
        };
        if !self.globals.iter().zip(&ends[self.inputs.len()..]).all(is_loaded) {
            return;
        }
        for (index, input) in self.inputs.iter_mut().enumerate() {
            input.horizon = if self.joins_sources { seen[index] } else { u64::MAX };
            input.learn_end(ends[index]);
            task.feed(index, input.fetched(Read::default()));
        }
        (self.round, self.had_round) = (Round::Idle, true);
    }

    pub fn handle_read(&mut self, ticket: Ticket, result: Result<Read, Error>, now: Now) {
        let Ticket { owner, purpose: Purpose::Read { input } } = ticket else { return };
        if owner == self.owner {
            self.inputs[input].reading = false;
            match result {
                Ok(read) => self.inputs[input].hold(read),
                Err(_) => self.retry_at = now.steady + RETRY_AFTER,
            }
        }
    }

    pub fn handle_ends(&mut self, ticket: Ticket, result: Result<Vec<Cursor>, Error>, now: Now) {
        if ticket.owner == self.owner {
            match (std::mem::replace(&mut self.round, Round::Idle), result) {
                (Round::Asking(seen), Ok(ends)) => self.round = Round::Answered(seen, ends),
                _ => self.retry_at = now.steady + RETRY_AFTER,
            }
        }
    }

    /// What a commit records of the task's positions.
    pub fn marks(&self, positions: impl Iterator<Item = i64>) -> Vec<Mark> {
        let anchored = self.inputs.iter().zip(positions).filter(|(input, _)| input.anchored);
        anchored.map(|(input, position)| Mark::new(input.partition, position)).collect()
    }

    pub fn harmless_tombstones(&self) -> Vec<Mark> {
        let mark = |input: &Input| Some(Mark::new(input.partition, input.harmless_tombstone?));
        self.inputs.iter().filter_map(mark).collect()
    }

    pub fn anchored_inputs(&self) -> usize {
        self.inputs.iter().filter(|input| input.anchored).count()
    }

    /// Whether the task has been given everything up to these ends, of the inputs that it reads in this mode.
    pub fn has_supplied(&self, ends: &[Cursor], mode: Mode) -> bool {
        let supplied = |(input, end): (&Input, &Cursor)| {
            input.cursor.index >= end.index
                || input.cursor.offset > end.offset
                || input.is_source && mode == Mode::Drain
        };
        self.had_round && self.inputs.iter().zip(ends).all(supplied)
    }
}

/// The start of a log can lie inside a batch, and what comes before it counts as deleted.
fn drop_records_before(read: &mut Read, offset: i64) {
    let batches = read.chunks.iter_mut().filter_map(|chunk| chunk.batch.as_mut());
    for batch in batches.take_while(|batch| batch.base_offset() < offset) {
        // The task reports a batch that cannot be read.
        if let Ok(rest) = batch.retain(MAX_DECOMPRESSED_BYTES, |record| record.offset >= offset) {
            *batch = rest;
        }
    }
}

impl Input {
    /// Compaction keeps the tombstones that a job has not read, unless it began before the job did.
    fn misses_deletion(&mut self, read: &Read) -> bool {
        if !self.is_table {
            return false;
        }
        let (before, after) = read.dropped_tombstone;
        let harmless = *self.harmless_tombstone.get_or_insert(before);
        after > harmless && after >= self.cursor.offset
    }

    fn hold(&mut self, read: Read) {
        self.learn_end(read.end);
        self.held = Some(read);
    }

    fn learn_end(&mut self, end: Cursor) {
        self.end = Cursor { offset: self.end.offset.max(end.offset), index: self.end.index.max(end.index) };
    }

    fn fetched(&self, read: Read) -> Fetched {
        Fetched { chunks: read.chunks, next_offset: self.cursor.offset, end_offset: self.end.offset }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::TopicId;

    #[test]
    fn a_table_misses_only_deletions_that_are_dropped_ahead_of_it_after_it_began() {
        let mut input = Input {
            partition: PartitionId { topic: TopicId(1), index: 0 },
            is_source: true,
            is_table: true,
            harmless_tombstone: None,
            cursor: Cursor::default(),
            anchored: true,
            reading: false,
            held: None,
            horizon: 0,
            end: Cursor::default(),
        };
        let mut misses = |offset, dropped| {
            input.cursor = Cursor::at(offset);
            input.misses_deletion(&Read { dropped_tombstone: (dropped, dropped), ..Read::default() })
        };
        assert_eq!(
            [misses(0, 50), misses(20, 50), misses(70, 60), misses(70, 70)],
            [false, false, false, true]
        );
    }
}
