//! `logmill table`.

use clap::{Args, Subcommand};
use logmill_client::{Query, Row, Rows, SerdeError, StoreDescription};

use crate::connection::Connection;
use crate::error::{Context, Failure, Result};
use crate::input::parse_instant;
use crate::output::{Output, time};
use crate::shown::{Shown, append};
use crate::signals::stop_request;

#[derive(Subcommand, Debug)]
pub(crate) enum Table {
    /// Print one key's value; in a windowed store, that of its latest window
    Get {
        #[command(flatten)]
        table: Target,
        /// The key, such as 42 for a store of integers
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
    /// Print rows in the order of their keys' bytes, and optionally every later change
    Scan(Scan),
}

#[derive(Args, Debug)]
pub(crate) struct Target {
    /// The job and one of its stores
    #[arg(value_name = "JOB/STORE", value_parser = parse_name)]
    name: (String, String),
    /// Let a standby answer, which needs no majority but may miss the latest commits
    #[arg(long)]
    allow_stale: bool,
    /// Print each row as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args, Debug)]
pub(crate) struct Scan {
    #[command(flatten)]
    table: Target,
    /// Only this key, in each of its windows
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    key: Option<String>,
    /// Keys that start with P
    #[arg(long, value_name = "P")]
    prefix: Option<String>,
    /// Keys from K on
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    from_key: Option<String>,
    /// Keys before K
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    before_key: Option<String>,
    /// Windows that start at T or later
    #[arg(long, value_name = "T", value_parser = parse_instant)]
    from_time: Option<i64>,
    /// Windows that start before T
    #[arg(long, value_name = "T", value_parser = parse_instant)]
    before_time: Option<i64>,
    /// At most this many rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Go on with every change, until Ctrl-C. A deleted row has the value null
    #[arg(long, conflicts_with = "allow_stale")]
    follow: bool,
}

fn parse_name(text: &str) -> std::result::Result<(String, String), &'static str> {
    match text.split_once('/') {
        Some((job, store)) if !job.is_empty() && !store.is_empty() => Ok((job.to_owned(), store.to_owned())),
        _ => Err("write it as JOB/STORE; `logmill job list` shows each job's stores"),
    }
}

impl Target {
    fn open(&self, connection: &Connection) -> Result<logmill_client::Table> {
        let table = connection.client()?.table(&self.name.0, &self.name.1);
        Ok(if self.allow_stale { table.allow_stale() } else { table })
    }
}

impl Table {
    pub async fn run(self, connection: &Connection) -> Result {
        match self {
            Self::Get { table, key } => {
                let found = table.open(connection)?.lookup(key.as_str()).await?;
                let (job, store) = &table.name;
                let row = found
                    .row
                    .ok_or_else(|| Failure::new(format_args!("{job}/{store} has no key {key:?}")))?;
                let mut printer =
                    Printer::new(&found.store, if table.json { Style::Json } else { Style::Value });
                printer.print(&row)?;
                printer.output.flush()
            }
            Self::Scan(scan) => scan.run(connection).await,
        }
    }
}

impl Scan {
    async fn run(self, connection: &Connection) -> Result {
        let query = self.key.as_deref().into_iter().fold(Query::all(), Query::key);
        let query = self.prefix.as_deref().into_iter().fold(query, Query::prefix);
        let query = self.from_key.as_deref().into_iter().fold(query, Query::from_key);
        let query = self.before_key.as_deref().into_iter().fold(query, Query::before_key);
        let query = self.from_time.into_iter().fold(query, Query::from_time);
        let query = self.before_time.into_iter().fold(query, Query::before_time);
        let (table, limit) = (self.table.open(connection)?, self.limit.unwrap_or(u64::MAX));
        let style = if self.table.json { Style::Json } else { Style::Columns };
        if !self.follow {
            return print_rows(table.scan_at_most(query, limit).await?, style, limit).await;
        }
        let rows = table.subscribe(query).await?;
        let stop = stop_request()?;
        tokio::select! {
            result = print_rows(rows, style, limit) => result,
            () = stop => Ok(()),
        }
    }
}

async fn print_rows(mut rows: Rows, style: Style, limit: u64) -> Result {
    let mut printer = Printer::new(rows.store(), style);
    for _ in 0..limit {
        let Some(row) = rows.next().await? else { break };
        printer.print(&row)?;
        if rows.buffered() == 0 {
            printer.output.flush()?;
        }
    }
    printer.output.flush()
}

#[derive(Clone, Copy)]
enum Style {
    Value,
    /// Separated by tabs, since a stream of rows cannot be aligned.
    Columns,
    Json,
}

struct Printer {
    key: Shown,
    value: Shown,
    style: Style,
    line: Vec<u8>,
    output: Output,
}

impl Printer {
    fn new(store: &StoreDescription, style: Style) -> Self {
        let [key, value] = [&store.key_format, &store.value_format].map(|format| Shown::of_store(format));
        Self { key, value, style, line: Vec::new(), output: Output::new() }
    }

    fn print(&mut self, row: &Row) -> Result {
        self.line.clear();
        self.format(row).context("a row is not in its store's format")?;
        self.output.data(&self.line)
    }

    fn format(&mut self, row: &Row) -> std::result::Result<(), SerdeError> {
        let (line, window) = (&mut self.line, row.window_start.zip(row.window_end));
        match self.style {
            Style::Value => self.value.write_text(row.value.as_deref(), line),
            Style::Columns => {
                self.key.write_text(Some(&row.key), line)?;
                if let Some((start, end)) = window {
                    append(line, format_args!("\t{}\t{}", time(start), time(end)));
                }
                line.push(b'\t');
                self.value.write_text(row.value.as_deref(), line)
            }
            Style::Json => {
                line.extend_from_slice(b"{\"key\":");
                self.key.write_json(Some(&row.key), line)?;
                if let Some((start, end)) = window {
                    append(line, format_args!(",\"window_start\":{start},\"window_end\":{end}"));
                }
                line.extend_from_slice(b",\"value\":");
                self.value.write_json(row.value.as_deref(), line)?;
                line.push(b'}');
                Ok(())
            }
        }
    }
}
