//! The client's side of consumer groups: the calls on offsets, the assignor and its byte format.

pub(crate) mod assignor;
pub(crate) mod wire;

use logmill_proto::v1::{
    CommitOffsetsRequest, ErrorCode, FetchOffsetsRequest, GroupMembership, GroupOffset, LeaveGroupRequest,
    TransactionalProducer, groups_client::GroupsClient,
};

use crate::client::rpc;
use crate::error::first_failure;
use crate::retry::Attempts;
use crate::{Client, Error, Offsets, Result, TopicPartition};

pub(crate) type Partitions = std::collections::BTreeSet<TopicPartition>;

pub(crate) async fn commit(
    client: &Client,
    group: &str,
    member: Option<GroupMembership>,
    transaction: Option<TransactionalProducer>,
    offsets: &Offsets,
) -> Result<()> {
    let offsets = offsets.iter().map(|(name, &offset)| GroupOffset {
        topic: name.topic.clone(),
        partition: name.partition,
        offset,
        ..Default::default()
    });
    let request =
        CommitOffsetsRequest { group: group.into(), member, offsets: offsets.collect(), transaction };
    first_failure(client.call(rpc!(GroupsClient::commit_offsets, request)).await?.offsets)
}

/// The group's offsets in these partitions, once no open transaction can change them.
pub(crate) async fn committed(client: &Client, group: &str, partitions: &Partitions) -> Result<Offsets> {
    let partitions = partitions.iter().map(TopicPartition::to_proto).collect();
    let request = FetchOffsetsRequest { group: group.into(), partitions, all_partitions: false };
    let mut attempts = Attempts::new(client, client.timeout());
    loop {
        let answer = client.call(rpc!(GroupsClient::fetch_offsets, request)).await?;
        let Some(unstable) = answer.unstable.first() else {
            return Ok(from_proto(answer.offsets));
        };
        let name = TopicPartition::new(&unstable.topic, unstable.partition);
        let message = format!("an open transaction holds the offset of group {group:?} in {name}");
        attempts.pause(Error::refused(ErrorCode::Unavailable, message)).await?;
    }
}

pub(crate) async fn leave(client: &Client, group: &str, member: GroupMembership) -> Result<()> {
    let request = LeaveGroupRequest { group: group.into(), members: vec![member] };
    first_failure(client.call(rpc!(GroupsClient::leave_group, request)).await?.members)
}

/// Kafka's clients may commit -1 to mean that there is no offset.
pub(crate) fn from_proto(offsets: Vec<GroupOffset>) -> Offsets {
    let offsets = offsets.into_iter().filter(|entry| entry.offset >= 0);
    offsets.map(|entry| (TopicPartition::new(entry.topic, entry.partition), entry.offset)).collect()
}
