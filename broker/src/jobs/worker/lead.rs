//! What a worker does while its replica leads: run the task, commit, deliver and trim.
//!
//! One commit is in flight at a time, from its proposal until the store has applied it, so a commit that is
//! refused can never be followed by one that builds on it. The task goes on meanwhile.

use logmill_proto::v1::Error;
use logmill_streams::runtime::JobCode;

use super::{
    Assignment, Cursor, LocalLog, Mode, Summary, TaskSpec,
    formats::write_outbox,
    host::{Ending, Host, Sealed},
    io::{Next, Now, Purpose, Request, Step, Ticket},
    outbox::Outbox,
};
use crate::{
    cluster::JobFailure,
    ids::PartitionId,
    jobs::store::Store,
    planted::{self, Bug},
    replica::{Appended, Delivery, Proposal, TaskCommit},
};

/// How long after a delivery an idle task commits just to say so, in milliseconds. Compaction waits for that.
const MARK_DELAY: i64 = 50;
const TRIM_INTERVAL: i64 = 1000;
/// A task with no backlog gathers input until its last outputs are delivered, so that a busy cluster gets fewer and
/// larger commits. It waits only this long after its last commit, or one dead destination would hold up the others.
pub const LONGEST_GATHERING: i64 = 50;

pub struct Lead {
    pub owner: u64,
    pub term: u64,
    pub host: Option<Host>,
    pub outbox: Outbox,
    /// The last commit, and its index.
    summary: Summary,
    committed_index: u64,
    /// The rank of this node's orders, which each commit records.
    pub orders: u64,
    /// An index at or after the last committed output, and how far delivery is recorded in the changelog.
    output_index: u64,
    recorded_delivery: u64,
    mark_at: Option<i64>,
    flight: Option<Flight>,
    gather_until: i64,
    /// The commit whose positions the repartition topics were last trimmed to.
    trimmed_index: u64,
    trim_at: i64,
    pub failure: Option<HeldFailure>,
}

/// A task's failure, which counts only once a later commit has shown that this replica still led. A deposed leader
/// finds input gone that its successor has read, and so released to trimming and compaction.
pub struct HeldFailure {
    pub run: u64,
    pub cause: JobFailure,
    pub has_later_commit: bool,
}

enum Flight {
    Proposed {
        summary: Summary,
        outputs: Vec<(PartitionId, Delivery)>,
    },
    /// The store has yet to apply it.
    Committed,
}

/// Waits for a task to process what its inputs held at some time, and deliver the results.
#[derive(Debug)]
pub struct Barrier {
    ends: Vec<Cursor>,
    /// The commit that covers them, once there is one.
    covered_at: Option<u64>,
}

impl Barrier {
    /// A barrier at these ends of the task's inputs, in the plan's order.
    pub fn new(ends: Vec<Cursor>) -> Self {
        Self { ends, covered_at: None }
    }
}

impl Lead {
    /// Takes over from the last commit. The replica must lead, and so have applied everything before.
    pub fn new(owner: u64, term: u64, changelog: &LocalLog) -> Result<Self, Error> {
        let last = changelog.state.read().last_commit.clone();
        let summary = last.as_ref().map(|last| Summary::read(last.summary.clone())).transpose()?;
        let last = last.unwrap_or_default();
        Ok(Self {
            owner,
            term,
            host: None,
            summary: summary.unwrap_or_default(),
            committed_index: last.index,
            orders: 0,
            output_index: last.last_outbox_index,
            recorded_delivery: last.delivered_through,
            mark_at: None,
            flight: None,
            gather_until: i64::MIN,
            trimmed_index: 0,
            trim_at: i64::MIN,
            failure: None,
            outbox: Outbox::new(last),
        })
    }

    /// Whether a task can start, or a commit be proposed: the last commit is settled and in the store.
    pub fn catch_up(&mut self, applied_index: u64) -> bool {
        if applied_index < self.committed_index {
            return false;
        }
        if self.flight.take_if(|flight| matches!(flight, Flight::Committed)).is_some()
            && let Some(host) = &mut self.host
        {
            host.release();
        }
        self.flight.is_none()
    }

    /// Whether another node has committed under orders that have yet to reach this one. A task would then
    /// run replaced code, or write to topics that are gone.
    pub fn has_old_orders(&self) -> bool {
        self.orders < self.summary.orders && !planted::is_on(Bug::RunOldOrders)
    }

    pub fn recorded_orders(&self) -> u64 {
        self.summary.orders
    }

    pub fn start_task(
        &mut self,
        owner: u64,
        assignment: &Assignment,
        code: &dyn JobCode,
        store: &mut Store,
        now: Now,
    ) -> Result<(), Ending> {
        self.host = Some(Host::start(owner, assignment, code, &self.summary, store, now)?);
        Ok(())
    }

    /// Lets the task take a step, and commits if that is due.
    pub fn run_task(&mut self, step: &mut Step<'_>, store: &mut Store) -> Result<(), Ending> {
        let Some(host) = self.host.as_mut().filter(|_| !self.outbox.is_full()) else { return Ok(()) };
        host.run(step, store)?;
        let is_wanted =
            self.flight.is_none() && host.feed.has_started() && host.wants_commit(&self.summary, step.now);
        if is_wanted && (host.has_backlog() || self.outbox.is_empty() || step.is_due(self.gather_until)) {
            self.gather_until = step.now.steady + LONGEST_GATHERING;
            let sealed = host.seal(step, store, &self.summary)?;
            self.propose(step, sealed);
        }
        Ok(())
    }

    /// Sends outputs, records how far they are delivered and that the task rests, confirms a failure, and trims
    /// what is consumed.
    pub fn tidy(&mut self, step: &mut Step<'_>, assignment: &Assignment) {
        let spec = &assignment.task;
        self.outbox.send(step, self.owner, spec.sender());
        let unrecorded = self.recorded_delivery < self.output_index
            && self.outbox.delivered_through() >= self.output_index;
        if self.flight.is_none()
            && (self.failure.is_some()
                || self.must_record_rest(assignment)
                || unrecorded && step.is_due(*self.mark_at.get_or_insert(step.now.steady + MARK_DELAY)))
        {
            self.propose(
                step,
                Sealed { changes: Vec::new(), outputs: Vec::new(), summary: self.summary.clone() },
            );
        }

        let inputs = spec.inputs.iter().zip(&spec.stage().inputs);
        let mut repartitions =
            inputs.filter(|(_, plan)| plan.kind.is_internal()).map(|(input, _)| input.0).peekable();
        if self.trimmed_index < self.committed_index
            && repartitions.peek().is_some()
            && step.is_due(self.trim_at)
        {
            (self.trimmed_index, self.trim_at) = (self.committed_index, step.now.steady + TRIM_INTERVAL);
            for partition in repartitions {
                // The last record stays, and with it the unread notes that may follow at the next offset.
                let before_offset = self.summary.position(partition).unwrap_or(0) - 1;
                let ticket = Ticket { owner: self.owner, purpose: Purpose::Trim };
                let trim = Request::Propose(ticket, partition, Proposal::Trim { before_offset });
                step.requests.extend((before_offset > 0).then_some(trim));
            }
        }
    }

    /// Until the changelog says that the task drains or stops, the next leader might run it.
    fn must_record_rest(&self, assignment: &Assignment) -> bool {
        assignment.mode != Mode::Run && self.summary.orders < assignment.rank()
    }

    fn propose(&mut self, step: &mut Step<'_>, Sealed { changes, mut outputs, mut summary }: Sealed) {
        summary.orders = summary.orders.max(self.orders);
        self.failure.iter_mut().for_each(|failure| failure.has_later_commit = true);
        (self.recorded_delivery, self.mark_at) = (self.outbox.delivered_through(), None);
        let commit = TaskCommit {
            term: self.term,
            changes,
            outbox: write_outbox(&outputs),
            summary: summary.write(),
            delivered_through: self.recorded_delivery,
        };
        step.requests.push(Request::Commit(Ticket { owner: self.owner, purpose: Purpose::Commit }, commit));
        step.next.by(Next::Now);
        if planted::is_on(Bug::DeliverBeforeCommit) {
            self.outbox.push(std::mem::take(&mut outputs), self.committed_index);
        }
        self.flight = Some(Flight::Proposed { summary, outputs });
    }

    pub fn handle_committed(&mut self, Appended { index, .. }: Appended) {
        if let Some(Flight::Proposed { summary, outputs }) = self.flight.replace(Flight::Committed) {
            if !outputs.is_empty() {
                self.output_index = index;
            }
            self.outbox.push(outputs, index);
            (self.summary, self.committed_index) = (summary, index);
        }
    }

    /// A number that changes whenever a commit moves a position.
    pub fn progress(&self) -> u64 {
        self.summary.positions.iter().fold(0, |sum, mark| sum.wrapping_add_signed(mark.value))
    }

    pub fn handle_trim_failed(&mut self) {
        self.trimmed_index = 0;
    }

    /// Whether the task has passed a barrier. A task that is to stop passes any, once it has stopped.
    pub fn has_passed(&self, barrier: &mut Barrier, assignment: &Assignment) -> bool {
        let (spec, mode) = (&assignment.task, assignment.mode);
        let is_quiet = !matches!(self.flight, Some(Flight::Proposed { .. }));
        let covered = match &self.host {
            _ if self.must_record_rest(assignment) => false,
            None => mode == Mode::Stop && is_quiet,
            Some(host) if mode == Mode::Stop || host.spec != *spec => false,
            Some(host) => {
                is_quiet && host.has_settled(&barrier.ends, mode)
                    || mode == Mode::Run && self.is_past(barrier, spec)
            }
        };
        if covered {
            barrier.covered_at.get_or_insert(self.output_index);
        }
        barrier.covered_at.is_some_and(|index| self.outbox.delivered_through() >= index)
    }

    /// A task with input that keeps coming never settles, but its commits pass the barrier.
    fn is_past(&self, barrier: &Barrier, spec: &TaskSpec) -> bool {
        let ahead = spec.inputs.iter().zip(&barrier.ends).map(|((partition, _), end)| {
            self.summary.position(*partition).map_or(-1, |position| position - end.offset)
        });
        self.summary.run == spec.run && ahead.clone().all(|by| by >= 0) && ahead.clone().any(|by| by > 0)
    }
}
