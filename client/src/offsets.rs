//! Naming partitions and places in them, and looking those places up.

use std::{collections::BTreeMap, fmt};

use futures_util::future::join_all;
use logmill_proto::v1::{self, ListOffsetsRequest, OffsetQuery, log_client::LogClient};
use tokio::time::Instant;

use crate::client::rpc;
use crate::nodes::Connection;
use crate::retry::Attempts;
use crate::routes::{Route, check_partition};
use crate::{Client, Error, Result};

/// How long a leader gets before the client checks whether it still is one.
const FIRST_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// One partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: String,
    /// The partition, counted from 0.
    pub partition: u32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<String>, partition: u32) -> Self {
        Self { topic: topic.into(), partition }
    }

    pub(crate) fn all_of(route: &Route) -> impl Iterator<Item = Self> {
        (0..route.partitions.len() as u32).map(|partition| Self::new(&route.name, partition))
    }

    pub(crate) fn to_proto(&self) -> v1::TopicPartition {
        v1::TopicPartition { topic: self.topic.clone(), partition: self.partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic {:?}", self.partition, self.topic)
    }
}

/// For each partition, the offset of the next record to read.
pub type Offsets = BTreeMap<TopicPartition, i64>;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is retained.
    Beginning,
    /// After the newest record.
    End,
    /// This offset, or the next one that compaction has left.
    Offset(i64),
    /// The first record with at least this timestamp, in epoch milliseconds. The end if there is none.
    Time(i64),
}

/// The extent of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionOffsets {
    /// Which partition.
    pub partition: TopicPartition,
    /// The first offset retained.
    pub start: i64,
    /// The offset after the last readable record.
    pub end: i64,
    /// The bytes in the leader's log.
    pub size_bytes: u64,
}

/// A partition's extent, and the offset of a [`Position`] in it.
pub(crate) struct Located {
    pub extent: PartitionOffsets,
    pub topic_id: u64,
    pub offset: i64,
}

impl Client {
    /// Asks each partition's leader. The results are in the order of the partitions' names.
    pub(crate) async fn locate(
        &self,
        mut wanted: BTreeMap<TopicPartition, Position>,
        read_uncommitted: bool,
    ) -> Result<Vec<Located>> {
        let mut attempts = Attempts::new(self, self.timeout());
        let mut found = Vec::with_capacity(wanted.len());
        while !wanted.is_empty() {
            let mut topics: Vec<String> = wanted.keys().map(|name| name.topic.clone()).collect();
            topics.dedup();
            let routes = self.refresh_routes(&topics).await?.into_iter().collect::<Result<Vec<_>>>()?;
            let routes: BTreeMap<&String, Route> = topics.iter().zip(routes).collect();

            let mut failure = None;
            let mut by_leader = BTreeMap::<u32, (Connection, Vec<OffsetQuery>)>::new();
            for (name, position) in &wanted {
                let route = &routes[&name.topic];
                check_partition(route, name.partition)?;
                let timestamp = if let Position::Time(time) = *position { Some(time) } else { None };
                let query = OffsetQuery { topic: name.topic.clone(), partition: name.partition, timestamp };
                match self.leader(route, name.partition) {
                    Ok((id, node)) => by_leader.entry(id).or_insert((node, Vec::new())).1.push(query),
                    Err(error) => failure = Some(error),
                }
            }

            let deadline =
                attempts.deadline().min(Instant::now() + FIRST_PATIENCE * (1 + attempts.failures()));
            let calls = by_leader.into_values().map(|(node, partitions)| async move {
                let request = ListOffsetsRequest { partitions, read_uncommitted };
                let answer = self.attempt(node, deadline, rpc!(LogClient::list_offsets, request)).await;
                (request.partitions, answer)
            });
            for (queries, answer) in join_all(calls).await {
                for (index, query) in queries.into_iter().enumerate() {
                    let name = TopicPartition::new(query.topic, query.partition);
                    match answer.as_ref().map_err(Error::clone).and_then(|answer| item(answer, index)) {
                        Ok(offsets) => {
                            let topic_id = routes[&name.topic].id;
                            found.extend(wanted.remove(&name).map(|at| located(name, topic_id, at, offsets)));
                        }
                        Err(error) if error.is_routing() => failure = Some(error),
                        Err(error) => return Err(error),
                    }
                }
            }
            if let Some(error) = failure {
                attempts.pause(error.uncertain(false)).await?;
            }
        }
        found.sort_by(|a, b| a.extent.partition.cmp(&b.extent.partition));
        Ok(found)
    }
}

fn item(answer: &v1::ListOffsetsResponse, index: usize) -> Result<&v1::PartitionOffsets> {
    let offsets =
        answer.partitions.get(index).ok_or_else(|| Error::protocol("a node left out a partition"))?;
    offsets.error.clone().map_or(Ok(offsets), |error| Err(error.into()))
}

fn located(
    partition: TopicPartition,
    topic_id: u64,
    position: Position,
    found: &v1::PartitionOffsets,
) -> Located {
    let (start, end) = (found.start_offset, found.end_offset);
    let offset = match position {
        Position::Beginning => start,
        Position::End => end,
        Position::Offset(offset) => offset,
        Position::Time(_) => found.offset.unwrap_or(end),
    };
    Located {
        extent: PartitionOffsets { partition, start, end, size_bytes: found.size_bytes },
        topic_id,
        offset,
    }
}
