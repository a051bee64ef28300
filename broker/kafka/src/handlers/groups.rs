//! FindCoordinator, JoinGroup, SyncGroup, Heartbeat, LeaveGroup, DescribeGroups, ListGroups and DeleteGroups.

use logmill_proto::v1::{self as native, Error, ErrorCode, GroupMembership, GroupState};

use super::{Call, distinct, metadata::coordinator_address};
use crate::{
    errors,
    protocol::{codes::*, *},
};

/// Kafka's `group.min.session.timeout.ms`.
const MIN_SESSION_TIMEOUT_MS: i32 = 6000;
const GROUP_TYPE: &str = "classic";

pub(super) async fn find_coordinator(
    call: Call<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    if call.version < 4 {
        let Coordinator { node_id, host, port, error, error_message, .. } =
            coordinator(call, request.key_type, request.key).await;
        return FindCoordinatorResponse { node_id, host, port, error, error_message, ..Default::default() };
    }
    let mut coordinators: Vec<Coordinator> = Vec::new();
    for key in request.keys {
        // Each failure can take seconds, so the keys after one share it.
        coordinators.push(match coordinators.last() {
            Some(failed) if failed.error == COORDINATOR_NOT_AVAILABLE => {
                Coordinator { key, ..failed.clone() }
            }
            _ => coordinator(call, request.key_type, key).await,
        });
    }
    FindCoordinatorResponse { coordinators, ..Default::default() }
}

async fn coordinator(call: Call<'_>, key_type: i8, key: String) -> Coordinator {
    let node = match key_type {
        0 => call.broker.group_coordinator(&key).await,
        1 => call.broker.transaction_coordinator(&key).await,
        _ => {
            let error_message = Some("only groups and transactions have coordinators".into());
            return Coordinator { key, error: INVALID_REQUEST, error_message, ..Default::default() };
        }
    };
    let failure = match node.map(|node| coordinator_address(call, node)) {
        Ok(Some(MetadataBroker { id, host, port, .. })) => {
            return Coordinator { key, node_id: id, host, port, ..Default::default() };
        }
        Ok(None) => None,
        Err(error) => Some(error),
    };
    let error = failure.as_ref().and_then(errors::denial).unwrap_or(COORDINATOR_NOT_AVAILABLE);
    Coordinator { key, error, error_message: failure.map(|failure| failure.message), ..Default::default() }
}

pub(super) async fn join(call: Call<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let refusal = JoinGroupResponse { member_id: request.member_id.clone(), ..Default::default() };
    if request.session_timeout_ms < MIN_SESSION_TIMEOUT_MS {
        return JoinGroupResponse { error: INVALID_SESSION_TIMEOUT, ..refusal };
    }
    let protocols = request.protocols.into_iter();
    let joined = call.broker.join_group(native::JoinGroupRequest {
        group: request.group,
        member_id: request.member_id,
        instance_id: request.instance_id.unwrap_or_default(),
        session_timeout_ms: request.session_timeout_ms.unsigned_abs(),
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().unwrap_or(0),
        protocol_type: request.protocol_type.clone(),
        protocols: protocols
            .map(|JoinProtocol { name, metadata }| native::GroupProtocol { name, metadata })
            .collect(),
        client_id: call.client_id.to_owned(),
        client_host: format!("/{}", call.client_host),
        id_first: call.version >= 4,
        initial_delay_ms: call.config.initial_rebalance_delay.as_millis().try_into().unwrap_or(u32::MAX),
    });
    let mut joined = match joined.await {
        Ok(joined) => joined,
        Err(error) => return JoinGroupResponse { error: errors::group(&error), ..refusal },
    };
    if joined.generation < 0 {
        return JoinGroupResponse { error: MEMBER_ID_REQUIRED, member_id: joined.member_id, ..refusal };
    }
    if joined.skip_assignment && call.version < 9 {
        // The only way to keep an older client from assigning is to tell it that another leads.
        (joined.leader, joined.members) = (joined.former_member_id, Vec::new());
    }
    let members = joined.members.into_iter().map(|member| JoinedMember {
        member_id: member.member_id,
        instance_id: nullable(member.instance_id),
        metadata: member.metadata,
    });
    JoinGroupResponse {
        generation: joined.generation,
        protocol_type: Some(request.protocol_type),
        protocol: joined.protocol,
        leader: joined.leader,
        skip_assignment: joined.skip_assignment,
        member_id: joined.member_id,
        members: members.collect(),
        ..Default::default()
    }
}

pub(super) async fn sync(call: Call<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let synced = call.broker.sync_group(native::SyncGroupRequest {
        group: request.group,
        member: Some(membership(request.member_id, request.instance_id, request.generation)),
        assignments: request
            .assignments
            .into_iter()
            .map(|share| (share.member_id, share.assignment))
            .collect(),
        protocol_type: request.protocol_type.unwrap_or_default(),
        protocol: request.protocol.unwrap_or_default(),
    });
    match synced.await {
        Ok(synced) => SyncGroupResponse {
            protocol_type: Some(synced.protocol_type),
            protocol: Some(synced.protocol),
            assignment: synced.assignment,
            ..Default::default()
        },
        Err(error) => SyncGroupResponse { error: errors::group(&error), ..Default::default() },
    }
}

pub(super) async fn heartbeat(call: Call<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let member = Some(membership(request.member_id, request.instance_id, request.generation));
    let result = call.broker.heartbeat(native::HeartbeatRequest { group: request.group, member }).await;
    HeartbeatResponse { error: code(result.as_ref().err()), ..Default::default() }
}

pub(super) async fn leave(call: Call<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leaving = match call.version {
        ..3 => vec![LeavingMember { member_id: request.member_id, ..Default::default() }],
        _ => request.members,
    };
    let members = leaving.iter().map(|who| membership(who.member_id.clone(), who.instance_id.clone(), -1));
    let left = call
        .broker
        .leave_group(native::LeaveGroupRequest { group: request.group, members: members.collect() });
    let outcomes = match left.await {
        Ok(left) => left.members,
        Err(error) => return LeaveGroupResponse { error: errors::group(&error), ..Default::default() },
    };
    let members: Vec<_> = (leaving.into_iter().zip(outcomes))
        .map(|(who, outcome)| LeftMember {
            member_id: who.member_id,
            instance_id: who.instance_id,
            error: code(outcome.error.as_ref()),
        })
        .collect();
    let error = members.first().filter(|_| call.version < 3).map_or(NONE, |only| only.error);
    LeaveGroupResponse { error, members, ..Default::default() }
}

pub(super) async fn describe(call: Call<'_>, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut groups = Vec::new();
    for group in distinct(request.groups, String::clone) {
        let described =
            call.broker.describe_group(native::DescribeGroupRequest { group: group.clone() }).await;
        let describe_member = |member: native::GroupMember| DescribedMember {
            member_id: member.member_id,
            instance_id: nullable(member.instance_id),
            client_id: member.client_id,
            client_host: member.client_host,
            metadata: member.metadata,
            assignment: member.assignment,
        };
        groups.push(match described {
            Ok(described) => DescribedGroup {
                group,
                state: state_name(described.state()).into(),
                protocol_type: described.protocol_type,
                protocol: described.protocol,
                members: described.members.into_iter().map(describe_member).collect(),
                ..Default::default()
            },
            Err(error) if error.code() == ErrorCode::UnknownGroup => {
                DescribedGroup { group, state: "Dead".into(), ..Default::default() }
            }
            Err(error) => DescribedGroup { group, error: errors::group(&error), ..Default::default() },
        });
    }
    DescribeGroupsResponse { groups, ..Default::default() }
}

/// Clients ask every node, and join the answers.
pub(super) async fn list(call: Call<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let groups =
        match call.broker.list_groups(native::ListGroupsRequest { local_only: true, shard: None }).await {
            Ok(listed) => listed.groups.into_iter(),
            Err(_) => return ListGroupsResponse { error: COORDINATOR_NOT_AVAILABLE, ..Default::default() },
        };
    let passes = |filter: &[String], value: &str| {
        filter.is_empty() || filter.iter().take(64).any(|wanted| wanted.eq_ignore_ascii_case(value))
    };
    let groups = groups
        .filter(|group| {
            passes(&request.states, state_name(group.state())) && passes(&request.types, GROUP_TYPE)
        })
        .map(|group| ListedGroup {
            state: state_name(group.state()).into(),
            group: group.group,
            protocol_type: group.protocol_type,
            group_type: GROUP_TYPE.into(),
        });
    ListGroupsResponse { groups: groups.collect(), ..Default::default() }
}

pub(super) async fn delete(call: Call<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut groups = Vec::new();
    for group in distinct(request.groups, String::clone) {
        let result = call.broker.delete_group(native::DeleteGroupRequest { group: group.clone() }).await;
        groups.push(DeletedGroup { group, error: code(result.as_ref().err()) });
    }
    DeleteGroupsResponse { groups, ..Default::default() }
}

pub(super) fn membership(member_id: String, instance_id: Option<String>, generation: i32) -> GroupMembership {
    GroupMembership { member_id, instance_id: instance_id.unwrap_or_default(), generation }
}

pub(super) fn code(error: Option<&Error>) -> i16 {
    error.map_or(NONE, errors::group)
}

fn nullable(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::PreparingRebalance => "PreparingRebalance",
        GroupState::CompletingRebalance => "CompletingRebalance",
        GroupState::Stable => "Stable",
        _ => "Unknown",
    }
}
