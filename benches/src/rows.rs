//! The workloads. Each prepares its topics, has its timed part metered, and checks the result.
//!
//! A new row is a variant here, and a method of [`System`] if it needs a new kind of work.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde::Serialize;

use crate::Result;
use crate::corpus::Corpus;
use crate::process::{Cost, meter};
use crate::system::{Consumed, System};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    /// Produce records of 100 bytes
    #[value(name = "produce-100b")]
    Produce100B,
    /// Produce records of 1,000 bytes
    #[value(name = "produce-1kb")]
    Produce1Kb,
    /// Consume records of 100 bytes from the start of a topic
    Consume,
    /// Count words exactly once, from a loaded topic to delivered output
    Wordcount,
    /// Logmill alone: what 3,000 idle partitions cost, and their failover
    Idle,
    /// Logmill alone: the memory that a table of 20 million keys takes, and its failover
    LargeState,
    /// Logmill alone: time and resources with ten times the data, keys and partitions
    Growth,
}

/// The sizes that both systems get.
pub struct Workload {
    pub partitions: u32,
    /// 1 for the full sizes.
    pub scale: f64,
    pub corpus: Option<Corpus>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    pub per_second: f64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
}

impl Row {
    pub fn title(self) -> &'static str {
        match self {
            Self::Produce100B => "Produce 100 B",
            Self::Produce1Kb => "Produce 1 KB",
            Self::Consume => "Consume 100 B",
            Self::Wordcount => "Word count",
            Self::Idle => "Idle partitions",
            Self::LargeState => "Large state",
            Self::Growth => "Growth",
        }
    }

    pub fn unit(self) -> &'static str {
        if self == Self::Wordcount { "words" } else { "records" }
    }

    /// How many units one run handles.
    pub fn amount(self, workload: &Workload) -> u64 {
        let scaled = |records: f64| (records * workload.scale).ceil() as u64;
        match self {
            Self::Produce100B | Self::Consume => scaled(4e6),
            Self::Produce1Kb => scaled(5e5),
            Self::Wordcount => workload.corpus.as_ref().map_or(0, |corpus| corpus.words),
            Self::Idle | Self::LargeState | Self::Growth => 0,
        }
    }

    /// How long a JVM repeats the row before it is measured. The first row compiles most of the brokers'
    /// code, and the consumer has already run in the checks of the rows before it.
    fn jvm_warm_up(self) -> Duration {
        Duration::from_secs(match self {
            Self::Produce100B => 30,
            Self::Wordcount => 25,
            Self::Produce1Kb => 12,
            Self::Consume | Self::Idle | Self::LargeState | Self::Growth => 4,
        })
    }

    /// Runs at least once to warm up, and then `runs` times.
    pub fn measure(self, system: &mut dyn System, workload: &Workload, runs: u32) -> Result<Vec<Sample>> {
        let amount = self.amount(workload);
        let name = self.to_possible_value().ok_or("a row without a name")?.get_name().to_owned();
        let record_size = if self == Self::Produce1Kb { 1000 } else { 100 };
        let corpus = || workload.corpus.as_ref().ok_or("no text to count");
        if matches!(self, Self::Consume | Self::Wordcount) {
            system.create_topic(&name, workload.partitions)?;
            if self == Self::Consume {
                system.produce(&name, amount, record_size)?;
            } else {
                system.load_lines(&name, &corpus()?.file)?;
            }
        }
        let warm_at = Instant::now() + if system.runs_on_jvm() { self.jvm_warm_up() } else { Duration::ZERO };
        let mut samples = Vec::new();
        for run in 0.. {
            let is_warm = run > 0 && Instant::now() >= warm_at;
            let topic = format!("{name}-{run}");
            let (seconds, Cost { cpu_seconds, peak_memory_bytes }) = match self {
                Self::Consume => consume(system, &name, amount, record_size)?,
                Self::Wordcount => count_words(system, &name, &topic, workload.partitions, corpus()?)?,
                _ => produce(system, &topic, workload.partitions, amount, record_size)?,
            };
            let per_second = amount as f64 / seconds;
            let (system, label) = (system.name(), if is_warm { "measured" } else { "warm-up" });
            eprintln!(
                "{system}, {}, {label}: {per_second:.0} {}/s in {seconds:.2} s",
                self.title(),
                self.unit()
            );
            samples.extend(is_warm.then_some(Sample { per_second, seconds, cpu_seconds, peak_memory_bytes }));
            if samples.len() == runs as usize {
                break;
            }
        }
        system.clear()?;
        Ok(samples)
    }
}

fn produce(
    system: &mut dyn System,
    topic: &str,
    partitions: u32,
    records: u64,
    size: usize,
) -> Result<(f64, Cost)> {
    system.create_topic(topic, partitions)?;
    let (timed, cost) = meter(|| system.produce(topic, records, size))?;
    check_records(&system.consume(topic)?, records, size)?;
    system.clear()?;
    Ok((timed.seconds, cost))
}

fn consume(system: &mut dyn System, topic: &str, records: u64, size: usize) -> Result<(f64, Cost)> {
    let (consumed, cost) = meter(|| system.consume(topic))?;
    check_records(&consumed, records, size)?;
    Ok((consumed.seconds, cost))
}

pub fn check_records(consumed: &Consumed, records: u64, size: usize) -> Result<()> {
    let found = (consumed.records, consumed.bytes, consumed.sequence_sum);
    let expected = (records, records * size as u64, records * (records - 1) / 2);
    if found != expected {
        return Err(format!(
            "read back (records, bytes, sum of sequences) {found:?} instead of {expected:?}"
        )
        .into());
    }
    Ok(())
}

fn count_words(
    system: &mut dyn System,
    input: &str,
    output: &str,
    partitions: u32,
    corpus: &Corpus,
) -> Result<(f64, Cost)> {
    system.create_topic(output, partitions)?;
    let (timed, cost) = meter(|| system.count_words(input, output, corpus.words))?;
    let counts = system.finish_counting(output)?;
    if let Some(word) =
        corpus.counts.keys().chain(counts.keys()).find(|&word| counts.get(word) != corpus.counts.get(word))
    {
        let (found, expected) = (counts.get(word), corpus.counts.get(word));
        return Err(
            format!("{} counted {word:?} {found:?} times instead of {expected:?}", system.name()).into()
        );
    }
    Ok((timed.seconds, cost))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_in_place_of_a_lost_record_fails_the_check() {
        let consumed = |sequence_sum| Consumed { seconds: 1.0, records: 4, bytes: 400, sequence_sum };
        assert!(check_records(&consumed(1 + 2 + 3), 4, 100).is_ok());
        assert!(check_records(&consumed(1 + 2 + 2), 4, 100).is_err());
    }
}
