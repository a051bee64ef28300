//! Messages of producer ids and transactions.

use super::{TopicErrors, TopicPartitions, wire::messages};

messages! {
    ErrorResponse { throttle_ms: i32, error: i16 }

    InitProducerIdRequest {
        transactional_id: Option<String>,
        timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        epoch: i16 [3..] = -1,
    }
    InitProducerIdResponse { throttle_ms: i32, error: i16, producer_id: i64 = -1, epoch: i16 = -1 }

    AddPartitionsToTxnRequest { transactional_id: String, producer_id: i64, epoch: i16, topics: Vec<TopicPartitions> }
    AddPartitionsToTxnResponse { throttle_ms: i32, topics: Vec<TopicErrors> }

    AddOffsetsToTxnRequest { transactional_id: String, producer_id: i64, epoch: i16, group: String }

    EndTxnRequest { transactional_id: String, producer_id: i64, epoch: i16, commit: bool }

    TxnOffsetCommitRequest {
        transactional_id: String,
        group: String,
        producer_id: i64,
        epoch: i16,
        generation: i32 [3..] = -1,
        member_id: String [3..],
        instance_id: Option<String> [3..],
        topics: Vec<TxnCommitTopic>,
    }
    TxnCommitTopic { name: String, partitions: Vec<TxnCommitPartition> }
    TxnCommitPartition { index: i32, offset: i64, leader_epoch: i32 [2..] = -1, metadata: String }
    TxnOffsetCommitResponse { throttle_ms: i32, topics: Vec<TopicErrors> }

    DescribeTransactionsRequest { transactional_ids: Vec<String> }
    DescribeTransactionsResponse { throttle_ms: i32, transactions: Vec<DescribedTransaction> }
    DescribedTransaction {
        error: i16,
        transactional_id: String,
        state: String,
        timeout_ms: i32,
        start_time: i64 = -1,
        producer_id: i64 = -1,
        epoch: i16 = -1,
        topics: Vec<TopicPartitions>,
    }

    ListTransactionsRequest { states: Vec<String>, producer_ids: Vec<i64> }
    ListTransactionsResponse {
        throttle_ms: i32,
        error: i16,
        unknown_states: Vec<String>,
        transactions: Vec<ListedTransaction>,
    }
    ListedTransaction { transactional_id: String, producer_id: i64, state: String }
}
