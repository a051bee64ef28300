//! What the group coordinator and the transaction coordinator share.
//!
//! Each keeps its state in a compacted internal topic, which is created on first use. A name hashes to one of
//! its partitions, and that partition's leader runs a [`Machine`] for it, in a [`Shard`]. Any node takes a
//! call, and passes it on to that leader if need be.

mod host;
mod machine;
mod service;
mod shard;

use std::sync::Arc;

use logmill_proto::v1::{Error, groups_server::GroupsServer, transactions_server::TransactionsServer};
use tonic::service::Routes;

use self::host::Shards;
#[cfg(test)]
pub(crate) use self::machine::Rig;
pub(crate) use self::{
    host::{Host, Route},
    machine::{DAY, FormatError, MINUTE, Machine, Millis, Output, check_name, decode_value},
    service::{client, service},
    shard::{Shard, moved_during_call},
};
use crate::{
    cluster::Metadata,
    error::invalid,
    groups::{Groups, Parked},
    ids::PartitionId,
    node::NodeState,
    peer::proto::coordination_server::CoordinationServer,
    transactions::Transactions,
};

/// The partitions, offsets or members in one call. Each may need an answer of its own.
const MAX_ITEMS: usize = 100_000;
/// No valid call is larger.
const MAX_REQUEST_BYTES: usize = 9 << 20;

/// What a node holds for both coordinators.
#[derive(Default)]
pub(crate) struct Coordinated {
    groups: Shards<Groups>,
    transactions: Shards<Transactions>,
    pub parked: Parked,
}

/// A handle for calling both coordinators. The calls are in `groups` and `transactions`.
#[derive(Clone)]
pub(crate) struct Coordinators {
    pub node: Arc<NodeState>,
    /// False for calls from other nodes, so that two nodes that disagree cannot pass a call back and forth.
    pub forwards: bool,
}

pub(crate) fn start(node: &Arc<NodeState>) {
    let of_groups = Coordinators::new(node);
    node.spawn(async move {
        let parked = &of_groups.node.coordinated.parked;
        of_groups.groups().run(|_, (ticket, answer)| parked.answer(ticket, answer)).await;
    });
    let of_transactions = Coordinators::new(node);
    node.spawn(async move {
        of_transactions.transactions().run(|shard, ending| of_transactions.start_ending(shard, ending)).await;
    });
}

/// Adds the coordinators' services to the listener for clients, or to the one for peers.
pub(crate) fn add_routes(routes: Routes, node: &Arc<NodeState>, for_peers: bool) -> Routes {
    let service = Coordinators { node: node.clone(), forwards: !for_peers };
    let routes = routes
        .add_service(GroupsServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(TransactionsServer::new(service.clone()));
    if for_peers { routes.add_service(CoordinationServer::new(service)) } else { routes }
}

impl Coordinators {
    pub fn new(node: &Arc<NodeState>) -> Self {
        Self { node: node.clone(), forwards: true }
    }

    pub fn groups(&self) -> Host<'_, Groups> {
        Host { node: &self.node, topic: "__groups", shards: &self.node.coordinated.groups }
    }

    pub fn transactions(&self) -> Host<'_, Transactions> {
        Host { node: &self.node, topic: "__transactions", shards: &self.node.coordinated.transactions }
    }

    /// The id of each item's partition. Before one is called unknown, this node catches up with the controller.
    pub async fn resolve<T>(
        &self,
        items: &[T],
        place: fn(&T) -> (&str, u32),
    ) -> Result<Vec<Result<PartitionId, Error>>, Error> {
        let find = |metadata: &Metadata| -> Vec<_> {
            items.iter().map(place).map(|(topic, index)| metadata.topic(topic)?.partition(index)).collect()
        };
        let found = find(&self.node.metadata());
        if found.iter().all(Result::is_ok) { Ok(found) } else { Ok(find(&*self.node.sync_metadata().await?)) }
    }
}

pub(crate) fn check_count(items: usize) -> Result<(), Error> {
    if items <= MAX_ITEMS {
        return Ok(());
    }
    Err(invalid(format!("the call has {items} items; send at most {MAX_ITEMS} at a time")))
}
