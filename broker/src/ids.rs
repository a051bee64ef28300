//! The identifiers of nodes, topics, jobs and replicas.
//!
//! Topic ids, job ids and replica serials all come from one counter in the controller, so none is ever
//! reused: a topic that is deleted and created again is another topic.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

id! {
    /// The number that an operator gives a node.
    NodeId(u32)
}
id! {
    /// One topic, from its creation to its deletion.
    TopicId(u64)
}
id! {
    /// One job, from its submission to its deletion.
    JobId(u64)
}
id! {
    /// A random number written to a data directory when it is first used.
    DiskId(u64)
}
id! {
    /// One copy of one partition, and its Raft id. A copy that loses data gets a new one.
    ReplicaId(u64)
}

impl NodeId {
    /// The largest id, since a replica's id holds its node's in 24 bits.
    pub const MAX: Self = Self((1 << 24) - 1);
}

impl ReplicaId {
    const SERIAL_BITS: u32 = 40;

    /// The replica with this serial, which is never 0, on this node.
    pub fn new(node: NodeId, serial: u64) -> Self {
        Self(u64::from(node.0) << Self::SERIAL_BITS | serial)
    }

    /// The node that holds it.
    pub fn node(self) -> NodeId {
        NodeId((self.0 >> Self::SERIAL_BITS) as u32)
    }

    /// Its place in the order in which the controller made replicas.
    pub fn serial(self) -> u64 {
        self.0 & ((1 << Self::SERIAL_BITS) - 1)
    }
}

/// One partition of one topic, and so one Raft group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    /// The topic.
    pub topic: TopicId,
    /// The partition's number within it.
    pub index: u32,
}

impl PartitionId {
    /// The controller's log, which belongs to no topic.
    pub const CONTROLLER: Self = Self { topic: TopicId(0), index: 0 };
}

impl fmt::Display for PartitionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.index)
    }
}
