//! Logmill and Apache Kafka, side by side. The method is in `docs/performance.md`.

mod alone;
mod comparison;
mod directory;
mod machine;
mod meter;
mod process;
mod record_file;
mod report;
mod rows;
mod system;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

use crate::comparison::Comparison;
use crate::report::Report;
use crate::rows::{Plan, ROWS, Side};
use crate::system::logmill::{CLIENT_NAME, COMMAND_NAME, client, topologies};
use crate::workloads::Shape;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Error = Box<dyn std::error::Error>;
type Result<T> = std::result::Result<T, Error>;

/// Runs Logmill and then Apache Kafka as three nodes on loopback, checks their results, and compares them.
///
/// Needs Linux, and for Kafka a JDK 17 or later and Maven. Exits with 1 if a row failed.
#[derive(Parser)]
#[command(after_help = row_list())]
struct Arguments {
    /// The rows, or the first words of several, such as nexmark [default: all that are side by side]
    rows: Vec<String>,
    /// A quarter of the data (of failover and large-state, less), one run, and one tuning of Kafka
    #[arg(long)]
    quick: bool,
    /// Measured runs of each row, after the warm-up [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Multiplies the amount of data. Below 1 it also shortens the warm-up [default: 1]
    #[arg(long)]
    scale: Option<f64>,
    /// Run one system only
    #[arg(long, value_enum)]
    only: Option<Side>,
    /// Partitions of each topic, unless the row names a number
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=64))]
    partitions: u32,
    /// The text to count [default: Debian's dict-gcide]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// The memory for state on each of Logmill's nodes. Together they get what Kafka Streams has as heap
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    state_budget: String,
    /// The release to get from Maven Central, 4.2.0 or later
    #[arg(long, default_value = "4.3.0")]
    kafka_version: String,
    /// Where downloads and last-run.json are kept, and the nodes' data goes
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/side-by-side"))]
    directory: PathBuf,
    /// Print every run as JSON, instead of Markdown
    #[arg(long)]
    json: bool,
    /// Also write SVG charts here
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    /// Measure nothing, and report the JSON of an earlier run. Repeat it to let later files replace results
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rows", "quick", "runs", "scale", "only"])]
    from: Vec<PathBuf>,
}

fn row_list() -> String {
    let line = |(name, title): (&str, &str)| format!("  {name:<21}{title}\n");
    let shared: String = ROWS.iter().map(|row| line((row.name, row.title))).collect();
    format!("Rows:\n{shared}\nLogmill alone, when named:\n{}", alone::NAMES.map(line).concat())
}

fn main() -> ExitCode {
    let outcome = match std::env::args_os().next().unwrap_or_default() {
        name if name == COMMAND_NAME => {
            let register = |app: logmill::App, (name, define)| app.topology(name, define);
            return topologies::ALL.into_iter().fold(logmill::App::new(), register).run();
        }
        name if name == CLIENT_NAME => client::main(),
        _ => run(&Arguments::parse()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn read_report(file: &Path) -> Result<Report> {
    let json = fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    serde_json::from_slice(&json)
        .map_err(|error| format!("{} is not a run's JSON: {error}", file.display()).into())
}

fn run(arguments: &Arguments) -> Result<()> {
    let report = match arguments.from.split_first() {
        Some((first, later)) => {
            let mut report = read_report(first)?;
            for file in later {
                report.update(read_report(file)?).map_err(|error| format!("{}: {error}", file.display()))?;
            }
            report
        }
        None => compare(arguments)?,
    };
    if arguments.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{report}");
    }
    if let Some(directory) = &arguments.charts {
        report::charts::write(&report, directory)?;
    }
    let failed: Vec<_> =
        report.failures.iter().map(|failure| format!("{} on {}", failure.row, failure.side)).collect();
    if failed.is_empty() { Ok(()) } else { Err(format!("these failed: {}", failed.join(", ")).into()) }
}

fn compare(arguments: &Arguments) -> Result<Report> {
    let scale_or = |quick| arguments.scale.unwrap_or(if arguments.quick { quick } else { 1.0 });
    if !(1e-4..=1e3).contains(&scale_or(0.25)) {
        return Err("--scale must be between 0.0001 and 1000".into());
    }
    let is_alone = |name: &&str| alone::NAMES.iter().any(|(alone, _)| alone == name);
    let (alone, shared): (Vec<_>, Vec<_>) = arguments.rows.iter().map(String::as_str).partition(is_alone);
    let rows = if arguments.rows.is_empty() { ROWS.iter().collect() } else { rows::select(&shared)? };
    if cfg!(debug_assertions) {
        eprintln!("warning: this build is not optimised, so Logmill's figures mean nothing; add --release");
    }
    process::allow_huge_pages();
    fs::create_dir_all(&arguments.directory)?;
    let plan = Plan {
        shape: Shape::new(arguments.partitions, scale_or(0.25))?,
        runs: arguments.runs.unwrap_or(if arguments.quick { 1 } else { 3 }) as usize,
        is_quick: arguments.quick,
        cache: arguments.directory.canonicalize()?,
        kafka_version: arguments.kafka_version.clone(),
        state_budget: arguments.state_budget.clone(),
        text: arguments.text.clone(),
        jars: Default::default(),
    };
    let runs_on = |side: &Side| arguments.only.is_none_or(|only| only == *side);
    if runs_on(&Side::Kafka) && rows.iter().any(|row| !row.tunings.is_empty()) {
        // A missing JDK should show now, and not after Logmill's turn.
        plan.jars()?;
    }
    let mut comparison = Comparison::begin(&plan, rows)?;
    for side in [Side::Logmill, Side::Kafka].into_iter().filter(runs_on) {
        comparison.run_side(side)?;
    }
    for name in alone.into_iter().filter(|_| runs_on(&Side::Logmill)) {
        comparison.run_alone(name, scale_or(0.01))?;
    }
    Ok(comparison.report)
}
