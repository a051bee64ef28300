//! What the tests of the client, of groups and of transactions share.
//!
//! Their records have numbers for values, so that a gap, a repeat or a swap shows.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use logmill::testing::TestCluster;
use logmill_client::{Client, Consumer, NewTopic, Outgoing, Received, Serde};
pub use logmill_tests::PATIENCE;
use logmill_tests::eventually;
use tokio::time::timeout;

pub type Numbers = Consumer<(), i64>;

pub async fn connect(bootstrap: impl Into<String>) -> Client {
    let builder = Client::builder(bootstrap).timeout(PATIENCE).metadata_max_age(Duration::from_millis(200));
    builder.connect().await.unwrap()
}

/// One node in this process, with a topic `t`.
pub async fn node_with_topic(partitions: u32) -> (TestCluster, Client) {
    let cluster = TestCluster::start(1).await;
    let client = connect(cluster.brokers()).await;
    create(&client, "t", partitions).await;
    (cluster, client)
}

pub async fn create(client: &Client, topic: &str, partitions: u32) {
    client.admin().create_topic(NewTopic::new(topic).partitions(partitions)).await.unwrap();
}

/// Deals the numbers out over the partitions in turn. Each has 1,000 times itself as its timestamp.
pub async fn write(client: &Client, topic: &str, numbers: Range<i64>) {
    let producer = client.producer().linger(PATIENCE).build().await.unwrap();
    let sender = producer.topic::<(), i64>(topic).await.unwrap();
    for number in numbers {
        let record = Outgoing::new(&(), &number).partition(number as u32 % sender.partitions());
        sender.send_record(record.timestamp(number * 1000)).await.unwrap();
    }
    producer.flush().await.unwrap();
}

/// Every committed record, by partition and offset.
pub async fn read_all<K: Serde, V: Serde>(client: &Client, topic: &str) -> Vec<Received<K, V>> {
    let mut consumer = client.consumer().stop_at_end().build();
    consumer.assign_topic(topic).await.unwrap();
    let mut records = Vec::new();
    while let Some(record) = within(consumer.recv()).await.unwrap() {
        records.push(record);
    }
    records.sort_by_key(|record| record.partition);
    records
}

pub async fn read_numbers(client: &Client, topic: &str) -> Vec<i64> {
    read_all::<(), i64>(client, topic).await.into_iter().map(|record| record.value).collect()
}

pub async fn take(consumer: &mut Numbers, count: usize) -> Vec<i64> {
    let mut numbers = Vec::new();
    while numbers.len() < count {
        numbers.push(within(consumer.recv()).await.unwrap().expect("more records").value);
    }
    numbers
}

/// Asks for one record for a moment, which also lets a rebalance go on.
pub async fn poll(consumer: &mut Numbers) -> Option<i64> {
    let record = timeout(Duration::from_millis(10), consumer.recv()).await.ok()?;
    record.unwrap().map(|record| record.value)
}

pub fn sorted(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.sort_unstable();
    numbers
}

/// Checks that the numbers of [`write`] are all there, once, and in order within each partition.
pub fn assert_complete(numbers: &[i64], partitions: i64, count: i64) {
    let mut next = BTreeMap::new();
    for &number in numbers {
        let expected = next.entry(number % partitions).or_insert(number % partitions);
        assert_eq!(number, *expected, "a record is missing, repeated or out of order");
        *expected += partitions;
    }
    assert_eq!(numbers.len() as i64, count);
}

pub async fn within<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("the test's patience ran out")
}

/// Repeats an attempt until it gives something.
pub async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    timeout(PATIENCE, eventually(what, async || attempt().await.ok_or("not yet"))).await.expect(what)
}
