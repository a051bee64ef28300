//! Feeding a query: a stream from its topic, a derived table from its job's store, any other from its snapshot.

use futures_util::StreamExt;
use logmill_client::{Consumer, Headers, RecordRef, Row};
use logmill_proto::v1::{self, Error, ErrorCode, WaitJobRequest, row_key::Form};
use logmill_sql::{Kind, Query, Relation, ResultRow, RowError};

use super::{PATIENCE, Result, Session, compute, invalid, passed_on, snapshot::Snapshot};

/// How far a query reads ahead.
const READ_AHEAD_BYTES: usize = 4 << 20;

pub(super) fn bad_record(error: &RowError, topic: &str, partition: u32, offset: i64) -> Error {
    invalid(format_args!("topic {topic}, partition {partition}, offset {offset}: {error}"))
}

impl Session {
    pub(super) async fn query(&self, mut query: Query) -> Result {
        self.send_heading(query.columns(), query.follows()).await?;
        loop {
            match query.source().cloned() {
                None => {}
                Some(stream) if stream.kind() == Kind::Stream => {
                    self.catch_up(&stream).await?;
                    let consumer = self.consumer(&stream, query.follows()).await?;
                    query = self.read_topic(query, consumer).await?;
                }
                Some(table) if table.is_derived() => {
                    self.catch_up(&table).await?;
                    query = self.read_store(query, &table).await?;
                }
                Some(table) => query = self.read_table_topic(query, &table).await?,
            }
            let end = move || {
                let mut rows = Vec::new();
                query.end_source(&mut rows).map(|more| (query, rows, more)).map_err(invalid)
            };
            let (rows, more);
            (query, rows, more) = compute(end).await?;
            self.send_rows(rows).await?;
            if !more {
                return Ok(());
            }
        }
    }

    /// Lets a script see its own changes. A paused job, or one far behind, is read as it is.
    async fn catch_up(&self, relation: &Relation) -> Result {
        if !self.has_written || !relation.is_derived() {
            return Ok(());
        }
        let mut retries = super::Retries::new();
        let wait = async {
            while let Err(error) =
                self.broker.wait_job(WaitJobRequest { name: relation.name().to_owned() }).await
            {
                retries.pause(error).await?;
            }
            Result::Ok(())
        };
        match tokio::time::timeout(PATIENCE, wait).await {
            Ok(Err(error)) if error.code() == ErrorCode::JobFailed => Err(error),
            _ => Ok(()),
        }
    }

    async fn consumer(&self, relation: &Relation, follows: bool) -> Result<Consumer> {
        let builder = self.client().await?.consumer().buffer_bytes(READ_AHEAD_BYTES);
        let mut consumer = if follows { builder } else { builder.stop_at_end() }.build_raw();
        consumer.assign_topic(relation.topic()).await.map_err(passed_on)?;
        Ok(consumer)
    }

    /// Has `push` feed the query, and sends the rows that come of it, also those before an error.
    async fn feed(
        &self,
        mut query: Query,
        push: impl FnOnce(&mut Query, &mut Vec<ResultRow>) -> Result + Send + 'static,
    ) -> Result<Query> {
        let (pushed, query, rows) = compute(move || {
            let mut rows = Vec::new();
            Ok((push(&mut query, &mut rows), query, rows))
        })
        .await?;
        self.send_rows(rows).await?;
        pushed.map(|()| query)
    }

    async fn read_topic(&self, mut query: Query, mut consumer: Consumer) -> Result<Query> {
        while !query.is_done()
            && let Some(batch) = consumer.next_batch().await.map_err(passed_on)?
        {
            let push = move |query: &mut Query, rows: &mut _| {
                batch.iter().try_for_each(|record| {
                    let record = record.map_err(passed_on)?;
                    let pushed = query.push(&record, batch.partition(), rows);
                    pushed
                        .map_err(|error| bad_record(&error, batch.topic(), batch.partition(), record.offset))
                })
            };
            query = self.feed(query, push).await?;
        }
        Ok(query)
    }

    async fn read_store(&self, mut query: Query, relation: &Relation) -> Result<Query> {
        let table =
            Some(v1::TableName { job: relation.name().to_owned(), store: relation.name().to_owned() });
        let key = query.key().map(|key| v1::RowKey { form: Some(Form::Encoded(key.to_vec().into())) });
        let (filter, mut retries) =
            (Some(v1::RowFilter { key, ..Default::default() }), super::Retries::new());
        let mut batches = loop {
            let (table, filter) = (table.clone(), filter.clone());
            let opened = if query.follows() {
                self.broker
                    .subscribe_rows(v1::SubscribeRowsRequest { table, filter })
                    .await
                    .map(StreamExt::boxed)
            } else {
                let request = v1::ScanRowsRequest { table, filter, ..Default::default() };
                self.broker.scan_rows(request).await.map(StreamExt::boxed)
            };
            match opened {
                Ok(batches) => break batches,
                Err(error) => retries.pause(error).await?,
            }
        };
        while !query.is_done()
            && let Some(batch) = batches.next().await.transpose()?
        {
            let push = move |query: &mut Query, out: &mut Vec<ResultRow>| {
                batch.rows.iter().try_for_each(|row| push_stored(query, row, out))
            };
            query = self.feed(query, push).await?;
        }
        Ok(query)
    }

    async fn read_table_topic(&self, mut query: Query, table: &Relation) -> Result<Query> {
        let (mut snapshot, mut ends) = (Snapshot::new(logmill_sql::MAX_QUERY_BYTES), None);
        while !query.is_done() && snapshot.begin_pass() {
            let mut consumer = self.consumer(table, false).await?;
            while let Some(batch) = consumer.next_batch().await.map_err(passed_on)? {
                for record in batch.iter() {
                    let record = record.map_err(passed_on)?;
                    let key = record.key.map(|key| query.identity(key)).transpose();
                    let key = key.map_err(|error| {
                        bad_record(&error, table.topic(), batch.partition(), record.offset)
                    })?;
                    key.into_iter().for_each(|key| snapshot.add(key, &record, batch.partition()));
                }
            }
            ends.get_or_insert(consumer.positions());
            let mut latest = snapshot.end_pass();
            while latest.len() > 0 && !query.is_done() {
                let (some, topic): (Vec<_>, _) =
                    (latest.by_ref().take(1000).collect(), table.topic().to_owned());
                let push = move |query: &mut Query, rows: &mut _| {
                    some.iter().try_for_each(|kept| {
                        let pushed = query.push(&kept.record(), kept.partition, rows);
                        pushed
                            .map_err(|error| bad_record(&error, &topic, kept.partition, kept.record().offset))
                    })
                };
                query = self.feed(query, push).await?;
            }
        }
        let Some(ends) = ends.filter(|_| query.follows()) else { return Ok(query) };
        let mut consumer = self.consumer(table, true).await?;
        for (partition, offset) in &ends {
            consumer.seek(partition, logmill_client::Position::Offset(*offset)).await.map_err(passed_on)?;
        }
        self.read_topic(query, consumer).await
    }
}

fn push_stored(query: &mut Query, row: &Row, out: &mut Vec<ResultRow>) -> Result {
    let record = RecordRef {
        offset: 0,
        timestamp: 0,
        key: Some(&row.key),
        value: row.value.as_deref(),
        headers: Headers::NONE,
    };
    let pushed = query.push(&record, 0, out);
    pushed.map_err(|error| {
        invalid(format_args!("the row with key {:.80?}: {error}", String::from_utf8_lossy(&row.key)))
    })
}
