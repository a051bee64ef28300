//! Carries out a [`Request`] with Logmill's Rust client, in a process of its own so that it can be metered.

use std::path::Path;
use std::time::{Duration, Instant};

use logmill::client::{Client, Consumer, NewTopic, RawRecord, ReceivedBatch, TopicProducer};
use serde_json::{Value, to_value};

use super::paced;
use crate::system::NODES;
use crate::system::request::{Consumed, Flood, Request, Tally, Timed};
use crate::{Result, record_file};

/// How long anything may make no progress.
pub const PATIENCE: Duration = Duration::from_secs(180);
/// What `logmill produce` and `logmill bench` use.
const BULK_LINGER: Duration = Duration::from_millis(5);

/// The arguments are the nodes' addresses and the request. The answer goes to stdout.
pub fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (brokers, request) = arguments.next().zip(arguments.next()).ok_or("expected nodes and a request")?;
    let answer = tokio::runtime::Runtime::new()?.block_on(async {
        answer(Client::builder(brokers).timeout(PATIENCE).connect().await?, serde_json::from_str(&request)?)
            .await
    })?;
    println!("{answer}");
    Ok(())
}

async fn answer(client: Client, request: Request) -> Result<Value> {
    Ok(match request {
        Request::Produce(flood) => {
            let topic = producer(&client, &flood.topic, BULK_LINGER).await?;
            to_value(timed_send(topic, flood).await?)?
        }
        Request::PrimedProduce(flood) => {
            let topic = primed_producer(&client, &flood.topic).await?;
            to_value(timed_send(topic, flood).await?)?
        }
        Request::Consume { topic } => {
            let consumer = client.consumer().stop_at_end().build_raw();
            let start = Instant::now();
            let tally = tally(assigned(consumer, &topic).await?, u64::MAX).await?;
            to_value(Consumed { seconds: start.elapsed().as_secs_f64(), tally })?
        }
        Request::Tail(flood) => to_value(tail(&client, flood).await?)?,
        Request::Echo { flow, size, records, unmeasured } => {
            to_value(paced::echo(&client, &flow, size, records, unmeasured).await?)?
        }
        Request::Failover { flow, keys, kill_after, victim } => {
            to_value(paced::fail_over(&client, &flow, keys, kill_after, victim).await?)?
        }
        Request::FirstWrite { topic, partitions, size } => {
            to_value(first_write(&client, topic, partitions, size).await?)?
        }
        Request::Load { topic, file } => to_value(load(&client, &topic, &file).await?)?,
        Request::Dump { topic, file } => to_value(dump(&client, &topic, &file).await?)?,
    })
}

pub async fn producer(client: &Client, topic: &str, linger: Duration) -> Result<TopicProducer> {
    Ok(client.producer().linger(linger).build().await?.raw_topic(topic).await?)
}

/// One that has had an empty record acknowledged by each partition.
async fn primed_producer(client: &Client, topic: &str) -> Result<TopicProducer> {
    let topic = producer(client, topic, BULK_LINGER).await?;
    for partition in 0..topic.partitions() {
        topic.send_raw(RawRecord::new(None, Some(&b""[..])).partition(partition)).await?;
    }
    topic.producer().flush().await?;
    Ok(topic)
}

pub async fn assigned(mut consumer: Consumer, topic: &str) -> Result<Consumer> {
    consumer.assign_topic(topic).await?;
    Ok(consumer)
}

pub async fn next_batch(consumer: &mut Consumer) -> Result<Option<ReceivedBatch>> {
    let batch = tokio::time::timeout(PATIENCE, consumer.next_batch()).await;
    Ok(batch.map_err(|_| format!("no record came for {PATIENCE:?}"))??)
}

/// Random bytes, whose first eight are to carry a number.
pub fn payload(size: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect()
}

async fn send(topic: TopicProducer, flood: Flood) -> logmill::client::Result<()> {
    let (mut value, partitions) = (payload(flood.size), u64::from(topic.partitions()));
    for number in 0..flood.records {
        value[..8].copy_from_slice(&number.to_be_bytes());
        let record = RawRecord::new(None, Some(&value[..]));
        let record = if flood.round_robin { record.partition((number % partitions) as u32) } else { record };
        topic.send_raw(record).await?;
    }
    topic.producer().flush().await
}

async fn timed_send(topic: TopicProducer, flood: Flood) -> Result<Timed> {
    let start = Instant::now();
    send(topic, flood).await?;
    Ok(Timed { seconds: start.elapsed().as_secs_f64() })
}

async fn tally(mut consumer: Consumer, limit: u64) -> Result<Tally> {
    let mut tally = Tally::default();
    while tally.records < limit
        && let Some(batch) = next_batch(&mut consumer).await?
    {
        for record in batch.iter() {
            let value = record?.value.unwrap_or_default();
            // Empty records only prime the topic.
            if !value.is_empty() {
                tally.add(value);
            }
        }
    }
    Ok(tally)
}

async fn tail(client: &Client, flood: Flood) -> Result<Consumed> {
    let consumer = assigned(client.consumer().build_raw(), &flood.topic).await?;
    let (topic, records) = (primed_producer(client, &flood.topic).await?, flood.records);
    let start = Instant::now();
    let sending = tokio::spawn(send(topic, flood));
    let received = async {
        let tally = tally(consumer, records).await?;
        Result::Ok(Consumed { seconds: start.elapsed().as_secs_f64(), tally })
    };
    Ok(tokio::try_join!(async { Ok(sending.await??) }, received)?.1)
}

async fn first_write(client: &Client, topic: String, partitions: u32, size: usize) -> Result<()> {
    let began = Instant::now();
    let creation = || NewTopic::new(&topic).partitions(partitions).replicas(NODES as u32);
    // It is refused until all three nodes have joined.
    while let Err(error) = client.admin().create_topic(creation()).await {
        if began.elapsed() > PATIENCE {
            return Err(error.into());
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let producer = producer(client, &topic, Duration::ZERO).await?;
    Ok(send(producer, Flood { topic, records: 1, size, round_robin: false }).await?)
}

async fn load(client: &Client, topic: &str, file: &Path) -> Result<()> {
    // Batches are to be as full as Kafka's, however slowly the file is read.
    let topic = producer(client, topic, Duration::from_millis(20)).await?;
    for record in record_file::read(file)? {
        let record = record?;
        let outgoing = RawRecord::new(record.key.as_deref(), record.value.as_deref());
        topic.send_raw(outgoing.partition(record.partition).timestamp(record.timestamp)).await?;
    }
    Ok(topic.producer().flush().await?)
}

async fn dump(client: &Client, topic: &str, file: &Path) -> Result<()> {
    let mut consumer = assigned(client.consumer().stop_at_end().build_raw(), topic).await?;
    let mut file = record_file::Writer::create(file)?;
    while let Some(batch) = next_batch(&mut consumer).await? {
        for record in batch.iter() {
            let record = record?;
            file.write(batch.partition(), record.timestamp, record.key, record.value)?;
        }
    }
    Ok(file.finish()?)
}
