//! The incoming side of the peer protocol.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use logmill_proto::v1::{Error, ErrorCode};
use prost::Message as _;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming};

use super::{
    check_protocol, deliveries,
    frames::Incoming,
    proto::{self, Done, peer_server::Peer},
    protocol,
    snapshot::receive_snapshot,
    wire,
};
use crate::{
    error::invalid,
    ids::{DiskId, NodeId, ReplicaId},
    node::{NodeState, random_id},
};

/// How much of one link may wait for the Raft threads before the link stops being read.
const UNWRITTEN_BYTES: usize = 16 << 20;

pub(crate) struct PeerService(pub Arc<NodeState>);

type Answer<T> = Result<Response<T>, Status>;

/// Marks a node as down when its control link ends, however it ends.
struct Linked<'a>(&'a NodeState, NodeId, u64);

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        self.0.peer_unlinked(self.1, self.2);
    }
}

#[tonic::async_trait]
impl Peer for PeerService {
    type DeliverStream = BoxStream<'static, Result<proto::Outcomes, Status>>;

    async fn hello(&self, _: Request<proto::HelloRequest>) -> Answer<proto::HelloResponse> {
        let identity = self.0.identity.get();
        Ok(Response::new(proto::HelloResponse {
            node: self.0.id.0,
            disk: self.0.disk.0,
            cluster: identity.cluster,
            founders: identity.founders.iter().map(|(node, disk)| (node.0, disk.0)).collect(),
            protocol: Some(protocol()),
        }))
    }

    async fn register(&self, request: Request<proto::RegisterRequest>) -> Answer<proto::RegisterResponse> {
        let request = request.into_inner();
        check_protocol(request.protocol)?;
        let cluster = request.cluster.or(self.0.cluster_id()).unwrap_or_default();
        self.0.check_cluster(cluster)?;
        let record = serde_json::from_slice(&request.record)
            .map_err(|error| invalid(format!("bad node record: {error}")))?;
        let controller =
            self.0.admit(NodeId(request.node), record, request.lost_controller.map(ReplicaId)).await?;
        let mut addresses = self.0.links.addresses();
        addresses.insert(self.0.id, self.0.record.peer_address.clone());
        Ok(Response::new(proto::RegisterResponse {
            cluster,
            controller_replica: controller.map_or(0, |replica| replica.0),
            peer_addresses: addresses.into_iter().map(|(node, address)| (node.0, address)).collect(),
            removed: controller.is_none(),
        }))
    }

    async fn link(&self, request: Request<Streaming<proto::Envelope>>) -> Answer<Done> {
        let (node, mut envelopes) = (&self.0, Incoming::of(&request));
        let mut next = envelopes.message().await?;
        let opening = next
            .as_mut()
            .and_then(|first| first.opening.take())
            .ok_or_else(|| invalid("a link must begin with its opening"))?;
        let (from, link) = (self.check_opening(&opening)?, random_id());
        let _linked = opening.control.then(|| {
            node.peer_linked(from, DiskId(opening.disk), link);
            node.link_to(from, &opening.peer_address);
            Linked(node, from, link)
        });
        let unwritten = Arc::new(Semaphore::new(UNWRITTEN_BYTES));
        while let Some(envelope) = next {
            let size = envelope.encoded_len().min(UNWRITTEN_BYTES);
            if opening.control && !node.peer_spoke(from, link, envelope.report, Vec::new()) {
                break;
            }
            let messages = envelope.messages.into_iter().filter_map(wire::decode_message);
            let messages: Vec<_> = messages.filter(|message| message.from().node() == from).collect();
            if let Ok(permit) = unwritten.clone().acquire_many_owned(size as u32).await {
                node.shards.deliver(messages, permit);
            }
            // After the messages, or a withdrawn claim would wake followers that a heartbeat then sends to sleep.
            if opening.control && !envelope.claims.is_empty() {
                node.peer_spoke(from, link, None, envelope.claims);
            }
            next = envelopes.message().await?;
        }
        Ok(Response::new(Done {}))
    }

    async fn install_snapshot(&self, request: Request<Streaming<proto::SnapshotChunk>>) -> Answer<Done> {
        receive_snapshot(&self.0, request.into_inner()).await?;
        Ok(Response::new(Done {}))
    }

    async fn propose(&self, request: Request<proto::ProposeRequest>) -> Answer<proto::ProposeResponse> {
        let request = request.into_inner();
        let partition = self.0.leading(self.0.resolve_ref(request.partition)?)?;
        let appended = match request.proposal {
            Some(proposal) => partition.propose(wire::decode_proposal(proposal)?).await?,
            None => partition.confirm().await?,
        };
        Ok(Response::new(proto::ProposeResponse { index: appended.index, base_offset: appended.base_offset }))
    }

    async fn deliver(&self, request: Request<Streaming<proto::Deliveries>>) -> Answer<Self::DeliverStream> {
        Ok(Response::new(deliveries::serve(self.0.clone(), Incoming::of(&request))))
    }

    async fn compact(&self, request: Request<proto::CompactRequest>) -> Answer<Done> {
        let request = request.into_inner();
        self.0.compact_now(self.0.resolve_ref(request.partition)?, request.through_index).await?;
        Ok(Response::new(Done {}))
    }
}

impl PeerService {
    fn check_opening(&self, opening: &proto::Opening) -> Result<NodeId, Error> {
        check_protocol(opening.protocol)?;
        self.0.check_cluster(opening.cluster)?;
        let (from, metadata) = (NodeId(opening.from), self.0.metadata());
        let refusal = if opening.to != self.0.id.0 || from == self.0.id {
            format!("this is node {}, not node {}; check the peer addresses", self.0.id, opening.to)
        } else if metadata.cluster.removed.contains_key(&DiskId(opening.disk))
            || self.0.identity.get().banned.contains(&DiskId(opening.disk))
        {
            format!("node {from} was removed from the cluster")
        } else if self.0.presence.live_disk(from).is_some_and(|disk| disk.0 != opening.disk) {
            format!("another node {from} is running; give each node its own --node-id")
        } else {
            return Ok(from);
        };
        Err(Error::new(ErrorCode::Refused, refusal))
    }
}
