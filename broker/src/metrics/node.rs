//! The node itself, what it sees of the others, and the controller's counts.

use super::page::{Labels, Page, label};
use crate::{
    cluster::{JobState, Metadata},
    ids::PartitionId,
    jobs,
    node::{MAX_UNACKNOWLEDGED_BYTES, NodeState, system_ms},
};

pub(super) fn add(page: &mut Page, node: &NodeState) {
    let (metadata, report) = (node.metadata(), node.report());
    let identity = vec![label("node", node.id), label("version", &report.version)];
    page.gauges("logmill_node_info", "The node's id and release, with the value 1", [(identity, 1.0)]);
    let is_controller = node.leading(PartitionId::CONTROLLER).is_ok();
    for (name, help, holds) in [
        ("logmill_node_ready", "Whether /readyz succeeds", node.readiness().is_ok()),
        ("logmill_controller_leader", "Whether this node leads the controller", is_controller),
        ("logmill_disk_full", "Whether writes are refused for lack of space", report.disk_full),
    ] {
        page.gauge(name, help, holds.into());
    }
    let unacknowledged = MAX_UNACKNOWLEDGED_BYTES.saturating_sub(node.unacknowledged.available_permits());
    for (name, help, bytes) in [
        ("logmill_disk_available_bytes", "Free space for the data directory", report.available_bytes),
        ("logmill_unacknowledged_bytes", "Clients' batches that wait for replication", unacknowledged as u64),
        ("logmill_state_bytes", "The stores of the tasks and standbys here", jobs::state_bytes(node)),
    ] {
        page.gauge(name, help, bytes as f64);
    }
    add_peers(page, node, &metadata);
    add_cluster(page, node, is_controller.then_some(&metadata));
}

fn add_peers(page: &mut Page, node: &NodeState, metadata: &Metadata) {
    let others = metadata.nodes.keys().filter(|id| **id != node.id);
    let clocks: Vec<_> = others
        .map(|id| (vec![label("peer", id)], node.presence.with_report(*id, |report| report.clock)))
        .collect();
    page.gauges(
        "logmill_peer_up",
        "Whether this node hears the other",
        clocks.iter().map(|(labels, clock)| (labels.clone(), clock.is_some().into())),
    );
    let ahead = |clock: i64| clock.saturating_sub(system_ms()) as f64 / 1000.0;
    page.gauges(
        "logmill_peer_clock_offset_seconds",
        "How far the other's clock was ahead of this node's, less the age of its last report",
        // A link can come up before its first report.
        clocks.into_iter().filter_map(|(labels, clock)| Some((labels, ahead(clock.filter(|at| *at != 0)?)))),
    );
}

/// The metadata is given only on the node that reports these.
fn add_cluster(page: &mut Page, node: &NodeState, metadata: Option<&Metadata>) {
    let mut count = |name, help, count: &dyn Fn(&Metadata) -> usize| {
        page.gauges(name, help, metadata.map(|metadata| (Labels::new(), count(metadata) as f64)));
    };
    count("logmill_cluster_nodes", "Members of the cluster", &|metadata| metadata.nodes.len());
    count("logmill_cluster_nodes_down", "Members that the controller does not hear", &|metadata| {
        metadata.nodes.keys().filter(|id| !node.presence.is_alive(**id)).count()
    });
    count("logmill_cluster_topics", "Topics, internal ones included", &|metadata| metadata.topics.len());
    count("logmill_cluster_partitions", "Partitions of all topics", &|metadata| {
        metadata.partitions().count()
    });
    count("logmill_cluster_leaderless_partitions", "Partitions that serve nothing", &|metadata| {
        metadata.partitions().filter(|(id, _)| node.leader_of(*id).is_none()).count()
    });

    let states = metadata.into_iter().flat_map(|metadata| metadata.jobs.values()).flat_map(|job| {
        let current = match job.state {
            JobState::Running => "running",
            JobState::Paused => "paused",
            JobState::Failed(_) => "failed",
        };
        ["running", "paused", "failed"].map(|state| {
            (vec![label("job_name", &job.name), label("state", state)], (state == current).into())
        })
    });
    page.gauges("logmill_job_state", "1 for the state that the job is in, and 0 for the others", states);
}
