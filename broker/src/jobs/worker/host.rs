//! One life of a task: from a commit, until a failure, a new term or a new assignment ends it.

use logmill_streams::runtime::{JobCode, Run, StoreId, Task, TaskError, TaskSetup};

use super::{
    Assignment, Cursor, Mode, Summary, TaskSpec,
    access::Access,
    clock::TaskClock,
    feed::Feed,
    formats::write_changes,
    io::{Next, Now, Step},
};
use crate::{
    cluster::JobFailure,
    ids::PartitionId,
    jobs::store::{DiskError, KeyRange, Overlay, Store},
    replica::Delivery,
};

/// With a backlog, a task commits this often, in milliseconds. The longer it goes, the more updates of a key are
/// combined.
const COMMIT_INTERVAL: i64 = 400;
/// How many rows of a store that an update dropped are deleted in one commit.
const SWEEP_ROWS: usize = 10_000;
const LEAST_WAIT: i64 = 2;

/// Why a task ended.
pub enum Ending {
    /// It would happen again on any node.
    Failed(JobFailure),
    /// The committed store must be rebuilt.
    Spoiled(DiskError),
    /// A new task may fare better.
    Interrupted(String),
}

/// What a task hands over to be committed.
pub struct Sealed {
    pub changes: Vec<logmill_record::Batch>,
    pub outputs: Vec<(PartitionId, Delivery)>,
    pub summary: Summary,
}

pub struct Host {
    task: Task,
    pub spec: TaskSpec,
    pub feed: Feed,
    overlay: Overlay,
    /// What the task said after its last step.
    last_run: Run,
    clock: TaskClock,
    /// When work that is not committed began.
    working_since: Option<i64>,
    dropped_stores: Vec<StoreId>,
}

impl Host {
    /// Starts a task from the last commit, which the store must have applied.
    pub fn start(
        owner: u64,
        assignment: &Assignment,
        code: &dyn JobCode,
        last: &Summary,
        store: &mut Store,
        now: Now,
    ) -> Result<Self, Ending> {
        let (spec, stage) = (&assignment.task, assignment.task.stage());
        let last = Some(last).filter(|last| last.resets == spec.resets && !last.progress.is_empty());
        let mut setup = TaskSetup::new(spec.plan.clone(), stage.id, spec.partition);
        setup.destinations = spec.destinations.iter().map(|(name, (_, to))| (name.clone(), *to)).collect();
        setup.progress = last.map(|last| last.progress.clone());
        setup.start_offsets = spec.inputs.iter().map(|(_, start)| start.unwrap_or(0)).collect();
        (setup.on_error, setup.skip, setup.cache_bytes) =
            (spec.on_error, spec.skip.clone(), spec.cache_bytes);
        let code = code.stage(&spec.plan, stage.id).map_err(|error| ending(error.into(), None))?;
        let task = Task::new(setup, code, now.wall).map_err(|error| ending(error, None))?;

        let positions: Vec<_> = task.status().inputs.iter().map(|input| input.position).collect();
        let mut dropped_stores = store.store_ids().map_err(Ending::Spoiled)?;
        dropped_stores.retain(|id| stage.stores.iter().all(|kept| kept.id != *id));
        let mut host = Self {
            task,
            spec: spec.clone(),
            feed: Feed::new(owner, spec, &positions, last),
            overlay: Overlay::default(),
            last_run: Run::Busy,
            clock: TaskClock::new(now),
            working_since: None,
            dropped_stores,
        };
        host.follow(assignment);
        Ok(host)
    }

    /// Takes the parts of an assignment that can change while a task runs.
    pub fn follow(&mut self, assignment: &Assignment) {
        self.task.set_draining(assignment.mode == Mode::Drain);
        self.task.set_timed_readers(assignment.timed_readers);
        for (input, senders) in assignment.upstream.iter().enumerate() {
            self.task.set_upstream(input, senders);
        }
    }

    /// Feeds the task, and lets it take a step if it has anything to do.
    pub fn run(&mut self, step: &mut Step<'_>, store: &mut Store) -> Result<(), Ending> {
        self.feed.supply(step, &mut self.task, &self.spec).map_err(Ending::Failed)?;
        if !self.feed.has_started() || self.last_run == Run::CommitDue {
            return Ok(());
        }
        self.clock.advance(step.now);
        if self.last_run == Run::Busy || self.task.deadline().is_some_and(|time| time <= self.clock.time()) {
            self.working_since.get_or_insert(step.now.steady);
            self.last_run = self.call(step, store, |task, now, access| task.run(now, access))?;
        }
        if self.last_run == Run::Busy {
            step.next.by(Next::Now);
        } else if let Some(time) = self.task.deadline() {
            // A deadline that is still due after a step can only be met by the next commit.
            let wait = time.saturating_sub(self.clock.time()).max(LEAST_WAIT);
            step.next.by(Next::At(step.now.steady.saturating_add(wait)));
        }
        Ok(())
    }

    /// Whether the task could go on without more input.
    pub fn has_backlog(&self) -> bool {
        self.last_run != Run::Waiting
    }

    /// Whether it is time to commit, given the last commit.
    pub fn wants_commit(&mut self, last: &Summary, now: Now) -> bool {
        let is_due = match self.last_run {
            Run::CommitDue => return true,
            Run::Waiting => true,
            Run::Busy => self.working_since.is_some_and(|since| now.steady - since >= COMMIT_INTERVAL),
        };
        let is_recorded = last.run == self.spec.run && last.positions.len() == self.feed.anchored_inputs();
        let has_changes =
            || self.task.has_changes() || self.overlay.has_changes() || !self.dropped_stores.is_empty();
        let wanted = is_due && (!is_recorded || has_changes());
        if is_due && !wanted {
            self.working_since = None;
        }
        wanted
    }

    /// Closes everything since the last commit, which the store must have applied.
    pub fn seal(&mut self, step: &mut Step<'_>, store: &mut Store, last: &Summary) -> Result<Sealed, Ending> {
        let commit = self.call(step, store, |task, now, access| task.commit(now, access))?;
        self.sweep(store).map_err(Ending::Spoiled)?;
        self.working_since = None;
        if self.last_run == Run::CommitDue {
            self.last_run = Run::Busy;
        }
        step.next.by(Next::Now);

        let mut summary = Summary {
            resets: self.spec.resets,
            run: self.spec.run,
            progress: commit.progress,
            positions: self.feed.marks(self.task.status().inputs.iter().map(|input| input.position)),
            sequences: last.sequences.clone(),
            harmless_tombstones: self.feed.harmless_tombstones(),
            orders: last.orders,
        };
        if last.run != summary.run {
            summary.sequences.retain(|mark| !step.node.is_deleted(mark.partition_id().topic));
        }
        let mut outputs = Vec::with_capacity(commit.outputs.len());
        for output in commit.outputs {
            let unplanned = || {
                JobFailure::new(format!("the job wrote topic {:?}, which is not in its plan", output.topic))
            };
            let &(topic, _) =
                self.spec.destinations.get(&*output.topic).ok_or_else(|| Ending::Failed(unplanned()))?;
            let to = PartitionId { topic, index: output.partition };
            outputs.push((
                to,
                Delivery { sequence: summary.next_sequence(to), note: output.note, batch: output.batch },
            ));
        }
        let changes = self.overlay.seal().map(|(id, row)| (id, row.key, row.value));
        Ok(Sealed { changes: write_changes(changes, step.now.wall), outputs, summary })
    }

    /// The store has applied what was sealed.
    pub fn release(&mut self) {
        self.overlay.release();
    }

    /// Whether everything up to these ends is processed and sealed, and nothing follows from it.
    pub fn has_settled(&self, ends: &[Cursor], mode: Mode) -> bool {
        self.feed.has_supplied(ends, mode) && self.task.is_settled() && !self.overlay.has_changes()
    }

    pub fn close(self) {
        self.task.close();
    }

    fn sweep(&mut self, store: &mut Store) -> Result<(), DiskError> {
        let Some(&id) = self.dropped_stores.last() else { return Ok(()) };
        let mut rows = 0;
        for row in store.range(id, KeyRange::ALL).take(SWEEP_ROWS) {
            self.overlay.set(id, &row?.0, None);
            rows += 1;
        }
        self.dropped_stores.pop_if(|_| rows < SWEEP_ROWS);
        Ok(())
    }

    fn call<T>(
        &mut self,
        step: &Step<'_>,
        committed: &mut Store,
        call: impl FnOnce(&mut Task, i64, &mut Access<'_>) -> Result<T, TaskError>,
    ) -> Result<T, Ending> {
        let mut access = Access {
            overlay: &mut self.overlay,
            committed,
            spec: &self.spec,
            node: step.node,
            failure: None,
            refusal: None,
        };
        call(&mut self.task, self.clock.time(), &mut access).map_err(|error| match access.refusal {
            Some(why) => Ending::Failed(JobFailure::new(why)),
            None => ending(error, access.failure),
        })
    }
}

fn ending(error: TaskError, failure: Option<DiskError>) -> Ending {
    match (&error, failure) {
        (_, Some(failure)) => Ending::Spoiled(failure),
        (TaskError::Store(_), None) => Ending::Interrupted(error.to_string()),
        (TaskError::BadRecord { culprit, .. }, None) => {
            Ending::Failed(JobFailure::bad_record(&error, culprit.clone()))
        }
        (_, None) => Ending::Failed(JobFailure::new(error.to_string())),
    }
}
