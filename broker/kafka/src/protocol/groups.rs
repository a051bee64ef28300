//! Messages of consumer groups and their offsets.

use bytes::Bytes;

use super::{log::OPERATIONS_OMITTED, wire::messages};

messages! {
    TopicPartitions { name: String, partitions: Vec<i32> }
    TopicErrors { name: String, partitions: Vec<PartitionError> }
    PartitionError { index: i32, error: i16 }

    FindCoordinatorRequest { key: String [..=3], key_type: i8 [1..], keys: Vec<String> [4..] }
    FindCoordinatorResponse {
        throttle_ms: i32 [1..],
        error: i16 [..=3],
        error_message: Option<String> [1..=3],
        node_id: i32 [..=3],
        host: String [..=3],
        port: i32 [..=3],
        coordinators: Vec<Coordinator> [4..],
    }
    Coordinator {
        key: String,
        node_id: i32 = -1,
        host: String,
        port: i32 = -1,
        error: i16,
        error_message: Option<String>,
    }

    JoinGroupRequest {
        group: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: String,
        instance_id: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<JoinProtocol>,
        reason: Option<String> [8..],
    }
    JoinProtocol { name: String, metadata: Bytes }
    JoinGroupResponse {
        throttle_ms: i32 [2..],
        error: i16,
        generation: i32 = -1,
        protocol_type: Option<String> [7..],
        protocol: String,
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        members: Vec<JoinedMember>,
    }
    JoinedMember { member_id: String, instance_id: Option<String> [5..], metadata: Bytes }

    SyncGroupRequest {
        group: String,
        generation: i32,
        member_id: String,
        instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignments: Vec<MemberAssignment>,
    }
    MemberAssignment { member_id: String, assignment: Bytes }
    SyncGroupResponse {
        throttle_ms: i32 [1..],
        error: i16,
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignment: Bytes,
    }

    HeartbeatRequest { group: String, generation: i32, member_id: String, instance_id: Option<String> [3..] }
    HeartbeatResponse { throttle_ms: i32 [1..], error: i16 }

    LeaveGroupRequest { group: String, member_id: String [..=2], members: Vec<LeavingMember> [3..] }
    LeavingMember { member_id: String, instance_id: Option<String>, reason: Option<String> [5..] }
    LeaveGroupResponse { throttle_ms: i32 [1..], error: i16, members: Vec<LeftMember> [3..] }
    LeftMember { member_id: String, instance_id: Option<String>, error: i16 }

    OffsetCommitRequest {
        group: String,
        generation: i32 = -1,
        member_id: String,
        instance_id: Option<String> [7..],
        retention_ms: i64 [..=4] = -1,
        topics: Vec<CommitTopic>,
    }
    CommitTopic { name: String, partitions: Vec<CommitPartition> }
    CommitPartition { index: i32, offset: i64, leader_epoch: i32 [6..] = -1, metadata: String }
    OffsetCommitResponse { throttle_ms: i32 [3..], topics: Vec<TopicErrors> }

    OffsetFetchRequest {
        group: String [..=7],
        topics: Option<Vec<TopicPartitions>> [..=7],
        groups: Vec<OffsetFetchGroup> [8..],
        require_stable: bool [7..],
    }
    OffsetFetchGroup { group: String, topics: Option<Vec<TopicPartitions>> }
    OffsetFetchResponse {
        throttle_ms: i32 [3..],
        topics: Vec<CommittedTopic> [..=7],
        error: i16 [2..=7],
        groups: Vec<CommittedGroup> [8..],
    }
    CommittedGroup { group: String, topics: Vec<CommittedTopic>, error: i16 }
    CommittedTopic { name: String, partitions: Vec<CommittedPartition> }
    CommittedPartition { index: i32, offset: i64 = -1, leader_epoch: i32 [5..] = -1, metadata: String, error: i16 }

    OffsetDeleteRequest { group: String, topics: Vec<TopicPartitions> }
    OffsetDeleteResponse { error: i16, throttle_ms: i32, topics: Vec<TopicErrors> }

    DescribeGroupsRequest { groups: Vec<String>, include_operations: bool [3..] }
    DescribeGroupsResponse { throttle_ms: i32 [1..], groups: Vec<DescribedGroup> }
    DescribedGroup {
        error: i16,
        group: String,
        state: String,
        protocol_type: String,
        protocol: String,
        members: Vec<DescribedMember>,
        operations: i32 [3..] = OPERATIONS_OMITTED,
    }
    DescribedMember {
        member_id: String,
        instance_id: Option<String> [4..],
        client_id: String,
        client_host: String,
        metadata: Bytes,
        assignment: Bytes,
    }

    ListGroupsRequest { states: Vec<String> [4..], types: Vec<String> [5..] }
    ListGroupsResponse { throttle_ms: i32 [1..], error: i16, groups: Vec<ListedGroup> }
    ListedGroup { group: String, protocol_type: String, state: String [4..], group_type: String [5..] }

    DeleteGroupsRequest { groups: Vec<String> }
    DeleteGroupsResponse { throttle_ms: i32, groups: Vec<DeletedGroup> }
    DeletedGroup { group: String, error: i16 }
}
