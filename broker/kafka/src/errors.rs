//! Logmill's errors as Kafka's codes. What a client does with a code depends on the API, so there are several maps.

use logmill_proto::v1::{Error, ErrorCode::*};

use crate::protocol::codes::*;

/// For a write. Clients take 6 and 56 to mean that nothing was written, and 7 that it may have been.
pub(crate) fn produce(error: &Error) -> i16 {
    match error.code() {
        UnknownTopic | UnknownPartition => UNKNOWN_TOPIC_OR_PARTITION,
        NotLeader | NotCoordinator | Unavailable => NOT_LEADER_OR_FOLLOWER,
        Overloaded | ConcurrentTransactions => NOT_ENOUGH_REPLICAS,
        OutcomeUnknown | Internal | Unspecified => REQUEST_TIMED_OUT,
        DiskFull | Storage => KAFKA_STORAGE_ERROR,
        CorruptBatch => CORRUPT_MESSAGE,
        InvalidRecord | InvalidArgument => INVALID_RECORD,
        RecordTooLarge => MESSAGE_TOO_LARGE,
        InvalidTimestamp => INVALID_TIMESTAMP,
        OutOfOrderSequence => OUT_OF_ORDER_SEQUENCE_NUMBER,
        ProducerFenced => INVALID_PRODUCER_EPOCH,
        InvalidTransactionState => INVALID_TXN_STATE,
        UnknownTransactionalId => INVALID_PRODUCER_ID_MAPPING,
        InvalidName | Refused => INVALID_TOPIC_EXCEPTION,
        _ => denial(error).unwrap_or(UNKNOWN_SERVER_ERROR),
    }
}

/// For a read. Java's consumer throws on most codes here, even some that are retriable elsewhere.
pub(crate) fn read(error: &Error) -> i16 {
    match error.code() {
        UnknownTopic | UnknownPartition | InvalidName => UNKNOWN_TOPIC_OR_PARTITION,
        OffsetOutOfRange => OFFSET_OUT_OF_RANGE,
        Storage => KAFKA_STORAGE_ERROR,
        code if code.is_retriable() => NOT_LEADER_OR_FOLLOWER,
        _ => denial(error).unwrap_or(UNKNOWN_SERVER_ERROR),
    }
}

pub(crate) fn admin(error: &Error) -> i16 {
    match error.code() {
        UnknownTopic | UnknownPartition => UNKNOWN_TOPIC_OR_PARTITION,
        TopicExists => TOPIC_ALREADY_EXISTS,
        InvalidName => INVALID_TOPIC_EXCEPTION,
        InvalidConfig => INVALID_CONFIG,
        InvalidPartitions => INVALID_PARTITIONS,
        InvalidReplicas => INVALID_REPLICATION_FACTOR,
        InvalidArgument => INVALID_REQUEST,
        OffsetOutOfRange => OFFSET_OUT_OF_RANGE,
        Refused => POLICY_VIOLATION,
        DiskFull | Storage => KAFKA_STORAGE_ERROR,
        NotLeader => NOT_LEADER_OR_FOLLOWER,
        code if code.is_retriable() => REQUEST_TIMED_OUT,
        _ => denial(error).unwrap_or(UNKNOWN_SERVER_ERROR),
    }
}

pub(crate) fn group(error: &Error) -> i16 {
    match error.code() {
        InvalidName => INVALID_GROUP_ID,
        InvalidTimeout => INVALID_SESSION_TIMEOUT,
        UnknownGroup => GROUP_ID_NOT_FOUND,
        GroupNotEmpty => NON_EMPTY_GROUP,
        GroupFull => GROUP_MAX_SIZE_REACHED,
        UnknownMember => UNKNOWN_MEMBER_ID,
        IllegalGeneration => ILLEGAL_GENERATION,
        RebalanceInProgress => REBALANCE_IN_PROGRESS,
        InconsistentGroupProtocol => INCONSISTENT_GROUP_PROTOCOL,
        FencedInstance => FENCED_INSTANCE_ID,
        RecordTooLarge => OFFSET_METADATA_TOO_LARGE,
        _ => transaction(error, false),
    }
}

/// Older versions of each API have no PRODUCER_FENCED.
pub(crate) fn transaction(error: &Error, knows_fenced: bool) -> i16 {
    match error.code() {
        ProducerFenced if knows_fenced => PRODUCER_FENCED,
        ProducerFenced => INVALID_PRODUCER_EPOCH,
        ConcurrentTransactions => CONCURRENT_TRANSACTIONS,
        InvalidTransactionState => INVALID_TXN_STATE,
        UnknownTransactionalId => INVALID_PRODUCER_ID_MAPPING,
        InvalidTimeout => INVALID_TRANSACTION_TIMEOUT,
        UnknownTopic | UnknownPartition => UNKNOWN_TOPIC_OR_PARTITION,
        InvalidArgument | InvalidName | Refused => INVALID_REQUEST,
        NotCoordinator | NotLeader => NOT_COORDINATOR,
        _ => denial(error).unwrap_or(COORDINATOR_NOT_AVAILABLE),
    }
}

/// The code for a missing right, which is the same in every API.
pub(crate) fn denial(error: &Error) -> Option<i16> {
    match error.code() {
        TopicDenied => Some(TOPIC_AUTHORIZATION_FAILED),
        GroupDenied => Some(GROUP_AUTHORIZATION_FAILED),
        TransactionalIdDenied => Some(TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        // The second is for a login that ended during the request. The next request closes the connection.
        PermissionDenied | Unauthenticated => Some(CLUSTER_AUTHORIZATION_FAILED),
        _ => None,
    }
}
