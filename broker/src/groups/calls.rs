//! The calls of the group coordinator: each is made on the local machine, or passed on to the node that has it.

use logmill_proto::v1::{groups_client::GroupsClient, *};

use super::machine::{Answer, Groups, Verified};
use crate::{
    Broker,
    access::Resource,
    cluster::Metadata,
    coordinator::{Coordinators, Route, check_count, check_name, client, service},
    ids::NodeId,
    peer::proto::{
        SettleOffsetsRequest, SettleOffsetsResponse, VerifyWriteRequest,
        coordination_client::CoordinationClient,
    },
};

service!(groups_server::Groups {
    /// Joins a group, and waits for its other members.
    fn join_group(JoinGroupRequest) -> JoinGroupResponse;
    /// Gets a member's assignment, once the group's leader has sent it.
    fn sync_group(SyncGroupRequest) -> SyncGroupResponse;
    /// Keeps a member in its group.
    fn heartbeat(HeartbeatRequest) -> HeartbeatResponse;
    /// Removes members from a group.
    fn leave_group(LeaveGroupRequest) -> LeaveGroupResponse;
    /// Stores a group's offsets durably.
    fn commit_offsets(CommitOffsetsRequest) -> CommitOffsetsResponse;
    /// Reads a group's newest offsets.
    fn fetch_offsets(FetchOffsetsRequest) -> FetchOffsetsResponse;
    /// Lists groups.
    fn list_groups(ListGroupsRequest) -> ListGroupsResponse;
    /// Describes a group and its members.
    fn describe_group(DescribeGroupRequest) -> GroupDescription;
    /// Deletes a group that has no members.
    fn delete_group(DeleteGroupRequest) -> DeleteGroupResponse;
    /// Deletes offsets of topics that no member reads.
    fn delete_offsets(DeleteOffsetsRequest) -> DeleteOffsetsResponse;
});

impl Broker {
    /// The node that coordinates a group. Calls made on any other are passed on to it.
    pub async fn group_coordinator(&self, group: &str) -> Result<NodeId, Error> {
        self.authorize(Operation::Describe, Resource::Group(group)).await?;
        Coordinators::new(&self.node).groups().locate(group).await
    }
}

impl Coordinators {
    async fn group(&self, name: &str) -> Result<Route<Groups>, Error> {
        check_name("group's name", name)?;
        self.groups().route(name, self.forwards).await
    }

    async fn join_group(&self, request: JoinGroupRequest) -> Result<JoinGroupResponse, Error> {
        let shard = match self.group(&request.group).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => return remote.call(client!(GroupsClient::join_group(request))).await,
        };
        match self
            .node
            .coordinated
            .parked
            .call(&shard, move |groups, now, ticket| groups.join(now, ticket, &request))
            .await?
        {
            Answer::Joined(response) => Ok(response),
            Answer::Synced(_) => {
                unreachable!("a change of phase answers the calls that were parked before it")
            }
        }
    }

    async fn sync_group(&self, request: SyncGroupRequest) -> Result<SyncGroupResponse, Error> {
        let shard = match self.group(&request.group).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => return remote.call(client!(GroupsClient::sync_group(request))).await,
        };
        match self
            .node
            .coordinated
            .parked
            .call(&shard, move |groups, now, ticket| groups.sync(now, ticket, &request))
            .await?
        {
            Answer::Synced(response) => Ok(response),
            Answer::Joined(_) => {
                unreachable!("a change of phase answers the calls that were parked before it")
            }
        }
    }

    async fn heartbeat(&self, request: HeartbeatRequest) -> Result<HeartbeatResponse, Error> {
        match self.group(&request.group).await? {
            Route::Local(shard) => {
                shard.peek(|groups, now| groups.heartbeat(now, &request)).map(|()| HeartbeatResponse {})
            }
            Route::Remote(remote) => remote.call(client!(GroupsClient::heartbeat(request))).await,
        }
    }

    async fn leave_group(&self, request: LeaveGroupRequest) -> Result<LeaveGroupResponse, Error> {
        check_count(request.members.len())?;
        match self.group(&request.group).await? {
            Route::Local(shard) => {
                shard
                    .call(|groups, now| Ok(LeaveGroupResponse { members: groups.leave(now, &request) }))
                    .await
            }
            Route::Remote(remote) => remote.call(client!(GroupsClient::leave_group(request))).await,
        }
    }

    async fn commit_offsets(&self, request: CommitOffsetsRequest) -> Result<CommitOffsetsResponse, Error> {
        check_count(request.offsets.len())?;
        let shard = match self.group(&request.group).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => {
                return remote.call(client!(GroupsClient::commit_offsets(request))).await;
            }
        };
        // A commit stored under the id of a topic that was just created again would be lost.
        Broker::new(self.node.clone()).freshest_metadata().await;
        let places = self.resolve(&request.offsets, |offset| (&offset.topic, offset.partition)).await?;
        let topic_ids = places.into_iter().map(|place| place.map(|place| place.topic.0)).collect();
        let mut transaction = None;
        if let Some(producer) = &request.transaction {
            let asked_at = shard.now();
            let question = VerifyWriteRequest {
                transactional_id: producer.transactional_id.clone(),
                producer_id: producer.producer_id,
                epoch: producer.epoch,
                group: request.group.clone(),
                ..VerifyWriteRequest::default()
            };
            let serial = self.ask_to_verify(question).await?;
            transaction = Some(Verified { producer_id: producer.producer_id, serial, asked_at });
        }
        let offsets = shard.call(|groups, now| groups.commit(now, &request, topic_ids, transaction)).await?;
        Ok(CommitOffsetsResponse { offsets })
    }

    async fn fetch_offsets(&self, request: FetchOffsetsRequest) -> Result<FetchOffsetsResponse, Error> {
        check_count(request.partitions.len())?;
        let (mut offsets, unstable) = match self.group(&request.group).await? {
            Route::Local(shard) => shard.call(|groups, _| Ok(groups.fetch(&request))).await?,
            Route::Remote(remote) => return remote.call(client!(GroupsClient::fetch_offsets(request))).await,
        };
        let is_current = |metadata: &Metadata, (offset, topic_id): &(GroupOffset, u64)| {
            metadata.topics.get(&offset.topic).is_some_and(|topic| topic.id.0 == *topic_id)
        };
        // Ids only rise, so metadata that has reached a topic's id and lacks the topic has seen it deleted.
        let mut metadata = self.node.metadata();
        if offsets.iter().any(|(_, topic_id)| *topic_id > metadata.cluster.last_id) {
            metadata = self.node.sync_metadata().await?;
        }
        offsets.retain(|offset| is_current(&metadata, offset));
        Ok(FetchOffsetsResponse {
            offsets: offsets.into_iter().map(|(offset, _)| offset).collect(),
            unstable,
        })
    }

    async fn list_groups(&self, request: ListGroupsRequest) -> Result<ListGroupsResponse, Error> {
        let mut groups = Vec::new();
        for (index, route) in self.groups().routes(request.shard, self.forwards).await? {
            match route {
                Route::Local(shard) => {
                    let found = shard.call(|groups, _| Ok(groups.list())).await?;
                    groups.extend(found.into_iter().map(|group| self.with_coordinator(group)));
                }
                Route::Remote(_) if request.local_only => {}
                Route::Remote(remote) => {
                    let request = ListGroupsRequest { shard: Some(index), ..request };
                    groups.extend(remote.call(client!(GroupsClient::list_groups(request))).await?.groups);
                }
            }
        }
        groups.sort_by(|one, other| one.group.cmp(&other.group));
        Ok(ListGroupsResponse { groups })
    }

    async fn describe_group(&self, request: DescribeGroupRequest) -> Result<GroupDescription, Error> {
        match self.group(&request.group).await? {
            Route::Local(shard) => {
                Ok(self.with_coordinator(shard.call(|groups, _| groups.describe(&request.group)).await?))
            }
            Route::Remote(remote) => remote.call(client!(GroupsClient::describe_group(request))).await,
        }
    }

    async fn delete_group(&self, request: DeleteGroupRequest) -> Result<DeleteGroupResponse, Error> {
        match self.group(&request.group).await? {
            Route::Local(shard) => {
                shard.call(|groups, _| groups.delete(&request.group)).await.map(|()| DeleteGroupResponse {})
            }
            Route::Remote(remote) => remote.call(client!(GroupsClient::delete_group(request))).await,
        }
    }

    async fn delete_offsets(&self, request: DeleteOffsetsRequest) -> Result<DeleteOffsetsResponse, Error> {
        check_count(request.partitions.len())?;
        let partitions = match self.group(&request.group).await? {
            Route::Local(shard) => shard.call(|groups, _| groups.delete_offsets(&request)).await?,
            Route::Remote(remote) => {
                return remote.call(client!(GroupsClient::delete_offsets(request))).await;
            }
        };
        Ok(DeleteOffsetsResponse { partitions })
    }

    /// Commits or drops the offsets of a transaction that has ended.
    pub(crate) async fn settle_offsets(
        &self,
        request: SettleOffsetsRequest,
    ) -> Result<SettleOffsetsResponse, Error> {
        let shard = match self.group(&request.group).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => {
                return remote.call(client!(CoordinationClient::settle_offsets(request))).await;
            }
        };
        let settled = shard.call(|groups, now| {
            groups.end_transaction(now, &request.group, request.producer_id, request.serial, request.commit);
            Ok(SettleOffsetsResponse {})
        });
        settled.await
    }

    fn with_coordinator(&self, group: GroupDescription) -> GroupDescription {
        GroupDescription { coordinator: self.node.id.0, ..group }
    }
}
