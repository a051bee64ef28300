//! CreateTopics, DeleteTopics, CreatePartitions and DeleteRecords.

use std::collections::BTreeSet;

use logmill_proto::v1::{self as native, TopicDescription};

use super::{
    Call, Refusal,
    configs::{source, to_map},
    distinct, in_parallel,
    metadata::{topic_name, topic_uuid},
};
use crate::{
    errors,
    protocol::{codes::*, *},
};

pub(super) async fn create(call: Call<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let repeated = &repeated(request.topics.iter().map(|topic| &topic.name));
    let topics = in_parallel(distinct(request.topics, |topic| topic.name.clone()), |topic| async move {
        let name = topic.name.clone();
        let created = match create_topic(call, topic, repeated, request.validate_only).await {
            Ok(created) => created,
            Err(Refusal(error, message)) => {
                return CreatedTopic { name, error, error_message: Some(message), ..Default::default() };
            }
        };
        let settings = created.config.into_iter().map(|setting| CreatedSetting {
            source: source(&setting),
            name: setting.name,
            value: Some(setting.value),
            ..Default::default()
        });
        let metadata = created.metadata.unwrap_or_default();
        CreatedTopic {
            name,
            id: if request.validate_only { 0 } else { topic_uuid(call, metadata.id) },
            partitions: metadata.partitions.len() as i32,
            replicas: created.replicas as i16,
            settings: settings.collect(),
            ..Default::default()
        }
    });
    CreateTopicsResponse { topics: topics.await, ..Default::default() }
}

async fn create_topic(
    call: Call<'_>,
    topic: NewTopic,
    repeated: &BTreeSet<String>,
    validate_only: bool,
) -> Result<TopicDescription, Refusal> {
    check_plain(&topic.name, repeated, topic.assignments.len())?;
    let count = |given: i32| (given != -1).then(|| given.try_into().unwrap_or(0));
    let request = native::CreateTopicRequest {
        name: topic.name,
        partitions: count(topic.partitions),
        replicas: count(topic.replicas.into()),
        config: to_map(topic.settings)?,
        validate_only,
        request_id: 0,
    };
    Ok(call.broker.create_topic(request).await?)
}

pub(super) async fn delete(call: Call<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.names.into_iter().map(|name| DoomedTopic { name: Some(name), id: 0 });
    let doomed =
        distinct(request.topics.into_iter().chain(by_name).collect(), |topic| (topic.id, topic.name.clone()));
    let mut topics = Vec::new();
    for DoomedTopic { name, id } in doomed {
        let found = match &name {
            Some(name) => Ok(name.clone()),
            None => topic_name(call, id)
                .await
                .map_err(|error| Refusal(error, "no topic is known by this id".into())),
        };
        let name = found.as_ref().ok().cloned();
        let deleted = async { Ok(call.broker.delete_topic(&found?).await?) };
        let (error, error_message) = Refusal::parts(deleted.await);
        topics.push(DeletedTopic { name, id, error, error_message });
    }
    DeleteTopicsResponse { topics, ..Default::default() }
}

pub(super) async fn add_partitions(
    call: Call<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
    let mut topics = Vec::new();
    for NewPartitions { name, count, assignments } in distinct(request.topics, |topic| topic.name.clone()) {
        let grown = async {
            check_plain(&name, &repeated, assignments.map_or(0, |assignments| assignments.len()))?;
            let have = call.broker.describe_topic(&name).await?.metadata.unwrap_or_default().partitions.len();
            if i64::from(count) <= have as i64 {
                return Err(Refusal(
                    INVALID_PARTITIONS,
                    format!("the topic has {have} partitions already; ask for more"),
                ));
            }
            let (partitions, validate_only) = (Some(count.unsigned_abs()), request.validate_only);
            let altering = native::AlterTopicRequest {
                name: name.clone(),
                partitions,
                validate_only,
                ..Default::default()
            };
            Ok(call.broker.alter_topic(altering).await.map(drop)?)
        };
        let (error, error_message) = Refusal::parts(grown.await);
        topics.push(GrownTopic { name, error, error_message });
    }
    CreatePartitionsResponse { topics, ..Default::default() }
}

pub(super) async fn delete_records(call: Call<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut topics = Vec::new();
    for TrimTopic { name, partitions } in request.topics {
        let topic = &name;
        let answers = in_parallel(partitions, |TrimPartition { index, offset }| async move {
            let before_offset = Some(offset).filter(|offset| *offset != -1);
            let request = native::DeleteRecordsRequest {
                topic: topic.clone(),
                partition: index.cast_unsigned(),
                before_offset,
            };
            match call.broker.delete_records(&request).await {
                Ok(start_offset) => TrimmedPartition { index, start_offset, error: NONE },
                Err(error) => TrimmedPartition { index, error: errors::admin(&error), ..Default::default() },
            }
        });
        topics.push(TrimmedTopic { partitions: answers.await, name });
    }
    DeleteRecordsResponse { topics, ..Default::default() }
}

fn repeated<'a>(names: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
    let mut seen = BTreeSet::new();
    names.filter(|name| !seen.insert(*name)).cloned().collect()
}

fn check_plain(name: &str, repeated: &BTreeSet<String>, assignments: usize) -> Result<(), Refusal> {
    if repeated.contains(name) {
        return Err(Refusal(INVALID_REQUEST, "the request names this topic more than once".into()));
    }
    if assignments > 0 {
        let message = "Logmill places and balances replicas by itself; give counts instead of an assignment";
        return Err(Refusal(INVALID_REPLICA_ASSIGNMENT, message.into()));
    }
    Ok(())
}
