//! Consumer groups through the native client.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use logmill_client::{
    Client, ConsumerBuilder, ErrorCode, GroupState, Position, RebalanceKind, TopicChanges, TopicPartition,
};
use logmill_tests::Cluster;

use crate::client_support::*;

type Changes = Arc<Mutex<Vec<(RebalanceKind, usize)>>>;

fn member(client: &Client) -> ConsumerBuilder {
    client.consumer().group("g").session_timeout(PATIENCE)
}

async fn join(builder: ConsumerBuilder) -> Numbers {
    let mut consumer = builder.build();
    consumer.subscribe(["t"]).await.unwrap();
    consumer
}

/// Also notes the kind of each rebalance, and how many partitions it concerned.
async fn join_watched(builder: ConsumerBuilder) -> (Numbers, Changes) {
    let changes = Changes::default();
    let noted = changes.clone();
    let builder = builder.on_rebalance(move |it| noted.lock().unwrap().push((it.kind(), it.offsets().len())));
    (join(builder).await, changes)
}

/// Polls the members until they have these numbers of partitions, and gives what they read meanwhile.
async fn settle(members: &mut [&mut Numbers], shares: &[usize]) -> Vec<i64> {
    let mut numbers = Vec::new();
    until("the partitions are shared out", async || {
        for member in members.iter_mut() {
            numbers.extend(poll(member).await);
        }
        members.iter().map(|member| member.positions().len()).eq(shares.iter().copied()).then_some(())
    })
    .await;
    numbers
}

async fn committed(client: &Client) -> i64 {
    client.admin().group_offsets("g").await.unwrap().values().sum()
}

#[tokio::test]
async fn members_come_and_go_with_few_moves_and_each_record_is_read_once() {
    let (_node, client) = node_with_topic(6).await;
    write(&client, "t", 0..6_000).await;
    let (mut first, changes) = join_watched(member(&client).commit_interval(PATIENCE)).await;
    let mut numbers = take(&mut first, 1_500).await;

    let mut second = join(member(&client)).await;
    numbers.extend(settle(&mut [&mut first, &mut second], &[3, 3]).await);
    let mut third = join(member(&client)).await;
    numbers.extend(settle(&mut [&mut first, &mut second, &mut third], &[2, 2, 2]).await);

    let group = until("the group is stable", async || {
        Some(client.admin().describe_group("g").await.unwrap())
            .filter(|group| group.state == GroupState::Stable)
    })
    .await;
    assert_eq!(group.protocol, "cooperative-sticky");
    assert!(group.members.iter().any(|member| member.partitions.iter().eq(first.positions().keys())));

    second.close().await.unwrap();
    third.close().await.unwrap();
    numbers.extend(settle(&mut [&mut first], &[6]).await);
    numbers.extend(take(&mut first, 6_000 - numbers.len()).await);
    assert_eq!(sorted(numbers), Vec::from_iter(0..6_000));
    assert_eq!(first.lag(), 0);
    use RebalanceKind::{Assigned, Revoked};
    assert_eq!(changes.lock().unwrap()[..3], [(Assigned, 6), (Revoked, 3), (Revoked, 1)]);
}

#[tokio::test]
async fn an_automatic_commit_covers_a_record_only_once_the_next_is_asked_for() {
    let (_node, client) = node_with_topic(1).await;
    write(&client, "t", 0..10).await;
    let mut consumer = join(member(&client).commit_interval(Duration::from_millis(10))).await;
    take(&mut consumer, 4).await;
    until("three are committed", async || (committed(&client).await == 3).then_some(())).await;

    drop(consumer);
    let mut successor = join(member(&client).commit_interval(PATIENCE)).await;
    assert_eq!(take(&mut successor, 2).await, [3, 4]);
    successor.close().await.unwrap();
    assert_eq!(committed(&client).await, 5);
}

#[tokio::test]
async fn manual_commits_are_the_only_ones() {
    let (_node, client) = node_with_topic(1).await;
    write(&client, "t", 0..10).await;
    let mut consumer = join(member(&client).manual_commits()).await;
    take(&mut consumer, 4).await;
    consumer.commit().await.unwrap();
    assert_eq!(committed(&client).await, 4);
    consumer.commit_offsets(&[(TopicPartition::new("t", 0), 2)].into()).await.unwrap();
    take(&mut consumer, 4).await;
    consumer.close().await.unwrap();

    let mut assigned: Numbers = member(&client).build();
    assigned.assign_topic("t").await.unwrap();
    assert_eq!(take(&mut assigned, 1).await, [2]);
    assigned.close().await.unwrap();
    assert_eq!(committed(&client).await, 3);
}

#[tokio::test]
async fn a_callback_can_seek_on_assignment_and_commit_on_revocation() {
    let (_node, client) = node_with_topic(2).await;
    write(&client, "t", 0..20).await;
    let mut first = join(member(&client).manual_commits().on_rebalance(|change| match change.kind() {
        RebalanceKind::Assigned => {
            assert!((0..2).all(|index| change.seek(&TopicPartition::new("t", index), 8)))
        }
        _ => change.commit(),
    }))
    .await;
    assert_eq!(sorted(take(&mut first, 4).await), [16, 17, 18, 19]);

    let mut second = join(member(&client).manual_commits()).await;
    assert_eq!(settle(&mut [&mut first, &mut second], &[1, 1]).await, [0; 0]);
    assert_eq!(client.admin().group_offsets("g").await.unwrap(), second.positions());
    assert_eq!(committed(&client).await, 10);
}

#[tokio::test]
async fn a_static_member_returns_without_a_rebalance_and_fences_its_former_self() {
    let (_node, client) = node_with_topic(4).await;
    let mut first = join(member(&client).instance_id("one")).await;
    let mut second = join(member(&client).instance_id("two")).await;
    settle(&mut [&mut first, &mut second], &[2, 2]).await;
    let (share, generation) =
        (first.positions(), client.admin().describe_group("g").await.unwrap().generation);

    first.close().await.unwrap();
    let mut returned = join(member(&client).instance_id("one")).await;
    settle(&mut [&mut returned], &[2]).await;
    assert_eq!(returned.positions(), share);

    let mut usurper = join(member(&client).instance_id("two")).await;
    settle(&mut [&mut usurper], &[2]).await;
    assert_eq!(within(second.recv()).await.unwrap_err().code(), Some(ErrorCode::FencedInstance));
    assert!(within(second.recv()).await.unwrap().is_none());
    assert_eq!(client.admin().describe_group("g").await.unwrap().generation, generation);

    usurper.close().await.unwrap();
    client.admin().remove_group_instance("g", "two").await.unwrap();
    settle(&mut [&mut returned], &[4]).await;
}

#[tokio::test]
async fn a_silent_members_partitions_move_after_its_session_timeout() {
    let (_node, client) = node_with_topic(2).await;
    let mut silent = join(member(&client).instance_id("one").session_timeout(Duration::from_secs(1))).await;
    settle(&mut [&mut silent], &[2]).await;
    silent.close().await.unwrap();
    settle(&mut [&mut join(member(&client)).await], &[2]).await;
}

#[tokio::test]
async fn a_stalled_member_loses_its_partitions_cannot_commit_and_comes_back() {
    let (_node, client) = node_with_topic(1).await;
    write(&client, "t", 0..10).await;
    let builder = member(&client).manual_commits().processing_timeout(Duration::from_secs(2));
    let (mut stalled, changes) = join_watched(builder).await;
    take(&mut stalled, 8).await;

    let mut other = join(member(&client)).await;
    assert_eq!(take(&mut other, 3).await, [0, 1, 2]);
    other.close().await.unwrap();
    assert_eq!(stalled.commit().await.unwrap_err().code(), Some(ErrorCode::RebalanceInProgress));

    assert_eq!(take(&mut stalled, 1).await, [3]);
    use RebalanceKind::{Assigned, Lost};
    assert_eq!(*changes.lock().unwrap(), [(Assigned, 1), (Lost, 1), (Assigned, 1)]);
}

#[tokio::test]
async fn added_partitions_and_a_new_subscription_are_taken_up() {
    let (_node, client) = node_with_topic(1).await;
    create(&client, "other", 2).await;
    let mut consumer = join(member(&client)).await;
    settle(&mut [&mut consumer], &[1]).await;
    client.admin().alter_topic("t", TopicChanges::new().partitions(3)).await.unwrap();
    settle(&mut [&mut consumer], &[3]).await;

    assert_eq!(consumer.subscribe(["absent"]).await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    consumer.subscribe(["other"]).await.unwrap();
    settle(&mut [&mut consumer], &[2]).await;
    assert!(consumer.positions().keys().all(|name| name.topic == "other"));
}

#[tokio::test]
async fn lag_is_shown_and_an_empty_group_can_be_reset_and_deleted() {
    let (_node, client) = node_with_topic(1).await;
    let admin = client.admin();
    write(&client, "t", 0..10).await;
    let mut consumer = join(member(&client).manual_commits()).await;
    take(&mut consumer, 4).await;
    consumer.commit().await.unwrap();
    let lag = admin.group_lag("g").await.unwrap().remove(0);
    assert_eq!((lag.committed, lag.end, lag.lag, lag.member.is_some()), (Some(4), 10, 6, true));
    assert_eq!(
        admin.reset_group("g", "t", Position::End).await.unwrap_err().code(),
        Some(ErrorCode::GroupNotEmpty)
    );
    assert_eq!(admin.delete_group("g").await.unwrap_err().code(), Some(ErrorCode::GroupNotEmpty));
    consumer.close().await.unwrap();

    for (position, expected) in
        [(Position::Time(6_500), 7), (Position::Offset(99), 10), (Position::Beginning, 0)]
    {
        admin.reset_group("g", "t", position).await.unwrap();
        let mut consumer = join(member(&client).stop_at_end()).await;
        assert_eq!(take(&mut consumer, 10 - expected as usize).await, Vec::from_iter(expected..10));
        assert!(within(consumer.recv()).await.unwrap().is_none());
        consumer.close().await.unwrap();
    }

    assert_eq!(admin.list_groups().await.unwrap()[0].name, "g");
    admin.set_group_offsets("h", &[(TopicPartition::new("t", 0), 1)].into()).await.unwrap();
    admin.delete_group_offsets("h", &[TopicPartition::new("t", 0)]).await.unwrap();
    assert!(admin.group_offsets("h").await.unwrap().is_empty());
    admin.delete_group("g").await.unwrap();
    assert_eq!(admin.describe_group("g").await.unwrap_err().code(), Some(ErrorCode::UnknownGroup));
}

#[tokio::test]
async fn the_coordinators_death_loses_no_commit_and_moves_no_partition() {
    let mut cluster = Cluster::start(3).await;
    let client = connect(cluster.bootstrap()).await;
    create(&client, "t", 3).await;
    write(&client, "t", 0..300).await;
    let (mut consumer, changes) = join_watched(member(&client).manual_commits()).await;

    let mut numbers = Vec::new();
    for _ in 0..2 {
        numbers.extend(take(&mut consumer, 100).await);
        let coordinator = client.admin().describe_group("g").await.unwrap().coordinator;
        consumer.commit().await.unwrap();
        cluster.kill(coordinator);
        assert_eq!(committed(&client).await, numbers.len() as i64);

        numbers.extend(take(&mut consumer, 10).await);
        consumer.commit().await.unwrap();
        cluster.restart(coordinator);
    }
    assert_eq!(*changes.lock().unwrap(), [(RebalanceKind::Assigned, 3)]);
    consumer.close().await.unwrap();

    cluster.kill_all();
    (1..=3).for_each(|node| cluster.restart(node));
    numbers.extend(take(&mut join(member(&client)).await, 80).await);
    assert_complete(&numbers, 3, 300);
}
