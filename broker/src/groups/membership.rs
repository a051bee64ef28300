//! The rebalance protocol of one group.
//!
//! | State                | Waits for                    | Then                                    |
//! |----------------------|------------------------------|-----------------------------------------|
//! | Empty, Stable        | a join, a leave or a timeout | PreparingRebalance                      |
//! | PreparingRebalance   | every member's join          | CompletingRebalance, or Empty with none |
//! | CompletingRebalance  | the leader's assignment      | Stable                                  |
//!
//! Each change of state is stored, so a new coordinator goes on from there and no generation is used twice.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use logmill_proto::v1::{
    Error, ErrorCode, GroupDescription, GroupMembership, GroupState, JoinGroupRequest, JoinGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use super::{
    machine::{Answer, Ticket},
    member::{Member, subscribed_topics},
    records::StoredMembership,
};
use crate::coordinator::Millis;

const MAX_MEMBERS: usize = 2000;
/// All members, with their subscriptions and assignments, are stored as one record.
const MAX_GROUP_BYTES: usize = 8 << 20;

/// Answers to parked calls.
pub(super) type Answers = Vec<(Ticket, Result<Answer, Error>)>;

#[derive(Debug, Default)]
pub(super) struct Membership {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    /// Ids that were handed out and not used yet, with the time at which they lapse.
    promised: BTreeMap<String, Millis>,
    empty_since: Millis,
    /// Whether it must be stored again.
    pub changed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    Preparing {
        deadline: Millis,
        /// The first rebalance goes on until then, even though everybody has joined.
        gather_until: Option<Millis>,
    },
    Completing {
        deadline: Millis,
    },
    Stable,
}

impl Membership {
    /// Its clocks mean nothing until `restart_clocks`.
    pub fn from_stored(stored: StoredMembership) -> Self {
        let members = stored.members.into_iter();
        Self {
            phase: match GroupState::try_from(stored.state) {
                Ok(GroupState::Empty) => Phase::Empty,
                Ok(GroupState::Stable) => Phase::Stable,
                Ok(GroupState::CompletingRebalance) => Phase::Completing { deadline: 0 },
                _ => Phase::Preparing { deadline: 0, gather_until: None },
            },
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            leader: stored.leader,
            members: members.map(|member| (member.id.clone(), Member::from_stored(0, member))).collect(),
            empty_since: stored.empty_since,
            ..Self::default()
        }
    }

    /// Gives every member a whole session to find the new coordinator.
    pub fn restart_clocks(&mut self, now: Millis) {
        let timeout = self.rebalance_timeout();
        if let Phase::Preparing { deadline, .. } | Phase::Completing { deadline } = &mut self.phase {
            *deadline = now + timeout;
        }
        self.members.values_mut().for_each(|member| member.last_heard = now);
    }

    pub fn to_stored(&self) -> StoredMembership {
        StoredMembership {
            state: self.state().into(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.members.values().map(|member| member.stored.clone()).collect(),
            empty_since: self.empty_since,
        }
    }

    /// Every member id starts with a label for people. `unique` is the rest of it, should one be needed.
    pub fn join(
        &mut self,
        now: Millis,
        ticket: Ticket,
        request: &JoinGroupRequest,
        mut member: Member,
        unique: u128,
        answers: &mut Answers,
    ) -> Result<(), Error> {
        let former_id = match request.member_id.as_str() {
            "" => self.instance(&request.instance_id).map(|member| member.stored.id.clone()),
            id if !member.is_static() && self.promised.contains_key(id) => None,
            id => Some(self.find(id, &request.instance_id)?.stored.id.clone()),
        };
        self.check_fit(&request.protocol_type, &member, former_id.as_deref())?;

        let id = if request.member_id.is_empty() {
            let label =
                if member.is_static() { &member.stored.instance_id } else { &member.stored.client_id };
            format!("{}-{unique:032x}", &label[..label.floor_char_boundary(128)])
        } else {
            request.member_id.clone()
        };
        if request.id_first && request.member_id.is_empty() && !member.is_static() {
            if self.promised.len() >= MAX_MEMBERS {
                return Err(full());
            }
            self.promised.insert(id.clone(), now + Millis::from(request.session_timeout_ms));
            let response =
                JoinGroupResponse { member_id: id, generation: -1, ..JoinGroupResponse::default() };
            answers.push((ticket, Ok(Answer::Joined(response))));
            return Ok(());
        }

        self.promised.remove(&id);
        self.protocol_type.clone_from(&request.protocol_type);
        member.stored.id.clone_from(&id);
        let former = former_id.and_then(|former_id| self.members.remove(&former_id));
        if let Some(former) = &former {
            member.stored.assignment = former.stored.assignment.clone();
            member.stored.instance_id.clone_from(&former.stored.instance_id);
            if self.leader == former.stored.id {
                self.leader.clone_from(&id);
            }
            let error = if former.stored.id == id { rebalancing() } else { fenced(&request.instance_id) };
            answers.extend(former.parked.map(|ticket| (ticket, Err(error))));
        }
        let same_offer =
            former.as_ref().is_some_and(|former| former.stored.protocols == member.stored.protocols);
        let replaced = former.map(|former| former.stored.id).filter(|former_id| *former_id != id);
        self.members.insert(id.clone(), member);

        let keeps_generation = match (self.phase, &replaced) {
            (Phase::Stable, Some(_)) => self.vote() == self.protocol,
            (Phase::Stable, None) => same_offer && self.leader != id,
            (Phase::Completing { .. }, None) => same_offer,
            _ => false,
        };
        if keeps_generation {
            let mut response = self.joined(&id);
            self.changed |= replaced.is_some();
            if let Some(former_id) = replaced.filter(|_| self.leader == id) {
                (response.skip_assignment, response.former_member_id) = (true, former_id);
            }
            answers.push((ticket, Ok(Answer::Joined(response))));
            return Ok(());
        }

        let gathering = matches!(self.phase, Phase::Empty | Phase::Preparing { gather_until: Some(_), .. });
        self.prepare(now, answers);
        if let (true, Phase::Preparing { deadline, gather_until }) = (gathering, &mut self.phase) {
            *gather_until = Some((now + Millis::from(request.initial_delay_ms)).min(*deadline));
        }
        self.members.get_mut(&id).expect("inserted above").parked = Some(ticket);
        self.try_completing(now, answers);
        Ok(())
    }

    pub fn sync(
        &mut self,
        now: Millis,
        ticket: Ticket,
        request: &SyncGroupRequest,
        caller: &GroupMembership,
        answers: &mut Answers,
    ) -> Result<(), Error> {
        self.hear(now, caller)?;
        let differs = |given: &String, ours: &String| !given.is_empty() && given != ours;
        if differs(&request.protocol_type, &self.protocol_type) || differs(&request.protocol, &self.protocol)
        {
            return Err(self.inconsistent());
        }
        match self.phase {
            Phase::Empty | Phase::Preparing { .. } => return Err(rebalancing()),
            Phase::Completing { .. } if caller.member_id == self.leader => {
                self.assign(&request.assignments)?
            }
            Phase::Completing { .. } | Phase::Stable => {}
        }
        let member = self.members.get_mut(&caller.member_id).expect("just heard from");
        answers.extend(member.parked.replace(ticket).map(|ticket| (ticket, Err(rebalancing()))));
        if self.phase == Phase::Stable {
            for member in self.members.values_mut() {
                let Some(ticket) = member.parked.take() else { continue };
                member.last_heard = now;
                let response = SyncGroupResponse {
                    assignment: member.stored.assignment.clone(),
                    protocol_type: self.protocol_type.clone(),
                    protocol: self.protocol.clone(),
                };
                answers.push((ticket, Ok(Answer::Synced(response))));
            }
        }
        Ok(())
    }

    pub fn heartbeat(&mut self, now: Millis, caller: &GroupMembership) -> Result<(), Error> {
        self.hear(now, caller)?;
        if matches!(self.phase, Phase::Preparing { .. }) { Err(rebalancing()) } else { Ok(()) }
    }

    pub fn leave(&mut self, now: Millis, who: &GroupMembership, answers: &mut Answers) -> Result<(), Error> {
        if self.promised.remove(&who.member_id).is_some() {
            return Ok(());
        }
        let member = match who.member_id.as_str() {
            "" => self.instance(&who.instance_id).ok_or_else(unknown_member)?,
            id => self.find(id, &who.instance_id)?,
        };
        let id = member.stored.id.clone();
        self.remove_if(now, answers, |member| member.stored.id == id);
        Ok(())
    }

    /// Whether the caller may commit offsets now. A transaction's commit needs no member, nor an assignment.
    pub fn check_commit(
        &mut self,
        now: Millis,
        caller: Option<&GroupMembership>,
        transactional: bool,
    ) -> Result<(), Error> {
        match caller {
            Some(_) if crate::planted::is_on(crate::planted::Bug::CommitFromAnyMember) => Ok(()),
            None if transactional || self.members.is_empty() => Ok(()),
            None => {
                let message = "the group has members, and only they may commit; stop its consumers first";
                Err(Error::new(ErrorCode::UnknownMember, message))
            }
            Some(caller) => {
                self.hear(now, caller)?;
                let completing = matches!(self.phase, Phase::Completing { .. });
                if completing && !transactional { Err(rebalancing()) } else { Ok(()) }
            }
        }
    }

    pub fn handle_timeout(&mut self, now: Millis, answers: &mut Answers) {
        self.promised.retain(|_, lapse| *lapse > now);
        self.remove_if(now, answers, |member| member.expiry().is_some_and(|expiry| expiry <= now));
        match self.phase {
            Phase::Completing { deadline } if deadline <= now => {
                self.remove_if(now, answers, |member| member.parked.is_none());
                self.prepare(now, answers);
            }
            // A static member keeps its place for its whole session, even if it misses a rebalance.
            Phase::Preparing { deadline, .. } if deadline <= now => {
                self.remove_if(now, answers, |member| member.parked.is_none() && !member.is_static());
            }
            _ => {}
        }
        self.try_completing(now, answers);
    }

    pub fn poll_timeout(&self) -> Option<Millis> {
        let phase = match self.phase {
            Phase::Preparing { deadline, gather_until } => Some(gather_until.unwrap_or(deadline)),
            Phase::Completing { deadline } => Some(deadline),
            Phase::Empty | Phase::Stable => None,
        };
        let sessions = self.members.values().filter_map(Member::expiry);
        sessions.chain(self.promised.values().copied()).chain(phase).min()
    }

    /// Since when it has had no members. For a group that never had any, 0.
    pub fn empty_since(&self) -> Option<Millis> {
        self.members.is_empty().then_some(self.empty_since)
    }

    /// Whether no member has an id, even an unused one.
    pub fn is_deserted(&self) -> bool {
        self.members.is_empty() && self.promised.is_empty()
    }

    /// The topics that members read, unless their subscriptions are in a format that we do not know.
    pub fn subscriptions(&self) -> Option<BTreeSet<&str>> {
        if !self.members.is_empty() && self.protocol_type != "consumer" {
            return None;
        }
        let mut topics = BTreeSet::new();
        for protocol in self.members.values().flat_map(|member| &member.stored.protocols) {
            topics.extend(subscribed_topics(&protocol.metadata)?);
        }
        Some(topics)
    }

    pub fn bytes(&self) -> usize {
        let promised = self.promised.keys().map(|id| 2 * id.len());
        self.members.values().map(Member::bytes).chain(promised).sum()
    }

    pub fn describe(&self, name: &str, with_members: bool) -> GroupDescription {
        let protocol = (self.phase == Phase::Stable).then_some(self.protocol.as_str());
        let describe = |member: &Member| {
            let mut description = member.describe(protocol);
            if protocol.is_some() {
                description.assignment = member.stored.assignment.clone();
            }
            description
        };
        GroupDescription {
            group: name.to_owned(),
            state: self.state().into(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().to_owned(),
            generation: self.generation,
            members: if with_members { self.members.values().map(describe).collect() } else { Vec::new() },
            coordinator: 0,
        }
    }

    fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Preparing { .. } => GroupState::PreparingRebalance,
            Phase::Completing { .. } => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    fn rebalance_timeout(&self) -> Millis {
        self.members.values().map(|member| member.stored.rebalance_timeout_ms).max().unwrap_or(0).into()
    }

    fn instance(&self, instance_id: &str) -> Option<&Member> {
        let mut candidates = self.members.values().take_while(|_| !instance_id.is_empty());
        candidates.find(|member| member.stored.instance_id == instance_id)
    }

    fn find(&self, member_id: &str, instance_id: &str) -> Result<&Member, Error> {
        match self.members.get(member_id) {
            Some(member) if instance_id.is_empty() || member.stored.instance_id == instance_id => Ok(member),
            _ if self.instance(instance_id).is_some() => Err(fenced(instance_id)),
            _ => Err(unknown_member()),
        }
    }

    /// Checks that the caller is a member of this generation, and extends its session.
    fn hear(&mut self, now: Millis, caller: &GroupMembership) -> Result<(), Error> {
        self.find(&caller.member_id, &caller.instance_id)?;
        if caller.generation != self.generation {
            let message = format!(
                "the group is in generation {}, not {}; join again",
                self.generation, caller.generation
            );
            return Err(Error::new(ErrorCode::IllegalGeneration, message));
        }
        self.members.get_mut(&caller.member_id).expect("just found").last_heard = now;
        Ok(())
    }

    /// Checks that the group has room for a member, and a protocol in common with it.
    fn check_fit(&self, protocol_type: &str, member: &Member, former_id: Option<&str>) -> Result<(), Error> {
        let others = || self.members.values().filter(|other| Some(other.stored.id.as_str()) != former_id);
        let mut offers = member.stored.protocols.iter();
        let shares = offers.any(|offer| others().all(|other| other.metadata(&offer.name).is_some()));
        if !shares || (others().next().is_some() && protocol_type != self.protocol_type) {
            return Err(self.inconsistent());
        }
        let kept =
            former_id.and_then(|id| self.members.get(id)).map_or(0, |former| former.stored.assignment.len());
        let bytes = others().chain([member]).map(Member::bytes).sum::<usize>() + kept;
        if others().count() >= MAX_MEMBERS || bytes > MAX_GROUP_BYTES { Err(full()) } else { Ok(()) }
    }

    fn inconsistent(&self) -> Error {
        let message = format!(
            "the group's members are of type {:?} and use {:?}; offer a protocol that they all support",
            self.protocol_type, self.protocol
        );
        Error::new(ErrorCode::InconsistentGroupProtocol, message)
    }

    /// The protocol that most members like best, of those that all support.
    fn vote(&self) -> String {
        let Some(first) = self.members.values().next() else { return String::new() };
        let names = first.stored.protocols.iter().map(|offer| &offer.name);
        let common = names.filter(|name| self.members.values().all(|member| member.metadata(name).is_some()));
        let mut votes: BTreeMap<_, usize> = common.map(|name| (name, 0)).collect();
        for member in self.members.values() {
            if let Some(offer) = member.stored.protocols.iter().find(|offer| votes.contains_key(&offer.name))
            {
                *votes.entry(&offer.name).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn remove_if(&mut self, now: Millis, answers: &mut Answers, mut condition: impl FnMut(&Member) -> bool) {
        let before = self.members.len();
        for (_, member) in self.members.extract_if(.., |_, member| condition(member)) {
            answers.extend(member.parked.map(|ticket| (ticket, Err(unknown_member()))));
        }
        if self.members.len() < before {
            self.changed = true;
            self.prepare(now, answers);
            self.try_completing(now, answers);
        }
    }

    /// Starts a rebalance, unless one is being prepared or there is no need.
    fn prepare(&mut self, now: Millis, answers: &mut Answers) {
        match self.phase {
            Phase::Preparing { .. } => return,
            Phase::Empty if self.members.is_empty() => return,
            _ => {}
        }
        for member in self.members.values_mut() {
            if let Some(ticket) = member.parked.take() {
                member.last_heard = now;
                answers.push((ticket, Err(rebalancing())));
            }
        }
        self.phase = Phase::Preparing { deadline: now + self.rebalance_timeout(), gather_until: None };
        self.changed = true;
    }

    /// Starts the next generation if the wait for joins is over.
    fn try_completing(&mut self, now: Millis, answers: &mut Answers) {
        let Phase::Preparing { deadline, gather_until } = self.phase else { return };
        if !self.members.is_empty() && gather_until.is_some_and(|until| now < until) {
            return;
        }
        let absent = || self.members.values().filter(|member| member.parked.is_none());
        if absent().any(|member| now < deadline || !member.is_static()) {
            self.phase = Phase::Preparing { deadline, gather_until: None };
            return;
        }
        let mut present = self.members.iter().filter(|(_, member)| member.parked.is_some()).map(|(id, _)| id);
        let leader = present.clone().find(|id| **id == self.leader).or_else(|| present.next()).cloned();
        if leader.is_none() && !self.members.is_empty() {
            // Only absent static members are left. Wait for one to return, or for their sessions to end.
            let deadline = now + self.rebalance_timeout().max(1000);
            self.phase = Phase::Preparing { deadline, gather_until: None };
            return;
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.vote();
        self.leader = leader.unwrap_or_default();
        self.changed = true;
        if self.members.is_empty() {
            (self.phase, self.empty_since) = (Phase::Empty, now);
            return;
        }
        self.phase = Phase::Completing { deadline: now + self.rebalance_timeout() };
        let mut parked = Vec::new();
        for (id, member) in &mut self.members {
            member.stored.assignment = Bytes::new();
            if let Some(ticket) = member.parked.take() {
                member.last_heard = now;
                parked.push((ticket, id.clone()));
            }
        }
        answers.extend(parked.into_iter().map(|(ticket, id)| (ticket, Ok(Answer::Joined(self.joined(&id))))));
    }

    fn joined(&self, member_id: &str) -> JoinGroupResponse {
        let shown = self.members.values().take_while(|_| member_id == self.leader);
        JoinGroupResponse {
            member_id: member_id.to_owned(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: shown.map(|member| member.describe(Some(&self.protocol))).collect(),
            ..JoinGroupResponse::default()
        }
    }

    fn assign(&mut self, assignments: &BTreeMap<String, Bytes>) -> Result<(), Error> {
        if self.bytes() + assignments.values().map(Bytes::len).sum::<usize>() > MAX_GROUP_BYTES {
            return Err(full());
        }
        for (id, member) in &mut self.members {
            member.stored.assignment = Bytes::copy_from_slice(assignments.get(id).map_or(&[], |share| share));
        }
        (self.phase, self.changed) = (Phase::Stable, true);
        Ok(())
    }
}

pub(super) fn unknown_member() -> Error {
    Error::new(ErrorCode::UnknownMember, "the group does not know this member; join again without an id")
}

fn rebalancing() -> Error {
    Error::new(ErrorCode::RebalanceInProgress, "the group is rebalancing; join again")
}

fn fenced(instance_id: &str) -> Error {
    let message = format!("another member has taken over instance id {instance_id:?}; give each its own");
    Error::new(ErrorCode::FencedInstance, message)
}

fn full() -> Error {
    let message = format!(
        "a group has at most {MAX_MEMBERS} members, with 8 MiB of subscriptions and assignments; split it"
    );
    Error::new(ErrorCode::GroupFull, message)
}
