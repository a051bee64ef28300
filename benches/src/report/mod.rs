//! The results. They are kept as JSON, from which Markdown and charts are made.

pub mod charts;
mod markdown;
pub mod target;

use serde::{Deserialize, Serialize};

use self::target::{Figures, Verdict};
use crate::alone::growth::Growth;
use crate::alone::idle::Idle;
use crate::alone::large_state::LargeState;
use crate::machine::Machine;
use crate::rows::{Measured, Metric, NEXMARK_TARGET, ROWS, Row, Sample, Work};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub machine: Machine,
    pub kafka_version: String,
    pub partitions: u32,
    pub scale: f64,
    pub state_budget: String,
    pub rows: Vec<RowReport>,
    /// Present once every query has a ratio.
    pub nexmark: Option<Mean>,
    pub idle: Option<Idle>,
    pub large_state: Option<LargeState>,
    pub growth: Option<Growth>,
    pub failures: Vec<Failure>,
}

#[derive(Serialize, Deserialize)]
pub struct RowReport {
    pub name: String,
    pub title: String,
    pub metric: Metric,
    pub unit: String,
    pub logmill: Option<Measured>,
    pub kafka: Option<Measured>,
    /// How many times better Logmill's median is than Kafka's.
    pub ratio: Option<f64>,
    pub verdict: Option<Verdict>,
}

/// The geometric mean of several rows' ratios.
#[derive(Serialize, Deserialize)]
pub struct Mean {
    pub ratio: f64,
    pub verdict: Verdict,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub row: String,
    pub side: String,
    pub error: String,
}

const NEXMARK_TITLE: &str = "Nexmark, geometric mean";

impl Measured {
    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        let mut figures: Vec<_> = self.runs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        let at = |index: usize| figures.get(index).copied().unwrap_or(f64::NAN);
        (at(figures.len() / 2) + at(figures.len().saturating_sub(1) / 2)) / 2.0
    }

    fn figure(&self) -> f64 {
        self.median(|sample| sample.figure)
    }

    fn range(&self) -> (f64, f64) {
        self.runs
            .iter()
            .fold((f64::MAX, 0.0), |(least, most), run| (least.min(run.figure), most.max(run.figure)))
    }
}

impl RowReport {
    pub fn new(row: &Row) -> Self {
        let [name, title, unit] = [row.name, row.title, row.work.unit()].map(str::to_owned);
        Self {
            name,
            title,
            metric: row.work.metric(),
            unit,
            logmill: None,
            kafka: None,
            ratio: None,
            verdict: None,
        }
    }

    fn figures(&self) -> Figures {
        let both = self.logmill.as_ref().zip(self.kafka.as_ref());
        let broker_cpu = |side: &Measured| side.median(|sample| sample.cost.broker_cpu_seconds);
        Figures {
            logmill: self.logmill.as_ref().map(Measured::figure),
            ratio: both.map(|(ours, theirs)| self.metric.advantage(ours.figure(), theirs.figure())),
            share_of_broker_cpu: both.map(|(ours, theirs)| broker_cpu(ours) / broker_cpu(theirs)),
        }
    }
}

impl Report {
    /// Takes each result and failure of a later run in place of what that row had on that side.
    pub fn update(&mut self, later: Report) -> crate::Result<()> {
        if (later.partitions, later.scale) != (self.partitions, self.scale) {
            return Err("its --partitions or --scale differs from the first run's".into());
        }
        // Only Logmill's figures are set against the machine's limits.
        if later.rows.iter().any(|row| row.logmill.is_some()) {
            if later.state_budget != self.state_budget && self.rows.iter().any(|row| row.logmill.is_some()) {
                return Err("its --state-budget differs from that of Logmill's earlier results".into());
            }
            self.state_budget = later.state_budget;
            let plain_loop =
                later.machine.plain_loop_words_per_second.or(self.machine.plain_loop_words_per_second);
            self.machine = later.machine;
            self.machine.plain_loop_words_per_second = plain_loop;
        }
        for mut row in later.rows {
            let results = [row.logmill.take(), row.kafka.take()];
            let index =
                self.rows.iter().position(|earlier| earlier.name == row.name).unwrap_or(self.rows.len());
            if index == self.rows.len() {
                self.rows.push(row);
            }
            let RowReport { name, logmill, kafka, .. } = &mut self.rows[index];
            for ((side, kept), result) in [("Logmill", logmill), ("Kafka", kafka)].into_iter().zip(results) {
                let is_here = |failure: &Failure| failure.row == *name && failure.side == side;
                if result.is_some() || later.failures.iter().any(is_here) {
                    self.failures.retain(|failure| !is_here(failure));
                    *kept = result;
                }
            }
        }
        let alone = [
            ("idle", later.idle.is_some()),
            ("large-state", later.large_state.is_some()),
            ("growth", later.growth.is_some()),
        ];
        self.failures.retain(|failure| !alone.iter().any(|&(name, ran)| ran && failure.row == name));
        self.failures.extend(later.failures);
        self.idle = later.idle.or(self.idle.take());
        self.large_state = later.large_state.or(self.large_state.take());
        self.growth = later.growth.or(self.growth.take());
        self.rows.sort_by_key(|result| ROWS.iter().position(|row| row.name == result.name));
        self.judge();
        Ok(())
    }

    /// Works out the ratios and verdicts from the runs so far.
    pub fn judge(&mut self) {
        for result in &mut self.rows {
            let target = ROWS.iter().find(|row| row.name == result.name).and_then(|row| row.target);
            let figures = result.figures();
            (result.ratio, result.verdict) =
                (figures.ratio, target.map(|target| target.judge(&figures, &self.machine)));
        }
        let queries = ROWS.iter().filter(|row| matches!(row.work, Work::Nexmark(_)));
        let ratio_of = |query: &Row| self.rows.iter().find(|result| result.name == query.name)?.ratio;
        self.nexmark = queries.map(ratio_of).collect::<Option<Vec<_>>>().map(|ratios| {
            let ratio = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
            let figures = Figures { ratio: Some(ratio), ..Figures::default() };
            Mean { ratio, verdict: NEXMARK_TARGET.judge(&figures, &self.machine) }
        });
    }
}

impl Metric {
    /// The divisor and unit that suit a figure of this size.
    fn unit_for(self, figure: f64) -> (f64, &'static str) {
        match self {
            Self::PerSecond if figure >= 1e6 => (1e6, "M/s"),
            Self::PerSecond => (1e3, "k/s"),
            Self::P99Milliseconds => (1.0, "ms"),
            Self::Seconds => (1.0, "s"),
            Self::Megabytes => (1.0, "MB"),
        }
    }

    pub fn show(self, figure: f64) -> String {
        let (divisor, unit) = self.unit_for(figure);
        format!("{} {unit}", three_digits(figure / divisor))
    }
}

fn three_digits(figure: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| figure < bound).count();
    format!("{figure:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::select;

    fn judged(names: &[&str], figures: impl Fn(&str) -> [&'static [f64]; 2]) -> Report {
        let result = |row: &Row| {
            let [logmill, kafka] = figures(row.name).map(|figures| {
                let runs = figures.iter().map(|&figure| Sample { figure, ..Sample::default() }).collect();
                Some(Measured { runs, ..Measured::default() })
            });
            RowReport { logmill, kafka, ..RowReport::new(row) }
        };
        let mut report =
            Report { rows: select(names).unwrap().into_iter().map(result).collect(), ..Report::default() };
        report.judge();
        report
    }

    #[test]
    fn a_higher_rate_and_a_lower_latency_are_better() {
        let report = judged(&["consume", "latency-8"], |_| [&[9.0, 100.0, 1.0], &[2.0, 4.0]]);
        let results = report.rows.iter().map(|row| (row.ratio.unwrap(), row.verdict.as_ref().unwrap().met));
        assert_eq!(Vec::from_iter(results), [(3.0, Some(true)), (1.0 / 3.0, Some(false))]);
    }

    #[test]
    fn a_later_run_replaces_only_what_it_measured() {
        let mut report = judged(&["consume-tail"], |_| [&[8.0], &[1.0]]);
        report.machine.cores = 2;
        let [row, side, error] = ["consume-tail", "Kafka", "lost"].map(str::to_owned);
        report.failures.push(Failure { row, side, error });

        let mut kafka_again = judged(&["consume-tail"], |_| [&[1.0], &[4.0]]);
        kafka_again.rows[0].logmill = None;
        report.update(kafka_again).unwrap();
        assert_eq!((report.rows[0].ratio, report.machine.cores, report.failures.len()), (Some(2.0), 2, 0));

        report.update(judged(&["consume"], |_| [&[3.0], &[1.0]])).unwrap();
        assert_eq!(Vec::from_iter(report.rows.iter().map(|row| row.ratio)), [Some(3.0), Some(2.0)]);
        assert_eq!(report.machine.cores, 0);
        assert!(report.update(Report { scale: 0.5, ..Report::default() }).is_err());
    }

    #[test]
    fn state_budgets_must_agree_only_among_logmills_results() {
        let with_budget = |budget: &str| Report {
            state_budget: budget.to_owned(),
            ..judged(&["consume-tail"], |_| [&[8.0], &[1.0]])
        };
        let mut report = with_budget("1GiB");
        report.rows[0].logmill = None;
        report.update(with_budget("256MiB")).unwrap();
        assert_eq!(report.state_budget, "256MiB");
        assert!(report.update(with_budget("1GiB")).is_err());
    }

    #[test]
    fn nexmark_has_a_geometric_mean_only_of_all_its_queries() {
        let figures = |name: &str| [if name == "nexmark-q0" { &[256.0][..] } else { &[1.0] }, &[1.0]];
        let mean = judged(&["nexmark"], figures).nexmark.unwrap();
        assert_eq!((mean.ratio, mean.verdict.met), (2.0, Some(false)));
        assert!(judged(&["nexmark-q0"], figures).nexmark.is_none());
    }
}
