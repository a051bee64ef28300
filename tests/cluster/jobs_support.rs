//! What the tests of jobs share.

use std::collections::BTreeMap;

use logmill_client::{
    Client, ErrorCode, JobDescription, JobSpec, JobSummary, NewTopic, Query, RawRecord, Row, Serde, Table,
    TaskDescription,
};
use logmill_tests::read_topic;

pub type Counts = BTreeMap<String, i64>;

pub fn spec(topology: &str, input: &str, output: &str) -> JobSpec {
    JobSpec::native(topology).param("input", input).param("output", output)
}

pub fn counts<const N: usize>(pairs: [(&str, i64); N]) -> Counts {
    pairs.into_iter().map(|(key, count)| (key.to_owned(), count)).collect()
}

pub async fn create(client: &Client, topic: &str, partitions: u32) {
    client.admin().create_topic(NewTopic::new(topic).partitions(partitions)).await.unwrap();
}

/// Writes records given as `key:value@timestamp`. The timestamp is optional, and no value makes a tombstone.
pub async fn write(client: &Client, topic: &str, records: impl IntoIterator<Item: AsRef<str>>) {
    let topic = client.producer().build().await.unwrap().raw_topic(topic).await.unwrap();
    for text in records {
        let text = text.as_ref();
        let (text, time) = text.split_once('@').map_or((text, None), |(text, time)| (text, Some(time)));
        let (key, value) = text.split_once(':').map_or((text, None), |(key, value)| (key, Some(value)));
        let mut record = RawRecord::new(Some(key.as_bytes()), value.map(str::as_bytes));
        if let Some(time) = time {
            record = record.timestamp(time.parse().unwrap());
        }
        topic.send_raw(record).await.unwrap();
    }
    topic.producer().flush().await.unwrap();
}

pub fn decode<V: Serde>(row: &Row) -> (String, V) {
    (String::from_utf8(row.key.to_vec()).unwrap(), V::decode(row.value.as_deref()).unwrap())
}

pub async fn scan<V: Serde>(table: &Table, query: Query) -> Vec<(String, V)> {
    table.scan(query).await.unwrap().snapshot().await.unwrap().iter().map(decode).collect()
}

/// A whole table, once its job has caught up.
pub async fn settled<V: Serde>(client: &Client, job: &str, store: &str) -> BTreeMap<String, V> {
    client.jobs().wait(job).await.unwrap();
    scan(&client.table(job, store), Query::all()).await.into_iter().collect()
}

/// A topic's records as `key:value`, or the key alone for a tombstone, in order of partition and offset.
pub async fn texts(client: &Client, topic: &str) -> Vec<String> {
    let text = |key: Option<String>, value| [key, value].into_iter().flatten().collect::<Vec<_>>().join(":");
    read_topic(client, topic).await.into_iter().map(|record| text(record.key, record.value)).collect()
}

/// The numbers in a topic for each key, in order.
pub async fn numbers(client: &Client, topic: &str) -> BTreeMap<String, Vec<i64>> {
    let mut consumer = client.consumer().stop_at_end().build_raw();
    consumer.assign_topic(topic).await.unwrap();
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    while let Some(batch) = consumer.next_batch().await.unwrap() {
        for record in batch.iter().map(Result::unwrap) {
            numbers
                .entry(String::decode(record.key).unwrap())
                .or_default()
                .push(i64::decode(record.value).unwrap());
        }
    }
    numbers
}

/// Checks that each key's outputs rise strictly, and end at its expected total.
pub async fn assert_rises_to(client: &Client, topic: &str, expected: &Counts) {
    let outputs = numbers(client, topic).await;
    for (key, values) in &outputs {
        assert!(values.is_sorted_by(|before, after| before < after), "{key} in {topic} went {values:?}");
    }
    let totals: Counts = outputs.into_iter().map(|(key, values)| (key, *values.last().unwrap())).collect();
    assert_eq!(&totals, expected);
}

pub fn tasks(description: &JobDescription) -> impl Iterator<Item = &TaskDescription> {
    description.stages.iter().flat_map(|stage| &stage.tasks)
}

pub async fn summary(client: &Client, job: &str) -> JobSummary {
    client.jobs().describe(job).await.unwrap().job.unwrap()
}

/// The message of a call that must fail with this code.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(outcome: logmill_client::Result<T>, code: ErrorCode) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.code(), Some(code), "{error}");
    error.to_string()
}

#[track_caller]
pub fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} does not say {part:?}");
}
