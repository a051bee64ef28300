//! Describing, resetting and deleting consumer groups.

use std::collections::{BTreeMap, BTreeSet};

use logmill_proto::v1::{
    DeleteGroupRequest, DeleteOffsetsRequest, DescribeGroupRequest, ErrorCode, FetchOffsetsRequest,
    GroupDescription, GroupMember, GroupState, ListGroupsRequest, groups_client::GroupsClient,
};

use super::{Admin, deleted};
use crate::client::rpc;
use crate::error::first_failure;
use crate::group::{self, wire};
use crate::{Error, Offsets, Position, Result, TopicPartition};

/// A group and its members.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupDetails {
    /// The group's name.
    pub name: String,
    /// Whether it is empty, rebalancing or stable.
    pub state: GroupState,
    /// How its members divide the work, such as `cooperative-sticky`. Empty unless it is stable.
    pub protocol: String,
    /// Rises with each rebalance.
    pub generation: i32,
    /// The node that coordinates it.
    pub coordinator: u32,
    /// By member id.
    pub members: Vec<MemberDetails>,
}

/// One member of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemberDetails {
    /// The id that the coordinator gave.
    pub id: String,
    /// A static member's own id.
    pub instance_id: Option<String>,
    /// The name of its client.
    pub client_name: String,
    /// Where it runs, if it said.
    pub host: String,
    /// What it reads. Empty unless the group is a stable group of consumers.
    pub partitions: Vec<TopicPartition>,
}

/// How far a group is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupLag {
    /// Which partition.
    pub partition: TopicPartition,
    /// The group's offset, if it has committed one.
    pub committed: Option<i64>,
    /// The partition's end offset.
    pub end: i64,
    /// The retained offsets that the group has still to read.
    pub lag: u64,
    /// The member that reads the partition.
    pub member: Option<String>,
}

impl Admin {
    /// Every group that has members or offsets, by name, without its members.
    pub async fn list_groups(&self) -> Result<Vec<GroupDetails>> {
        let request = ListGroupsRequest::default();
        let groups = self.client.call(rpc!(GroupsClient::list_groups, request)).await?.groups;
        Ok(groups.into_iter().map(details).collect())
    }

    /// A group with its members. Fails with [`ErrorCode::UnknownGroup`] if there is none.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDetails> {
        let request = DescribeGroupRequest { group: group.into() };
        self.client.call(rpc!(GroupsClient::describe_group, request)).await.map(details)
    }

    /// A group's committed offsets.
    pub async fn group_offsets(&self, group: &str) -> Result<Offsets> {
        let request = FetchOffsetsRequest { group: group.into(), all_partitions: true, ..Default::default() };
        Ok(group::from_proto(self.client.call(rpc!(GroupsClient::fetch_offsets, request)).await?.offsets))
    }

    /// A group's lag in each partition that it reads or has an offset for.
    pub async fn group_lag(&self, group: &str) -> Result<Vec<GroupLag>> {
        let members = self.describe_group(group).await?.members;
        let committed = self.group_offsets(group).await?;
        let readers: BTreeMap<_, _> = members
            .iter()
            .flat_map(|member| member.partitions.iter().map(|name| (name, &member.id)))
            .collect();
        let partitions = || committed.keys().chain(readers.keys().copied());

        // Offsets and assignments outlive a deleted topic for a moment.
        let topics = Vec::from_iter(partitions().map(|name| name.topic.clone()).collect::<BTreeSet<_>>());
        let routes = self.client.refresh_routes(&topics).await?;
        let existing: BTreeSet<_> = routes.iter().flatten().flat_map(TopicPartition::all_of).collect();
        let wanted =
            partitions().filter(|name| existing.contains(name)).map(|name| (name.clone(), Position::End));

        let extents = self.client.locate(wanted.collect(), false).await?.into_iter().map(|at| at.extent);
        Ok(extents
            .map(|extent| {
                let committed = committed.get(&extent.partition).copied();
                GroupLag {
                    committed,
                    end: extent.end,
                    lag: (extent.end - committed.unwrap_or(0).max(extent.start)).max(0) as u64,
                    member: readers.get(&extent.partition).map(|&id| id.clone()),
                    partition: extent.partition,
                }
            })
            .collect())
    }

    /// Moves a group without members to a position in every partition of a topic, and says where.
    ///
    /// An offset outside a partition's range becomes its start or its end.
    pub async fn reset_group(&self, group: &str, topic: &str, position: Position) -> Result<Offsets> {
        let located = self.locate_in(topic, position).await?.into_iter();
        let offsets = located
            .map(|at| (at.extent.partition, at.offset.min(at.extent.end).max(at.extent.start)))
            .collect();
        self.set_group_offsets(group, &offsets).await?;
        Ok(offsets)
    }

    /// Stores offsets for a group without members.
    pub async fn set_group_offsets(&self, group: &str, offsets: &Offsets) -> Result<()> {
        group::commit(&self.client, group, None, None, offsets).await.map_err(|error| match error.code() {
            Some(ErrorCode::UnknownMember) => Error::refused(
                ErrorCode::GroupNotEmpty,
                format!("group {group:?} has members; stop its consumers before changing its offsets"),
            ),
            _ => error,
        })
    }

    /// Deletes a group's offsets in partitions whose topics no member reads.
    pub async fn delete_group_offsets(&self, group: &str, partitions: &[TopicPartition]) -> Result<()> {
        let partitions = partitions.iter().map(TopicPartition::to_proto).collect();
        let request = DeleteOffsetsRequest { group: group.into(), partitions };
        first_failure(self.client.call(rpc!(GroupsClient::delete_offsets, request)).await?.partitions)
    }

    /// Removes a static member without waiting for its session to end.
    pub async fn remove_group_instance(&self, group: &str, instance_id: &str) -> Result<()> {
        let member =
            logmill_proto::v1::GroupMembership { instance_id: instance_id.into(), ..Default::default() };
        deleted(group::leave(&self.client, group, member).await, ErrorCode::UnknownMember)
    }

    /// Deletes a group without members, and its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let request = DeleteGroupRequest { group: group.into() };
        deleted(self.client.call(rpc!(GroupsClient::delete_group, request)).await, ErrorCode::UnknownGroup)
    }
}

fn details(group: GroupDescription) -> GroupDetails {
    let of_consumers = group.protocol_type == wire::PROTOCOL_TYPE;
    let member = |member: GroupMember| MemberDetails {
        partitions: match wire::decode_assignment(&member.assignment) {
            Some(partitions) if of_consumers => partitions.into_iter().collect(),
            _ => Vec::new(),
        },
        id: member.member_id,
        instance_id: Some(member.instance_id).filter(|id| !id.is_empty()),
        client_name: member.client_id,
        host: member.client_host,
    };
    GroupDetails {
        state: group.state(),
        name: group.group,
        protocol: group.protocol,
        generation: group.generation,
        coordinator: group.coordinator,
        members: group.members.into_iter().map(member).collect(),
    }
}
