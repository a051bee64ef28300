//! What goes in and out of a task.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use logmill_record::Batch;
use serde::{Deserialize, Serialize};

use crate::runtime::{ErrorPolicy, Plan, PlanError, StageError, StageId, StoreError};

/// Everything that a [`Task`](super::Task) starts from. Make it with [`new`](Self::new), then set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskSetup {
    /// The job's plan.
    pub plan: Arc<Plan>,
    /// The task's stage.
    pub stage: StageId,
    /// The task's partition.
    pub partition: u32,
    /// Each of the stage's outputs by topic, and the dead-letter topic if the policy needs it.
    pub destinations: BTreeMap<String, Destination>,
    /// The [`Commit::progress`] of the last commit, which may be from before an update. Without it the
    /// task starts afresh, clocks included: that is how a job is reset.
    pub progress: Option<Bytes>,
    /// For each input, where to start if `progress` does not know it. A missing one is 0.
    pub start_offsets: Vec<i64>,
    /// What to do with bad records.
    pub on_error: ErrorPolicy,
    /// Bad records and stray keys to skip, although they would fail the job.
    pub skip: Vec<Culprit>,
    /// About how much memory the operators' caches may take. By default 16 MiB.
    pub cache_bytes: usize,
    /// The size at which [`run`](super::Task::run) asks for a commit. By default 4 MiB.
    pub commit_bytes: usize,
    /// The least time between two notes that only move a clock, in milliseconds. By default 100.
    pub note_interval: i64,
}

impl TaskSetup {
    /// A task that starts at offset 0 and fails on a bad record.
    pub fn new(plan: Arc<Plan>, stage: StageId, partition: u32) -> Self {
        Self {
            plan,
            stage,
            partition,
            destinations: BTreeMap::new(),
            progress: None,
            start_offsets: Vec::new(),
            on_error: ErrorPolicy::Fail,
            skip: Vec::new(),
            cache_bytes: 16 << 20,
            commit_bytes: 4 << 20,
            note_interval: 100,
        }
    }
}

/// A topic that a task writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// How many partitions it has.
    pub partitions: u32,
    /// The largest batch that it takes. Tasks write uncompressed batches.
    pub max_batch_bytes: usize,
    /// Whether it refuses null keys, as a compacted topic does.
    pub keys_required: bool,
}

/// The task that wrote a batch or note.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sender {
    /// Its job's id. On a repartition topic this is ignored.
    pub job: u64,
    /// Its stage.
    pub stage: StageId,
    /// Its partition.
    pub partition: u32,
}

/// One entry of an input partition.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// The task that wrote it, or `None` for a producer.
    pub sender: Option<Sender>,
    /// The [`Output::note`] that came with it, or nothing.
    pub note: Bytes,
    /// Its records, with their offsets in the partition. Those that the task has passed are skipped.
    pub batch: Option<Batch>,
}

/// The result of one read of an input partition.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// What was read, in log order and without aborted batches. It may be nothing. A task's first read
    /// must include the notes without a batch that lie just before the offset it wants.
    pub chunks: Vec<Chunk>,
    /// Where the next read starts.
    pub next_offset: i64,
    /// The offset after the last record that can be read from the partition's leader.
    pub end_offset: i64,
}

/// What a task wants after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    /// Another step.
    Busy,
    /// A commit, before the next step.
    CommitDue,
    /// More input, or its [deadline](super::Task::deadline). Commit soon if it has changes.
    Waiting,
}

/// What the host must make durable, in one step with the store's writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// Positions, clocks and counters, for [`TaskSetup::progress`] and [`TaskStatus::read`].
    pub progress: Bytes,
    /// What to deliver once the commit is durable.
    pub outputs: Vec<Output>,
}

/// One entry for one partition.
#[derive(Clone, Debug)]
pub struct Output {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: u32,
    /// The records, within the destination's limits. Never empty.
    pub batch: Option<Batch>,
    /// Stamps and clocks, at most 17 KiB and mostly a few bytes, for the tasks that read the partition.
    pub note: Bytes,
}

/// How a task is doing. The counters cover the life of the job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its inputs, in the order of the plan under which it ran.
    pub inputs: Vec<InputStatus>,
    /// The records that it has read.
    pub processed: u64,
    /// The records that came after their window had closed, once for each such window.
    pub late: u64,
    /// The records that it skipped or sent to the dead-letter topic.
    pub bad: u64,
    /// The keys that it saw in the wrong partition. If any task has some, a lookup must ask every task.
    pub stray_keys: u64,
    /// The latest bad record or warning.
    pub last_error: Option<String>,
}

/// A task's place in one input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputStatus {
    /// The topic.
    pub topic: String,
    /// The first offset that is not processed yet.
    pub position: i64,
    /// The input's clock, once it has one.
    pub clock: Option<i64>,
    /// Whether all its senders are silent.
    pub idle: bool,
}

/// What a task could not process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Culprit {
    /// An input record.
    Record {
        /// Its topic.
        topic: String,
        /// Its partition.
        partition: u32,
        /// Its offset.
        offset: i64,
    },
    /// Something that an operator sent on by itself, such as an aggregate or a closed window.
    Row {
        /// The operator's name.
        operator: String,
        /// The start of its key, with anything but printable ASCII escaped.
        key: String,
    },
}

impl fmt::Display for Culprit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record { topic, partition, offset } => {
                write!(formatter, "the record at topic {topic}, partition {partition}, offset {offset}")
            }
            Self::Row { operator, key } => write!(formatter, "the result of {operator} for key \"{key}\""),
        }
    }
}

/// Why a task ended. All but [`Store`](Self::Store) would happen again on any node, and so fail the job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// A bad record under [`ErrorPolicy::Fail`], or a stray key in a join.
    #[error("cannot process {culprit}: {reason}")]
    BadRecord {
        /// What to put in [`TaskSetup::skip`] in order to go past it.
        culprit: Culprit,
        /// What is wrong with it.
        reason: String,
    },
    /// The host's store failed.
    #[error("the task's store failed: {0}")]
    Store(#[from] StoreError),
    /// The stage's code failed.
    #[error(transparent)]
    Stage(#[from] StageError),
    /// The setup does not fit the plan.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The progress, a note or a batch is damaged, or from a newer version.
    #[error("cannot read {0}: it is damaged or was written by a newer version")]
    Unreadable(String),
}
