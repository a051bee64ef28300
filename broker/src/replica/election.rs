//! Ticks and messages: elections, fast failover, and going quiet.
//!
//! An idle group stops ticking and sending, and relies on the nodes' own pings instead. A quiet follower
//! wakes when its leader's node goes down or withdraws its claim; a quiet leader when any member's node
//! goes down or comes back.

use raft::{StateRole, eraftpb::MessageType};

use super::{Action, ELECTION_TICKS, Failure, Message, Replica};
use crate::{
    ids::{NodeId, ReplicaId},
    planted::{self, Bug},
};

/// A replica whose sync takes longer than this plays dead, so that the group goes on without it.
const STALLED_SYNC_TICKS: u64 = 200;
/// After a leader's node dies, survivors campaign this far apart, so that they do not split the vote.
const FAILOVER_STAGGER_TICKS: usize = 5;

impl<T> Replica<T> {
    /// Lets one [`super::TICK`] pass.
    pub fn tick(&mut self, now: i64) {
        if self.is_quiet() {
            return;
        }
        self.ticks += 1;
        let raft = &mut self.node.raft;
        if raft.state == StateRole::Leader {
            if self.is_stalled() {
                let term = self.node.raft.term;
                return self.node.raft.become_follower(term, raft::INVALID_ID);
            }
            self.node.tick();
            self.notice_lost_leadership();
            return self.lead(now);
        }
        // Raft requires a candidate's log to be durable.
        if raft.raft_log.persisted < raft.raft_log.last_index() || self.retiring {
            // Never lowered, since a failover may have brought the timeout near.
            raft.election_elapsed += usize::from(raft.election_elapsed < ELECTION_TICKS);
            return;
        }
        raft.set_randomized_election_timeout(self.election_timeout);
        if self.node.tick() {
            self.election_timeout = self.random.usize(ELECTION_TICKS..2 * ELECTION_TICKS);
        } else if self.ticks.is_power_of_two() && self.ticks < ELECTION_TICKS as u64 {
            // The other replicas of a new group may not have existed at the first try.
            self.campaign_if_preferred();
        }
    }

    /// Takes a message from another replica.
    pub fn handle_message(&mut self, message: Message) {
        use MessageType::*;
        let from = message.from();
        let Message { raft: message, quiet, unready } = message;
        let kind = message.msg_type;
        let from_peers = matches!(
            kind,
            MsgAppend
                | MsgAppendResponse
                | MsgHeartbeat
                | MsgHeartbeatResponse
                | MsgTimeoutNow
                | MsgRequestVote
                | MsgRequestVoteResponse
                | MsgRequestPreVote
                | MsgRequestPreVoteResponse
        );
        if self.failure.is_some() || self.is_stalled() || !from_peers || message.term == 0 {
            return;
        }
        let (commit, last_index) = (message.commit, self.last_index());
        if kind == MsgHeartbeat && message.term >= self.node.raft.term && commit > last_index {
            return self.fail(Failure::Lost(format!(
                "it acknowledged entry {commit} and now ends at {last_index}, as if restored from a backup"
            )));
        }
        let log = &self.node.raft.raft_log;
        if kind == MsgTimeoutNow && (self.retiring || log.persisted < last_index) {
            return;
        }

        let news = self.leadership.as_mut().is_some_and(|leadership| leadership.heard_from(from, !unready));
        if news || !matches!(kind, MsgAppendResponse | MsgHeartbeatResponse) {
            self.wake();
        }
        let term = message.term;
        // The only error is for a sender that is no longer a member.
        let _ = self.node.step(message);
        self.notice_lost_leadership();

        let raft = &mut self.node.raft;
        let following = raft.term == term && raft.leader_id == from.0;
        if quiet
            && following
            && raft.raft_log.committed == last_index
            && !self.down_nodes.contains(&from.node())
        {
            raft.msgs.retain(|answer| answer.msg_type != MsgHeartbeatResponse || !answer.context.is_empty());
            self.go_quiet();
        }
    }

    /// Learns that a node stopped answering, or that its connection closed.
    pub fn handle_node_down(&mut self, node: NodeId) {
        if !self.down_nodes.contains(&node) {
            self.down_nodes.push(node);
        }
        let raft = &mut self.node.raft;
        if raft.state == StateRole::Leader {
            return self.wake_for(node);
        }
        if raft.leader_id == raft::INVALID_ID || ReplicaId(raft.leader_id).node() != node {
            return;
        }
        // If only this node has lost sight of the leader, the others refuse its pre-vote.
        raft.leader_id = raft::INVALID_ID;
        let survivors = self.target.voters.iter().filter(|voter| !self.down_nodes.contains(&voter.node()));
        let rank = survivors.take_while(|voter| **voter != self.id).count() + usize::from(!self.ready);
        raft.election_elapsed = self.election_timeout.saturating_sub(1 + rank * FAILOVER_STAGGER_TICKS);
        self.wake();
    }

    /// Learns that a node answers again, perhaps after a restart.
    pub fn handle_node_up(&mut self, node: NodeId) {
        self.down_nodes.retain(|down| *down != node);
        // A follower that stopped said that it was unfit, and the group must not go quiet on that word.
        if let Some(leadership) = self.leadership.as_mut().filter(|_| !planted::is_on(Bug::TrustOldReadiness))
        {
            leadership.forget_followers_on(node);
        }
        if self.is_leader() {
            self.wake_for(node);
        }
    }

    /// Learns that a message to this replica could not be queued.
    pub fn handle_unreachable(&mut self, replica: ReplicaId) {
        self.node.report_unreachable(replica.0);
    }

    /// Says whether this replica is fit to lead. A changelog's is not while its store is stale.
    pub fn set_ready(&mut self, ready: bool) {
        let ready = ready || planted::is_on(Bug::IgnoreStaleStores);
        if std::mem::replace(&mut self.ready, ready) != ready {
            self.announce_readiness();
        }
    }

    /// Hands leadership over, if it can, and never seeks it again. For a node that is stopping.
    pub fn retire(&mut self) {
        self.retiring = true;
        self.announce_readiness();
    }

    /// Has the next sync record that everything so far is durable. For a node that is stopping.
    pub fn prepare_to_close(&mut self) {
        self.node.mut_store().log.record_synced_index();
    }

    /// Starts ticking again, as when the leader has withdrawn its claim.
    pub fn wake(&mut self) {
        self.quiet = false;
        if let Some(leadership) = &mut self.leadership {
            leadership.idle_ticks = 0;
        }
    }

    pub(super) fn go_quiet(&mut self) {
        self.quiet = true;
        let store = self.node.mut_store();
        store.log.record_synced_index();
        store.unapplied.shrink_to_fit();
        self.node.raft.maybe_free_inflight_buffers();
    }

    /// Pre-vote makes this harmless in a group that has a leader.
    pub(super) fn campaign_if_preferred(&mut self) {
        let raft = &self.node.raft;
        let leaderless = raft.leader_id == raft::INVALID_ID && raft.state != StateRole::Candidate;
        if leaderless && raft.promotable() && self.target.voters.first() == Some(&self.id) {
            // Stepping a local message cannot fail.
            let _ = self.node.campaign();
        }
    }

    fn wake_for(&mut self, node: NodeId) {
        if self.node.raft.prs().iter().any(|(member, _)| ReplicaId(*member).node() == node) {
            self.wake();
        }
    }

    /// A quiet leader hears nothing, so answer a heartbeat that it never sent.
    fn announce_readiness(&mut self) {
        self.wake();
        let raft = &self.node.raft;
        if raft.state == StateRole::Follower && raft.leader_id != raft::INVALID_ID && self.failure.is_none() {
            let answer = raft::eraftpb::Message {
                msg_type: MessageType::MsgHeartbeatResponse,
                from: raft.id,
                to: raft.leader_id,
                term: raft.term,
                ..Default::default()
            };
            self.actions.push(Action::Send(self.envelope(answer)));
        }
    }

    fn is_stalled(&self) -> bool {
        self.syncs.running.is_some_and(|(_, began)| self.ticks - began > STALLED_SYNC_TICKS)
            && !planted::is_on(Bug::LeadOnHungDisk)
    }
}
