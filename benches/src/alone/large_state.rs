//! A table far larger than the memory for state: what it costs, and how soon a standby takes over.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::meter::peak_memory_of;
use crate::process::Process;
use crate::system::System;
use crate::system::logmill::Logmill;

const KEYS: f64 = 20e6;
const BUDGET_MIB: f64 = 256.0;
const LOAD_ROUNDS: u32 = 20;
/// No round begins after this, so that the row ends in a few minutes on any machine.
const LOAD_LIMIT: Duration = Duration::from_secs(240);
/// The scan is cut short this long after loading began.
const SCAN_LIMIT: Duration = Duration::from_secs(330);

const TICK: Duration = Duration::from_millis(5);
const UPDATES_PER_TICK: u32 = 10;
/// Each goes to another key of the table.
const MAX_UPDATES: u32 = 100_000;
/// What an update adds. It is more than any first value.
const INCREASE: u64 = 1_000_000;

/// Spreads keys over the whole range, since keys in order would spare the store its merging.
const SCATTER: u32 = 0x9e37_79b9;
const GATHER: u32 = 0x144c_bc89;
const _: () = assert!(SCATTER.wrapping_mul(GATHER) == 1);

#[derive(Serialize, Deserialize)]
pub struct LargeState {
    pub keys: u32,
    /// More than `keys` if loading ran out of time.
    pub planned_keys: u32,
    pub budget_mib: u32,
    pub load_seconds: f64,
    pub peak_memory_bytes: Vec<u64>,
    pub killed_node: usize,
    /// From the kill until each task of that node has answered a record that was sent after it.
    pub resume_seconds: f64,
    pub scan_seconds: f64,
    /// Fewer than `keys` if the scan ran out of time.
    pub checked_rows: u32,
}

fn key(index: u32) -> String {
    format!("{:08x}", index.wrapping_mul(SCATTER))
}

fn index_of(key: &str) -> Result<u32> {
    Ok(u32::from_str_radix(key, 16)?.wrapping_mul(GATHER))
}

fn first_value(index: u32) -> u64 {
    u64::from(index % 997) + 1
}

pub fn measure(directory: &Path, partitions: u32, scale: f64) -> Result<LargeState> {
    let planned_keys = ((KEYS * scale) as u32).max(MAX_UPDATES);
    let budget_mib = ((BUDGET_MIB * scale) as u32).max(4);
    let mut logmill = Logmill::start_with(directory, &["--state-budget-bytes", &format!("{budget_mib}MiB")])?;
    start_job(&mut logmill, partitions)?;

    let ids = logmill.nodes.iter().map(Process::id).collect();
    let (row, peak_memory_bytes) = peak_memory_of(ids, || {
        let began = Instant::now();
        let keys = load(&logmill, directory, planned_keys)?;
        let load_seconds = began.elapsed().as_secs_f64();
        let Failover { killed_node, resume_seconds, updates } = fail_over(&mut logmill, directory)?;
        eprintln!("Logmill: output resumed {resume_seconds:.2} s after the kill; checking every row");
        let (deadline, began) = (began + SCAN_LIMIT, Instant::now());
        let checked_rows = check_table(&logmill, directory, keys, updates, deadline)?;
        let (scan_seconds, peak_memory_bytes) = (began.elapsed().as_secs_f64(), Vec::new());
        Ok(LargeState {
            keys,
            planned_keys,
            budget_mib,
            load_seconds,
            peak_memory_bytes,
            killed_node,
            resume_seconds,
            scan_seconds,
            checked_rows,
        })
    })?;
    Ok(LargeState { peak_memory_bytes, ..row })
}

/// The same table without a failover. Running out of time is an error.
pub fn load_and_check(logmill: &mut Logmill, directory: &Path, partitions: u32, keys: u32) -> Result<()> {
    start_job(logmill, partitions)?;
    let loaded = load(logmill, directory, keys)?;
    match check_table(logmill, directory, loaded, 0, Instant::now() + SCAN_LIMIT)? {
        checked if checked == keys => Ok(()),
        checked => Err(format!("there was time for only {checked} of {keys} keys; lower --scale").into()),
    }
}

fn start_job(logmill: &mut Logmill, partitions: u32) -> Result<()> {
    logmill.create_topic("amounts", partitions)?;
    let params = ["--param", "input=amounts", "--param", "output=sums"];
    logmill.run(&[&["job", "submit", "sum", "--native", "sum-by-key"][..], &params].concat()).map(drop)
}

fn start_producer(logmill: &Logmill, directory: &Path) -> Result<Process> {
    let mut command = logmill.command(&["produce", "amounts", "--key-separator", ":"])?;
    Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()), &directory.join("produce.log"))
}

/// Gives how many keys there was time for.
fn load(logmill: &Logmill, directory: &Path, planned_keys: u32) -> Result<u32> {
    let (began, mut keys) = (Instant::now(), 0);
    while keys < planned_keys && (keys < MAX_UPDATES || began.elapsed() < LOAD_LIMIT) {
        let end = keys.saturating_add(planned_keys.div_ceil(LOAD_ROUNDS)).min(planned_keys);
        let mut producer = start_producer(logmill, directory)?;
        let mut input = BufWriter::new(producer.0.stdin.take().ok_or("no pipe to the producer")?);
        (keys..end).try_for_each(|index| writeln!(input, "{}:{}", key(index), first_value(index)))?;
        input.flush()?;
        drop(input);
        producer.finish("produce")?;
        logmill.run(&["job", "wait", "sum"])?;
        keys = end;
        eprintln!("Logmill: {keys} keys in the table after {:.1} s", began.elapsed().as_secs_f64());
    }
    Ok(keys)
}

struct Failover {
    killed_node: usize,
    resume_seconds: f64,
    /// The keys below this index have had an update.
    updates: u32,
}

#[derive(Deserialize)]
struct Output {
    partition: u32,
    key: String,
    value: u64,
}

/// A steady flow of updates to the oldest keys, whose sums a task has to find on disk.
struct Traffic {
    producer: Process,
    outputs: Receiver<(Instant, String)>,
    sent: u32,
}

impl Traffic {
    /// Goes on until each of the partitions has given the right sum for an update that is yet to be sent.
    /// Gives when the last did. A task writes to the partition that has its own number.
    fn until_answered(&mut self, mut partitions: BTreeSet<u32>) -> Result<Instant> {
        let first = self.sent;
        let input = self.producer.0.stdin.as_mut().ok_or("no pipe to the producer")?;
        while self.sent + UPDATES_PER_TICK <= MAX_UPDATES {
            let indexes = self.sent..self.sent + UPDATES_PER_TICK;
            let lines: Vec<_> = indexes.map(|index| format!("{}:{INCREASE}\n", key(index))).collect();
            input.write_all(lines.concat().as_bytes())?;
            self.sent += UPDATES_PER_TICK;
            thread::sleep(TICK);
            for (arrived, line) in self.outputs.try_iter() {
                let output: Output = serde_json::from_str(&line)?;
                let index = index_of(&output.key)?;
                if output.value != first_value(index) + INCREASE {
                    return Err(format!("the job wrote a wrong sum: {line}").into());
                }
                if index >= first && partitions.remove(&output.partition) && partitions.is_empty() {
                    return Ok(arrived);
                }
            }
        }
        Err(format!("after {MAX_UPDATES} updates there is no output from the tasks {partitions:?}").into())
    }
}

/// Kills the node that runs the most tasks, while input flows.
fn fail_over(logmill: &mut Logmill, directory: &Path) -> Result<Failover> {
    let mut command = logmill.command(&["consume", "sums", "--json", "--value-format", "i64"])?;
    let mut consumer = Process::spawn(command.stdout(Stdio::piped()), &directory.join("consume.log"))?;
    let lines = BufReader::new(consumer.0.stdout.take().ok_or("no pipe from the consumer")?).lines();
    let (arrivals, outputs) = mpsc::sync_channel(MAX_UPDATES as usize);
    thread::spawn(move || {
        lines.map_while(std::io::Result::ok).try_for_each(|line| arrivals.send((Instant::now(), line)))
    });
    let mut traffic = Traffic { producer: start_producer(logmill, directory)?, outputs, sent: 0 };
    traffic.until_answered(logmill.tasks_by_node("sum")?.into_values().flatten().collect())?;

    let (killed_node, tasks) = logmill.busiest_node("sum")?;
    traffic.until_answered(tasks.clone())?;
    let killed = Instant::now();
    logmill.nodes.remove(killed_node - 1);
    let resume_seconds = (traffic.until_answered(tasks)? - killed).as_secs_f64();

    traffic.producer.finish("produce")?;
    logmill.run(&["job", "wait", "sum"])?;
    Ok(Failover { killed_node, resume_seconds, updates: traffic.sent })
}

/// Gives how many rows there was time for.
fn check_table(
    logmill: &Logmill,
    directory: &Path,
    keys: u32,
    updates: u32,
    deadline: Instant,
) -> Result<u32> {
    let mut command = logmill.command(&["table", "scan", "sum/sums"])?;
    let mut scan = Process::spawn(command.stdout(Stdio::piped()), &directory.join("scan.log"))?;
    let (mut seen, mut checked) = (vec![false; keys as usize], 0_u32);
    for line in BufReader::new(scan.0.stdout.take().ok_or("no pipe from the scan")?).lines() {
        let line = line?;
        let (key, sum) = line.split_once('\t').ok_or_else(|| format!("{line:?} is not a row"))?;
        let index = index_of(key)?;
        let expected = first_value(index) + if index < updates { INCREASE } else { 0 };
        match seen.get_mut(index as usize) {
            Some(seen) if !*seen && sum.parse::<u64>()? == expected => *seen = true,
            _ => return Err(format!("the row {line:?} is wrong, repeated, or was never written").into()),
        }
        checked += 1;
        if checked.is_multiple_of(1024) && Instant::now() > deadline {
            return Ok(checked);
        }
    }
    scan.finish("table scan")?;
    match keys - checked {
        0 => Ok(checked),
        missing => Err(format!("{missing} of {keys} keys are missing from the table").into()),
    }
}

impl fmt::Display for LargeState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (keys, budget) = (f64::from(self.keys) / 1e6, self.budget_mib);
        writeln!(out, "| A table of {keys:.1} M keys, with a state budget of {budget} MiB | |\n|---|---|")?;
        if self.keys < self.planned_keys {
            writeln!(out, "| Keys left out for lack of time | {} |", self.planned_keys - self.keys)?;
        }
        writeln!(out, "| Loading | {:.1} s |", self.load_seconds)?;
        for (bytes, id) in self.peak_memory_bytes.iter().zip(1..) {
            writeln!(out, "| Peak memory of node {id} | {} MB |", bytes / 1_000_000)?;
        }
        writeln!(
            out,
            "| From killing node {} to its tasks' output | {:.2} s |",
            self.killed_node, self.resume_seconds
        )?;
        writeln!(
            out,
            "| Checking {} of {} rows | {:.1} s |\n",
            self.checked_rows, self.keys, self.scan_seconds
        )
    }
}
