//! Reading a job's stores through any node.
//!
//! Rows come a page at a time from whichever node leads each partition just then, so a scan holds a few pages
//! however large the table is, and goes on through a failover.

mod scan;
mod subscribe;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use logmill_proto::v1::{
    Error, ErrorCode, GetRowRequest, GetRowResponse, Operation, Row, RowFilter, RowKey, StoreDescription,
    TableName, row_key::Form,
};
use logmill_streams::runtime::{KeyCheck, Query, StoreId, StoreKind, StorePlan};

pub(super) use self::{scan::scan, subscribe::subscribe};
use super::{
    control::{PATIENCE, describe_store, find},
    peer::{
        self,
        proto::{PageRequest, PageResponse},
    },
    worker::GLOBAL_ROWS,
};
use crate::{
    cluster::Metadata,
    error::{invalid, unavailable},
    ids::{NodeId, PartitionId, TopicId},
    node::NodeState,
};

/// One store of one job, and how to read it.
struct Table {
    node: Arc<NodeState>,
    name: TableName,
    layout: Layout,
    allow_stale: bool,
}

#[derive(PartialEq)]
struct Layout {
    store: StorePlan,
    description: StoreDescription,
    /// The changelog, or a global table's topic.
    topic: TopicId,
    partitions: u32,
    /// Whether a key may be in another partition than murmur2 says.
    may_stray: bool,
}

impl Layout {
    fn find(metadata: &Metadata, name: &TableName) -> Result<Self, Error> {
        let job = find(metadata, &name.job)?;
        let global = || job.plan.globals.iter().find(|global| global.store.name == name.store);
        let (stage, store, topic) = match (job.plan.store(&name.store), global()) {
            (Some((stage, store)), _) => (Some(stage), store, &stage.changelog),
            (None, Some(global)) => {
                // It follows its topic even while the job has failed.
                job.check_owner_may(metadata, Operation::Read, &global.topic)?;
                (None, &global.store, &global.topic)
            }
            (None, None) => {
                let stores = job
                    .plan
                    .stores()
                    .map(|(_, store)| store)
                    .chain(job.plan.globals.iter().map(|global| &global.store));
                let names: Vec<_> = stores
                    .filter(|store| store.kind != StoreKind::Internal)
                    .map(|store| store.name.as_str())
                    .collect();
                let has = if names.is_empty() {
                    "it has none".to_owned()
                } else {
                    format!("it has {}", names.join(", "))
                };
                let wanted = &name.store[..name.store.floor_char_boundary(200)];
                return Err(Error::new(
                    ErrorCode::UnknownStore,
                    format!("job {} has no store {wanted:?}; {has}", job.name),
                ));
            }
        };
        let topic = metadata.topic(topic)?;
        Ok(Self {
            store: store.clone(),
            description: describe_store(stage, store),
            topic: topic.id,
            partitions: topic.partition_count(),
            may_stray: stage
                .is_none_or(|stage| stage.inputs.iter().any(|input| input.key_check == KeyCheck::Warn)),
        })
    }
}

impl Table {
    async fn open(node: &Arc<NodeState>, name: Option<TableName>, allow_stale: bool) -> Result<Self, Error> {
        let name = name.ok_or_else(|| invalid("the request names no table; give a job and a store"))?;
        let layout = match allow_stale.then(|| Layout::find(&node.metadata(), &name)) {
            Some(Ok(layout)) => layout,
            _ => Layout::find(&*node.sync_metadata().await?, &name)?,
        };
        Ok(Self { node: node.clone(), name, layout, allow_stale })
    }

    fn is_global(&self) -> bool {
        self.layout.store.kind == StoreKind::Global
    }

    fn store_id(&self) -> StoreId {
        if self.is_global() { GLOBAL_ROWS } else { self.layout.store.id }
    }

    fn partition(&self, index: u32) -> PartitionId {
        PartitionId { topic: self.layout.topic, index }
    }

    /// Fails once the store has been deleted, dropped or emptied, or shows a topic that its job may not read.
    fn check_exists(&self) -> Result<(), Error> {
        let now = Layout::find(&self.node.metadata(), &self.name)?;
        if (now.topic, now.store.id) == (self.layout.topic, self.layout.store.id) {
            return Ok(());
        }
        let TableName { job, store } = &self.name;
        Err(Error::new(
            ErrorCode::Refused,
            format!("table {job}/{store} was emptied meanwhile; read it again"),
        ))
    }

    fn key(&self, key: Option<RowKey>) -> Result<Option<Vec<u8>>, Error> {
        let encode = |key: RowKey| match key.form {
            Some(Form::Encoded(bytes)) => Ok(bytes.into()),
            Some(Form::Text(text)) => self.layout.store.key_format.parse(&text).map_err(|error| {
                invalid(format!(
                    "the keys of store {} are {}: {error}",
                    self.name.store, self.layout.store.key_format
                ))
            }),
            None => Err(invalid("a key is neither encoded nor text; set one of the two")),
        };
        key.map(encode).transpose()
    }

    fn query(&self, filter: Option<RowFilter>) -> Result<Query, Error> {
        let (filter, mut query) = (filter.unwrap_or_default(), Query::default());
        (query.key, query.from_key) = (self.key(filter.key)?, self.key(filter.from_key)?);
        (query.before_key, query.from_time, query.before_time) =
            (self.key(filter.before_key)?, filter.from_time, filter.before_time);
        // The start of a key is no valid key, so it is taken as typed.
        query.prefix = match filter.prefix.and_then(|prefix| prefix.form) {
            Some(Form::Text(text)) => Some(self.layout.store.key_format.parse(&text).unwrap_or(text.into())),
            Some(Form::Encoded(bytes)) => Some(bytes.into()),
            None => None,
        };
        Ok(query)
    }

    /// The request for the first page of a query, in any partition.
    fn first_page(&self, query: &Query) -> Result<PageRequest, Error> {
        let range = self.layout.store.range(query).map_err(|error| invalid(error.to_string()))?;
        let is_one_row =
            self.layout.store.kind != StoreKind::Window && query.key.as_ref() == Some(&range.from);
        Ok(PageRequest {
            store: self.store_id().0,
            from: range.from.into(),
            before: range.to.map(Bytes::from),
            exact: is_one_row,
            allow_stale: self.allow_stale,
            ..PageRequest::default()
        })
    }

    /// The partitions that may have rows for a query.
    fn partitions_for(&self, query: &Query) -> Vec<u32> {
        match query.key.as_ref().filter(|_| !self.layout.may_stray) {
            Some(key) => vec![self.layout.store.partition_of(key, self.layout.partitions)],
            None => (0..self.layout.partitions).collect(),
        }
    }

    async fn page(
        &self,
        index: u32,
        request: &PageRequest,
        patience: Duration,
    ) -> Result<PageResponse, Error> {
        let partition = self.partition(index);
        let attempt = || async move {
            self.check_exists()?;
            let mut failure = unavailable(format!(
                "no node with {} is up; retry",
                self.node.metadata().describe(partition)
            ));
            for at in self.nodes_for(partition)? {
                match peer::page(&self.node, at, partition, request.clone()).await {
                    Ok(page) => return Ok(page),
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        };
        peer::persist_for(&self.node, patience, attempt).await
    }

    /// Whom to ask, in order.
    fn nodes_for(&self, partition: PartitionId) -> Result<Vec<NodeId>, Error> {
        let node = &self.node;
        if self.is_global() {
            return Ok(vec![node.id]);
        }
        if !self.allow_stale {
            return Ok(vec![node.known_leader(partition)?]);
        }
        let metadata = node.metadata();
        let replicas = metadata.placement(partition).into_iter().flat_map(|placement| placement.nodes());
        let mut nodes: Vec<_> = replicas.filter(|other| node.presence.is_alive(*other)).collect();
        nodes.sort_by_key(|other| *other != node.id);
        Ok(nodes)
    }

    /// The row for a stored key and value, or for a deletion, if the query wants it.
    fn row(&self, query: &Query, key: &Bytes, value: Option<&Bytes>) -> Result<Option<Row>, Error> {
        let row = self.layout.store.row(key, value.map(|value| &**value));
        let row = row.map_err(|error| Error::new(ErrorCode::Refused, error.to_string()))?;
        Ok(query.matches(&row).then(|| Row {
            key: if *row.key == **key { key.clone() } else { row.key.into_owned().into() },
            value: row.value.zip(value).map(|(part, whole)| whole.slice_ref(part)),
            window_start: row.window.map(|window| window.start),
            window_end: row.window.map(|window| window.end),
        }))
    }
}

pub(super) async fn get(node: &Arc<NodeState>, request: GetRowRequest) -> Result<GetRowResponse, Error> {
    let table = &Table::open(node, request.table, request.allow_stale).await?;
    let key = table
        .key(request.key)?
        .ok_or_else(|| invalid("the request has no key; give one, or scan the table"))?;
    let home = table.layout.store.partition_of(&key, table.layout.partitions);
    let mut query = Query::default();
    query.key = Some(key);
    let (query, latest) = (&query, &PageRequest { reverse: true, ..table.first_page(&query)? });
    let look_in = |partition| async move {
        let Some(stored) = table.page(partition, latest, PATIENCE).await?.rows.pop() else { return Ok(None) };
        Ok::<_, Error>(table.row(query, &stored.key, Some(&stored.value))?.filter(|row| row.value.is_some()))
    };
    let mut row = look_in(home).await?;
    if row.is_none() {
        let others: Vec<_> = table.partitions_for(query).into_iter().filter(|other| *other != home).collect();
        row = try_join_all(others.into_iter().map(look_in)).await?.into_iter().flatten().next();
    }
    Ok(GetRowResponse { store: Some(table.layout.description.clone()), row })
}
