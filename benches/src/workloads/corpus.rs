//! The text that is counted, and its true counts.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use super::{Expected, Input, Shape, Workload};
use crate::Result;
use crate::machine::best_of_three;
use crate::process::run;

const DICTIONARY: &str = "usr/share/dictd/gcide.dict.dz";

type Counts = HashMap<String, i64>;

pub struct Corpus(Vec<u8>);

impl Corpus {
    /// The first `share` of the file's bytes, to the end of a line.
    pub fn read(file: &Path, share: f64) -> Result<Self> {
        let mut text = fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let cut = ((text.len() as f64 * share) as usize).min(text.len());
        text.truncate(text[cut..].iter().position(|&byte| byte == b'\n').map_or(text.len(), |end| cut + end));
        Ok(Self(text))
    }

    pub fn plain_loop_words_per_second(&self) -> Result<f64> {
        best_of_three(|| {
            let start = Instant::now();
            let counts = count_words(&self.0);
            let seconds = start.elapsed().as_secs_f64();
            Ok(counts.values().sum::<i64>() as f64 / seconds)
        })
    }

    pub fn word_count(&self, shape: &Shape) -> Workload {
        let mut lines = Input::new("input", shape);
        self.0.split(|&byte| byte == b'\n').for_each(|line| lines.push(0, None, line.to_vec()));
        let counts = count_words(&self.0);
        let words = counts.values().sum::<i64>() as u64;
        let expected = Expected::table(counts.iter().map(|(word, count)| (word, count.to_be_bytes())));
        Workload { amount: words, ..Workload::native("wordcount", vec![lines], expected) }
    }
}

fn count_words(text: &[u8]) -> Counts {
    let mut counts = Counts::new();
    for line in text.split(|&byte| byte == b'\n') {
        let line = String::from_utf8_lossy(line).to_lowercase();
        for word in line
            .split(|symbol: char| !symbol.is_alphanumeric() && symbol != '_')
            .filter(|word| !word.is_empty())
        {
            match counts.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(counts.insert(word.to_owned(), 1)),
            }
        }
    }
    counts
}

/// The text of Debian's dict-gcide, from the installed package or else downloaded without installing it.
pub fn fetch_gcide(cache: &Path) -> Result<PathBuf> {
    let text = cache.join("gcide.txt");
    if text.exists() {
        return Ok(text);
    }
    let scratch = tempfile::tempdir_in(cache)?;
    let mut packed = Path::new("/").join(DICTIONARY);
    if !packed.exists() {
        eprintln!("Getting dict-gcide with apt-get");
        run(Command::new("apt-get").args(["download", "dict-gcide"]).current_dir(&scratch))
            .map_err(|error| format!("{error}\nRun apt-get update, or name another text with --text FILE"))?;
        let package = fs::read_dir(&scratch)?.next().ok_or("apt-get downloaded nothing")??.path();
        run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(scratch.path()))?;
        packed = scratch.path().join(DICTIONARY);
    }
    let partial = scratch.path().join("gcide.txt");
    fs::write(
        &partial,
        run(Command::new("gzip").args(["--decompress", "--stdout", "--suffix", ".dz"]).arg(packed))?,
    )?;
    fs::rename(partial, &text)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_utf8_separates_words() {
        let expected = [("the", 2), ("é_1", 1), ("s", 1)].map(|(word, count)| (word.to_owned(), count));
        assert_eq!(count_words(b"The \xc3\x89_1\nthe\x92s"), Counts::from(expected));
    }
}
