//! `logmill demo`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use logmill_client::{Client, NewTopic};

use super::cluster::await_healthy;
use super::job;
use crate::connection::Connection;
use crate::error::{Context, Failure, Result};
use crate::feed::bulk_producer;
use crate::local_cluster::LocalCluster;
use crate::output::{Table, counted, print};
use crate::progress;
use crate::signals::StopSignals;
use crate::word_count::{Text, WordCount};

/// Links to pages of the manual. A package holds only what is inside its crate, and cargo copies what links name.
const DOCS: &[&str] = &[
    include_str!("../../demo-text/architecture.md"),
    include_str!("../../demo-text/cli.md"),
    include_str!("../../demo-text/client.md"),
    include_str!("../../demo-text/formats.md"),
    include_str!("../../demo-text/running-jobs.md"),
];
const TIMEOUT: Duration = Duration::from_secs(120);
const TOP_WORDS: usize = 10;

#[derive(Args, Debug)]
pub(crate) struct Demo {
    /// The text to count [default: Logmill's own documentation]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Demo {
    pub async fn run(self) -> Result {
        let mut signals = StopSignals::catch()?;
        let directory =
            tempfile::TempDir::with_prefix("logmill-demo-").context("cannot create a temporary directory")?;
        // Dropping the future kills the nodes, before their directory goes.
        tokio::select! {
            result = self.show(directory.path()) => result,
            () = signals.next() => Err(Failure::new("interrupted; the nodes are stopped and their data is deleted")),
        }
    }

    async fn show(self, directory: &Path) -> Result {
        let what = if self.files.is_empty() {
            "Logmill's documentation".to_owned()
        } else {
            counted(self.files.len() as u64, "file")
        };
        let text = Text::gather(self.files, || DOCS.join("\n"), directory).await?;
        let mut cluster = LocalCluster::start(3, directory, 0)?;
        let client = Connection::to(cluster.brokers(), TIMEOUT).client()?;
        let word_count = WordCount::named("wordcount");
        cluster
            .while_alive(async {
                await_healthy(&client).await?;
                client.admin().create_topic(NewTopic::new(&word_count.input)).await?;
                word_count.submit(&client).await?;
                await_healthy(&client).await
            })
            .await?;
        for node in &cluster.nodes {
            print(format_args!(
                "Node {} is up on {}, as process {}.",
                node.id,
                node.address,
                node.process_id()
            ))?;
        }
        print(format_args!(
            "Counting the words of {what}: {}, {}.",
            counted(text.lines, "line"),
            HumanBytes(text.bytes)
        ))?;

        let started = Instant::now();
        let topic = bulk_producer(&client).build().await?.raw_topic(&word_count.input).await?;
        let (bar, half_way) = (progress::bytes(Some(text.bytes)), text.lines.div_ceil(2) + 1);
        cluster.while_alive(text.feed(1..half_way, &topic, &bar)).await?;
        let (victim, partition) = cluster.while_alive(counting_task(&client, &word_count.job)).await?;
        cluster.kill(victim);
        progress::around(|| {
            print(format_args!(
                "Half-way: killed node {victim} with kill -9. It was counting partition {partition}."
            ))
        })?;
        cluster.while_alive(text.feed(half_way..u64::MAX, &topic, &bar)).await?;
        bar.finish_and_clear();
        cluster.while_alive(job::wait(&client, &word_count.job)).await?;
        let seconds = started.elapsed().as_secs_f64();

        let mut counts = cluster.while_alive(word_count.checked_counts(&client, &text)).await?;
        counts.sort_unstable_by(|(word, count), (other_word, other)| {
            other.cmp(count).then(word.cmp(other_word))
        });
        let mut table = Table::new(&["WORD", "COUNT"]);
        counts.iter().take(TOP_WORDS).for_each(|(word, count)| table.row(&[word, count]));
        print(format_args!(
            "\n{table}\n\nCounted {} in {seconds:.1} s, the kill included.\n\
             All {} counts are exact: each equals a direct count, and no update was delivered twice.",
            counted(text.words, "word"),
            HumanCount(counts.len() as u64)
        ))
    }
}

/// The node and partition of the counting task that has done the most, once there is one that has begun.
async fn counting_task(client: &Client, name: &str) -> Result<(u32, u32)> {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        let description = client.jobs().describe(name).await?;
        let job = description.job.as_ref();
        if let Some(error) = job.map(|job| &job.error).filter(|error| !error.is_empty()) {
            return Err(Failure::new(format_args!("the job has failed: {error}")));
        }
        let stage = job.and_then(|job| description.stages.get(job.stores.first()?.stage? as usize));
        let busiest = stage.and_then(|stage| stage.tasks.iter().max_by_key(|task| task.processed_records));
        // Text without words gives the counting tasks nothing to do.
        let is_drained = || {
            description
                .stages
                .iter()
                .flat_map(|stage| &stage.tasks)
                .all(|task| task.lag == 0 && task.undelivered_bytes == 0)
        };
        if let Some(task) = busiest.filter(|task| task.processed_records > 0 || is_drained())
            && let Some(node) = task.node
        {
            return Ok((node, task.partition));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(Failure::new(format_args!("no counting task began within {TIMEOUT:?}; is the machine overloaded?")))
}
