//! The nodes and their health.

use axum::Json;
use logmill_proto::v1::NodeStatus;
use serde_json::{Value, json};

use crate::{caller::Caller, failure::Result};

pub(crate) async fn describe(caller: Caller) -> Result<Json<Value>> {
    let status = caller.broker.cluster_status().await?;
    let node = |node: &NodeStatus| {
        json!({
            "id": node.id, "address": node.address, "rack": node.rack, "alive": node.alive,
            "leaving": node.leaving, "verified": node.verified, "replicas": node.replicas,
            "leaders": node.leaders, "available_bytes": node.available_bytes, "disk_full": node.disk_full,
            "version": node.version,
        })
    };
    Ok(Json(json!({
        "id": status.cluster_id, "controller": status.controller, "healthy": status.healthy,
        "writable": status.writable, "problems": status.problems, "partitions": status.partitions,
        "leaderless_partitions": status.leaderless_partitions,
        "under_replicated_partitions": status.under_replicated_partitions,
        "nodes": status.nodes.iter().map(node).collect::<Value>(),
    })))
}
