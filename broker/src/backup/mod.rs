//! Backups, restores, and recovery after a majority is lost. docs/backup.md argues why each is right.
//!
//! | File       | Job                                                            |
//! |------------|----------------------------------------------------------------|
//! | `format`   | The bytes of a backup; `contents` checks that they are whole   |
//! | `create`   | Takes one cut across the nodes; `cut` is each node's part      |
//! | `restore`  | Sends logs to their new nodes; `stage` is each node's part     |
//! | `refound`  | Gives a closed log other members                               |
//! | `recovery` | Goes on from the best surviving copies, and keeps the lost out |

mod contents;
mod create;
mod cut;
mod format;
mod recovery;
mod refound;
mod restore;
mod service;
mod stage;

use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{Error, ErrorCode},
};
use tonic::transport::Channel;

pub use self::{
    contents::{BackupCheck, BackupSummary},
    format::BackupError,
};
pub(crate) use self::{
    recovery::await_good_standing,
    restore::end_overtaken_restore,
    service::add_routes,
    stage::{adopt, remove_leftovers},
};
use crate::{
    error::unavailable,
    ids::{NodeId, PartitionId, TopicId},
    node::NodeState,
    peer::proto::{GroupId, keeping_client::KeepingClient},
};

impl From<PartitionId> for GroupId {
    fn from(partition: PartitionId) -> Self {
        Self { topic: partition.topic.0, index: partition.index }
    }
}

impl From<GroupId> for PartitionId {
    fn from(group: GroupId) -> Self {
        Self { topic: TopicId(group.topic), index: group.index }
    }
}

/// A connection of its own, so that a stream that waits for a slow client never holds up replication.
fn connect(node: &NodeState, address: &str) -> Result<KeepingClient<Channel>, Error> {
    Ok(KeepingClient::new(node.connect(address)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

fn connect_to(node: &NodeState, peer: NodeId) -> Result<KeepingClient<Channel>, Error> {
    let address = node.links.addresses().remove(&peer);
    connect(node, &address.ok_or_else(|| unavailable(format!("node {peer} has no address yet")))?)
}

/// Says which node an error comes from.
fn at_node(peer: NodeId, error: impl Into<Error>) -> Error {
    let error = error.into();
    Error { message: format!("node {peer}: {}", error.message), ..error }
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Refused, message)
}
