//! Keeps this node's copy of the metadata up with its replica of the controller's log.

use std::sync::Arc;

use futures_util::{FutureExt, future::select_all};

use super::Metadata;
use crate::{
    NodeError,
    error::blocking,
    ids::PartitionId,
    node::NodeState,
    partition::{Partition, ReplayError},
};

pub(crate) async fn follow_controller(node: Arc<NodeState>) {
    let mut replicas = node.watch_replicas();
    loop {
        replicas.mark_unchanged();
        // An old disk that comes back holds a replica that has left the group, and is ahead of its successor
        // at first. So all of them are watched, and the one that is furthest is read.
        let mut views: Vec<_> =
            node.replicas_of(PartitionId::CONTROLLER).iter().map(|local| local.watch()).collect();
        views.retain_mut(|views| !views.borrow_and_update().stopped);
        if let Some(controller) = node.partition(PartitionId::CONTROLLER) {
            let known = node.metadata();
            match blocking(move || catch_up(&controller, &known)).await {
                Ok(Ok(Some(metadata))) => node.publish(metadata),
                Ok(Err(ReplayError::Rejected(problem))) => {
                    let cause = format!(
                        "the controller's log is from a newer release ({problem}); upgrade this node"
                    );
                    return node.fail(NodeError::DataDir { dir: node.config.data_dir.clone(), cause });
                }
                // A replica that cannot be read is stopped, and its successor is followed instead.
                Ok(Ok(None) | Err(_)) | Err(_) => {}
            }
        }
        let changes = views.iter_mut().map(|views| views.changed().boxed());
        let _ = select_all(changes.chain([replicas.changed().boxed()])).await;
    }
}

/// Newer metadata, if the replica has any.
pub(crate) fn catch_up(controller: &Partition, known: &Metadata) -> Result<Option<Metadata>, ReplayError> {
    if controller.view().end_offset <= known.version {
        return Ok(None);
    }
    let mut metadata = known.clone();
    loop {
        match controller
            .replay(metadata.version, |record| metadata.apply(record.key.unwrap_or_default(), record.value))
        {
            // A snapshot is readable before its view is out. A prefix of it may lack a topic whose newest
            // record comes later, and the topic's replicas would be deleted.
            Ok(version) if is_compacted_past(controller, version) => return Ok(None),
            Ok(version) => {
                metadata.version = version;
                return Ok(Some(metadata));
            }
            Err(ReplayError::MissedTombstones) => metadata = Metadata::default(),
            Err(error) => return Err(error),
        }
    }
}

fn is_compacted_past(controller: &Partition, offset: i64) -> bool {
    controller.reader().segments().iter().any(|segment| segment.compacted && segment.next_offset > offset)
}
