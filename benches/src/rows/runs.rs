//! The runs of one row on one side: warming up, choosing Kafka's best tuning, and measuring.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::bench::Purpose;
use super::{Bench, Row, Side, Work};
use crate::Result;
use crate::meter::Cost;
use crate::system::kafka::settings::{BULK, QUICK_FAILOVER, Tuning};

/// How long a JVM repeats a row before it is measured, at scale 1 and above.
const NEW_JVM_WARM_UP: Duration = Duration::from_secs(30);
const USED_JVM_WARM_UP: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    /// In the row's metric.
    pub figure: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50_milliseconds: Option<f64>,
    #[serde(flatten)]
    pub cost: Cost,
}

impl Sample {
    pub fn new(figure: f64, cost: Cost) -> Self {
        Self { figure, p50_milliseconds: None, cost }
    }

    pub fn rate(amount: u64, seconds: f64, cost: Cost) -> Self {
        Self::new(amount as f64 / seconds, cost)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Measured {
    pub amount: u64,
    /// The one that Kafka did best with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<String>,
    pub runs: Vec<Sample>,
}

/// After an error the cluster is gone, and the next row starts another.
pub fn measure(row: &Row, bench: &mut Bench) -> Result<Measured> {
    let needs_java_client = bench.side == Side::Logmill && row.work.uses_kafkas_tools();
    if needs_java_client {
        bench.discard();
    }
    let measured = warm_up_and_run(row, bench, needs_java_client);
    let measured = measured.and_then(|measured| bench.clear().map(|()| measured));
    // An idle JVM would count towards the memory of later rows.
    if needs_java_client || measured.is_err() {
        bench.discard();
    }
    measured
}

fn warm_up_and_run(row: &Row, bench: &mut Bench, needs_java_client: bool) -> Result<Measured> {
    let (plan, side, is_new) = (bench.plan, bench.side, !bench.has_cluster());
    let tunings = match side {
        Side::Kafka if !plan.is_quick => row.tunings,
        Side::Kafka if row.work == Work::Failover => QUICK_FAILOVER,
        Side::Kafka => &row.tunings[..1],
        Side::Logmill => &[BULK],
    };
    let shares_cluster = !matches!(row.work, Work::Start | Work::IdleMemory);
    if shares_cluster && is_new {
        let system = bench.renew(&BULK, needs_java_client)?;
        system.launch()?;
        system.await_ready()?;
    }
    let tune = |bench: &mut Bench, tuning: &'static Tuning| {
        bench.tuning = tuning;
        if shares_cluster { bench.system()?.tune(tuning) } else { Ok(()) }
    };
    tune(bench, &tunings[0])?;
    let mut prepared = row.work.prepare(bench)?;
    let mut run = |tuning: &'static Tuning, purpose: Purpose| {
        tune(bench, tuning)?;
        bench.purpose = purpose;
        let sample = (prepared.run)(bench)?;
        let tuning = if side == Side::Kafka { format!(" ({})", tuning.name) } else { String::new() };
        let purpose = match purpose {
            Purpose::WarmUp => "warm-up",
            Purpose::Challenge(_) => "trial",
            Purpose::Measure => "measured",
        };
        let figure =
            if sample.figure > 0.0 { row.work.metric().show(sample.figure) } else { "cut short".to_owned() };
        eprintln!("{side:?}, {}, {purpose}{tuning}: {figure}", row.name);
        Result::Ok(sample)
    };

    if row.work.warms_up() {
        let time = match (side == Side::Kafka || needs_java_client, is_new) {
            (false, _) => Duration::ZERO,
            (true, true) => NEW_JVM_WARM_UP,
            (true, false) => USED_JVM_WARM_UP,
        };
        let warm_at = Instant::now() + time.mul_f64(plan.shape.scale.min(1.0));
        while run(&tunings[0], Purpose::WarmUp).map(|_| Instant::now() < warm_at)? {}
        // Stores and caches have code of their own to warm.
        for (index, tuning) in tunings.iter().enumerate().skip(1) {
            if !tunings[..index].iter().any(|earlier| earlier.warms(tuning)) {
                run(tuning, Purpose::WarmUp)?;
            }
        }
    }
    // The winning trial counts as the first run, which saves time and errs on Kafka's side.
    let mut best = (&tunings[0], run(&tunings[0], Purpose::Measure)?);
    for tuning in &tunings[1..] {
        let sample = run(tuning, Purpose::Challenge(best.1.figure))?;
        if row.work.metric().advantage(sample.figure, best.1.figure) > 1.0 {
            best = (tuning, sample);
        }
    }
    let mut runs = vec![best.1];
    while runs.len() < plan.runs {
        runs.push(run(best.0, Purpose::Measure)?);
    }
    Ok(Measured {
        amount: prepared.amount,
        tuning: (side == Side::Kafka).then(|| best.0.name.to_owned()),
        runs,
    })
}
