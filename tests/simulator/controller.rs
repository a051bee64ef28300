//! The groups, and a stand-in for the controller, which gives them odder shapes than the real one in `cluster`
//! does. It never fails, but nodes learn its decisions late and at different times.

use std::collections::BTreeSet;

use logmill_broker::sim::{Claim, Replica, ReplicaId, Target};

use crate::{
    history::History,
    node::Address,
    report::Path,
    world::{World, node_id, trace},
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
    pub retiring: Vec<ReplicaId>,
    pub is_deleted: bool,
    /// Replicas whose log has existed, and must never be made anew under the same id.
    pub created: BTreeSet<ReplicaId>,
    /// The claim with the highest term that has reached the controller.
    claim: Option<(Address, Claim)>,
    serials: u64,
    pub history: History,
}

/// What a node has been told of its replicas.
pub struct Placements {
    pub wanted: Vec<(Address, Target)>,
    pub dropped: Vec<Address>,
}

impl Group {
    /// The replicas that should exist.
    pub fn placed(&self) -> impl Iterator<Item = ReplicaId> {
        self.target.voters.iter().chain(&self.target.learners).chain(&self.retiring).copied()
    }

    /// Whether its leader has reported exactly the members of its target.
    pub fn is_settled(&self) -> bool {
        self.is_deleted
            || self.retiring.is_empty()
                && self.claim.as_ref().is_some_and(|(_, claim)| claim.membership.matches(&self.target))
    }

    pub fn has_leader(&self) -> bool {
        self.is_deleted || self.claim.is_some()
    }

    fn new_replica(&mut self, node: usize) -> ReplicaId {
        self.serials += 1;
        ReplicaId::new(node_id(node), self.serials)
    }
}

impl World {
    pub fn add_group(&mut self, cleanup: Cleanup) -> usize {
        let mut founders: Vec<_> =
            (0..self.nodes.len()).map(|node| ReplicaId::new(node_id(node), node as u64 + 1)).collect();
        self.rng.shuffle(&mut founders);
        self.add_group_of(cleanup, founders)
    }

    pub fn add_group_of(&mut self, cleanup: Cleanup, founders: Vec<ReplicaId>) -> usize {
        self.groups.push(Group {
            cleanup,
            target: Target { epoch: 0, voters: founders.clone(), learners: Vec::new() },
            founders,
            retiring: Vec::new(),
            is_deleted: false,
            created: BTreeSet::new(),
            claim: None,
            serials: self.nodes.len() as u64,
            history: History::default(),
        });
        self.groups.len() - 1
    }

    pub fn placed_by_stand_in(&self, node: usize) -> Placements {
        let mut wanted = Vec::new();
        for (group, state) in self.groups.iter().enumerate() {
            let ids = state.placed().filter(|id| id.node() == node_id(node));
            wanted.extend(ids.map(|id| (Address { group, id }, state.target.clone())));
        }
        let mut dropped = self.nodes[node].addresses();
        dropped.retain(|address| wanted.iter().all(|(kept, _)| kept != address));
        Placements { wanted, dropped }
    }

    pub fn start_controller(&mut self) {
        if self.cluster.is_some() {
            return;
        }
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
            _ => self.rng.usize(..self.nodes.len()),
        }
    }

    pub fn note_claim(&mut self, leader: Address, claim: Claim) {
        trace!(self, "{leader} claims {claim:?}");
        let hosted = self.nodes[leader.node()].replicas.get_mut(&leader).expect("only live replicas claim");
        hosted.claim = Some(claim.clone());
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
        if let Some(hosted) = self.nodes[leader.node()].replicas.get_mut(&leader) {
            hosted.claim = None;
        }
        (0..self.nodes.len()).for_each(|node| self.tell_of_withdrawal(leader, node));
    }

    /// The news is on a connection, and so outlasts a cut that is too short for the node to count as down.
    fn tell_of_withdrawal(&mut self, leader: Address, node: usize) {
        let latency = self.latency();
        self.after(latency, move |world| {
            if world.is_linked(leader.node(), node) {
                world.on_node(node, move |world| {
                    for address in
                        world.nodes[node].addresses().into_iter().filter(|other| other.group == leader.group)
                    {
                        world.input(address, |replica, _| Replica::wake(replica));
                    }
                });
            } else if world.down_for(node, leader.node()).is_none() {
                world.after(100, move |world| world.tell_of_withdrawal(leader, node));
            }
        });
    }

    /// Gives a group some voters and perhaps a learner, keeping replicas that are in the right place.
    pub fn reshape(&mut self, group: usize, voters: usize) {
        let mut nodes: Vec<usize> = (0..self.nodes.len()).collect();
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
        (!group.is_deleted && (!group.is_settled() || !group.placed().all(has_all))).then(|| {
            let views: Vec<_> =
                group.placed().map(|id| (Address { group: number, id }.to_string(), view(id))).collect();
            format!(
                "group {number} aims at {:?}, is claimed as {:?}, and has {views:?}",
                group.target, group.claim
            )
        })
    }
}
