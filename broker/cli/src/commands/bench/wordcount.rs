//! The speed of a job.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use indicatif::HumanCount;
use serde_json::json;

use super::{Common, Report, Scratch};
use crate::commands::job;
use crate::error::{Context, Result};
use crate::feed::bulk_producer;
use crate::output::counted;
use crate::progress;
use crate::word_count::{Flavour, Text, WordCount};

#[derive(Args, Debug)]
pub(crate) struct Wordcount {
    /// The text [default: 5 million made-up words, as unevenly frequent as real ones]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How the job is written
    #[arg(long, value_enum, default_value_t, alias = "flavor")]
    flavour: Flavour,
    /// Count with this WebAssembly module instead, such as the one that `job new` sets up
    #[arg(long, value_name = "FILE", conflicts_with = "flavour")]
    wasm: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

impl Wordcount {
    pub(super) async fn run(&self, scratch: &mut Scratch<'_>) -> Result<Report> {
        let directory = tempfile::TempDir::with_prefix("logmill-bench-")
            .context("cannot create a temporary directory")?;
        let text = Text::gather(self.files.clone(), made_up_text, directory.path()).await?;
        let module = self.wasm.as_deref().map(job::read_code).transpose()?;
        let word_count = WordCount { flavour: self.flavour, module, ..WordCount::named(&scratch.name) };
        let client = scratch.client.clone();
        scratch.create_topic(&word_count.input).await?;
        scratch.create_topic(&word_count.output).await?;
        let topic = bulk_producer(&client).build().await?.raw_topic(&word_count.input).await?;
        text.feed(1..u64::MAX, &topic, &progress::bytes(Some(text.bytes))).await?;

        scratch.job = Some(word_count.job.clone());
        scratch.sql_stream = (self.flavour == Flavour::Sql).then(|| word_count.input.clone());
        let started = Instant::now();
        word_count.submit(&client).await?;
        job::wait(&client, &word_count.job).await?;
        let seconds = started.elapsed().as_secs_f64();

        let distinct = word_count.checked_counts(&client, &text).await?.len();
        let words_per_second = text.words as f64 / seconds;
        Ok(Report {
            text: format!(
                "Counted {} in {seconds:.2} s: {} words/s. All {} counts are exact.",
                counted(text.words, "word"),
                HumanCount(words_per_second as u64),
                HumanCount(distinct as u64)
            ),
            json: json!({
                "words": text.words, "distinct_words": distinct, "lines": text.lines, "bytes": text.bytes,
                "seconds": seconds, "words_per_second": words_per_second,
            }),
        })
    }
}

/// Ranks that are uniform in their logarithm follow Zipf's law.
fn made_up_text() -> String {
    const VOCABULARY: f64 = 200_000.0;
    let (mut random, mut text) = (fastrand::Rng::with_seed(1), String::new());
    for index in 1..=5_000_000 {
        let rank = VOCABULARY.powf(random.f64()) as u32;
        write!(text, "w{rank}{}", if index % 10 == 0 { '\n' } else { ' ' })
            .expect("writing to memory cannot fail");
    }
    text
}
