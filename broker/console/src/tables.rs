//! The stores of jobs: one key, or the rows that meet some conditions.

use axum::{
    extract::{Path, Query},
    http::{StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream, stream::BoxStream};
use logmill_proto::v1::{
    self, ErrorCode, GetRowRequest, Row, RowBatch, RowFilter, ScanRowsRequest, StoreDescription,
    SubscribeRowsRequest, TableName,
};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    caller::Caller,
    failure::{Failure, Result},
    instant, keys,
    lines::Lines,
    shown,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lookup {
    #[serde(default)]
    allow_stale: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Scan {
    // The values of these four are read as bytes, by `keys`.
    key: Option<IgnoredAny>,
    prefix: Option<IgnoredAny>,
    from_key: Option<IgnoredAny>,
    before_key: Option<IgnoredAny>,
    from_time: Option<String>,
    before_time: Option<String>,
    limit: Option<std::num::NonZeroU64>,
    allow_stale: bool,
    follow: bool,
}

pub(crate) async fn lookup(
    caller: Caller,
    uri: Uri,
    Query(Lookup { allow_stale }): Query<Lookup>,
) -> Result<Response> {
    let (table, key) = keys::in_path(&uri);
    let request =
        GetRowRequest { table: Some(table.clone()), key: Some(keys::typed(key.clone())), allow_stale };
    let found = caller.broker.get_row(request).await?;
    let row = found.row.ok_or_else(|| {
        let message = format!("{}/{} has no key {:?}", table.job, table.store, String::from_utf8_lossy(&key));
        Failure::new(StatusCode::NOT_FOUND, "unknown_key", message)
    })?;
    let body = line(&found.store.unwrap_or_default(), &row)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub(crate) async fn scan(
    caller: Caller,
    uri: Uri,
    Path((job, store)): Path<(String, String)>,
    Query(scan): Query<Scan>,
) -> Result<Response> {
    let time = |name, text: Option<String>| text.map(|text| instant::parse(name, &text)).transpose();
    let key = |name, given: Option<IgnoredAny>| given.and(keys::in_query(&uri, name)).map(keys::typed);
    let filter = Some(RowFilter {
        key: key("key", scan.key),
        prefix: key("prefix", scan.prefix),
        from_key: key("from_key", scan.from_key),
        before_key: key("before_key", scan.before_key),
        from_time: time("from_time", scan.from_time)?,
        before_time: time("before_time", scan.before_time)?,
    });
    let (table, limit) = (Some(TableName { job, store }), scan.limit.map_or(u64::MAX, u64::from));
    let (lines, broker) = (Lines::reserve(&caller)?, caller.broker.clone());
    let mut batches = match (scan.follow, scan.allow_stale) {
        (true, true) => return Err(Failure::invalid("only leaders can be followed; leave out allow_stale")),
        (true, false) => broker.subscribe_rows(SubscribeRowsRequest { table, filter }).await?.boxed(),
        (false, allow_stale) => {
            broker.scan_rows(ScanRowsRequest { table, filter, limit, allow_stale }).await?.boxed()
        }
    };
    // Waiting for the first message gives an early failure a status of its own.
    let mut first = batches.next().await.ok_or_else(cut_short)??;
    let store = first.store.take().unwrap_or_default();
    let batches = stream::iter([Ok(first)]).chain(batches).boxed();
    let rows = Rows { store, batches, left: limit, follows: scan.follow };
    Ok(lines.send(stream::unfold(rows, |mut rows| async move { Some((rows.next().await?, rows)) })))
}

struct Rows {
    store: StoreDescription,
    batches: BoxStream<'static, std::result::Result<RowBatch, v1::Error>>,
    left: u64,
    follows: bool,
}

impl Rows {
    async fn next(&mut self) -> Option<Result<Vec<u8>>> {
        if self.left == 0 {
            return None;
        }
        let rows = match self.batches.next().await {
            Some(Ok(batch)) => batch.rows,
            Some(Err(error)) => return Some(Err(error.into())),
            None => return self.follows.then(|| Err(cut_short())),
        };
        let wanted = &rows[..self.left.min(rows.len() as u64) as usize];
        self.left -= wanted.len() as u64;
        let lines: Result<String> = wanted.iter().map(|row| line(&self.store, row)).collect();
        Some(lines.map(String::into_bytes))
    }
}

fn cut_short() -> Failure {
    Failure::of(ErrorCode::Unavailable, "the node is stopping; read the table again through another")
}

fn line(store: &StoreDescription, row: &Row) -> Result<String> {
    let unreadable =
        |cause| Failure::of(ErrorCode::Internal, format!("a row is not in its store's format: {cause}"));
    let key = shown::stored(&store.key_format, Some(&row.key)).map_err(unreadable)?;
    let value = shown::stored(&store.value_format, row.value.as_deref()).map_err(unreadable)?;
    let window = row.window_start.zip(row.window_end);
    let window = window.map(|(start, end)| format!(",\"window_start\":{start},\"window_end\":{end}"));
    Ok(format!("{{\"key\":{key}{},\"value\":{value}}}\n", window.unwrap_or_default()))
}
