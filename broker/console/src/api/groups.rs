//! Consumer groups and their lag.

use axum::{Json, extract::Query};
use logmill_client::{Admin, GroupDetails, GroupLag, GroupState, MemberDetails};
use serde_json::{Value, json};

use super::{FIGURES_TIMEOUT, Named, gather, within};
use crate::{caller::Caller, failure::Result};

pub(crate) async fn list(caller: Caller) -> Result<Json<Value>> {
    let admin = caller.client().await?.admin();
    let groups = admin.list_groups().await?;
    let calls: Vec<_> = groups.iter().map(|group| lags(&admin, &group.name)).collect();
    let lags = gather(FIGURES_TIMEOUT, calls).await;
    Ok(Json(groups.iter().zip(lags).map(|(group, lags)| to_json(group, lags)).collect()))
}

pub(crate) async fn describe(caller: Caller, Query(Named { name }): Query<Named>) -> Result<Json<Value>> {
    let admin = caller.client().await?.admin();
    let group = admin.describe_group(&name).await?;
    Ok(Json(to_json(&group, within(FIGURES_TIMEOUT, lags(&admin, &name)).await)))
}

async fn lags(admin: &Admin, group: &str) -> Result<Vec<GroupLag>> {
    Ok(admin.group_lag(group).await?)
}

fn to_json(group: &GroupDetails, lags: Result<Vec<GroupLag>>) -> Value {
    let state = match group.state {
        GroupState::Empty => "empty",
        GroupState::PreparingRebalance | GroupState::CompletingRebalance => "rebalancing",
        GroupState::Stable => "stable",
        _ => "unknown",
    };
    let member = |member: &MemberDetails| {
        json!({
            "id": member.id, "instance_id": member.instance_id, "client": member.client_name,
            "host": member.host, "partitions": member.partitions.len(),
        })
    };
    let offset = |lag: &GroupLag| {
        json!({
            "topic": lag.partition.topic, "partition": lag.partition.partition, "offset": lag.committed,
            "end_offset": lag.end, "lag": lag.lag, "member": lag.member,
        })
    };
    json!({
        "name": group.name, "state": state, "generation": group.generation, "coordinator": group.coordinator,
        "members": group.members.iter().map(member).collect::<Value>(),
        "offsets": lags.as_ref().ok().map(|lags| lags.iter().map(offset).collect::<Value>()),
        "trouble": lags.as_ref().err().map(|failure| &failure.message),
    })
}
