//! The answers for a supervisor and for a load balancer.

use std::time::Duration;

use logmill_proto::v1::Error;

use crate::{Broker, error::unavailable, ids::PartitionId, node::NodeState};

/// A Raft thread only computes and writes into the page cache, so no load explains this long.
const STALL_LIMIT: Duration = Duration::from_secs(60);

impl Broker {
    /// Fails if only a restart can help: the node has stopped, or a thread that drives replicas is stuck. It does
    /// not depend on other nodes, and needs no login.
    pub fn liveness(&self) -> Result<(), Error> {
        self.node.liveness()
    }

    /// Fails, saying why, unless the node is a registered member, has opened its replicas, reaches the
    /// controller and is not stopping. It needs no login.
    pub fn readiness(&self) -> Result<(), Error> {
        self.node.readiness()
    }
}

impl NodeState {
    fn liveness(&self) -> Result<(), Error> {
        if self.shutdown.is_cancelled() {
            return Err(unavailable("the node has stopped"));
        }
        match self.shards.longest_stall() {
            stall if stall < STALL_LIMIT => Ok(()),
            stall => Err(unavailable(format!(
                "a Raft thread has been stuck for {} s; check the disk, and restart the node",
                stall.as_secs()
            ))),
        }
    }

    pub(super) fn readiness(&self) -> Result<(), Error> {
        self.liveness()?;
        Err(unavailable(if self.health.is_stopping() {
            "the node is stopping"
        } else if self.cluster_id().is_none() {
            "the node is not part of a cluster yet; start the nodes named in --peers or --join"
        } else if self.leader_of(PartitionId::CONTROLLER).is_none() {
            "the controller has no leader that this node hears; start a majority of the nodes"
        } else if !self.is_ready() {
            "the node has not registered with the controller yet"
        } else if !self.has_replicas_of(1) {
            "the node is opening its replicas"
        } else {
            return Ok(());
        }))
    }
}
