//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::BTreeMap;

use logmill_proto::v1::{self as native, GroupMembership, GroupOffset, TopicPartition};

use super::{
    Call, distinct,
    groups::{code, membership},
    transactions::producer,
};
use crate::{
    errors,
    protocol::{codes::*, *},
};

pub(super) async fn commit(call: Call<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let member = membership(request.member_id, request.instance_id, request.generation);
    let topics = store(call, request.group, member, None, request.topics).await;
    OffsetCommitResponse { topics, ..Default::default() }
}

pub(super) async fn commit_in_transaction(
    call: Call<'_>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let member = membership(request.member_id, request.instance_id, request.generation);
    let producer = producer(request.transactional_id, request.producer_id, request.epoch);
    let plain = |TxnCommitPartition { index, offset, leader_epoch, metadata }| CommitPartition {
        index,
        offset,
        leader_epoch,
        metadata,
    };
    let topics = request.topics.into_iter().map(|TxnCommitTopic { name, partitions }| CommitTopic {
        name,
        partitions: partitions.into_iter().map(plain).collect(),
    });
    let topics = store(call, request.group, member, Some(producer), topics.collect()).await;
    TxnOffsetCommitResponse { topics, ..Default::default() }
}

async fn store(
    call: Call<'_>,
    group: String,
    member: GroupMembership,
    transaction: Option<native::TransactionalProducer>,
    topics: Vec<CommitTopic>,
) -> Vec<TopicErrors> {
    let (mut offsets, mut asked) = (Vec::new(), Vec::new());
    for CommitTopic { name, partitions } in topics {
        let indexes = partitions.iter().map(|partition| partition.index).collect();
        offsets.extend(partitions.into_iter().map(|partition| GroupOffset {
            topic: name.clone(),
            partition: partition.index.cast_unsigned(),
            offset: partition.offset,
            leader_epoch: Some(partition.leader_epoch).filter(|epoch| *epoch != -1),
            metadata: partition.metadata,
        }));
        asked.push(TopicPartitions { name, partitions: indexes });
    }
    let member = Some(member).filter(|member| member.generation >= 0 || !member.member_id.is_empty());
    match call
        .broker
        .commit_offsets(native::CommitOffsetsRequest { group, member, offsets, transaction })
        .await
    {
        Ok(stored) => each_with(asked, stored.offsets.iter().map(|outcome| code(outcome.error.as_ref()))),
        Err(error) => each_with(asked, std::iter::repeat(errors::group(&error))),
    }
}

pub(super) async fn fetch(call: Call<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version < 8 {
        let asked = OffsetFetchGroup { group: request.group, topics: request.topics };
        let CommittedGroup { topics, error, .. } = fetch_group(call, asked, request.require_stable).await;
        return OffsetFetchResponse { topics, error, ..Default::default() };
    }
    let mut groups = Vec::new();
    for asked in distinct(request.groups, |asked| asked.group.clone()) {
        groups.push(fetch_group(call, asked, request.require_stable).await);
    }
    OffsetFetchResponse { groups, ..Default::default() }
}

async fn fetch_group(call: Call<'_>, asked: OffsetFetchGroup, require_stable: bool) -> CommittedGroup {
    let partitions = flatten(asked.topics.as_deref().unwrap_or_default());
    let request = native::FetchOffsetsRequest {
        group: asked.group.clone(),
        partitions: partitions.clone(),
        all_partitions: asked.topics.is_none(),
    };
    let (fetched, error) = match call.broker.fetch_offsets(request).await {
        Ok(fetched) => (fetched, NONE),
        Err(error) => (native::FetchOffsetsResponse::default(), errors::group(&error)),
    };

    // Later entries replace earlier ones. Version 1 has only the partitions in which to report an error.
    let mut answers: BTreeMap<String, BTreeMap<i32, CommittedPartition>> = BTreeMap::new();
    let mut answer = |topic, index: u32, answer| {
        let index = index.cast_signed();
        answers.entry(topic).or_default().insert(index, CommittedPartition { index, ..answer });
    };
    for TopicPartition { topic, partition } in partitions {
        answer(topic, partition, CommittedPartition { error, ..Default::default() });
    }
    for GroupOffset { topic, partition, offset, leader_epoch, metadata } in fetched.offsets {
        let leader_epoch = leader_epoch.unwrap_or(-1);
        answer(topic, partition, CommittedPartition { offset, leader_epoch, metadata, ..Default::default() });
    }
    for TopicPartition { topic, partition } in fetched.unstable.into_iter().filter(|_| require_stable) {
        answer(topic, partition, CommittedPartition { error: UNSTABLE_OFFSET_COMMIT, ..Default::default() });
    }
    let topics = answers
        .into_iter()
        .map(|(name, found)| CommittedTopic { name, partitions: found.into_values().collect() });
    CommittedGroup { group: asked.group, topics: topics.collect(), error }
}

pub(super) async fn delete(call: Call<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let partitions = flatten(&request.topics);
    match call.broker.delete_offsets(native::DeleteOffsetsRequest { group: request.group, partitions }).await
    {
        Ok(deleted) => {
            let codes = deleted.partitions.iter().map(|outcome| match code(outcome.error.as_ref()) {
                NON_EMPTY_GROUP => GROUP_SUBSCRIBED_TO_TOPIC,
                other => other,
            });
            OffsetDeleteResponse { topics: each_with(request.topics, codes), ..Default::default() }
        }
        Err(error) => OffsetDeleteResponse { error: errors::group(&error), ..Default::default() },
    }
}

/// A negative index becomes one that no topic has.
pub(super) fn flatten(topics: &[TopicPartitions]) -> Vec<TopicPartition> {
    let pairs = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |index| (topic, index)));
    pairs
        .map(|(topic, index)| TopicPartition { topic: topic.name.clone(), partition: index.cast_unsigned() })
        .collect()
}

/// Gives each partition the next code.
pub(super) fn each_with(
    topics: Vec<TopicPartitions>,
    mut codes: impl Iterator<Item = i16>,
) -> Vec<TopicErrors> {
    let answer = |TopicPartitions { name, partitions }| TopicErrors {
        name,
        partitions: (partitions.into_iter().zip(&mut codes))
            .map(|(index, error)| PartitionError { index, error })
            .collect(),
    };
    topics.into_iter().map(answer).collect()
}
