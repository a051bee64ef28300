//! The stock word count as `demo` and `bench wordcount` run it, and the direct count that checks it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Cursor, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use logmill_client::{Client, JobSpec, Query, Serde, TopicProducer};

use crate::error::{Context, Failure, Result};
use crate::feed::Feed;
use crate::input::{self, Options, Source};
use crate::progress;

/// Longer lines are cut at a space, so that each fits in a record.
const LONGEST_LINE: usize = 256 << 10;

/// Text from any number of files and pipes, copied to one file and counted directly on the way.
#[derive(Default)]
pub(crate) struct Text {
    file: PathBuf,
    counts: HashMap<String, i64>,
    pub lines: u64,
    pub bytes: u64,
    pub words: u64,
}

impl Text {
    /// Uses `default` if there are no files. The copy goes in `directory`.
    pub async fn gather(files: Vec<PathBuf>, default: fn() -> String, directory: &Path) -> Result<Self> {
        let _spinner = progress::spinner("Counting the text directly, to check the job against");
        let mut text = Self { file: directory.join("text"), ..Self::default() };
        let mut copy = BufWriter::new(File::create(&text.file).context("cannot create a temporary file")?);
        let gather = move || {
            if files.is_empty() {
                text.add(Source::from_reader(Cursor::new(default())), "the built-in text", &mut copy)?;
            }
            for file in files {
                let name = file.display().to_string();
                let source = if file == Path::new("-") { Source::stdin() } else { Source::open(&file) };
                text.add(source.context(format_args!("cannot read {name}"))?, &name, &mut copy)?;
            }
            copy.flush().context("cannot write a temporary file")?;
            Ok(text)
        };
        tokio::task::spawn_blocking(gather).await.context("cannot count the text")?
    }

    fn add(&mut self, source: Source, name: &str, copy: &mut impl Write) -> Result {
        let notes = &mut Vec::new();
        let mut reader = input::open(source, &Options::default(), notes).context(name)?;
        while let Some(record) = reader.next(notes).context(name)? {
            let mut rest = record.value.unwrap_or_default();
            self.count(rest);
            loop {
                let space = rest.get(..LONGEST_LINE).and_then(|start| memchr::memrchr(b' ', start));
                let (line, after) = rest.split_at(space.map_or(rest.len(), |space| space + 1));
                copy.write_all(line)
                    .and_then(|()| copy.write_all(b"\n"))
                    .context("cannot write a temporary file")?;
                (self.lines, self.bytes, rest) = (self.lines + 1, self.bytes + line.len() as u64 + 1, after);
                if rest.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Written apart from the topology, so that it can disagree with it.
    fn count(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line).to_lowercase();
        for word in line
            .split(|symbol: char| !symbol.is_alphanumeric() && symbol != '_')
            .filter(|word| !word.is_empty())
        {
            self.words += 1;
            match self.counts.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(self.counts.insert(word.to_owned(), 1)),
            }
        }
    }

    pub async fn feed(&self, lines: Range<u64>, topic: &TopicProducer, bar: &ProgressBar) -> Result {
        let source = Source::open(&self.file).context("cannot read a temporary file")?;
        Feed::of_lines(source, lines)
            .run(topic, bar, std::future::pending())
            .await
            .context("cannot send the text")
    }

    fn check(&self, found: &HashMap<String, i64>, place: &str) -> Result {
        let Some(word) =
            self.counts.keys().chain(found.keys()).find(|&word| found.get(word) != self.counts.get(word))
        else {
            return Ok(());
        };
        let [found, expected] = [found, &self.counts].map(|counts| counts.get(word).copied().unwrap_or(0));
        Err(Failure::new(format_args!(
            "{place} has {found} for {word:?}, but a direct count gives {expected}; please report this bug"
        )))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Flavour {
    /// The stock topology
    #[default]
    Native,
    /// CREATE TABLE ... AS SELECT
    Sql,
}

/// The names of one word count's job and topics.
pub(crate) struct WordCount {
    pub job: String,
    pub input: String,
    pub output: String,
    pub flavour: Flavour,
    /// WebAssembly that takes the place of the native topology.
    pub module: Option<Vec<u8>>,
}

impl WordCount {
    pub fn named(job: &str) -> Self {
        Self {
            job: job.to_owned(),
            input: format!("{job}-lines"),
            output: format!("{job}-output"),
            flavour: Flavour::Native,
            module: None,
        }
    }

    pub async fn submit(&self, client: &Client) -> Result {
        let Self { job, input, output, .. } = self;
        let spec = match self.flavour {
            Flavour::Native => {
                let code = self.module.clone().map_or_else(|| JobSpec::native("wordcount"), JobSpec::wasm);
                code.param("input", input).param("output", output)
            }
            Flavour::Sql => JobSpec::sql(format!(
                "CREATE STREAM \"{input}\" (line TEXT) WITH (format = 'raw');
                 CREATE TABLE \"{job}\" WITH (topic = '{output}') AS
                 SELECT word, count(*) AS n FROM \"{input}\", UNNEST(words(lower(line))) AS t(word) GROUP BY word"
            )),
        };
        client.jobs().submit(job, spec).await?;
        Ok(())
    }

    fn count_in(&self, value: Option<&[u8]>) -> Result<i64> {
        let count = match self.flavour {
            Flavour::Sql => serde_json::from_slice(value.unwrap_or_default())
                .ok()
                .and_then(|row: serde_json::Value| row["n"].as_i64()),
            _ => i64::decode(value).ok(),
        };
        count.ok_or_else(|| Failure::new("the job wrote a bad count; please report this bug"))
    }

    /// Every word with its count, provided that both the table and the output topic agree with the text.
    pub async fn checked_counts(&self, client: &Client, text: &Text) -> Result<Vec<(String, i64)>> {
        let _spinner = progress::spinner("Checking every count");
        let mut delivered = HashMap::new();
        let mut consumer = client.consumer().stop_at_end().build::<String, Vec<u8>>();
        consumer.assign_topic(&self.output).await?;
        while let Some(update) = consumer.recv().await? {
            let count = self.count_in(Some(&update.value))?;
            if let Some(previous) = delivered.get(&update.key).filter(|&&previous| previous >= count) {
                return Err(Failure::new(format_args!(
                    "the count of {:?} went from {previous} to {count} in the output topic; please report this bug",
                    update.key
                )));
            }
            delivered.insert(update.key, count);
        }
        text.check(&delivered, "the output topic")?;

        let mut stored = HashMap::new();
        let store = if self.flavour == Flavour::Sql { &self.job } else { "counts" };
        let mut rows = client.table(&self.job, store).scan(Query::all()).await?;
        while let Some(row) = rows.next().await? {
            let count = self.count_in(row.value.as_deref())?;
            stored.insert(String::from_utf8_lossy(&row.key).into_owned(), count);
        }
        text.check(&stored, "the table")?;
        Ok(stored.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wrong_missing_or_extra_count_fails_the_check() {
        let directory = tempfile::tempdir().unwrap();
        let text = Text::gather(Vec::new(), || "The cat.\nthe".into(), directory.path()).await.unwrap();
        let check = |counts: &[(&str, i64)]| {
            text.check(&counts.iter().map(|&(word, count)| (word.to_owned(), count)).collect(), "it").is_ok()
        };
        assert!(check(&[("the", 2), ("cat", 1)]));
        assert!(!check(&[("the", 3), ("cat", 1)]));
        assert!(!check(&[("the", 2)]));
        assert!(!check(&[("the", 2), ("cat", 1), ("dog", 1)]));
    }

    #[tokio::test]
    async fn long_lines_are_cut_between_words() {
        let directory = tempfile::tempdir().unwrap();
        let text = Text::gather(Vec::new(), || "word ".repeat(200_000), directory.path()).await.unwrap();
        let copy = std::fs::read_to_string(&text.file).unwrap();
        assert!(copy.lines().all(|line| line.len() <= LONGEST_LINE));
        assert_eq!(copy.split_whitespace().filter(|&word| word == "word").count(), 200_000);
    }
}
