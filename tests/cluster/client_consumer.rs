//! The consumer, without a group, and the admin calls, against a real node.

use futures_util::{FutureExt, TryStreamExt};
use logmill_client::{
    ErrorCode, ErrorKind, NewTopic, OutOfRange, Position, RawRecord, Serde, TopicChanges, TopicPartition,
};

use crate::client_support::*;

fn partition(index: u32) -> TopicPartition {
    TopicPartition::new("t", index)
}

#[tokio::test]
async fn the_stream_stops_at_the_ends_seen_when_it_was_assigned() {
    let (_node, client) = node_with_topic(4).await;
    write(&client, "t", 0..3).await;
    let mut consumer: Numbers = client.consumer().stop_at_end().buffer_bytes(1).build();
    consumer.assign_topic("t").await.unwrap();
    write(&client, "t", 3..100).await;
    let numbers = within(consumer.map_ok(|record| record.value).try_collect()).await.unwrap();
    assert_eq!(sorted(numbers), [0, 1, 2]);
}

#[tokio::test]
async fn a_consumer_at_the_end_gets_only_what_comes_later() {
    let (_node, client) = node_with_topic(2).await;
    write(&client, "t", 0..10).await;
    let mut consumer: Numbers = client.consumer().start(Position::End).build();
    consumer.assign_topic("t").await.unwrap();
    for number in 10..14 {
        write(&client, "t", number..number + 1).await;
        assert_eq!(take(&mut consumer, 1).await, [number]);
    }
    assert_eq!((consumer.positions(), consumer.lag()), ([(partition(0), 7), (partition(1), 7)].into(), 0));
}

#[tokio::test]
async fn batches_and_records_can_be_mixed_and_dropped_futures_lose_nothing() {
    let (_node, client) = node_with_topic(3).await;
    for start in (0..3_000).step_by(300) {
        write(&client, "t", start..start + 300).await;
    }
    let mut consumer: Numbers = client.consumer().stop_at_end().buffer_bytes(4_000).build();
    consumer.assign_topic("t").await.unwrap();
    let mut numbers = Vec::new();
    loop {
        numbers.extend(consumer.recv().now_or_never().and_then(Result::unwrap).map(|record| record.value));
        let Some(batch) = within(consumer.next_batch()).await.unwrap() else { break };
        let before = numbers.len();
        numbers.extend(batch.iter().map(|record| i64::decode(record.unwrap().value).unwrap()));
        assert_eq!(numbers.len() - before, batch.len());
        assert_eq!(consumer.positions()[&partition(batch.partition())], batch.next_offset());
    }
    assert_complete(&numbers, 3, 3_000);
}

#[tokio::test]
async fn seeking_by_offset_and_by_time_lands_inside_a_batch() {
    let (_node, client) = node_with_topic(1).await;
    write(&client, "t", 0..100).await;
    let mut consumer: Numbers = client.consumer().start(Position::Time(40_500)).build();
    consumer.assign([partition(0)]).await.unwrap();
    assert_eq!(take(&mut consumer, 2).await, [41, 42]);

    for (position, expected) in
        [(Position::Offset(7), 7), (Position::Time(90_000), 90), (Position::Beginning, 0)]
    {
        assert_eq!(consumer.seek(&partition(0), position).await.unwrap(), expected);
        assert_eq!(take(&mut consumer, 2).await, [expected, expected + 1]);
    }
    assert_eq!(consumer.lag(), 98);
    consumer.seek_all(Position::Time(i64::MAX)).await.unwrap();
    write(&client, "t", 100..101).await;
    assert_eq!(take(&mut consumer, 1).await, [100]);
}

#[tokio::test]
async fn a_paused_partition_goes_on_where_it_stopped() {
    let (_node, client) = node_with_topic(2).await;
    write(&client, "t", 0..20).await;
    let mut consumer: Numbers = client.consumer().build();
    consumer.assign([partition(0)]).await.unwrap();
    assert_eq!(take(&mut consumer, 3).await, [0, 2, 4]);
    consumer.pause(&partition(0)).unwrap();

    consumer.assign([partition(1)]).await.unwrap();
    write(&client, "t", 20..24).await;
    assert_eq!(take(&mut consumer, 12).await, Vec::from_iter((1..24).step_by(2)));
    consumer.unassign(&partition(1)).unwrap();
    write(&client, "t", 24..28).await;
    consumer.resume(&partition(0)).unwrap();
    assert_eq!(take(&mut consumer, 11).await, Vec::from_iter((6..28).step_by(2)));
}

#[tokio::test]
async fn an_undecodable_record_is_named_and_passed_over() {
    let (_node, client) = node_with_topic(1).await;
    let sender = client.producer().build().await.unwrap().raw_topic("t").await.unwrap();
    for value in [&1i64.to_be_bytes()[..], b"bad", &3i64.to_be_bytes()] {
        sender.send_raw(RawRecord::new(None, Some(value))).await.unwrap();
    }
    let mut consumer: Numbers = client.consumer().build();
    consumer.assign_topic("t").await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [1]);
    assert_eq!(
        within(consumer.recv()).await.unwrap_err().to_string(),
        "cannot decode the value at offset 1 in partition 0 of topic \"t\": expected an i64 of 8 bytes but found 3"
    );
    assert_eq!(take(&mut consumer, 1).await, [3]);
}

#[tokio::test]
async fn gaps_from_compaction_are_crossed_to_the_end() {
    let (_node, client) = node_with_topic(1).await;
    client
        .admin()
        .create_topic(NewTopic::new("c").partitions(1).config("cleanup.policy", "compact"))
        .await
        .unwrap();
    let producer = client.producer().batch_bytes(200).build().await.unwrap();
    let sender = producer.topic::<i64, i64>("c").await.unwrap();
    for number in 0..100 {
        sender.send(&if number == 42 { -1 } else { number % 2 }, &number).await.unwrap();
    }
    producer.flush().await.unwrap();
    client.admin().compact_topic("c").await.unwrap();

    for (start, expected) in [(0, &[42, 98, 99][..]), (43, &[98, 99])] {
        let mut consumer: Numbers = client.consumer().start(Position::Offset(start)).stop_at_end().build();
        consumer.assign_topic("c").await.unwrap();
        let offsets: Vec<i64> = within(consumer.map_ok(|record| record.offset).try_collect()).await.unwrap();
        assert_eq!(offsets, expected);
    }
}

#[tokio::test]
async fn an_offset_out_of_range_fails_until_a_seek_unless_told_otherwise() {
    let (_node, client) = node_with_topic(1).await;
    write(&client, "t", 0..10).await;
    assert_eq!(client.admin().delete_records(&partition(0), Position::Time(6_000)).await.unwrap(), 6);
    let from_two = async |action| {
        let mut consumer: Numbers =
            client.consumer().start(Position::Offset(2)).on_out_of_range(action).build();
        consumer.assign_topic("t").await.unwrap();
        consumer
    };

    let mut failing = from_two(OutOfRange::Fail).await;
    for _ in 0..2 {
        let error = within(failing.recv()).await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::OffsetOutOfRange));
        assert!(error.to_string().contains("starts at 6 and ends at 10"), "{error}");
    }
    failing.seek_all(Position::Beginning).await.unwrap();
    assert_eq!(take(&mut failing, 1).await, [6]);
    assert_eq!(take(&mut from_two(OutOfRange::Beginning).await, 1).await, [6]);

    let mut skipping = from_two(OutOfRange::End).await;
    until("it is at the end", async || {
        assert_eq!(poll(&mut skipping).await, None);
        (skipping.positions()[&partition(0)] == 10).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_recreated_topic_is_never_read_at_the_old_offset() {
    let (_node, client) = node_with_topic(1).await;
    write(&client, "t", 0..2).await;
    let mut consumers = Vec::new();
    for action in [OutOfRange::Fail, OutOfRange::Beginning] {
        let mut consumer: Numbers = client.consumer().on_out_of_range(action).build();
        consumer.assign_topic("t").await.unwrap();
        take(&mut consumer, 2).await;
        consumers.push(consumer);
    }
    client.admin().delete_topic("t").await.unwrap();
    for consumer in &mut consumers {
        assert_eq!(within(consumer.recv()).await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    }
    create(&client, "t", 1).await;
    write(&client, "t", 10..15).await;

    until("the re-creation is reported", async || {
        consumers[0].recv().await.unwrap_err().to_string().contains("created again").then_some(())
    })
    .await;
    consumers[0].seek_all(Position::Beginning).await.unwrap();
    assert_eq!(take(&mut consumers[0], 1).await, [10]);
    assert_eq!(until("it starts over", async || consumers[1].recv().await.ok()?).await.value, 10);
}

#[tokio::test]
async fn misuse_is_explained() {
    let (_node, client) = node_with_topic(1).await;
    let mut consumer: Numbers = client.consumer().build();
    assert_eq!(within(consumer.recv()).await.unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(consumer.subscribe(["t"]).await.unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(consumer.pause(&partition(0)).unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(consumer.assign_topic("absent").await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    assert_eq!(consumer.assign([partition(1)]).await.unwrap_err().code(), Some(ErrorCode::UnknownPartition));
}

#[tokio::test]
async fn admin_manages_a_topic_through_its_life() {
    let (_node, client) = node_with_topic(2).await;
    let admin = client.admin();
    assert_eq!(admin.create_topic("t").await.unwrap_err().code(), Some(ErrorCode::TopicExists));
    assert_eq!(admin.create_topic("a b").await.unwrap_err().code(), Some(ErrorCode::InvalidName));
    admin.create_topic(NewTopic::new("dry").validate_only()).await.unwrap();
    let names = async || -> Vec<String> {
        let topics = admin.list_topics().await.unwrap().into_iter().filter_map(|topic| topic.metadata);
        topics.filter(|topic| !topic.internal).map(|topic| topic.name).collect()
    };
    assert_eq!(names().await, ["t"]);

    let is_default = async |changes| {
        admin.alter_topic("t", changes).await.unwrap();
        admin
            .describe_topic("t")
            .await
            .unwrap()
            .config
            .iter()
            .find(|it| it.name == "retention.ms")
            .unwrap()
            .is_default
    };
    assert!(!is_default(TopicChanges::new().set("retention.ms", 999_999)).await);
    assert!(is_default(TopicChanges::new().unset("retention.ms")).await);

    write(&client, "t", 0..7).await;
    assert_eq!(admin.delete_records(&partition(1), Position::End).await.unwrap(), 3);
    let extents = admin.topic_offsets("t").await.unwrap();
    assert_eq!(extents.iter().map(|it| (it.start, it.end)).collect::<Vec<_>>(), [(0, 4), (3, 3)]);
    assert_eq!(
        admin.offsets_at("t", Position::Time(1_500)).await.unwrap(),
        [(partition(0), 1), (partition(1), 3)].into()
    );
    assert_eq!(admin.cluster_status().await.unwrap().nodes.len(), 1);
    assert_eq!(admin.remove_node(9).await.unwrap_err().code(), Some(ErrorCode::UnknownNode));

    admin.delete_topic("t").await.unwrap();
    assert_eq!(admin.delete_topic("t").await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    assert!(names().await.is_empty());
}
