//! `logmill cluster`.

use std::time::Duration;

use clap::Subcommand;
use indicatif::HumanBytes;
use logmill_client::{Client, ClusterStatus, NodeStatus};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::connection::Connection;
use crate::error::{Failure, Result};
use crate::output::{Table, counted, escape, or_dash, print};
use crate::progress;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Subcommand, Debug)]
pub(crate) enum Cluster {
    /// Wait until the cluster can take writes, and show its nodes
    Status {
        /// Wait until every replica is caught up and verified, so that it is safe to stop a node
        #[arg(long)]
        wait_healthy: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Move everything off a node, and take it out of the cluster
    RemoveNode {
        /// The node's id
        id: u32,
    },
    /// Go on after half or more of some partition's replicas are lost for good. This may lose records
    Recover(super::recover::Recover),
}

impl Cluster {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.client()?;
        match self {
            Self::Status { wait_healthy, json } => {
                let status = await_status(&client, wait_healthy).await?;
                print(if json { status_json(&status) } else { status_text(&status) })?;
                require(&status, wait_healthy, client.timeout())
            }
            Self::RemoveNode { id } => remove_node(&client, id, connection.explicit_timeout()).await,
            Self::Recover(recover) => recover.run(&client).await,
        }
    }
}

pub(crate) async fn await_healthy(client: &Client) -> Result {
    require(&await_status(client, true).await?, true, client.timeout())
}

pub(super) async fn await_writable(client: &Client) -> Result {
    require(&await_status(client, false).await?, false, client.timeout())
}

/// The first status that is good enough, or the last one before the timeout.
async fn await_status(client: &Client, healthy: bool) -> Result<ClusterStatus> {
    let (admin, deadline) = (client.admin(), Instant::now() + client.timeout());
    let mut status = admin.cluster_status().await?;
    let mut spinner = None;
    while !is_good(&status, healthy) {
        let problem = escape(status.problems.first().map_or("", String::as_str));
        spinner.get_or_insert_with(|| progress::spinner("")).set_message(format!("Waiting: {problem}"));
        let next = async {
            sleep(POLL_INTERVAL).await;
            admin.cluster_status().await
        };
        match tokio::time::timeout_at(deadline, next).await {
            Ok(next) => status = next?,
            Err(_) => break,
        }
    }
    Ok(status)
}

fn is_good(status: &ClusterStatus, healthy: bool) -> bool {
    if healthy { status.healthy } else { status.writable }
}

fn require(status: &ClusterStatus, healthy: bool, waited: Duration) -> Result {
    if is_good(status, healthy) {
        return Ok(());
    }
    let state = if healthy { "is not healthy" } else { "cannot take writes" };
    let problems = status.problems.join("; ");
    Err(Failure::new(format_args!(
        "after {waited:?} the cluster {state}: {problems}. Start the nodes that are down, or wait longer with --timeout"
    )))
}

fn node_state(node: &NodeStatus) -> &'static str {
    match node {
        NodeStatus { alive: false, .. } => "down",
        NodeStatus { leaving: true, .. } => "leaving",
        NodeStatus { disk_full: true, .. } => "disk-full",
        NodeStatus { verified: false, .. } => "verifying",
        _ => "up",
    }
}

fn status_text(status: &ClusterStatus) -> String {
    let mut table = Table::new(&[
        "NODE",
        "ADDRESS",
        "STATE",
        "CONTROLLER",
        "RACK",
        "REPLICAS",
        "LEADERS",
        "FREE",
        "VERSION",
    ]);
    for node in &status.nodes {
        let seat = if status.controller == Some(node.id) {
            Some("leader")
        } else {
            node.controller_voter.then_some("voter")
        };
        let [rack, version] =
            [&node.rack, &node.version].map(|text| or_dash(Some(text).filter(|text| !text.is_empty())));
        let free = or_dash(node.alive.then_some(HumanBytes(node.available_bytes)));
        table.row(&[
            &node.id,
            &node.address,
            &node_state(node),
            &or_dash(seat),
            &rack,
            &node.replicas,
            &node.leaders,
            &free,
            &version,
        ]);
    }
    let state = match (status.healthy, status.writable) {
        (true, _) => "is healthy",
        (false, true) => "takes writes, but is not healthy",
        (false, false) => "cannot take writes",
    };
    let size = format!(
        "{}, {}",
        counted(status.nodes.len() as u64, "node"),
        counted(status.partitions.into(), "partition")
    );
    let problems: String = status.problems.iter().map(|problem| format!("\n  {problem}")).collect();
    format!("Cluster {} {state}: {size}{problems}\n\n{table}", status.cluster_id)
}

fn status_json(status: &ClusterStatus) -> String {
    let node = |node: &NodeStatus| {
        json!({
            "id": node.id, "address": node.address, "state": node_state(node), "rack": node.rack, "alive": node.alive,
            "leaving": node.leaving, "replicas": node.replicas, "leaders": node.leaders, "verified": node.verified,
            "available_bytes": node.available_bytes, "disk_full": node.disk_full, "version": node.version,
            "controller_voter": node.controller_voter,
        })
    };
    json!({
        "cluster_id": status.cluster_id, "controller": status.controller, "writable": status.writable,
        "healthy": status.healthy, "problems": status.problems, "partitions": status.partitions,
        "leaderless_partitions": status.leaderless_partitions, "moving_partitions": status.moving_partitions,
        "under_replicated_partitions": status.under_replicated_partitions,
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
    })
    .to_string()
}

async fn remove_node(client: &Client, id: u32, limit: Option<Duration>) -> Result {
    let started = Instant::now();
    let spinner = progress::spinner(format!("Removing node {id}"));
    loop {
        let removal = client.admin().remove_node(id).await?;
        if removal.done {
            drop(spinner);
            return print(format_args!("Node {id} is out of the cluster, and can be switched off."));
        }
        let left = counted(removal.replicas_left.into(), "replica");
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            return Err(Failure::new(format_args!(
                "node {id} still holds {left}; the removal goes on, so run this again to wait for it"
            )));
        }
        spinner.set_message(format!("Removing node {id}: {left} left"));
        sleep(POLL_INTERVAL * 2).await;
    }
}
