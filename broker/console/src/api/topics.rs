//! Topics, with their offsets and sizes.

use axum::{Json, extract::Query};
use logmill_client::{Client, PartitionOffsets};
use logmill_proto::v1::{ErrorCode, GetMetadataRequest, PartitionMetadata, TopicMetadata, TopicSetting};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FIGURES_TIMEOUT, Named, gather, within};
use crate::{
    caller::Caller,
    failure::{Failure, Result},
};

#[derive(Deserialize)]
pub(crate) struct Listing {
    #[serde(default)]
    internal: bool,
}

/// From the metadata, which unlike the settings can be had while the controller has no leader.
pub(crate) async fn list(caller: Caller, Query(listing): Query<Listing>) -> Result<Json<Value>> {
    let all = GetMetadataRequest { all_topics: true, ..Default::default() };
    let mut topics = caller.broker.metadata(&all).await?.topics;
    topics.retain(|topic| listing.internal || !topic.internal);
    let client = caller.client().await?;
    let calls: Vec<_> = topics.iter().map(|topic| extents(&client, topic)).collect();
    let extents = gather(FIGURES_TIMEOUT, calls).await;
    Ok(Json(topics.iter().zip(extents).map(|(topic, it)| summary(topic, it.ok().as_deref())).collect()))
}

pub(crate) async fn describe(caller: Caller, Query(Named { name }): Query<Named>) -> Result<Json<Value>> {
    let description = caller.broker.describe_topic(&name).await?;
    let topic = description.metadata.unwrap_or_default();
    let extents = within(FIGURES_TIMEOUT, extents(&caller.client().await?, &topic)).await.ok();
    let partition = |(index, partition): (usize, &PartitionMetadata)| {
        let extent = extents.as_ref().and_then(|extents| extents.get(index));
        json!({
            "partition": index, "leader": partition.leader, "replicas": partition.replicas,
            "in_sync": partition.in_sync, "start_offset": extent.map(|it| it.start),
            "end_offset": extent.map(|it| it.end), "size_bytes": extent.map(|it| it.size_bytes),
        })
    };
    let setting =
        |it: &TopicSetting| json!({ "name": it.name, "value": it.value, "is_default": it.is_default });
    let mut json = summary(&topic, extents.as_deref());
    json["partitions"] = topic.partitions.iter().enumerate().map(partition).collect();
    json["settings"] = description.config.iter().map(setting).collect();
    Ok(Json(json))
}

/// It does not wait for an election, since the page asks again soon.
async fn extents(client: &Client, topic: &TopicMetadata) -> Result<Vec<PartitionOffsets>> {
    if topic.partitions.iter().any(|partition| partition.leader.is_none()) {
        return Err(Failure::of(ErrorCode::Unavailable, "a partition has no leader; retry"));
    }
    Ok(client.admin().topic_offsets(&topic.name).await?)
}

fn summary(topic: &TopicMetadata, extents: Option<&[PartitionOffsets]>) -> Value {
    let count = |test: fn(&PartitionMetadata) -> bool| topic.partitions.iter().filter(|it| test(it)).count();
    let total = |figure: fn(&PartitionOffsets) -> u64| {
        extents.map(|extents| extents.iter().map(figure).fold(0, u64::saturating_add))
    };
    json!({
        "name": topic.name, "id": topic.id.to_string(), "internal": topic.internal,
        "compacted": topic.requires_keys, "partition_count": topic.partitions.len(),
        "replicas": topic.partitions.iter().map(|it| it.replicas.len()).min(),
        "leaderless": count(|it| it.leader.is_none()),
        "under_replicated": count(|it| it.in_sync.len() < it.replicas.len()),
        "end_offsets": total(|it| it.end.unsigned_abs()), "held_offsets": total(|it| it.end.abs_diff(it.start)),
        "size_bytes": total(|it| it.size_bytes),
    })
}
