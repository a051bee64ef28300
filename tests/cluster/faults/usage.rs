//! What a node's process uses, and the check that this does not grow with time.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use logmill_tests::process_status;

use super::disks::files;

/// Each resource, with how much more of it than before is no sign of a leak.
const SLACK: [(&str, u64); 5] = [
    ("KiB of memory", 16 << 10),
    ("descriptors", 32),
    ("maps", 96),
    ("threads", 16),
    ("KiB of disk", 8 << 10),
];

pub type Usage = [u64; SLACK.len()];

pub fn descriptors(pid: u32) -> u64 {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64
}

/// Leaves out the segments of the topics with these ids, which keep all that is written in a run.
pub fn measure(pid: u32, data_dir: &Path, growing: &[u64]) -> Usage {
    let grows = |path: &str| {
        !path.ends_with("(deleted)") && growing.iter().any(|id| path.contains(&format!("/partitions/{id}-")))
    };
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let bounded = files(data_dir).into_iter().filter(|path| !grows(&path.to_string_lossy()));
    [
        process_status(pid, "RssAnon"),
        descriptors(pid),
        maps.lines().filter(|map| !grows(map)).count() as u64,
        process_status(pid, "Threads"),
        bounded.filter_map(|path| path.metadata().ok()).map(|file| file.blocks() / 2).sum(),
    ]
}

/// Compares the median of the last third of the samples with that of the first. Gives both for each
/// resource, as an error if any has grown by more than a quarter and its slack.
pub fn compare(samples: &[Usage]) -> Result<String, String> {
    let third = samples.len().div_ceil(3);
    let (mut report, mut grown) = (Vec::new(), false);
    for (place, (name, slack)) in SLACK.into_iter().enumerate() {
        let [early, late] = [&samples[..third], &samples[samples.len() - third..]].map(|samples| {
            let mut values: Vec<_> = samples.iter().map(|usage| usage[place]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        grown |= late > early + early / 4 + slack;
        report.push(format!("{early} to {late} {name}"));
    }
    if grown { Err(report.join(", ")) } else { Ok(report.join(", ")) }
}

#[test]
fn steady_growth_of_any_resource_is_a_leak_and_a_spike_is_not() {
    for (place, (_, slack)) in SLACK.into_iter().enumerate() {
        let mut samples = [[100; SLACK.len()]; 9];
        samples[7][place] += 10 * slack;
        assert!(compare(&samples).is_ok());
        (0..).zip(&mut samples).for_each(|(time, usage)| usage[place] = 100 + time * slack);
        assert!(compare(&samples).is_err());
    }
}
