//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, EndTxn, DescribeTransactions and ListTransactions.

use std::collections::{BTreeMap, BTreeSet};

use logmill_broker::access::{Operation, Resource};
use logmill_proto::v1::{self as native, ErrorCode, TransactionState, TransactionalProducer};

use super::{
    Call,
    commits::{each_with, flatten},
    distinct,
};
use crate::{
    errors,
    protocol::{codes::*, *},
};

const STATE_NAMES: [(TransactionState, &str); 6] = [
    (TransactionState::Empty, "Empty"),
    (TransactionState::Ongoing, "Ongoing"),
    (TransactionState::PrepareCommit, "PrepareCommit"),
    (TransactionState::PrepareAbort, "PrepareAbort"),
    (TransactionState::CompleteCommit, "CompleteCommit"),
    (TransactionState::CompleteAbort, "CompleteAbort"),
];

pub(super) async fn init_producer(call: Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let result = match request.transactional_id {
        None => Ok((call.broker.new_producer_id(), 0)),
        Some(transactional_id) => {
            let current = producer(transactional_id.clone(), request.producer_id, request.epoch);
            let request = native::InitTransactionsRequest {
                transactional_id,
                timeout_ms: request.timeout_ms.try_into().unwrap_or(0),
                current: Some(current).filter(|current| current.producer_id >= 0),
            };
            call.broker.init_transactions(request).await.map(|next| (next.producer_id, next.epoch as i16))
        }
    };
    match result {
        Ok((producer_id, epoch)) => InitProducerIdResponse { producer_id, epoch, ..Default::default() },
        Err(error) => InitProducerIdResponse {
            error: errors::transaction(&error, call.version >= 4),
            ..Default::default()
        },
    }
}

pub(super) async fn add_partitions(
    call: Call<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let producer = Some(producer(request.transactional_id, request.producer_id, request.epoch));
    let partitions = flatten(&request.topics);
    let adding =
        native::AddToTransactionRequest { producer, partitions: partitions.clone(), groups: Vec::new() };
    let error = code(call, call.broker.add_to_transaction(adding).await);
    if error == TOPIC_AUTHORIZATION_FAILED {
        let rights = call.broker.rights().await.ok();
        let may_write = |topic: &str| {
            rights.as_ref().is_some_and(|rights| rights.allows(Operation::Write, Resource::Topic(topic)))
        };
        let some_denied = !partitions.iter().all(|asked| may_write(&asked.topic));
        let codes = (partitions.iter()).map(|asked| {
            if some_denied && may_write(&asked.topic) { OPERATION_NOT_ATTEMPTED } else { error }
        });
        return AddPartitionsToTxnResponse { topics: each_with(request.topics, codes), ..Default::default() };
    }
    let mut counts = BTreeMap::new();
    if error == UNKNOWN_TOPIC_OR_PARTITION {
        let topics = distinct(request.topics.iter().map(|topic| topic.name.clone()).collect(), String::clone);
        let found = call.broker.metadata(&native::GetMetadataRequest { topics, all_topics: false }).await;
        counts.extend(
            found.unwrap_or_default().topics.into_iter().map(|topic| (topic.name, topic.partitions.len())),
        );
    }
    let exists = |asked: &native::TopicPartition| {
        counts.get(&asked.topic).is_some_and(|count| (asked.partition as usize) < *count)
    };
    let some_missing = error == UNKNOWN_TOPIC_OR_PARTITION && !partitions.iter().all(exists);
    let codes = partitions
        .iter()
        .map(|asked| if some_missing && exists(asked) { OPERATION_NOT_ATTEMPTED } else { error });
    AddPartitionsToTxnResponse { topics: each_with(request.topics, codes), ..Default::default() }
}

pub(super) async fn add_offsets(call: Call<'_>, request: AddOffsetsToTxnRequest) -> ErrorResponse {
    let producer = Some(producer(request.transactional_id, request.producer_id, request.epoch));
    let adding =
        native::AddToTransactionRequest { producer, partitions: Vec::new(), groups: vec![request.group] };
    ErrorResponse { error: code(call, call.broker.add_to_transaction(adding).await), ..Default::default() }
}

pub(super) async fn end(call: Call<'_>, request: EndTxnRequest) -> ErrorResponse {
    let producer = Some(producer(request.transactional_id, request.producer_id, request.epoch));
    let ending = native::EndTransactionRequest { producer, commit: request.commit, new_epoch: false };
    ErrorResponse { error: code(call, call.broker.end_transaction(ending).await), ..Default::default() }
}

pub(super) async fn describe(
    call: Call<'_>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut transactions = Vec::new();
    for transactional_id in distinct(request.transactional_ids, String::clone) {
        let asked = native::DescribeTransactionRequest { transactional_id: transactional_id.clone() };
        let unknown = DescribedTransaction { transactional_id, ..Default::default() };
        transactions.push(match call.broker.describe_transaction(asked).await {
            Ok(found) => {
                let mut topics: BTreeMap<_, Vec<_>> = BTreeMap::new();
                for place in &found.partitions {
                    topics.entry(place.topic.clone()).or_default().push(place.partition.cast_signed());
                }
                let holder = found.producer.clone().unwrap_or_default();
                DescribedTransaction {
                    state: state_name(found.state()).into(),
                    timeout_ms: found.timeout_ms.cast_signed(),
                    start_time: found.start_time.unwrap_or(-1),
                    producer_id: holder.producer_id,
                    epoch: holder.epoch as i16,
                    topics: topics
                        .into_iter()
                        .map(|(name, partitions)| TopicPartitions { name, partitions })
                        .collect(),
                    ..unknown
                }
            }
            Err(error) if error.code() == ErrorCode::UnknownTransactionalId => {
                DescribedTransaction { error: TRANSACTIONAL_ID_NOT_FOUND, ..unknown }
            }
            Err(error) => DescribedTransaction { error: errors::transaction(&error, true), ..unknown },
        });
    }
    DescribeTransactionsResponse { transactions, ..Default::default() }
}

/// Clients ask every node, and join the answers.
pub(super) async fn list(call: Call<'_>, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let found = match call
        .broker
        .list_transactions(native::ListTransactionsRequest { local_only: true, shard: None })
        .await
    {
        Ok(listed) => listed.transactions.into_iter(),
        Err(_) => return ListTransactionsResponse { error: COORDINATOR_NOT_AVAILABLE, ..Default::default() },
    };
    let (states, ids) = (BTreeSet::from_iter(request.states), BTreeSet::from_iter(request.producer_ids));
    let transactions = found
        .map(|found| {
            let state = state_name(found.state()).into();
            let TransactionalProducer { transactional_id, producer_id, .. } =
                found.producer.unwrap_or_default();
            ListedTransaction { transactional_id, producer_id, state }
        })
        .filter(|listed| states.is_empty() || states.contains(&listed.state))
        .filter(|listed| ids.is_empty() || ids.contains(&listed.producer_id))
        .collect();
    let unknown_states = states.into_iter().filter(|state| STATE_NAMES.iter().all(|(_, name)| name != state));
    ListTransactionsResponse { transactions, unknown_states: unknown_states.collect(), ..Default::default() }
}

pub(super) fn producer(transactional_id: String, producer_id: i64, epoch: i16) -> TransactionalProducer {
    TransactionalProducer { transactional_id, producer_id, epoch: epoch.into() }
}

fn code<T>(call: Call<'_>, result: Result<T, native::Error>) -> i16 {
    result.err().map_or(NONE, |error| errors::transaction(&error, call.version >= 2))
}

fn state_name(state: TransactionState) -> &'static str {
    STATE_NAMES.iter().find(|(known, _)| *known == state).map_or("Unknown", |(_, name)| name)
}
