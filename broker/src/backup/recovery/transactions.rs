//! Aborts transactions that are open in a partition or a group, and that no coordinator will end: the partition has
//! lost the marker, or the coordinator the transaction. Readers of committed data would wait for them for ever.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use logmill_proto::v1::{DescribeTransactionRequest, Error, ListTransactionsRequest};
use tokio::time::{sleep, timeout};

use super::{plan::copies, survey_all};
use crate::{
    Broker,
    coordinator::Coordinators,
    error::unavailable,
    node::NodeState,
    peer::proto::SettleOffsetsRequest,
    replica::{Marker, Proposal},
};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for that a while. It goes on in the background until it is done.
pub(super) async fn abort_orphans(node: &Arc<NodeState>) {
    let ((done, finished), own) = (tokio::sync::oneshot::channel::<()>(), node.clone());
    node.spawn(async move {
        while let Err(error) = try_aborting(&own).await {
            tracing::debug!("the transactions that a recovery left open cannot be ended yet: {error}");
            sleep(RETRY_PAUSE).await;
        }
        drop(done);
    });
    drop(timeout(PATIENCE, finished).await);
}

/// The partitions are looked at before the coordinators. So a transaction that is no orphan is either listed, or has
/// had its marker, which makes ours a repeat.
async fn try_aborting(node: &Arc<NodeState>) -> Result<(), Error> {
    let metadata = node.sync_metadata().await?;
    for (partition, _) in metadata.partitions() {
        node.known_leader(partition)?;
    }
    let surveys = survey_all(node, metadata.nodes.keys(), true).await?;
    if surveys.values().any(|survey| survey.metadata_version < metadata.version) {
        return Err(unavailable("a node has not heard of the recovery yet"));
    }
    let broker = Broker::new(node.clone()).unrestricted();
    let mut unfinished = BTreeMap::new();
    let listed = broker.list_transactions(ListTransactionsRequest::default()).await?.transactions;
    for producer in
        listed.into_iter().filter(|found| found.start_time.is_some()).filter_map(|found| found.producer)
    {
        let request = DescribeTransactionRequest { transactional_id: producer.transactional_id };
        unfinished.insert(producer.producer_id, broker.describe_transaction(request).await?);
    }

    for (partition, group) in copies(&surveys) {
        let Some(topic) = metadata.topic_by_id(partition.topic) else { continue };
        for open in group.iter().flat_map(|copy| &copy.transactions) {
            let (producer_id, known) = (open.producer_id, unfinished.get(&open.producer_id));
            if open.group.is_empty() {
                let mut places = known.into_iter().flat_map(|known| &known.partitions);
                if !places.any(|place| place.topic == topic.name && place.partition == partition.index) {
                    let (producer_epoch, serial) = (open.epoch as i16, open.serial + 1);
                    let marker =
                        Marker { producer_id, producer_epoch, commit: false, coordinator_epoch: 0, serial };
                    node.propose_at_leader(partition, Proposal::Marker(marker)).await?;
                }
            } else if !known.is_some_and(|known| known.groups.contains(&open.group)) {
                let (group, serial) = (open.group.clone(), open.serial);
                Coordinators::new(node)
                    .settle_offsets(SettleOffsetsRequest { group, producer_id, serial, commit: false })
                    .await?;
            }
        }
    }
    Ok(())
}
