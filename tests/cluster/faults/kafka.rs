//! Writers and a reader of the shared topic, which use the Kafka port as Kafka's clients do.

use std::collections::BTreeMap;

use logmill_kafka::protocol::{codes::*, *};
use logmill_record::{Batch, BatchBuilder, ProducerStamp};
use tokio::time::{sleep, timeout};

use super::{
    history::{Entry, Fate, Outcome, PARTITIONS, Poll, Record},
    workload::{CALL_TIMEOUT, RETRY_PAUSE, TOPIC, TRANSACTION_TIMEOUT, Workload},
};
use crate::kafka_client::{Connection, fetch_request, produce_request};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Leader(u32),
    Coordinator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    Unsent,
    Unanswered,
    Code(i16),
}

impl Failure {
    fn is_retriable(self) -> bool {
        let retriable = [
            UNKNOWN_TOPIC_OR_PARTITION,
            NOT_LEADER_OR_FOLLOWER,
            REQUEST_TIMED_OUT,
            COORDINATOR_NOT_AVAILABLE,
            NOT_COORDINATOR,
            NOT_ENOUGH_REPLICAS,
            CONCURRENT_TRANSACTIONS,
            KAFKA_STORAGE_ERROR,
        ];
        !matches!(self, Self::Code(code) if !retriable.contains(&code))
    }
}

struct Kafka<'a> {
    load: &'a Workload,
    /// Also its transactional id, if it has transactions.
    name: &'static str,
    connections: BTreeMap<i32, Connection>,
    routes: BTreeMap<Route, i32>,
    /// A request may still be on its way.
    unanswered: bool,
}

impl<'a> Kafka<'a> {
    fn new(load: &'a Workload, name: &'static str) -> Self {
        load.enlist(name);
        Self { load, name, connections: BTreeMap::new(), routes: BTreeMap::new(), unanswered: false }
    }

    async fn call<R: Request>(
        &mut self,
        node: i32,
        version: i16,
        request: &R,
    ) -> Result<R::Response, Failure> {
        let mut connection = match self.connections.remove(&node) {
            Some(connection) => connection,
            None => Connection::open(&self.load.kafka_addresses[node as usize - 1])
                .await
                .ok_or(Failure::Unsent)?,
        };
        connection.send(version, request).await;
        let frame = timeout(CALL_TIMEOUT, connection.next_frame()).await.ok().flatten();
        let (_, response) = decode_response::<R>(version, frame.ok_or(Failure::Unanswered)?).unwrap();
        self.connections.insert(node, connection);
        Ok(response)
    }

    async fn find(&mut self, route: Route) -> Option<i32> {
        if let Some(node) = self.routes.remove(&route) {
            return Some(node);
        }
        let any = self.load.below(self.load.kafka_addresses.len() as u32) as i32 + 1;
        let node = match route {
            Route::Leader(partition) => {
                let topics = Some(vec![MetadataRequestTopic { id: 0, name: Some(TOPIC.into()) }]);
                let request = MetadataRequest { topics, allow_auto_creation: false, ..Default::default() };
                self.call(any, 12, &request).await.ok()?.topics[0].partitions.get(partition as usize)?.leader
            }
            Route::Coordinator => {
                let request = FindCoordinatorRequest { key: self.name.into(), key_type: 1, keys: Vec::new() };
                self.call(any, 3, &request).await.ok()?.node_id
            }
        };
        (node > 0).then_some(node)
    }

    /// One try. It stays with a node until that fails it.
    async fn attempt<R: Request>(
        &mut self,
        route: Route,
        request: &R,
        error: fn(&R::Response) -> i16,
    ) -> Result<R::Response, Failure> {
        let failure = match self.find(route).await {
            None => Failure::Unsent,
            // Later versions of Fetch name topics by id.
            Some(node) => match self.call(node, (*R::API.versions.end()).min(12), request).await {
                Ok(response) if error(&response) == NONE => {
                    self.routes.insert(route, node);
                    return Ok(response);
                }
                Ok(response) => Failure::Code(error(&response)),
                Err(failure) => failure,
            },
        };
        self.unanswered |= matches!(failure, Failure::Unanswered | Failure::Code(COORDINATOR_NOT_AVAILABLE));
        sleep(RETRY_PAUSE).await;
        Err(failure)
    }

    async fn insist<R: Request>(
        &mut self,
        route: Route,
        request: &R,
        error: fn(&R::Response) -> i16,
    ) -> Result<R::Response, Failure> {
        loop {
            match self.attempt(route, request, error).await {
                Err(failure) if failure.is_retriable() => {}
                result => return result,
            }
        }
    }

    async fn init(&mut self, transactional: bool) -> Identity {
        let request = InitProducerIdRequest {
            transactional_id: transactional.then(|| self.name.into()),
            timeout_ms: TRANSACTION_TIMEOUT.as_millis() as i32,
            ..Default::default()
        };
        let route = if transactional { Route::Coordinator } else { Route::Leader(0) };
        let held = self.insist(route, &request, |held| held.error).await.unwrap();
        self.unanswered = false;
        Identity { id: held.producer_id, epoch: held.epoch, transactional, sequences: Default::default() }
    }

    /// Two records for one partition.
    fn begin_batch(&self, transaction: Option<usize>) -> [Record; 2] {
        let key = self.load.any_key();
        [(); 2].map(|()| self.load.begin_write(self.name, key, transaction))
    }

    /// With an identity it retries until it knows, and without one it tries once.
    async fn produce(&mut self, records: &[Record], identity: Option<&mut Identity>) -> Result<(), Failure> {
        let partition = records[0].partition();
        let stamp = identity.map(|identity| identity.stamp(partition, records.len()));
        let mut batch = stamp.into_iter().fold(BatchBuilder::new(), BatchBuilder::producer);
        for (key, value, headers) in records.iter().map(Record::encode) {
            batch.push(0, Some(&key), Some(&value), &headers);
        }
        let mut request = produce_request(TOPIC, &batch.finish());
        request.topics[0].partitions[0].index = partition as i32;
        request.transactional_id = stamp.filter(|stamp| stamp.transactional).map(|_| self.name.into());
        let (route, error) =
            (Route::Leader(partition), |done: &ProduceResponse| done.topics[0].partitions[0].error);
        let result = match stamp {
            Some(_) => self.insist(route, &request, error).await,
            None => self.attempt(route, &request, error).await,
        };
        for (place, record) in (0..).zip(records) {
            let outcome = match &result {
                Ok(done) => Outcome::Acknowledged(done.topics[0].partitions[0].base_offset + place),
                Err(Failure::Unanswered | Failure::Code(REQUEST_TIMED_OUT)) => Outcome::Unknown,
                Err(_) if stamp.is_some() => Outcome::Unknown,
                Err(_) => Outcome::Failed,
            };
            self.load.end_write(record, outcome);
        }
        result.map(drop)
    }

    async fn transaction(&mut self, identity: &mut Identity) -> Result<(), Failure> {
        let load = self.load;
        let transaction = load.history.borrow_mut().begin_transaction();
        let end = |fate| load.history.borrow_mut().transactions[transaction] = fate;
        end(Fate::Aborted);
        let (transactional_id, producer_id, epoch) = (self.name.to_owned(), identity.id, identity.epoch);
        for _ in 0..2 {
            let records = self.begin_batch(Some(transaction));
            let topics =
                vec![TopicPartitions { name: TOPIC.into(), partitions: vec![records[0].partition() as i32] }];
            let add = AddPartitionsToTxnRequest {
                transactional_id: transactional_id.clone(),
                producer_id,
                epoch,
                topics,
            };
            self.insist(Route::Coordinator, &add, |added| added.topics[0].partitions[0].error).await?;
            self.produce(&records, Some(identity)).await?;
        }
        let commit = load.below(4) > 0;
        if commit {
            end(Fate::Unknown);
        }
        let request = EndTxnRequest { transactional_id, producer_id, epoch, commit };
        self.insist(Route::Coordinator, &request, |ended| ended.error).await?;
        if commit {
            end(Fate::Committed);
        }
        Ok(())
    }
}

struct Identity {
    id: i64,
    epoch: i16,
    transactional: bool,
    sequences: [i32; PARTITIONS as usize],
}

impl Identity {
    fn stamp(&mut self, partition: u32, records: usize) -> ProducerStamp {
        let base_sequence = self.sequences[partition as usize];
        self.sequences[partition as usize] += records as i32;
        ProducerStamp { id: self.id, epoch: self.epoch, base_sequence, transactional: self.transactional }
    }
}

pub async fn writer(load: &Workload, idempotent: bool) {
    let mut kafka = Kafka::new(load, if idempotent { "Kafka idempotent" } else { "Kafka without retries" });
    let mut identity = if idempotent { Some(kafka.init(false).await) } else { None };
    while load.next_turn().await {
        match kafka.produce(&kafka.begin_batch(None), identity.as_mut()).await {
            Ok(()) => load.succeeded(kafka.name),
            Err(failure) if failure.is_retriable() => {}
            Err(failure) => load.complain(format!("{}: {failure:?}", kafka.name)),
        }
    }
}

pub async fn transactional_writer(load: &Workload) {
    let mut kafka = Kafka::new(load, "Kafka transactions");
    let mut identity = kafka.init(true).await;
    while load.next_turn().await {
        let result = kafka.transaction(&mut identity).await;
        match result {
            Ok(()) => load.succeeded(kafka.name),
            // It timed out, or an earlier InitProducerId arrived late.
            Err(Failure::Code(PRODUCER_FENCED | INVALID_PRODUCER_EPOCH | INVALID_TXN_STATE)) => {}
            Err(failure) => load.complain(format!("{}: {failure:?}", kafka.name)),
        }
        // In this version of Kafka's protocol a delayed EndTxn would end the next transaction of the same epoch.
        if result.is_err() || kafka.unanswered {
            identity = kafka.init(true).await;
        }
    }
}

/// Reads committed records, and leaves out the aborted ones itself.
pub async fn reader(load: &Workload) {
    let mut kafka = Kafka::new(load, "Kafka reader");
    let mut positions = [0; PARTITIONS as usize];
    while load.next_turn().await {
        let partition = load.below(PARTITIONS);
        let position = &mut positions[partition as usize];
        let mut request = FetchRequest { isolation_level: 1, ..fetch_request(TOPIC, *position) };
        request.topics[0].partitions[0].index = partition as i32;
        let error = |fetched: &FetchResponse| fetched.topics[0].partitions[0].error;
        match kafka.insist(Route::Leader(partition), &request, error).await {
            Ok(fetched) => {
                let from = *position;
                let entries = committed_entries(&fetched.topics[0].partitions[0], position);
                if !entries.is_empty() {
                    let poll = Poll { reader: kafka.name, partition, committed_only: true, from, entries };
                    load.history.borrow_mut().polls.push(poll);
                    load.succeeded(kafka.name);
                }
            }
            Err(failure) => {
                load.complain(format!("{} at {position} of {partition}: {failure:?}", kafka.name))
            }
        }
    }
}

fn committed_entries(fetched: &FetchedPartition, position: &mut i64) -> Vec<Entry> {
    let (mut unfinished, mut entries) = (fetched.aborted.clone().unwrap_or_default(), Vec::new());
    for batch in Batch::split(fetched.records.0.concat().into()).map(Result::unwrap) {
        batch.verify_checksum().expect("a node served damaged bytes");
        let covers = |aborted: &AbortedTransaction| {
            aborted.producer_id == batch.producer_id() && aborted.first_offset <= batch.last_offset()
        };
        if batch.marker_commits() == Some(false) {
            unfinished.retain(|aborted| !covers(aborted));
        } else if !batch.is_control() && !unfinished.iter().any(covers) {
            entries
                .extend(batch.records(1 << 20).unwrap().iter().map(|record| Entry::decode(&record.unwrap())));
        }
        *position = batch.last_offset() + 1;
    }
    entries
}
