//! Becoming and staying a member: founding a cluster, joining one, and keeping this node's record current.
//!
//! A cluster is founded only when every listed peer reports an empty disk. The peer with the lowest id then
//! picks the cluster's id, and the others adopt it if it names their disk. Any other node with an empty
//! disk, a founder whose disk was replaced too, registers with the running cluster and starts as a learner.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use logmill_proto::v1::{Error, ErrorCode};
use tokio::time::{Instant, sleep, timeout};

use super::{NodeState, random_id};
use crate::{
    NodeError,
    cluster::{NodeRecord, Placement},
    error::{invalid, unavailable},
    ids::{DiskId, NodeId, PartitionId, ReplicaId},
    peer::{
        hello,
        proto::{HelloResponse, RegisterRequest, RegisterResponse, peer_client::PeerClient},
        protocol,
    },
};

const RETRY_PAUSE: Duration = Duration::from_millis(25);
const CHECK_EVERY: Duration = Duration::from_millis(500);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(10);
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);

pub(super) async fn run(node: Arc<NodeState>) {
    let Err(error) = node.stay_member().await;
    node.fail(error);
}

/// A disk that is full, or fails a write, may be mended while the node runs.
fn wait_out_disk(
    attempt: Result<Result<(), impl ToString>, NodeError>,
) -> Result<Result<(), String>, NodeError> {
    match attempt {
        Err(error @ NodeError::DataDir { .. }) => Ok(Err(error.to_string())),
        attempt => attempt.map(|outcome| outcome.map_err(|problem| problem.to_string())),
    }
}

impl NodeState {
    /// Registers a node, on behalf of the cluster. See [`crate::cluster::Edit::register`].
    pub async fn admit(
        &self,
        id: NodeId,
        record: NodeRecord,
        lost_controller: Option<ReplicaId>,
    ) -> Result<Option<ReplicaId>, Error> {
        let texts = [&record.address, &record.peer_address, &record.rack]
            .into_iter()
            .chain(record.listeners.values());
        if id > NodeId::MAX || record.listeners.len() > 16 || texts.into_iter().any(|text| text.len() > 300) {
            return Err(invalid("a node's id, rack or address is too long"));
        }
        let running_disk = if id == self.id { Some(self.disk) } else { self.presence.live_disk(id) };
        if running_disk.is_some_and(|disk| disk != record.disk) {
            let message = format!("another node {id} is running; give each node its own --node-id");
            return Err(Error::new(ErrorCode::Refused, message));
        }
        let identity = self.identity.get();
        self.update_from_scratch(|edit| {
            edit.found(&identity.founders, &identity.peers);
            if edit.nodes.is_empty() {
                return Err(unavailable("the cluster is still being founded"));
            }
            Ok(edit.register(id, record.clone(), lost_controller))
        })
        .await
    }

    async fn stay_member(self: &Arc<Self>) -> Result<std::convert::Infallible, NodeError> {
        let mut complained_at = Instant::now();
        let mut complain = |problem: &dyn std::fmt::Display| {
            if complained_at.elapsed() > COMPLAIN_EVERY {
                complained_at = Instant::now();
                tracing::warn!("{problem}");
            }
        };
        while self.cluster_id().is_none() {
            if let Err(problem) = wait_out_disk(self.enter_cluster().await)? {
                complain(&problem);
                sleep(RETRY_PAUSE).await;
            }
        }
        let identity = self.identity.get();
        for (peer, address) in
            identity.peers.iter().chain(&self.config.peers).filter(|(peer, _)| **peer != self.id)
        {
            self.link_to(*peer, address);
        }
        let founder = Placement::founding(&identity.founders).replica_on(self.id);
        self.want_controller(self.replicas.wanted_controller().or(identity.controller).or(founder));

        let mut registered = false;
        let mut controller_seen_at = Instant::now();
        loop {
            if self.leader_of(PartitionId::CONTROLLER).is_some() && self.follows_controller() {
                controller_seen_at = Instant::now();
            }
            // A removed node learns of it this way, since it no longer gets the metadata.
            let out_of_touch = controller_seen_at.elapsed() > 4 * CHECK_EVERY;
            if !registered || out_of_touch || self.lost_controller().is_some() {
                match wait_out_disk(self.register().await)? {
                    Ok(()) => (registered, controller_seen_at) = (true, Instant::now()),
                    Err(problem) => {
                        complain(&format_args!("cannot register with the controller yet: {problem}"))
                    }
                }
            }
            self.follow_addresses().await;
            sleep(if registered { CHECK_EVERY } else { RETRY_PAUSE }).await;
        }
    }

    fn follows_controller(&self) -> bool {
        let claim = self.presence.claim(PartitionId::CONTROLLER);
        claim.is_some_and(|(_, claim)| claim.membership.members().any(|member| member.node() == self.id))
    }

    /// One try at founding or joining. The inner error is worth waiting out.
    async fn enter_cluster(self: &Arc<Self>) -> Result<Result<(), String>, NodeError> {
        let mut disks = BTreeMap::from([(self.id, self.disk)]);
        let mut waiting = Vec::new();
        for (address, answer) in self.greet().await {
            let hello = match answer {
                Ok(hello) => hello,
                Err(error) => {
                    waiting.push(format!("{address} ({error})"));
                    continue;
                }
            };
            let listed = self.config.peers.iter().find(|(_, listed)| **listed == address);
            if let Some((listed, _)) = listed.filter(|(listed, _)| listed.0 != hello.node) {
                let node = hello.node;
                return Err(NodeError::Config(format!(
                    "--peers puts node {listed} at {address}, but node {node} is there"
                )));
            }
            match hello.cluster {
                Some(cluster) if hello.founders.get(&self.id.0) == Some(&self.disk.0) => {
                    let founders =
                        hello.founders.into_iter().map(|(node, disk)| (NodeId(node), DiskId(disk)));
                    return self.found(cluster, founders.collect()).await.map(Ok);
                }
                Some(_) => match self.register_at(&address).await {
                    Ok(answer) => return self.accept(answer).await.map(Ok),
                    Err(error) if error.code() == ErrorCode::Refused => {
                        return Err(NodeError::Config(error.message));
                    }
                    Err(error) => waiting.push(format!("{address} ({error})")),
                },
                None if listed.is_some() => drop(disks.insert(NodeId(hello.node), DiskId(hello.disk))),
                None => waiting.push(format!("{address} (it is not part of a cluster yet)")),
            }
        }
        match disks.keys().next() {
            _ if !waiting.is_empty() => Ok(Err(format!("waiting for {}", waiting.join(", ")))),
            Some(first) if *first != self.id => {
                Ok(Err(format!("waiting for node {first} to found the cluster")))
            }
            _ => self.found(random_id(), disks).await.map(Ok),
        }
    }

    async fn found(&self, cluster: u64, founders: BTreeMap<NodeId, DiskId>) -> Result<(), NodeError> {
        let peers = self.config.peers.clone();
        self.identity
            .change(move |identity| {
                (identity.cluster, identity.founders, identity.peers) = (Some(cluster), founders, peers)
            })
            .await
    }

    /// One try at bringing this node's record up to date. The inner error is worth waiting out.
    async fn register(self: &Arc<Self>) -> Result<Result<(), Error>, NodeError> {
        let following =
            self.partition(PartitionId::CONTROLLER).is_some_and(|local| local.view().leader.is_some());
        let mut problem = unavailable("no majority of the nodes is up");
        if following && self.follows_controller() {
            match self.admit(self.id, self.record.clone(), None).await {
                Ok(None) => return Err(NodeError::Removed(self.id)),
                Ok(controller) => {
                    self.want_controller(controller);
                    return Ok(Ok(()));
                }
                Err(error) => problem = error,
            }
        }
        let answers = self.greet().await;
        self.check_not_foreign(&answers)?;
        let own_cluster = |answer: &Result<HelloResponse, Error>| {
            answer.as_ref().is_ok_and(|hello| hello.cluster == self.cluster_id())
        };
        for (address, _) in answers.iter().filter(|(_, answer)| own_cluster(answer)) {
            match self.register_at(address).await {
                Ok(answer) => return self.accept(answer).await.map(Ok),
                Err(error) => problem = error,
            }
        }
        Ok(Err(problem))
    }

    /// Of two nodes that disagree either may be wrong, so it takes a majority, or the nodes named by --join.
    fn check_not_foreign(&self, answers: &[(String, Result<HelloResponse, Error>)]) -> Result<(), NodeError> {
        let cluster_at =
            |address: &String| answers.iter().find(|(asked, _)| asked == address)?.1.as_ref().ok()?.cluster;
        let foreign =
            |address: &&String| cluster_at(address).is_some_and(|cluster| Some(cluster) != self.cluster_id());
        let peers: Vec<_> = self.config.peers.values().filter(foreign).cloned().collect();
        let seeds: Vec<_> = self.config.join.iter().filter(foreign).cloned().collect();
        let at_home = answers.iter().any(|(address, _)| cluster_at(address) == self.cluster_id());
        if peers.len() * 2 > self.config.peers.len() || !seeds.is_empty() && !at_home {
            return Err(NodeError::OtherCluster {
                dir: self.config.data_dir.clone(),
                peers: [peers, seeds].concat().join(", "),
            });
        }
        Ok(())
    }

    async fn greet(&self) -> Vec<(String, Result<HelloResponse, Error>)> {
        let peers = self.config.peers.clone().into_iter().chain(self.links.addresses());
        let others = peers.filter(|(peer, _)| *peer != self.id).map(|(_, address)| address);
        let addresses: BTreeSet<_> = others.chain(self.config.join.iter().cloned()).collect();
        let answers = join_all(addresses.iter().map(|address| hello(self, address))).await;
        addresses.into_iter().zip(answers).collect()
    }

    async fn register_at(&self, address: &str) -> Result<RegisterResponse, Error> {
        let request = RegisterRequest {
            cluster: self.cluster_id(),
            node: self.id.0,
            record: serde_json::to_vec(&self.record).map_err(|error| invalid(error.to_string()))?.into(),
            lost_controller: self.lost_controller().map(|replica| replica.0),
            protocol: Some(protocol()),
        };
        let answer =
            timeout(REGISTER_TIMEOUT, PeerClient::new(self.connect(address)?).register(request)).await;
        Ok(answer.map_err(|_| unavailable(format!("{address} does not answer")))??.into_inner())
    }

    async fn accept(self: &Arc<Self>, answer: RegisterResponse) -> Result<(), NodeError> {
        if answer.removed {
            return Err(NodeError::Removed(self.id));
        }
        let peers: BTreeMap<_, _> =
            answer.peer_addresses.into_iter().map(|(node, address)| (NodeId(node), address)).collect();
        let unlinked: Vec<_> =
            peers.clone().into_iter().filter(|(peer, _)| !self.presence.is_alive(*peer)).collect();
        self.identity
            .change(move |identity| (identity.cluster, identity.peers) = (Some(answer.cluster), peers))
            .await?;
        unlinked.iter().for_each(|(peer, address)| self.link_to(*peer, address));
        self.want_controller(Some(ReplicaId(answer.controller_replica)));
        Ok(())
    }

    /// Links to nodes that joined or moved, lets go of removed ones, and remembers the addresses for the next start.
    async fn follow_addresses(self: &Arc<Self>) {
        let (metadata, remembered, linked) = (self.metadata(), self.identity.get(), self.links.addresses());
        if metadata.version == 0 {
            return;
        }
        let addresses: BTreeMap<_, _> =
            metadata.nodes.iter().map(|(id, node)| (*id, node.peer_address.clone())).collect();
        for (peer, address) in addresses.iter().filter(|(peer, _)| !self.presence.is_alive(**peer)) {
            if !linked.contains_key(peer) || remembered.peers.get(peer) != Some(address) {
                self.link_to(*peer, address);
            }
        }
        if self.leader_of(PartitionId::CONTROLLER).is_some() {
            let gone = |peer: &&NodeId| !addresses.contains_key(peer) && !self.presence.is_alive(**peer);
            linked.keys().filter(gone).for_each(|peer| self.links.close(*peer));
        }
        if remembered.peers != addresses
            && let Err(error) = self.identity.change(|identity| identity.peers = addresses).await
        {
            tracing::debug!("cannot save the other nodes' addresses: {error}");
        }
    }
}
