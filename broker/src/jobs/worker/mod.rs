//! A worker: everything that jobs do on one replica of one changelog partition, as a state machine without
//! threads, sockets or a clock. The node and the simulator drive this same code.
//!
//! On every replica it keeps a store up to date with the changelog. On the leader it also runs the task,
//! commits for it and delivers its outputs. The driver calls [`Worker::step`] when that says so, after each
//! [answer](Worker::handle), and when the changelog, a local input or a global table has moved, and then
//! carries out the [requests](Worker::take_requests).
//!
//! | File         | Job                                                      |
//! |--------------|----------------------------------------------------------|
//! | `standby`    | A store that follows a log; `global` has global tables   |
//! | `lead`       | One term of leadership: commits, marks and trimming      |
//! | `host`       | One life of a task; `access` is its view of the store    |
//! | `feed`       | Its input, in the right order; `log` reads a replica     |
//! | `outbox`     | Delivery                                                 |
//! | `formats`    | What goes into the changelog                             |

mod access;
mod assignment;
mod clock;
mod feed;
mod formats;
mod global;
mod host;
mod io;
mod lead;
mod log;
mod outbox;
mod standby;
#[cfg(test)]
mod tests;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_streams::runtime::JobCode;

pub use self::{
    assignment::{Assignment, Mode, TaskSpec},
    formats::{Summary, read_change_key, read_outbox},
    global::{GLOBAL_ROWS, GlobalTable},
    io::{Answer, Next, Now, Request, Surroundings, Ticket},
    lead::Barrier,
    log::{Cursor, LocalLog, Read, damaged},
    standby::{MAX_DECOMPRESSED_BYTES, Standby},
};
use self::{
    host::Ending,
    io::{Purpose, Step},
    lead::{HeldFailure, Lead},
};
use super::store::{Budget, Disk};
use crate::{cluster::JobFailure, replica::View};

/// How long to wait after a disk, or a commit, has failed, in milliseconds.
const RECOVERY_PAUSE: i64 = 200;
const CHECKPOINT_PAUSE: i64 = 5000;
/// A store counts as current from when it is this few changes behind, until it is ten times as many.
const CURRENT_WITHIN: i64 = 200_000;

/// A job's code on this node, or why the node does not have it.
pub type Code = Result<Arc<dyn JobCode>, String>;

/// The job runtime's part of one changelog replica. It is not `Send`, as stage code is not.
pub struct Worker {
    changelog: LocalLog,
    assignment: Assignment,
    code: Code,
    standby: Standby,
    is_current: bool,
    lead: Option<Lead>,
    /// A term in which a commit's fate is unknown, so that no task may start from the commit before.
    spent_term: u64,
    failed_run: u64,
    /// The rank of orders that were found in the changelog, and that this node had not heard.
    awaited_orders: u64,
    /// Numbers each leadership and each task.
    owners: u64,
    resume_at: i64,
    checkpoint_at: i64,
    trouble: Option<String>,
    requests: Vec<Request>,
}

impl Worker {
    /// A worker whose store is whatever `disk` holds.
    pub fn new(
        changelog: LocalLog,
        assignment: Assignment,
        code: Code,
        disk: Arc<dyn Disk>,
        budget: &Budget,
    ) -> Self {
        Self {
            changelog,
            assignment,
            code,
            standby: Standby::new(disk, budget),
            is_current: false,
            lead: None,
            spent_term: 0,
            failed_run: 0,
            awaited_orders: 0,
            owners: 0,
            resume_at: i64::MIN,
            checkpoint_at: i64::MIN,
            trouble: None,
            requests: Vec::new(),
        }
    }

    /// Follows a change to the job.
    pub fn assign(&mut self, assignment: Assignment, code: Code) {
        if let Some(lead) = &mut self.lead {
            let ends = assignment.mode == Mode::Stop || assignment.task != self.assignment.task;
            match lead.host.take_if(|_| ends) {
                // The task is gone either way, so a panic in its last words changes nothing.
                Some(host) => drop(catch_unwind(AssertUnwindSafe(|| host.close()))),
                None => lead.host.iter_mut().for_each(|host| host.follow(&assignment)),
            }
        }
        self.trouble.take_if(|_| assignment.task.run != self.assignment.task.run);
        (self.assignment, self.code) = (assignment, code);
    }

    /// Does a bounded amount of work. `view` is that of the changelog's replica.
    pub fn step(&mut self, now: Now, view: &View, node: &dyn Surroundings) -> Next {
        let mut requests = std::mem::take(&mut self.requests);
        let mut step = Step { now, node, requests: &mut requests, next: Next::Event };
        if !view.leading || self.lead.as_ref().is_some_and(|lead| lead.term != view.term) {
            self.lead = None;
        }
        if step.is_due(self.resume_at)
            && let Err(error) = self.follow_changelog(&mut step).and_then(|()| self.lead(&mut step, view))
        {
            self.lead.iter_mut().for_each(|lead| lead.host = None);
            self.pause(error.message, now);
            step.next.by(Next::At(self.resume_at));
        }
        let next = step.next;
        self.requests = requests;
        next
    }

    fn follow_changelog(&mut self, step: &mut Step<'_>) -> Result<(), Error> {
        if self.standby.store().is_none() {
            // A query can spoil the store between steps, and no task may go on over the emptied one.
            self.lead.iter_mut().for_each(|lead| lead.host = None);
        }
        let repaired = self.standby.repair();
        self.is_current &= repaired.is_ok();
        repaired.map_err(|error| {
            Error::new(ErrorCode::Storage, format!("cannot use the state store: {error}"))
        })?;
        let pinned = self.assignment.task.stage().stores.iter().filter(|store| store.in_memory);
        let pinned: Vec<_> = pinned.map(|store| store.id).collect();
        if let Some(Err(error)) = self.standby.store_mut().map(|store| store.pin(&pinned)) {
            self.standby.spoil(&error);
        }

        let (end, cursor) = (self.changelog.end(), self.standby.cursor());
        if cursor.index < end.index && self.standby.has_room() {
            self.standby.apply(&self.changelog.read(cursor)?, read_change_key)?;
            step.next.by(Next::Now);
        }
        let allowed = if self.is_current { 10 * CURRENT_WITHIN } else { CURRENT_WITHIN };
        // A replica that is still empty has yet to be sent the log.
        let is_close = end.index > 0 && end.offset - self.standby.cursor().offset <= allowed;
        self.is_current = is_close && self.standby.store().is_some();
        match self.standby.store_mut() {
            Some(store) if step.is_due(self.checkpoint_at) => {
                step.requests.extend(store.begin_checkpoint().map(Request::Checkpoint));
            }
            Some(_) => {}
            None => {
                self.lead.iter_mut().for_each(|lead| lead.host = None);
                step.next.by(Next::At(step.now.steady + RECOVERY_PAUSE));
            }
        }
        Ok(())
    }

    fn lead(&mut self, step: &mut Step<'_>, view: &View) -> Result<(), Error> {
        if !view.leading || view.term == self.spent_term {
            return Ok(());
        }
        let lead = match &mut self.lead {
            Some(lead) => lead,
            None => {
                self.owners += 1;
                self.lead.insert(Lead::new(self.owners, view.term, &self.changelog)?)
            }
        };
        if !lead.outbox.load(&self.changelog)? {
            step.next.by(Next::Now);
            return Ok(());
        }
        let is_caught_up = lead.catch_up(self.standby.cursor().index);
        let run = self.assignment.task.run;
        lead.orders = self.assignment.rank();
        let has_failed = self.failed_run == run || lead.failure.is_some();
        let is_wanted = self.assignment.mode != Mode::Stop && !has_failed && !lead.has_old_orders();
        let mut ending = None;
        if let Some(store) = self.standby.store_mut() {
            let work = || {
                if lead.host.is_none() && is_wanted && is_caught_up {
                    self.owners += 1;
                    let code =
                        self.code.as_ref().map_err(|why| Ending::Failed(JobFailure::new(why.clone())))?;
                    lead.start_task(self.owners, &self.assignment, &**code, store, step.now)?;
                }
                lead.run_task(step, store)
            };
            let panicked = |panic| Err(Ending::Failed(JobFailure::panic(panic)));
            ending = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked).err();
        }
        lead.tidy(step, &self.assignment);

        let Some(ending) = ending else {
            if lead.has_old_orders() {
                self.awaited_orders = lead.recorded_orders();
                self.report(
                    "the task waits until this node hears the controller's last change to the job".into(),
                );
            }
            return Ok(());
        };
        lead.host = None;
        match ending {
            Ending::Failed(cause) => {
                lead.failure = Some(HeldFailure { run, cause, has_later_commit: false });
                step.next.by(Next::Now);
                Ok(())
            }
            Ending::Spoiled(error) => {
                self.standby.spoil(&error);
                Err(Error::new(ErrorCode::Storage, format!("the state store is rebuilt, because {error}")))
            }
            Ending::Interrupted(why) => Err(Error::new(ErrorCode::Storage, why)),
        }
    }

    /// Takes the outcome of a request.
    pub fn handle(&mut self, answer: Answer, now: Now) {
        let host = self.lead.as_mut().and_then(|lead| lead.host.as_mut());
        match answer {
            Answer::Proposed(ticket, outcome) => self.handle_proposed(ticket, outcome, now),
            Answer::Read(ticket, read) => {
                if let Some(host) = host {
                    host.feed.handle_read(ticket, read, now);
                }
            }
            Answer::Ends(ticket, ends) => {
                if let Some(host) = host {
                    host.feed.handle_ends(ticket, ends, now);
                }
            }
            Answer::Checkpointed(outcome) => {
                self.standby.finish_checkpoint(outcome.is_ok());
                if let Err(error) = outcome {
                    self.report(format!("cannot write a checkpoint of the state store: {error}"));
                    self.checkpoint_at = now.steady + CHECKPOINT_PAUSE;
                }
            }
        }
    }

    fn handle_proposed(
        &mut self,
        ticket: Ticket,
        outcome: Result<crate::replica::Appended, Error>,
        now: Now,
    ) {
        let Some(lead) = self.lead.as_mut().filter(|lead| lead.owner == ticket.owner) else { return };
        match (ticket.purpose, outcome) {
            (Purpose::Commit, Ok(appended)) => {
                lead.handle_committed(appended);
                let confirmed = lead.failure.take_if(|failure| failure.has_later_commit);
                if let Some(HeldFailure { run, cause, .. }) = confirmed
                    && run == self.assignment.task.run
                {
                    self.failed_run = run;
                    self.report(cause.message.clone());
                    self.requests.push(Request::Fail(run, cause));
                }
            }
            (Purpose::Commit, Err(error)) => {
                if error.code().may_have_happened() {
                    self.spent_term = lead.term;
                }
                self.lead = None;
                if !error.code().is_retriable() {
                    self.pause(format!("cannot commit: {error}"), now);
                }
                self.resume_at = self.resume_at.max(now.steady + io::RETRY_AFTER);
            }
            (Purpose::Deliver { to, through }, outcome) => {
                lead.outbox.handle_outcome(to, through, outcome.is_ok(), now);
                let is_passing =
                    |code: ErrorCode| code.is_retriable() || code == ErrorCode::OutOfOrderSequence;
                if let Some(error) = outcome.err().filter(|error| !is_passing(error.code())) {
                    self.report(format!("cannot deliver: {error}"));
                }
            }
            (Purpose::Trim, Err(_)) => lead.handle_trim_failed(),
            _ => {}
        }
    }

    fn pause(&mut self, why: String, now: Now) {
        self.resume_at = now.steady + RECOVERY_PAUSE;
        self.report(why);
    }

    fn report(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            let task = &self.assignment.task;
            tracing::warn!(
                "job {}, stage {}, partition {}: {trouble}",
                task.plan.job,
                task.stage().id,
                task.partition
            );
            self.trouble = Some(trouble);
        }
    }

    /// The requests made since the last call, in order.
    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    /// Whether the store is close enough to the end of the changelog for its replica to lead, and the node
    /// is not known to lack the job's latest orders.
    pub fn is_current(&self) -> bool {
        self.is_current && self.assignment.rank() >= self.awaited_orders
    }

    /// Whether there is a task.
    pub fn is_running(&self) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.host.is_some())
    }

    /// Whether the task has processed its inputs up to a barrier, and all output from that is delivered.
    pub fn has_passed(&self, barrier: &mut Barrier) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.has_passed(barrier, &self.assignment))
    }

    /// A number that changes whenever a commit moves the task's place in an input.
    pub fn progress(&self) -> u64 {
        self.lead.as_ref().map_or(0, Lead::progress)
    }

    /// The committed rows.
    pub fn standby(&mut self) -> &mut Standby {
        &mut self.standby
    }

    /// What it is to run.
    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    /// The size of the outputs that are committed and not delivered.
    pub fn undelivered_bytes(&self) -> usize {
        self.lead.as_ref().map_or(0, |lead| lead.outbox.bytes())
    }

    /// The last thing that went wrong here.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }
}
