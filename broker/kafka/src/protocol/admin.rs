//! Messages that manage topics and their settings.

use super::{log::OPERATIONS_OMITTED, wire::messages};

messages! {
    Setting { name: String, value: Option<String> }

    CreateTopicsRequest { topics: Vec<NewTopic>, timeout_ms: i32 = 60_000, validate_only: bool }
    NewTopic {
        name: String,
        partitions: i32 = -1,
        replicas: i16 = -1,
        assignments: Vec<ReplicaAssignment>,
        settings: Vec<Setting>,
    }
    ReplicaAssignment { index: i32, brokers: Vec<i32> }
    CreateTopicsResponse { throttle_ms: i32, topics: Vec<CreatedTopic> }
    CreatedTopic {
        name: String,
        id: u128 [7..],
        error: i16,
        error_message: Option<String>,
        partitions: i32 [5..] = -1,
        replicas: i16 [5..] = -1,
        settings: Vec<CreatedSetting> [5..],
    }
    CreatedSetting { name: String, value: Option<String>, read_only: bool, source: i8, is_sensitive: bool }

    DeleteTopicsRequest { topics: Vec<DoomedTopic> [6..], names: Vec<String> [..=5], timeout_ms: i32 = 60_000 }
    DoomedTopic { name: Option<String>, id: u128 }
    DeleteTopicsResponse { throttle_ms: i32, topics: Vec<DeletedTopic> }
    DeletedTopic { name: Option<String>, id: u128 [6..], error: i16, error_message: Option<String> [5..] }

    CreatePartitionsRequest { topics: Vec<NewPartitions>, timeout_ms: i32 = 60_000, validate_only: bool }
    NewPartitions { name: String, count: i32, assignments: Option<Vec<NewPartitionAssignment>> }
    NewPartitionAssignment { brokers: Vec<i32> }
    CreatePartitionsResponse { throttle_ms: i32, topics: Vec<GrownTopic> }
    GrownTopic { name: String, error: i16, error_message: Option<String> }

    DeleteRecordsRequest { topics: Vec<TrimTopic>, timeout_ms: i32 = 60_000 }
    TrimTopic { name: String, partitions: Vec<TrimPartition> }
    TrimPartition { index: i32, offset: i64 }
    DeleteRecordsResponse { throttle_ms: i32, topics: Vec<TrimmedTopic> }
    TrimmedTopic { name: String, partitions: Vec<TrimmedPartition> }
    TrimmedPartition { index: i32, start_offset: i64 = -1, error: i16 }

    DescribeConfigsRequest {
        resources: Vec<ConfigResource>,
        include_synonyms: bool,
        include_documentation: bool [3..],
    }
    ConfigResource { resource_type: i8, name: String, keys: Option<Vec<String>> }
    DescribeConfigsResponse { throttle_ms: i32, resources: Vec<DescribedResource> }
    DescribedResource {
        error: i16,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
        settings: Vec<DescribedSetting>,
    }
    DescribedSetting {
        name: String,
        value: Option<String>,
        read_only: bool,
        source: i8,
        is_sensitive: bool,
        synonyms: Vec<Synonym>,
        value_type: i8 [3..],
        documentation: Option<String> [3..],
    }
    Synonym { name: String, value: Option<String>, source: i8 }

    AlterConfigsRequest { resources: Vec<ResourceSettings>, validate_only: bool }
    ResourceSettings { resource_type: i8, name: String, settings: Vec<Setting> }
    IncrementalAlterConfigsRequest { resources: Vec<ResourceEdits>, validate_only: bool }
    ResourceEdits { resource_type: i8, name: String, edits: Vec<SettingEdit> }
    SettingEdit { name: String, operation: i8, value: Option<String> }
    AlterConfigsResponse { throttle_ms: i32, resources: Vec<AlteredResource> }
    AlteredResource { error: i16, error_message: Option<String>, resource_type: i8, name: String }

    DescribeClusterRequest { include_operations: bool, endpoint_type: i8 [1..] = 1 }
    DescribeClusterResponse {
        throttle_ms: i32,
        error: i16,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<ClusterBroker>,
        operations: i32 = OPERATIONS_OMITTED,
    }
    ClusterBroker { id: i32, host: String, port: i32, rack: Option<String> }
}
