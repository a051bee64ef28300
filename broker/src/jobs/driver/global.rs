//! Keeps one partition of a global table up to date with its topic.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::{Error, ErrorCode};

use super::{Tenure, local_log};
use crate::{
    ids::PartitionId,
    jobs::{
        peer,
        worker::{Cursor, GlobalTable, Read},
    },
    node::NodeState,
};

const PAUSE: Duration = Duration::from_millis(200);
/// How often a table without news looks whether it should give back memory, or needs repair.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Runs on a lane until the tenure ends.
pub(super) async fn follow(
    node: Arc<NodeState>,
    table: Arc<GlobalTable>,
    partition: PartitionId,
    tenure: Tenure,
) {
    let mut reported = None;
    while let Some(outcome) =
        tenure.ended.run_until_cancelled(advance(&node, &table, partition, &tenure)).await
    {
        match outcome {
            Ok(()) => tokio::task::yield_now().await,
            Err(error) if error.code().is_retriable() => node.presence.pause_for_news().await,
            Err(error) => {
                if reported.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!(
                        "cannot load {} as a global table: {error}",
                        node.metadata().describe(partition)
                    );
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

async fn advance(
    node: &Arc<NodeState>,
    table: &Arc<GlobalTable>,
    partition: PartitionId,
    tenure: &Tenure,
) -> Result<(), Error> {
    let (part, running) = (&table.parts()[partition.index as usize], &node.jobs.running);
    let mut nudges = running.nudge.subscribe();
    let Some(working) = tenure.work() else { return Ok(()) };
    let before = part.cursor();
    let wanted = part.wants().map_err(|error| Error::new(ErrorCode::Storage, error.0))?;
    if part.cursor() != before {
        running.nudge.send_replace(());
    }
    if let Some(checkpoint) = part.begin_checkpoint() {
        let (node, table) = (node.clone(), table.clone());
        tenure.effects.spawn(async move {
            let written = node.jobs.running.write(checkpoint).await;
            if let Err(error) = &written {
                tracing::warn!("cannot write a checkpoint of a global table: {error}");
                tokio::time::sleep(LOOK_AGAIN).await;
            }
            table.parts()[partition.index as usize].finish_checkpoint(written.is_ok());
            node.jobs.running.nudge.send_replace(());
        });
    }
    drop(working);

    let Some(from) = wanted else {
        drop(nudges.changed().await);
        return Ok(());
    };
    let read = read(node, partition, from).await?;
    if let Some(_working) = tenure.work() {
        part.apply(&read)?;
    }
    if part.cursor() != from {
        running.nudge.send_replace(());
    }
    Ok(())
}

async fn read(node: &Arc<NodeState>, partition: PartitionId, from: Cursor) -> Result<Read, Error> {
    let local =
        node.partition(partition).filter(|local| local.view().applied_index > 0 && !local.view().stopped);
    let Some(local) = local else { return peer::read(node, partition, from).await };
    let mut views = local.watch();
    let has_more = views.wait_for(|view| view.closed_index > from.index && view.stable_offset >= from.offset);
    drop(tokio::time::timeout(LOOK_AGAIN, has_more).await);
    local_log(&local).read(from)
}
