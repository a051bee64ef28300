//! Runs stream jobs on the nodes that hold their data. What a job *means* is in `logmill_streams`; this moves
//! its bytes, and makes each step of it happen exactly once.
//!
//! | Part      | Job                                                                         |
//! |-----------|-----------------------------------------------------------------------------|
//! | `worker`  | The core: one changelog replica's store, task, commits and delivery. No IO  |
//! | `store`   | Rows in memory, over checkpoints on a disk                                  |
//! | `driver`  | Threads, fjall and the network for workers                                  |
//! | `control` | Submitting, changing, describing and waiting for jobs, from any node        |
//! | `query`   | Lookups, scans and subscriptions, from any node                             |
//! | `sql`     | Where the binary plugs SQL in; the catalog is in `control`                  |
//! | `figures` | This node's tasks, for its metrics                                          |
//! | `graph`   | From the controller's records to each task's assignment                     |
//! | `peer`    | Calls to the node that has a task; `answers` is their other end             |

mod answers;
mod control;
mod driver;
mod figures;
mod graph;
mod peer;
mod query;
mod service;
mod sql;
pub(crate) mod store;
pub(crate) mod worker;

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::Error;

pub(crate) use self::figures::{TaskFigures, offset_range, state_bytes, task_figures};
pub(crate) use self::service::add_routes;
pub use self::{
    control::{NewRelation, SqlCatalog},
    sql::SqlEngine,
};
use self::{driver::Running, worker::Summary};
use crate::{NodeConfig, error::unavailable, ids::PartitionId, node::NodeState};

/// How long compaction waits to hear from a task on another node.
const POSITION_PATIENCE: Duration = Duration::from_secs(1);

/// The job runtime's part of a node.
pub(crate) struct Jobs {
    running: Running,
}

impl Jobs {
    pub fn new(config: &NodeConfig) -> Self {
        Self { running: Running::new(config) }
    }
}

pub(crate) fn start(node: &Arc<NodeState>) {
    node.tasks.spawn(driver::supervise(node.clone()));
}

/// The first offset of a partition that some job has not read, or `i64::MAX`. Compaction keeps the tombstones
/// from there on. Where a task cannot be asked, it is taken to have read nothing.
pub(crate) async fn first_unread_offset(node: &NodeState, partition: PartitionId) -> i64 {
    let metadata = node.metadata();
    let Some(topic) = metadata.topic_by_id(partition.topic) else { return i64::MAX };
    let mut first = i64::MAX;
    for job in metadata.jobs.values() {
        for stage in
            job.plan.stages.iter().filter(|stage| stage.inputs.iter().any(|input| input.topic == topic.name))
        {
            let summary = match job.changelog(stage, partition.index) {
                Some(changelog) => last_summary(node, changelog).await,
                None => None,
            };
            let position = summary
                .filter(|summary| summary.resets == job.resets)
                .and_then(|summary| summary.position(partition));
            first = first.min(position.unwrap_or(0));
        }
    }
    first
}

/// A recent commit of a task. Its positions may be behind, and never ahead.
async fn last_summary(node: &NodeState, changelog: PartitionId) -> Option<Summary> {
    let summary = match node.partition(changelog) {
        Some(local) => local.state().last_commit.as_ref()?.summary.clone(),
        None => {
            tokio::time::timeout(POSITION_PATIENCE, peer::status(node, changelog)).await.ok()?.ok()?.summary
        }
    };
    Summary::read(summary).ok()
}

/// Ends a call that could otherwise outlive its node.
async fn until_shutdown<T>(
    node: &NodeState,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let stopping = || unavailable(format!("node {} is stopping; retry", node.id));
    node.shutdown.run_until_cancelled(call).await.ok_or_else(stopping)?
}
