//! `logmill topic`.

use clap::{ArgGroup, Subcommand};
use indicatif::HumanBytes;
use logmill_client::{
    Admin, NewTopic, PartitionOffsets, Position, TopicChanges, TopicDescription, TopicMetadata,
    TopicPartition,
};
use serde_json::{Value, json};

use super::parse_pair;
use crate::connection::Connection;
use crate::error::Result;
use crate::input::parse_instant;
use crate::output::{Table, counted, list, or_dash, print, tell};
use crate::progress;

#[derive(Subcommand, Debug)]
pub(crate) enum Topic {
    /// Create a topic
    Create {
        /// 1 to 249 of the characters A-Z a-z 0-9 . _ -
        name: String,
        /// [default: 4]
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        /// Copies of each partition [default: 3, or the number of nodes if fewer]
        #[arg(long, value_name = "N")]
        replicas: Option<u32>,
        /// A setting by Kafka's name, such as cleanup.policy=compact
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
        config: Vec<(String, String)>,
        /// Succeed if the topic exists already, whatever its settings
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List topics
    List {
        /// Also those that Logmill keeps for jobs and groups
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a topic's partitions, offsets and settings
    Describe {
        /// The topic
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change settings, add partitions or change the number of replicas
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        /// The topic
        name: String,
        /// The new partition count, which cannot be lower
        #[arg(long, value_name = "N", group = "change")]
        partitions: Option<u32>,
        /// The new number of copies
        #[arg(long, value_name = "N", group = "change")]
        replicas: Option<u32>,
        /// A setting to set
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair, group = "change")]
        config: Vec<(String, String)>,
        /// A setting to return to its default
        #[arg(long, alias = "delete-config", value_name = "KEY", group = "change")]
        unset: Vec<String>,
    },
    /// Delete a topic and its records
    Delete {
        /// The topic
        name: String,
    },
    /// Seal and compact now, on every live replica
    Compact {
        /// The topic
        name: String,
    },
    /// Delete the oldest records
    #[command(group = ArgGroup::new("limit").required(true))]
    DeleteRecords {
        /// The topic
        name: String,
        /// Only in this partition
        #[arg(long, value_name = "P")]
        partition: Option<u32>,
        /// Those before this offset
        #[arg(long, value_name = "N", group = "limit", requires = "partition", value_parser = clap::value_parser!(i64).range(0..))]
        before_offset: Option<i64>,
        /// Those before the first record of this time or later
        #[arg(long, value_name = "T", group = "limit", value_parser = parse_instant)]
        before_time: Option<i64>,
        /// All of them
        #[arg(long, group = "limit")]
        all: bool,
    },
}

impl Topic {
    pub async fn run(self, connection: &Connection) -> Result {
        let admin = connection.client()?.admin();
        match self {
            Self::Create { name, partitions, replicas, config, if_not_exists } => {
                let topic = config
                    .into_iter()
                    .fold(NewTopic::new(&name), |topic, (key, value)| topic.config(key, value));
                let topic = partitions.into_iter().fold(topic, NewTopic::partitions);
                let topic = replicas.into_iter().fold(topic, NewTopic::replicas);
                match admin.create_topic(topic).await {
                    Err(error)
                        if if_not_exists && error.code() == Some(logmill_client::ErrorCode::TopicExists) =>
                    {
                        print(format_args!("Topic {name} exists already."))
                    }
                    created => print(format_args!("Created topic {name} with {}.", shape(&created?))),
                }
            }
            Self::List { all, json } => list_topics(&admin, all, json).await,
            Self::Describe { name, json } => describe(&admin, &name, json).await,
            Self::Alter { name, partitions, replicas, config, unset } => {
                let changes = config
                    .into_iter()
                    .fold(TopicChanges::new(), |changes, (key, value)| changes.set(key, value));
                let changes = unset.into_iter().fold(changes, TopicChanges::unset);
                let changes = partitions.into_iter().fold(changes, TopicChanges::partitions);
                let changes = replicas.into_iter().fold(changes, TopicChanges::replicas);
                let topic = admin.alter_topic(&name, changes).await?;
                print(format_args!(
                    "Changed topic {name}: {}; settings: {}.",
                    shape(&topic),
                    own_settings(&topic)
                ))
            }
            Self::Delete { name } => {
                admin.delete_topic(&name).await?;
                print(format_args!("Deleted topic {name}."))
            }
            Self::Compact { name } => {
                let spinner = progress::spinner(format!("Compacting {name}"));
                admin.compact_topic(&name).await?;
                drop(spinner);
                print(format_args!("Compacted topic {name}."))
            }
            Self::DeleteRecords { name, partition, before_offset, before_time, all: _ } => {
                let before = before_offset.map(Position::Offset).or(before_time.map(Position::Time));
                delete_records(&admin, &name, partition, before.unwrap_or(Position::End)).await
            }
        }
    }
}

fn metadata(topic: &TopicDescription) -> TopicMetadata {
    topic.metadata.clone().unwrap_or_default()
}

fn shape(topic: &TopicDescription) -> String {
    let partitions = metadata(topic).partitions.len() as u64;
    format!("{} and {}", counted(partitions, "partition"), counted(topic.replicas.into(), "replica"))
}

fn own_settings(topic: &TopicDescription) -> String {
    let own = topic.config.iter().filter(|setting| !setting.is_default);
    let settings =
        own.map(|setting| format!("{}={}", setting.name, setting.value)).collect::<Vec<_>>().join(" ");
    if settings.is_empty() { "defaults".to_owned() } else { settings }
}

fn topic_json(topic: &TopicDescription, partitions: Value) -> Value {
    let TopicMetadata { name, id, internal, .. } = metadata(topic);
    let config: serde_json::Map<_, _> =
        topic.config.iter().map(|setting| (setting.name.clone(), json!(setting.value))).collect();
    json!({ "name": name, "id": id, "internal": internal, "partitions": partitions, "replicas": topic.replicas, "config": config })
}

async fn list_topics(admin: &Admin, all: bool, json: bool) -> Result {
    let mut topics = admin.list_topics().await?;
    topics.retain(|topic| all || !metadata(topic).internal);
    if json {
        return print(
            topics
                .iter()
                .map(|topic| topic_json(topic, metadata(topic).partitions.len().into()))
                .collect::<Value>(),
        );
    }
    let mut table = Table::new(&["TOPIC", "PARTITIONS", "REPLICAS", "SETTINGS"]);
    for topic in &topics {
        let metadata = metadata(topic);
        table.row(&[&metadata.name, &metadata.partitions.len(), &topic.replicas, &own_settings(topic)]);
    }
    print(table)
}

async fn describe(admin: &Admin, name: &str, json: bool) -> Result {
    /// A partition without a leader is when the rest of the description is needed most.
    const OFFSETS_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);
    admin.describe_topic(name).await?;
    let extents = tokio::time::timeout(OFFSETS_PATIENCE, admin.topic_offsets(name))
        .await
        .ok()
        .and_then(|found| found.ok());
    if extents.is_none() {
        tell("note: offsets are left out, because a partition has no leader that answers");
    }
    // Asked again, since finding the offsets may have waited out an election.
    let topic = admin.describe_topic(name).await?;
    let mut table = Table::new(&["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END", "SIZE"]);
    let mut partitions = Vec::new();
    for (index, partition) in metadata(&topic).partitions.iter().enumerate() {
        let extent: Option<&PartitionOffsets> = extents.as_ref().and_then(|extents| extents.get(index));
        let (start, end, size) =
            (extent.map(|at| at.start), extent.map(|at| at.end), extent.map(|at| at.size_bytes));
        let (replicas, in_sync) = (list(&partition.replicas), list(&partition.in_sync));
        let (leader, shown_size) = (or_dash(partition.leader), or_dash(size.map(HumanBytes)));
        table.row(&[&index, &leader, &replicas, &in_sync, &or_dash(start), &or_dash(end), &shown_size]);
        partitions.push(json!({
            "partition": index, "leader": partition.leader, "leader_epoch": partition.leader_epoch,
            "replicas": partition.replicas, "in_sync": partition.in_sync,
            "start_offset": start, "end_offset": end, "size_bytes": size,
        }));
    }
    if json {
        return print(topic_json(&topic, partitions.into()));
    }
    let mut settings = Table::new(&["SETTING", "VALUE", "SOURCE"]);
    for setting in &topic.config {
        settings.row(&[&setting.name, &setting.value, &if setting.is_default { "default" } else { "topic" }]);
    }
    print(format_args!("Topic {name} has {}.\n\n{table}\n\n{settings}", shape(&topic)))
}

async fn delete_records(admin: &Admin, name: &str, partition: Option<u32>, before: Position) -> Result {
    let partitions = match partition {
        Some(partition) => partition..=partition,
        None => 0..=(metadata(&admin.describe_topic(name).await?).partitions.len() as u32).saturating_sub(1),
    };
    for partition in partitions {
        let start = admin.delete_records(&TopicPartition::new(name, partition), before).await?;
        print(format_args!("Partition {partition} of {name} now starts at offset {start}."))?;
    }
    Ok(())
}
