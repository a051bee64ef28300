//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use std::collections::BTreeMap;

use logmill_broker::access::{Operation, Resource};
use logmill_proto::v1::{self as native, AlterTopicRequest, TopicSetting};

use super::{Call, Refusal, distinct};
use crate::protocol::{codes::*, *};

/// Each answer is many times the size of its question.
const MAX_DESCRIBED_RESOURCES: usize = 10_000;

mod resource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
}

mod operation {
    pub const SET: i8 = 0;
    pub const DELETE: i8 = 1;
    pub const APPEND: i8 = 2;
    pub const SUBTRACT: i8 = 3;
}

/// The only setting that is a list.
const CLEANUP_POLICY: &str = "cleanup.policy";

pub(super) async fn describe(call: Call<'_>, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut resources = Vec::new();
    for ConfigResource { resource_type, name, keys } in
        distinct(request.resources, |asked| (asked.resource_type, asked.name.clone()))
    {
        let found = match resource_type {
            _ if resources.len() >= MAX_DESCRIBED_RESOURCES => {
                Err(Refusal(INVALID_REQUEST, format!("ask for at most {MAX_DESCRIBED_RESOURCES} at a time")))
            }
            resource::TOPIC => topic_settings(call, &name).await,
            resource::BROKER => broker_settings(call, &name).await,
            _ => Err(Refusal(INVALID_REQUEST, "only topics and brokers have settings".into())),
        };
        let keys = keys.unwrap_or_default();
        let wanted = found.iter().flatten().filter(|setting| keys.is_empty() || keys.contains(&setting.name));
        let settings = wanted.map(|setting| {
            let (name, value, source) = (setting.name.clone(), Some(setting.value.clone()), source(setting));
            let synonym = request.include_synonyms.then(|| Synonym {
                name: name.clone(),
                value: value.clone(),
                source,
            });
            let read_only = resource_type == resource::BROKER;
            DescribedSetting {
                name,
                value,
                read_only,
                source,
                synonyms: Vec::from_iter(synonym),
                ..Default::default()
            }
        });
        let settings = settings.collect();
        let (error, error_message) = Refusal::parts(found.map(drop));
        resources.push(DescribedResource { error, error_message, resource_type, name, settings });
    }
    DescribeConfigsResponse { resources, ..Default::default() }
}

async fn topic_settings(call: Call<'_>, name: &str) -> Result<Vec<TopicSetting>, Refusal> {
    Ok(call.broker.describe_topic(name).await?.config)
}

/// The settings that tools ask a broker for. An empty name asks for those changed at run time, which are none.
async fn broker_settings(call: Call<'_>, name: &str) -> Result<Vec<TopicSetting>, Refusal> {
    call.broker.authorize(Operation::Describe, Resource::Cluster).await?;
    let id = call.broker.node_id().to_string();
    if name.is_empty() {
        return Ok(Vec::new());
    } else if name != id {
        return Err(Refusal(
            INVALID_REQUEST,
            format!("this is node {id}; ask each node for its own settings"),
        ));
    }
    // What a new topic would get. Knowing that takes no right to create one.
    let name = "logmill.topic.that.is.never.created".to_owned();
    let fresh = call
        .broker
        .unrestricted()
        .create_topic(native::CreateTopicRequest { name, validate_only: true, ..Default::default() })
        .await?;
    let default = |name: &str| {
        fresh.config.iter().find(|setting| setting.name == name).map(|setting| setting.value.clone())
    };
    let settings = [
        ("auto.create.topics.enable", Some(call.config.auto_create_topics.to_string())),
        ("broker.id", Some(id.clone())),
        ("default.replication.factor", Some(fresh.replicas.to_string())),
        (
            "group.initial.rebalance.delay.ms",
            Some(call.config.initial_rebalance_delay.as_millis().to_string()),
        ),
        ("log.cleanup.policy", default(CLEANUP_POLICY)),
        ("log.message.timestamp.type", default("message.timestamp.type")),
        ("log.retention.bytes", default("retention.bytes")),
        ("log.retention.ms", default("retention.ms")),
        ("log.segment.bytes", default("segment.bytes")),
        ("message.max.bytes", default("max.message.bytes")),
        ("min.insync.replicas", default("min.insync.replicas")),
        ("node.id", Some(id)),
        ("num.partitions", fresh.metadata.as_ref().map(|topic| topic.partitions.len().to_string())),
    ];
    let setting = |(name, value): (&str, Option<_>)| {
        Some(TopicSetting { name: name.into(), value: value?, is_default: true })
    };
    Ok(settings.into_iter().filter_map(setting).collect())
}

/// Every setting that the request leaves out returns to its default.
pub(super) async fn replace(call: Call<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let mut resources = Vec::new();
    for ResourceSettings { resource_type, name, settings } in request.resources {
        let altered = alter(call, resource_type, name, request.validate_only, |current, change| {
            change.unset_config = current.into_iter().map(|setting| setting.name).collect();
            change.set_config = to_map(settings)?;
            Ok(())
        });
        resources.push(altered.await);
    }
    AlterConfigsResponse { resources, ..Default::default() }
}

pub(super) async fn edit(call: Call<'_>, request: IncrementalAlterConfigsRequest) -> AlterConfigsResponse {
    let mut resources = Vec::new();
    for ResourceEdits { resource_type, name, edits } in request.resources {
        let altered = alter(call, resource_type, name, request.validate_only, |current, change| {
            if distinct(edits.iter().collect(), |edit| &edit.name).len() < edits.len() {
                return Err(Refusal(INVALID_REQUEST, "the request edits a setting more than once".into()));
            }
            edits.into_iter().try_for_each(|edit| apply(edit, &current, change))
        });
        resources.push(altered.await);
    }
    AlterConfigsResponse { resources, ..Default::default() }
}

fn apply(edit: SettingEdit, current: &[TopicSetting], change: &mut AlterTopicRequest) -> Result<(), Refusal> {
    let value = match (edit.operation, edit.value) {
        (operation::DELETE, _) => {
            change.unset_config.push(edit.name);
            return Ok(());
        }
        (_, None) => return Err(null_value(&edit.name)),
        (operation::SET, Some(value)) => value,
        (operation::APPEND | operation::SUBTRACT, Some(given)) if edit.name == CLEANUP_POLICY => {
            let items =
                |list: &str| list.split(',').take(16).map(|item| item.trim().to_owned()).collect::<Vec<_>>();
            let (given, mut list) = (items(&given), Vec::new());
            list.extend(
                current
                    .iter()
                    .filter(|setting| setting.name == edit.name)
                    .flat_map(|setting| items(&setting.value)),
            );
            match edit.operation {
                operation::APPEND => list = distinct([list, given].concat(), String::clone),
                _ => list.retain(|item| !given.contains(item)),
            }
            list.join(",")
        }
        (operation::APPEND | operation::SUBTRACT, _) => {
            return Err(Refusal(
                INVALID_CONFIG,
                format!("only {CLEANUP_POLICY} is a list; set others whole"),
            ));
        }
        (other, _) => return Err(Refusal(INVALID_REQUEST, format!("there is no operation {other}"))),
    };
    change.set_config.insert(edit.name, value);
    Ok(())
}

async fn alter(
    call: Call<'_>,
    resource_type: i8,
    name: String,
    validate_only: bool,
    plan: impl FnOnce(Vec<TopicSetting>, &mut AlterTopicRequest) -> Result<(), Refusal>,
) -> AlteredResource {
    let altered = async {
        if resource_type != resource::TOPIC {
            return Err(Refusal(
                INVALID_REQUEST,
                "only topics can be altered; a node takes its settings at start".into(),
            ));
        }
        let mut change = AlterTopicRequest { name: name.clone(), validate_only, ..Default::default() };
        plan(topic_settings(call, &name).await?, &mut change)?;
        Ok(call.broker.alter_topic(change).await.map(drop)?)
    };
    let (error, error_message) = Refusal::parts(altered.await);
    AlteredResource { error, error_message, resource_type, name }
}

/// Kafka's number for where a value comes from: the topic, or the defaults.
pub(super) fn source(setting: &TopicSetting) -> i8 {
    if setting.is_default { 5 } else { 1 }
}

pub(super) fn to_map(settings: Vec<Setting>) -> Result<BTreeMap<String, String>, Refusal> {
    let pair = |Setting { name, value }| value.ok_or_else(|| null_value(&name)).map(|value| (name, value));
    settings.into_iter().map(pair).collect()
}

fn null_value(name: &str) -> Refusal {
    Refusal(INVALID_CONFIG, format!("setting {name:?} has no value; give one, or leave the setting out"))
}
