//! A party that stalls, or a great many of them, costs a node only so much, and holds up nobody else.

use std::ops::Range;

use logmill_client::{Client, NewTopic, RawRecord};
use logmill_kafka::protocol::{ApiVersionsRequest, FetchRequest, ProduceRequest};
use logmill_tests::{Cluster, eventually, once, process_status};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    faults::usage::descriptors,
    jobs_support::{create, spec, tasks},
    kafka_client::{batch, batches, fetch_request, outcome, produce_request},
    kafka_cluster::Kafka,
};

const RECORDS_PER_MIB: u32 = 4;

/// Lets this process open as many sockets as the system allows.
pub fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

/// Without the mapped logs, which the system can drop.
pub fn memory_mib(cluster: &Cluster, node: u32) -> u64 {
    process_status(cluster.pid(node), "RssAnon") >> 10
}

/// Writes numbered records, and gives the most memory that the node had meanwhile.
pub async fn write(cluster: &Cluster, topic: &str, mib: Range<u32>, node: u32) -> u64 {
    let producer = cluster.client_at(node).producer().buffer_bytes(4 << 20).build().await.unwrap();
    let (topic, value) =
        (producer.raw_topic(topic).await.unwrap(), vec![7; (1 << 20) / RECORDS_PER_MIB as usize]);
    let mut most = 0;
    for number in mib.start * RECORDS_PER_MIB..mib.end * RECORDS_PER_MIB {
        topic.send_raw(RawRecord::new(Some(&number.to_be_bytes()[..]), Some(&value[..]))).await.unwrap();
        most = most.max(memory_mib(cluster, node));
    }
    producer.flush().await.unwrap();
    most
}

pub async fn reader(client: &Client, topic: &str) -> logmill_client::Consumer<i32, ()> {
    let mut consumer = client.consumer().stop_at_end().build();
    consumer.assign_topic(topic).await.unwrap();
    consumer
}

pub async fn assert_reads(consumer: logmill_client::Consumer<i32, ()>, mib: u32) {
    assert_reads_keys(consumer, mib * RECORDS_PER_MIB).await;
}

pub async fn assert_reads_keys(mut consumer: logmill_client::Consumer<i32, ()>, count: u32) {
    let mut numbers = Vec::new();
    while let Some(record) = consumer.recv().await.unwrap() {
        numbers.push(record.key as u32);
    }
    assert_eq!(numbers, Vec::from_iter(0..count));
}

#[track_caller]
pub fn assert_grew_less(before: u64, after: u64, limit: u64) {
    println!("memory went from {before} to {after} MiB");
    assert!(after < before + limit, "memory went from {before} to {after} MiB");
}

#[tokio::test]
async fn a_kafka_producer_that_never_waits_costs_little_and_loses_nothing() {
    let (kafka, mut client) = Kafka::with_topic("t").await;
    let before = memory_mib(&kafka.cluster, 1);
    let (mut ids, mut most) = (Vec::new(), before);
    // More requests than may be unanswered, and then more bytes. The node stops reading if its disk lags.
    for (count, bytes) in [(1000, 1), (256, 1_000_000)] {
        let request = produce_request("t", &batch(&[&format!("k:{}", "v".repeat(bytes))]));
        for _ in 0..count {
            ids.push(client.send(9, &request).await);
            most = most.max(memory_mib(&kafka.cluster, 1));
        }
    }
    for (offset, id) in (0..).zip(ids) {
        assert_eq!(outcome(client.receive::<ProduceRequest>(9, id).await), Ok(offset));
    }
    assert_grew_less(before, most, 96);
}

#[tokio::test]
async fn consumers_that_stop_reading_cost_little_and_lose_nothing() {
    let (kafka, mut stalled) = Kafka::with_topic("t").await;
    let cluster = &kafka.cluster;
    let before = write(cluster, "t", 0..32, 1).await;
    let native = reader(&cluster.client(), "t").await;
    // These ask for 2 GiB in all.
    let mut ids = Vec::new();
    for _ in 0..256 {
        ids.push(stalled.send(12, &FetchRequest { max_bytes: 8 << 20, ..fetch_request("t", 0) }).await);
    }

    let most = write(cluster, "t", 32..48, 1).await;
    assert_reads(reader(&cluster.client(), "t").await, 48).await;
    assert_grew_less(before, most.max(memory_mib(cluster, 1)), 96);
    assert_reads(native, 32).await;
    for id in &ids[..4] {
        let fetched = stalled.receive::<FetchRequest>(12, *id).await;
        assert_eq!(batches(&fetched.topics[0].partitions[0])[0].base_offset(), 0);
    }
}

#[tokio::test]
async fn a_leader_keeps_little_for_a_stalled_follower_which_then_catches_up() {
    let mut cluster = Cluster::start(3).await;
    create(&cluster.client(), "t", 1).await;
    cluster.wait_healthy().await;
    let leader = cluster.leader_of("t", 0).await;
    let (follower, before) = (leader % 3 + 1, memory_mib(&cluster, leader));
    cluster.pause(follower);
    assert_grew_less(before, write(&cluster, "t", 0..256, leader).await, 192);

    cluster.resume(follower);
    cluster.wait_healthy().await;
    cluster.kill(leader);
    assert_reads(reader(&cluster.client(), "t").await, 256).await;
}

#[tokio::test]
async fn a_job_whose_destination_stalls_stops_reading_and_then_delivers_everything_once() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    for topic in ["in", "out"] {
        client.admin().create_topic(NewTopic::new(topic).partitions(1).replicas(1)).await.unwrap();
    }
    let [source, destination] = [cluster.leader_of("in", 0).await, cluster.leader_of("out", 0).await];
    assert_ne!(source, destination);
    client.jobs().submit("copy", spec("copy", "in", "out")).await.unwrap();
    cluster.wait_healthy().await;

    cluster.pause(destination);
    let jobs = cluster.client_at(source).jobs();
    let read_mib = async || {
        let job = jobs.describe("copy").await.unwrap();
        tasks(&job).flat_map(|task| &task.inputs).map(|input| input.offset).sum::<i64>()
            / RECORDS_PER_MIB as i64
    };
    write(&cluster, "in", 0..64, source).await;
    eventually("the outbox fills", async || once(read_mib().await, |mib| *mib >= 30)).await;
    write(&cluster, "in", 64..96, source).await;
    let read = read_mib().await;
    assert!(read < 48, "the job has read {read} MiB that it cannot deliver");

    cluster.resume(destination);
    client.jobs().wait("copy").await.unwrap();
    assert_reads(reader(&client, "out").await, 96).await;
}

#[tokio::test]
async fn two_thousand_connections_are_served_at_once_and_leave_nothing_behind() {
    allow_many_connections();
    let (kafka, _client) = Kafka::with_topic("t").await;
    let (cluster, pid) = (&kafka.cluster, kafka.cluster.pid(1));
    let (memory, open) = (memory_mib(cluster, 1), descriptors(pid));

    let mut connections = Vec::new();
    for _ in 0..1000 {
        let admin = cluster.admin();
        admin.describe_topic("t").await.unwrap();
        connections.push((admin, kafka.any().await));
    }
    for (admin, connection) in &mut connections {
        admin.describe_topic("t").await.unwrap();
        assert!(!connection.call(&ApiVersionsRequest::default()).await.apis.is_empty());
    }
    assert!(descriptors(pid) >= 2000);
    assert_grew_less(memory, memory_mib(cluster, 1), 256);
    drop(connections);
    eventually("their descriptors are closed", async || once(descriptors(pid), |now| *now <= open)).await;
}
