//! Keeps this node's copy of the metadata up with its replica of the controller's log.

use std::sync::Arc;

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
        if let Some(controller) = node.partition(PartitionId::CONTROLLER) {
            let mut views = controller.watch();
            while !views.borrow_and_update().stopped {
                let (reader, known) = (controller.clone(), node.metadata());
                match blocking(move || catch_up(&reader, &known)).await {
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
                tokio::select! {
                    _ = views.changed() => {}
                    _ = replicas.changed() => break,
                }
            }
        }
        if node.partition(PartitionId::CONTROLLER).is_none() && replicas.changed().await.is_err() {
            return;
        }
        tokio::task::yield_now().await;
    }
}

/// Newer metadata, if the replica has any.
fn catch_up(controller: &Partition, known: &Metadata) -> Result<Option<Metadata>, ReplayError> {
    if controller.view().end_offset <= known.version {
        return Ok(None);
    }
    let mut metadata = known.clone();
    loop {
        match controller
            .replay(metadata.version, |record| metadata.apply(record.key.unwrap_or_default(), record.value))
        {
            Ok(version) => {
                metadata.version = version;
                return Ok(Some(metadata));
            }
            Err(ReplayError::MissedTombstones) => metadata = Metadata::default(),
            Err(error) => return Err(error),
        }
    }
}
