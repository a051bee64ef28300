//! What a node does for clients, whichever protocol they speak. Requests and answers are the messages of
//! `logmill_proto` wherever those fit.

mod admin;
mod fetch;
#[cfg(test)]
mod limit_tests;
mod metadata;
mod offsets;
mod produce;
mod status;
pub(crate) mod turns;

use std::sync::Arc;

use logmill_proto::v1::{Error, ErrorCode, Operation};

pub use self::{
    fetch::Fetched,
    metadata::Member,
    offsets::{Lookup, Offsets},
    produce::{FirstSequence, Produced},
};
use crate::{
    access::{Caller, Resource},
    cluster::Topic,
    ids::NodeId,
    node::NodeState,
    partition::Partition,
};

/// A handle on a running node, for front ends. Clones are cheap.
///
/// It acts for one caller, whose rights each operation checks. The handle from [`Node::broker`](crate::Node::broker)
/// is anonymous: it may do anything while the cluster has no user, and afterwards only [log in](Self::log_in).
#[derive(Clone)]
pub struct Broker {
    pub(crate) node: Arc<NodeState>,
    pub(crate) caller: Caller,
}

impl Broker {
    pub(crate) fn new(node: Arc<NodeState>) -> Self {
        Self { node, caller: Caller::Anonymous }
    }

    /// This node's id.
    pub fn node_id(&self) -> NodeId {
        self.node.id
    }

    /// Runs a front end's task until it ends or the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.node.spawn(task);
    }

    /// The topic of this name and, unless that is 0, this id. It is unknown only if the controller says so.
    pub(crate) async fn find_topic(&self, name: &str, id: u64) -> Result<Arc<Topic>, Error> {
        let has_id = |topic: &Topic| id == 0 || topic.id.0 == id;
        if let Some(topic) = self.node.metadata().topics.get(name).filter(|topic| has_id(topic)) {
            return Ok(topic.clone());
        }
        let topic = self.node.sync_metadata().await?.topic(name)?.clone();
        if has_id(&topic) {
            return Ok(topic);
        }
        let message = format!("topic {name:?} was deleted and created again; refresh the metadata");
        Err(Error::new(ErrorCode::UnknownTopic, message))
    }

    /// Checks a right on a topic that may not exist, and that a node which is behind may not know to be internal.
    async fn find_allowed(&self, operation: Operation, name: &str, id: u64) -> Result<Arc<Topic>, Error> {
        self.authorize(operation, Resource::Topic(name)).await?;
        let topic = self.find_topic(name, id).await?;
        if topic.is_internal() {
            self.authorize(operation, Resource::Topic(name)).await?;
        }
        Ok(topic)
    }

    /// The topic, and this node's replica of the partition if that leads.
    async fn find_leading(
        &self,
        operation: Operation,
        name: &str,
        id: u64,
        index: u32,
    ) -> Result<(Arc<Topic>, Arc<Partition>), Error> {
        let mut topic = self.find_allowed(operation, name, id).await?;
        if index >= topic.partition_count() {
            self.node.sync_metadata().await?;
            topic = self.find_allowed(operation, name, id).await?;
        }
        let local = self.node.leading(topic.partition(index)?)?;
        Ok((topic, local))
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Broker {}", self.node.id)
    }
}

/// Keeps clients from writing, changing or deleting a topic that Logmill keeps for itself.
fn check_not_internal(topic: &Topic) -> Result<(), Error> {
    if !topic.is_internal() {
        return Ok(());
    }
    let message = format!("topic {:?} is internal, so it can only be read; use another topic", topic.name);
    Err(Error::new(ErrorCode::Refused, message))
}
