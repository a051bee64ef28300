//! Ten times the data, the keys and the partitions: how time and a node's resources grow with each.

use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use super::large_state;
use crate::Result;
use crate::directory::in_empty_directory;
use crate::meter::peak_memory_of;
use crate::process::Process;
use crate::system::System;
use crate::system::logmill::Logmill;

const RECORD_BYTES: usize = 100;
const RECORDS_PER_PARTITION: u64 = 1000;
const PARTITIONS_PER_TOPIC: u32 = 100;

#[derive(Serialize, Deserialize)]
pub struct Growth(Vec<Step>);

/// One size of one workload, on a cluster of its own. Resources are those of the node that has most.
#[derive(Serialize, Deserialize)]
struct Step {
    unit: String,
    amount: u32,
    seconds: f64,
    peak_memory_bytes: u64,
    descriptors: u64,
    maps: u64,
    disk_bytes: u64,
}

/// Does and checks an amount of work, given the directory for its logs and the partitions of a topic.
type Work = fn(&mut Logmill, &Path, u32, u32) -> Result<()>;

pub fn measure(cache: &Path, partitions: u32, scale: f64) -> Result<Growth> {
    let workloads: [(_, _, Work); 3] =
        [("records", 4e6, much_data), ("keys", 1e6, many_keys), ("partitions", 300.0, many_partitions)];
    let mut steps = Vec::new();
    for (unit, usual, work) in workloads {
        for amount in [1.0, 10.0].map(|times| ((usual * scale).ceil() * times) as u32) {
            eprintln!("Logmill: {amount} {unit}");
            steps.push(in_empty_directory(cache, |directory| {
                let mut logmill = Logmill::start(directory)?;
                let ids: Vec<_> = logmill.nodes.iter().map(Process::id).collect();
                let began = Instant::now();
                let ((), peaks) =
                    peak_memory_of(ids.clone(), || work(&mut logmill, directory, partitions, amount))?;
                Ok(Step {
                    unit: unit.to_owned(),
                    amount,
                    seconds: began.elapsed().as_secs_f64(),
                    peak_memory_bytes: peaks.into_iter().max().unwrap_or(0),
                    descriptors: most(&ids, |id| Ok(fs::read_dir(format!("/proc/{id}/fd"))?.count() as u64))?,
                    maps: most(&ids, |id| {
                        Ok(fs::read_to_string(format!("/proc/{id}/maps"))?.lines().count() as u64)
                    })?,
                    disk_bytes: most(&[1, 2, 3], |node| disk_bytes(&directory.join(format!("node-{node}"))))?,
                })
            })?);
        }
    }
    Ok(Growth(steps))
}

fn most(of: &[u32], figure: impl Fn(u32) -> Result<u64>) -> Result<u64> {
    of.iter().try_fold(0, |most, one| Ok(figure(*one)?.max(most)))
}

fn disk_bytes(directory: &Path) -> Result<u64> {
    // It fails if a file vanishes under it, and still gives the sum.
    let output = Command::new("du").arg("-sB1").arg(directory).output()?;
    Ok(String::from_utf8(output.stdout)?.split('\t').next().unwrap_or_default().parse()?)
}

fn write_and_read(logmill: &mut dyn System, topic: &str, partitions: u32, records: u64) -> Result<()> {
    logmill.create_topic(topic, partitions)?;
    logmill.write_and_read(topic, records, RECORD_BYTES)
}

fn much_data(logmill: &mut Logmill, _: &Path, partitions: u32, records: u32) -> Result<()> {
    write_and_read(logmill, "records", partitions, records.into())
}

fn many_keys(logmill: &mut Logmill, directory: &Path, partitions: u32, keys: u32) -> Result<()> {
    large_state::load_and_check(logmill, directory, partitions, keys)
}

fn many_partitions(logmill: &mut Logmill, _: &Path, _: u32, partitions: u32) -> Result<()> {
    (0..partitions).step_by(PARTITIONS_PER_TOPIC as usize).try_for_each(|first| {
        let count = PARTITIONS_PER_TOPIC.min(partitions - first);
        write_and_read(logmill, &format!("wide-{first}"), count, u64::from(count) * RECORDS_PER_PARTITION)
    })
}

impl fmt::Display for Growth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "| Work | Seconds | Peak MB | Descriptors | Maps | Disk, MB |\n|---|---|---|---|---|---|"
        )?;
        for Step { unit, amount, seconds, peak_memory_bytes, descriptors, maps, disk_bytes } in &self.0 {
            let [memory, disk] = [peak_memory_bytes, disk_bytes].map(|bytes| bytes / 1_000_000);
            writeln!(out, "| {amount} {unit} | {seconds:.1} | {memory} | {descriptors} | {maps} | {disk} |")?;
        }
        writeln!(out)
    }
}
