//! A bad frame closes its own connection and harms nothing else. The harness fails a test whose node panics.

use bytes::Bytes;
use logmill_kafka::protocol::{codes::*, *};

use crate::{kafka_client::*, kafka_cluster::Kafka, kafka_transactions::Producer};

fn framed(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let request = [&key.to_be_bytes()[..], &version.to_be_bytes(), b"\0\0\0\x01\0\0", body].concat();
    [&(request.len() as u32).to_be_bytes()[..], &request].concat()
}

#[tokio::test]
async fn a_bad_frame_closes_its_connection_after_the_answers_that_are_due() {
    let (mut kafka, mut bystander) = Kafka::with_topic("t").await;
    kafka.cluster.cap_memory(1, 64);
    let million_empty_names = [&1_000_000u32.to_be_bytes()[..], &vec![0; 2_000_000]].concat();
    let cases: [(&str, Vec<u8>); 11] = [
        ("no bytes", vec![0; 4]),
        ("half a header", b"\0\0\0\x03\0\x03\0".into()),
        ("a negative size", vec![0xff; 4]),
        ("a size over the limit", ((100u32 << 20) + 1).to_be_bytes().into()),
        ("HTTP", b"GET ".into()),
        ("an unknown key", framed(999, 0, b"")),
        ("a version that is not served", framed(1, 3, b"")),
        ("two billion topics", framed(3, 1, b"\x7f\xff\xff\xff\0\0")),
        ("a million empty names", framed(3, 1, &million_empty_names)),
        ("an endless varint", framed(3, 9, &[0xff; 20])),
        ("four billion tagged fields", framed(3, 9, b"\xff\xff\xff\xff\x0f\0\0")),
    ];
    for ((what, frame), offset) in cases.into_iter().zip(0..) {
        let mut client = kafka.any().await;
        let id = client.send(9, &produce_request("t", &batch(&["k:v"]))).await;
        client.send_bytes(&frame).await;
        assert_eq!(outcome(client.receive::<ProduceRequest>(9, id).await), Ok(offset), "before {what}");
        assert_eq!(client.next_frame().await, None, "after {what}");
        assert_eq!(bystander.list_offset("t", -1, 0).await.offset, offset + 1);
    }
}

#[tokio::test]
async fn frames_that_never_finish_do_not_hold_up_large_requests() {
    let (kafka, mut client) = Kafka::with_topic("t").await;
    let mut stalled = Vec::new();
    for _ in 0..20 {
        stalled.push(kafka.any().await);
        stalled.last_mut().unwrap().send_bytes(&(100u32 << 20).to_be_bytes()).await;
    }
    let large = batch(&[&format!("k:{}", "v".repeat(5 << 20))]);
    assert_eq!(client.produce("t", &large).await, Err(MESSAGE_TOO_LARGE));
    assert_eq!(client.produce("t", &batch(&["k:v"])).await, Ok(0));
}

/// Real requests with a few bytes changed, which get further than random bytes do.
#[tokio::test]
async fn damaged_requests_get_an_answer_or_a_closed_connection() {
    let (mut kafka, mut client) = Kafka::with_topic("t").await;
    kafka.cluster.cap_memory(1, 128);
    client.create_topic("kept-safe", 1, &[]).await;
    client.produce("kept-safe", &batch(&["k:v"])).await.unwrap();
    let producer = Producer::init(&mut client, "x", 600_000).await;

    let mut frames = Vec::new();
    fn add<R: Request>(frames: &mut Vec<Vec<u8>>, request: R) {
        frames.extend(R::API.versions.map(|version| encode_request(version, 1, "", &request).concat()));
    }
    // Joins are left out, since their answer may rightly take long.
    let mut fetch = fetch_request("t", 0);
    fetch.topics[0].id = client.metadata("t").await.topics[0].id;
    add(&mut frames, fetch);
    add(
        &mut frames,
        ProduceRequest { acks: -1, ..produce_request("t", &stamped(producer.id, 0, 0, true, &["a:1"])) },
    );
    add(&mut frames, list_offsets_request("t", 1000));
    add(
        &mut frames,
        MetadataRequest {
            topics: Some(vec![MetadataRequestTopic { id: 1, name: Some("t".into()) }]),
            ..Default::default()
        },
    );
    add(&mut frames, commit_request("g", "t", 1));
    add(
        &mut frames,
        OffsetFetchRequest { group: "g".into(), topics: Some(first_partition("t")), ..Default::default() },
    );
    add(
        &mut frames,
        SyncGroupRequest {
            group: "g".into(),
            assignments: vec![MemberAssignment { member_id: "m".into(), assignment: Bytes::from("a") }],
            ..Default::default()
        },
    );
    add(
        &mut frames,
        LeaveGroupRequest {
            group: "g".into(),
            member_id: "m".into(),
            members: vec![LeavingMember::default()],
        },
    );
    add(
        &mut frames,
        InitProducerIdRequest {
            transactional_id: Some("y".into()),
            timeout_ms: 1000,
            producer_id: 1,
            epoch: 1,
        },
    );
    add(&mut frames, producer.add_partitions());
    add(&mut frames, producer.commit_offset(1));
    add(&mut frames, producer.end(true));
    add(
        &mut frames,
        CreateTopicsRequest {
            topics: vec![NewTopic { name: "t".into(), ..Default::default() }],
            validate_only: true,
            timeout_ms: 0,
        },
    );
    add(
        &mut frames,
        DeleteRecordsRequest {
            topics: vec![TrimTopic { name: "t".into(), partitions: vec![TrimPartition::default()] }],
            timeout_ms: 0,
        },
    );
    add(
        &mut frames,
        OffsetForLeaderEpochRequest {
            topics: vec![EpochTopic { name: "t".into(), partitions: vec![EpochPartition::default()] }],
            replica_id: 0,
        },
    );

    let mut random = fastrand::Rng::with_seed(1);
    let (mut answered, mut closed) = (0, 0);
    for original in frames.iter().cycle().take(20 * frames.len()) {
        let mut frame = original.clone();
        // One byte after the header, so that a fetch cannot get both a wait and a minimum, nor a write acks=0.
        if let Some(byte) = frame.get_mut(random.usize(14..original.len().max(15))) {
            *byte = [0, 1, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..6)];
        }
        client.send_bytes(&frame).await;
        if client.next_frame().await.is_some() {
            answered += 1;
        } else {
            closed += 1;
            client = kafka.any().await;
        }
    }
    assert!(answered > 100 && closed > 100, "{answered} answered and {closed} closed");
    assert_eq!(visible(&client.fetch("kept-safe", 0, 0).await), ["k:v"]);
}
