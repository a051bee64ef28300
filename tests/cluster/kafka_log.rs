//! Writing and reading through the Kafka port.

use bytes::Bytes;
use logmill_kafka::protocol::{codes::*, *};
use logmill_record::{Batch, BatchBuilder, Compression, Headers};

use crate::{kafka_client::*, kafka_cluster::Kafka};

#[tokio::test]
async fn writes_with_acks_0_get_no_response_and_a_failure_closes_the_connection() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    for _ in 0..10 {
        client.send(9, &ProduceRequest { acks: 0, ..produce_request("t", &batch(&["k:v"])) }).await;
    }
    // The next frame has this request's correlation id, and it sees every write before it.
    assert_eq!(client.list_offset("t", -1, 0).await.offset, 10);
    let wrong = client.call(&ProduceRequest { acks: 2, ..produce_request("t", &batch(&["k:v"])) }).await;
    assert_eq!(outcome(wrong), Err(INVALID_REQUIRED_ACKS));
    client.send(9, &ProduceRequest { acks: 0, ..produce_request("missing", &batch(&["k:v"])) }).await;
    assert_eq!(client.next_frame().await, None);
}

#[tokio::test]
async fn pipelined_writes_are_answered_in_order_though_a_later_one_finishes_first() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    // Junk fails at once, while the one before it waits for a sync.
    let large = batch(&[&format!("k:{}", "v".repeat(500_000))]);
    let mut refused = produce_request("t", &large);
    refused.topics[0].partitions[0] =
        ProducePartition { index: 0, records: RecordSet(vec![Bytes::from_static(b"junk")]) };
    let mut ids = Vec::new();
    for _ in 0..10 {
        ids.push((client.send(9, &produce_request("t", &large)).await, client.send(9, &refused).await));
    }
    for ((written, failed), offset) in ids.into_iter().zip(0..) {
        assert_eq!(outcome(client.receive::<ProduceRequest>(9, written).await), Ok(offset));
        assert_eq!(outcome(client.receive::<ProduceRequest>(9, failed).await), Err(CORRUPT_MESSAGE));
    }
}

#[tokio::test]
async fn batches_come_back_as_they_were_sent_in_every_codec() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    // kcat 1.7.1 compresses only if Produce version 0 is listed.
    let apis = client.call(&ApiVersionsRequest::default()).await.apis;
    assert!(apis.contains(&ApiRange { key: 0, min: 0, max: 11 }));
    let record = format!("k:{}", "compressible ".repeat(100));
    for codec in
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd]
    {
        let sent = batch_with(BatchBuilder::new().compression(codec), &[&record]);
        let offset = client.produce("t", &sent).await.unwrap();
        let stored = batches(&client.fetch("t", offset, 0).await).remove(0);
        assert_eq!((stored.compression(), &stored.bytes()[16..]), (codec, &sent.bytes()[16..]));
    }

    let zstd = batch_with(BatchBuilder::new().compression(Compression::Zstd), &[&record]);
    assert_eq!(
        outcome(client.call_at(6, &produce_request("t", &zstd)).await),
        Err(UNSUPPORTED_COMPRESSION_TYPE)
    );
    let old_fetch = client.call_at(9, &fetch_request("t", 4)).await;
    assert_eq!(old_fetch.topics[0].partitions[0].error, UNSUPPORTED_COMPRESSION_TYPE);
}

#[tokio::test]
async fn a_bad_batch_fails_alone_with_kafkas_code() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    client.create_topic("table", 1, &[("cleanup.policy", "compact"), ("max.message.bytes", "200")]).await;
    let good = batch(&["k:v"]);
    let mut flipped = good.bytes().to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let mut keyless = BatchBuilder::new();
    keyless.push(0, None, Some(b"v"), Headers::NONE);
    for (topic, index, records, expected) in [
        ("t", 0, Bytes::from(flipped), CORRUPT_MESSAGE),
        ("t", 0, good.bytes().repeat(2).into(), INVALID_RECORD),
        ("t", 0, Batch::marker(1, 0, true, 0, 0).into_bytes(), INVALID_RECORD),
        ("t", 1, good.bytes().clone(), UNKNOWN_TOPIC_OR_PARTITION),
        ("t", -1, good.bytes().clone(), UNKNOWN_TOPIC_OR_PARTITION),
        ("missing", 0, good.bytes().clone(), UNKNOWN_TOPIC_OR_PARTITION),
        ("table", 0, keyless.finish().into_bytes(), INVALID_RECORD),
        ("table", 0, batch(&[&format!("k:{}", "v".repeat(200))]).into_bytes(), MESSAGE_TOO_LARGE),
    ] {
        let mut request = produce_request("t", &good);
        let partitions = vec![ProducePartition { index, records: RecordSet(vec![records]) }];
        request.topics.insert(0, ProduceTopic { name: topic.into(), partitions });
        let response = client.call(&request).await;
        let errors: Vec<_> = response.topics.iter().map(|topic| topic.partitions[0].error).collect();
        assert_eq!(errors, [expected, NONE], "{response:?}");
    }
    assert_eq!(client.list_offset("t", -1, 0).await.offset, 8);
}

#[tokio::test]
async fn a_retried_batch_gets_its_original_offset_even_from_a_new_leader() {
    let mut kafka = Kafka::start(3).await;
    kafka.any().await.create_topic("t", 1, &[]).await;
    let (leader, mut client) = kafka.leader("t").await;
    let id = client.call(&InitProducerIdRequest::default()).await.producer_id;
    let [first, second] = [0, 2].map(|sequence| stamped(id, 0, sequence, false, &["a:1", "b:2"]));
    assert_eq!([client.produce("t", &first).await, client.produce("t", &second).await], [Ok(0), Ok(2)]);

    kafka.cluster.kill(leader);
    let (_, mut client) = kafka.leader("t").await;
    assert_eq!([client.produce("t", &second).await, client.produce("t", &first).await], [Ok(2), Ok(0)]);
    assert_eq!(
        client.produce("t", &stamped(id, 0, 5, false, &["c:3"])).await,
        Err(OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!(client.produce("t", &stamped(id, 1, 0, false, &["c:3"])).await, Ok(4));
    assert_eq!(client.produce("t", &stamped(id, 0, 4, false, &["d:4"])).await, Err(INVALID_PRODUCER_EPOCH));
}

#[tokio::test]
async fn a_sequence_wraps_to_0() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    assert_eq!(client.produce("t", &stamped(7, 0, i32::MAX - 1, false, &["a:1", "b:2"])).await, Ok(0));
    assert_eq!(client.produce("t", &stamped(7, 0, 0, false, &["c:3"])).await, Ok(2));
    assert_eq!(client.produce("t", &stamped(8, 0, i32::MAX, false, &["a:1", "b:2"])).await, Ok(3));
    assert_eq!(client.produce("t", &stamped(8, 0, 1, false, &["c:3"])).await, Ok(5));
}

#[tokio::test]
async fn a_new_producers_second_batch_cannot_overtake_its_refused_first() {
    let kafka = Kafka::start(1).await;
    let mut client = kafka.any().await;
    let [first, second] = [0, 1].map(|sequence| stamped(7, 0, sequence, false, &["k:v"]));
    assert_eq!(client.produce("t", &first).await, Err(UNKNOWN_TOPIC_OR_PARTITION));
    client.create_topic("t", 1, &[]).await;
    assert_eq!(client.produce("t", &second).await, Err(OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!([client.produce("t", &first).await, client.produce("t", &second).await], [Ok(0), Ok(1)]);
}

#[tokio::test]
async fn an_idle_partition_gives_records_of_length_0() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    for version in [4, 11, 12] {
        let request = FetchRequest { max_wait_ms: 20, min_bytes: 1, ..fetch_request("t", 0) };
        let response = client.call_at(version, &request).await;
        let fetched = &response.topics[0].partitions[0];
        // Null would be read as no piece at all.
        assert_eq!(fetched.records.0, [Bytes::new()]);
        assert_eq!((fetched.error, fetched.high_watermark, fetched.last_stable_offset), (NONE, 0, 0));
    }
}

#[tokio::test]
async fn a_long_poll_ends_with_enough_bytes_or_the_topics_deletion() {
    let (kafka, mut reader) = Kafka::with_topic("t").await;
    let mut writer = kafka.any().await;
    let record = batch(&["k:v"]);
    let min_bytes = 2 * record.bytes().len() as i32;
    let waiting = |offset| FetchRequest { max_wait_ms: i32::MAX, min_bytes, ..fetch_request("t", offset) };
    let id = reader.send(12, &waiting(0)).await;
    writer.produce("t", &record).await.unwrap();
    writer.produce("t", &record).await.unwrap();
    assert_eq!(
        visible(&reader.receive::<FetchRequest>(12, id).await.topics[0].partitions[0]),
        ["k:v", "k:v"]
    );

    let id = reader.send(12, &waiting(2)).await;
    writer.call_at(5, &DeleteTopicsRequest { names: vec!["t".into()], ..Default::default() }).await;
    let error = reader.receive::<FetchRequest>(12, id).await.topics[0].partitions[0].error;
    assert!([UNKNOWN_TOPIC_OR_PARTITION, NOT_LEADER_OR_FOLLOWER].contains(&error), "{error}");
}

#[tokio::test]
async fn only_the_first_batch_may_exceed_the_limits() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    client.create_topic("u", 1, &[]).await;
    let pair = batch(&["a:1", &format!("b:{}", "2".repeat(1000))]);
    for topic in ["t", "t", "t", "u", "u"] {
        client.produce(topic, &pair).await.unwrap();
    }
    let size = pair.bytes().len() as i32;
    for (max_bytes, each, expected) in
        [(1, i32::MAX, [1, 0]), (i32::MAX, 1, [1, 0]), (0, 0, [1, 0]), (size * 7 / 2, size * 5 / 2, [2, 1])]
    {
        let mut request = FetchRequest { max_bytes, ..fetch_request("t", 1) };
        request.topics.extend(fetch_request("u", 1).topics);
        request.topics.iter_mut().for_each(|topic| topic.partitions[0].max_bytes = each);
        let response = client.call_at(12, &request).await;
        let found: Vec<_> = response.topics.iter().map(|topic| batches(&topic.partitions[0])).collect();
        assert_eq!([found[0].len(), found[1].len()], expected, "with limits {max_bytes} and {each}");
        assert_eq!(found[0][0].base_offset(), 0);
    }
}

#[tokio::test]
async fn a_fetch_checks_session_topic_id_epoch_and_range() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    client.produce("t", &batch(&["a:1", "b:2"])).await.unwrap();
    let topic = client.metadata("t").await.topics.remove(0);
    let epoch = topic.partitions[0].leader_epoch;
    assert_eq!(batches(&client.fetch("t", 0, 0).await)[0].leader_epoch(), epoch);
    let partitions = vec![TrimPartition { index: 0, offset: 1 }];
    client
        .call(&DeleteRecordsRequest {
            topics: vec![TrimTopic { name: "t".into(), partitions }],
            ..Default::default()
        })
        .await;

    for (id, current_leader_epoch, offset, expected) in [
        (topic.id, epoch, 2, NONE),
        (topic.id, -1, 0, OFFSET_OUT_OF_RANGE),
        (topic.id, -1, 3, OFFSET_OUT_OF_RANGE),
        (topic.id, epoch - 1, 3, FENCED_LEADER_EPOCH),
        (topic.id, epoch + 1, 3, UNKNOWN_LEADER_EPOCH),
        (topic.id + 1000, -1, 1, UNKNOWN_TOPIC_ID),
    ] {
        let partitions = vec![FetchPartition { current_leader_epoch, offset, ..Default::default() }];
        let request = FetchRequest {
            topics: vec![FetchTopic { id, partitions, ..Default::default() }],
            ..Default::default()
        };
        assert_eq!(client.call(&request).await.topics[0].partitions[0].error, expected);
    }
    let incremental = FetchRequest { session_id: 5, session_epoch: 1, ..fetch_request("t", 1) };
    assert_eq!(client.call_at(12, &incremental).await.error, FETCH_SESSION_ID_NOT_FOUND);
}

#[tokio::test]
async fn time_lookups_find_the_lowest_offset_or_nothing() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    // Older sarama leaves the batch's largest timestamp unset.
    let mut unset = batch(&["a:1", "b:2", "c:3"]).bytes().to_vec();
    unset[35..43].fill(0xff);
    let checksum = crc32c(&unset[21..]);
    unset[17..21].copy_from_slice(&checksum.to_be_bytes());
    client.produce("t", &Batch::from_stored(unset.into()).unwrap()).await.unwrap();
    client.produce("t", &batch(&["d:4"])).await.unwrap();

    for (asked, expected) in
        [(0, (0, 1000)), (1001, (1, 2000)), (3001, (-1, -1)), (-1, (4, -1)), (-2, (0, -1)), (-3, (2, 3000))]
    {
        let found = client.list_offset("t", asked, 0).await;
        assert_eq!((found.error, (found.offset, found.timestamp)), (NONE, expected), "for {asked}");
    }
}

fn crc32c(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), step))
}

#[tokio::test]
async fn append_time_is_given_to_the_batch_and_the_producer() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    client.create_topic("stamped", 1, &[("message.timestamp.type", "LogAppendTime")]).await;
    let mut times = Vec::new();
    for topic in ["t", "stamped"] {
        times.push(
            client.call(&produce_request(topic, &batch(&["k:v"]))).await.topics[0].partitions[0].append_time,
        );
    }
    let stored = batches(&client.fetch("stamped", 0, 0).await).remove(0);
    assert!(stored.has_append_time() && stored.max_timestamp() > 1000);
    assert_eq!(times, [-1, stored.max_timestamp()]);
}

#[tokio::test]
async fn an_epochs_end_is_never_below_what_was_consumed() {
    let mut kafka = Kafka::start(3).await;
    kafka.any().await.create_topic("t", 1, &[]).await;
    let (_, mut client) = kafka.leader("t").await;
    client.produce("t", &batch(&["a:1", "b:2"])).await.unwrap();
    let consumed_epoch = batches(&client.fetch("t", 0, 0).await)[0].leader_epoch();

    kafka.cluster.kill_all();
    for node in 1..=3 {
        kafka.cluster.restart(node);
    }
    let (_, mut client) = kafka.leader("t").await;
    client.produce("t", &batch(&["c:3"])).await.unwrap();
    let epoch = batches(&client.fetch("t", 2, 0).await)[0].leader_epoch();
    for (leader_epoch, expected) in
        [(consumed_epoch, (consumed_epoch, 2)), (epoch, (epoch, 3)), (epoch + 50, (-1, -1)), (-1, (-1, -1))]
    {
        let partitions = vec![EpochPartition { leader_epoch, ..Default::default() }];
        let request = OffsetForLeaderEpochRequest {
            topics: vec![EpochTopic { name: "t".into(), partitions }],
            ..Default::default()
        };
        let end = client.call(&request).await.topics.remove(0).partitions.remove(0);
        assert_eq!((end.error, (end.leader_epoch, end.end_offset)), (NONE, expected));
    }
}

#[tokio::test]
async fn a_follower_sends_clients_to_the_leader() {
    let kafka = Kafka::start(3).await;
    kafka.any().await.create_topic("t", 1, &[]).await;
    let (leader, _) = kafka.leader("t").await;
    let mut follower = kafka.connect(leader % 3 + 1).await;
    let metadata = follower.metadata("t").await;
    assert_eq!((metadata.brokers.len(), metadata.topics[0].partitions[0].replicas.len()), (3, 3));
    assert_eq!(follower.produce("t", &batch(&["k:v"])).await, Err(NOT_LEADER_OR_FOLLOWER));
    assert_eq!(follower.fetch("t", 0, 0).await.error, NOT_LEADER_OR_FOLLOWER);
    assert_eq!(follower.list_offset("t", -1, 0).await.error, NOT_LEADER_OR_FOLLOWER);
}
