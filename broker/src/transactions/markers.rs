//! Tells a transaction's partitions and groups how it ended, until each has taken note or is deleted.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use logmill_proto::v1::Error;
use tokio::time::{sleep, timeout};

use super::{
    machine::{Ending, Transactions},
    records::Place,
};
use crate::{
    coordinator::{Coordinators, Shard},
    ids::{PartitionId, TopicId},
    peer::proto::SettleOffsetsRequest,
    replica::{Marker, Proposal},
};

const MARKERS_AT_ONCE: usize = 128;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

impl Coordinators {
    /// If the shard closes first, the next one starts again. Repeats do no harm.
    pub(crate) fn start_ending(&self, shard: &Arc<Shard<Transactions>>, ending: Ending) {
        let (coordinators, shard) = (self.clone(), shard.clone());
        self.node.spawn(async move {
            shard.closed.run_until_cancelled(coordinators.end(&shard, &ending)).await;
        });
    }

    async fn end(&self, shard: &Shard<Transactions>, ending: &Ending) {
        let marker = Marker {
            producer_id: ending.producer.id,
            producer_epoch: ending.producer.epoch as i16,
            commit: ending.commit,
            coordinator_epoch: shard.term as i32,
            serial: ending.serial,
        };
        // Offsets go first. A consumer that sees the records, and takes over, must not read their input again.
        join_all(ending.groups.iter().map(|group| {
            let Marker { producer_id, serial, commit, .. } = marker;
            persist(move || {
                self.settle_offsets(SettleOffsetsRequest {
                    group: group.clone(),
                    producer_id,
                    serial,
                    commit,
                })
            })
        }))
        .await;
        let places = stream::iter(ending.partitions.clone());
        places.for_each_concurrent(MARKERS_AT_ONCE, |place| persist(move || self.mark(place, marker))).await;
        let complete = |machine: &mut Transactions, now| {
            machine.complete(now, &ending.transactional_id, ending.serial);
            Ok(())
        };
        persist(|| shard.call(complete)).await;
    }

    async fn mark(&self, place: Place, marker: Marker) -> Result<(), Error> {
        let (metadata, topic) = (self.node.metadata(), TopicId(place.topic_id));
        let is_deleted = topic.0 <= metadata.cluster.last_id && metadata.topic_by_id(topic).is_none();
        if !is_deleted {
            self.node
                .propose_at_leader(PartitionId { topic, index: place.partition }, Proposal::Marker(marker))
                .await?;
        }
        Ok(())
    }
}

async fn persist<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) {
    let mut pause = Duration::from_millis(5);
    while !matches!(timeout(ATTEMPT_TIMEOUT, attempt()).await, Ok(Ok(_))) {
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}
