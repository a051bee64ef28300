//! Judges a history against the log as it ended. It knows nothing of the faults.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Ending, Entry, Fate, History, Log, Outcome, Record, Totals, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// An acknowledged record is gone.
    Lost,
    Repeated,
    /// A writer's records are not in the order sent.
    Reordered,
    /// A record of an aborted transaction, or of a write that certainly failed, was read.
    AbortedRead,
    /// Only a part of a transaction counts.
    TornTransaction,
    /// A record was read that nobody wrote so.
    Invented,
    /// An offset had one record at one time, and another or none later.
    TwoValues,
    /// A poll passed over a record.
    Skipped,
    /// A poll gave an offset that its reader had passed.
    WentBack,
    /// An end offset or a group's offset was less than one known before.
    Stale,
    /// A job's or a transactional copy's result differs from a plain recomputation.
    WrongResult,
    UnexpectedError,
}

pub type Findings = Vec<(Anomaly, String)>;

pub fn check(history: &History, ending: &Ending) -> Findings {
    let mut checker = Checker { history, ending, findings: Vec::new() };
    checker.log(&ending.everything, false);
    checker.log(&ending.committed, true);
    checker.acknowledgements();
    checker.transactions();
    checker.polls();
    checker.results();
    for reading in history.readings.iter().filter(|reading| reading.found < reading.known) {
        checker.report(
            Anomaly::Stale,
            format!("{} went from {} to {}", reading.what, reading.known, reading.found),
        );
    }
    for complaint in &history.complaints {
        checker.report(Anomaly::UnexpectedError, complaint.clone());
    }
    checker.findings
}

struct Checker<'a> {
    history: &'a History,
    ending: &'a Ending,
    findings: Findings,
}

fn ids(log: &Log) -> BTreeSet<usize> {
    log.iter().flatten().map(|entry| entry.record.id).collect()
}

fn at(entries: &[Entry], offset: i64) -> Option<&Entry> {
    entries.binary_search_by_key(&offset, |entry| entry.offset).ok().map(|place| &entries[place])
}

impl<'a> Checker<'a> {
    fn report(&mut self, anomaly: Anomaly, details: String) {
        self.findings.push((anomaly, details));
    }

    fn fate(&self, write: &Write) -> Fate {
        write.transaction.map_or(Fate::Committed, |transaction| self.history.transactions[transaction])
    }

    /// Checks that a reader may see the entry at all, and gives its write.
    fn seen(
        &mut self,
        reader: &str,
        partition: u32,
        entry: &Entry,
        committed_only: bool,
    ) -> Option<&'a Write> {
        let written = |write: &&Write| write.record == entry.record && write.record.partition() == partition;
        let Some(write) = self.history.writes.get(entry.record.id).filter(written) else {
            self.report(Anomaly::Invented, format!("{reader} has {entry:?} in partition {partition}"));
            return None;
        };
        if write.outcome == Outcome::Failed || committed_only && self.fate(write) == Fate::Aborted {
            self.report(Anomaly::AbortedRead, format!("{reader} has {write:?} at {}", entry.offset));
        }
        Some(write)
    }

    /// Compares what was seen at an offset with what it holds in the end.
    fn same_value(&mut self, reader: &str, partition: u32, entry: &Entry) {
        let last = at(&self.ending.everything[partition as usize], entry.offset);
        if last != Some(entry) {
            let details =
                format!("in partition {partition}, {reader} saw {entry:?}, which ended as {last:?}");
            self.report(Anomaly::TwoValues, details);
        }
    }

    fn log(&mut self, log: &Log, committed_only: bool) {
        let mut offsets = BTreeMap::new();
        for (partition, entries) in (0..).zip(log) {
            if !entries.is_sorted_by(|before, after| before.offset < after.offset) {
                self.report(Anomaly::WentBack, format!("the last read of partition {partition}"));
            }
            let mut latest = BTreeMap::new();
            for entry in entries {
                let Some(write) = self.seen("the log", partition, entry, committed_only) else { continue };
                if committed_only {
                    self.same_value("the last read", partition, entry);
                }
                if let Some(first) = offsets.insert(write.record.id, entry.offset) {
                    self.report(Anomaly::Repeated, format!("{write:?} is at {first} and {}", entry.offset));
                // A write that its client gave up on may arrive at any time.
                } else if write.outcome != Outcome::Unknown
                    && let Some(later) = latest.insert(write.writer, write.record.id)
                    && later > write.record.id
                {
                    self.report(Anomaly::Reordered, format!("{write:?} follows write {later}"));
                }
            }
        }
    }

    fn acknowledgements(&mut self) {
        let (committed, everything) = (ids(&self.ending.committed), ids(&self.ending.everything));
        for write in &self.history.writes {
            let Outcome::Acknowledged(offset) = write.outcome else { continue };
            let record = write.record;
            let due = if self.fate(write) == Fate::Committed { &committed } else { &everything };
            if due.contains(&record.id) {
                self.same_value(write.writer, record.partition(), &Entry { offset, record });
            } else {
                self.report(Anomaly::Lost, format!("{write:?} in partition {}", record.partition()));
            }
        }
    }

    fn transactions(&mut self) {
        let (committed, mut counts) = (ids(&self.ending.committed), BTreeMap::new());
        for write in &self.history.writes {
            let Some(transaction) = write.transaction else { continue };
            let counted = committed.contains(&write.record.id);
            if *counts.entry(transaction).or_insert(counted) != counted {
                self.report(Anomaly::TornTransaction, format!("{write:?}"));
            }
        }
    }

    fn polls(&mut self) {
        for poll in &self.history.polls {
            let log = if poll.committed_only { &self.ending.committed } else { &self.ending.everything };
            let (log, mut position) = (&log[poll.partition as usize], poll.from);
            for entry in &poll.entries {
                self.seen(poll.reader, poll.partition, entry, poll.committed_only);
                self.same_value(poll.reader, poll.partition, entry);
                let due = log.get(log.partition_point(|entry| entry.offset < position));
                let anomaly = match due {
                    _ if entry.offset < position => Some(Anomaly::WentBack),
                    Some(due) if due.offset < entry.offset => Some(Anomaly::Skipped),
                    Some(due) if due.offset == entry.offset => None,
                    // The log has it, but not among the committed records.
                    _ => at(&self.ending.everything[poll.partition as usize], entry.offset)
                        .map(|_| Anomaly::AbortedRead),
                };
                if let Some(anomaly) = anomaly {
                    let (reader, partition) = (poll.reader, poll.partition);
                    let details = format!("{reader} at {position} of partition {partition} got {entry:?}");
                    self.report(anomaly, format!("{details} and not {due:?}"));
                }
                position = entry.offset + 1;
            }
        }
    }

    fn results(&mut self) {
        let ending = self.ending;
        for (topic, copy) in &ending.copies {
            for (partition, (copy, original)) in copy.iter().zip(&ending.committed).enumerate() {
                let pair =
                    |place: usize| [copy, original].map(|log| log.get(place).map(|entry| entry.record));
                let mut pairs = (0..copy.len().max(original.len())).map(pair).enumerate();
                if let Some((place, [found, due])) = pairs.find(|(_, [found, due])| found != due) {
                    let details = format!("record {place} of {topic}/{partition} is {found:?}, not {due:?}");
                    self.report(Anomaly::WrongResult, details);
                }
            }
        }
        self.totals("sums", &ending.sums, |record| (record.key.to_string(), record.amount));
        self.totals("counts", &ending.counts, |record| (record.amount.to_string(), 1));
        for table in self.history.tables.iter().filter(|table| table.found != table.written) {
            self.report(
                Anomaly::WrongResult,
                format!("{} has {:?}, not {:?}", table.what, table.found, table.written),
            );
        }
    }

    /// A job may leave out running totals, but those that it writes are true, rise, and end with the last.
    fn totals(&mut self, job: &str, found: &Totals, addend: impl Fn(&Record) -> (String, i64)) {
        let mut running = BTreeMap::<String, Vec<i64>>::new();
        for (key, amount) in self.ending.committed.iter().flatten().map(|entry| addend(&entry.record)) {
            let totals = running.entry(key).or_default();
            totals.push(totals.last().unwrap_or(&0) + amount);
        }
        let keys: BTreeSet<_> =
            running.keys().chain(found.outputs.keys()).chain(found.table.keys()).collect();
        for key in keys {
            let [due, outputs] =
                [&running, &found.outputs].map(|all| all.get(key).map_or(&[][..], |all| all));
            let mut remaining = due.iter();
            let stray = outputs.iter().find(|output| !remaining.any(|total| total == *output));
            let ends = [outputs.last(), found.table.get(key)];
            if stray.is_some() || ends != [due.last(); 2] {
                let details = format!("output and table end at {ends:?}, not {:?}", due.last());
                self.report(Anomaly::WrongResult, format!("{job}, key {key}: {details}; stray: {stray:?}"));
            }
        }
    }
}
