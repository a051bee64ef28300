//! Backups, and recovery after a majority is lost. All need an administrator.

use std::{fmt, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use logmill_proto::v1::{
    CreateBackupRequest, CreateBackupResponse, GetClusterStatusRequest, RecoverClusterRequest,
    RecoverClusterResponse, RestoreBackupRequest, RestoreBackupResponse, admin_client::AdminClient,
    backup_client::BackupClient,
};
use tonic::{Response, Streaming};

use super::Admin;
use crate::channel::Channel;
use crate::client::{rpc, stub};
use crate::{Error, Result};

/// The bytes of a backup file, from [`Admin::create_backup`]. Dropping it frees what the nodes hold for it.
pub struct BackupStream(Streaming<CreateBackupResponse>);

impl Admin {
    /// Takes a cut of the whole cluster. Read on within a minute each time, or the nodes give up.
    pub async fn create_backup(&self) -> Result<BackupStream> {
        self.client.call(rpc!(BackupClient::create_backup, CreateBackupRequest {})).await.map(BackupStream)
    }

    /// Puts a backup into an empty cluster. `pieces` are the bytes of its file, in pieces of up to 2 MiB. No topic
    /// exists until all of them have been checked. `replicas` replaces each topic's count of replicas.
    pub async fn restore_backup(
        &self,
        pieces: impl Stream<Item = Bytes> + Send + 'static,
        replicas: Option<u32>,
    ) -> Result<RestoreBackupResponse> {
        // The pieces can be read only once, so only the search for a working node is retried.
        let probe = |channel: Channel| async move {
            stub!(AdminClient, channel.clone()).get_cluster_status(GetClusterStatusRequest {}).await?;
            Ok(Response::new(stub!(BackupClient, channel)))
        };
        let first = stream::iter([RestoreBackupRequest { replicas, ..Default::default() }]);
        let requests = first.chain(pieces.map(|data| RestoreBackupRequest { data, replicas: None }));
        let response = self.client.call(probe).await?.restore_backup(requests).await;
        Ok(response.map_err(Error::from_status)?.into_inner())
    }

    /// Says what it would take, and what may be lost, to go on without these nodes and without damaged replicas.
    /// It changes nothing.
    pub async fn plan_recovery(&self, lost_nodes: &[u32]) -> Result<RecoverClusterResponse> {
        let request = RecoverClusterRequest { lost_nodes: lost_nodes.to_vec(), confirmation: String::new() };
        self.client.call(rpc!(BackupClient::recover_cluster, request)).await
    }

    /// Carries out the plan that has this confirmation. It may lose acknowledged records, and cannot be undone.
    pub async fn recover(&self, lost_nodes: &[u32], confirmation: &str) -> Result<RecoverClusterResponse> {
        let request =
            RecoverClusterRequest { lost_nodes: lost_nodes.to_vec(), confirmation: confirmation.into() };
        let limit = self.client.timeout().max(Duration::from_secs(600));
        self.client.call_within(limit, rpc!(BackupClient::recover_cluster, request)).await
    }
}

impl BackupStream {
    /// The next bytes, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        Ok(self.0.message().await.map_err(Error::from_status)?.map(|piece| piece.data))
    }
}

impl fmt::Debug for BackupStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackupStream").finish_non_exhaustive()
    }
}
