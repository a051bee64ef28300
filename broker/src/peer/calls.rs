//! Asking a partition's leader for something, whether that is this node or another. Each is one attempt.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::{Error, ErrorCode};

use super::{
    check_protocol,
    proto::{self, peer_client::PeerClient},
    wire,
};
use crate::{
    error::unavailable,
    ids::{NodeId, PartitionId, TopicId},
    node::NodeState,
    partition::Partition,
    replica::{Appended, Proposal, not_leader},
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(2);
const LIVENESS_POLL: Duration = Duration::from_millis(250);

/// Asks whoever listens at the address who it is.
pub(crate) async fn hello(node: &NodeState, address: &str) -> Result<proto::HelloResponse, Error> {
    let mut client = PeerClient::new(node.connect(address)?);
    let answer = tokio::time::timeout(HELLO_TIMEOUT, client.hello(proto::HelloRequest {})).await;
    let answer = answer.map_err(|_| unavailable("it does not answer"))??.into_inner();
    check_protocol(answer.protocol)?;
    Ok(answer)
}

impl NodeState {
    /// The node that leads the partition, as far as this one has heard.
    pub fn leader_of(&self, partition: PartitionId) -> Option<NodeId> {
        self.presence.claim(partition).map(|(node, _)| node)
    }

    /// The local replica, if it leads.
    pub fn leading(&self, partition: PartitionId) -> Result<Arc<Partition>, Error> {
        self.partition(partition).filter(|local| local.view().leading).ok_or_else(not_leader)
    }

    pub async fn propose_at_leader(
        &self,
        partition: PartitionId,
        proposal: Proposal,
    ) -> Result<Appended, Error> {
        match self.known_leader(partition)? {
            leader if leader == self.id => self.leading(partition)?.propose(proposal).await,
            leader => self.propose_remotely(leader, partition, Some(wire::encode_proposal(proposal)?)).await,
        }
    }

    /// The applied index and end offset of a leader that a majority has just confirmed.
    pub async fn confirm_at_leader(&self, partition: PartitionId) -> Result<Appended, Error> {
        match self.known_leader(partition)? {
            leader if leader == self.id => self.leading(partition)?.confirm().await,
            leader => self.propose_remotely(leader, partition, None).await,
        }
    }

    /// Awaits a call to another node, but gives up once that node counts as down.
    ///
    /// The call is boxed, since each `async fn` round it would hold its kilobytes again, and all on the stack.
    pub fn while_alive<T>(
        &self,
        node: NodeId,
        call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let call = Box::pin(call);
        self.unless_down(node, async { Ok(call.await?.into_inner()) })
    }

    pub(super) async fn unless_down<T>(
        &self,
        node: NodeId,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let down = async {
            loop {
                tokio::time::sleep(LIVENESS_POLL).await;
                if !self.presence.is_alive(node) {
                    return Error::new(
                        ErrorCode::OutcomeUnknown,
                        format!("node {node} stopped answering; retry"),
                    );
                }
            }
        };
        tokio::select! {
            answer = call => answer,
            error = down => Err(error),
        }
    }

    pub(crate) fn partition_ref(&self, partition: PartitionId) -> proto::PartitionRef {
        proto::PartitionRef {
            cluster: self.cluster_id().unwrap_or_default(),
            topic: partition.topic.0,
            index: partition.index,
        }
    }

    pub(super) fn resolve_ref(&self, partition: Option<proto::PartitionRef>) -> Result<PartitionId, Error> {
        let proto::PartitionRef { cluster, topic, index } = partition.unwrap_or_default();
        self.check_cluster(cluster)?;
        Ok(PartitionId { topic: TopicId(topic), index })
    }

    pub(crate) fn check_cluster(&self, cluster: u64) -> Result<(), Error> {
        match self.cluster_id() {
            Some(own) if own == cluster => Ok(()),
            Some(_) => {
                Err(Error::new(ErrorCode::Refused, format!("node {} belongs to another cluster", self.id)))
            }
            None => Err(unavailable(format!("node {} is not part of a cluster yet", self.id))),
        }
    }

    pub fn known_leader(&self, partition: PartitionId) -> Result<NodeId, Error> {
        let leaderless =
            || unavailable(format!("{} has no leader just now; retry", self.metadata().describe(partition)));
        self.leader_of(partition).ok_or_else(leaderless)
    }

    async fn propose_remotely(
        &self,
        leader: NodeId,
        partition: PartitionId,
        proposal: Option<proto::propose_request::Proposal>,
    ) -> Result<Appended, Error> {
        let request = proto::ProposeRequest { partition: Some(self.partition_ref(partition)), proposal };
        let answer = self.while_alive(leader, self.peer_client(leader)?.propose(request)).await?;
        Ok(Appended { index: answer.index, base_offset: answer.base_offset })
    }
}
