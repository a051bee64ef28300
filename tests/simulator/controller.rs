//! Stands in for the controller: it says which replicas each group should have, and hears leaders' claims.
//! It never fails, but nodes learn its decisions late and at different times.

use std::collections::BTreeSet;

use logmill_broker::sim::{Claim, Replica, ReplicaId, Target};

use crate::{
    history::History,
    node::Address,
    report::Path,
    world::{NODES, World, node_id, trace},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanup {
    /// Segments before the start offset are removed.
    Trim,
    Compact,
}

/// One partition.
pub struct Group {
    pub cleanup: Cleanup,
    pub founders: Vec<ReplicaId>,
    pub target: Target,
    /// Replicas that have left the target, and stay until a leader says that they have left the group.
    retiring: Vec<ReplicaId>,
    /// Replicas whose log has existed, and must never be made anew under the same id.
    pub created: BTreeSet<ReplicaId>,
    /// The claim with the highest term that has reached the controller.
    claim: Option<(Address, Claim)>,
    serials: u64,
    pub history: History,
}

impl Group {
    /// The replicas that should exist.
    pub fn placed(&self) -> impl Iterator<Item = ReplicaId> {
        self.target.voters.iter().chain(&self.target.learners).chain(&self.retiring).copied()
    }

    /// Whether its leader has reported exactly the members of its target.
    pub fn is_settled(&self) -> bool {
        self.retiring.is_empty()
            && self.claim.as_ref().is_some_and(|(_, claim)| claim.membership.matches(&self.target))
    }

    fn new_replica(&mut self, node: usize) -> ReplicaId {
        self.serials += 1;
        ReplicaId::new(node_id(node), self.serials)
    }
}

impl World {
    pub fn add_group(&mut self, cleanup: Cleanup) -> usize {
        let mut founders: Vec<_> =
            (0..NODES).map(|node| ReplicaId::new(node_id(node), node as u64 + 1)).collect();
        self.rng.shuffle(&mut founders);
        self.groups.push(Group {
            cleanup,
            target: Target { epoch: 0, voters: founders.clone(), learners: Vec::new() },
            founders,
            retiring: Vec::new(),
            created: BTreeSet::new(),
            claim: None,
            serials: NODES as u64,
            history: History::default(),
        });
        self.groups.len() - 1
    }

    pub fn start_controller(&mut self) {
        self.every(200, |world| {
            for group in &mut world.groups {
                if group.claim.as_ref().is_some_and(|(_, claim)| claim.membership.matches(&group.target)) {
                    group.retiring.clear();
                }
            }
        });
    }

    /// Where clients look for a group's leader first.
    pub fn likely_leader(&mut self, group: usize) -> usize {
        match &self.groups[group].claim {
            Some((leader, _)) if self.rng.u8(..5) > 0 => leader.node(),
            _ => self.rng.usize(..NODES),
        }
    }

    pub fn note_claim(&mut self, leader: Address, claim: Claim) {
        trace!(self, "{leader} claims {claim:?}");
        let known = &mut self.groups[leader.group].claim;
        self.coverage.reach_if(claim.membership.voters.len() == 1, Path::LoneVoter);
        self.coverage.reach_if(known.as_ref().is_some_and(|(old, _)| *old != leader), Path::LeaderReplaced);
        if known.as_ref().is_none_or(|(_, known)| claim.term >= known.term) {
            *known = Some((leader, claim));
        }
    }

    /// Wakes the quiet followers of a leader that has stopped leading.
    pub fn withdraw_claim(&mut self, leader: Address) {
        self.groups[leader.group].claim.take_if(|(claimant, _)| *claimant == leader);
        let others: Vec<_> = self.groups[leader.group].placed().map(|id| Address { id, ..leader }).collect();
        for address in
            others.into_iter().filter(|other| self.is_linked(leader.node(), other.node())).collect::<Vec<_>>()
        {
            let latency = self.latency();
            self.after(latency, move |world| {
                world.on_node(address.node(), move |world| {
                    world.input(address, |replica, _| Replica::wake(replica))
                });
            });
        }
    }

    /// Gives a group one to three voters and perhaps a learner, keeping replicas that are in the right place.
    pub fn reshape(&mut self, group: usize, voters: usize) {
        let mut nodes: Vec<usize> = (0..NODES).collect();
        self.rng.shuffle(&mut nodes);
        nodes.truncate(voters + self.rng.usize(..2));
        let state = &mut self.groups[group];
        let before: Vec<ReplicaId> = state.placed().collect();
        let mut members = Vec::new();
        for node in nodes {
            let existing = before.iter().copied().find(|id| id.node() == node_id(node));
            members.push(existing.unwrap_or_else(|| state.new_replica(node)));
        }
        state.retiring = before.into_iter().filter(|id| !members.contains(id)).collect();
        let learners = members.split_off(voters);
        state.target = Target { epoch: state.target.epoch + 1, voters: members, learners };
        trace!(self, "g{group} aims at {:?}", self.groups[group].target);
    }

    /// A replica that lost data never votes again. Its node gets a new one, under a new id.
    pub fn replace_lost(&mut self, lost: Address) {
        let group = &mut self.groups[lost.group];
        group.retiring.retain(|id| *id != lost.id);
        let fresh = group.new_replica(lost.node());
        let members = group.target.voters.iter_mut().chain(&mut group.target.learners);
        members.filter(|id| **id == lost.id).for_each(|id| *id = fresh);
        group.target.epoch += 1;
        self.coverage.reach(Path::ReplicaRebuilt);
    }

    /// Why a group is not yet at rest, with every member holding all that was committed.
    pub fn unconverged(&self, number: usize) -> Option<String> {
        let group = &self.groups[number];
        let view = |id| self.hosted(Address { group: number, id }).map(|hosted| hosted.replica.view());
        let has_all = |id| view(id).is_some_and(|view| view.applied_index == group.history.last_index());
        (!group.is_settled() || !group.placed().all(has_all)).then(|| {
            let views: Vec<_> =
                group.placed().map(|id| (Address { group: number, id }.to_string(), view(id))).collect();
            format!(
                "group {number} aims at {:?}, is claimed as {:?}, and has {views:?}",
                group.target, group.claim
            )
        })
    }
}
