//! Transactions through the Kafka port, and how compaction, jobs and native consumers see them.

use logmill_kafka::protocol::{codes::*, *};

use crate::{kafka_client::*, kafka_cluster::Kafka};

const UNCOMMITTED: i8 = 0;
const COMMITTED: i8 = 1;

/// A transactional producer that writes to partition 0 of the topic "t".
pub struct Producer {
    pub name: String,
    pub id: i64,
    pub epoch: i16,
    sequence: i32,
}

impl Producer {
    pub async fn init(client: &mut Connection, name: &str, timeout_ms: i32) -> Self {
        let request =
            InitProducerIdRequest { transactional_id: Some(name.into()), timeout_ms, ..Default::default() };
        let held = until("the id is taken", async || {
            Some(client.call(&request).await).filter(|held| held.error == NONE)
        })
        .await;
        Self::new(name, &held)
    }

    pub fn new(name: &str, held: &InitProducerIdResponse) -> Self {
        Self { name: name.into(), id: held.producer_id, epoch: held.epoch, sequence: 0 }
    }

    pub fn add_partitions(&self) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest {
            transactional_id: self.name.clone(),
            producer_id: self.id,
            epoch: self.epoch,
            topics: first_partition("t"),
        }
    }

    pub fn add_offsets(&self) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest {
            transactional_id: self.name.clone(),
            producer_id: self.id,
            epoch: self.epoch,
            group: "g".into(),
        }
    }

    pub fn commit_offset(&self, offset: i64) -> TxnOffsetCommitRequest {
        let partitions = vec![TxnCommitPartition { offset, leader_epoch: 3, ..Default::default() }];
        TxnOffsetCommitRequest {
            transactional_id: self.name.clone(),
            group: "g".into(),
            producer_id: self.id,
            epoch: self.epoch,
            topics: vec![TxnCommitTopic { name: "t".into(), partitions }],
            ..Default::default()
        }
    }

    pub fn end(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest { transactional_id: self.name.clone(), producer_id: self.id, epoch: self.epoch, commit }
    }

    async fn produce(&mut self, client: &mut Connection, records: &[&str]) -> Result<i64, i16> {
        let batch = stamped(self.id, self.epoch, self.sequence, true, records);
        let request =
            ProduceRequest { transactional_id: Some(self.name.clone()), ..produce_request("t", &batch) };
        outcome(client.call(&request).await).inspect(|_| self.sequence += records.len() as i32)
    }

    async fn write(&mut self, client: &mut Connection, records: &[&str]) {
        let request = self.add_partitions();
        until("the partition is added", async || {
            (client.call(&request).await.topics[0].partitions[0].error == NONE).then_some(())
        })
        .await;
        self.produce(client, records).await.unwrap();
    }

    async fn transaction(&mut self, client: &mut Connection, records: &[&str], commit: bool) {
        self.write(client, records).await;
        assert_eq!(client.call(&self.end(commit)).await.error, NONE);
    }
}

async fn await_stable(client: &mut Connection, offset: i64) {
    let reached = async || (client.list_offset("t", -1, COMMITTED).await.offset == offset).then_some(());
    until(&format!("the stable offset is {offset}"), reached).await;
}

#[tokio::test]
async fn readers_stop_at_an_open_transaction_and_are_told_of_each_aborted_one() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let mut slow = Producer::init(&mut client, "slow", 600_000).await;
    let mut quick = Producer::init(&mut client, "quick", 600_000).await;
    slow.write(&mut client, &["a:1"]).await;
    quick.transaction(&mut client, &["b:2"], false).await;
    quick.transaction(&mut client, &["c:3"], true).await;
    quick.write(&mut client, &["d:4"]).await;
    let blocked = client.fetch("t", 0, COMMITTED).await;
    assert_eq!((batches(&blocked).len(), blocked.last_stable_offset, blocked.high_watermark), (0, 0, 6));
    assert_eq!(visible(&client.fetch("t", 0, UNCOMMITTED).await), ["a:1", "b:2", "c:3", "d:4"]);

    client.call(&slow.end(false)).await;
    await_stable(&mut client, 5).await;
    let fetched = client.fetch("t", 0, COMMITTED).await;
    let aborted =
        |producer: &Producer, first_offset| AbortedTransaction { producer_id: producer.id, first_offset };
    assert_eq!(fetched.aborted, Some(vec![aborted(&quick, 1), aborted(&slow, 0)]));
    assert_eq!(visible(&fetched), ["c:3"]);
    // One that began before the range is listed, and one that ended before it is not.
    assert_eq!(client.fetch("t", 3, COMMITTED).await.aborted, Some(vec![aborted(&slow, 0)]));
}

#[tokio::test]
async fn a_write_outside_its_transaction_is_refused() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let mut producer = Producer::init(&mut client, "x", 600_000).await;
    assert_eq!(producer.produce(&mut client, &["early:1"]).await, Err(INVALID_TXN_STATE));
    assert_eq!(
        client.call(&producer.commit_offset(1)).await.topics[0].partitions[0].error,
        INVALID_TXN_STATE
    );
    producer.transaction(&mut client, &["a:1"], false).await;
    await_stable(&mut client, 2).await;
    assert_eq!(producer.produce(&mut client, &["late:1"]).await, Err(INVALID_TXN_STATE));
    assert_eq!(client.call(&producer.end(false)).await.error, NONE);
    assert_eq!(client.call(&producer.end(true)).await.error, INVALID_TXN_STATE);

    let mut partly_unknown = producer.add_partitions();
    partly_unknown.topics[0].partitions.push(1);
    let errors: Vec<_> =
        client.call(&partly_unknown).await.topics[0].partitions.iter().map(|answer| answer.error).collect();
    assert_eq!(errors, [OPERATION_NOT_ATTEMPTED, UNKNOWN_TOPIC_OR_PARTITION]);
}

#[tokio::test]
async fn a_successor_or_a_timeout_aborts_and_fences() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let mut zombie = Producer::init(&mut client, "x", 600_000).await;
    zombie.write(&mut client, &["zombie:1"]).await;
    let mut idle = Producer::init(&mut client, "x", 3000).await;
    assert_eq!(zombie.produce(&mut client, &["zombie:2"]).await, Err(INVALID_PRODUCER_EPOCH));
    assert_eq!(client.call_at(2, &zombie.end(true)).await.error, PRODUCER_FENCED);
    assert_eq!(client.call_at(1, &zombie.end(true)).await.error, INVALID_PRODUCER_EPOCH);

    idle.write(&mut client, &["idle:1"]).await;
    await_stable(&mut client, 4).await;
    assert_eq!(client.call(&idle.end(true)).await.error, PRODUCER_FENCED);
    assert!(visible(&client.fetch("t", 0, COMMITTED).await).is_empty());
}

#[tokio::test]
async fn offsets_count_once_their_transaction_commits() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let producer = Producer::init(&mut client, "x", 600_000).await;
    for (offset, commit, before) in [(10, true, -1), (20, false, 10)] {
        until("the group is added", async || {
            (client.call(&producer.add_offsets()).await.error == NONE).then_some(())
        })
        .await;
        assert_eq!(client.call(&producer.commit_offset(offset)).await.topics[0].partitions[0].error, NONE);
        assert_eq!(client.committed("g", "t", false).await.offset, before);
        assert_eq!(client.committed("g", "t", true).await.error, UNSTABLE_OFFSET_COMMIT);
        client.call(&producer.end(commit)).await;
        let settled = until("it is stable", async || {
            Some(client.committed("g", "t", true).await).filter(|found| found.error == NONE)
        })
        .await;
        assert_eq!((settled.offset, settled.leader_epoch), (10, 3));
    }
}

#[tokio::test]
async fn a_commit_is_finished_by_the_next_coordinator() {
    let mut kafka = Kafka::start(3).await;
    // With its only replica down, the partition cannot take the marker until after the coordinator has died.
    let topics = vec![NewTopic { name: "t".into(), partitions: 1, replicas: 1, ..Default::default() }];
    kafka.any().await.call(&CreateTopicsRequest { topics, ..Default::default() }).await;
    let (holder, mut client) = kafka.leader("t").await;
    let mut names = (0..).map(|number| format!("x{number}"));
    let name = until("another node coordinates", async || {
        let name = names.next()?;
        (kafka.coordinator(1, &name).await.0 != holder).then_some(name)
    })
    .await;
    let mut producer = Producer::init(&mut client, &name, 600_000).await;
    producer.write(&mut client, &["a:1"]).await;

    kafka.cluster.kill(holder);
    let (coordinator, mut client) = kafka.coordinator(1, &name).await;
    assert_eq!(client.call(&producer.end(true)).await.error, NONE);
    kafka.cluster.kill(coordinator);
    kafka.cluster.restart(holder);
    let (_, mut client) = kafka.leader("t").await;
    await_stable(&mut client, 2).await;
    assert_eq!(visible(&client.fetch("t", 0, COMMITTED).await), ["a:1"]);
}

#[tokio::test]
async fn a_transaction_ends_though_its_topic_is_deleted() {
    let (_kafka, mut client) = Kafka::with_topic("t").await;
    let mut producer = Producer::init(&mut client, "x", 600_000).await;
    producer.write(&mut client, &["a:1"]).await;
    client.call_at(5, &DeleteTopicsRequest { names: vec!["t".into()], ..Default::default() }).await;
    client.create_topic("t", 1, &[]).await;
    assert_eq!(client.call(&producer.end(true)).await.error, NONE);
    producer.sequence = 0;
    producer.transaction(&mut client, &["b:2"], true).await;
    await_stable(&mut client, 2).await;
    assert_eq!(visible(&client.fetch("t", 0, COMMITTED).await), ["b:2"]);
}

#[tokio::test]
async fn after_compaction_a_reader_reaches_the_end_and_sees_the_committed_values() {
    let kafka = Kafka::start(1).await;
    let mut client = kafka.any().await;
    client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("delete.retention.ms", "0")]).await;
    let mut producer = Producer::init(&mut client, "x", 600_000).await;
    for (records, commit) in
        [(["a:1", "b:1"], true), (["a:2", "b:2"], false), (["a:3", "c:3"], true), (["a:4", "d:4"], false)]
    {
        producer.transaction(&mut client, &records, commit).await;
    }
    await_stable(&mut client, 12).await;

    for _ in 0..2 {
        kafka.logmill("topic compact t").await;
        let (mut position, mut seen) = (0, Vec::new());
        while position < 12 {
            let request =
                FetchRequest { isolation_level: COMMITTED, max_bytes: 1, ..fetch_request("t", position) };
            let fetched = client.call_at(12, &request).await.topics.remove(0).partitions.remove(0);
            seen.extend(visible(&fetched));
            position =
                batches(&fetched).last().expect("the reader is stuck before the end").last_offset() + 1;
        }
        assert_eq!(seen, ["b:1", "a:3", "c:3"]);
        assert_eq!(visible(&client.fetch("t", 0, COMMITTED).await), seen);
    }
}

#[tokio::test]
async fn jobs_and_native_consumers_see_only_what_committed() {
    let (kafka, mut client) = Kafka::with_topic("t").await;
    kafka.logmill("job submit sums --native sum-by-key --param input=t --param output=out").await;
    let mut producer = Producer::init(&mut client, "x", 600_000).await;
    producer.transaction(&mut client, &["k:1"], true).await;
    producer.transaction(&mut client, &["k:20"], false).await;
    producer.write(&mut client, &["k:300"]).await;
    let results = async || {
        kafka.logmill("job wait sums").await;
        [
            kafka.logmill("table get sums/sums k").await,
            kafka.logmill("consume t --from-beginning --to-end").await,
        ]
    };
    assert_eq!(results().await, ["1\n", "1\n"]);

    client.call(&producer.end(true)).await;
    await_stable(&mut client, 6).await;
    assert_eq!(results().await, ["301\n", "1\n300\n"]);
}
