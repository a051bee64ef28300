//! The speed of jobs.

use std::collections::BTreeMap;

use super::work::Prepared;
use super::{Bench, Sample, topics};
use crate::Result;
use crate::system::Job;
use crate::workloads::{Shape, Workload};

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
        let (seconds, cost) = bench.meter(|system| system.run_job(&job))?;
        bench.system()?.stop_job(&job)?;
        bench.check(&job.name, &expected)?;
        bench.system()?.delete_topics(&job.name)?;
        Ok(Sample::rate(amount, seconds, cost))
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
