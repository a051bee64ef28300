//! The machine, and what it can do with no broker in the way.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::meter::kilobytes;

#[derive(Default, Serialize, Deserialize)]
pub struct Machine {
    pub processor: String,
    pub cores: usize,
    pub memory_bytes: u64,
    /// Appending to eight files at once, with a sync after every 4 MiB. The best of three.
    pub synced_bytes_per_second: f64,
    /// One TCP connection, written 1 MiB at a time. The best of three.
    pub loopback_bytes_per_second: f64,
    /// One thread and the standard `HashMap`. The best of three.
    pub plain_loop_words_per_second: Option<f64>,
}

impl Machine {
    pub fn measure(directory: &Path, scale: f64) -> Result<Self> {
        let processors =
            fs::read_to_string("/proc/cpuinfo").map_err(|_| "this benchmark runs on Linux only")?;
        let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let share = |amount: f64| (amount * scale.min(1.0)).ceil() as usize;
        Ok(Self {
            processor: model.map_or(std::env::consts::ARCH, |(_, name)| name).to_owned(),
            cores: std::thread::available_parallelism()?.get(),
            memory_bytes: kilobytes("/proc/meminfo", "MemTotal:")? << 10,
            synced_bytes_per_second: best_of_three(|| synced_write_rate(directory, share(32.0)))?,
            loopback_bytes_per_second: best_of_three(|| loopback_rate(share(2048.0)))?,
            plain_loop_words_per_second: None,
        })
    }
}

/// A limit is what the machine does at its best, and a virtual disk is slow on first use.
pub fn best_of_three(mut rate: impl FnMut() -> Result<f64>) -> Result<f64> {
    (0..3).try_fold(0.0, |best, _| Ok(rate()?.max(best)))
}

/// A disk takes more from several writers than from one.
fn synced_write_rate(directory: &Path, writes: usize) -> Result<f64> {
    const FILES: usize = 8;
    let mut block = vec![0; 4 << 20];
    fastrand::fill(&mut block);
    let append = |mut file: &File| {
        (0..writes).try_for_each(|_| file.write_all(&block).and_then(|()| file.sync_data()))
    };
    let files = (0..FILES).map(|_| tempfile::tempfile_in(directory)).collect::<io::Result<Vec<_>>>()?;
    let start = Instant::now();
    std::thread::scope(|scope| {
        let writers: Vec<_> = files.iter().map(|file| scope.spawn(|| append(file))).collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().map_err(|_| io::Error::other("a writer panicked"))?)
    })?;
    Ok((FILES * writes * block.len()) as f64 / start.elapsed().as_secs_f64())
}

fn loopback_rate(writes: usize) -> Result<f64> {
    const BLOCK_BYTES: usize = 1 << 20;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiver, _) = listener.accept()?;
    let (sent, mut received) = (vec![1; BLOCK_BYTES], vec![1; BLOCK_BYTES]);
    let start = Instant::now();
    let writer = std::thread::spawn(move || (0..writes).try_for_each(|_| sender.write_all(&sent)));
    (0..writes).try_for_each(|_| receiver.read_exact(&mut received))?;
    let seconds = start.elapsed().as_secs_f64();
    writer.join().map_err(|_| "the writer panicked")??;
    Ok((writes * BLOCK_BYTES) as f64 / seconds)
}
