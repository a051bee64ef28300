//! The results, as JSON or as Markdown.

use std::fmt;

use serde::Serialize;

use crate::growth::Growth;
use crate::idle::Idle;
use crate::large_state::LargeState;
use crate::machine::Machine;
use crate::rows::Sample;

#[derive(Serialize)]
pub struct Report {
    pub machine: Machine,
    pub kafka_version: String,
    pub partitions: u32,
    pub rows: Vec<RowReport>,
    pub idle: Option<Idle>,
    pub large_state: Option<LargeState>,
    pub growth: Option<Growth>,
}

#[derive(Serialize)]
pub struct RowReport {
    pub title: &'static str,
    pub unit: &'static str,
    pub amount: u64,
    pub logmill: Vec<Sample>,
    pub kafka: Vec<Sample>,
}

fn median(samples: &[Sample], figure: fn(&Sample) -> f64) -> Option<f64> {
    let mut figures: Vec<_> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    Some((figures.get(figures.len() / 2)? + figures[(figures.len() - 1) / 2]) / 2.0)
}

fn cell(figure: Option<f64>, decimals: usize) -> String {
    figure.map_or("-".to_owned(), |figure| format!("{figure:.decimals$}"))
}

/// The median in millions a second, and the range.
fn rate(samples: &[Sample]) -> String {
    let rates = || samples.iter().map(|sample| sample.per_second / 1e6);
    let middle = cell(median(samples, |sample| sample.per_second / 1e6), 3);
    if samples.len() < 2 {
        return middle;
    }
    format!("{middle} ({:.3} to {:.3})", rates().fold(f64::MAX, f64::min), rates().fold(0.0, f64::max))
}

impl fmt::Display for RowReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let both = |figure| [median(&self.logmill, figure), median(&self.kafka, figure)];
        let [ours, theirs] = both(|sample| sample.per_second);
        let ratio = cell(ours.zip(theirs).map(|(ours, theirs)| ours / theirs), 2);
        let cpu = both(|sample| sample.cpu_seconds).map(|figure| cell(figure, 1)).join(" / ");
        let memory =
            both(|sample| sample.peak_memory_bytes as f64 / 1e6).map(|figure| cell(figure, 0)).join(" / ");
        let (title, amount, unit) = (self.title, self.amount as f64 / 1e6, self.unit);
        let (ours, theirs) = (rate(&self.logmill), rate(&self.kafka));
        writeln!(out, "| {title}, {amount:.2} M {unit} | {ours} | {theirs} | {ratio} | {cpu} | {memory} |")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            let kafka = &self.kafka_version;
            writeln!(
                out,
                "| Workload | Logmill, M/s | Kafka {kafka}, M/s | Ratio | CPU s, Logmill / Kafka | Peak MB, Logmill / Kafka |"
            )?;
            writeln!(out, "|---|---|---|---|---|---|")?;
            self.rows.iter().try_for_each(|row| row.fmt(out))?;
            writeln!(
                out,
                "\nThree nodes, three replicas, {} partitions. Medians, with the range of the runs.\n",
                self.partitions
            )?;
        }
        if let Some(idle) = &self.idle {
            writeln!(
                out,
                "| {} idle partitions | Share of a core | Memory, MB |\n|---|---|---|",
                idle.partitions
            )?;
            for (node, id) in idle.nodes.iter().zip(1..) {
                writeln!(
                    out,
                    "| Node {id} | {:.1}% | {} |",
                    node.share_of_a_core * 100.0,
                    node.memory_bytes / 1_000_000
                )?;
            }
            writeln!(
                out,
                "\nEvery partition answered again within {:.1} s of killing node 1.\n",
                idle.failover_seconds
            )?;
        }
        if let Some(large_state) = &self.large_state {
            large_state.fmt(out)?;
        }
        if let Some(growth) = &self.growth {
            growth.fmt(out)?;
        }
        let machine = &self.machine;
        let synced = machine.synced_bytes_per_second / 1e6;
        writeln!(out, "| Machine | |\n|---|---|")?;
        writeln!(out, "| Processor | {}, {} cores |", machine.processor, machine.cores)?;
        writeln!(out, "| Memory | {:.0} GiB |", machine.memory_bytes as f64 / f64::from(1 << 30))?;
        writeln!(
            out,
            "| Synced appends to eight files | {synced:.0} MB/s, or {:.0} MB/s for each of three replicas |",
            synced / 3.0
        )?;
        match machine.plain_loop_words_per_second {
            Some(rate) => writeln!(out, "| Word count as a plain loop | {:.1} M words/s |", rate / 1e6),
            None => Ok(()),
        }
    }
}
