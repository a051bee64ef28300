//! Looking at this node's replicas, or working on their files, while nothing opens or removes any.

use std::{path::Path, sync::Arc};

use logmill_proto::v1::Error;
use tokio::sync::MutexGuard;

use crate::{
    error::{blocking, unavailable},
    ids::ReplicaId,
    node::NodeState,
    partition::Partition,
    replica::Failure,
};

/// Dropping this opens again what was closed.
pub(crate) struct HeldLogs<'a> {
    node: &'a NodeState,
    _turn: MutexGuard<'a, ()>,
}

impl NodeState {
    pub async fn hold_logs(&self) -> HeldLogs<'_> {
        HeldLogs { node: self, _turn: self.replicas.turn.lock().await }
    }

    /// The running replicas and those that have lost data, if that is all that this version of the metadata has here.
    pub async fn settled_replicas(
        &self,
        version: i64,
    ) -> Result<(Vec<Arc<Partition>>, Vec<ReplicaId>), Error> {
        let _turn = self.replicas.turn.lock().await;
        if !self.has_replicas_of(version) {
            return Err(unavailable("it is still opening its replicas; retry"));
        }
        let running = self.local_partitions();
        let lost = |(id, (_, failure, _)): (&ReplicaId, &(_, Failure, _))| match failure {
            Failure::Lost(_) => Ok(*id),
            other => Err(other.stops_recovery()),
        };
        let lost = self.replicas.failed.lock().iter().map(lost).collect::<Result<_, _>>()?;
        Ok((running, lost))
    }
}

impl HeldLogs<'_> {
    /// Closes a replica if it runs, and gives `work` its directory.
    pub async fn with_closed(
        &self,
        id: ReplicaId,
        work: impl FnOnce(&Path) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        self.node.replicas.matched.send_replace(0);
        let partition = match self.node.unregister(id) {
            Some(local) => {
                local.close().await;
                Some(local.id)
            }
            None => self.node.replicas.failed.lock().get(&id).map(|(partition, ..)| *partition),
        };
        let dir = self.node.replica_dir(partition.ok_or_else(|| unavailable("a replica has gone"))?, id);
        blocking(move || work(&dir)).await?
    }
}

impl Drop for HeldLogs<'_> {
    fn drop(&mut self) {
        self.node.replicas.wake.notify_one();
    }
}
