//! Writers and readers of the shared topic, with the Rust client.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use logmill_client::{
    Client, Delivery, Error, ErrorCode, ErrorKind, Position, RawRecord, ReceivedBatch, Result,
    TopicPartition, TopicProducer,
};
use tokio::time::{sleep, timeout};

use super::{
    history::{Entry, Fate, Outcome, PARTITIONS, Poll, Reading, Record},
    workload::{CALL_TIMEOUT, RETRY_PAUSE, TOPIC, TRANSACTION_TIMEOUT, Workload},
};

/// The group of the copiers, and the topic that they write.
pub const COPIED: &str = "copied";
const MOST_IN_FLIGHT: usize = 40;
const POLL_TIME: Duration = Duration::from_millis(300);

impl Workload {
    /// Faults make calls fail, but not for these reasons.
    pub fn judge(&self, client: &str, error: &Error) {
        use ErrorCode::*;
        let impossible =
            [CorruptBatch, OffsetOutOfRange, OutOfOrderSequence, UnknownTopic, JobFailed, Internal];
        if error.code().is_some_and(|code| impossible.contains(&code)) || error.kind() == ErrorKind::Protocol
        {
            self.complain(format!("{client}: {:?}: {error}", error.kind()));
        }
    }

    /// Runs a client again whenever it fails, until it has ended by itself.
    pub async fn keep_running(&self, name: &'static str, mut client: impl AsyncFnMut() -> Result<()>) {
        self.enlist(name);
        while let Err(error) = client().await {
            self.judge(name, &error);
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn settle(&self, record: Record, queued: Result<Delivery>) -> Result<()> {
        let result = async { queued?.await }.await;
        let outcome = match &result {
            Ok(ack) => Outcome::Acknowledged(ack.offset),
            Err(error) if error.may_have_happened() => Outcome::Unknown,
            Err(_) => Outcome::Failed,
        };
        self.end_write(&record, outcome);
        result.map(drop)
    }

    fn note_poll(&self, reader: &'static str, committed_only: bool, from: i64, batch: &ReceivedBatch) -> i64 {
        let (partition, entries) = (batch.partition(), entries(batch));
        let next = entries.last().unwrap().offset + 1;
        self.history.borrow_mut().polls.push(Poll { reader, partition, committed_only, from, entries });
        next
    }
}

pub fn entries(batch: &ReceivedBatch) -> Vec<Entry> {
    batch.iter().map(|record| Entry::decode(&record.unwrap())).collect()
}

async fn send(topic: &TopicProducer, record: &Record) -> Result<Delivery> {
    let (key, value, headers) = record.encode();
    topic.send_raw(RawRecord::new(Some(&key[..]), Some(&value[..])).headers(&headers)).await
}

async fn transactional(client: &Client, name: &str, topic: &str) -> Result<TopicProducer> {
    let builder = client.producer().transactional_id(name).transaction_timeout(TRANSACTION_TIMEOUT);
    builder.build().await?.raw_topic(topic).await
}

/// Goes on sending while earlier records wait or fail.
pub async fn writer(load: &Workload) {
    const NAME: &str = "native writer";
    let client = load.client();
    let write = async || {
        let topic = client.producer().build().await?.raw_topic(TOPIC).await?;
        let mut in_flight = FuturesUnordered::new();
        let ended =
            |result: Result<()>| result.map_or_else(|e| load.judge(NAME, &e), |()| load.succeeded(NAME));
        while load.is_running() {
            let mut turn = std::pin::pin!(load.next_turn());
            loop {
                tokio::select! {
                    Some(result) = in_flight.next() => ended(result),
                    _ = &mut turn => break,
                }
            }
            for _ in 0..MOST_IN_FLIGHT.saturating_sub(in_flight.len()).min(4) {
                let record = load.begin_write(NAME, load.any_key(), None);
                in_flight.push(load.settle(record, send(&topic, &record).await));
            }
        }
        while let Some(result) = in_flight.next().await {
            ended(result);
        }
        Ok(())
    };
    load.keep_running(NAME, write).await
}

/// Commits most transactions, aborts some, and leaves a few for its successor to abort.
pub async fn transactional_writer(load: &Workload) {
    const NAME: &str = "native transactions";
    let client = load.client();
    let write = async || 'successor: loop {
        let topic = transactional(&client, NAME, TOPIC).await?;
        while load.next_turn().await {
            topic.producer().begin()?;
            let transaction = load.history.borrow_mut().begin_transaction();
            let end = |fate| load.history.borrow_mut().transactions[transaction] = fate;
            end(Fate::Aborted);
            let mut written = Vec::new();
            for _ in 0..3 {
                let record = load.begin_write(NAME, load.any_key(), Some(transaction));
                written.push(load.settle(record, send(&topic, &record).await));
            }
            let all_written = futures_util::future::join_all(written).await.iter().all(Result::is_ok);
            match load.below(10) {
                0 => continue 'successor,
                choice if choice < 3 || !all_written => topic.producer().abort().await?,
                _ => {
                    let result = topic.producer().commit().await;
                    match &result {
                        Ok(()) => end(Fate::Committed),
                        Err(error) if error.may_have_happened() => end(Fate::Unknown),
                        Err(_) => {}
                    }
                    result?;
                    load.succeeded(NAME);
                }
            }
        }
        return Ok(());
    };
    load.keep_running(NAME, write).await
}

/// Follows the ends of the partitions, where a record that is not yet safe would show.
pub async fn tail(load: &Workload) {
    const NAME: &str = "native tail";
    let client = load.client();
    let read = async || {
        let mut consumer = client.consumer().read_uncommitted().build_raw();
        consumer.assign_topic(TOPIC).await?;
        let mut positions = [0; PARTITIONS as usize];
        while load.is_running() {
            match timeout(POLL_TIME, consumer.next_batch()).await {
                Ok(Ok(batch)) => {
                    let batch = batch.expect("the stream has no end");
                    let position = &mut positions[batch.partition() as usize];
                    *position = load.note_poll(NAME, false, *position, &batch);
                    load.succeeded(NAME);
                }
                Ok(Err(error)) => load.judge(NAME, &error),
                Err(_) => {}
            }
        }
        Ok(())
    };
    load.keep_running(NAME, read).await
}

/// Each time a new client, which may be sent to a deposed leader. It asks for a partition's end, and reads
/// some older records.
pub async fn visitor(load: &Workload) {
    const NAME: &str = "native visitor";
    let visit = async || {
        while load.next_turn().await {
            let partition = TopicPartition::new(TOPIC, load.below(PARTITIONS));
            let Some(last) = load.history.borrow().last_acknowledged(partition.partition) else { continue };
            let mut consumer = load.client().consumer().read_uncommitted().buffer_bytes(4096).build_raw();
            consumer.assign([partition.clone()]).await?;
            let found = consumer.seek(&partition, Position::End).await?;
            let reading = Reading { what: format!("the end of {partition}"), known: last + 1, found };
            load.history.borrow_mut().readings.push(reading);
            let from = load.below(last as u32 + 1).into();
            consumer.seek(&partition, Position::Offset(from)).await?;
            if let Ok(batch) = timeout(CALL_TIMEOUT, consumer.next_batch()).await {
                load.note_poll(NAME, false, from, &batch?.expect("the stream has no end"));
                load.succeeded(NAME);
            }
            sleep(POLL_TIME).await;
        }
        Ok(())
    };
    load.keep_running(NAME, visit).await
}

/// A member of a group, which copies the committed records exactly once by transactions.
pub async fn copier(load: &Workload, name: &'static str, finished: &std::cell::Cell<bool>) {
    let client = load.client();
    let copy = async || {
        let topic = transactional(&client, name, COPIED).await?;
        let mut consumer =
            client.consumer().group(COPIED).manual_commits().session_timeout(CALL_TIMEOUT).build_raw();
        consumer.subscribe([TOPIC]).await?;
        while !finished.get() {
            load.next_turn().await;
            let mut records = Vec::new();
            let mut patience = POLL_TIME;
            while let Ok(batch) = timeout(patience, consumer.next_batch()).await {
                records.extend(entries(&batch?.expect("the stream has no end")));
                patience = Duration::ZERO;
            }
            if records.is_empty() {
                continue;
            }
            topic.producer().begin()?;
            for entry in records {
                send(&topic, &entry.record).await?;
            }
            let offsets = async { topic.producer().send_offsets(&consumer.checkpoint()?).await };
            if offsets.await.is_err() || load.below(8) == 0 {
                topic.producer().abort().await?;
                consumer.rewind().await?;
            } else {
                topic.producer().commit().await?;
                load.succeeded("copiers");
            }
        }
        Ok(())
    };
    load.keep_running("copiers", copy).await
}

/// Checks that the copiers' committed offsets never go back.
pub async fn offset_watcher(load: &Workload) {
    const NAME: &str = "offset watcher";
    let mut highest = [-1; PARTITIONS as usize];
    let watch = async || {
        while load.next_turn().await {
            let offsets = load.client().admin().group_offsets(COPIED).await?;
            for (partition, known) in (0..).zip(&mut highest) {
                let found = offsets.get(&TopicPartition::new(TOPIC, partition)).copied().unwrap_or(-1);
                let what = format!("the group's offset in partition {partition}");
                load.history.borrow_mut().readings.push(Reading { what, known: *known, found });
                *known = found.max(*known);
            }
            load.succeeded(NAME);
            sleep(POLL_TIME).await;
        }
        Ok(())
    };
    load.keep_running(NAME, watch).await
}
