//! SQL on a node: `logmill_sql` says what each statement means, and this carries it out.
//!
//! The catalog and the jobs' stores are reached through the node's [`Broker`]. Topics are read and written through
//! a client of the cluster, since they may be on any node. Both act for the script's caller.

mod define;
mod jobs;
mod query;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream, stream::BoxStream};
use logmill_broker::{Broker, SqlEngine};
use logmill_client::{Client, RawRecord};
use logmill_proto::v1::{self, Error, ErrorCode, execute_sql_response::Event};
use logmill_sql::{Action, Column, Kind, NewRecord, Relation, ResultRow, Statement};
use logmill_streams::runtime::{JobCode, PlanError};
use tokio::sync::{OnceCell, Semaphore, mpsc};

use self::define::Retries;
use crate::output::counted;

type Result<T = ()> = std::result::Result<T, Error>;

/// How many scripts run on a node at once.
const MAX_SCRIPTS: usize = 64;
/// About how large a message of rows is.
const MESSAGE_BYTES: usize = 256 << 10;
/// How long a statement retries through elections, and waits for a job to see the script's own changes.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Engine {
    running: Arc<Semaphore>,
}

impl Default for Engine {
    fn default() -> Self {
        Self { running: Arc::new(Semaphore::new(MAX_SCRIPTS)) }
    }
}

impl SqlEngine for Engine {
    fn compile(&self, definition: &str) -> std::result::Result<Arc<dyn JobCode>, PlanError> {
        Ok(Arc::new(logmill_sql::compile(definition).map_err(|error| PlanError::Invalid(error.to_string()))?))
    }

    fn execute(&self, broker: Broker, script: String) -> BoxStream<'static, Result<v1::ExecuteSqlResponse>> {
        let Ok(permit) = self.running.clone().try_acquire_owned() else {
            let message =
                format!("this node runs {MAX_SCRIPTS} SQL scripts already; end one, or use another node");
            return stream::iter([Err(Error::new(ErrorCode::Overloaded, message))]).boxed();
        };
        let (events, mut received) = mpsc::channel(2);
        let mut session = Session {
            broker: broker.clone(),
            client: OnceCell::new(),
            events: events.clone(),
            has_written: false,
        };
        broker.spawn(async move {
            tokio::select! {
                () = events.closed() => {}
                ended = Box::pin(session.run(script)) => {
                    let finished = ended.map(|()| v1::ExecuteSqlResponse { event: Some(Event::Finished(true)) });
                    drop(events.send(finished).await);
                }
            }
            drop(permit);
        });
        stream::poll_fn(move |context| received.poll_recv(context)).boxed()
    }

    fn submit(
        &self,
        broker: Broker,
        script: String,
        request: v1::SubmitJobRequest,
    ) -> BoxFuture<'static, Result<v1::JobSummary>> {
        jobs::submit(broker, script, request).boxed()
    }

    fn update(
        &self,
        broker: Broker,
        script: String,
        request: v1::UpdateJobRequest,
    ) -> BoxFuture<'static, Result<v1::UpdateJobResponse>> {
        jobs::update(broker, script, request).boxed()
    }
}

/// A client of the node's own cluster, with the rights of the handle's caller and no more.
pub(crate) async fn client_of(broker: &Broker) -> Result<Client> {
    let mut nodes = broker.metadata(&v1::GetMetadataRequest::default()).await?.nodes;
    nodes.retain(|node| !node.address.is_empty());
    nodes.sort_by_key(|node| node.id != broker.node_id().0);
    let addresses: Vec<_> = nodes.into_iter().map(|node| node.address).collect();
    let (builder, caller) = (Client::builder(addresses.join(",")), broker.clone());
    let builder = builder.tls_config(broker.client_tls()).token_source(move || caller.token());
    builder.timeout(PATIENCE).name("node").build().map_err(passed_on)
}

fn invalid(error: impl ToString) -> Error {
    Error::new(ErrorCode::InvalidArgument, error.to_string())
}

fn passed_on(error: logmill_client::Error) -> Error {
    let code = if error.may_have_happened() {
        ErrorCode::OutcomeUnknown
    } else {
        error.code().unwrap_or(ErrorCode::Unavailable)
    };
    Error::new(code, error.to_string())
}

/// Parsing, binding and evaluating take as long as a statement makes them, so they stay off the async threads.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| Error::new(ErrorCode::Internal, format!("the statement was cut short: {error}")))?
}

async fn parse(script: String) -> Result<Vec<Arc<Statement>>> {
    compute(move || Ok(logmill_sql::parse(&script).map_err(invalid)?.into_iter().map(Arc::new).collect()))
        .await
}

/// One run of one script.
struct Session {
    broker: Broker,
    client: OnceCell<Client>,
    events: mpsc::Sender<Result<v1::ExecuteSqlResponse>>,
    /// Whether an earlier statement inserted rows or started a job.
    has_written: bool,
}

impl Session {
    async fn run(&mut self, script: String) -> Result {
        let statements = parse(script).await?;
        if statements.is_empty() {
            // Clients ask this, to find a node that can reach the controller.
            self.broker.sql_catalog().await?;
        }
        for statement in statements {
            let done = self.statement(&statement).await?;
            self.send(Event::Done(done)).await?;
        }
        Ok(())
    }

    async fn statement(&mut self, statement: &Arc<Statement>) -> Result<String> {
        let mut retries = Retries::new();
        loop {
            let (seen, prepared) = (retries.catalog(&self.broker).await?, statement.clone());
            if let Some(done) = retries.took_effect(&seen) {
                return Ok(done);
            }
            let catalog = seen.clone();
            let changed =
                match compute(move || prepared.prepare(&define::read(&catalog)?).map_err(invalid)).await? {
                    Action::Create(create) => {
                        self.has_written = true;
                        let done = format!(
                            "{} {}.",
                            if create.replaces { "Replaced" } else { "Created" },
                            titled(&create.relation)
                        );
                        retries.attempt(create.relation.name(), Some(&create.definition), &done);
                        define::create(&self.broker, &seen, &create).await.map(|()| done)
                    }
                    Action::Drop { relation, delete_topic } => {
                        let done = format!("Dropped {}.", titled(&relation));
                        retries.attempt(relation.name(), None, &done);
                        self.broker.drop_relation(&seen, relation.name(), delete_topic).await.map(|()| done)
                    }
                    Action::Insert { relation, records } => return self.insert(&relation, &records).await,
                    Action::Query(query) => return self.query(*query).await.map(|()| String::new()),
                    Action::Report { columns, rows } => {
                        self.send_heading(&columns, false).await?;
                        return self.send_rows(rows).await.map(|()| String::new());
                    }
                    Action::Skip(reason) => Ok(format!("Nothing to do: {reason}.")),
                };
            match changed {
                Ok(done) => return Ok(done),
                Err(error) => retries.pause(error).await.map_err(|error| Error {
                    message: format!("line {}: {}", statement.line(), error.message),
                    ..error
                })?,
            }
        }
    }

    async fn client(&self) -> Result<&Client> {
        self.client.get_or_try_init(|| client_of(&self.broker)).await
    }

    async fn insert(&mut self, relation: &Relation, records: &[NewRecord]) -> Result<String> {
        self.has_written = true;
        let producer = self.client().await?.producer().build().await.map_err(passed_on)?;
        let topic = producer.raw_topic(relation.topic()).await.map_err(passed_on)?;
        let mut sent = Ok(());
        for record in records {
            let raw = RawRecord::new(record.key.as_deref(), record.value.as_deref());
            let raw = if let Some(timestamp) = record.timestamp { raw.timestamp(timestamp) } else { raw };
            // One partition keeps rows without a key in the order in which they were written.
            sent = topic.send_raw(if record.key.is_none() { raw.partition(0) } else { raw }).await.map(drop);
            if sent.is_err() {
                break;
            }
        }
        let (ended, rows) = (producer.flush().await.and(sent), counted(producer.acknowledged(), "row"));
        ended
            .map_err(passed_on)
            .map_err(|error| Error { message: format!("{}; {rows} went in", error.message), ..error })?;
        Ok(format!("Inserted {rows} into {}.", relation.name()))
    }

    async fn send(&self, event: Event) -> Result {
        let sent = self.events.send(Ok(v1::ExecuteSqlResponse { event: Some(event) })).await;
        sent.map_err(|_| Error::new(ErrorCode::Unavailable, "the caller has gone"))
    }

    async fn send_heading(&self, columns: &[Column], continues: bool) -> Result {
        let column =
            |column: &Column| v1::SqlColumn { name: column.name().to_owned(), type_name: column.type_name() };
        self.send(Event::Heading(v1::SqlHeading { columns: columns.iter().map(column).collect(), continues }))
            .await
    }

    async fn send_rows(&self, rows: Vec<ResultRow>) -> Result {
        let (mut rest, mut bytes, mut rows) = (rows.into_iter(), 0, Vec::new());
        while let Some(ResultRow { json, deleted, .. }) = rest.next() {
            bytes += json.len();
            rows.push(v1::SqlRow { json, deleted });
            if bytes >= MESSAGE_BYTES || rest.len() == 0 {
                bytes = 0;
                self.send(Event::Rows(v1::SqlRows { rows: std::mem::take(&mut rows) })).await?;
            }
        }
        Ok(())
    }
}

fn titled(relation: &Relation) -> String {
    format!("{} {}", if relation.kind() == Kind::Stream { "stream" } else { "table" }, relation.name())
}
