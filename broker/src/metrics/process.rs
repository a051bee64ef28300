//! The figures that Prometheus expects of any process. They come from `/proc`, so only Linux has them.

use std::fs;

use rustix::process::{Resource, getrlimit};

use super::page::{Labels, Page};

/// The unit of `/proc`, whatever the kernel's own rate.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) fn add(page: &mut Page) {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (stat, status, system) = (read("/proc/self/stat"), read("/proc/self/status"), read("/proc/stat"));
    // Numbered as in proc(5). The second field is the program's name, which may have spaces.
    let seconds = |field: usize| {
        let ticks: f64 = stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()?;
        Some(ticks / TICKS_PER_SECOND)
    };
    let alone = |value: Option<f64>| value.map(|value| (Labels::new(), value));

    let cpu = seconds(14).zip(seconds(15)).map(|(user, system)| user + system);
    page.counters("process_cpu_seconds", "User and system CPU time", alone(cpu));
    let started = number_after(&system, "btime").zip(seconds(22)).map(|(boot, since)| boot + since);
    let kibibytes = |name| number_after(&status, name).map(|size| size * 1024.0);
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
    let most_files = getrlimit(Resource::Nofile).current.map(|limit| limit as f64);
    for (name, help, value) in [
        ("process_start_time_seconds", "When the process started", started),
        ("process_resident_memory_bytes", "Resident memory, with mapped segments", kibibytes("VmRSS:")),
        ("logmill_anonymous_memory_bytes", "Resident memory that no file backs", kibibytes("RssAnon:")),
        ("process_open_fds", "Open files and sockets", open_files),
        ("process_max_fds", "The limit on those", most_files),
    ] {
        page.gauges(name, help, alone(value));
    }
}

fn number_after(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
