//! The machine, and what it can do with no broker in the way.

use std::fs::{self, File};
use std::io::{self, Write};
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
    /// Appending to eight files at once, with a sync after every 4 MiB. The best of three.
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

/// A disk takes more from several writers than from one, and a virtual disk is slow on first use.
fn synced_write_rate(directory: &Path) -> Result<f64> {
    const FILES: usize = 8;
    const WRITES: usize = 32;
    let block: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(4 << 20).collect();
    let append = |mut file: &File| {
        (0..WRITES).try_for_each(|_| file.write_all(&block).and_then(|()| file.sync_data()))
    };
    let mut best = 0f64;
    for _ in 0..3 {
        let files = (0..FILES).map(|_| tempfile::tempfile_in(directory)).collect::<io::Result<Vec<_>>>()?;
        let start = Instant::now();
        std::thread::scope(|scope| {
            let writers: Vec<_> = files.iter().map(|file| scope.spawn(|| append(file))).collect();
            writers
                .into_iter()
                .try_for_each(|writer| writer.join().map_err(|_| io::Error::other("a writer panicked"))?)
        })?;
        best = best.max((FILES * WRITES * block.len()) as f64 / start.elapsed().as_secs_f64());
    }
    Ok(best)
}
