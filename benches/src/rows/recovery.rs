//! Coming back, and coming up: failover, restoring, starting, and what an idle cluster takes.
//!
//! The job with state is the stream-table join, since each of its outputs shows a whole row of the table.

use std::time::{Duration, Instant};

use super::jobs::with_empty_inputs;
use super::work::Prepared;
use super::{Bench, Plan, Sample};
use crate::Result;
use crate::meter::{Cost, cpu_seconds, memory_bytes, meter};
use crate::system::Job;
use crate::system::request::{Flow, Request, Resumed, Tally};
use crate::workloads::operators::Table;

const LOOKUPS_PER_SECOND: u64 = 1000;
/// So that every partition has some.
const FEWEST_ROWS: u64 = 1000;
/// After a restore, one key in this many is looked up.
const SAMPLE_STEP: usize = 7;
const IDLE_TIME: Duration = Duration::from_secs(15);

fn join_job(bench: &mut Bench) -> Result<Job> {
    with_empty_inputs(bench, "stream-table", &["table", "stream"])
}

fn fill(bench: &mut Bench, job: &Job, table: Table) -> Result<()> {
    bench.load(&job.inputs["table"], table.input(&bench.plan.shape))?;
    bench.system()?.await_job(job)
}

pub fn failover(plan: &Plan) -> Prepared {
    // New instances of Kafka Streams can take minutes to load even a quarter of the full table.
    let rows = if plan.is_quick { 40_000 } else { 1_000_000 };
    let table = Table { rows: plan.shape.scaled(rows).max(FEWEST_ROWS), row_bytes: 1000 };
    Prepared::new(table.rows, move |bench| {
        let job = join_job(bench)?;
        bench.system()?.start_spread_job(&job)?;
        fill(bench, &job, table)?;

        let victim = bench.system()?.busiest_process(&job)?;
        let flow =
            Flow { input: job.inputs["stream"].clone(), output: job.name.clone(), rate: LOOKUPS_PER_SECOND };
        let request =
            Request::Failover { flow, keys: table.rows, kill_after: 2 * LOOKUPS_PER_SECOND, victim };
        let (resumed, cost) = bench.meter(|system| system.ask::<Resumed>(&request))?;

        bench.system()?.await_job(&job)?;
        let lookups = (0..resumed.sent).map(|number| (number % table.rows, number.to_be_bytes().into()));
        bench.check(&job.name, &table.look_up(&bench.plan.shape, lookups).1)?;
        bench.system()?.stop_job(&job)?;
        bench.clear().map(|()| Sample::new(resumed.seconds, cost))
    })
}

pub fn restore(bench: &mut Bench) -> Result<Prepared> {
    let shape = bench.plan.shape;
    let table = Table { rows: shape.scaled(2_000_000).max(FEWEST_ROWS), row_bytes: 100 };
    let job = join_job(bench)?;
    bench.system()?.start_job(&job)?;
    fill(bench, &job, table)?;
    bench.lasting_job = Some(job.clone());

    let lookups = move |round: u64| {
        let keys = (round % SAMPLE_STEP as u64..table.rows).step_by(SAMPLE_STEP);
        keys.map(move |key| (key, round.to_be_bytes().into()))
    };
    let mut rounds = 0;
    Ok(Prepared::new(table.rows, move |bench| {
        let (seconds, cost) = bench.system()?.restore_stores(&job)?;
        bench.load(&job.inputs["stream"], table.look_up(&shape, lookups(rounds)).0)?;
        bench.system()?.await_job(&job)?;
        rounds += 1;
        bench.check(&job.name, &table.look_up(&shape, (0..rounds).flat_map(lookups)).1)?;
        Ok(Sample::rate(table.rows, seconds, cost))
    }))
}

/// Leaves a new cluster running, with one topic and one record.
fn first_acknowledgement(bench: &mut Bench) -> Result<Sample> {
    let (topic, partitions, size) = ("first", bench.plan.shape.partitions, 100);
    let system = bench.renew(bench.tuning, false)?;
    let ((seconds, broker_cpu_seconds), cost) = meter(&[], || {
        let start = Instant::now();
        system.launch()?;
        system.request(&Request::FirstWrite { topic: topic.to_owned(), partitions, size })?;
        Ok((
            start.elapsed().as_secs_f64(),
            system.node_ids().into_iter().map(cpu_seconds).sum::<Result<_>>()?,
        ))
    })?;
    let cost = Cost { broker_cpu_seconds, ..cost };
    system.consume(topic)?.tally.check(Tally::of_numbered(1, size))?;
    Ok(Sample::new(seconds, cost))
}

pub fn start(bench: &mut Bench) -> Result<Sample> {
    let sample = first_acknowledgement(bench)?;
    bench.discard();
    Ok(sample)
}

pub fn idle_memory(bench: &mut Bench) -> Result<Sample> {
    first_acknowledgement(bench)?;
    let time = IDLE_TIME.mul_f64(bench.plan.shape.scale.min(1.0));
    let (bytes, cost) = bench.meter(|system| {
        std::thread::sleep(time);
        system.node_ids().into_iter().map(memory_bytes).sum::<Result<u64>>()
    })?;
    bench.discard();
    Ok(Sample::new(bytes as f64 / 1e6, cost))
}
