//! Reading Kafka's partitions from their leaders.

use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::future::join_all;
use logmill_client::TopicPartition;
use logmill_kafka::protocol::{codes::OFFSET_OUT_OF_RANGE, *};
use logmill_record::Batch;
use tokio::time::sleep;

use super::committed;
use super::kafka::{Attempt, Edge, Kafka, READ_COMMITTED, RETRY_PAUSE, Trouble, check};
use crate::error::{Failure, Result};
use crate::progress;

const FETCH_BYTES: i32 = 16 << 20;
const PARTITION_FETCH_BYTES: i32 = 4 << 20;
/// Once caught up, a fetch gathers records for this long, so that transactions are not tiny.
const GATHER_MS: i32 = 200;
const GATHER_BYTES: i32 = 1 << 20;

/// What one fetch brought for one partition.
pub(super) struct Chunk {
    pub partition: TopicPartition,
    /// Committed batches. The first may begin before the offset that was fetched.
    pub batches: Vec<Batch>,
    pub next_offset: i64,
}

/// Where the reading of one partition is.
pub(super) struct Cursor {
    topic_id: u128,
    leader: i32,
    leader_epoch: i32,
    next: i64,
    /// The end when last seen.
    end: i64,
    stop_at: i64,
    /// It began at the start and has read nothing, so records that expire meanwhile are no gap.
    is_unread: bool,
    failing_since: Option<Instant>,
}

impl Cursor {
    pub fn new(
        topic_id: u128,
        partition: &MetadataPartition,
        next: i64,
        is_unread: bool,
        stop_at: Option<i64>,
    ) -> Self {
        Self {
            topic_id,
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            next,
            end: stop_at.unwrap_or(next),
            stop_at: stop_at.unwrap_or(i64::MAX),
            is_unread,
            failing_since: None,
        }
    }

    /// A position beyond the end is fetched, so that the broker reports it.
    fn is_done(&self) -> bool {
        self.next >= self.stop_at && self.next <= self.end
    }
}

pub(super) struct Source<'a> {
    pub kafka: &'a Kafka,
    skip_gaps: bool,
    cursors: BTreeMap<TopicPartition, Cursor>,
    /// Rotates the order of topics and partitions, since a response is filled from the front.
    round: usize,
}

impl<'a> Source<'a> {
    pub fn new(kafka: &'a Kafka, skip_gaps: bool) -> Self {
        Self { kafka, skip_gaps, cursors: BTreeMap::new(), round: 0 }
    }

    pub fn add(&mut self, partition: TopicPartition, cursor: Cursor) {
        self.cursors.insert(partition, cursor);
    }

    pub fn is_at_end(&self) -> bool {
        self.cursors.values().all(Cursor::is_done)
    }

    pub fn lag(&self) -> u64 {
        let behind = self.cursors.values().map(|cursor| cursor.end.saturating_sub(cursor.next).max(0) as u64);
        behind.fold(0, u64::saturating_add)
    }

    /// Fetches once from each leader. Partitions in passing trouble are left for the next call.
    pub async fn fetch(&mut self) -> Result<Vec<Chunk>> {
        self.round += 1;
        let mut by_leader = BTreeMap::<i32, Vec<TopicPartition>>::new();
        for (name, cursor) in self.cursors.iter().filter(|(_, cursor)| !cursor.is_done()) {
            by_leader.entry(cursor.leader).or_default().push(name.clone());
        }
        let is_behind =
            self.cursors.values().any(|it| !it.is_done() && it.failing_since.is_none() && it.next < it.end);
        let answers =
            join_all(by_leader.iter().map(|(leader, names)| self.ask(*leader, names, is_behind))).await;

        let mut chunks = Vec::new();
        let mut is_troubled = false;
        for (names, mut answer) in by_leader.values().zip(answers) {
            for name in names {
                let outcome = match answer.as_mut().map(|fetched| fetched.remove(name)) {
                    Ok(Some(fetched)) if fetched.error == OFFSET_OUT_OF_RANGE => self.leave_gap(name).await?,
                    Ok(Some(fetched)) => self.take(name, fetched),
                    Ok(None) => Err(Trouble::Passing(format!("Kafka leaves out {name}"))),
                    Err(trouble) => Err(trouble.clone()),
                };
                let kafka = self.kafka;
                let failing_since = &mut self.cursor(name).failing_since;
                match outcome {
                    Ok(chunk) => {
                        *failing_since = None;
                        chunks.extend(chunk);
                    }
                    Err(trouble) => {
                        kafka.bear(trouble, *failing_since.get_or_insert_with(Instant::now))?;
                        is_troubled = true;
                    }
                }
            }
        }
        if chunks.is_empty() && (is_troubled || is_behind || by_leader.is_empty()) {
            sleep(RETRY_PAUSE).await;
        }
        if is_troubled {
            self.find_leaders().await?;
        }
        Ok(chunks)
    }

    fn cursor(&mut self, name: &TopicPartition) -> &mut Cursor {
        self.cursors.get_mut(name).expect("cursors are never removed")
    }

    async fn ask(
        &self,
        leader: i32,
        names: &[TopicPartition],
        is_behind: bool,
    ) -> Attempt<BTreeMap<TopicPartition, FetchedPartition>> {
        let wanted = |name: &TopicPartition| FetchPartition {
            index: name.partition as i32,
            current_leader_epoch: self.cursors[name].leader_epoch,
            offset: self.cursors[name].next,
            max_bytes: PARTITION_FETCH_BYTES,
            ..Default::default()
        };
        let same_topic: Vec<_> = names.chunk_by(|a, b| a.topic == b.topic).collect();
        let topic = |names: &&[TopicPartition]| {
            let mut partitions: Vec<_> = names.iter().map(wanted).collect();
            partitions.rotate_left(self.round / same_topic.len() % names.len());
            FetchTopic { name: names[0].topic.clone(), id: self.cursors[&names[0]].topic_id, partitions }
        };
        let mut topics: Vec<_> = same_topic.iter().map(topic).collect();
        topics.rotate_left(self.round % same_topic.len());
        // Fetching by id, where Kafka has ids, cannot read from a new topic of the same name.
        let newest = if topics.iter().all(|topic| topic.id != 0) { 16 } else { 12 };
        let request = FetchRequest {
            max_wait_ms: if is_behind { 0 } else { GATHER_MS },
            min_bytes: GATHER_BYTES,
            max_bytes: FETCH_BYTES,
            isolation_level: READ_COMMITTED,
            topics,
            ..Default::default()
        };
        let response = self.kafka.call(leader, 4..=newest, &request).await?;
        check(response.error, format_args!("a fetch from broker {leader}"))?;

        let names_by_id: BTreeMap<_, _> =
            request.topics.iter().map(|topic| (topic.id, &topic.name)).collect();
        let mut fetched = BTreeMap::new();
        for topic in response.topics {
            let name = names_by_id.get(&topic.id).copied().filter(|_| topic.id != 0).unwrap_or(&topic.name);
            fetched.extend(
                topic.partitions.into_iter().map(|it| (TopicPartition::new(name, it.index as u32), it)),
            );
        }
        Ok(fetched)
    }

    fn take(&mut self, name: &TopicPartition, mut fetched: FetchedPartition) -> Attempt<Option<Chunk>> {
        check(fetched.error, name)?;
        let cursor = self.cursor(name);
        let records = fetched.records.0.pop().unwrap_or_default();
        let (batches, next_offset) =
            committed::batches(records, fetched.aborted.unwrap_or_default(), cursor.next)
                .map_err(|cause| Trouble::Lasting(format!("cannot copy {name}: {cause}")))?;
        let has_moved = next_offset > cursor.next;
        (cursor.next, cursor.end, cursor.is_unread) =
            (next_offset, fetched.last_stable_offset.max(next_offset), false);
        Ok(has_moved.then(|| Chunk { partition: name.clone(), batches, next_offset }))
    }

    /// Moves on to the partition's start if that is allowed, with an empty chunk that has the move stored.
    async fn leave_gap(&mut self, name: &TopicPartition) -> Result<Attempt<Option<Chunk>>> {
        let index = name.partition as usize;
        let start = self.kafka.offsets(&name.topic, index + 1, Edge::Start).await?[index];
        let skip_gaps = self.skip_gaps;
        let cursor = self.cursor(name);
        let next = cursor.next;
        if next >= start {
            return Ok(Err(Trouble::Passing(format!(
                "{name} ends before offset {next}, up to which it was copied; Kafka has lost records, so delete \
                 the copy to start again"
            ))));
        }
        if !cursor.is_unread {
            let gap = format!(
                "Kafka has deleted offsets {next} to {} of {name} before they were copied",
                start - 1
            );
            if !skip_gaps {
                return Err(Failure::new(format_args!("{gap}; --skip-gaps goes on without them")));
            }
            progress::remark(format_args!("note: {gap}"));
        }
        (cursor.next, cursor.end) = (start, start.max(cursor.end));
        Ok(Ok(Some(Chunk { partition: name.clone(), batches: Vec::new(), next_offset: start })))
    }

    async fn find_leaders(&mut self) -> Result {
        let failing = self.cursors.iter().filter(|(_, cursor)| cursor.failing_since.is_some());
        let mut topics: Vec<_> = failing.map(|(name, _)| name.topic.clone()).collect();
        topics.dedup();
        let listing = match self.kafka.metadata(Some(&topics)).await {
            Ok(listing) => listing,
            // The failing partitions keep the time.
            Err(trouble) => return self.kafka.bear(trouble, Instant::now()),
        };
        for (name, topic) in listing.topics {
            for partition in topic.partitions {
                let Some(cursor) = self.cursors.get_mut(&TopicPartition::new(&name, partition.index as u32))
                else {
                    continue;
                };
                check_same_topic(&name, cursor.topic_id, topic.id)?;
                (cursor.leader, cursor.leader_epoch) = (partition.leader, partition.leader_epoch);
            }
        }
        Ok(())
    }
}

/// Before version 2.8, Kafka gives every topic the id 0.
pub(super) fn check_same_topic(name: &str, copied: u128, current: u128) -> Result {
    if copied == current || copied == 0 || current == 0 {
        return Ok(());
    }
    Err(Failure::new(format_args!(
        "topic {name:?} was deleted and created again in Kafka; `logmill topic delete {name}` lets it be copied afresh"
    )))
}
