mod limits;
mod offsets;
mod rebalancing;

use std::collections::HashMap;

use bytes::Bytes;
use logmill_proto::v1::*;

use super::machine::{Answer, Groups, Ticket};
use crate::coordinator::{Millis, Rig};

const SESSION: Millis = 10_000;
const REBALANCE: Millis = 30_000;

/// The group "g", driven by calls that return once their records are committed.
struct Test {
    rig: Rig<Groups>,
    answers: HashMap<Ticket, Result<Answer, Error>>,
    tickets: u64,
}

impl Test {
    fn new() -> Self {
        Self { rig: Rig::new(), answers: HashMap::new(), tickets: 0 }
    }

    /// A stable group whose first member leads. Each one's assignment is its own id.
    fn stable(requests: &[JoinGroupRequest]) -> (Self, Vec<GroupMembership>) {
        let mut test = Self::new();
        let gathering =
            requests.iter().map(|request| JoinGroupRequest { initial_delay_ms: 1, ..request.clone() });
        let tickets: Vec<_> = gathering.map(|request| test.join(&request)).collect();
        test.wait(1);
        let joined: Vec<_> = tickets.into_iter().map(|ticket| test.joined(ticket).unwrap()).collect();
        assert_eq!(joined[0].leader, joined[0].member_id);
        let members: Vec<_> = (joined.iter().zip(requests))
            .map(|(joined, request)| GroupMembership {
                instance_id: request.instance_id.clone(),
                ..member(joined)
            })
            .collect();
        test.sync(&members[0], &members);
        (test, members)
    }

    fn park(&mut self, call: impl FnOnce(&mut Groups, Millis, Ticket) -> Result<(), Error>) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        if let Err(error) = call(&mut self.rig.machine, self.rig.now, ticket) {
            self.answers.insert(ticket, Err(error));
        }
        self.wait(0);
        ticket
    }

    fn wait(&mut self, time: Millis) {
        self.rig.wait(time);
        for (ticket, answer) in self.rig.commit() {
            assert!(self.answers.insert(ticket, answer).is_none(), "{ticket:?} was answered twice");
        }
    }

    fn join(&mut self, request: &JoinGroupRequest) -> Ticket {
        self.park(|groups, now, ticket| groups.join(now, ticket, request))
    }

    fn rejoin(&mut self, who: &GroupMembership, request: JoinGroupRequest) -> Ticket {
        self.join(&JoinGroupRequest { member_id: who.member_id.clone(), ..request })
    }

    fn sync(&mut self, who: &GroupMembership, assigned: &[GroupMembership]) -> Ticket {
        let shares = assigned.iter().map(|to| (to.member_id.clone(), Bytes::from(to.member_id.clone())));
        let member = Some(who.clone());
        let request = SyncGroupRequest {
            group: "g".into(),
            member,
            assignments: shares.collect(),
            ..Default::default()
        };
        self.park(|groups, now, ticket| groups.sync(now, ticket, &request))
    }

    fn is_parked(&self, ticket: Ticket) -> bool {
        !self.answers.contains_key(&ticket)
    }

    fn joined(&self, ticket: Ticket) -> Result<JoinGroupResponse, ErrorCode> {
        match &self.answers[&ticket] {
            Ok(Answer::Joined(response)) => Ok(response.clone()),
            Ok(other) => panic!("a join got {other:?}"),
            Err(error) => Err(error.code()),
        }
    }

    fn assignment(&self, ticket: Ticket) -> Result<Bytes, ErrorCode> {
        match &self.answers[&ticket] {
            Ok(Answer::Synced(response)) => Ok(response.assignment.clone()),
            Ok(other) => panic!("a sync got {other:?}"),
            Err(error) => Err(error.code()),
        }
    }

    fn heartbeat(&mut self, who: &GroupMembership) -> Result<(), ErrorCode> {
        let request = HeartbeatRequest { group: "g".into(), member: Some(who.clone()) };
        self.rig.machine.heartbeat(self.rig.now, &request).map_err(|error| error.code())
    }

    /// Lets time pass while one member sends heartbeats and does nothing else.
    fn keep_alive(&mut self, who: &GroupMembership, time: Millis) {
        for _ in 0..time / 5000 {
            let _ = self.heartbeat(who);
            self.wait(5000);
        }
    }

    fn leave(&mut self, who: &GroupMembership) -> Option<ErrorCode> {
        let request = LeaveGroupRequest { group: "g".into(), members: vec![who.clone()] };
        let outcomes = self.rig.machine.leave(self.rig.now, &request);
        self.wait(0);
        outcomes[0].error.as_ref().map(Error::code)
    }

    /// The state, generation and number of members.
    fn shape(&self) -> (GroupState, i32, usize) {
        let group = self.rig.machine.describe("g").unwrap();
        (group.state(), group.generation, group.members.len())
    }
}

/// A consumer of one topic. Its member id sorts by its name.
fn consumer(name: &str, topic: &str) -> JoinGroupRequest {
    let metadata = [b"\0\0\0\0\0\x01\0", &[topic.len() as u8][..], topic.as_bytes()].concat().into();
    JoinGroupRequest {
        group: "g".into(),
        session_timeout_ms: SESSION as u32,
        rebalance_timeout_ms: REBALANCE as u32,
        protocol_type: "consumer".into(),
        protocols: vec![GroupProtocol { name: "range".into(), metadata }],
        client_id: name.into(),
        ..Default::default()
    }
}

fn static_consumer(name: &str) -> JoinGroupRequest {
    JoinGroupRequest { instance_id: name.into(), ..consumer(name, "t") }
}

fn member(joined: &JoinGroupResponse) -> GroupMembership {
    GroupMembership {
        member_id: joined.member_id.clone(),
        generation: joined.generation,
        ..Default::default()
    }
}
