//! `logmill mirror`.

use clap::Args;
use logmill_client::Compression;
use serde_json::json;

use crate::connection::Connection;
use crate::error::Result;
use crate::mirror::{self, Options, SecurityFlags, parse_address};
use crate::output::{Table, counted, print};
use crate::signals::stop_request;

#[derive(Args, Debug)]
pub(crate) struct Mirror {
    /// Kafka brokers to start from
    #[arg(long, required = true, value_name = "HOST[:PORT],...", value_delimiter = ',', value_parser = parse_address)]
    from: Vec<String>,
    /// Copy only these topics [default: all but Kafka's own]
    #[arg(long, value_name = "TOPIC,...", value_delimiter = ',')]
    topic: Vec<String>,
    /// Translate only this group's positions; may be repeated [default: every consumer group]
    #[arg(long)]
    group: Vec<String>,
    /// Translate no group's positions
    #[arg(long, conflicts_with = "group")]
    no_groups: bool,
    /// Stop at the end offsets seen at the start, instead of following until Ctrl-C
    #[arg(long)]
    to_end: bool,
    /// Go on if Kafka has deleted records that were not copied yet
    #[arg(long)]
    skip_gaps: bool,
    /// Progress is kept under this name. Mirrors that run at the same time need one each
    #[arg(long, default_value = "mirror")]
    name: String,
    /// How the copies are stored: none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "lz4")]
    compression: Compression,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    security: SecurityFlags,
}

impl Mirror {
    pub async fn run(self, connection: &Connection) -> Result {
        let options = Options {
            brokers: self.from,
            security: self.security.load()?,
            name: self.name,
            topics: self.topic,
            groups: (!self.no_groups).then_some(self.group),
            to_end: self.to_end,
            skip_gaps: self.skip_gaps,
            compression: self.compression,
            timeout: connection.timeout(),
        };
        let summary = mirror::run(&connection.client()?, &options, stop_request()?).await?;
        if self.json {
            return print(json!({ "topics": summary.topics, "groups": summary.groups }));
        }
        let mut table = Table::new(&["TOPIC", "RECORDS COPIED"]);
        summary.topics.iter().for_each(|(topic, records)| table.row(&[topic, records]));
        print(format_args!("{table}\n{} translated", counted(summary.groups.len() as u64, "group")))
    }
}
