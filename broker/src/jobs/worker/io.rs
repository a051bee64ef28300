//! What a worker sees of its node, what it asks of it, and what it gets back.

use std::sync::Arc;

use logmill_proto::v1::Error;

use super::{Cursor, GlobalTable, LocalLog, Read};
use crate::{
    cluster::JobFailure,
    ids::{PartitionId, TopicId},
    jobs::store::{Checkpoint, DiskError},
    replica::{Appended, Proposal, TaskCommit},
};

/// What a worker can look at without waiting.
pub trait Surroundings {
    /// This node's replica of an input, if it has one that can be read.
    fn log(&self, partition: PartitionId) -> Option<&LocalLog>;
    /// This node's copy of a global table.
    fn global(&self, topic: TopicId) -> Option<&Arc<GlobalTable>>;
    /// Whether a topic existed once and does not now.
    fn is_deleted(&self, topic: TopicId) -> bool;
}

/// The time, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since the Unix epoch. It may jump.
    pub wall: i64,
    /// Since any instant. It never goes back.
    pub steady: i64,
}

/// When a worker wants its next step, if nothing happens before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    /// At once.
    Now,
    /// At this [steady](Now::steady) time.
    At(i64),
    /// Only after an answer, or a change in its assignment, its changelog, an input or a global table.
    Event,
}

impl Next {
    /// Brings it forward to `other`, if that is sooner.
    pub(super) fn by(&mut self, other: Self) {
        *self = other.min(*self);
    }

    /// Whether a time has come. If not, the next step is no later than that.
    pub(super) fn is_due(&mut self, time: i64, now: Now) -> bool {
        if now.steady < time {
            self.by(Self::At(time));
        }
        now.steady >= time
    }
}

/// Ties an answer to its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// Answers to a leadership or a task that has ended are ignored.
    pub(super) owner: u64,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Commit,
    Deliver { to: PartitionId, through: u64 },
    Trim,
    Read { input: usize },
    Ends,
}

/// A job for the driver. Each but `Fail` must get exactly one [`Answer`], if only an error.
pub enum Request {
    /// Propose this to the worker's own replica, never to another. Answer with `Proposed`.
    Commit(Ticket, TaskCommit),
    /// Propose this at the partition's leader. Answer with `Proposed`.
    Propose(Ticket, PartitionId, Proposal),
    /// Read this at the partition's leader, waiting a while if there is nothing. Answer with `Read`.
    Read(Ticket, PartitionId, Cursor),
    /// Ask each partition's leader for its [end](LocalLog::end). Answer with `Ends`.
    Ends(Ticket, Vec<PartitionId>),
    /// Run this. Answer with `Checkpointed`.
    Checkpoint(Checkpoint),
    /// Mark the job as failed, unless it has gone on to another run than this.
    Fail(u64, JobFailure),
}

/// The outcome of a [`Request`].
pub enum Answer {
    /// Where a proposal went.
    Proposed(Ticket, Result<Appended, Error>),
    /// What was read.
    Read(Ticket, Result<Read, Error>),
    /// The ends, in the order asked.
    Ends(Ticket, Result<Vec<Cursor>, Error>),
    /// Whether the checkpoint was written.
    Checkpointed(Result<(), DiskError>),
}

/// How long to wait after a request has failed, in milliseconds. Drivers that can tell when a leader has
/// changed wait for that before they answer.
pub(super) const RETRY_AFTER: i64 = 20;

/// What the parts of a worker share during one step.
pub(super) struct Step<'a> {
    pub now: Now,
    pub node: &'a dyn Surroundings,
    pub requests: &'a mut Vec<Request>,
    pub next: Next,
}

impl Step<'_> {
    pub fn is_due(&mut self, time: i64) -> bool {
        self.next.is_due(time, self.now)
    }
}
