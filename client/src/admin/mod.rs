//! Managing topics, nodes, groups and users.

mod backup;
mod groups;
mod topics;
mod users;

use logmill_proto::v1::{
    ClusterStatus, GetClusterStatusRequest, ListTransactionsRequest, RemoveNodeRequest, RemoveNodeResponse,
    TransactionDescription, admin_client::AdminClient, transactions_client::TransactionsClient,
};

pub use backup::BackupStream;
pub use groups::{GroupDetails, GroupLag, MemberDetails};
pub use topics::{NewTopic, TopicChanges};
pub use users::{NewUser, Right, UserChanges};

use crate::client::rpc;
use crate::{Client, ErrorKind, Result};

/// The calls that manage a cluster. Made by [`Client::admin`].
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

impl Client {
    /// The calls that manage topics, nodes, groups and users.
    pub fn admin(&self) -> Admin {
        Admin { client: self.clone() }
    }
}

impl Admin {
    /// How the cluster is now. Poll it to wait for `writable` or `healthy`.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let request = GetClusterStatusRequest {};
        self.client.call(rpc!(AdminClient::get_cluster_status, request)).await
    }

    /// Starts moving everything off a node, and says how far that is. Call it until it is `done`.
    pub async fn remove_node(&self, id: u32) -> Result<RemoveNodeResponse> {
        let request = RemoveNodeRequest { id };
        self.client.call(rpc!(AdminClient::remove_node, request)).await
    }

    /// Every transactional id, with the state of its transaction.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionDescription>> {
        let request = ListTransactionsRequest::default();
        Ok(self.client.call(rpc!(TransactionsClient::list_transactions, request)).await?.transactions)
    }
}

/// A retried deletion finds nothing if the attempt whose answer was lost did the work.
fn deleted<T>(result: Result<T>, missing: crate::ErrorCode) -> Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::Refused(missing) && error.may_have_happened() => Ok(()),
        result => result.map(drop),
    }
}
