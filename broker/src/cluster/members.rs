//! The rules for nodes: founding, joining, coming back with another disk, and leaving.

use std::collections::BTreeMap;

use logmill_proto::v1::{Error, ErrorCode};

use super::{Edit, Metadata, NodeRecord, Placement, TopicKind};
use crate::ids::{DiskId, NodeId, PartitionId, ReplicaId};

impl Placement {
    /// The controller's first placement, which each founder works out for itself.
    pub fn founding(founders: &BTreeMap<NodeId, DiskId>) -> Self {
        let replicas: Vec<_> =
            founders.keys().zip(1..).map(|(node, serial)| ReplicaId::new(*node, serial)).collect();
        let voters = replicas.iter().copied().take(super::metadata::MAX_CONTROLLER_VOTERS).collect();
        Self { replicas, founders: voters, ..Self::default() }
    }
}

impl Metadata {
    /// How many replicas are still on the node, the controller's included.
    pub fn replicas_on(&self, node: NodeId) -> usize {
        self.groups()
            .flat_map(|(_, placement)| placement.all())
            .filter(|replica| replica.node() == node)
            .count()
    }
}

impl Edit {
    /// Writes the first metadata of a new cluster, unless another founder has.
    pub fn found(&mut self, founders: &BTreeMap<NodeId, DiskId>, peer_addresses: &BTreeMap<NodeId, String>) {
        if !self.nodes.is_empty() {
            return;
        }
        self.metadata.cluster.controller = Placement::founding(founders);
        self.metadata.cluster.last_id = founders.len() as u64;
        for (node, disk) in founders {
            let record = NodeRecord {
                disk: *disk,
                address: String::new(),
                peer_address: peer_addresses.get(node).cloned().unwrap_or_default(),
                listeners: BTreeMap::new(),
                rack: String::new(),
                leaving: false,
            };
            self.metadata.nodes.insert(*node, record);
        }
    }

    /// Adds the node or updates its record, and gives its replica of the controller. Gives none to a node
    /// that was removed. Nothing that was on another disk counts as being on this one.
    pub fn register(
        &mut self,
        id: NodeId,
        mut record: NodeRecord,
        lost_controller: Option<ReplicaId>,
    ) -> Option<ReplicaId> {
        if self.cluster.removed.contains_key(&record.disk) {
            return None;
        }
        if let Some(known) = self.nodes.get(&id) {
            record.leaving = known.leaving;
            if known.disk != record.disk {
                let on_node =
                    |(partition, placement): (_, &Placement)| Some((partition, placement.replica_on(id)?));
                for (partition, replica) in self.groups().filter_map(on_node).collect::<Vec<_>>() {
                    self.replace_replica(partition, replica);
                }
            }
        }
        let leaving = record.leaving;
        self.metadata.nodes.insert(id, record);
        if let Some(lost) = lost_controller {
            self.replace_replica(PartitionId::CONTROLLER, lost);
        }
        let controller = &self.cluster.controller;
        if controller.replica_on(id).is_none() {
            if leaving {
                return controller.retiring.iter().copied().find(|replica| replica.node() == id);
            }
            let nodes: Vec<_> = controller.nodes().chain([id]).collect();
            self.aim(PartitionId::CONTROLLER, &nodes, None);
        }
        self.cluster.controller.replica_on(id)
    }

    /// Marks the node as leaving. The balancer does the rest.
    pub fn begin_removal(&mut self, id: NodeId) -> Result<(), Error> {
        let stranded =
            self.partitions().find(|(_, placement)| placement.all().all(|replica| replica.node() == id));
        if let Some((partition, _)) = stranded.filter(|_| !self.live.contains(&id)) {
            let what = self.describe(partition);
            let message =
                format!("node {id} is down and has the only copy of {what}; start it, or delete that topic");
            return Err(Error::new(ErrorCode::Refused, message));
        }
        let staying = self.staying_nodes().filter(|node| *node != id).count();
        let own_count = |kind| matches!(kind, TopicKind::User);
        let too_wide =
            self.topics.values().find(|topic| own_count(topic.kind) && topic.replicas as usize > staying);
        let refusal = match too_wide {
            _ if staying == 0 => format!("node {id} is the last one; add another node first"),
            Some(topic) => format!(
                "topic {:?} has {} replicas, and without node {id} there are {staying} nodes; \
                 add a node, or lower the count with `logmill topic alter --replicas`",
                topic.name, topic.replicas
            ),
            None => {
                self.metadata.nodes.entry(id).and_modify(|node| node.leaving = true);
                return Ok(());
            }
        };
        Err(Error::new(ErrorCode::Refused, refusal))
    }

    /// Forgets leaving nodes that hold nothing any more.
    pub(super) fn finish_removals(&mut self) {
        let leaving = self.nodes.iter().filter(|(id, node)| node.leaving && self.replicas_on(**id) == 0);
        for (id, disk) in leaving.map(|(id, node)| (*id, node.disk)).collect::<Vec<_>>() {
            self.metadata.nodes.remove(&id);
            self.metadata.cluster.removed.insert(disk, id);
        }
    }
}
