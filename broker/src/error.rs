//! Why a node cannot start or go on, and helpers for the errors that requests get.

use std::{io, path::PathBuf, sync::Arc};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_storage::StorageError;

use crate::ids::NodeId;

/// Why a node cannot start, or had to stop. Its data is left as it is.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NodeError {
    /// The settings contradict each other or the cluster.
    #[error("{0}")]
    Config(String),
    /// A listener cannot be bound.
    #[error(
        "cannot listen on {address}: {cause}; stop what uses that address, or choose another with {flag}"
    )]
    Listen {
        /// The address asked for.
        address: String,
        /// The command's flag for it.
        flag: &'static str,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// Another process has the data directory.
    #[error("{} is locked by a running node; stop that node, or choose another --data-dir", .0.display())]
    Locked(PathBuf),
    /// The data directory was made under another node id.
    #[error("{} belongs to node {owner}, not node {id}; use --node-id {owner}, or another --data-dir", dir.display())]
    OtherNode {
        /// The data directory.
        dir: PathBuf,
        /// The id in it.
        owner: NodeId,
        /// The id in the settings.
        id: NodeId,
    },
    /// The data directory was made in another cluster than the peers'.
    #[error("{} belongs to another cluster than {peers}; check --peers and --join, or use an empty --data-dir", dir.display())]
    OtherCluster {
        /// The data directory.
        dir: PathBuf,
        /// The peers that disagree with it.
        peers: String,
    },
    /// The data directory cannot be read or written, or is in a newer format.
    #[error("cannot use {}: {cause}", dir.display())]
    DataDir {
        /// The data directory.
        dir: PathBuf,
        /// What is wrong, and the next step.
        cause: String,
    },
    /// The node was removed from its cluster.
    #[error(
        "node {0} was removed from the cluster; to add it again, start it with an empty --data-dir and --join"
    )]
    Removed(NodeId),
}

/// The error and its causes on one line.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub(crate) fn storage_error(error: &StorageError) -> Error {
    Error::new(ErrorCode::Storage, with_causes(error))
}

pub(crate) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unavailable, message)
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidArgument, message)
}

/// Runs work that waits for the disk, off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.is_cancelled() {
        true => unavailable("the node is stopping"),
        false => Error::new(ErrorCode::Internal, format!("{error}; please report this bug")),
    })
}
