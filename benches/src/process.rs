//! Child processes, and what they cost. The costs come from Linux's /proc.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::Result;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts it with its stderr in `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let child = command.stderr(File::create(log)?).spawn().map_err(|error| cannot_run(command, error))?;
        Ok(Self(child))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Closes its stdin, and waits for it to succeed.
    pub fn finish(&mut self, name: &str) -> Result<()> {
        let status = self.0.wait()?;
        if status.success() { Ok(()) } else { Err(format!("{name} ended with {status}").into()) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command to its end, and gives its stdout.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| cannot_run(command, error))?;
    if !output.status.success() {
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| last_lines(bytes));
        return Err(format!("{command:?} ended with {}:\n{stdout}\n{stderr}", output.status).into());
    }
    Ok(output.stdout)
}

pub fn last_lines(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}

fn cannot_run(command: &Command, error: std::io::Error) -> String {
    format!("cannot run {}: {error}; is it installed?", command.get_program().display())
}

pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let mut held = Vec::new();
    let mut ports = [0; N];
    for port in &mut ports {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
}

/// Runs `work`, and adds up what all our children spend meanwhile: the nodes and the clients.
pub fn meter<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
    let total_cpu = || {
        Ok::<f64, crate::Error>(
            children().into_iter().map(cpu_seconds).sum::<Result<f64>>()? + reaped_cpu_seconds()?,
        )
    };
    let before = total_cpu()?;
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
    let cpu_seconds = total_cpu()? - before;
    drop(stop);
    let peak_memory_bytes = sampler.join().map_err(|_| "the memory sampler panicked")?;
    Ok((result, Cost { cpu_seconds, peak_memory_bytes }))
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
