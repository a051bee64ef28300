//! Carrying the positions of Kafka's consumer groups over to the copies.
//!
//! A group in Logmill only moves forward, and only while it has no members, so one that has
//! migrated is not disturbed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use logmill_client::{Admin, Client, ErrorCode, Offsets, TopicPartition};
use logmill_kafka::protocol::{ListGroupsRequest, OffsetFetchRequest};

use super::kafka::{Attempt, Kafka, check};
use super::sink::Sink;
use crate::error::{Context, Failure, Result};
use crate::progress;

/// Kafka's offsets, by group.
pub(super) type Positions = BTreeMap<String, Offsets>;

pub(super) struct Groups<'a> {
    kafka: &'a Kafka,
    admin: Admin,
    /// Empty for all, and absent for none.
    wanted: Option<&'a [String]>,
    /// The translations that Logmill's groups have reached.
    reached: Positions,
    /// Groups that were found to have members in Logmill.
    active: BTreeSet<String>,
    failing_since: Option<Instant>,
}

impl<'a> Groups<'a> {
    pub fn new(kafka: &'a Kafka, client: &Client, wanted: Option<&'a [String]>) -> Self {
        let (reached, active) = Default::default();
        Self { kafka, admin: client.admin(), wanted, reached, active, failing_since: None }
    }

    pub fn translated(&self) -> Vec<String> {
        self.reached.keys().cloned().collect()
    }

    /// Fails if a group that was named is missing.
    pub async fn read(&self) -> Result<Positions> {
        let positions = self.kafka.retry(async || self.try_read().await).await?;
        match self.wanted.into_iter().flatten().find(|name| !positions.contains_key(*name)) {
            Some(name) => Err(Failure::new(format_args!("Kafka has no group {name:?}; check --group"))),
            None => Ok(positions),
        }
    }

    /// Reads and translates, without holding up the copying while a coordinator is away.
    pub async fn follow(&mut self, sink: &mut Sink) -> Result {
        match self.try_read().await {
            Ok(positions) => {
                self.failing_since = None;
                self.translate(&positions, sink).await
            }
            Err(trouble) => self.kafka.bear(trouble, *self.failing_since.get_or_insert_with(Instant::now)),
        }
    }

    async fn try_read(&self) -> Attempt<Positions> {
        let mut positions = Positions::new();
        let Some(wanted) = self.wanted else { return Ok(positions) };
        // Each broker lists the groups that it coordinates.
        for broker in self.kafka.brokers().await? {
            let listed = self.kafka.call(broker, 0..=5, &ListGroupsRequest::default()).await?;
            check(listed.error, "the list of groups")?;
            let consumers =
                listed.groups.into_iter().filter(|it| matches!(it.protocol_type.as_str(), "consumer" | ""));
            for group in
                consumers.map(|it| it.group).filter(|name| wanted.is_empty() || wanted.contains(name))
            {
                let request = OffsetFetchRequest { group, ..Default::default() };
                let response = self.kafka.call(broker, 2..=7, &request).await?;
                let subject = format!("group {:?}", request.group);
                check(response.error, &subject)?;
                let offsets = positions.entry(request.group).or_default();
                for topic in response.topics {
                    for committed in topic.partitions {
                        check(committed.error, &subject)?;
                        if committed.offset >= 0 {
                            offsets.insert(
                                TopicPartition::new(&topic.name, committed.index as u32),
                                committed.offset,
                            );
                        }
                    }
                }
            }
        }
        Ok(positions)
    }

    pub async fn translate(&mut self, positions: &Positions, sink: &mut Sink) -> Result {
        sink.pin(positions);
        for (group, offsets) in positions {
            // A position before every known record becomes 0 here, and the partition's start when stored.
            let translate = |(partition, offset): (&TopicPartition, &i64)| {
                Some((partition.clone(), sink.map(partition)?.translate(*offset).unwrap_or(0)))
            };
            let translated: Offsets = offsets.iter().filter_map(translate).collect();
            if translated.is_empty() || self.reached.get(group) == Some(&translated) {
                continue;
            }
            match self.move_forward(group, translated.clone()).await {
                Ok(()) => drop(self.reached.insert(group.clone(), translated)),
                Err(error) if error.code() == Some(ErrorCode::GroupNotEmpty) => {
                    if self.active.insert(group.clone()) {
                        progress::remark(format_args!(
                            "note: group {group:?} has members in Logmill, and is left as it is"
                        ));
                    }
                }
                Err(error) => return Err(error).context(format_args!("cannot move group {group:?}")),
            }
        }
        Ok(())
    }

    async fn move_forward(&self, group: &str, mut offsets: Offsets) -> logmill_client::Result<()> {
        let current = self.admin.group_offsets(group).await?;
        offsets.retain(|partition, offset| current.get(partition).is_none_or(|current| current < offset));
        let unplaced =
            offsets.iter().filter(|(_, offset)| **offset == 0).map(|(partition, _)| partition.topic.clone());
        for topic in unplaced.collect::<BTreeSet<_>>() {
            for extent in self.admin.topic_offsets(&topic).await? {
                offsets.entry(extent.partition).and_modify(|offset| *offset = extent.start.max(*offset));
            }
        }
        if offsets.is_empty() { Ok(()) } else { self.admin.set_group_offsets(group, &offsets).await }
    }
}
