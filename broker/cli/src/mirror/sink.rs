//! Writing the copies, in transactions that also say how far each partition has come.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::{Duration, Instant};

use logmill_client::{Client, Delivery, ErrorCode, Producer, RawRecord, TopicPartition, TopicProducer};
use logmill_record::{Batch, Limits};

use super::Options;
use super::groups::Positions;
use super::journal::{Journal, Lineage, Position};
use super::offset_map::{OffsetMap, Run};
use super::source::Chunk;
use crate::error::{Failure, Result};

/// A transaction ends at the first batch after either limit, which bounds memory and stays far from its timeout.
const TRANSACTION_RECORDS: usize = 100_000;
const TRANSACTION_TIME: Duration = Duration::from_secs(5);

/// One partition that is being copied.
struct Lane {
    writer: TopicProducer,
    position: Position,
    /// The source offsets of the records in the open transaction.
    pending: Vec<(i64, Delivery)>,
    copied: u64,
}

pub(super) struct Sink {
    producer: Producer,
    journal: Journal,
    /// What earlier runs left, until its partition is taken up.
    saved: BTreeMap<TopicPartition, Position>,
    copies: BTreeMap<TopicPartition, Lane>,
    maps: BTreeMap<TopicPartition, OffsetMap>,
    /// The partitions whose position the next commit stores.
    moved: BTreeSet<TopicPartition>,
    pending_records: usize,
    began: Option<Instant>,
}

impl Sink {
    pub async fn open(client: &Client, options: &Options, groups: &Positions) -> Result<Self> {
        // This fences an earlier run and waits for its transaction to end, so the journal is final.
        let builder = client.producer().transactional_id(format!("logmill-mirror/{}", options.name));
        let producer =
            builder.compression(options.compression).linger(Duration::from_millis(20)).build().await?;
        let journal = Journal::open(client, &producer, &options.name).await?;
        let mut sink = Self {
            producer,
            journal,
            saved: BTreeMap::new(),
            copies: BTreeMap::new(),
            maps: BTreeMap::new(),
            moved: BTreeSet::new(),
            pending_records: 0,
            began: None,
        };
        sink.pin(groups);
        let Self { journal, saved, maps, .. } = &mut sink;
        journal.read_positions(|partition, position| drop(saved.insert(partition, position))).await?;
        journal
            .read_runs(|partition, stored| {
                if saved.get(&partition).is_some_and(|position| position.lineage.topic_id == stored.topic_id)
                {
                    let map = maps.entry(partition).or_default();
                    stored.runs.into_iter().for_each(|run| map.push(run));
                }
            })
            .await?;
        Ok(sink)
    }

    /// Keeps the translation of these positions exact.
    pub fn pin(&mut self, groups: &Positions) {
        let mut pins = BTreeMap::<&TopicPartition, Vec<i64>>::new();
        groups
            .values()
            .flatten()
            .for_each(|(partition, offset)| pins.entry(partition).or_default().push(*offset));
        for (partition, offsets) in pins {
            self.maps.entry(partition.clone()).or_default().pin(offsets);
        }
    }

    /// The map of a partition that is being copied.
    pub fn map(&self, partition: &TopicPartition) -> Option<&OffsetMap> {
        self.maps.get(partition).filter(|_| self.copies.contains_key(partition))
    }

    pub fn copied(&self) -> BTreeMap<String, u64> {
        let mut topics = BTreeMap::new();
        for (partition, copy) in &self.copies {
            *topics.entry(partition.topic.clone()).or_default() += copy.copied;
        }
        topics
    }

    /// Where an earlier run left a partition of this very topic, not one deleted since.
    pub fn saved(&self, partition: &TopicPartition, topic_id: u64) -> Option<&Position> {
        self.saved.get(partition).filter(|position| position.lineage.topic_id == topic_id)
    }

    /// Takes up a partition. The position of a new one is stored by the next write.
    pub async fn add(&mut self, partition: TopicPartition, lineage: Lineage, next_offset: i64) -> Result {
        let writer = self.producer.raw_topic(&partition.topic).await?;
        let map = self.maps.entry(partition.clone()).or_default();
        match self.saved.remove(&partition).filter(|saved| saved.lineage.topic_id == lineage.topic_id) {
            Some(saved) => saved.last_run.into_iter().for_each(|run| map.push(run)),
            None => {
                map.clear();
                self.moved.insert(partition.clone());
            }
        }
        let position = Position { lineage, next_offset, last_run: map.last() };
        self.copies.insert(partition, Lane { writer, position, pending: Vec::new(), copied: 0 });
        Ok(())
    }

    /// Copies the chunks and commits. After a failure, nothing is left open if the cluster can be reached.
    pub async fn write(&mut self, chunks: Vec<Chunk>) -> Result {
        let outcome = self.write_chunks(chunks).await;
        // If this fails too, the next run or the transaction's timeout aborts it.
        if outcome.is_err()
            && self.began.is_some()
            && self.producer.abort().await.is_err_and(|error| error.code() == Some(ErrorCode::ProducerFenced))
        {
            return Err(Failure::new(
                "another mirror has started with the same --name, and goes on from here",
            ));
        }
        outcome
    }

    async fn write_chunks(&mut self, chunks: Vec<Chunk>) -> Result {
        for Chunk { partition, batches, next_offset } in chunks {
            for batch in batches {
                self.send(&partition, &batch).await?;
                let is_old = self.began.is_some_and(|began| began.elapsed() >= TRANSACTION_TIME);
                if is_old || self.pending_records >= TRANSACTION_RECORDS {
                    self.commit().await?;
                }
            }
            self.advance(&partition, next_offset);
        }
        self.commit().await
    }

    async fn send(&mut self, partition: &TopicPartition, batch: &Batch) -> Result {
        self.begin()?;
        let failure = |offset: i64, cause: &dyn Display| {
            Failure::new(format_args!("cannot copy offset {offset} of {partition}: {cause}"))
        };
        let records = batch.records(Limits::default().max_decompressed_bytes);
        let records = records.map_err(|cause| failure(batch.base_offset(), &cause))?;
        let copy = self.copies.get_mut(partition).expect("only partitions that were added are fetched");
        for record in &records {
            let record = record.map_err(|cause| failure(batch.base_offset(), &cause))?;
            if record.offset < copy.position.next_offset {
                continue;
            }
            let raw = RawRecord::new(record.key, record.value).headers(record.headers);
            let sent =
                copy.writer.send_raw(raw.timestamp(record.timestamp).partition(partition.partition)).await;
            copy.pending.push((record.offset, sent.map_err(|cause| failure(record.offset, &cause))?));
            self.pending_records += 1;
        }
        self.advance(partition, batch.last_offset().saturating_add(1));
        Ok(())
    }

    fn advance(&mut self, partition: &TopicPartition, next_offset: i64) {
        let copy = self.copies.get_mut(partition).expect("only partitions that were added are fetched");
        copy.position.next_offset = next_offset;
        if !self.moved.contains(partition) {
            self.moved.insert(partition.clone());
        }
    }

    fn begin(&mut self) -> Result {
        if self.began.is_none() {
            self.producer.begin()?;
            self.began = Some(Instant::now());
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result {
        if self.moved.is_empty() {
            return Ok(());
        }
        self.begin()?;
        self.producer.flush().await?;
        for partition in std::mem::take(&mut self.moved) {
            let copy = self.copies.get_mut(&partition).expect("only partitions that were added move");
            let mut runs = Vec::<Run>::new();
            for (source, delivery) in std::mem::take(&mut copy.pending) {
                let target = delivery.await?.offset;
                if !runs.last_mut().is_some_and(|run| run.extend(source, target)) {
                    runs.push(Run { source, target, count: 1 });
                }
                copy.copied += 1;
            }
            copy.position.last_run = runs.last().copied().or(copy.position.last_run);
            self.journal.note(&partition, &copy.position, &runs).await?;
            let map = self.maps.entry(partition).or_default();
            runs.into_iter().for_each(|run| map.push(run));
        }
        self.producer.commit().await?;
        (self.began, self.pending_records) = (None, 0);
        Ok(())
    }
}
