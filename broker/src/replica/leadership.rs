//! What a leader does beyond Raft: it tracks which followers keep up, moves the membership towards the
//! target, hands over to a better leader, and sends an idle group to sleep.

use bytes::Bytes;
use prost::Message as _;
use raft::{ProgressState, eraftpb::MessageType};

use super::{
    Action, Claim, ELECTION_TICKS, EntryKind, Failure, Message, Replica, admission::Draft, requests::Requests,
};
use crate::ids::{NodeId, ReplicaId};

/// A follower is in sync if it has what was committed one to two of these periods ago.
const SYNC_PERIOD_TICKS: u64 = 20;
const IDLE_TICKS_BEFORE_QUIET: u64 = 10;
/// How long a leader serves before it returns the partition to the preferred one, or tries that again.
const SETTLE_TICKS: u64 = 40;
/// A new leader's store needs a moment to open, which is no reason to hand over.
const UNREADY_GRACE_TICKS: u64 = 10;
/// With this many writes in a tick, followers learn of commits from the next write or tick, and not from a
/// message for each commit.
const STEADY_WRITES_PER_TICK: u32 = 3;

pub(super) struct Leadership<T> {
    pub term: u64,
    pub requests: Requests<T>,
    /// The follower being handed to, and the tick at which that is given up. Proposals are refused meanwhile.
    pub successor: Option<(ReplicaId, u64)>,
    pub idle_ticks: u64,
    writes_in_tick: u32,
    /// Followers heard from in this term, and whether each said it was ready.
    heard: Vec<(ReplicaId, bool)>,
    /// The commit index at the last two ends of a sync period, older first.
    commit_marks: [u64; 2],
    /// The tick of the election, or of the last hand-over that failed.
    calm_since: u64,
    claim: Option<Claim>,
}

impl<T> Leadership<T> {
    /// Notes a follower's readiness, and says whether that is news.
    pub fn heard_from(&mut self, follower: ReplicaId, ready: bool) -> bool {
        if self.heard.contains(&(follower, ready))
            || !self.requests.tip.membership.members().any(|id| id == follower)
        {
            return false;
        }
        self.heard.retain(|(known, _)| *known != follower);
        self.heard.push((follower, ready));
        true
    }

    /// Makes the followers on a node count as unheard, until they answer again.
    pub fn forget_followers_on(&mut self, node: NodeId) {
        self.heard.retain(|(follower, _)| follower.node() != node);
    }
}

impl<T> Replica<T> {
    /// A new leader serves once it has applied an entry of its own term.
    pub(super) fn notice_won_leadership(&mut self) {
        if self.leadership.is_some() || !self.is_leader() || self.applied_index() != self.last_index() {
            return;
        }
        let tip = self.node.store().state.read().clone();
        self.leadership = Some(Leadership {
            term: self.node.raft.term,
            commit_marks: [tip.index; 2],
            requests: Requests::new(tip),
            successor: None,
            idle_ticks: 0,
            writes_in_tick: 0,
            heard: Vec::new(),
            calm_since: self.ticks,
            claim: None,
        });
    }

    pub(super) fn notice_lost_leadership(&mut self) {
        if self.leadership.as_ref().is_some_and(|old| !self.is_leader() || old.term != self.node.raft.term) {
            self.stop_leading();
        }
    }

    pub(super) fn stop_leading(&mut self) {
        if let Some(leadership) = self.leadership.take() {
            self.quiet = false;
            self.node.skip_bcast_commit(false);
            leadership.requests.abandon(&mut self.actions);
            self.actions.push(Action::Claim(None));
        }
    }

    /// Sends all that was proposed since the last flush, in as few messages as their size allows.
    pub(super) fn send_new_entries(&mut self) {
        let Some(leadership) = self.leadership.as_mut().filter(|leadership| leadership.requests.unsent)
        else {
            return;
        };
        leadership.requests.unsent = false;
        leadership.writes_in_tick = leadership.writes_in_tick.saturating_add(1);
        for follower in self.followers() {
            self.fill_window(follower);
        }
    }

    pub(super) fn fill_window(&mut self, follower: ReplicaId) {
        let next_index =
            |replica: &Self| replica.node.raft.prs().get(follower.0).map(|progress| progress.next_idx);
        while let Some(next) = next_index(self).filter(|next| *next <= self.last_index()) {
            self.node.raft.send_append(follower.0);
            if next_index(self) == Some(next) {
                break;
            }
        }
    }

    pub(super) fn followers(&self) -> Vec<ReplicaId> {
        let members = self.node.raft.prs().iter().map(|(id, _)| ReplicaId(*id));
        let mut followers: Vec<_> = members.filter(|id| *id != self.id).collect();
        followers.sort_unstable();
        followers
    }

    /// The leader's work for one tick.
    pub(super) fn lead(&mut self, now: i64) {
        let (ticks, commit) = (self.ticks, self.node.raft.raft_log.committed);
        let Some(leadership) = &mut self.leadership else { return };
        if ticks.is_multiple_of(SYNC_PERIOD_TICKS) {
            leadership.commit_marks = [leadership.commit_marks[1], commit];
        }
        if leadership.successor.take_if(|(_, deadline)| ticks >= *deadline).is_some() {
            leadership.calm_since = ticks;
            self.node.raft.abort_leader_transfer();
        }
        leadership.idle_ticks += 1;
        if !self.node.raft.should_bcast_commit() {
            self.node.raft.bcast_append();
        }
        self.node.skip_bcast_commit(std::mem::take(&mut leadership.writes_in_tick) >= STEADY_WRITES_PER_TICK);
        if let Err(failure) = self.change_membership(now) {
            return self.fail(failure);
        }
        match self.better_leader() {
            Some((successor, patience)) => self.begin_hand_over(successor, patience),
            None => self.quieten_if_idle(),
        }
    }

    pub(super) fn change_membership(&mut self, now: i64) -> Result<(), Failure> {
        let Some(leadership) = &self.leadership else { return Ok(()) };
        let current = &leadership.requests.tip.membership;
        let busy = self.node.raft.has_pending_conf() || leadership.successor.is_some();
        if busy
            || self.target.epoch < current.epoch
            || self.target.voters.is_empty()
            || current.matches(&self.target)
        {
            return Ok(());
        }
        let Some(next) = current.step_towards(&self.target, self.id, |id| self.is_in_sync(id)) else {
            return Ok(());
        };
        let draft = Draft::opaque(EntryKind::Membership, Bytes::new(), next.encode_to_vec().into());
        self.append(now, vec![draft])?;
        self.node.raft.pending_conf_index = self.last_index();
        self.wake();
        Ok(())
    }

    /// Transfers only once every write is answered, so that none ends with an unknown outcome.
    pub(super) fn continue_hand_over(&mut self) {
        let Some((successor, _)) = self.leadership.as_ref().and_then(|leadership| leadership.successor)
        else {
            return;
        };
        if self.applied_index() == self.last_index() && self.node.raft.lead_transferee.is_none() {
            self.node.transfer_leader(successor.0);
        }
    }

    pub(super) fn update_claim(&mut self) {
        let Some(leadership) = &self.leadership else { return };
        let state = self.node.store().state.read();
        let in_sync =
            || state.membership.members().filter(|id| self.is_in_sync(*id) && (*id != self.id || self.ready));
        let unchanged = |claim: &Claim| {
            claim.membership == state.membership && in_sync().eq(claim.in_sync.iter().copied())
        };
        if leadership.claim.as_ref().is_some_and(unchanged) {
            return;
        }
        let claim = Claim {
            term: leadership.term,
            membership: state.membership.clone(),
            in_sync: in_sync().collect(),
        };
        drop(state);
        self.actions.push(Action::Claim(Some(claim.clone())));
        if let Some(leadership) = &mut self.leadership {
            leadership.claim = Some(claim);
        }
    }

    fn is_in_sync(&self, id: ReplicaId) -> bool {
        let (Some(leadership), Some(progress)) = (&self.leadership, self.node.raft.prs().get(id.0)) else {
            return false;
        };
        id == self.id
            || leadership.heard.contains(&(id, true))
                && !self.down_nodes.contains(&id.node())
                && progress.state != ProgressState::Snapshot
                && progress.matched >= leadership.commit_marks[0]
    }

    /// A voter that should lead instead, and for how many ticks this one should have led before it does.
    fn better_leader(&self) -> Option<(ReplicaId, u64)> {
        let membership = &self.leadership.as_ref()?.requests.tip.membership;
        let fit = |id: &ReplicaId| *id != self.id && membership.is_voter(*id) && self.is_in_sync(*id);
        let wanted = self.target.voters.iter().copied();
        let target_is_current = self.target.epoch >= membership.epoch;
        if self.retiring {
            Some((wanted.chain(membership.members()).find(fit)?, 0))
        } else if !self.ready || target_is_current && !self.target.voters.contains(&self.id) {
            Some((wanted.into_iter().find(fit)?, UNREADY_GRACE_TICKS))
        } else {
            Some((wanted.take(1).find(|id| target_is_current && fit(id))?, SETTLE_TICKS))
        }
    }

    fn begin_hand_over(&mut self, successor: ReplicaId, patience: u64) {
        if let Some(leadership) = &mut self.leadership
            && leadership.successor.is_none()
            && self.ticks >= leadership.calm_since + patience
        {
            leadership.successor = Some((successor, self.ticks + ELECTION_TICKS as u64));
        }
    }

    fn quieten_if_idle(&mut self) {
        let Some(leadership) = &self.leadership else { return };
        let (raft, last_index) = (&self.node.raft, self.last_index());
        let membership = &leadership.requests.tip.membership;
        if leadership.idle_ticks < IDLE_TICKS_BEFORE_QUIET
            || !leadership.requests.is_empty()
            || leadership.successor.is_some()
            || self.applied_index() < last_index
            || self.syncs.running.is_some()
            || !membership.matches(&self.target)
        {
            return;
        }
        let live: Vec<_> = membership.members().filter(|id| !self.down_nodes.contains(&id.node())).collect();
        let has_everything = |id: &ReplicaId| {
            let answered = *id == self.id || leadership.heard.iter().any(|(heard, _)| heard == id);
            answered && raft.prs().get(id.0).is_some_and(|progress| progress.matched == last_index)
        };
        let live_voters = live.iter().filter(|id| membership.is_voter(**id)).count();
        if live_voters * 2 <= membership.voters.len() || !live.iter().all(has_everything) {
            return;
        }
        for follower in live.into_iter().filter(|id| *id != self.id) {
            let heartbeat = raft::eraftpb::Message {
                msg_type: MessageType::MsgHeartbeat,
                from: self.id.0,
                to: follower.0,
                term: leadership.term,
                commit: last_index,
                ..Default::default()
            };
            self.actions.push(Action::Send(Message { raft: heartbeat, quiet: true, unready: false }));
        }
        // Heartbeats that this tick made would wake the followers again.
        self.node.raft.msgs.retain(|message| message.msg_type != MessageType::MsgHeartbeat);
        if let Some(leadership) = &mut self.leadership {
            leadership.commit_marks = [last_index; 2];
        }
        self.go_quiet();
    }
}
