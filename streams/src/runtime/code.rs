//! The boundary between a task and the code of its stage. Only bytes and numbers cross it, a batch at a
//! time, so that the code can live in a sandbox.
//!
//! Inputs, outputs and stores are named by their place in the [`StagePlan`](super::StagePlan), and global
//! tables by theirs in the [`Plan`].

use bytes::Bytes;
use logmill_record::Headers;

use super::{PartitionCounts, Plan, PlanError, StageId, StoreError, Visit};

/// The version of [`StageCode`] and [`Host`].
pub const STAGE_CODE_VERSION: u32 = 1;

/// A job's code: a [`Topology`](crate::Topology), or something that wraps one.
pub trait JobCode: Send + Sync {
    /// The topics that it reads, global tables included.
    fn source_topics(&self) -> Vec<String>;

    /// Plans it as the job `job`. `partitions` must hold every source topic.
    ///
    /// For an update, pass the result through [`Plan::update_to`].
    fn plan(&self, job: &str, partitions: &PartitionCounts) -> Result<Plan, PlanError>;

    /// Makes the code for one task of a stage. Refuses a plan that this code would not have made.
    fn stage(&self, plan: &Plan, stage: StageId) -> Result<Box<dyn StageCode>, PlanError>;
}

/// How far event time has come on an input or output: every later record has at least this stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// Milliseconds since the Unix epoch, or `i64::MIN` before the first record.
    pub time: i64,
    /// Whether the sources behind it are silent, so that it should not hold others back.
    pub idle: bool,
}

impl Clock {
    /// A clock before the first record.
    pub const START: Self = Self { time: i64::MIN, idle: false };
}

/// A record for [`StageCode`].
#[derive(Clone, Copy, Debug)]
pub struct InputRecord<'a> {
    /// Its place in the partition.
    pub offset: i64,
    /// Its event time.
    pub timestamp: i64,
    /// The clock of its source partition when it was first read, by which it is judged late.
    pub stamp: i64,
    /// The input's clock once this record is reached.
    pub clock: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
}

/// A record for [`Host::emit`].
#[derive(Clone, Copy, Debug)]
pub struct OutputRecord<'a> {
    /// Its event time.
    pub timestamp: i64,
    /// Its stamp.
    pub stamp: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
    /// The bytes that choose its partition. With `None`, it keeps the task's partition number, modulo the
    /// topic's count.
    pub partition_by: Option<&'a [u8]>,
    /// Whether it keeps the task's partition number anyway, if the topic has one partition for each task.
    pub keep_partition: bool,
}

/// What a timestamp extractor made of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventTime {
    /// Its event time.
    At(i64),
    /// It has none of its own, as a tombstone, and takes the partition's clock.
    Current,
    /// It is a bad record, for this reason.
    Bad(String),
}

/// What stage code could not process.
#[derive(Clone, Copy, Debug)]
pub enum Rejected<'a> {
    /// The record at this place in those given to the running [`StageCode::process`].
    Input(usize),
    /// Something that an operator sent on by itself, such as a closed window.
    Row {
        /// The operator's name.
        operator: &'a str,
        /// Its event time.
        timestamp: i64,
        /// Its key.
        key: Option<&'a [u8]>,
        /// Its value.
        value: Option<&'a [u8]>,
    },
}

/// What stage code has left to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// Whether it yielded, and wants [`advance_clock`](StageCode::advance_clock) again at once.
    pub busy: bool,
    /// About how many bytes a [`flush`](StageCode::flush) would write. 0 only if it would write nothing.
    pub unflushed_bytes: usize,
    /// The wall-clock time at which it next has work, without any input.
    pub wake_at: Option<i64>,
}

/// An error that ends the task, whatever the error policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StageError(Box<str>);

impl StageError {
    /// An error with this message.
    pub fn new(message: impl ToString) -> Self {
        Self(message.to_string().into())
    }
}

impl From<StoreError> for StageError {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}

/// Why [`Host::emit`] did not take a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EmitError {
    /// The destination would refuse it, for this reason. Stage code passes that to [`Host::reject`].
    Refused(String),
    /// The task must end.
    Fatal(StageError),
}

/// What stage code can do. After an `Err` that holds a [`StageError`], it must return that error.
pub trait Host {
    /// The wall clock, in milliseconds since the Unix epoch. It stands still during a call.
    fn now(&self) -> i64;

    /// What an output takes. [`emit`](Self::emit) refuses no record within these limits.
    fn limits(&self, output: usize) -> Option<super::Destination>;

    /// The value of a key in a store.
    fn get(&mut self, store: usize, key: &[u8]) -> Result<Option<Bytes>, StageError>;

    /// The value of a key in a global table.
    fn get_global(&mut self, table: usize, key: &[u8]) -> Result<Option<Bytes>, StageError>;

    /// Visits the rows of a store from `from` on and before `to`.
    fn range(
        &mut self,
        store: usize,
        from: &[u8],
        to: Option<&[u8]>,
        visit: Visit<'_>,
    ) -> Result<(), StageError>;

    /// Sets the value of a key, which has at most [`MAX_KEY_BYTES`](super::MAX_KEY_BYTES).
    fn put(&mut self, store: usize, key: &[u8], value: &[u8]) -> Result<(), StageError>;

    /// Removes a key.
    fn delete(&mut self, store: usize, key: &[u8]) -> Result<(), StageError>;

    /// Writes a record to an output.
    fn emit(&mut self, output: usize, record: &OutputRecord<'_>) -> Result<(), EmitError>;

    /// Says how far an output's clock has come. Everything before it must have been emitted.
    fn set_clock(&mut self, output: usize, clock: Clock) -> Result<(), StageError>;

    /// Applies the job's error policy to something that could not be processed.
    fn reject(&mut self, what: Rejected<'_>, reason: &str) -> Result<(), StageError>;

    /// Counts records that came after their window had closed.
    fn count_late(&mut self, records: u64);
}

/// The operators of one stage, for one task. It stays on the thread that made it.
pub trait StageCode {
    /// Comes first, with what [`save`](Self::save) gave at the last commit, or nothing. The code should keep
    /// no more than about `cache_bytes` of its stores in memory.
    fn open(
        &mut self,
        host: &mut dyn Host,
        partition: u32,
        cache_bytes: usize,
        saved: &[u8],
    ) -> Result<(), StageError>;

    /// The event time of each record, on an input that [extracts time](super::InputPlan::extracts_time).
    /// The same records then come to [`process`](Self::process), without the bad ones.
    fn event_times(
        &mut self,
        input: usize,
        records: &[InputRecord<'_>],
    ) -> Result<Vec<EventTime>, StageError>;

    /// Processes records of one input, and says how many. It yields by stopping short, even at none.
    fn process(
        &mut self,
        host: &mut dyn Host,
        input: usize,
        records: &[InputRecord<'_>],
    ) -> Result<usize, StageError>;

    /// Does a bounded part of the work that the clocks of the inputs, and the wall clock, have made due.
    fn advance_clock(&mut self, host: &mut dyn Host, clocks: &[Clock]) -> Result<Outlook, StageError>;

    /// Writes out what it holds only in memory. It yields by leaving `unflushed_bytes`, and is called again.
    fn flush(&mut self, host: &mut dyn Host) -> Result<Outlook, StageError>;

    /// A few bytes to keep with the commit: the clocks of its operators.
    fn save(&mut self) -> Result<Vec<u8>, StageError>;

    /// Comes last when a task is stopped in good order.
    fn close(&mut self);
}
