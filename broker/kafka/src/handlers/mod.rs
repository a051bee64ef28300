//! Turns each Kafka request into calls on the `Broker`.

mod commits;
mod configs;
mod fetch;
mod groups;
mod metadata;
mod offsets;
mod produce;
mod topics;
mod transactions;

use std::{collections::BTreeSet, net::IpAddr};

use bytes::Bytes;
use futures_util::future::join_all;
use logmill_broker::{Broker, access::Traffic};
use logmill_proto::v1::Error;

pub(crate) use self::produce::{FirstBatches, Produced, produce};
use crate::{KafkaConfig, connection::Closed, errors, protocol::*};

/// How many items of one request are worked on at once.
const PARALLEL_ITEMS: usize = 32;

/// What a handler knows besides its request.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    broker: &'a Broker,
    config: &'a KafkaConfig,
    version: i16,
    client_id: &'a str,
    client_host: IpAddr,
}

impl<'a> Call<'a> {
    pub fn new(broker: &'a Broker, config: &'a KafkaConfig, header: &'a Header, client_host: IpAddr) -> Self {
        Self { broker, config, version: header.version, client_id: &header.client_id, client_host }
    }
}

/// Why an administrative request failed: Kafka's code, and a message.
struct Refusal(i16, String);

impl Refusal {
    fn parts(outcome: Result<(), Self>) -> (i16, Option<String>) {
        outcome.map_or_else(|Self(code, message)| (code, Some(message)), |()| (codes::NONE, None))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(errors::admin(&error), error.message)
    }
}

/// The response to any request but Produce and those of a login.
pub(crate) async fn answer(call: Call<'_>, header: &Header, body: Reader) -> Result<Vec<Bytes>, Closed> {
    if header.key == MetadataRequest::API.key {
        let response = Box::pin(metadata::metadata(call, decode_request(header.version, body)?)).await?;
        return Ok(encode_response::<MetadataRequest>(header.version, header.correlation_id, &response));
    }
    macro_rules! dispatch {
        ($($request:ident => $handler:path,)*) => {
            match header.key {
                $(key if key == $request::API.key => {
                    // Boxed, so that an idle connection does not hold the largest handler's state.
                    let response = Box::pin($handler(call, decode_request(header.version, body)?)).await;
                    Ok(encode_response::<$request>(header.version, header.correlation_id, &response))
                })*
                key => Err(Closed::Unsupported { key, version: header.version }),
            }
        };
    }
    dispatch! {
        FetchRequest => fetch::fetch,
        ListOffsetsRequest => offsets::list,
        OffsetForLeaderEpochRequest => offsets::for_leader_epoch,
        ApiVersionsRequest => api_versions,
        DescribeClusterRequest => metadata::describe_cluster,
        FindCoordinatorRequest => groups::find_coordinator,
        JoinGroupRequest => groups::join,
        SyncGroupRequest => groups::sync,
        HeartbeatRequest => groups::heartbeat,
        LeaveGroupRequest => groups::leave,
        DescribeGroupsRequest => groups::describe,
        ListGroupsRequest => groups::list,
        DeleteGroupsRequest => groups::delete,
        OffsetCommitRequest => commits::commit,
        TxnOffsetCommitRequest => commits::commit_in_transaction,
        OffsetFetchRequest => commits::fetch,
        OffsetDeleteRequest => commits::delete,
        InitProducerIdRequest => transactions::init_producer,
        AddPartitionsToTxnRequest => transactions::add_partitions,
        AddOffsetsToTxnRequest => transactions::add_offsets,
        EndTxnRequest => transactions::end,
        DescribeTransactionsRequest => transactions::describe,
        ListTransactionsRequest => transactions::list,
        CreateTopicsRequest => topics::create,
        DeleteTopicsRequest => topics::delete,
        CreatePartitionsRequest => topics::add_partitions,
        DeleteRecordsRequest => topics::delete_records,
        DescribeConfigsRequest => configs::describe,
        AlterConfigsRequest => configs::replace,
        IncrementalAlterConfigsRequest => configs::edit,
    }
}

/// The response to a version that is not served. Only ApiVersions has one, in the version that every client reads.
pub(crate) fn unsupported(header: &Header) -> Option<Vec<Bytes>> {
    (header.key == ApiVersionsRequest::API.key).then(|| {
        let apis = vec![range(&ApiVersionsRequest::API)];
        let response = ApiVersionsResponse { error: codes::UNSUPPORTED_VERSION, apis, throttle_ms: 0 };
        encode_response::<ApiVersionsRequest>(0, header.correlation_id, &response)
    })
}

async fn api_versions(_: Call<'_>, _: ApiVersionsRequest) -> ApiVersionsResponse {
    ApiVersionsResponse { apis: APIS.iter().map(range).collect(), ..Default::default() }
}

fn range(api: &Api) -> ApiRange {
    ApiRange { key: api.key, min: *api.versions.start(), max: *api.versions.end() }
}

/// How long the caller should pause to be within its quota. Clients do so by themselves, and show it in their metrics.
pub(crate) fn throttle_ms(broker: &Broker, traffic: Traffic) -> i32 {
    broker.quota_delay(traffic).as_millis().try_into().unwrap_or(i32::MAX)
}

/// The results in the order of the items.
async fn in_parallel<T, F: Future>(items: Vec<T>, work: impl Fn(T) -> F) -> Vec<F::Output> {
    let (mut results, mut items) = (Vec::with_capacity(items.len()), items.into_iter());
    while items.len() > 0 {
        let some = join_all(items.by_ref().take(PARALLEL_ITEMS).map(&work));
        results.extend(some.await);
    }
    results
}

/// Drops repeats, with which a small request could ask for a huge response.
fn distinct<T, K: Ord>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}
