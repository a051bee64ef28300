//! Consumer groups through the Kafka port.

use bytes::Bytes;
use logmill_kafka::protocol::{codes::*, *};

use crate::{kafka_client::*, kafka_cluster::Kafka, kafka_transactions::Producer};

/// Gets a member id, as clients do before they join.
async fn introduce(client: &mut Connection) -> String {
    let refused = client.call(&join_request("g", "")).await;
    assert_eq!(refused.error, MEMBER_ID_REQUIRED);
    refused.member_id
}

fn sync_request(joined: &JoinGroupResponse) -> SyncGroupRequest {
    let share = |member: &JoinedMember| MemberAssignment {
        member_id: member.member_id.clone(),
        assignment: Bytes::from(format!("for {}", member.member_id)),
    };
    SyncGroupRequest {
        group: "g".into(),
        generation: joined.generation,
        member_id: joined.member_id.clone(),
        assignments: joined.members.iter().map(share).collect(),
        ..Default::default()
    }
}

fn heartbeat(joined: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest {
        group: "g".into(),
        generation: joined.generation,
        member_id: joined.member_id.clone(),
        instance_id: None,
    }
}

async fn commit(client: &mut Connection, group: &str, offset: i64) {
    let request = commit_request(group, "t", offset);
    let stored = async || (client.call(&request).await.topics[0].partitions[0].error == NONE).then_some(());
    until("the offset is committed", stored).await;
}

async fn describe(client: &mut Connection) -> DescribedGroup {
    client
        .call(&DescribeGroupsRequest { groups: vec!["g".into()], ..Default::default() })
        .await
        .groups
        .remove(0)
}

#[tokio::test]
async fn members_that_join_together_wait_for_the_leaders_assignment() {
    let kafka = Kafka::start_with(1, &[]).await;
    let mut joining = Vec::new();
    for _ in 0..3 {
        let mut client = kafka.any().await;
        let member_id = introduce(&mut client).await;
        joining.push((client, member_id, 0));
    }
    for (client, member_id, id) in &mut joining {
        *id = client.send(9, &join_request("g", member_id)).await;
    }
    let mut members = Vec::new();
    for (mut client, _, id) in joining {
        let joined = client.receive::<JoinGroupRequest>(9, id).await;
        assert_eq!(
            (joined.generation, joined.members.len()),
            (1, if joined.leader == joined.member_id { 3 } else { 0 })
        );
        members.push((client, joined, 0));
    }

    members.sort_by_key(|(_, joined, _)| joined.leader == joined.member_id);
    let mut observer = kafka.any().await;
    for (client, joined, id) in &mut members {
        assert_eq!(describe(&mut observer).await.state, "CompletingRebalance");
        *id = client.send(5, &sync_request(joined)).await;
    }
    for (mut client, joined, id) in members {
        assert_eq!(
            client.receive::<SyncGroupRequest>(5, id).await.assignment,
            format!("for {}", joined.member_id)
        );
    }
}

#[tokio::test]
async fn a_group_and_its_offsets_survive_their_coordinator() {
    let mut kafka = Kafka::start(3).await;
    kafka.any().await.create_topic("t", 1, &[]).await;
    let (coordinator, mut client) = kafka.coordinator(0, "g").await;
    let member_id = introduce(&mut client).await;
    let joined = client.call(&join_request("g", &member_id)).await;
    let assignment = client.call(&sync_request(&joined)).await.assignment;
    let mut commit = OffsetCommitRequest { generation: 1, member_id, ..commit_request("g", "t", 0) };
    commit.topics[0].partitions[0] =
        CommitPartition { index: 0, offset: 42, leader_epoch: 7, metadata: "note".into() };
    assert_eq!(client.call(&commit).await.topics[0].partitions[0].error, NONE);

    kafka.cluster.kill(coordinator);
    let (_, mut client) = kafka.coordinator(0, "g").await;
    let expected =
        CommittedPartition { index: 0, offset: 42, leader_epoch: 7, metadata: "note".into(), error: NONE };
    assert_eq!(client.committed("g", "t", false).await, expected);
    assert_eq!(client.call(&heartbeat(&joined)).await.error, NONE);
    let group = describe(&mut client).await;
    assert_eq!((&*group.state, &group.members[0].assignment), ("Stable", &assignment));
}

#[tokio::test]
async fn a_static_leader_returns_without_assigning_in_old_and_new_versions() {
    let kafka = Kafka::start(1).await;
    let mut client = kafka.any().await;
    let request = JoinGroupRequest { instance_id: Some("one".into()), ..join_request("g", "") };
    let first = client.call(&request).await;
    let assignment = client.call(&sync_request(&first)).await.assignment;

    let old = client.call_at(8, &request).await;
    assert_eq!((old.generation, &old.leader, old.members.len()), (1, &first.member_id, 0));
    let new = client.call_at(9, &request).await;
    assert_eq!((new.generation, &new.leader, new.skip_assignment), (1, &new.member_id, true));
    assert_eq!(client.call(&sync_request(&new)).await.assignment, assignment);
    let zombie = HeartbeatRequest { instance_id: Some("one".into()), ..heartbeat(&old) };
    assert_eq!(client.call(&zombie).await.error, FENCED_INSTANCE_ID);
}

#[tokio::test]
async fn a_silent_member_is_removed_after_its_session() {
    let kafka = Kafka::start(1).await;
    let mut client = kafka.any().await;
    let request = |session_timeout_ms| JoinGroupRequest { session_timeout_ms, ..join_request("g", "") };
    assert_eq!(client.call_at(3, &request(5999)).await.error, INVALID_SESSION_TIMEOUT);
    let silent = client.call_at(3, &request(6000)).await;
    client.call(&sync_request(&silent)).await;
    let joined = client.call_at(3, &request(60_000)).await;
    assert_eq!((joined.generation, joined.members.len()), (2, 1));
    assert_eq!(client.call(&heartbeat(&silent)).await.error, UNKNOWN_MEMBER_ID);
}

#[tokio::test]
async fn offsets_go_with_their_topic() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    assert_eq!(
        client.call(&commit_request("g", "u", 1)).await.topics[0].partitions[0].error,
        UNKNOWN_TOPIC_OR_PARTITION
    );
    client.call(&commit_request("g", "t", 5)).await;
    assert_eq!(client.committed("g", "t", false).await.offset, 5);
    client.call_at(5, &DeleteTopicsRequest { names: vec!["t".into()], ..Default::default() }).await;
    client.create_topic("t", 1, &[]).await;
    assert_eq!(client.committed("g", "t", false).await, CommittedPartition::default());
}

#[tokio::test]
async fn a_native_consumer_resumes_where_a_kafka_consumer_stopped() {
    let (kafka, mut client) = Kafka::with_topic("t").await;
    client.produce("t", &batch(&["a:1", "b:2", "c:3"])).await.unwrap();
    client.call(&commit_request("g", "t", 1)).await;
    assert_eq!(kafka.logmill("consume t --group g --to-end").await, "2\n3\n");
    assert_eq!(client.committed("g", "t", false).await.offset, 3);
}

#[tokio::test]
async fn each_group_is_listed_by_one_node() {
    let kafka = Kafka::start(3).await;
    let mut client = kafka.any().await;
    client.create_topic("t", 1, &[]).await;
    let names: Vec<_> = (0..10).map(|number| format!("g{number}")).collect();
    for name in &names {
        commit(&mut client, name, 1).await;
    }
    let mut listed = Vec::new();
    for node in 1..=3 {
        let response = kafka.connect(node).await.call(&ListGroupsRequest::default()).await;
        listed.extend(response.groups.into_iter().map(|group| group.group));
    }
    listed.sort();
    assert_eq!(listed, names);
}

#[tokio::test]
async fn a_coordinator_that_was_replaced_while_it_hung_gives_no_old_offset() {
    let kafka = Kafka::start(3).await;
    kafka.any().await.create_topic("t", 1, &[]).await;
    let (old, mut at_old) = kafka.coordinator(0, "g").await;
    commit(&mut at_old, "g", 1).await;

    kafka.cluster.pause(old);
    // This node passes the first attempt on to the hung one, and has to give up on it.
    commit(&mut kafka.connect(old % 3 + 1).await, "g", 2).await;
    let request =
        OffsetFetchRequest { group: "g".into(), topics: Some(first_partition("t")), ..Default::default() };
    let id = at_old.send(7, &request).await;
    kafka.cluster.resume(old);
    let found = at_old.receive::<OffsetFetchRequest>(7, id).await.topics.remove(0).partitions.remove(0);
    assert!(
        found.offset == 2 || [COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR].contains(&found.error),
        "{found:?}"
    );
}

#[tokio::test]
async fn both_coordinators_come_back_from_their_compacted_logs() {
    let (mut kafka, mut client) = Kafka::with_topic("t").await;
    let member_id = introduce(&mut client).await;
    let joined = client.call(&join_request("g", &member_id)).await;
    client.call(&sync_request(&joined)).await;
    for offset in 1..=20 {
        commit(&mut client, "kept", offset).await;
        commit(&mut client, "deleted", offset).await;
    }
    client.call(&DeleteGroupsRequest { groups: vec!["deleted".into()] }).await;
    let producer = Producer::init(&mut client, "x", 600_000).await;
    client.call(&producer.add_offsets()).await;
    client.call(&producer.commit_offset(7)).await;

    kafka.logmill("topic compact __groups").await;
    kafka.logmill("topic compact __transactions").await;
    kafka.cluster.kill(1);
    kafka.cluster.restart(1);
    kafka.cluster.wait_healthy().await;
    let mut client = kafka.any().await;
    assert_eq!(client.call(&heartbeat(&joined)).await.error, NONE);
    assert_eq!(client.committed("kept", "t", true).await.offset, 20);
    assert_eq!(client.committed("deleted", "t", true).await, CommittedPartition::default());
    assert_eq!(client.committed("g", "t", true).await.error, UNSTABLE_OFFSET_COMMIT);
    assert_eq!(client.call(&producer.end(true)).await.error, NONE);
    until("the offset counts", async || (client.committed("g", "t", true).await.offset == 7).then_some(()))
        .await;
}

#[tokio::test]
async fn clients_cannot_write_to_the_coordinators_topics() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    commit(&mut client, "g", 1).await;
    assert!(client.metadata("__groups").await.topics[0].is_internal);
    assert_eq!(client.produce("__groups", &batch(&["k:v"])).await, Err(INVALID_TOPIC_EXCEPTION));
    let producer = Producer::init(&mut client, "x", 600_000).await;
    let request =
        AddPartitionsToTxnRequest { topics: first_partition("__groups"), ..producer.add_partitions() };
    assert_eq!(client.call(&request).await.topics[0].partitions[0].error, INVALID_REQUEST);
}
