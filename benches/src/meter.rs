//! What child processes cost, from Linux's /proc.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    pub cpu_seconds: f64,
    /// The part of `cpu_seconds` that the brokers took.
    pub broker_cpu_seconds: f64,
    pub peak_memory_bytes: u64,
}

/// Runs `work`, and adds up what all our children spend meanwhile: the brokers and the clients.
pub fn meter<T>(brokers: &[u32], work: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
    let cpu_of = |ids: &[u32]| ids.iter().copied().map(cpu_seconds).sum::<Result<f64>>();
    let spent = || Ok::<_, crate::Error>((cpu_of(&children())? + reaped_cpu_seconds()?, cpu_of(brokers)?));
    let before = spent()?;
    let (stop, stopped) = mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut peak = 0;
        loop {
            // A client may end between the listing and the reading.
            peak = peak.max(children().into_iter().filter_map(|id| memory_bytes(id).ok()).sum());
            if stopped.recv_timeout(MEMORY_SAMPLE_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                return peak;
            }
        }
    });
    let result = work()?;
    let after = spent()?;
    drop(stop);
    let peak_memory_bytes = sampler.join().map_err(|_| "the memory sampler panicked")?;
    let (cpu_seconds, broker_cpu_seconds) = (after.0 - before.0, after.1 - before.1);
    Ok((result, Cost { cpu_seconds, broker_cpu_seconds, peak_memory_bytes }))
}

/// Runs `work`, and gives the most memory that each of these processes had meanwhile.
pub fn peak_memory_of<T>(ids: Vec<u32>, work: impl FnOnce() -> Result<T>) -> Result<(T, Vec<u64>)> {
    let (stop, stopped) = mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut peaks = vec![0; ids.len()];
        loop {
            for (peak, &id) in peaks.iter_mut().zip(&ids) {
                // One that has been killed keeps its peak.
                *peak = memory_bytes(id).unwrap_or(0).max(*peak);
            }
            if stopped.recv_timeout(MEMORY_SAMPLE_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                return peaks;
            }
        }
    });
    let result = work()?;
    drop(stop);
    Ok((result, sampler.join().map_err(|_| "the memory sampler panicked")?))
}

fn children() -> Vec<u32> {
    const PARENT: usize = 4;
    let ids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|&id| stat_sum(id, &[PARENT]).is_ok_and(|parent| parent == u64::from(std::process::id())))
        .collect()
}

pub fn cpu_seconds(id: u32) -> Result<f64> {
    const USER_AND_SYSTEM: [usize; 2] = [14, 15];
    Ok(stat_sum(id, &USER_AND_SYSTEM)? as f64 / TICKS_PER_SECOND)
}

fn reaped_cpu_seconds() -> Result<f64> {
    const CHILDREN_USER_AND_SYSTEM: [usize; 2] = [16, 17];
    Ok(stat_sum(std::process::id(), &CHILDREN_USER_AND_SYSTEM)? as f64 / TICKS_PER_SECOND)
}

/// USER_HZ, which Linux fixes for /proc.
const TICKS_PER_SECOND: f64 = 100.0;

/// Adds up fields of /proc/ID/stat, numbered as in proc(5).
fn stat_sum(id: u32, numbers: &[usize]) -> Result<u64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let from_third: Vec<_> = stat.rsplit_once(") ").ok_or("unreadable /proc/ID/stat")?.1.split(' ').collect();
    numbers
        .iter()
        .map(|number| Ok(from_third.get(number - 3).ok_or("short /proc/ID/stat")?.parse::<u64>()?))
        .sum()
}

/// Anonymous resident memory. The page cache is left out, whether it is mapped or not.
pub fn memory_bytes(id: u32) -> Result<u64> {
    Ok(kilobytes(&format!("/proc/{id}/status"), "RssAnon:")? << 10)
}

pub fn kilobytes(file: &str, label: &str) -> Result<u64> {
    let text = fs::read_to_string(file)?;
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix(label))
        .ok_or_else(|| format!("no {label} in {file}"))?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}
