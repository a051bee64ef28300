//! What the clients of both systems are asked to do, and what they answer. Both travel as JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub enum Request {
    /// Gives [`Timed`], from the first send to the last acknowledgement.
    Produce(Flood),
    /// The same, after an empty record to each partition, which is neither timed nor tallied.
    PrimedProduce(Flood),
    /// Reads a topic from its start to its end. Gives [`Consumed`].
    Consume { topic: String },
    /// Primes a topic, and reads it during a flood. Gives [`Consumed`], from the first send to the last record.
    Tail(Flood),
    /// Sends numbered records without keys to each partition in turn. Gives [`Latencies`].
    Echo { flow: Flow, size: usize, records: u64, unmeasured: u64 },
    /// Sends record N with the key N modulo `keys` and the value N, and kills a process after `kill_after`
    /// records. Stops sending once each partition has answered a later record. Gives [`Resumed`].
    Failover { flow: Flow, keys: u64, kill_after: u64, victim: u32 },
    /// Creates a topic on a cluster that may still be starting, and writes one numbered record.
    FirstWrite { topic: String, partitions: u32, size: usize },
    /// Writes the records of a [file](crate::record_file).
    Load { topic: String, file: PathBuf },
    /// Saves the committed records of a topic in a [file](crate::record_file).
    Dump { topic: String, file: PathBuf },
}

/// Records without keys, sent as fast as possible. Each value starts with its number, as 8 big-endian bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Flood {
    pub topic: String,
    pub records: u64,
    pub size: usize,
    /// Keeps every partition busy. Otherwise the client fills one partition's batch at a time.
    pub round_robin: bool,
}

/// An open-loop load: record N is due N / `rate` seconds after the start, whatever became of the others.
/// Each comes back in `output`, with its number at the start of its value.
#[derive(Serialize, Deserialize)]
pub struct Flow {
    pub input: String,
    pub output: String,
    pub rate: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Timed {
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Consumed {
    pub seconds: f64,
    pub tally: Tally,
}

/// For each measured record, the time from when it was due until it was read.
#[derive(Serialize, Deserialize)]
pub struct Latencies {
    pub micros: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Resumed {
    /// From the kill until the last partition answered.
    pub seconds: f64,
    pub sent: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub records: u64,
    pub bytes: u64,
    /// The wrapping sum of the numbers at the start of the values.
    pub number_sum: i64,
}

pub fn number_in(value: &[u8]) -> i64 {
    value.first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes))
}

impl Tally {
    /// Of the records 0 to `records` - 1.
    pub fn of_numbered(records: u64, size: usize) -> Self {
        let number_sum = (u128::from(records) * u128::from(records.saturating_sub(1)) / 2) as i64;
        Self { records, bytes: records * size as u64, number_sum }
    }

    pub fn add(&mut self, value: &[u8]) {
        self.records += 1;
        self.bytes += value.len() as u64;
        self.number_sum = self.number_sum.wrapping_add(number_in(value));
    }

    pub fn check(self, expected: Self) -> Result<()> {
        if self == expected { Ok(()) } else { Err(format!("read {self:?} instead of {expected:?}").into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_four(numbers: &[i64]) -> Result<()> {
        let mut tally = Tally::default();
        numbers.iter().for_each(|number| tally.add(&number.to_be_bytes()));
        tally.check(Tally::of_numbered(4, 8))
    }

    #[test]
    fn a_lost_or_repeated_record_fails_the_check() {
        assert!(check_four(&[3, 0, 2, 1]).is_ok());
        assert!(check_four(&[1, 2, 3]).is_err());
        assert!(check_four(&[0, 0, 1, 2, 3]).is_err());
        assert!(check_four(&[0, 1, 2, 2]).is_err());
    }
}
