//! A task: one stage on one partition, as a state machine without IO.
//!
//! The task orders and stamps input, keeps the clocks, applies the error policy and batches output. What
//! is done to each record is the business of its [`StageCode`].

mod effects;
mod input;
pub(crate) mod note;
mod outlet;
mod progress;
mod senders;
mod types;

use std::fmt;

use effects::Effects;
use input::{Input, Start, Turn};
use note::{Activity, Report};
use progress::Progress;
use senders::Waking;
pub use types::{
    Chunk, Commit, Culprit, Destination, Fetched, InputStatus, Output, Run, Sender, TaskError, TaskSetup,
    TaskStatus,
};

use super::{Clock, InputKind, Outlook, OutputPlan, PlanError, StageCode, Store, TimeRules};

/// A step ends after this many records or calls on the stage's code.
const STEP_RECORDS: usize = 2048;
const STEP_CALLS: usize = 256;

/// One stage on one partition. It is not `Send`: make it on the thread that runs it.
///
/// Inputs are named by their place in [`StagePlan::inputs`](super::StagePlan::inputs). `now` is the wall
/// clock in milliseconds since the Unix epoch. After an error the task must be dropped.
pub struct Task {
    code: Box<dyn StageCode>,
    inputs: Vec<Input>,
    outputs: Vec<OutputPlan>,
    effects: Effects,
    rules: TimeRules,
    cache_bytes: usize,
    commit_bytes: usize,
    note_interval: i64,
    /// What the code saved at the last commit, until it has been opened.
    unopened: Option<Vec<u8>>,
    outlook: Outlook,
    clocks: Vec<Clock>,
    waking: Waking,
    /// Whether inputs wait for those that load first.
    loading: bool,
    draining: bool,
    timed_readers: bool,
    /// The position of each input at the last commit, and whether it had loaded.
    committed: Vec<(i64, bool)>,
    /// Whether something has come in that no step has dealt with.
    unseen: bool,
    next_clock_note: i64,
    now: i64,
}

impl Task {
    /// A task that goes on from `setup`, with the code that [`JobCode::stage`](super::JobCode::stage) made.
    pub fn new(setup: TaskSetup, code: Box<dyn StageCode>, now: i64) -> Result<Self, TaskError> {
        let plan = &*setup.plan;
        plan.check()?;
        let stage =
            plan.stage(setup.stage).filter(|stage| setup.partition < stage.partitions).ok_or_else(|| {
                PlanError::Invalid(format!(
                    "the plan has no stage {} with partition {}",
                    setup.stage, setup.partition
                ))
            })?;
        let mut saved = setup.progress.as_deref().map(Progress::read).transpose()?.unwrap_or_default();
        let (mut inputs, mut committed) = (Vec::new(), Vec::new());
        for (index, input_plan) in stage.inputs.iter().enumerate() {
            let start = match saved.inputs.iter().position(|saved| saved.topic == input_plan.topic) {
                Some(found) => Start::Saved(saved.inputs.remove(found)),
                None => Start::At(setup.start_offsets.get(index).copied().unwrap_or(0)),
            };
            let is_saved = matches!(start, Start::Saved(_));
            let mut input = Input::new(input_plan, index, stage.partitions, plan.time, start, now);
            // An input that the progress does not know yet is itself a change.
            committed.push((if is_saved { input.position } else { -1 }, input.loaded));
            if input_plan.kind.is_internal() {
                let writers = plan.writers_of(&input_plan.topic).flat_map(|writer| {
                    (0..writer.partitions).map(|partition| Sender { job: 0, stage: writer.id, partition })
                });
                input.senders.set_planned(&writers.collect::<Vec<_>>(), now);
                input.senders.keep_only_planned();
            } else {
                input.senders.set_planned(&[], now);
            }
            inputs.push(input);
        }
        Ok(Self {
            code,
            outputs: stage.outputs.clone(),
            effects: Effects::new(&setup, stage, saved.counters)?,
            rules: plan.time,
            cache_bytes: setup.cache_bytes,
            commit_bytes: setup.commit_bytes,
            note_interval: setup.note_interval,
            unopened: Some(saved.code),
            outlook: Outlook::default(),
            clocks: vec![Clock::START; inputs.len()],
            waking: Waking::new(inputs.iter().all(|input| input.senders.all_idle())),
            loading: inputs.iter().any(|input| input.plan.loads_first && !input.loaded),
            draining: false,
            timed_readers: false,
            committed,
            unseen: true,
            next_clock_note: now,
            now,
            inputs,
        })
    }

    /// Names the tasks of other jobs that write an input: every partition of each of their
    /// [stages that write it](super::Plan::writers_of). The input then follows their stamps and clocks.
    ///
    /// Call it before the first step, and when those jobs change. It does nothing on a repartition topic.
    pub fn set_upstream(&mut self, input: usize, senders: &[Sender]) {
        if let Some(input) = self.inputs.get_mut(input).filter(|input| !input.plan.kind.is_internal()) {
            input.senders.set_planned(senders, self.now);
            self.unseen = true;
        }
    }

    /// Says whether another job depends on this job's clocks, so that they must be sent even to partitions
    /// that get no records. That is so if it reads an output of this job, and either has it among its
    /// [timed sources](super::Plan::timed_sources) or has timed readers itself.
    pub fn set_timed_readers(&mut self, timed: bool) {
        self.unseen |= self.timed_readers != timed;
        self.timed_readers = timed;
    }

    /// Makes the task leave its source topics alone and stops its wall clock, while it goes on with its
    /// repartition topics. Once every task has settled so, the job can be updated.
    pub fn set_draining(&mut self, draining: bool) {
        self.unseen |= self.draining != draining;
        self.draining = draining;
    }

    /// The offset to read an input from, or `None` while the task has enough of it.
    pub fn wants(&self, input: usize) -> Option<i64> {
        self.inputs.get(input).filter(|input| !self.is_set_aside(input))?.wants()
    }

    /// Hands over what was read. Feed each input at least once, even with nothing: a task waits for an input
    /// whose end it does not know.
    pub fn feed(&mut self, input: usize, fetched: Fetched) {
        if let Some(input) = self.inputs.get_mut(input) {
            input.feed(fetched);
            self.unseen = true;
        }
    }

    /// Goes on at `offset` after what has been fed, to pass records that retention has deleted.
    pub fn skip_to(&mut self, input: usize, offset: i64) {
        if let Some(input) = self.inputs.get_mut(input) {
            input.skip_to(offset);
            self.unseen = true;
        }
    }

    /// Does a bounded step, of a few thousand records at most.
    pub fn run(&mut self, now: i64, store: &mut dyn Store) -> Result<Run, TaskError> {
        self.begin(now, store)?;
        // Work that is due comes first, so that no record sees a row that should have expired.
        if self.outlook.busy || self.outlook.wake_at.is_some_and(|time| time <= self.now) {
            self.advance(store)?;
        }
        let mut more = self.outlook.busy;
        if !more {
            more = self.process(store)?;
            self.advance(store)?;
        }
        self.unseen = more;
        Ok(if self.commit_size() >= self.commit_bytes || self.loading && self.has_loaded() {
            Run::CommitDue
        } else if more || self.outlook.busy {
            Run::Busy
        } else {
            Run::Waiting
        })
    }

    /// Whether a commit would hold anything.
    pub fn has_changes(&self) -> bool {
        let mut inputs = self.inputs.iter().zip(&self.committed);
        inputs.any(|(input, &committed)| (input.position, input.loaded) != committed)
            || self.commit_size() > 0
            || self.owes_notes(self.now >= self.next_clock_note)
    }

    /// Whether all that was fed is processed and committed, and every clock has been passed on.
    pub fn is_settled(&self) -> bool {
        !self.unseen
            && !self.outlook.busy
            && self.inputs.iter().all(|input| input.is_drained() || self.is_set_aside(input))
            && !self.has_changes()
            && !self.owes_notes(true)
    }

    /// Flushes the operators' caches into `store`, and gives the rest of the commit. It can be called after
    /// any step, and the task can run on at once.
    pub fn commit(&mut self, now: i64, store: &mut dyn Store) -> Result<Commit, TaskError> {
        self.begin(now, store)?;
        loop {
            self.outlook = self.effects.call(store, self.now, None, |host| self.code.flush(host))?;
            if self.outlook.unflushed_bytes == 0 {
                break;
            }
        }
        let clock_due = self.now >= self.next_clock_note;
        let mut outputs = Vec::new();
        for index in 0..self.outputs.len() {
            let (report, must_hear) = self.report(index, clock_due);
            self.effects.outlets[index].commit(report, must_hear, &mut outputs);
        }
        if outputs.iter().any(|output| output.batch.is_none()) {
            self.next_clock_note = self.now.saturating_add(self.note_interval);
        }
        self.effects.commit(&mut outputs);
        if self.loading && self.has_loaded() {
            (self.loading, self.unseen) = (false, true);
        }
        self.committed = self.inputs.iter().map(|input| (input.position, input.loaded)).collect();
        let progress = Progress { code: self.code.save()?, ..self.progress() };
        Ok(Commit { progress: progress.write(), outputs })
    }

    /// When to run the task again although nothing is fed. Ask after each step and each commit: a commit can
    /// make it due at once.
    pub fn deadline(&self) -> Option<i64> {
        if self.unseen || self.outlook.busy {
            return Some(self.now);
        }
        let note = self.owes_notes(true).then_some(self.next_clock_note);
        if self.draining {
            return note;
        }
        let timed = self.inputs.iter().filter(|input| input.plan.timed || self.timed_readers);
        let inputs = timed.flat_map(|input| [input.deadline(self.now), self.waking.deadline()]);
        inputs.chain([note, self.outlook.wake_at]).flatten().min()
    }

    /// How it is doing now. [`TaskStatus::read`] gives the same as of a commit.
    pub fn status(&self) -> TaskStatus {
        self.progress().into_status()
    }

    /// Ends the task in good order, which lets processors close. What is not committed is lost.
    pub fn close(mut self) {
        if self.unopened.is_none() {
            self.code.close();
        }
    }

    fn progress(&self) -> Progress {
        let inputs = self.inputs.iter().map(Input::save).collect();
        Progress { counters: self.effects.counters.clone(), inputs, code: Vec::new() }
    }

    fn begin(&mut self, now: i64, store: &mut dyn Store) -> Result<(), TaskError> {
        if self.draining {
            self.next_clock_note = self.now;
        } else {
            self.now = self.now.max(now);
        }
        if let Some(saved) = self.unopened.take() {
            let (partition, cache_bytes) = (self.effects.partition, self.cache_bytes);
            self.effects
                .call(store, self.now, None, |host| self.code.open(host, partition, cache_bytes, &saved))?;
            self.advance(store)?;
        }
        Ok(())
    }

    /// Processes records in timestamp order, and says whether more are ready.
    fn process(&mut self, store: &mut dyn Store) -> Result<bool, TaskError> {
        let mut records = 0;
        for call in 1.. {
            for index in 0..self.inputs.len() {
                if !self.is_set_aside(&self.inputs[index]) {
                    self.inputs[index].prepare(&mut *self.code, self.now)?;
                }
            }
            let Some((index, through)) = self.next_input() else { return Ok(false) };
            if records >= STEP_RECORDS || call > STEP_CALLS || self.effects.bytes() >= self.commit_bytes {
                break;
            }
            let input = &mut self.inputs[index];
            let (now, timed) = (self.now, input.plan.timed);
            let turn = Turn { now, through, timed, code: &mut *self.code, effects: &mut self.effects, store };
            let (done, yielded) = input.process(turn)?;
            records += done;
            if yielded {
                break;
            }
        }
        Ok(true)
    }

    /// The input whose record is next, and the last timestamp that it may reach before another is.
    fn next_input(&self) -> Option<(usize, i64)> {
        if self.loading && self.has_loaded() {
            return None;
        }
        let (mut first, mut through) = (None::<(i64, bool, usize)>, i64::MAX);
        for (index, input) in self.inputs.iter().enumerate() {
            if self.is_set_aside(input) || self.loading && !self.draining && !input.plan.loads_first {
                continue;
            }
            let Some(head) = input.head() else {
                if input.at_end() {
                    continue;
                }
                return None;
            };
            // At equal timestamps a table goes first, so that a stream record finds the row.
            let rank = (head, !input.plan.loads_first && input.plan.kind != InputKind::Table, index);
            if let Some(best) = first {
                through = through.min(best.max(rank).0);
            }
            first = Some(first.map_or(rank, |best| best.min(rank)));
        }
        let (_, is_stream, index) = first?;
        Some((index, if is_stream && through != i64::MAX { through.saturating_sub(1) } else { through }))
    }

    fn advance(&mut self, store: &mut dyn Store) -> Result<(), TaskError> {
        for (clock, input) in self.clocks.iter_mut().zip(&mut self.inputs) {
            *clock = input.update_clock(self.now);
        }
        let all_idle = self.inputs.iter().all(|input| input.senders.all_idle());
        if self.waking.update(all_idle, self.now, &self.rules) {
            self.clocks.iter_mut().for_each(|clock| clock.idle = false);
        }
        let (code, clocks) = (&mut self.code, &self.clocks);
        self.outlook = self.effects.call(store, self.now, None, |host| code.advance_clock(host, clocks))?;
        Ok(())
    }

    fn commit_size(&self) -> usize {
        self.effects.bytes().saturating_add(self.outlook.unflushed_bytes)
    }

    fn is_set_aside(&self, input: &Input) -> bool {
        self.draining && !input.plan.kind.is_internal()
    }

    fn has_loaded(&self) -> bool {
        !self.outlook.busy && self.inputs.iter().all(|input| input.loaded || !input.plan.loads_first)
    }

    /// What to tell the readers of an output, and whether a partition that was last told something else must
    /// hear it even if it gets no records.
    fn report(&self, output: usize, clock_due: bool) -> (Report, impl Fn(Report) -> bool + use<>) {
        let (plan, clock) = (&self.outputs[output], self.effects.output_clocks[output]);
        let activity = match (clock.idle, plan.shared_clock) {
            (false, _) => Activity::Active,
            (true, false) => Activity::Idle,
            (true, true) => Activity::Resting,
        };
        let loaded = !plan.loads_after.is_empty()
            && !self.outlook.busy
            && plan.loads_after.iter().all(|&input| self.inputs[input].loaded);
        let timed = plan.timed || self.timed_readers;
        let must_hear = move |told: Report| {
            loaded && !told.loaded
                || timed && (activity != told.activity || clock_due && clock.time > told.time)
        };
        (Report { time: clock.time, activity, loaded }, must_hear)
    }

    fn owes_notes(&self, clock_due: bool) -> bool {
        let mut outlets = self.effects.outlets.iter().enumerate();
        outlets.any(|(index, outlet)| outlet.told().any(self.report(index, clock_due).1))
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Task").field(&self.status()).finish()
    }
}
