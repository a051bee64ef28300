//! Proposals and confirmed reads, from the request to the answer.

use std::collections::VecDeque;

use logmill_proto::v1::{Error, ErrorCode};
use logmill_storage::{Entry, EntryHeader};
use raft::ReadState;

use super::{
    Action, Appended, Failure, PartitionState, Proposal, Replica,
    admission::{Draft, admit},
    entry,
};
use crate::planted::{self, Bug};

/// Drivers bound the bytes in flight; this bounds the count, whatever they do.
const MAX_WAITING: usize = 65_536;

/// The requests that a leader has yet to answer.
pub(super) struct Requests<T> {
    /// The state after the last proposed entry, committed or not.
    pub tip: PartitionState,
    /// Answers that wait for their index to be applied, in order.
    appending: VecDeque<(T, Appended)>,
    /// Reads that wait for a round of heartbeats to begin.
    unasked: Vec<T>,
    /// The round under way, by its number. One at a time, so that reads share rounds.
    round: Option<(u64, Vec<T>)>,
    rounds: u64,
    /// Reads that are confirmed, and wait for their index to be applied.
    confirmed: Vec<(u64, T)>,
    /// Entries were appended that followers have not been sent.
    pub unsent: bool,
}

impl<T> Requests<T> {
    pub fn new(tip: PartitionState) -> Self {
        let (appending, unasked, confirmed) = Default::default();
        Self { tip, appending, unasked, round: None, rounds: 0, confirmed, unsent: false }
    }

    pub fn is_empty(&self) -> bool {
        self.appending.is_empty()
            && self.unasked.is_empty()
            && self.round.is_none()
            && self.confirmed.is_empty()
    }

    pub fn abandon(self, actions: &mut Vec<Action<T>>) {
        let unknown =
            "the leader changed while the write was being replicated, so it may still commit; retry";
        let is_sure = planted::is_on(Bug::UnknownOutcomeAsFailure);
        let code = if is_sure { ErrorCode::NotLeader } else { ErrorCode::OutcomeUnknown };
        let writes = self.appending.into_iter().map(|(token, _)| token);
        actions.extend(writes.map(|token| Action::Reply(token, Err(Error::new(code, unknown)))));
        let asked = self.round.into_iter().flat_map(|(_, tokens)| tokens);
        let confirmed = self.confirmed.into_iter().map(|(_, token)| token);
        let reads = self.unasked.into_iter().chain(asked).chain(confirmed);
        actions.extend(reads.map(|token| Action::Reply(token, Err(not_leader()))));
    }
}

pub(crate) fn not_leader() -> Error {
    Error::new(ErrorCode::NotLeader, "this node does not lead the partition; refresh the metadata and retry")
}

impl<T> Replica<T> {
    /// Appends, if this replica leads. `now` is the wall clock in milliseconds.
    pub fn propose(&mut self, now: i64, proposal: Proposal, token: T) {
        match (self.try_propose(now, proposal), &mut self.leadership) {
            (Ok(appended), Some(leadership)) => leadership.requests.appending.push_back((token, appended)),
            (Ok(_), None) => self.actions.push(Action::Reply(token, Err(not_leader()))),
            (Err(error), _) => self.actions.push(Action::Reply(token, Err(error))),
        }
    }

    /// Asks a majority whether this replica still leads. Once that is answered, its applied state
    /// includes every write that was acknowledged, anywhere, before this call.
    pub fn confirm(&mut self, token: T) {
        self.wake();
        match self.leadership.as_mut().filter(|leadership| leadership.term == self.node.raft.term) {
            None => self.actions.push(Action::Reply(token, Err(not_leader()))),
            Some(leadership) if leadership.requests.unasked.len() >= MAX_WAITING => {
                self.actions.push(Action::Reply(token, Err(overloaded())));
            }
            Some(leadership) if planted::is_on(Bug::StaleLeaderAnswers) => {
                leadership.requests.confirmed.push((0, token));
            }
            Some(leadership) => leadership.requests.unasked.push(token),
        }
    }

    fn try_propose(&mut self, now: i64, proposal: Proposal) -> Result<Appended, Error> {
        self.wake();
        self.notice_lost_leadership();
        let leadership = self.leadership.as_ref().filter(|leadership| leadership.successor.is_none());
        let requests = &leadership.ok_or_else(not_leader)?.requests;
        if requests.appending.len() >= MAX_WAITING {
            return Err(overloaded());
        }
        let (drafts, base_offset) = admit(&requests.tip, proposal, now)?;
        if let Err(failure) = self.append(now, drafts) {
            let error = Error::new(ErrorCode::Internal, format!("the replica stopped: {failure}"));
            self.fail(failure);
            return Err(error);
        }
        Ok(Appended { index: self.last_index(), base_offset })
    }

    /// Gives entries their place at the end of the log. They are sent and written by the next flush.
    pub(super) fn append(&mut self, now: i64, drafts: Vec<Draft>) -> Result<(), Failure> {
        let Some(leadership) = &mut self.leadership else { return Ok(()) };
        let requests = &mut leadership.requests;
        let mut entries = Vec::with_capacity(drafts.len());
        for Draft { kind, origin, payload, offset_count } in drafts {
            let header = EntryHeader {
                index: requests.tip.index + 1,
                term: leadership.term,
                kind: kind as u8,
                flags: 0,
                base_offset: requests.tip.end_offset,
                offset_count,
                append_time: now,
            };
            let entry = Entry { header, origin, payload };
            requests.tip.apply(&entry)?;
            entries.push(entry::to_raft(&entry));
        }
        requests.unsent |= !entries.is_empty();
        let accepted = self.node.raft.append_entry(&mut entries);
        assert!(accepted && self.node.raft.raft_log.last_index() == requests.tip.index);
        Ok(())
    }

    pub(super) fn begin_read_round(&mut self) {
        let Some(leadership) = &mut self.leadership else { return };
        let requests = &mut leadership.requests;
        if requests.round.is_none() && !requests.unasked.is_empty() {
            requests.rounds += 1;
            requests.round = Some((requests.rounds, std::mem::take(&mut requests.unasked)));
            self.node.read_index(round_context(leadership.term, requests.rounds));
        }
    }

    pub(super) fn end_read_round(&mut self, read: &ReadState) {
        let Some(leadership) = &mut self.leadership else { return };
        let (term, requests) = (leadership.term, &mut leadership.requests);
        if let Some((_, tokens)) =
            requests.round.take_if(|(round, _)| read.request_ctx == round_context(term, *round))
        {
            requests.confirmed.extend(tokens.into_iter().map(|token| (read.index, token)));
        }
    }

    /// A leader's own entries are never replaced while it leads, so an applied index is that very entry.
    pub(super) fn answer_requests(&mut self) {
        let applied = self.applied_index();
        let Some(leadership) = &mut self.leadership else { return };
        let requests = &mut leadership.requests;
        while let Some((token, appended)) = requests.appending.pop_front_if(|(_, at)| at.index <= applied) {
            self.actions.push(Action::Reply(token, Ok(appended)));
        }
        for (_, token) in requests.confirmed.extract_if(.., |(index, _)| *index <= applied) {
            let base_offset = self.node.store().state.read().end_offset;
            self.actions.push(Action::Reply(token, Ok(Appended { index: applied, base_offset })));
        }
    }
}

fn round_context(term: u64, round: u64) -> Vec<u8> {
    [term.to_le_bytes(), round.to_le_bytes()].concat()
}

fn overloaded() -> Error {
    Error::new(ErrorCode::Overloaded, "too many requests are waiting on this partition; retry after a pause")
}
