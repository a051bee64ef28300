//! Copying topics and group positions from a Kafka cluster.
//!
//! The [`source`] reads committed records. The [`sink`] writes them in transactions that also hold
//! the source positions, in the [`journal`], so a restart finds exactly what was copied. Copies get
//! new offsets, and an [`offset_map`] for each partition translates the positions of [`groups`].

mod committed;
mod connection;
mod groups;
mod journal;
mod kafka;
mod offset_map;
mod security;
mod sink;
mod source;
mod topics;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use logmill_client::{Client, Compression};

use crate::error::{Failure, Result};
use crate::output::counted;
use crate::progress;
use groups::Groups;
use kafka::Kafka;
use sink::Sink;
use source::Source;

pub(crate) use kafka::parse_address;
pub(crate) use security::{Security, SecurityFlags};

/// How often new topics and partitions are looked for, and groups are translated.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Options {
    pub brokers: Vec<String>,
    pub security: Security,
    pub name: String,
    /// Empty for all.
    pub topics: Vec<String>,
    /// Empty for all, and absent for none.
    pub groups: Option<Vec<String>>,
    pub to_end: bool,
    pub skip_gaps: bool,
    pub compression: Compression,
    pub timeout: Duration,
}

/// What one run has done.
pub(crate) struct Summary {
    /// Records copied, by topic.
    pub topics: BTreeMap<String, u64>,
    pub groups: Vec<String>,
}

/// Copies until `stop` resolves, or with `to_end` until the ends seen at the start.
pub(crate) async fn run(
    client: &Client,
    options: &Options,
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<Summary> {
    let kafka = Kafka::new(options.brokers.clone(), options.security.clone(), options.timeout);
    let listing = kafka.list(&options.topics).await?;
    if listing.cluster == client.admin().cluster_status().await?.cluster_id {
        return Err(Failure::new(
            "--from and --broker name the same cluster; give Kafka's address to --from",
        ));
    }
    let mut groups = Groups::new(&kafka, client, options.groups.as_deref());
    let mut sink = Sink::open(client, options, &groups.read().await?).await?;
    let mut source = Source::new(&kafka, options.skip_gaps);
    topics::adopt(listing, &mut source, &mut sink, client, options).await?;

    let spinner = progress::spinner("copying");
    let mut reviewed = Instant::now();
    let mut chunks = Vec::new();
    loop {
        let is_last = (options.to_end && source.is_at_end()) || (&mut stop).now_or_never().is_some();
        if is_last {
            sink.write(chunks).await?;
            break;
        }
        // The write is seen through even if the fetch fails, so that no transaction is left open.
        let (written, fetched) = tokio::join!(sink.write(chunks), source.fetch());
        written?;
        chunks = fetched?;
        let copied = counted(sink.copied().values().sum(), "record");
        spinner.set_message(format!("{copied} copied, {} to go", counted(source.lag(), "offset")));
        if reviewed.elapsed() >= REVIEW_INTERVAL {
            if !options.to_end {
                topics::adopt(kafka.list(&options.topics).await?, &mut source, &mut sink, client, options)
                    .await?;
            }
            groups.follow(&mut sink).await?;
            reviewed = Instant::now();
        }
    }
    let positions = groups.read().await?;
    groups.translate(&positions, &mut sink).await?;
    if options.to_end && !source.is_at_end() {
        return Err(Failure::new("stopped before the end; the same command goes on from here"));
    }
    Ok(Summary { topics: sink.copied(), groups: groups.translated() })
}
