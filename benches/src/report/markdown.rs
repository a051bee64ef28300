//! A report as Markdown tables.

use std::fmt::{self, Display, Formatter};

use super::target::Verdict;
use super::{NEXMARK_TITLE, Report, RowReport, three_digits};
use crate::machine::Machine;
use crate::rows::{Measured, Metric, Sample};
use crate::system::NODES;

/// The median, and the range of the runs.
fn figure(metric: Metric, side: &Measured) -> String {
    let ((least, most), divisor) = (side.range(), metric.unit_for(side.figure()).0);
    let mut text = metric.show(side.figure());
    if side.runs.len() > 1 {
        text += &format!(" ({} to {})", three_digits(least / divisor), three_digits(most / divisor));
    }
    if metric == Metric::P99Milliseconds {
        let p50 = side.median(|sample| sample.p50_milliseconds.unwrap_or(f64::NAN));
        text = format!("p99 {text}, p50 {}", three_digits(p50));
    }
    text
}

fn judgement(ratio: Option<f64>, verdict: Option<&Verdict>) -> String {
    let outcome =
        verdict.and_then(|verdict| verdict.met).map_or("-", |met| if met { "met" } else { "**short**" });
    let target = verdict.map_or("-", |verdict| &verdict.target);
    format!("{} | {target} | {outcome}", ratio.map_or("-".to_owned(), three_digits))
}

impl RowReport {
    fn both(&self, cell: impl Fn(&Measured) -> String) -> [String; 2] {
        [&self.logmill, &self.kafka].map(|side| side.as_ref().map_or("-".to_owned(), &cell))
    }
}

impl Report {
    fn figure_table(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "| Workload | Logmill | Kafka {} | Ratio | Target | |\n|---|---|---|---|---|---|",
            self.kafka_version
        )?;
        let last_query = self.rows.iter().rposition(|row| row.name.starts_with("nexmark"));
        for (index, row) in self.rows.iter().enumerate() {
            let mut cells = row.both(|side| figure(row.metric, side));
            for failure in self.failures.iter().filter(|failure| failure.row == row.name) {
                cells[usize::from(failure.side == "Kafka")] = "**failed**".to_owned();
            }
            writeln!(
                out,
                "| {} | {} | {} |",
                row.title,
                cells.join(" | "),
                judgement(row.ratio, row.verdict.as_ref())
            )?;
            if let Some(mean) = self.nexmark.as_ref().filter(|_| Some(index) == last_query) {
                writeln!(
                    out,
                    "| {NEXMARK_TITLE} | | | {} |",
                    judgement(Some(mean.ratio), Some(&mean.verdict))
                )?;
            }
        }
        writeln!(
            out,
            "\nThree nodes, three replicas, {} partitions unless the row says otherwise. Medians, with the range of \
             the runs.\nThe ratio is how many times better Logmill is.\n",
            self.partitions
        )
    }

    fn cost_table(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "| Logmill / Kafka | Work | CPU s | Brokers' CPU s | Peak MB | Kafka's tuning |")?;
        writeln!(out, "|---|---|---|---|---|---|")?;
        for row in &self.rows {
            let Some(amount) = row.logmill.as_ref().or(row.kafka.as_ref()).map(|side| side.amount) else {
                continue;
            };
            let work = match amount {
                1 => "-".to_owned(),
                ..1_000_000 => format!("{} k {}", three_digits(amount as f64 / 1e3), row.unit),
                _ => format!("{} M {}", three_digits(amount as f64 / 1e6), row.unit),
            };
            let cost = |decimals: usize, figure: fn(&Sample) -> f64| {
                row.both(|side| format!("{:.decimals$}", side.median(figure))).join(" / ")
            };
            let (cpu, brokers) =
                (cost(1, |run| run.cost.cpu_seconds), cost(1, |run| run.cost.broker_cpu_seconds));
            let memory = cost(0, |run| run.cost.peak_memory_bytes as f64 / 1e6);
            let tuning = row.kafka.as_ref().and_then(|side| side.tuning.as_deref()).unwrap_or("-");
            writeln!(out, "| {} | {work} | {cpu} | {brokers} | {memory} | {tuning} |", row.title)?;
        }
        writeln!(out)
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            self.figure_table(out)?;
            self.cost_table(out)?;
        }
        self.idle.iter().try_for_each(|idle| idle.fmt(out))?;
        self.large_state.iter().try_for_each(|large_state| large_state.fmt(out))?;
        self.growth.iter().try_for_each(|growth| growth.fmt(out))?;
        self.machine.fmt(out)?;
        self.failures.iter().try_for_each(|failure| {
            let cause = failure.error.lines().next().unwrap_or_default();
            writeln!(out, "\n`{}` failed on {}: {cause}", failure.row, failure.side)
        })
    }
}

impl Display for Machine {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let synced = self.synced_bytes_per_second / 1e6;
        let each = synced / NODES as f64;
        writeln!(out, "| Machine | |\n|---|---|")?;
        writeln!(out, "| Processor | {}, {} cores |", self.processor, self.cores)?;
        writeln!(out, "| Memory | {:.0} GiB |", self.memory_bytes as f64 / f64::from(1 << 30))?;
        writeln!(
            out,
            "| Synced appends to eight files | {synced:.0} MB/s, or {each:.0} MB/s for each of three replicas |"
        )?;
        writeln!(
            out,
            "| One TCP connection on loopback | {:.0} MB/s |",
            self.loopback_bytes_per_second / 1e6
        )?;
        self.plain_loop_words_per_second.iter().try_for_each(|rate| {
            writeln!(out, "| Word count as a plain loop | {:.1} M words/s |", rate / 1e6)
        })
    }
}
