//! Everything that can be appended to a partition.

use bytes::Bytes;
use logmill_record::Batch;

use crate::ids::JobId;

/// A request to the leader. It is answered once all that it appended, or repeats, is committed.
#[derive(Clone, Debug)]
pub enum Proposal {
    /// A client's batch, already validated.
    Produce {
        /// The records. With a producer id they are checked for repeats and order.
        batch: Batch,
        /// Kafka's rule, by which a producer that the partition does not know may start at any sequence.
        any_first_sequence: bool,
        /// For a batch that opens a transaction here: an applied index read *before* the coordinator
        /// confirmed that the transaction is open and includes this partition. The batch is refused if
        /// one of this producer's markers came later, since nobody would end that transaction.
        transaction_checked_at: Option<u64>,
    },
    /// A batch from a coordinator or the controller.
    Append {
        /// The records.
        batch: Batch,
        /// Refuse it, as `NotLeader`, in any other term.
        term: Option<u64>,
        /// Refuse it, as `OutOfOrderSequence`, unless it would get this offset.
        offset: Option<i64>,
    },
    /// The end of a transaction.
    Marker(Marker),
    /// Committed outputs of a task. Repeats are dropped, and a gap is refused as `OutOfOrderSequence`.
    Deliver {
        /// The task that they come from.
        sender: Sender,
        /// In order of sequence.
        deliveries: Vec<Delivery>,
    },
    /// A task's atomic commit to its changelog.
    Commit(TaskCommit),
    /// Moves the start of the log forward.
    Trim {
        /// The first offset to keep.
        before_offset: i64,
    },
    /// Drops the delivery marks of a job that was deleted.
    ForgetJob(JobId),
}

/// Commits or aborts a producer's transaction in one partition.
#[derive(Clone, Copy, Debug)]
pub struct Marker {
    /// The producer.
    pub producer_id: i64,
    /// Its epoch. Batches of lower ones are refused from now on.
    pub producer_epoch: i16,
    /// Commit, rather than abort.
    pub commit: bool,
    /// Written into the marker for Kafka's tools.
    pub coordinator_epoch: i32,
    /// Positive, and higher for each of a producer's transactions, so a late repeat cannot end the next one.
    pub serial: u64,
}

/// A task, as its destinations know it. Each has its own run of sequence numbers in each destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sender {
    /// The task's job.
    pub job: JobId,
    /// The job's reset epoch.
    pub epoch: u32,
    /// The task's stage.
    pub stage: u32,
    /// The task's partition.
    pub partition: u32,
}

/// One item of a task's outbox.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// Counted from 1.
    pub sequence: u64,
    /// For tasks that read the destination. Consumers never see it.
    pub note: Bytes,
    /// The records, if there are any.
    pub batch: Option<Batch>,
}

/// What a task commits. Its entries are appended in the order of the fields, and the last closes the run.
#[derive(Clone, Debug)]
pub struct TaskCommit {
    /// The term that the task started in. The commit is refused, as `NotLeader`, in any other.
    pub term: u64,
    /// State changes, as keyed records.
    pub changes: Vec<Batch>,
    /// Outputs, opaque here.
    pub outbox: Vec<Bytes>,
    /// Positions and sequences, opaque here. The partition's state keeps the latest.
    pub summary: Bytes,
    /// Every outbox entry up to this index has been delivered, so compaction may drop it.
    pub delivered_through: u64,
}

/// Where a proposal went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Appended {
    /// The index of its last entry. For a repeat or a confirmation, an index that covers it.
    pub index: u64,
    /// The offset of its first record. For a producer's repeat, the original's; for a trim, the start offset.
    pub base_offset: i64,
}
