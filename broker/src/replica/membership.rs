//! Who is in a Raft group, and the single steps that take it to the members that the controller wants.

use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};

use crate::{
    ids::ReplicaId,
    planted::{self, Bug},
};

/// The members of a group. A `Membership` entry holds this struct in protobuf.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Membership {
    /// Raft ids of the replicas that vote.
    #[prost(uint64, repeated, tag = "1")]
    pub voters: Vec<u64>,
    /// Raft ids of those that only copy the log.
    #[prost(uint64, repeated, tag = "2")]
    pub learners: Vec<u64>,
    /// The epoch of the target that the last entry served. A leader ignores older targets, so one with
    /// stale metadata cannot undo a move.
    #[prost(uint64, tag = "3")]
    pub epoch: u64,
    /// The last change removed a member, whose log must stay until an entry that clears this is committed.
    /// A restarted replica knows that a change was committed only if another follows it in its log, and
    /// until then may need the removed member's vote.
    #[prost(bool, tag = "4")]
    pub removing: bool,
}

/// The members that a group should have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// Rises with each change of the target.
    pub epoch: u64,
    /// The first is the preferred leader.
    pub voters: Vec<ReplicaId>,
    /// Members that never vote.
    pub learners: Vec<ReplicaId>,
}

impl Membership {
    pub(super) fn founding(voters: &[ReplicaId]) -> Self {
        Self { voters: voters.iter().map(|voter| voter.0).collect(), ..Self::default() }
    }

    /// Voters, then learners.
    pub fn members(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().chain(&self.learners).map(|id| ReplicaId(*id))
    }

    /// Whether the replica votes.
    pub fn is_voter(&self, id: ReplicaId) -> bool {
        self.voters.contains(&id.0)
    }

    /// Whether the group has reached the target. Having its members is not enough: the target may have
    /// changed and changed back, and a leader that knows only the first change may still act on it.
    pub fn matches(&self, target: &Target) -> bool {
        self.has_members_of(target) && self.epoch >= target.epoch
    }

    fn has_members_of(&self, target: &Target) -> bool {
        let same = |have: &[u64], want: &[ReplicaId]| {
            have.len() == want.len() && want.iter().all(|id| have.contains(&id.0))
        };
        !self.removing && same(&self.voters, &target.voters) && same(&self.learners, &target.learners)
    }

    /// Whether Raft can take it: no member is 0 or listed twice, and learners have a voter.
    pub(super) fn is_possible(&self) -> bool {
        let mut seen = std::collections::BTreeSet::from([ReplicaId(0)]);
        self.members().all(|id| seen.insert(id)) && (self.learners.is_empty() || !self.voters.is_empty())
    }

    pub(super) fn conf_state(&self) -> ConfState {
        ConfState { voters: self.voters.clone(), learners: self.learners.clone(), ..Default::default() }
    }

    /// The membership one step nearer the target, if a step is safe now. New members copy the log as
    /// learners, and old voters leave only when the rest can carry on. The leader never removes itself.
    pub(super) fn step_towards(
        &self,
        target: &Target,
        leader: ReplicaId,
        caught_up: impl Fn(ReplicaId) -> bool,
    ) -> Option<Self> {
        if self.removing {
            return Some(Self { removing: false, ..self.clone() });
        }
        if self.has_members_of(target) {
            return (self.epoch < target.epoch).then(|| Self { epoch: target.epoch, ..self.clone() });
        }
        let wanted = || target.voters.iter().chain(&target.learners).copied();
        let with = |id: ReplicaId, change: ConfChangeType| {
            let mut next = Self { epoch: target.epoch, ..self.clone() };
            next.voters.retain(|voter| *voter != id.0);
            next.learners.retain(|learner| *learner != id.0);
            match change {
                ConfChangeType::AddNode => next.voters.push(id.0),
                ConfChangeType::AddLearnerNode => next.learners.push(id.0),
                ConfChangeType::RemoveNode => next.removing = !planted::is_on(Bug::RemoveWithoutConfirming),
            }
            Some(next)
        };
        if let Some(new) = wanted().find(|id| !self.members().any(|member| member == *id)) {
            return with(new, ConfChangeType::AddLearnerNode);
        }
        if let Some(stray) = self.members().find(|id| !self.is_voter(*id) && !wanted().any(|w| w == *id)) {
            return with(stray, ConfChangeType::RemoveNode);
        }
        let mut waiting = target.voters.iter().copied().filter(|id| !self.is_voter(*id)).peekable();
        if waiting.peek().is_some() {
            return with(waiting.find(|id| caught_up(*id))?, ConfChangeType::AddNode);
        }
        let voters = || self.voters.iter().map(|id| ReplicaId(*id));
        let surplus = voters().filter(|id| *id != leader && !target.voters.contains(id));
        let leaving = surplus.min_by_key(|id| caught_up(*id))?;
        let staying = voters().filter(|id| *id != leaving && caught_up(*id)).count();
        if staying * 2 < self.voters.len() {
            return None;
        }
        let stays_as_learner = target.learners.contains(&leaving);
        with(
            leaving,
            if stays_as_learner { ConfChangeType::AddLearnerNode } else { ConfChangeType::RemoveNode },
        )
    }

    /// The one change that made this membership out of `before`, in Raft's terms.
    pub(super) fn change_from(&self, before: &Self) -> Option<ConfChange> {
        let added = |now: &[u64], then: &[u64]| now.iter().copied().find(|id| !then.contains(id));
        let (change_type, node_id) = if let Some(id) = added(&self.voters, &before.voters) {
            (ConfChangeType::AddNode, id)
        } else if let Some(id) = added(&self.learners, &before.learners) {
            (ConfChangeType::AddLearnerNode, id)
        } else {
            (ConfChangeType::RemoveNode, before.members().find(|id| !self.members().any(|m| m == *id))?.0)
        };
        Some(ConfChange { change_type, node_id, ..Default::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(ids: &[u64]) -> Vec<ReplicaId> {
        ids.iter().copied().map(ReplicaId).collect()
    }

    fn steps(from: &[u64], to: &[u64], caught_up: &[u64]) -> Vec<(ConfChangeType, u64)> {
        let target = Target { epoch: 1, voters: ids(to), learners: Vec::new() };
        let mut membership = Membership::founding(&ids(from));
        let mut steps = Vec::new();
        while let Some(next) = membership.step_towards(&target, ReplicaId(1), |id| caught_up.contains(&id.0))
        {
            let change = next.change_from(&membership);
            steps.extend(change.map(|change| (change.change_type, change.node_id)));
            membership = next;
        }
        steps
    }

    #[test]
    fn a_replacement_learns_then_votes_before_the_old_voter_leaves() {
        use ConfChangeType::*;
        assert_eq!(
            steps(&[1, 2, 3], &[1, 2, 4], &[1, 2, 4]),
            [(AddLearnerNode, 4), (AddNode, 4), (RemoveNode, 3)]
        );
    }

    #[test]
    fn a_learner_that_is_behind_is_not_promoted() {
        assert_eq!(steps(&[1, 2, 3], &[1, 2, 4], &[1, 2, 3]), [(ConfChangeType::AddLearnerNode, 4)]);
    }

    #[test]
    fn a_voter_stays_while_the_others_could_not_commit_without_it() {
        assert_eq!(steps(&[1, 2, 3], &[1, 2], &[1, 3]), []);
    }

    #[test]
    fn a_target_that_changed_back_is_reached_only_once_its_epoch_is_in_the_log() {
        let (before, back) =
            (Membership::founding(&ids(&[1])), Target { epoch: 2, voters: ids(&[1]), learners: Vec::new() });
        assert!(!before.matches(&back));
        let after = before.step_towards(&back, ReplicaId(1), |_| true).unwrap();
        assert!(after.matches(&back) && after.change_from(&before).is_none());
    }

    #[test]
    fn the_leader_does_not_remove_itself() {
        assert_eq!(steps(&[1, 2, 3], &[2, 3], &[1, 2, 3]), []);
    }
}
