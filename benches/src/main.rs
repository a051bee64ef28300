//! Logmill and Apache Kafka, side by side. The method is in `docs/performance.md`.

mod corpus;
mod growth;
mod idle;
mod kafka;
mod large_state;
mod logmill_side;
mod machine;
mod process;
mod report;
mod rows;
mod system;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::{Parser, ValueEnum};

use crate::corpus::Corpus;
use crate::kafka::{Jars, Kafka};
use crate::logmill_side::Logmill;
use crate::machine::Machine;
use crate::report::{Report, RowReport};
use crate::rows::{Row, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Error = Box<dyn std::error::Error>;
type Result<T> = std::result::Result<T, Error>;

/// Runs Logmill and then Apache Kafka as three nodes on loopback, checks their results, and compares them.
///
/// Needs Linux, and for Kafka a JDK 17 or later and Maven.
#[derive(Parser)]
struct Arguments {
    /// The workloads
    #[arg(value_enum, default_values = ["produce-100b", "produce-1kb", "consume", "wordcount"])]
    rows: Vec<Row>,
    /// A quarter of the data (of large-state, a hundredth), and one run
    #[arg(long)]
    quick: bool,
    /// Measured runs of each workload, after the warm-up [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Multiplies the amount of data [default: 1]
    #[arg(long)]
    scale: Option<f64>,
    /// Run one system only
    #[arg(long, value_enum)]
    only: Option<Side>,
    /// Partitions of each topic
    #[arg(long, default_value_t = 8)]
    partitions: u32,
    /// The text to count [default: Debian's dict-gcide]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// The release to get from Maven Central
    #[arg(long, default_value = "4.3.0")]
    kafka_version: String,
    /// Where downloads are kept, and the nodes' data goes
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/side-by-side"))]
    directory: PathBuf,
    /// Print every run as JSON, instead of Markdown
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Logmill,
    Kafka,
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == logmill_side::PROGRAM_NAME) {
        return logmill::App::new().run();
    }
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this build is not optimised, so Logmill's figures mean nothing; add --release");
    }
    let scale = arguments.scale.unwrap_or(if arguments.quick { 0.25 } else { 1.0 });
    if !(1e-4..=1e3).contains(&scale) {
        return Err("--scale must be between 0.0001 and 1000".into());
    }
    let runs = arguments.runs.unwrap_or(if arguments.quick { 1 } else { 3 });
    fs::create_dir_all(&arguments.directory)?;
    let cache = arguments.directory.canonicalize()?;
    let rows: Vec<_> = arguments
        .rows
        .iter()
        .copied()
        .filter(|row| !matches!(row, Row::Idle | Row::LargeState | Row::Growth))
        .collect();
    let runs_on = |side| arguments.only.is_none_or(|only| only == side);

    let jars = (runs_on(Side::Kafka) && !rows.is_empty())
        .then(|| Jars::fetch(&arguments.kafka_version, &cache))
        .transpose()?;
    let mut workload = Workload { partitions: arguments.partitions, scale, corpus: None };
    if rows.contains(&Row::Wordcount) {
        let text = arguments.text.clone().map_or_else(|| corpus::fetch_gcide(&cache), Ok)?;
        workload.corpus = Some(Corpus::read(&text, scale, cache.join("counted.txt"))?);
    }
    let mut machine = in_empty_directory(&cache, Machine::measure)?;
    machine.plain_loop_words_per_second =
        workload.corpus.as_ref().map(|corpus| corpus.words as f64 / corpus.plain_loop_seconds);

    let blank = |row: &Row| RowReport {
        title: row.title(),
        unit: row.unit(),
        amount: row.amount(&workload),
        logmill: Vec::new(),
        kafka: Vec::new(),
    };
    let mut report = Report {
        machine,
        kafka_version: arguments.kafka_version.clone(),
        partitions: arguments.partitions,
        rows: rows.iter().map(blank).collect(),
        idle: None,
        large_state: None,
        growth: None,
    };
    if runs_on(Side::Logmill) && !rows.is_empty() {
        in_empty_directory(&cache, |directory| {
            let mut logmill = Logmill::start(directory)?;
            for (row, result) in rows.iter().zip(&mut report.rows) {
                result.logmill = row.measure(&mut logmill, &workload, runs)?;
            }
            Ok(())
        })?;
    }
    if let Some(jars) = jars {
        in_empty_directory(&cache, |directory| {
            let mut kafka = Kafka::start(&jars, directory)?;
            for (row, result) in rows.iter().zip(&mut report.rows) {
                result.kafka = row.measure(&mut kafka, &workload, runs)?;
            }
            Ok(())
        })?;
    }
    if runs_on(Side::Logmill) && arguments.rows.contains(&Row::Idle) {
        let partitions = (3000.0 * scale).ceil() as u32;
        report.idle = Some(in_empty_directory(&cache, |directory| {
            idle::measure(&mut Logmill::start(directory)?, partitions)
        })?);
    }
    if runs_on(Side::Logmill) && arguments.rows.contains(&Row::LargeState) {
        let scale = arguments.scale.unwrap_or(if arguments.quick { 0.01 } else { 1.0 });
        report.large_state = Some(in_empty_directory(&cache, |directory| {
            large_state::measure(directory, arguments.partitions, scale)
        })?);
    }
    if runs_on(Side::Logmill) && arguments.rows.contains(&Row::Growth) {
        report.growth = Some(growth::measure(&cache, arguments.partitions, scale)?);
    }
    if arguments.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{report}");
    }
    Ok(())
}

/// Gives `work` a quiet disk. After a failure the directory stays, for its logs.
fn in_empty_directory<T>(cache: &Path, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let directory = cache.join("logmill-benches-run");
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir(&directory)?;
    process::run(Command::new("sync").arg("--file-system").arg(&directory))?;
    let result = work(&directory)
        .map_err(|error| format!("{error}\nThe nodes' logs are in {}", directory.display()))?;
    fs::remove_dir_all(&directory)?;
    Ok(result)
}
