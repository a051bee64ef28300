//! Metadata and DescribeCluster, and how nodes and topics are named in Kafka's terms.

use std::{collections::BTreeMap, time::Duration};

use logmill_broker::{Member, NodeId};
use logmill_proto::v1::{self as native, Error, ErrorCode, GetMetadataRequest};

use super::{Call, distinct, in_parallel};
use crate::{
    listener::{LISTENER_NAME, host_and_port},
    protocol::{codes::*, *},
};

/// Further topics of one request are created when the client asks again.
const MAX_AUTO_CREATIONS: usize = 32;
/// As long as Kafka takes to fence a broker. librdkafka stalls on a cached coordinator that leaves the list before
/// it has failed to reach it, and administrative clients stall on a node that stays listed for good.
const LISTED_WHILE_DOWN: Duration = Duration::from_secs(9);
const BROKER_ENDPOINTS: i8 = 1;

/// It fails only on a node that has no metadata yet, where any list of topics would be wrong.
pub(super) async fn metadata(call: Call<'_>, request: MetadataRequest) -> Result<MetadataResponse, Error> {
    let topics = match request.topics.filter(|topics| call.version > 0 || !topics.is_empty()) {
        None => all_topics(call).await?,
        Some(asked) => {
            let (mut names, mut unknown_ids) = (Vec::new(), Vec::new());
            for MetadataRequestTopic { id, name } in distinct(asked, |topic| (topic.id, topic.name.clone())) {
                match if id == 0 { Ok(name.unwrap_or_default()) } else { topic_name(call, id).await } {
                    Ok(name) => names.push(name),
                    Err(_) => {
                        let name = (call.version < 12).then(String::new);
                        unknown_ids.push(MetadataTopic {
                            error: UNKNOWN_TOPIC_ID,
                            name,
                            id,
                            ..Default::default()
                        });
                    }
                }
            }
            let create = request.allow_auto_creation && call.config.auto_create_topics;
            let named = named_topics(call, distinct(names, String::clone), create).await?;
            return Ok(response(call, named, unknown_ids));
        }
    };
    Ok(response(call, topics, Vec::new()))
}

pub(super) async fn describe_cluster(
    call: Call<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error_message = Some("Logmill has no controller endpoints; use --bootstrap-server".into());
        return DescribeClusterResponse {
            error: MISMATCHED_ENDPOINT_TYPE,
            error_message,
            ..Default::default()
        };
    }
    let MetadataResponse { brokers, cluster_id, controller_id, .. } = match all_topics(call).await {
        Ok(_) => response(call, Vec::new(), Vec::new()),
        Err(error) => {
            let error_message = Some(error.message);
            return DescribeClusterResponse { error: REQUEST_TIMED_OUT, error_message, ..Default::default() };
        }
    };
    let brokers = brokers.into_iter().map(|MetadataBroker { id, host, port, rack }| ClusterBroker {
        id,
        host,
        port,
        rack,
    });
    DescribeClusterResponse {
        cluster_id: cluster_id.unwrap_or_default(),
        controller_id,
        brokers: brokers.collect(),
        ..Default::default()
    }
}

async fn all_topics(call: Call<'_>) -> Result<Vec<native::TopicMetadata>, Error> {
    Ok(call.broker.metadata(&GetMetadataRequest { topics: Vec::new(), all_topics: true }).await?.topics)
}

async fn named_topics(
    call: Call<'_>,
    names: Vec<String>,
    create: bool,
) -> Result<Vec<native::TopicMetadata>, Error> {
    let request = GetMetadataRequest { topics: names, all_topics: false };
    let mut topics = match call.broker.metadata(&request).await {
        Ok(found) => found.topics,
        // Without a controller nobody can say that a topic does not exist, but those that do are still served.
        Err(error) => {
            let mut known: BTreeMap<_, _> =
                all_topics(call).await?.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
            let undecided =
                |name| native::TopicMetadata { name, error: Some(error.clone()), ..Default::default() };
            return Ok(request
                .topics
                .into_iter()
                .map(|name| known.remove(&name).unwrap_or_else(|| undecided(name)))
                .collect());
        }
    };
    let is_unknown = |error: &Error| !error.code().is_denied();
    let missing = (topics.iter_mut())
        .filter(|topic| create && topic.error.as_ref().is_some_and(is_unknown) && is_valid_name(&topic.name));
    in_parallel(missing.take(MAX_AUTO_CREATIONS).collect(), |topic| async move {
        let request = native::CreateTopicRequest { name: topic.name.clone(), ..Default::default() };
        match call.broker.create_topic(request).await {
            Ok(created) => *topic = created.metadata.unwrap_or_default(),
            Err(error) if error.code() == ErrorCode::TopicExists || error.code().is_retriable() => {
                topic.error = Some(error)
            }
            // As in Kafka.
            Err(error) if error.code().is_denied() => topic.error = Some(error),
            Err(_) => {}
        }
    })
    .await;
    Ok(topics)
}

fn response(
    call: Call<'_>,
    found: Vec<native::TopicMetadata>,
    mut topics: Vec<MetadataTopic>,
) -> MetadataResponse {
    let members = call.broker.members();
    let listed = members.iter().filter(|member| member.down_for < LISTED_WHILE_DOWN);
    let brokers: Vec<_> = listed.filter_map(broker).collect();
    let alive: Vec<_> =
        members.iter().filter(|member| member.alive).filter_map(broker).map(|live| live.id).collect();
    let is_alive = |id: &i32| alive.contains(id);
    let partition = |(found, index): (native::PartitionMetadata, i32)| {
        let replicas: Vec<_> = found.replicas.iter().map(|id| id.cast_signed()).collect();
        let leaderless = MetadataPartition {
            error: LEADER_NOT_AVAILABLE,
            index,
            in_sync: found.in_sync.iter().map(|id| id.cast_signed()).collect(),
            offline: replicas.iter().copied().filter(|id| !is_alive(id)).collect(),
            replicas,
            ..Default::default()
        };
        match found.leader.map(u32::cast_signed).filter(is_alive) {
            Some(leader) => MetadataPartition {
                error: NONE,
                leader,
                leader_epoch: epoch(found.leader_epoch),
                ..leaderless
            },
            None => leaderless,
        }
    };
    topics.extend(found.into_iter().map(|topic| MetadataTopic {
        error: match topic.error.map(|error| error.code()) {
            None => NONE,
            Some(_) if !is_valid_name(&topic.name) => INVALID_TOPIC_EXCEPTION,
            Some(ErrorCode::UnknownTopic) => UNKNOWN_TOPIC_OR_PARTITION,
            Some(code) if code.is_denied() => TOPIC_AUTHORIZATION_FAILED,
            Some(_) => LEADER_NOT_AVAILABLE,
        },
        name: Some(topic.name),
        id: topic_uuid(call, topic.id),
        is_internal: topic.internal,
        partitions: topic.partitions.into_iter().zip(0..).map(partition).collect(),
        ..Default::default()
    }));
    MetadataResponse {
        cluster_id: Some(call.broker.cluster_id()),
        // Any node takes administrative requests.
        controller_id: alive.first().copied().unwrap_or(-1),
        brokers,
        topics,
        ..Default::default()
    }
}

fn broker(member: &Member) -> Option<MetadataBroker> {
    let (host, port) = host_and_port(member.listeners.get(LISTENER_NAME)?)?;
    let rack = Some(member.rack.clone()).filter(|rack| !rack.is_empty());
    Some(MetadataBroker { id: member.id.0.cast_signed(), host: host.to_owned(), port: port.into(), rack })
}

/// Where to send the calls of a coordinator. Any node passes them on, so this one stands in for one that has no
/// Kafka listener.
pub(super) fn coordinator_address(call: Call<'_>, node: NodeId) -> Option<MetadataBroker> {
    let members = call.broker.members();
    [node, call.broker.node_id()]
        .iter()
        .find_map(|id| broker(members.iter().find(|member| member.id == *id)?))
}

/// A Raft term as a leader epoch. It is cut to 32 bits as in the header of a batch.
pub(super) fn epoch(term: u64) -> i32 {
    term as i32
}

/// The cluster's id, then the topic's: two clusters number their topics alike, and small UUIDs are reserved.
pub(super) fn topic_uuid(call: Call<'_>, id: u64) -> u128 {
    let cluster = u64::from_str_radix(&call.broker.cluster_id(), 16).unwrap_or(1);
    if id == 0 { 0 } else { u128::from(cluster) << 64 | u128::from(id) }
}

/// The name of the topic with this UUID, or the error for a reader.
pub(super) async fn topic_name(call: Call<'_>, uuid: u128) -> Result<String, i16> {
    if uuid == 0 || topic_uuid(call, uuid as u64) != uuid {
        return Err(UNKNOWN_TOPIC_ID);
    }
    call.broker.topic_name(uuid as u64).await.map_err(|_| NOT_LEADER_OR_FOLLOWER)?.ok_or(UNKNOWN_TOPIC_ID)
}

fn is_valid_name(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".."
}
