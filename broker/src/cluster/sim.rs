//! The controller's metadata and rules, for the simulator.

use std::collections::{BTreeMap, BTreeSet};

use logmill_proto::v1::Error;
use logmill_record::{Batch, BatchBuilder, Headers, Record};

use super::{
    Edit, Metadata, NewTopic, NodeRecord, Placement, Topic,
    balancer::{Observations, balance},
    follow::catch_up,
};
use crate::sim::{Claim, DiskId, NodeId, PartitionId, Reader, ReplicaId, Target};

/// One version of the metadata.
#[derive(Clone, Debug, Default)]
pub struct Catalog(Metadata);

/// Where one partition lives.
pub struct Placed {
    /// The partition.
    pub partition: PartitionId,
    /// The members that it should have.
    pub target: Target,
    /// Former members that must stay for now.
    pub retiring: Vec<ReplicaId>,
    /// Its first voters.
    pub founders: Vec<ReplicaId>,
}

/// A change in the making.
pub struct CatalogEdit {
    base: Metadata,
    edit: Edit,
}

impl PartialEq for Catalog {
    fn eq(&self, other: &Self) -> bool {
        self.0.version == other.0.version && self.0.changes_since(&other.0).is_empty()
    }
}

impl Catalog {
    /// The end offset of the controller's log.
    pub fn version(&self) -> i64 {
        self.0.version
    }

    /// Applies the next record of the controller's log.
    pub fn apply(&mut self, record: &Record) -> Result<(), String> {
        self.0.version = record.offset + 1;
        self.0.apply(record.key.as_deref().unwrap_or_default(), record.value.as_deref())
    }

    /// A newer version, if this replica of the controller has one.
    pub fn catch_up(&self, controller: &Reader) -> Result<Option<Self>, String> {
        Ok(catch_up(&controller.0, &self.0).map_err(|error| error.to_string())?.map(Self))
    }

    /// The last number given to a topic or replica.
    pub fn last_id(&self) -> u64 {
        self.0.cluster.last_id
    }

    /// The disk of a registered node.
    pub fn disk_of(&self, node: NodeId) -> Option<DiskId> {
        self.0.nodes.get(&node).map(|record| record.disk)
    }

    /// How many nodes stay, and how many are leaving.
    pub fn node_counts(&self) -> (usize, usize) {
        let leaving = self.0.nodes.values().filter(|node| node.leaving).count();
        (self.0.nodes.len() - leaving, leaving)
    }

    /// The controller, then every partition.
    pub fn placed(&self) -> impl Iterator<Item = Placed> {
        self.0.groups().map(|(partition, placement @ Placement { retiring, founders, .. })| Placed {
            partition,
            target: placement.target(partition),
            retiring: retiring.clone(),
            founders: founders.clone(),
        })
    }

    /// A working copy, made where these nodes answer.
    pub fn edit(&self, live: BTreeSet<NodeId>) -> CatalogEdit {
        CatalogEdit { base: self.0.clone(), edit: Edit { metadata: self.0.clone(), live } }
    }
}

impl CatalogEdit {
    /// Founds the cluster if need be, and registers a node. Gives its replica of the controller, or none if
    /// it was removed.
    pub fn register(
        &mut self,
        founders: &BTreeMap<NodeId, DiskId>,
        (id, disk): (NodeId, DiskId),
        lost_controller: Option<ReplicaId>,
    ) -> Option<ReplicaId> {
        self.edit.found(founders, &BTreeMap::new());
        let (address, peer_address, listeners, rack) = Default::default();
        let record = NodeRecord { disk, address, peer_address, listeners, rack, leaving: false };
        self.edit.register(id, record, lost_controller)
    }

    /// Marks a node as leaving.
    pub fn begin_removal(&mut self, node: NodeId) -> Result<(), Error> {
        self.edit.begin_removal(node)
    }

    /// Creates a topic, beside the one that it `follows` if that exists.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: u32,
        replicas: u32,
        follows: &str,
    ) -> Result<(), Error> {
        let (partitions, replicas) = (Some(partitions), Some(replicas));
        let follows = self.edit.topics.get(follows).map(|topic| topic.id);
        let new = NewTopic { name: name.to_owned(), partitions, replicas, follows, ..NewTopic::default() };
        self.edit.create_topic(new).map(drop)
    }

    /// Changes how many replicas a topic should have.
    pub fn set_replicas(&mut self, name: &str, replicas: u32) -> Result<(), Error> {
        let (topic, replicas) = (Topic::clone(self.edit.topic(name)?), self.edit.checked_replicas(replicas)?);
        self.edit.put_topic(Topic { replicas, follows: None, ..topic });
        Ok(())
    }

    /// Deletes a topic, if it exists.
    pub fn remove_topic(&mut self, name: &str) {
        self.edit.remove_topic(name);
    }

    /// Gives a replica that lost data a successor.
    pub fn replace_replica(&mut self, partition: PartitionId, lost: ReplicaId) {
        self.edit.replace_replica(partition, lost);
    }

    /// One round of the balancer, which has heard these claims.
    pub fn balance(&mut self, dead: BTreeSet<NodeId>, claims: &BTreeMap<PartitionId, Claim>) {
        let is_settled = |(id, placement): &(PartitionId, &Placement)| {
            claims.get(id).is_some_and(|claim| claim.membership.matches(&placement.target(*id)))
        };
        let settled = self.edit.groups().filter(is_settled).map(|(id, _)| id).collect();
        balance(&mut self.edit, &Observations { dead, settled, led: claims.keys().copied().collect() });
    }

    /// The batch to append at the version that was edited, unless nothing has changed.
    pub fn finish(self) -> Option<Batch> {
        let (changes, mut batch) = (self.edit.changes_since(&self.base), BatchBuilder::new());
        for (key, value) in &changes {
            batch.push(0, Some(key.as_bytes()), value.as_deref(), Headers::NONE);
        }
        (!changes.is_empty()).then(|| batch.finish())
    }
}
