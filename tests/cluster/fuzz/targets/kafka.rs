//! Kafka's frames, without their size: the requests that a node reads, and the responses that `mirror` reads.

use bytes::Bytes;
use fastrand::Rng;
use logmill_kafka::protocol::*;

struct Codec {
    key: i16,
    run: fn(Header, Reader, Bytes) -> bool,
    samples: fn() -> Vec<Vec<u8>>,
}

macro_rules! codecs {
    ($($request:ident)*) => {
        const CODECS: &[Codec] =
            &[$(Codec { key: $request::API.key, run: round_trip::<$request>, samples: frames::<$request> }),*];
    };
}

codecs! {
    ProduceRequest FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest
    FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest SyncGroupRequest
    DescribeGroupsRequest ListGroupsRequest SaslHandshakeRequest ApiVersionsRequest CreateTopicsRequest
    DeleteTopicsRequest DeleteRecordsRequest InitProducerIdRequest OffsetForLeaderEpochRequest
    AddPartitionsToTxnRequest AddOffsetsToTxnRequest EndTxnRequest TxnOffsetCommitRequest DescribeConfigsRequest
    AlterConfigsRequest SaslAuthenticateRequest CreatePartitionsRequest DeleteGroupsRequest
    IncrementalAlterConfigsRequest OffsetDeleteRequest DescribeClusterRequest DescribeTransactionsRequest
    ListTransactionsRequest
}

fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    encode_request(version, 1, "c", request).concat().split_off(4)
}

fn round_trip<R: Request>(header: Header, body: Reader, whole: Bytes) -> bool {
    if !R::API.versions.contains(&header.version) {
        return false;
    }
    let _ = decode_response::<R>(header.version, whole.slice(4..));
    let Ok(request) = decode_request::<R>(header.version, body) else { return false };
    let encoded = frame(header.version, &request);
    let (_, body) = Header::decode(encoded.clone().into()).unwrap();
    assert_eq!(frame(header.version, &decode_request::<R>(header.version, body).unwrap()), encoded);
    true
}

/// For the oldest and the newest version, the fullest request that a few hundred random bodies decode to.
/// Their bytes are mostly small, so that many pass for lengths. Every name in it is that of the topic `t`.
fn frames<R: Request + Default>() -> Vec<Vec<u8>> {
    let (mut rng, newest) = (Rng::with_seed(1), *R::API.versions.end());
    let pieces: &[&[u8]] = match newest >= R::API.flexible_from {
        true => &[b"\0", b"\0", b"\0\0\0\0", b"\x02", b"\x02t"],
        false => &[b"\0\0\0\0", b"\0\0\0\x01", b"\0\x01t"],
    };
    let mut random = || {
        let body = (0..60).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied();
        let (_, body) = Header::decode([0; 10].into_iter().chain(body).collect()).unwrap();
        decode_request::<R>(newest, body).ok()
    };
    let names = |request: &R| frame(newest, request).iter().filter(|byte| **byte == b't').count();
    let fullest = (0..300).filter_map(|_| random()).max_by_key(names).unwrap_or_default();
    [*R::API.versions.start(), newest].map(|version| frame(version, &fullest)).into()
}

pub fn run(input: &[u8]) -> bool {
    let whole = Bytes::copy_from_slice(input);
    let Ok((header, body)) = Header::decode(whole.clone()) else { return false };
    CODECS.iter().find(|codec| codec.key == header.key).is_some_and(|codec| (codec.run)(header, body, whole))
}

pub fn samples() -> Vec<Vec<u8>> {
    let missing = APIS.iter().find(|api| CODECS.iter().all(|codec| codec.key != api.key));
    assert!(missing.is_none(), "add {missing:?} to the list of codecs");
    CODECS.iter().flat_map(|codec| (codec.samples)()).collect()
}
