//! The calls of the transaction coordinator: each is made on the local machine, or passed on to the node that has it.

use std::time::Duration;

use logmill_proto::v1::{transactions_client::TransactionsClient, *};

use super::{
    machine::Transactions,
    records::{Place, Producer},
};
use crate::{
    Broker,
    access::Resource,
    coordinator::{Coordinators, Millis, Route, Shard, check_count, check_name, client, service},
    error::invalid,
    ids::{NodeId, TopicId},
    node::random_id,
};

/// How long a call waits for the previous transaction's markers before it tells the client to retry.
const ENDING_PATIENCE: Duration = Duration::from_secs(2);

service!(transactions_server::Transactions {
    /// Takes over a transactional id, fencing its former producer.
    fn init_transactions(InitTransactionsRequest) -> TransactionalProducer;
    /// Adds partitions and groups to a transaction, opening one if there is none.
    fn add_to_transaction(AddToTransactionRequest) -> AddToTransactionResponse;
    /// Commits or aborts a transaction.
    fn end_transaction(EndTransactionRequest) -> TransactionalProducer;
    /// Lists transactional ids.
    fn list_transactions(ListTransactionsRequest) -> ListTransactionsResponse;
    /// Describes a transactional id and its transaction.
    fn describe_transaction(DescribeTransactionRequest) -> TransactionDescription;
});

impl Broker {
    /// The node that coordinates a transactional id. Calls made on any other are passed on to it.
    pub async fn transaction_coordinator(&self, transactional_id: &str) -> Result<NodeId, Error> {
        self.authorize(Operation::Describe, Resource::TransactionalId(transactional_id)).await?;
        Coordinators::new(&self.node).transactions().locate(transactional_id).await
    }
}

impl Coordinators {
    pub(super) async fn transaction(&self, name: &str) -> Result<Route<Transactions>, Error> {
        check_name("transactional id", name)?;
        self.transactions().route(name, self.forwards).await
    }

    async fn init_transactions(
        &self,
        request: InitTransactionsRequest,
    ) -> Result<TransactionalProducer, Error> {
        let shard = match self.transaction(&request.transactional_id).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => {
                return remote.call(client!(TransactionsClient::init_transactions(request))).await;
            }
        };
        let (name, current) = (&request.transactional_id, request.current.as_ref().map(Producer::from));
        let spare_id = random_id() as i64;
        let init =
            |machine: &mut Transactions, now| machine.init(now, name, request.timeout_ms, current, spare_id);
        Ok(after_markers(&shard, name, init).await?.named(name))
    }

    async fn add_to_transaction(
        &self,
        request: AddToTransactionRequest,
    ) -> Result<AddToTransactionResponse, Error> {
        let (name, producer) = caller(&request.producer)?;
        check_count(request.partitions.len() + request.groups.len())?;
        request.groups.iter().try_for_each(|group| check_name("group's name", group))?;
        let shard = match self.transaction(&name).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => {
                return remote.call(client!(TransactionsClient::add_to_transaction(request))).await;
            }
        };
        let found = self.resolve(&request.partitions, |asked| (&asked.topic, asked.partition)).await?;
        let metadata = self.node.metadata();
        let mut places = Vec::new();
        for partition in found {
            let partition = partition?;
            // Its markers would be records in a log that only Logmill may write.
            if let Some(topic) = metadata.topic_by_id(partition.topic).filter(|topic| topic.is_internal()) {
                let message = format!("topic {:?} is internal; write to another", topic.name);
                return Err(Error::new(ErrorCode::Refused, message));
            }
            places.push(Place { topic_id: partition.topic.0, partition: partition.index });
        }
        after_markers(&shard, &name, |machine, now| {
            machine.add(now, &name, producer, &places, &request.groups)
        })
        .await?;
        Ok(AddToTransactionResponse {})
    }

    async fn end_transaction(&self, request: EndTransactionRequest) -> Result<TransactionalProducer, Error> {
        let (name, producer) = caller(&request.producer)?;
        let shard = match self.transaction(&name).await? {
            Route::Local(shard) => shard,
            Route::Remote(remote) => {
                return remote.call(client!(TransactionsClient::end_transaction(request))).await;
            }
        };
        let spare_id = request.new_epoch.then(|| random_id() as i64);
        let next = shard.call(|machine, now| machine.end(now, &name, producer, request.commit, spare_id));
        Ok(next.await?.named(&name))
    }

    async fn list_transactions(
        &self,
        request: ListTransactionsRequest,
    ) -> Result<ListTransactionsResponse, Error> {
        let mut transactions = Vec::new();
        for (index, route) in self.transactions().routes(request.shard, self.forwards).await? {
            match route {
                Route::Local(shard) => {
                    transactions.extend(shard.call(|machine, _| Ok(machine.list())).await?)
                }
                Route::Remote(_) if request.local_only => {}
                Route::Remote(remote) => {
                    let request = ListTransactionsRequest { shard: Some(index), ..request };
                    let listed = remote.call(client!(TransactionsClient::list_transactions(request))).await?;
                    transactions.extend(listed.transactions);
                }
            }
        }
        transactions.sort_by_cached_key(|found| {
            found.producer.as_ref().map(|holder| holder.transactional_id.clone())
        });
        Ok(ListTransactionsResponse { transactions })
    }

    async fn describe_transaction(
        &self,
        request: DescribeTransactionRequest,
    ) -> Result<TransactionDescription, Error> {
        let (description, places) = match self.transaction(&request.transactional_id).await? {
            Route::Local(shard) => {
                shard.call(|machine, _| machine.describe(&request.transactional_id)).await?
            }
            Route::Remote(remote) => {
                return remote.call(client!(TransactionsClient::describe_transaction(request))).await;
            }
        };
        let metadata = self.node.metadata();
        let named = |place: Place| {
            let topic = metadata.topic_by_id(TopicId(place.topic_id))?.name.clone();
            Some(TopicPartition { topic, partition: place.partition })
        };
        Ok(TransactionDescription {
            partitions: places.into_iter().filter_map(named).collect(),
            ..description
        })
    }
}

fn caller(producer: &Option<TransactionalProducer>) -> Result<(String, Producer), Error> {
    let producer = producer
        .as_ref()
        .ok_or_else(|| invalid("the call names no producer; call InitTransactions first"))?;
    Ok((producer.transactional_id.clone(), producer.into()))
}

/// Makes a call that needs the previous transaction complete. Markers are quick, and a client
/// that was refused would pause for longer than they take.
async fn after_markers<R>(
    shard: &Shard<Transactions>,
    name: &str,
    step: impl Fn(&mut Transactions, Millis) -> Result<R, Error>,
) -> Result<R, Error> {
    shard.wait_until(ENDING_PATIENCE, |machine| !machine.is_ending(name)).await;
    match shard.call(&step).await {
        Err(error) if error.code() == ErrorCode::ConcurrentTransactions => {
            shard.wait_until(ENDING_PATIENCE, |machine| !machine.is_ending(name)).await;
            shard.call(&step).await
        }
        result => result,
    }
}
