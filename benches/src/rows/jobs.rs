//! The speed of jobs.

use std::collections::BTreeMap;

use super::bench::Purpose;
use super::work::Prepared;
use super::{Bench, Sample, topics};
use crate::Result;
use crate::system::Job;
use crate::workloads::{Shape, Workload};

/// By then a JVM has compiled the job's code.
const LONGEST_WARM_UP_SECONDS: f64 = 15.0;

pub fn throughput(bench: &mut Bench, workload: Workload) -> Result<Prepared> {
    let Workload { topology, sql, inputs: records, amount, expected } = workload;
    let mut inputs = BTreeMap::new();
    for input in records {
        let topic = bench.topic(input.role)?;
        inputs.insert(input.role, topic.clone());
        bench.load(&topic, input)?;
    }
    Ok(Prepared::new(amount, move |bench| {
        let job = Job { name: bench.topic("output")?, topology, sql, inputs: inputs.clone() };
        let limit = match bench.purpose {
            Purpose::WarmUp => Some(LONGEST_WARM_UP_SECONDS),
            Purpose::Challenge(rate) => Some(amount as f64 / rate),
            Purpose::Measure => None,
        };
        let (seconds, cost) = bench.meter(|system| system.run_job_within(&job, limit))?;
        let in_time = limit.is_none_or(|limit| seconds < limit);
        bench.system()?.stop_job(&job)?;
        if in_time && bench.purpose != Purpose::WarmUp {
            bench.check(&job.name, &expected)?;
        }
        bench.system()?.delete_topics(&job.name)?;
        // A run that may be unfinished has no rate, so it cannot win a trial.
        Ok(Sample::rate(if in_time { amount } else { 0 }, seconds, cost))
    }))
}

/// A native job with new, empty topics.
pub fn with_empty_inputs(bench: &mut Bench, topology: &'static str, roles: &[&'static str]) -> Result<Job> {
    let inputs = roles.iter().map(|&role| Ok((role, bench.topic(role)?))).collect::<Result<_>>()?;
    Ok(Job { name: bench.topic("output")?, topology, sql: None, inputs })
}

pub fn latency(shape: &Shape) -> Prepared {
    Prepared::new(topics::paced_records(shape), |bench| {
        let job = with_empty_inputs(bench, "relay", &["input"])?;
        bench.system()?.start_job(&job)?;
        let sample = topics::echo(bench, &job.inputs["input"], &job.name)?;
        bench.system()?.stop_job(&job)?;
        bench.clear().map(|()| sample)
    })
}
