//! The messages of the Kafka protocol, for the versions that Logmill serves, in both directions.
//!
//! Fields are in the order of Kafka's message schemas, which also say what they mean.

mod admin;
pub mod codes;
mod groups;
mod log;
mod sasl;
mod transactions;
mod wire;

use std::ops::RangeInclusive;

use bytes::Bytes;

pub use self::{
    admin::*,
    groups::*,
    log::*,
    sasl::*,
    transactions::*,
    wire::{Malformed, Reader, RecordSet, Wire, Writer},
};

/// One API, as it is advertised.
#[derive(Clone, Debug)]
pub struct Api {
    pub name: &'static str,
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    /// The first version with compact encodings and tagged fields.
    pub flexible_from: i16,
}

/// The request of an API.
pub trait Request: Wire {
    const API: Api;
    type Response: Wire;
}

macro_rules! apis {
    ($($key:literal $name:ident $versions:expr, flexible $flexible:expr, $request:ident => $response:ident;)*) => {
        /// Every API that is served.
        pub const APIS: &[Api] = &[$($request::API),*];

        $(impl Request for $request {
            const API: Api = Api { name: stringify!($name), key: $key, versions: $versions, flexible_from: $flexible };
            type Response = $response;
        })*
    };
}

apis! {
    // Versions 0 to 2 are refused. They are listed because old librdkafka compresses only if they are.
    0 Produce 0..=11, flexible 9, ProduceRequest => ProduceResponse;
    1 Fetch 4..=16, flexible 12, FetchRequest => FetchResponse;
    2 ListOffsets 0..=7, flexible 6, ListOffsetsRequest => ListOffsetsResponse;
    3 Metadata 0..=12, flexible 9, MetadataRequest => MetadataResponse;
    8 OffsetCommit 2..=8, flexible 8, OffsetCommitRequest => OffsetCommitResponse;
    9 OffsetFetch 1..=8, flexible 6, OffsetFetchRequest => OffsetFetchResponse;
    10 FindCoordinator 0..=4, flexible 3, FindCoordinatorRequest => FindCoordinatorResponse;
    11 JoinGroup 0..=9, flexible 6, JoinGroupRequest => JoinGroupResponse;
    12 Heartbeat 0..=4, flexible 4, HeartbeatRequest => HeartbeatResponse;
    13 LeaveGroup 0..=5, flexible 4, LeaveGroupRequest => LeaveGroupResponse;
    14 SyncGroup 0..=5, flexible 4, SyncGroupRequest => SyncGroupResponse;
    15 DescribeGroups 0..=5, flexible 5, DescribeGroupsRequest => DescribeGroupsResponse;
    16 ListGroups 0..=5, flexible 3, ListGroupsRequest => ListGroupsResponse;
    17 SaslHandshake 0..=1, flexible i16::MAX, SaslHandshakeRequest => SaslHandshakeResponse;
    18 ApiVersions 0..=4, flexible 3, ApiVersionsRequest => ApiVersionsResponse;
    19 CreateTopics 2..=7, flexible 5, CreateTopicsRequest => CreateTopicsResponse;
    20 DeleteTopics 1..=6, flexible 4, DeleteTopicsRequest => DeleteTopicsResponse;
    21 DeleteRecords 0..=2, flexible 2, DeleteRecordsRequest => DeleteRecordsResponse;
    22 InitProducerId 0..=4, flexible 2, InitProducerIdRequest => InitProducerIdResponse;
    23 OffsetForLeaderEpoch 2..=4, flexible 4, OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;
    24 AddPartitionsToTxn 0..=3, flexible 3, AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;
    25 AddOffsetsToTxn 0..=3, flexible 3, AddOffsetsToTxnRequest => ErrorResponse;
    26 EndTxn 0..=3, flexible 3, EndTxnRequest => ErrorResponse;
    28 TxnOffsetCommit 0..=3, flexible 3, TxnOffsetCommitRequest => TxnOffsetCommitResponse;
    32 DescribeConfigs 1..=4, flexible 4, DescribeConfigsRequest => DescribeConfigsResponse;
    33 AlterConfigs 0..=2, flexible 2, AlterConfigsRequest => AlterConfigsResponse;
    36 SaslAuthenticate 0..=2, flexible 2, SaslAuthenticateRequest => SaslAuthenticateResponse;
    37 CreatePartitions 0..=3, flexible 2, CreatePartitionsRequest => CreatePartitionsResponse;
    42 DeleteGroups 0..=2, flexible 2, DeleteGroupsRequest => DeleteGroupsResponse;
    44 IncrementalAlterConfigs 0..=1, flexible 1, IncrementalAlterConfigsRequest => AlterConfigsResponse;
    47 OffsetDelete 0..=0, flexible i16::MAX, OffsetDeleteRequest => OffsetDeleteResponse;
    60 DescribeCluster 0..=1, flexible 0, DescribeClusterRequest => DescribeClusterResponse;
    65 DescribeTransactions 0..=0, flexible 0, DescribeTransactionsRequest => DescribeTransactionsResponse;
    66 ListTransactions 0..=0, flexible 0, ListTransactionsRequest => ListTransactionsResponse;
}

/// What every request starts with, whatever its API and version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: String,
}

impl Header {
    /// Reads the start of a frame that is without its size, and gives the rest.
    pub fn decode(frame: Bytes) -> Result<(Self, Reader), Malformed> {
        let mut reader = Reader::new(frame);
        let header = Self {
            key: Wire::decode(&mut reader)?,
            version: Wire::decode(&mut reader)?,
            correlation_id: Wire::decode(&mut reader)?,
            client_id: Wire::decode(&mut reader)?,
        };
        Ok((header, reader))
    }
}

/// Reads what follows a header. As in Kafka, bytes after the message are ignored.
pub fn decode_request<R: Request>(version: i16, mut reader: Reader) -> Result<R, Malformed> {
    (reader.version, reader.flexible) = (version, version >= R::API.flexible_from);
    reader.end_struct()?;
    R::decode(&mut reader)
}

/// The pieces of a response's frame, its size included.
pub fn encode_response<R: Request>(version: i16, correlation_id: i32, response: &R::Response) -> Vec<Bytes> {
    let mut writer = Writer::new(version);
    correlation_id.encode(&mut writer);
    writer.flexible = version >= R::API.flexible_from;
    if has_response_tags::<R>() {
        writer.end_struct();
    }
    response.encode(&mut writer);
    writer.finish()
}

/// The pieces of a request's frame, its size included.
pub fn encode_request<R: Request>(
    version: i16,
    correlation_id: i32,
    client_id: &str,
    request: &R,
) -> Vec<Bytes> {
    let mut writer = Writer::new(version);
    R::API.key.encode(&mut writer);
    version.encode(&mut writer);
    correlation_id.encode(&mut writer);
    client_id.to_owned().encode(&mut writer);
    writer.flexible = version >= R::API.flexible_from;
    writer.end_struct();
    request.encode(&mut writer);
    writer.finish()
}

/// Reads the correlation id and the response from a frame that is without its size.
pub fn decode_response<R: Request>(version: i16, frame: Bytes) -> Result<(i32, R::Response), Malformed> {
    let mut reader = Reader::for_response(frame);
    let correlation_id = i32::decode(&mut reader)?;
    (reader.version, reader.flexible) = (version, version >= R::API.flexible_from);
    if has_response_tags::<R>() {
        reader.end_struct()?;
    }
    let response = Wire::decode(&mut reader)?;
    if reader.remaining() > 0 { Err(Malformed::BadLength) } else { Ok((correlation_id, response)) }
}

/// A client reads the answer to ApiVersions before it knows which versions the node has.
fn has_response_tags<R: Request>() -> bool {
    R::API.key != ApiVersionsRequest::API.key
}

#[cfg(test)]
mod tests;
