//! Runs operations on a log and on the model, and after a crash checks that the log is in one of the
//! states that the model allows.

use fastrand::Rng;

use super::model::Model;
use super::*;

/// Details such as sizes and indexes are drawn from the seed that comes with each operation.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Append,
    Vote,
    Commit,
    Truncate,
    Roll,
    RecordSyncedIndex,
    /// Begins, runs or finishes, whichever is next, so that other operations fall in between.
    StepSync,
    StepClean,
    StepSnapshot,
    Sync,
    Clean,
    /// The process dies.
    Reopen,
    PowerLoss,
}

enum Job<J, R> {
    Idle,
    Begun(J),
    Ran(R),
}

/// What a clean job will do.
struct CleanPlan {
    checkpoint: Checkpoint,
    trim_through: Option<u64>,
    compact: Option<(u64, i64, i64)>,
}

impl CleanPlan {
    /// The states after trimming and after compacting.
    fn stages(&self, before: &Model) -> [Model; 2] {
        let mut trimmed = before.clone();
        if self.checkpoint.index >= before.checkpoint.index {
            trimmed.checkpoint = self.checkpoint.clone();
        }
        self.trim_through.into_iter().for_each(|index| trimmed.trim_through(index));
        let mut compacted = trimmed.clone();
        self.compact.into_iter().for_each(|(index, now, keep)| compacted.compact_through(index, now, keep));
        [trimmed, compacted]
    }
}

pub struct Harness {
    fs: Arc<dyn Fs>,
    /// Absent on the real file system.
    sim: Option<SimFs>,
    dir: PathBuf,
    config: LogConfig,
    log: Option<Log>,
    model: Model,
    /// Entries through this index must survive a crash.
    durable: u64,
    /// What the operation under way would leave, and how much of that must survive.
    attempted: Vec<(Model, u64)>,
    hard: HardState,
    /// The last term and vote known to be durable, then all set since.
    votes: Vec<(u64, u64)>,
    sync: Job<SyncJob, Synced>,
    /// The index and the number of votes that the sync in flight covers.
    covered: (u64, usize),
    clean: Job<CleanJob, Cleaned>,
    plan: Option<CleanPlan>,
    snapshot: Job<(SnapshotSource, Model), (StagedLog, Model)>,
    now: i64,
    /// Whether a failed IO is followed by a power loss, or only by a restart.
    pub lose_power_on_error: bool,
}

impl Harness {
    pub fn new(fs: Arc<dyn Fs>, sim: Option<SimFs>, dir: PathBuf, segment_bytes: u64) -> Self {
        let config = config(segment_bytes);
        let log = Log::create(fs.clone(), &dir, config, Checkpoint::default(), HardState::default()).unwrap();
        Self {
            fs,
            sim,
            dir,
            config,
            log: Some(log),
            model: Model::new(),
            durable: 0,
            attempted: Vec::new(),
            hard: HardState::default(),
            votes: vec![(0, 0)],
            sync: Job::Idle,
            covered: (0, 0),
            clean: Job::Idle,
            plan: None,
            snapshot: Job::Idle,
            now: 0,
            lose_power_on_error: true,
        }
    }

    fn log(&mut self) -> &mut Log {
        self.log.as_mut().unwrap()
    }

    pub fn run(&mut self, op: Op, seed: u64) {
        match self.attempt(op, &mut Rng::with_seed(seed)) {
            Ok(()) => self.attempted.clear(),
            Err(StorageError::Io { .. }) if self.sim.is_some() => self.recover(self.lose_power_on_error),
            Err(error) => panic!("{op:?} failed: {error}"),
        }
    }

    pub fn check(&self, seed: u64) {
        let log = self.log.as_ref().unwrap();
        self.model.compare(log).unwrap();
        self.model.cross_examine(log, &mut Rng::with_seed(seed));
    }

    fn attempt(&mut self, op: Op, rng: &mut Rng) -> Result<(), StorageError> {
        let last = self.model.last_index();
        match op {
            Op::Append => self.append(rng)?,
            Op::Vote => self.vote(rng.u64(0..4)),
            Op::Commit => self.set_commit(rng.u64(self.hard.commit..=last).max(rng.u64(0..=last))),
            Op::Truncate if self.hard.commit < last => {
                let keep = rng.u64(self.hard.commit..last);
                let mut after = self.model.clone();
                after.keep_through(keep);
                self.attempted.push((self.on_disk(&after), keep));
                self.log().truncate(keep + 1)?;
                (self.model, self.durable, self.covered.0) = (after, keep, 0);
            }
            Op::Truncate => {}
            Op::Roll => self.log().roll()?,
            Op::RecordSyncedIndex => self.log().record_synced_index(),
            Op::StepSync => self.step_sync()?,
            Op::StepClean => self.step_clean(rng)?,
            Op::StepSnapshot => self.step_snapshot(rng)?,
            Op::Sync => (0..3).try_for_each(|_| self.step_sync())?,
            Op::Clean => (0..3).try_for_each(|_| self.step_clean(rng))?,
            Op::Reopen => self.recover(false),
            Op::PowerLoss => self.recover(true),
        }
        Ok(())
    }

    fn vote(&mut self, vote: u64) {
        let hard = HardState { term: self.hard.term + 1, vote, ..self.hard };
        self.hard = hard;
        self.votes.push((hard.term, hard.vote));
        self.log().set_hard_state(hard);
    }

    fn set_commit(&mut self, commit: u64) {
        self.hard.commit = commit;
        let hard = self.hard;
        self.log().set_hard_state(hard);
    }

    fn append(&mut self, rng: &mut Rng) -> Result<(), StorageError> {
        let mut after = self.model.clone();
        let mut entries = Vec::new();
        for _ in 0..rng.usize(1..4) {
            let mut header = EntryHeader {
                index: after.last_index() + 1,
                term: self.hard.term,
                kind: [0, 0, 0, 0, 0, 1, 2][rng.usize(..7)],
                flags: rng.u8(..),
                base_offset: after.history[after.last_index() as usize].1,
                offset_count: 0,
                append_time: self.now,
            };
            // Equal sizes are common, so that stale frames would line up. Large ones fill the index.
            let filler = vec![rng.u8(1..); [0, 8, 8, 8, 8, 300, 5000][rng.usize(..7)]];
            let mut payload = Bytes::from(filler.clone());
            if rng.u8(..5) > 0 {
                let mut builder = BatchBuilder::new();
                for _ in 0..rng.usize(1..4) {
                    let key = [rng.u8(..8)];
                    let (key, value) =
                        ((key[0] > 0).then_some(&key[..]), (rng.u8(..3) > 0).then_some(&filler[..]));
                    builder.push(rng.i64(0..1000), key, value, Headers::NONE);
                }
                header.offset_count = builder.record_count();
                payload = builder.finish().into_bytes();
            }
            let origin = Bytes::from_static(if rng.u8(..4) == 0 { b"origin" } else { b"" });
            entries.push(Entry { header, origin, payload });
            after.push(&entries[entries.len() - 1]);
        }
        self.attempted.push((self.on_disk(&after), self.durable));
        self.log().append(&entries)?;
        self.model = after;
        Ok(())
    }

    fn step_sync(&mut self) -> Result<(), StorageError> {
        match std::mem::replace(&mut self.sync, Job::Idle) {
            Job::Idle => {
                self.covered = (self.model.last_index(), self.votes.len());
                match self.log().begin_sync() {
                    Some(job) => self.sync = Job::Begun(job),
                    None => self.note_synced(),
                }
            }
            Job::Begun(job) => {
                self.sync = Job::Ran(job.run()?);
                self.note_synced();
            }
            Job::Ran(synced) => {
                self.log().finish_sync(synced);
                assert_eq!(self.log().synced_index(), self.durable);
            }
        }
        Ok(())
    }

    fn note_synced(&mut self) {
        self.durable = self.durable.max(self.covered.0);
        self.votes.drain(..self.covered.1 - 1);
    }

    fn step_clean(&mut self, rng: &mut Rng) -> Result<(), StorageError> {
        match std::mem::replace(&mut self.clean, Job::Idle) {
            Job::Idle => self.begin_clean(rng),
            Job::Begun(job) => {
                let stages = self.plan.iter().flat_map(|plan| plan.stages(&self.model));
                self.attempted.extend(stages.map(|model| (model, self.durable)));
                let cleaned = job.run()?;
                if cleaned.compaction_error().is_some() {
                    let error = std::io::Error::other("compaction failed");
                    return Err(StorageError::Io { action: "compact", path: self.dir.clone(), error });
                }
                self.clean = Job::Ran(cleaned);
            }
            Job::Ran(cleaned) => {
                self.log().finish_clean(cleaned);
                if let Some([_, compacted]) = self.plan.take().map(|plan| plan.stages(&self.model)) {
                    self.model = compacted;
                }
            }
        }
        Ok(())
    }

    fn begin_clean(&mut self, rng: &mut Rng) {
        self.now += rng.i64(0..2 * DELETE_RETENTION_MS);
        let index = self.hard.commit.min(self.log().synced_index());
        let data = Bytes::from(rng.u64(..).to_string());
        let checkpoint = Checkpoint { index, term: self.model.history[index as usize].0, data };
        let through_index = if rng.u8(..4) == 0 { rng.u64(0..=index) } else { index };
        let next_offset = self.log().next_offset();
        let trim_before_offset = (rng.u8(..4) == 0).then(|| rng.i64(0..=next_offset));
        let compact = (rng.u8(..4) > 0).then(|| Compaction {
            keep_tombstones_from_offset: rng.i64(0..=2 * next_offset),
            map_bytes: [0, 200, 1 << 20, 1 << 20][rng.usize(..4)],
            ..compaction(self.now)
        });

        let mut range = self.log().reader().segments();
        range.retain(|segment| segment.sealed && segment.last_index <= through_index);
        let expired =
            |segment: &&SegmentInfo| trim_before_offset.is_some_and(|offset| segment.next_offset <= offset);
        let compacted = range.last().filter(|segment| !expired(segment)).zip(compact.as_ref());
        self.plan = Some(CleanPlan {
            checkpoint: checkpoint.clone(),
            trim_through: range.iter().rfind(expired).map(|segment| segment.last_index),
            compact: compacted.map(|(last, how)| (last.last_index, how.now, how.keep_tombstones_from_offset)),
        });
        let policy = CleanPolicy { through_index, trim_before_offset, compact };
        self.clean = Job::Begun(self.log().begin_clean(checkpoint, policy));
    }

    /// Replaces the log by an earlier copy of itself.
    fn step_snapshot(&mut self, rng: &mut Rng) -> Result<(), StorageError> {
        match std::mem::replace(&mut self.snapshot, Job::Idle) {
            Job::Idle => {
                let mut copy = self.model.clone();
                let index = rng.u64(self.hard.commit..=copy.last_index());
                copy.keep_through(index);
                copy.checkpoint =
                    Checkpoint { index, term: copy.history[index as usize].0, data: "copy".into() };
                self.snapshot = Job::Begun((self.log().snapshot(index), copy));
            }
            Job::Begun((mut source, copy)) => {
                let mut sink = SnapshotSink::create(self.fs.clone(), &self.dir)?;
                while let Some(chunk) = source.next_chunk(rng.usize(..3000))? {
                    sink.write(chunk)?;
                }
                self.snapshot = Job::Ran((sink.finish(copy.checkpoint.clone())?, copy));
            }
            Job::Ran((staged, copy)) if copy.last_index() >= self.hard.commit => {
                self.attempted.push((copy.clone(), copy.last_index()));
                self.log().install(staged)?;
                self.set_commit(copy.last_index());
                (self.durable, self.covered.0, self.plan, self.model) = (copy.last_index(), 0, None, copy);
            }
            Job::Ran(_) => {}
        }
        Ok(())
    }

    /// A clean that has run is on the disk before the log shows it.
    fn on_disk(&self, model: &Model) -> Model {
        match (&self.clean, &self.plan) {
            (Job::Ran(_), Some(plan)) => plan.stages(model)[1].clone(),
            _ => model.clone(),
        }
    }

    pub fn recover(&mut self, lose_power: bool) {
        let mut allowed = std::mem::take(&mut self.attempted);
        allowed.push((self.on_disk(&self.model), self.durable));
        // A dead process tidies nothing away.
        self.sim.iter().for_each(|sim| sim.crash_after(0));
        (self.log, self.sync, self.clean, self.plan, self.snapshot) =
            (None, Job::Idle, Job::Idle, None, Job::Idle);
        self.sim.iter().for_each(|sim| if lose_power { sim.power_loss() } else { sim.restart() });
        // Recovery must itself survive a crash.
        if let Some(sim) = self.sim.as_ref().filter(|sim| sim.io_count() % 2 == 0) {
            sim.crash_after(sim.random_id() % 12);
            drop(Log::open(self.fs.clone(), &self.dir, self.config));
            if lose_power { sim.power_loss() } else { sim.restart() }
        }

        let (log, recovered) = Log::open(self.fs.clone(), &self.dir, self.config).unwrap();
        let mut differences = Vec::new();
        let matching = allowed.into_iter().find_map(|(mut model, durable)| {
            model.keep_through(log.last_index().max(durable));
            let outcome = match model.checkpoint == recovered.checkpoint {
                true => model.compare(&log),
                false => Err(format!("found {:?}, wanted {:?}", recovered.checkpoint, model.checkpoint)),
            };
            outcome.map(|()| model).map_err(|difference| differences.push(difference)).ok()
        });
        self.model = matching.unwrap_or_else(|| panic!("recovered a state that never was: {differences:#?}"));

        let hard = recovered.hard_state;
        let raised =
            hard.vote == 0 && hard.term > self.votes[0].0 && Some(hard.term) == log.term(log.last_index());
        assert!(
            raised || self.votes.contains(&(hard.term, hard.vote)),
            "{hard:?} is not in {:?}",
            self.votes
        );
        assert!((recovered.checkpoint.index..=log.last_index()).contains(&hard.commit));
        assert!(hard.commit <= self.hard.commit.max(recovered.checkpoint.index));
        assert_eq!(files(&*self.fs, &self.dir, ".log").len(), log.reader().segments().len());
        (self.hard, self.votes, self.durable) = (hard, vec![(hard.term, hard.vote)], log.last_index());
        self.log = Some(log);
    }
}
