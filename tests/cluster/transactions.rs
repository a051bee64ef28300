//! Transactions through the native client.

use std::{ops::Range, time::Duration};

use logmill_client::{
    Client, ErrorCode, ErrorKind, Outgoing, Producer, ProducerBuilder, TopicChanges, TopicProducer,
    TransactionState,
};
use logmill_tests::Cluster;

use crate::client_support::*;

fn transactional(client: &Client) -> ProducerBuilder {
    client.producer().transactional_id("tx").transaction_timeout(PATIENCE)
}

async fn open(builder: ProducerBuilder, topic: &str) -> (Producer, TopicProducer<(), i64>) {
    let producer = builder.build().await.unwrap();
    (producer.clone(), producer.topic(topic).await.unwrap())
}

async fn send(sender: &TopicProducer<(), i64>, numbers: impl IntoIterator<Item = i64>) {
    for number in numbers {
        let partition = number.unsigned_abs() as u32 % sender.partitions();
        sender.send_record(Outgoing::new(&(), &number).partition(partition)).await.unwrap();
    }
}

/// Readers see a commit a moment after the producer does.
async fn assert_committed(client: &Client, topic: &str, expected: Range<i64>) {
    let enough =
        async || Some(read_numbers(client, topic).await).filter(|it| it.len() >= expected.clone().count());
    assert_eq!(sorted(until("the commit is visible", enough).await), Vec::from_iter(expected));
}

#[tokio::test]
async fn readers_see_committed_transactions_only_unless_they_ask() {
    let (_node, client) = node_with_topic(2).await;
    create(&client, "other", 1).await;
    let (producer, sender) = open(transactional(&client), "t").await;
    let other = producer.topic("other").await.unwrap();
    let mut eager: Numbers = client.consumer().read_uncommitted().build();
    eager.assign_topic("t").await.unwrap();

    producer.begin().unwrap();
    send(&sender, -4..0).await;
    send(&other, -4..0).await;
    producer.flush().await.unwrap();
    assert_eq!(sorted(take(&mut eager, 4).await), [-4, -3, -2, -1]);
    assert_eq!(read_numbers(&client, "t").await, [0; 0]);
    producer.abort().await.unwrap();

    for numbers in [0..4, 4..4, 4..10] {
        producer.begin().unwrap();
        send(&sender, numbers.clone()).await;
        send(&other, numbers).await;
        producer.commit().await.unwrap();
    }
    assert_committed(&client, "t", 0..10).await;
    assert_committed(&client, "other", 0..10).await;
}

#[tokio::test]
async fn calls_out_of_turn_are_refused_and_an_abort_fails_what_is_queued() {
    let (_node, client) = node_with_topic(1).await;
    let (producer, sender) = open(transactional(&client).linger(PATIENCE), "t").await;
    assert_eq!(sender.send(&(), &-1).await.unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(producer.commit().await.unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(producer.abort().await.unwrap_err().kind(), ErrorKind::Usage);
    producer.begin().unwrap();
    assert_eq!(producer.begin().unwrap_err().kind(), ErrorKind::Usage);

    let queued = sender.send(&(), &-1).await.unwrap();
    producer.abort().await.unwrap();
    assert_eq!(queued.await.unwrap_err().kind(), ErrorKind::Aborted);
    producer.flush().await.unwrap();
}

#[tokio::test]
async fn a_failed_record_prevents_the_commit() {
    let (_node, client) = node_with_topic(1).await;
    client
        .admin()
        .alter_topic("t", TopicChanges::new().set("message.timestamp.after.max.ms", 60_000))
        .await
        .unwrap();
    let (producer, sender) = open(transactional(&client).batch_bytes(1), "t").await;
    producer.begin().unwrap();
    send(&sender, -3..0).await;
    sender.send_record(Outgoing::new(&(), &-9).timestamp(i64::MAX)).await.unwrap();
    let error = producer.commit().await.unwrap_err();
    assert!(error.code() == Some(ErrorCode::InvalidTimestamp) && !error.may_have_happened(), "{error}");
    producer.abort().await.unwrap();

    producer.begin().unwrap();
    send(&sender, 0..3).await;
    producer.commit().await.unwrap();
    assert_committed(&client, "t", 0..3).await;
}

#[tokio::test]
async fn a_successor_fences_the_producer_and_aborts_its_transaction() {
    let (_node, client) = node_with_topic(1).await;
    let (old, old_sender) = open(transactional(&client), "t").await;
    old.begin().unwrap();
    send(&old_sender, -3..0).await;
    old.flush().await.unwrap();

    let (new, new_sender) = open(transactional(&client), "t").await;
    assert_eq!(old.commit().await.unwrap_err().code(), Some(ErrorCode::ProducerFenced));
    assert_eq!(old.abort().await.unwrap_err().code(), Some(ErrorCode::ProducerFenced));
    new.begin().unwrap();
    send(&new_sender, 0..3).await;
    new.commit().await.unwrap();
    assert_committed(&client, "t", 0..3).await;
}

#[tokio::test]
async fn a_transaction_that_times_out_stops_holding_readers_back() {
    let (_node, client) = node_with_topic(1).await;
    let (producer, sender) =
        open(transactional(&client).transaction_timeout(Duration::from_secs(3)), "t").await;
    producer.begin().unwrap();
    send(&sender, -3..0).await;
    producer.flush().await.unwrap();
    write(&client, "t", 0..3).await;

    assert_committed(&client, "t", 0..3).await;
    let state = client.admin().list_transactions().await.unwrap()[0].state();
    assert!(matches!(state, TransactionState::PrepareAbort | TransactionState::CompleteAbort));
    assert!(!producer.commit().await.unwrap_err().may_have_happened());
    producer.abort().await.unwrap();
    producer.begin().unwrap();
}

#[tokio::test]
async fn a_checkpoint_is_refused_once_a_partition_has_left_with_uncovered_records() {
    let (_node, client) = node_with_topic(2).await;
    write(&client, "t", 0..4).await;
    let member = async || {
        let mut consumer: Numbers =
            client.consumer().group("g").session_timeout(PATIENCE).manual_commits().build();
        consumer.subscribe(["t"]).await.unwrap();
        consumer
    };
    let (producer, _) = open(transactional(&client), "t").await;
    let mut first = member().await;
    take(&mut first, 1).await;
    let early = first.checkpoint().unwrap();
    take(&mut first, 3).await;

    let _second = member().await;
    until("a partition has left", async || {
        poll(&mut first).await;
        (first.positions().len() == 1).then_some(())
    })
    .await;
    assert_eq!(first.checkpoint().unwrap_err().code(), Some(ErrorCode::RebalanceInProgress));
    producer.begin().unwrap();
    assert_eq!(producer.send_offsets(&early).await.unwrap_err().code(), Some(ErrorCode::RebalanceInProgress));
    assert_eq!(producer.commit().await.unwrap_err().kind(), ErrorKind::Usage);
    producer.abort().await.unwrap();

    first.rewind().await.unwrap();
    assert_eq!(Vec::from_iter(first.checkpoint().unwrap().offsets().values()), [&0]);
}

#[tokio::test]
async fn a_copy_is_exact_through_aborts_and_the_death_of_each_node() {
    let mut cluster = Cluster::start(3).await;
    let client = connect(cluster.bootstrap()).await;
    create(&client, "input", 3).await;
    create(&client, "output", 3).await;
    write(&client, "input", 0..600).await;
    let (producer, output) = open(transactional(&client), "output").await;
    let mut consumer: Numbers =
        client.consumer().group("g").session_timeout(PATIENCE).manual_commits().build();
    consumer.subscribe(["input"]).await.unwrap();

    // Each node dies once in a transaction that commits, and every third transaction aborts.
    for round in 0..9 {
        producer.begin().unwrap();
        send(&output, take(&mut consumer, 100).await).await;
        producer.send_offsets(&consumer.checkpoint().unwrap()).await.unwrap();
        let victim = (round % 3 == 1).then_some(round / 3 + 1);
        victim.into_iter().for_each(|node| cluster.kill(node));
        if round % 3 == 0 {
            producer.flush().await.unwrap();
            producer.abort().await.unwrap();
            consumer.rewind().await.unwrap();
        } else {
            producer.commit().await.unwrap();
        }
        if let Some(node) = victim {
            cluster.restart(node);
        }
    }
    assert_committed(&client, "output", 0..600).await;
    assert_complete(&read_numbers(&client, "output").await, 3, 600);
    consumer.rewind().await.unwrap();
    assert_eq!(client.admin().group_offsets("g").await.unwrap().values().sum::<i64>(), 600);
}

#[tokio::test]
async fn a_rewind_with_no_commit_goes_back_to_where_reading_began() {
    let (_node, client) = node_with_topic(1).await;
    write(&client, "t", 0..3).await;
    let builder = client.consumer().group("g").manual_commits().start(logmill_client::Position::End);
    let mut consumer: Numbers = builder.build();
    consumer.assign_topic("t").await.unwrap();
    write(&client, "t", 3..6).await;
    assert_eq!(take(&mut consumer, 2).await, [3, 4]);
    consumer.rewind().await.unwrap();
    assert_eq!(take(&mut consumer, 3).await, [3, 4, 5]);
}

/// Copies from `t` to `output`, five records a transaction, until the group has committed `until`.
async fn copy(client: Client, id: &'static str, until: i64) -> logmill_client::Result<()> {
    let (producer, output) = open(transactional(&client).transactional_id(id), "output").await;
    let mut consumer: Numbers =
        client.consumer().group("g").session_timeout(PATIENCE).manual_commits().build();
    consumer.subscribe(["t"]).await?;
    while client.admin().group_offsets("g").await?.values().sum::<i64>() < until {
        producer.begin()?;
        for _ in 0..5 {
            send(&output, poll(&mut consumer).await).await;
        }
        match consumer.checkpoint() {
            Ok(checkpoint) => {
                producer.send_offsets(&checkpoint).await?;
                producer.commit().await?;
            }
            Err(_) => {
                producer.abort().await?;
                consumer.rewind().await?;
            }
        }
    }
    consumer.close().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_copy_is_exact_while_partitions_move_in_the_middle_of_transactions() {
    let (_node, client) = node_with_topic(4).await;
    create(&client, "output", 4).await;
    write(&client, "t", 0..1_200).await;
    let steady = tokio::spawn(copy(client.clone(), "steady", 1_200));
    for until in [400, 800, 1_200] {
        within(copy(client.clone(), "visitor", until)).await.unwrap();
    }
    within(steady).await.unwrap().unwrap();
    assert_committed(&client, "output", 0..1_200).await;
    assert_complete(&read_numbers(&client, "output").await, 4, 1_200);
}
