//! The directory in which a cluster runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::process::run;

const NAME: &str = "logmill-benches-run";

/// Empties it, and gives whoever uses it next a quiet disk.
pub fn renew(cache: &Path) -> Result<PathBuf> {
    remove(cache)?;
    let directory = cache.join(NAME);
    fs::create_dir(&directory)?;
    run(Command::new("sync").arg("--file-system").arg(&directory))?;
    Ok(directory)
}

pub fn remove(cache: &Path) -> Result<()> {
    let directory = cache.join(NAME);
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}

/// Copies its logs to a place that the next cluster leaves alone.
pub fn keep_logs(cache: &Path, label: &str) -> Result<PathBuf> {
    let kept = cache.join("failed").join(label);
    fs::create_dir_all(&kept)?;
    for entry in fs::read_dir(cache.join(NAME)).into_iter().flatten() {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "log") {
            fs::copy(entry.path(), kept.join(entry.file_name()))?;
        }
    }
    Ok(kept)
}

pub fn in_empty_directory<T>(cache: &Path, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let result = work(&renew(cache)?)?;
    remove(cache)?;
    Ok(result)
}
