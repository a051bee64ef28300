//! A Logmill node: replication, the controller, the coordinators, the task runtime and the gRPC service.
//!
//! This crate is internal to Logmill, and may change in any release.
//!
//! The `logmill` command runs a [`Node`], and the other protocols stand in front of its [`Broker`].

pub mod access;
mod backup;
mod cluster;
mod config;
mod coordinator;
mod error;
mod front;
mod groups;
mod grpc;
mod ids;
mod jobs;
pub mod metrics;
mod node;
pub mod offline;
mod partition;
mod peer;
mod planted;
mod replica;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;
mod transactions;
pub mod transport;

pub use self::{
    cluster::ModuleLoader,
    config::{CLIENT_PORT, NodeConfig, PEER_PORT},
    error::NodeError,
    front::{Broker, Fetched, FirstSequence, Lookup, Member, Offsets, Produced},
    ids::NodeId,
    jobs::{NewRelation, SqlCatalog, SqlEngine},
    node::{Listeners, Node},
    replica::AbortedTransaction,
};
