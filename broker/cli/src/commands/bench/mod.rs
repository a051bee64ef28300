//! `logmill bench`: how fast a running cluster is.

mod latency;
mod throughput;
mod wordcount;

use clap::{Args, Subcommand};
use logmill_client::{Client, ErrorCode, NewTopic};

use crate::connection::Connection;
use crate::error::{Failure, Result};
use crate::output::print;
use crate::signals::stop_request;

#[derive(Subcommand, Debug)]
pub(crate) enum Bench {
    /// Write records as fast as possible, until all are acknowledged
    Produce(throughput::Throughput),
    /// Read a topic from its start to its end
    Consume(throughput::Throughput),
    /// Time each record from producer to consumer, at a steady rate
    Latency(latency::Latency),
    /// Time the word count on a loaded topic, and check its counts
    Wordcount(wordcount::Wordcount),
}

#[derive(Args, Debug)]
pub(crate) struct Common {
    /// Partitions of the topics that it makes
    #[arg(long, value_name = "N", default_value_t = 8)]
    partitions: u32,
    /// Their replicas [default: 3, or the number of nodes if fewer]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A result in both of its forms.
struct Report {
    text: String,
    json: serde_json::Value,
}

/// The topics and the job that a benchmark made, to be deleted however it ends.
struct Scratch<'a> {
    client: Client,
    common: &'a Common,
    name: String,
    topics: Vec<String>,
    job: Option<String>,
    sql_stream: Option<String>,
}

impl Scratch<'_> {
    async fn create_topic(&mut self, name: &str) -> Result {
        let topic = NewTopic::new(name).partitions(self.common.partitions);
        let creation = self.common.replicas.into_iter().fold(topic, NewTopic::replicas);
        self.topics.push(name.to_owned());
        if let Err(error) = self.client.admin().create_topic(creation).await {
            self.topics.pop_if(|_| !error.may_have_happened());
            return Err(error.into());
        }
        // Elections are not part of what is measured.
        self.client.admin().topic_offsets(name).await?;
        Ok(())
    }

    async fn own_topic(&mut self) -> Result<String> {
        let name = self.name.clone();
        self.create_topic(&name).await.map(|()| name)
    }

    async fn delete(self) -> Result {
        let unless_missing = |result: logmill_client::Result<()>| match result {
            Err(error) if !matches!(error.code(), Some(ErrorCode::UnknownJob | ErrorCode::UnknownTopic)) => {
                Err(Failure::new(format_args!(
                    "{error}; delete the topics and job named {}* yourself",
                    self.name
                )))
            }
            _ => Ok(()),
        };
        if let Some(job) = &self.job {
            unless_missing(self.client.jobs().delete(job).await)?;
        }
        if let Some(stream) = &self.sql_stream {
            self.client.sql(format!("DROP STREAM IF EXISTS \"{stream}\"")).await?.rows().await?;
        }
        for topic in &self.topics {
            unless_missing(self.client.admin().delete_topic(topic).await)?;
        }
        Ok(())
    }
}

impl Bench {
    pub async fn run(self, connection: &Connection) -> Result {
        let common = match &self {
            Self::Produce(bench) | Self::Consume(bench) => &bench.common,
            Self::Latency(bench) => &bench.common,
            Self::Wordcount(bench) => &bench.common,
        };
        let name = format!("bench-{:08x}", fastrand::u32(..));
        let mut scratch = Scratch {
            client: connection.client()?,
            common,
            name,
            topics: Vec::new(),
            job: None,
            sql_stream: None,
        };
        let measure = async {
            match &self {
                Self::Produce(bench) => bench.produce(&mut scratch).await,
                Self::Consume(bench) => bench.consume(&mut scratch).await,
                Self::Latency(bench) => bench.run(&mut scratch).await,
                Self::Wordcount(bench) => bench.run(&mut scratch).await,
            }
        };
        let stop = stop_request()?;
        let report = tokio::select! {
            report = measure => report,
            () = stop => Err(Failure::new("interrupted")),
        };
        let printed =
            report.and_then(|report| if common.json { print(report.json) } else { print(report.text) });
        printed.and(scratch.delete().await)
    }
}

/// A value of random bytes, whose first eight carry a number.
struct Payload(Vec<u8>);

impl Payload {
    fn new(size: u32) -> Self {
        Self(std::iter::repeat_with(|| fastrand::u8(..)).take(size.max(8) as usize).collect())
    }

    fn with_number(&mut self, number: u64) -> &[u8] {
        self.0[..8].copy_from_slice(&number.to_be_bytes());
        &self.0
    }

    fn number_in(value: Option<&[u8]>) -> u64 {
        value.and_then(|value| value.first_chunk()).map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }
}

fn record_size_parser() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(8..=32 << 20)
}
