//! What the clients did and saw during a run, and what the cluster held at its end.

use std::collections::BTreeMap;

use logmill_record::{Header, RecordRef, partition_for_key};

pub const PARTITIONS: u32 = 3;
pub const KEYS: u32 = 12;

/// Key and value are decimal text. The id is in a header, and is the write's place in [`History::writes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: usize,
    pub key: u32,
    pub amount: i64,
}

impl Record {
    pub fn partition(&self) -> u32 {
        partition_for_key(self.key.to_string().as_bytes(), PARTITIONS)
    }

    pub fn encode(&self) -> (Vec<u8>, Vec<u8>, [Header; 1]) {
        let headers = [Header::new("id", self.id.to_string())];
        (self.key.to_string().into_bytes(), self.amount.to_string().into_bytes(), headers)
    }
}

/// A record at its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: i64,
    pub record: Record,
}

impl Entry {
    pub fn decode(found: &RecordRef<'_>) -> Self {
        fn number<T: std::str::FromStr>(bytes: Option<&[u8]>) -> Option<T> {
            std::str::from_utf8(bytes?).ok()?.parse().ok()
        }
        let record = || {
            let id = number(found.headers.iter().next()?.value)?;
            Some(Record { id, key: number(found.key)?, amount: number(found.value)? })
        };
        Self { offset: found.offset, record: record().unwrap_or_else(|| panic!("nobody wrote {found:?}")) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged(i64),
    /// The client was told that it did not happen, and never will.
    Failed,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Committed,
    Aborted,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub writer: &'static str,
    pub record: Record,
    /// Its place in [`History::transactions`].
    pub transaction: Option<usize>,
    pub outcome: Outcome,
}

/// What one poll gave a reader that stood at `from`.
#[derive(Clone, Debug)]
pub struct Poll {
    pub reader: &'static str,
    pub partition: u32,
    pub committed_only: bool,
    pub from: i64,
    pub entries: Vec<Entry>,
}

/// A number that must not be less than what was known before it was asked for.
#[derive(Clone, Debug)]
pub struct Reading {
    pub what: String,
    pub known: i64,
    pub found: i64,
}

pub type Rows = BTreeMap<String, String>;

/// Rows of a table, beside what its only writer knows them to be.
#[derive(Clone, Debug)]
pub struct TableRead {
    pub what: &'static str,
    pub written: Rows,
    pub found: Rows,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// In the order sent.
    pub writes: Vec<Write>,
    pub transactions: Vec<Fate>,
    pub polls: Vec<Poll>,
    pub readings: Vec<Reading>,
    pub tables: Vec<TableRead>,
    /// Errors that no fault excuses.
    pub complaints: Vec<String>,
}

impl History {
    /// Notes a write before it is sent.
    pub fn begin_write(&mut self, writer: &'static str, key: u32, transaction: Option<usize>) -> Record {
        let id = self.writes.len();
        let record = Record { id, key, amount: id as i64 % 7 + 1 };
        self.writes.push(Write { writer, record, transaction, outcome: Outcome::Unknown });
        record
    }

    pub fn begin_transaction(&mut self) -> usize {
        self.transactions.push(Fate::Unknown);
        self.transactions.len() - 1
    }

    /// The offset of a recently acknowledged write to the partition.
    pub fn last_acknowledged(&self, partition: u32) -> Option<i64> {
        self.writes.iter().rev().find_map(|write| match write.outcome {
            Outcome::Acknowledged(offset) if write.record.partition() == partition => Some(offset),
            _ => None,
        })
    }
}

/// A topic's entries, by partition.
pub type Log = [Vec<Entry>; PARTITIONS as usize];

/// What a job that adds up has written for each key, and what its table holds.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub outputs: BTreeMap<String, Vec<i64>>,
    pub table: BTreeMap<String, i64>,
}

/// Read once the faults and the writers have stopped.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub committed: Log,
    /// With the records of aborted transactions.
    pub everything: Log,
    /// Topics that must hold the committed records, each once and in order.
    pub copies: Vec<(&'static str, Log)>,
    /// The amounts, added up by key.
    pub sums: Totals,
    /// The records, counted by amount.
    pub counts: Totals,
}
