//! One whole run: the machine's limits, Logmill's rows, Kafka's, and what Logmill does alone.

use std::fs;
use std::time::Instant;

use crate::alone::{growth, idle, large_state};
use crate::directory::{self, in_empty_directory};
use crate::machine::Machine;
use crate::report::{Failure, Report, RowReport};
use crate::rows::{Bench, Plan, Row, Side, Work, measure};
use crate::system::logmill::Logmill;
use crate::{Error, Result};

pub struct Comparison<'a> {
    plan: &'a Plan,
    rows: Vec<&'static Row>,
    pub report: Report,
}

impl<'a> Comparison<'a> {
    pub fn begin(plan: &'a Plan, rows: Vec<&'static Row>) -> Result<Self> {
        let mut machine =
            in_empty_directory(&plan.cache, |directory| Machine::measure(directory, plan.shape.scale))?;
        if rows.iter().any(|row| row.work == Work::WordCount) {
            // Without the text the word count fails too, and says why.
            machine.plain_loop_words_per_second =
                plan.corpus().and_then(|text| text.plain_loop_words_per_second()).ok();
        }
        let report = Report {
            machine,
            kafka_version: plan.kafka_version.clone(),
            partitions: plan.shape.partitions,
            scale: plan.shape.scale,
            state_budget: plan.state_budget.clone(),
            rows: rows.iter().map(|row| RowReport::new(row)).collect(),
            ..Report::default()
        };
        Ok(Self { plan, rows, report })
    }

    pub fn run_side(&mut self, side: Side) -> Result<()> {
        let mut bench = Bench::new(self.plan, side);
        for (index, row) in self.rows.clone().into_iter().enumerate() {
            if side == Side::Kafka && row.tunings.is_empty() {
                continue;
            }
            // Rows that differ only in what Logmill is set against share its runs.
            let twin = self.rows[..index]
                .iter()
                .position(|earlier| side == Side::Logmill && earlier.work == row.work);
            let shared = twin.and_then(|twin| self.report.rows[twin].logmill.clone());
            let began = Instant::now();
            match (shared.map_or_else(|| measure(row, &mut bench), Ok), side) {
                (Ok(measured), Side::Logmill) => self.report.rows[index].logmill = Some(measured),
                (Ok(measured), Side::Kafka) => self.report.rows[index].kafka = Some(measured),
                (Err(error), _) => self.note_failure(row.name, side, &error)?,
            }
            eprintln!("{side:?}, {}: took {:.0} s", row.name, began.elapsed().as_secs_f64());
            self.save()?;
        }
        drop(bench);
        directory::remove(&self.plan.cache)
    }

    /// `name` is one of [`crate::alone::NAMES`].
    pub fn run_alone(&mut self, name: &str, large_state_scale: f64) -> Result<()> {
        let (Plan { cache, shape, .. }, report) = (self.plan, &mut self.report);
        let outcome = match name {
            "idle" => in_empty_directory(cache, |directory| {
                idle::measure(&mut Logmill::start(directory)?, shape.scaled(3000) as u32)
            })
            .map(|idle| report.idle = Some(idle)),
            "large-state" => in_empty_directory(cache, |directory| {
                large_state::measure(directory, shape.partitions, large_state_scale)
            })
            .map(|large_state| report.large_state = Some(large_state)),
            _ => growth::measure(cache, shape.partitions, shape.scale)
                .map(|growth| report.growth = Some(growth)),
        };
        outcome.or_else(|error| self.note_failure(name, Side::Logmill, &error))?;
        self.save()
    }

    fn note_failure(&mut self, row: &str, side: Side, error: &Error) -> Result<()> {
        let side = format!("{side:?}");
        let logs = directory::keep_logs(&self.plan.cache, &format!("{row}-{}", side.to_lowercase()))?;
        eprintln!("error: {side}, {row}: {error}\nThe logs are in {}", logs.display());
        self.report.failures.push(Failure { row: row.to_owned(), side, error: error.to_string() });
        Ok(())
    }

    /// So that even a run that is cut short leaves its results.
    fn save(&mut self) -> Result<()> {
        self.report.judge();
        Ok(fs::write(self.plan.cache.join("last-run.json"), serde_json::to_string_pretty(&self.report)?)?)
    }
}
