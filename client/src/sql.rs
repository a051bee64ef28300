//! Running SQL.

use std::fmt;

use logmill_proto::v1::{
    self, ErrorCode, ExecuteSqlRequest, ExecuteSqlResponse, SqlRow, execute_sql_response::Event,
    sql_client::SqlClient,
};
use tonic::{Response, Streaming};

use crate::channel::Channel;
use crate::client::stub;
use crate::{Client, Error, Result};

/// What has happened next in a script.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SqlEvent {
    /// A statement starts to give rows.
    Heading(v1::SqlHeading),
    /// Its next rows.
    Rows(Vec<SqlRow>),
    /// A statement has ended. The text says what it did, and is empty after rows.
    Done(String),
}

/// A running script, from [`Client::sql`]. Dropping it cancels what has not run yet.
pub struct SqlResults(Option<Streaming<ExecuteSqlResponse>>);

impl Client {
    /// Runs statements that are separated by `;`, in order, until one fails.
    ///
    /// ```no_run
    /// # async fn run(client: logmill_client::Client) -> logmill_client::Result<()> {
    /// for row in client.sql("SELECT * FROM delays WHERE carrier = 'UA'").await?.rows().await? {
    ///     println!("{}", row.json);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn sql(&self, script: impl Into<String>) -> Result<SqlResults> {
        // An INSERT must not run twice, so only the search for a working node is retried.
        let probe = |channel: Channel| async move {
            let mut node = stub!(SqlClient, channel);
            node.execute_sql(ExecuteSqlRequest::default()).await?.into_inner().message().await?;
            Ok(Response::new(node))
        };
        let response = self.call(probe).await?.execute_sql(ExecuteSqlRequest { script: script.into() }).await;
        Ok(SqlResults(Some(response.map_err(Error::from_status)?.into_inner())))
    }
}

impl SqlResults {
    /// The next event, or `None` once every statement has ended. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<SqlEvent>> {
        while let Some(stream) = &mut self.0 {
            let cut_short = || {
                v1::Error::new(ErrorCode::OutcomeUnknown, "the node stopped before the statements had ended")
            };
            let message = stream.message().await.map_err(Error::from_status)?;
            match message.ok_or_else(|| Error::from(cut_short()))?.event {
                Some(Event::Heading(heading)) => return Ok(Some(SqlEvent::Heading(heading))),
                Some(Event::Rows(rows)) => return Ok(Some(SqlEvent::Rows(rows.rows))),
                Some(Event::Done(text)) => return Ok(Some(SqlEvent::Done(text))),
                Some(Event::Finished(_)) => self.0 = None,
                None => {}
            }
        }
        Ok(None)
    }

    /// Waits for every statement to end, and gives the rows of them all.
    pub async fn rows(mut self) -> Result<Vec<SqlRow>> {
        let mut all = Vec::new();
        while let Some(event) = self.next().await? {
            if let SqlEvent::Rows(rows) = event {
                all.extend(rows);
            }
        }
        Ok(all)
    }
}

impl fmt::Debug for SqlResults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlResults").finish_non_exhaustive()
    }
}
