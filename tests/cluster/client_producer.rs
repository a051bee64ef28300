//! The producer against a real node.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{FutureExt, future::try_join_all};
use logmill_client::{
    Bytes, Compression, Encoded, ErrorCode, ErrorKind, Header, Json, NewTopic, Outgoing, RawRecord, Serde,
    SerdeError, TopicChanges, partition_for_key,
};

use crate::client_support::*;

#[tokio::test]
async fn typed_records_land_where_their_acknowledgements_say() {
    let (_node, client) = node_with_topic(4).await;
    let producer = client.producer().build().await.unwrap();
    let sender = producer.topic::<String, Json<Vec<u32>>>("t").await.unwrap();
    let mut deliveries = Vec::new();
    for number in 0..500 {
        deliveries.push(sender.send(&format!("key {}", number % 50), &Json(vec![number])).await.unwrap());
    }
    let acks = try_join_all(deliveries).await.unwrap();

    let records = read_all::<String, Json<Vec<u32>>>(&client, "t").await;
    assert_eq!((records.len(), producer.acknowledged(), producer.buffered_bytes()), (500, 500, 0));
    for record in records {
        let ack = acks[record.value[0] as usize];
        assert_eq!((ack.partition, ack.offset), (record.partition, record.offset));
        assert_eq!(record.partition, partition_for_key(record.key.as_bytes(), 4));
    }
}

#[tokio::test]
async fn headers_timestamps_nulls_and_every_codec_survive() {
    let (_node, client) = node_with_topic(1).await;
    let headers = [Header::new("h", "1"), Header { key: "h".into(), value: None }];
    let value = [7; 10_000];
    for &codec in Compression::ALL {
        let producer = client.producer().compression(codec).linger(PATIENCE).build().await.unwrap();
        let sender = producer.raw_topic("t").await.unwrap();
        sender.send_raw(RawRecord::new(None, Some(&value)).timestamp(5).headers(&headers)).await.unwrap();
        sender.send(&Some(Bytes::new()), &None).await.unwrap();
        producer.flush().await.unwrap();
    }

    let records = read_all::<Option<Bytes>, Option<Bytes>>(&client, "t").await;
    assert_eq!(records.len(), 2 * Compression::ALL.len());
    for pair in records.chunks(2) {
        assert_eq!((&pair[0].key, pair[0].value.as_deref(), pair[0].timestamp), (&None, Some(&value[..]), 5));
        assert_eq!(pair[0].headers, headers);
        assert_eq!((&pair[1].key, &pair[1].value), (&Some(Bytes::new()), &None));
    }
}

#[tokio::test]
async fn an_append_time_comes_back_in_the_acknowledgement() {
    let (_node, client) = node_with_topic(1).await;
    client
        .admin()
        .alter_topic("t", TopicChanges::new().set("message.timestamp.type", "LogAppendTime"))
        .await
        .unwrap();
    let sender = client.producer().build().await.unwrap().topic::<(), i64>("t").await.unwrap();
    let ack = sender.send_record(Outgoing::new(&(), &1).timestamp(5)).await.unwrap().await.unwrap();
    let timestamp = read_all::<(), i64>(&client, "t").await[0].timestamp;
    assert!(timestamp > 5 && ack.append_time == Some(timestamp));
}

#[tokio::test]
async fn a_lingering_batch_goes_on_a_flush_or_when_the_producer_is_dropped() {
    let (_node, client) = node_with_topic(1).await;
    let producer = client.producer().linger(std::time::Duration::MAX).build().await.unwrap();
    let sender = producer.topic::<(), i64>("t").await.unwrap();
    sender.send(&(), &0).await.unwrap();
    write(&client, "t", 1..2).await;
    within(producer.flush()).await.unwrap();

    let last = sender.send(&(), &2).await.unwrap();
    drop((producer, sender));
    within(last).await.unwrap();
    assert_eq!(read_numbers(&client, "t").await, [1, 0, 2]);
}

#[tokio::test]
async fn an_explicit_partition_beats_the_partitioner_which_beats_the_hash() {
    let (_node, client) = node_with_topic(4).await;
    let producer =
        client.producer().partitioner(|record| Some(record.value?[7].into()).filter(|&it| it != 0));
    let sender = producer.build().await.unwrap().topic::<String, i64>("t").await.unwrap();
    let key = "foobar".to_owned();
    let place =
        async |record| Ok::<_, logmill_client::Error>(sender.send_record(record).await?.await?.partition);

    assert_eq!(place(Outgoing::new(&key, &3).partition(1)).await.unwrap(), 1);
    assert_eq!(place(Outgoing::new(&key, &3)).await.unwrap(), 3);
    assert_eq!(place(Outgoing::new(&key, &0)).await.unwrap(), 2);
    let error = place(Outgoing::new(&key, &4)).await.unwrap_err();
    assert_eq!(error.to_string(), "topic \"t\" has no partition 4; use 0 to 3");
}

#[tokio::test]
async fn records_without_keys_go_in_runs_to_every_partition() {
    let (_node, client) = node_with_topic(3).await;
    let producer = client.producer().batch_bytes(2_000).linger(PATIENCE).build().await.unwrap();
    let sender = producer.topic::<(), i64>("t").await.unwrap();
    for number in 0..1_000 {
        sender.send(&(), &number).await.unwrap();
    }
    producer.flush().await.unwrap();

    let placed: BTreeMap<i64, u32> = read_all(&client, "t")
        .await
        .iter()
        .map(|it: &logmill_client::Received<(), i64>| (it.value, it.partition))
        .collect();
    let partitions: Vec<u32> = placed.into_values().collect();
    assert_eq!(BTreeSet::from_iter(&partitions).len(), 3);
    assert!(partitions.chunk_by(|a, b| a == b).rev().skip(1).all(|run| run.len() > 100));
}

#[tokio::test]
async fn a_full_buffer_holds_the_sender_back_and_a_dropped_send_queues_nothing() {
    let (_node, client) = node_with_topic(1).await;
    let producer = client.producer().buffer_bytes(4_000).linger(PATIENCE).build().await.unwrap();
    let sender = producer.topic::<(), i64>("t").await.unwrap();
    let mut held_back = 0;
    for number in 0..3_000 {
        if sender.send(&(), &number).now_or_never().is_none() {
            held_back += 1;
            within(sender.send(&(), &number)).await.unwrap();
        }
        assert!(producer.buffered_bytes() <= 4_000);
    }
    producer.flush().await.unwrap();
    assert!(held_back > 5);
    assert_complete(&read_numbers(&client, "t").await, 1, 3_000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_that_share_a_producer_each_keep_their_order() {
    let (_node, client) = node_with_topic(1).await;
    let producer = client.producer().buffer_bytes(20_000).build().await.unwrap();
    let sender = producer.topic::<(), i64>("t").await.unwrap();
    let tasks = (0..4).map(|task| {
        let sender = sender.clone();
        tokio::spawn(async move {
            for number in (task..20_000).step_by(4) {
                sender.send(&(), &number).await.unwrap();
            }
        })
    });
    within(try_join_all(tasks)).await.unwrap();
    producer.flush().await.unwrap();
    assert_complete(&read_numbers(&client, "t").await, 4, 20_000);
}

#[tokio::test]
async fn a_record_over_the_limit_fails_alone_even_if_the_limit_was_just_changed() {
    let (node, client) = node_with_topic(1).await;
    let unaware = logmill_client::Client::builder(node.brokers()).metadata_max_age(PATIENCE).build().unwrap();
    let producer = unaware.producer().linger(PATIENCE).build().await.unwrap();
    let sender = producer.topic::<(), Vec<u8>>("t").await.unwrap();
    let limit = async |bytes| {
        client.admin().alter_topic("t", TopicChanges::new().set("max.message.bytes", bytes)).await.unwrap();
    };

    limit(2_000).await;
    let mut deliveries = Vec::new();
    for size in [900, 901, 5_000, 902, 903] {
        deliveries.push(sender.send(&(), &vec![0; size]).await.unwrap());
    }
    let error = producer.flush().await.unwrap_err();
    assert!(
        error.code() == Some(ErrorCode::RecordTooLarge)
            && !error.may_have_happened()
            && !error.is_retriable()
    );
    let offsets: Vec<_> = deliveries.into_iter().map(|it| Some(it.now_or_never()?.ok()?.offset)).collect();
    assert_eq!(offsets, [Some(0), Some(1), None, Some(2), Some(3)]);

    let error = sender.send(&(), &vec![0; 5_000]).await.unwrap_err();
    assert!(
        error.to_string().contains("allows 2000; send less or raise the topic's max.message.bytes"),
        "{error}"
    );
    limit(10_000).await;
    sender.send(&(), &vec![0; 5_000]).await.unwrap();
    producer.flush().await.unwrap();
    let sizes: Vec<_> = read_all::<(), Vec<u8>>(&client, "t").await.iter().map(|it| it.value.len()).collect();
    assert_eq!(sizes, [900, 901, 902, 903, 5_000]);
}

#[tokio::test]
async fn what_cannot_be_written_is_refused_at_once() {
    struct Unwritable;
    impl Serde for Unwritable {
        fn encode(&self, _: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
            Err(SerdeError::new("no"))
        }
        fn decode(_: Option<&[u8]>) -> Result<Self, SerdeError> {
            Ok(Self)
        }
    }

    let (_node, client) = node_with_topic(1).await;
    client.admin().create_topic(NewTopic::new("table").config("cleanup.policy", "compact")).await.unwrap();
    let producer = client.producer().build().await.unwrap();
    assert_eq!(producer.raw_topic("absent").await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    let error = producer.topic("table").await.unwrap().send(&(), &1i64).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::InvalidRecord));
    let error = producer.topic("t").await.unwrap().send(&(), &Unwritable).await.unwrap_err();
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::Serde, "cannot encode the value: no".into()));
    assert_eq!(producer.begin().unwrap_err().kind(), ErrorKind::Usage);
    producer.flush().await.unwrap();
}

#[tokio::test]
async fn records_go_on_after_a_batch_that_the_broker_refuses() {
    let (_node, client) = node_with_topic(1).await;
    client
        .admin()
        .alter_topic("t", TopicChanges::new().set("message.timestamp.after.max.ms", 60_000))
        .await
        .unwrap();
    let producer = client.producer().batch_bytes(1).build().await.unwrap();
    let sender = producer.topic::<(), i64>("t").await.unwrap();
    for number in 0..20 {
        let timestamp = if number % 10 == 3 { i64::MAX } else { 0 };
        sender.send_record(Outgoing::new(&(), &number).timestamp(timestamp)).await.unwrap();
    }
    assert_eq!(producer.flush().await.unwrap_err().code(), Some(ErrorCode::InvalidTimestamp));
    assert_eq!(read_numbers(&client, "t").await, Vec::from_iter((0..20).filter(|number| number % 10 != 3)));
}

#[tokio::test]
async fn added_partitions_are_noticed() {
    let (node, client) = node_with_topic(1).await;
    let sender = client.producer().build().await.unwrap().topic::<String, i64>("t").await.unwrap();
    let other = connect(node.brokers()).await;
    other.admin().alter_topic("t", TopicChanges::new().partitions(12)).await.unwrap();
    until("the producer sees them", async || (sender.partitions() == 12).then_some(())).await;
    assert_eq!(sender.send(&"foobar".into(), &1).await.unwrap().await.unwrap().partition, 6);
}

#[tokio::test]
async fn a_deleted_topic_fails_its_records_and_a_recreated_one_takes_them() {
    let (node, client) = node_with_topic(2).await;
    let unaware = logmill_client::Client::builder(node.brokers()).metadata_max_age(PATIENCE).build().unwrap();
    let sender = unaware.producer().build().await.unwrap().topic::<(), i64>("t").await.unwrap();
    let send = async |number| sender.send(&(), &number).await?.await.map(|ack| ack.offset);
    assert_eq!(send(0).await.unwrap(), 0);

    client.admin().delete_topic("t").await.unwrap();
    assert_eq!(send(1).await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    create(&client, "t", 2).await;
    assert_eq!(send(2).await.unwrap(), 0);

    client.admin().delete_topic("t").await.unwrap();
    create(&client, "t", 1).await;
    let error = send(3).await.unwrap_err();
    assert!(error.to_string().contains("created again") && !error.may_have_happened(), "{error}");
    assert_eq!(send(4).await.unwrap(), 0);
    assert_eq!(read_numbers(&client, "t").await, [4]);
}

#[tokio::test]
async fn a_delivery_fails_when_its_runtime_is_gone() {
    let (node, _) = node_with_topic(1).await;
    let bootstrap = node.brokers();
    let on_a_short_lived_runtime = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let producer = connect(bootstrap).await.producer().linger(PATIENCE).build().await.unwrap();
            let sender = producer.topic::<(), i64>("t").await.unwrap();
            (sender.send(&(), &1).await.unwrap(), sender)
        })
    };
    let (delivery, sender) = tokio::task::spawn_blocking(on_a_short_lived_runtime).await.unwrap();
    assert_eq!(within(delivery).await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(sender.send(&(), &2).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn lingering_does_not_count_towards_the_timeout() {
    let (node, client) = node_with_topic(1).await;
    let timeout = std::time::Duration::from_secs(3);
    let impatient = logmill_client::Client::builder(node.brokers()).timeout(timeout).build().unwrap();
    let producer = impatient.producer().linger(timeout).build().await.unwrap();
    within(producer.topic::<(), i64>("t").await.unwrap().send(&(), &7).await.unwrap()).await.unwrap();
    assert_eq!(read_numbers(&client, "t").await, [7]);
}
