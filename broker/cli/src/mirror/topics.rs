//! Making a Logmill topic for each Kafka topic, and finding where its copying starts.

use logmill_client::{Client, ErrorCode, NewTopic, TopicChanges, TopicMetadata, TopicPartition};
use logmill_kafka::protocol::{ConfigResource, DescribeConfigsRequest, MetadataTopic};

use super::Options;
use super::journal::{Journal, Lineage};
use super::kafka::{Edge, Kafka, Listing, Trouble, check};
use super::sink::Sink;
use super::source::{Cursor, Source, check_same_topic};
use crate::error::{Context, Failure, Result};
use crate::progress;

/// The settings that decide which records a topic takes and keeps. `message.timestamp.type` is not
/// among them, since `LogAppendTime` would replace the timestamps of the copies.
const COPIED_SETTINGS: [&str; 9] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
    "segment.ms",
];
const MAX_MESSAGE_BYTES: u64 = 16 << 20;
const TOPIC_RESOURCE: i8 = 2;

/// Takes up every listed partition that is not being copied yet.
pub(super) async fn adopt(
    listing: Listing,
    source: &mut Source<'_>,
    sink: &mut Sink,
    client: &Client,
    options: &Options,
) -> Result {
    for (name, topic) in &listing.topics {
        let count = topic.partitions.len();
        let new: Vec<_> = (0..count as u32)
            .map(|index| TopicPartition::new(name, index))
            .filter(|partition| sink.map(partition).is_none())
            .collect();
        if new.is_empty() {
            continue;
        }
        if Journal::topics(&options.name).contains(name) {
            return Err(Failure::new(format_args!(
                "Kafka has a topic {name:?}, which is where this mirror keeps its positions; choose another --name"
            )));
        }
        let target = find_or_create(source.kafka, client, name, topic).await?;
        let lineage = Lineage {
            source_cluster: listing.cluster.clone(),
            source_topic_id: topic.id,
            topic_id: target.id,
        };
        let extents = client.admin().topic_offsets(name).await?;
        for partition in &new {
            let is_empty = extents.get(partition.partition as usize).is_none_or(|extent| extent.end == 0);
            match sink.saved(partition, target.id) {
                Some(saved) => check_lineage(name, &saved.lineage, &lineage)?,
                None if is_empty => {}
                None => {
                    return Err(Failure::new(format_args!(
                        "{partition} holds records that the mirror {:?} did not write; give the --name of the one \
                         that did, or delete the topic in Logmill",
                        options.name
                    )));
                }
            }
        }
        if target.partitions.len() < count {
            client.admin().alter_topic(name, TopicChanges::new().partitions(count as u32)).await?;
        }

        let starts = source.kafka.offsets(name, count, Edge::Start).await?;
        let ends =
            if options.to_end { source.kafka.offsets(name, count, Edge::End).await? } else { Vec::new() };
        for partition in new {
            let index = partition.partition as usize;
            let saved = sink.saved(&partition, target.id).map(|saved| saved.next_offset);
            let next = saved.unwrap_or(starts[index]);
            let cursor = Cursor::new(
                topic.id,
                &topic.partitions[index],
                next,
                saved.is_none(),
                ends.get(index).copied(),
            );
            source.add(partition.clone(), cursor);
            sink.add(partition, lineage.clone(), next).await?;
        }
    }
    // Stored before any record, so that a crash cannot leave records that no position accounts for.
    sink.write(Vec::new()).await
}

fn check_lineage(name: &str, saved: &Lineage, current: &Lineage) -> Result {
    if saved.source_cluster != current.source_cluster {
        return Err(Failure::new(format_args!(
            "topic {name:?} is a copy from the cluster {:?}, and --from is the cluster {:?}; check --from, or delete \
             the copy",
            saved.source_cluster, current.source_cluster
        )));
    }
    check_same_topic(name, saved.source_topic_id, current.source_topic_id)
}

async fn find_or_create(
    kafka: &Kafka,
    client: &Client,
    name: &str,
    source: &MetadataTopic,
) -> Result<TopicMetadata> {
    let count = source.partitions.len();
    let topic = match client.admin().describe_topic(name).await {
        Err(error) if error.code() == Some(ErrorCode::UnknownTopic) => {
            let topic = with_settings(kafka, name, NewTopic::new(name).partitions(count as u32)).await?;
            let created = client.admin().create_topic(topic).await;
            created.context(format_args!(
                "cannot create topic {name:?} with Kafka's settings; create it yourself"
            ))?
        }
        found => found?,
    };
    let uses_append_time =
        topic.config.iter().any(|setting| setting.value.eq_ignore_ascii_case("LogAppendTime"));
    let metadata = topic.metadata.unwrap_or_default();
    if uses_append_time {
        return Err(Failure::new(format_args!(
            "topic {name:?} would give its copies new timestamps; unset its message.timestamp.type in Logmill first"
        )));
    }
    if metadata.partitions.len() > count {
        return Err(Failure::new(format_args!(
            "topic {name:?} has {} partitions in Logmill and {count} in Kafka, so its keys would be misplaced; \
             delete it in Logmill",
            metadata.partitions.len()
        )));
    }
    Ok(metadata)
}

async fn with_settings(kafka: &Kafka, name: &str, mut topic: NewTopic) -> Result<NewTopic> {
    let resources = vec![ConfigResource { resource_type: TOPIC_RESOURCE, name: name.to_owned(), keys: None }];
    let request = DescribeConfigsRequest { resources, ..Default::default() };
    let settings = kafka.retry(async || {
        let described = kafka.call_any(1..=4, &request).await?.resources.pop();
        let described =
            described.ok_or_else(|| Trouble::Passing(format!("Kafka leaves out topic {name:?}")))?;
        check(described.error, format_args!("the settings of topic {name:?}")).map(|()| described.settings)
    });
    for setting in settings.await? {
        match (setting.name.as_str(), setting.value.unwrap_or_default()) {
            ("message.timestamp.type", value) if value == "LogAppendTime" => progress::remark(format_args!(
                "note: topic {name:?} uses LogAppendTime in Kafka; set that in Logmill once the mirror has finished"
            )),
            ("max.message.bytes", value)
                if value.parse().is_ok_and(|bytes: u64| bytes > MAX_MESSAGE_BYTES) =>
            {
                topic = topic.config("max.message.bytes", MAX_MESSAGE_BYTES);
            }
            (key, value) if COPIED_SETTINGS.contains(&key) => topic = topic.config(key, value),
            _ => {}
        }
    }
    Ok(topic)
}
