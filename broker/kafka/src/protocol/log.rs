//! Messages that find, write and read partitions.

use super::{RecordSet, wire::messages};

/// Stands for access rights that were not asked for.
pub(super) const OPERATIONS_OMITTED: i32 = i32::MIN;

messages! {
    ApiVersionsRequest { software_name: String [3..], software_version: String [3..] }
    ApiVersionsResponse { error: i16, apis: Vec<ApiRange>, throttle_ms: i32 [1..] }
    ApiRange { key: i16, min: i16, max: i16 }

    MetadataRequest {
        topics: Option<Vec<MetadataRequestTopic>>,
        allow_auto_creation: bool [4..] = true,
        include_cluster_operations: bool [8..=10],
        include_topic_operations: bool [8..],
    }
    MetadataRequestTopic { id: u128 [10..], name: Option<String> }
    MetadataResponse {
        throttle_ms: i32 [3..],
        brokers: Vec<MetadataBroker>,
        cluster_id: Option<String> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<MetadataTopic>,
        cluster_operations: i32 [8..=10] = OPERATIONS_OMITTED,
    }
    MetadataBroker { id: i32, host: String, port: i32, rack: Option<String> [1..] }
    MetadataTopic {
        error: i16,
        name: Option<String>,
        id: u128 [10..],
        is_internal: bool [1..],
        partitions: Vec<MetadataPartition>,
        operations: i32 [8..] = OPERATIONS_OMITTED,
    }
    MetadataPartition {
        error: i16,
        index: i32,
        leader: i32 = -1,
        leader_epoch: i32 [7..] = -1,
        replicas: Vec<i32>,
        in_sync: Vec<i32>,
        offline: Vec<i32> [5..],
    }

    ProduceRequest {
        transactional_id: Option<String> [3..],
        acks: i16 = -1,
        timeout_ms: i32 = 30_000,
        topics: Vec<ProduceTopic>,
    }
    ProduceTopic { name: String, partitions: Vec<ProducePartition> }
    ProducePartition { index: i32, records: RecordSet }
    ProduceResponse { topics: Vec<ProducedTopic>, throttle_ms: i32 [1..] }
    ProducedTopic { name: String, partitions: Vec<ProducedPartition> }
    ProducedPartition {
        index: i32,
        error: i16,
        base_offset: i64 = -1,
        append_time: i64 [2..] = -1,
        start_offset: i64 [5..] = -1,
        record_errors: Vec<RecordError> [8..],
        error_message: Option<String> [8..],
    }
    RecordError { index: i32, message: Option<String> }

    FetchRequest {
        replica_id: i32 [..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten: Vec<ForgottenTopic> [7..],
        rack: String [11..],
    }
    FetchTopic { name: String [..=12], id: u128 [13..], partitions: Vec<FetchPartition> }
    FetchPartition {
        index: i32,
        current_leader_epoch: i32 [9..] = -1,
        offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        start_offset: i64 [5..] = -1,
        max_bytes: i32 = i32::MAX,
    }
    ForgottenTopic { name: String [..=12], id: u128 [13..], partitions: Vec<i32> }
    FetchResponse { throttle_ms: i32, error: i16 [7..], session_id: i32 [7..], topics: Vec<FetchedTopic> }
    FetchedTopic { name: String [..=12], id: u128 [13..], partitions: Vec<FetchedPartition> }
    FetchedPartition {
        index: i32,
        error: i16,
        high_watermark: i64 = -1,
        last_stable_offset: i64 = -1,
        start_offset: i64 [5..] = -1,
        aborted: Option<Vec<AbortedTransaction>>,
        preferred_replica: i32 [11..] = -1,
        records: RecordSet,
    }
    AbortedTransaction { producer_id: i64, first_offset: i64 }

    ListOffsetsRequest { replica_id: i32 = -1, isolation_level: i8 [2..], topics: Vec<ListOffsetsTopic> }
    ListOffsetsTopic { name: String, partitions: Vec<ListOffsetsPartition> }
    ListOffsetsPartition {
        index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
        max_offsets: i32 [..=0] = 1,
    }
    ListOffsetsResponse { throttle_ms: i32 [2..], topics: Vec<ListedTopic> }
    ListedTopic { name: String, partitions: Vec<ListedPartition> }
    ListedPartition {
        index: i32,
        error: i16,
        offsets: Vec<i64> [..=0],
        timestamp: i64 [1..] = -1,
        offset: i64 [1..] = -1,
        leader_epoch: i32 [4..] = -1,
    }

    OffsetForLeaderEpochRequest { replica_id: i32 [3..] = -2, topics: Vec<EpochTopic> }
    EpochTopic { name: String, partitions: Vec<EpochPartition> }
    EpochPartition { index: i32, current_leader_epoch: i32 = -1, leader_epoch: i32 }
    OffsetForLeaderEpochResponse { throttle_ms: i32, topics: Vec<EpochEndTopic> }
    EpochEndTopic { name: String, partitions: Vec<EpochEnd> }
    EpochEnd { error: i16, index: i32, leader_epoch: i32 = -1, end_offset: i64 = -1 }
}
