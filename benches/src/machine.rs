//! The machine, and what it can do with no broker in the way.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use serde::Serialize;

use crate::Result;
use crate::process::kilobytes;

#[derive(Serialize)]
pub struct Machine {
    pub processor: String,
    pub cores: usize,
    pub memory_bytes: u64,
    /// Appending to one file, with a sync after every 4 MiB.
    pub synced_bytes_per_second: f64,
    /// One thread and the standard `HashMap`.
    pub plain_loop_words_per_second: Option<f64>,
}

impl Machine {
    pub fn measure(directory: &Path) -> Result<Self> {
        let processors =
            fs::read_to_string("/proc/cpuinfo").map_err(|_| "this benchmark runs on Linux only")?;
        let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Ok(Self {
            processor: model.map_or(std::env::consts::ARCH, |(_, name)| name).to_owned(),
            cores: std::thread::available_parallelism()?.get(),
            memory_bytes: kilobytes("/proc/meminfo", "MemTotal:")? << 10,
            synced_bytes_per_second: synced_write_rate(directory)?,
            plain_loop_words_per_second: None,
        })
    }
}

fn synced_write_rate(directory: &Path) -> Result<f64> {
    const WRITES: usize = 256;
    let block: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(4 << 20).collect();
    let mut file = tempfile::tempfile_in(directory)?;
    let start = Instant::now();
    for _ in 0..WRITES {
        file.write_all(&block)?;
        file.sync_data()?;
    }
    Ok((WRITES * block.len()) as f64 / start.elapsed().as_secs_f64())
}
