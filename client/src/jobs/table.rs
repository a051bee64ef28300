//! Lookups, scans and subscriptions on the stores of jobs.

use std::fmt;

use bytes::Bytes;
use logmill_proto::v1::{
    GetRowRequest, Row, RowBatch, RowFilter, RowKey, ScanRowsRequest, StoreDescription, SubscribeRowsRequest,
    TableName, row_key::Form, tables_client::TablesClient,
};
use logmill_record::Serde;
use tonic::{Response, Status, Streaming};

use crate::client::stub;
use crate::{Client, Error, Result, client::rpc};

/// A key, or the start of one. A `&str` converts as [`Key::text`].
#[derive(Clone, Debug)]
pub struct Key(RowKey);

impl Key {
    /// As a person writes it, such as `42` for an `i64`. The node encodes it in the store's format.
    pub fn text(text: impl Into<String>) -> Self {
        Self(RowKey { form: Some(Form::Text(text.into())) })
    }

    /// As the store's format encodes it.
    pub fn encoded(bytes: impl Into<Bytes>) -> Self {
        Self(RowKey { form: Some(Form::Encoded(bytes.into())) })
    }

    /// A key of the store's own type.
    pub fn of(key: &impl Serde) -> Result<Self> {
        Ok(Self::encoded(key.to_bytes()?.unwrap_or_default()))
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

/// Which rows are wanted: those that meet every condition. Keys compare as bytes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query(RowFilter);

impl Query {
    /// Every row.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only this key. In a windowed store it has a row for each window.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.0.key = Some(key.into().0);
        self
    }

    /// Keys that start so.
    pub fn prefix(mut self, prefix: impl Into<Key>) -> Self {
        self.0.prefix = Some(prefix.into().0);
        self
    }

    /// Keys from this one on.
    pub fn from_key(mut self, key: impl Into<Key>) -> Self {
        self.0.from_key = Some(key.into().0);
        self
    }

    /// Keys before this one.
    pub fn before_key(mut self, key: impl Into<Key>) -> Self {
        self.0.before_key = Some(key.into().0);
        self
    }

    /// Windows that start at this time or later, in milliseconds since the Unix epoch.
    pub fn from_time(mut self, time: i64) -> Self {
        self.0.from_time = Some(time);
        self
    }

    /// Windows that start before this time.
    pub fn before_time(mut self, time: i64) -> Self {
        self.0.before_time = Some(time);
        self
    }
}

/// What [`Table::lookup`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lookup {
    /// The store, with the formats of its keys and values.
    pub store: StoreDescription,
    /// The key's row. In a windowed store, that of its latest window.
    pub row: Option<Row>,
}

/// One store of one job, from [`Client::table`]. Only committed state is ever seen.
#[derive(Clone, Debug)]
pub struct Table {
    client: Client,
    name: TableName,
    allow_stale: bool,
}

impl Client {
    /// Reads a job's store.
    pub fn table(&self, job: impl Into<String>, store: impl Into<String>) -> Table {
        Table {
            client: self.clone(),
            name: TableName { job: job.into(), store: store.into() },
            allow_stale: false,
        }
    }
}

impl Table {
    /// Lets standbys answer lookups and scans, which works without a majority but may miss the latest commits.
    #[must_use]
    pub fn allow_stale(self) -> Self {
        Self { allow_stale: true, ..self }
    }

    /// A key's value.
    pub async fn get<K: Serde, V: Serde>(&self, key: &K) -> Result<Option<V>> {
        let row = self.lookup(Key::of(key)?).await?.row;
        Ok(row.map(|row| V::decode(row.value.as_deref())).transpose()?)
    }

    /// A key's row, undecoded.
    pub async fn lookup(&self, key: impl Into<Key>) -> Result<Lookup> {
        let (table, key) = (Some(self.name.clone()), Some(key.into().0));
        let request = GetRowRequest { table, key, allow_stale: self.allow_stale };
        let response = self.client.call(rpc!(TablesClient::get_row, request)).await?;
        Ok(Lookup { store: response.store.unwrap_or_default(), row: response.row })
    }

    /// The rows in the order of their keys' bytes, and then of their windows.
    ///
    /// Each row is at least as new as the call, but they are not all from one instant.
    pub async fn scan(&self, query: Query) -> Result<Rows> {
        self.scan_at_most(query, u64::MAX).await
    }

    /// Like [`scan`](Self::scan), for the first `limit` rows. 0 means no limit.
    pub async fn scan_at_most(&self, query: Query, limit: u64) -> Result<Rows> {
        let (table, filter) = (Some(self.name.clone()), Some(query.0));
        let request = &ScanRowsRequest { table, filter, limit, allow_stale: self.allow_stale };
        let call = |channel| async move {
            Rows::open(stub!(TablesClient, channel).scan_rows(request.clone()).await?).await
        };
        self.client.call(call).await
    }

    /// The rows as they are, and then every change. A deletion is a row without a value.
    ///
    /// It fails if the node that serves it stops; subscribe again then.
    pub async fn subscribe(&self, query: Query) -> Result<Rows> {
        let request = &SubscribeRowsRequest { table: Some(self.name.clone()), filter: Some(query.0) };
        let call = |channel| async move {
            Rows::open(stub!(TablesClient, channel).subscribe_rows(request.clone()).await?).await
        };
        self.client.call(call).await
    }
}

/// The rows of a scan or subscription, as they arrive.
pub struct Rows {
    stream: Streaming<RowBatch>,
    store: StoreDescription,
    batch: std::vec::IntoIter<Row>,
    snapshot_done: bool,
    /// The batch in hand is the snapshot's last, or a later one.
    snapshot_ends: bool,
}

impl Rows {
    /// Waits for the first message, so that a failure up to there is retried.
    async fn open(response: Response<Streaming<RowBatch>>) -> Result<Response<Self>, Status> {
        let mut stream = response.into_inner();
        let RowBatch { store, rows, snapshot_done } = stream.message().await?.unwrap_or_default();
        let (store, batch) = (store.unwrap_or_default(), rows.into_iter());
        Ok(Response::new(Self { stream, store, batch, snapshot_done: false, snapshot_ends: snapshot_done }))
    }

    /// The store, with the formats of its keys and values.
    pub fn store(&self) -> &StoreDescription {
        &self.store
    }

    /// The next row, or `None` at the end of a scan. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            if let Some(row) = self.batch.next() {
                return Ok(Some(row));
            }
            if !self.refill().await? {
                return Ok(None);
            }
        }
    }

    /// Every row that is left of a scan, or of a subscription's snapshot.
    pub async fn snapshot(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        while !self.snapshot_done {
            rows.extend(&mut self.batch);
            self.snapshot_done = self.snapshot_ends || !self.refill().await?;
        }
        Ok(rows)
    }

    /// Whether the row last returned is a change, rather than part of the snapshot.
    pub fn is_past_snapshot(&self) -> bool {
        self.snapshot_done
    }

    /// How many rows [`next`](Self::next) can return without waiting.
    pub fn buffered(&self) -> usize {
        self.batch.len()
    }

    async fn refill(&mut self) -> Result<bool> {
        self.snapshot_done = self.snapshot_ends;
        let cut_short =
            |status| Error::from_status(status).uncertain(false).context("the rows were cut short");
        let Some(batch) = self.stream.message().await.map_err(cut_short)? else { return Ok(false) };
        self.batch = batch.rows.into_iter();
        self.snapshot_ends |= batch.snapshot_done;
        Ok(true)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("store", &self.store).finish_non_exhaustive()
    }
}
