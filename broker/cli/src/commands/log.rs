//! `logmill log`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use logmill_broker::offline::{StoredLog, StoredLogs, entry_kind};
use logmill_record::{Batch, BatchError, RecordRef};
use logmill_storage::{Entry, Finding, OsFs, inspect};
use serde_json::json;

use crate::error::{Context, Failure, Result};
use crate::output::{Output, Table, counted, escape, or_dash, print, tell, time};
use crate::shown::{Shown, append, write_json_string};

/// A task's changes are the largest batches.
const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;
/// A file of noise would otherwise fill the screen.
const PROBLEMS_SHOWN: usize = 100;
/// The controller's other records hold credentials.
const PUBLIC_METADATA: [&str; 6] = ["cluster", "write", "node/", "topic/", "job/", "relation/"];

#[derive(Subcommand, Debug)]
pub(crate) enum Log {
    /// Check every checksum of a stopped node, and say where the damage is
    Verify {
        /// A node's --data-dir, or one folder under its partitions/
        path: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a stopped node's entries and records, also those that follow damage
    Dump(Dump),
}

#[derive(Args, Debug)]
pub(crate) struct Dump {
    /// A node's --data-dir, or one folder under its partitions/
    path: PathBuf,
    /// The topic, if the path is a data directory
    #[arg(long, value_name = "T")]
    topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "P")]
    partition: Option<u32>,
    /// Start at the entry that holds this offset
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    from_offset: i64,
    /// Print each entry as JSON, with its records
    #[arg(long)]
    json: bool,
    /// How values are encoded. One that is not so is shown in hexadecimal
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    value_format: Shown,
    /// How keys are encoded
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t, hide_possible_values = true)]
    key_format: Shown,
}

impl Log {
    pub fn run(self) -> Result {
        match self {
            Self::Verify { path, json } => verify(&path, json),
            Self::Dump(dump) => dump.run(),
        }
    }
}

fn find(path: &Path) -> Result<StoredLogs> {
    StoredLogs::find(path).map_err(Failure::new)
}

fn fail_if_any(problems: usize, path: &Path) -> Result {
    match problems {
        0 => Ok(()),
        _ => Err(Failure::new(format_args!(
            "found {} in {}",
            counted(problems as u64, "problem"),
            path.display()
        ))),
    }
}

/// The entry's batch, if it has one. An error names the place.
fn batch_of(entry: &Entry, file: &Path, position: usize) -> std::result::Result<Option<Batch>, String> {
    let place = || format!("{}: entry {} at byte {position}", file.display(), entry.header.index);
    if entry_kind(entry).is_none() {
        return Err(format!("{} is of kind {}; run the release that wrote it", place(), entry.header.kind));
    }
    let batch = entry.header.has_batch().then(|| Batch::from_stored(entry.payload.clone())).transpose();
    batch.map_err(|error| format!("{} holds no sound batch: {error}", place()))
}

#[derive(Default)]
struct Tally {
    entries: u64,
    records: u64,
    end_offset: Option<i64>,
    torn: bool,
    problems: Vec<String>,
}

fn tally(log: &StoredLog) -> Tally {
    let mut tally = Tally::default();
    inspect(&OsFs, &log.dir, &mut |finding| {
        match finding {
            Finding::Entry { entry, file, position } => {
                (tally.entries, tally.end_offset) = (tally.entries + 1, Some(entry.header.next_offset()));
                match batch_of(&entry, file, position) {
                    Ok(batch) => {
                        tally.records += batch
                            .filter(|batch| !batch.is_control())
                            .map_or(0, |batch| batch.record_count().into())
                    }
                    Err(problem) => tally.problems.push(problem),
                }
            }
            Finding::Problem(error) => tally.problems.push(error.to_string()),
            _ => tally.torn = true,
        }
        if tally.problems.len() < PROBLEMS_SHOWN { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    tally
}

fn verify(path: &Path, json: bool) -> Result {
    let stored = find(path)?;
    let mut table = Table::new(&["FOLDER", "TOPIC", "PARTITION", "ENTRIES", "RECORDS", "END", "STATE"]);
    let (mut problems, mut logs) = (stored.problems.clone(), Vec::new());
    for log in &stored.logs {
        let Tally { entries, records, end_offset, torn, problems: own } = tally(log);
        let state = match (own.is_empty(), torn) {
            (false, _) => "damaged",
            (true, true) => "torn-tail",
            (true, false) => "ok",
        };
        let (topic, partition) = log.partition.clone().unzip();
        let folder = log.dir.file_name().unwrap_or(log.dir.as_os_str()).display();
        let name = or_dash(topic.as_deref().or(log.is_controller.then_some("(controller)")));
        table.row(&[&folder, &name, &or_dash(partition), &entries, &records, &or_dash(end_offset), &state]);
        logs.push(json!({
            "dir": log.dir.to_string_lossy(), "topic": topic, "partition": partition, "entries": entries,
            "records": records, "end_offset": end_offset, "state": state,
        }));
        problems.extend(own);
    }
    let printed = match json {
        true => print(json!({ "logs": logs, "problems": problems })),
        false => print(
            problems.iter().fold(table.to_string(), |text, problem| format!("{text}\n{}", escape(problem))),
        ),
    };
    fail_if_any(problems.len(), path).and(printed)
}

impl Dump {
    fn run(self) -> Result {
        let stored = find(&self.path)?;
        let (mut output, mut problems) = (Output::new(), 0);
        for log in self.chosen(&stored)? {
            let mut printed = Ok(());
            inspect(&OsFs, &log.dir, &mut |finding| {
                let problem = match finding {
                    Finding::Entry { entry, file, position } => match batch_of(&entry, file, position) {
                        Ok(_)
                            if entry.header.next_offset() + i64::from(!entry.header.has_batch())
                                <= self.from_offset =>
                        {
                            None
                        }
                        Ok(batch) => match self.show(log, &entry, batch, (file, position)) {
                            Ok(lines) => {
                                printed = lines.iter().try_for_each(|line| output.data(line));
                                None
                            }
                            Err(error) => Some(format!(
                                "{}: the batch at byte {position} cannot be read: {error}",
                                file.display()
                            )),
                        },
                        Err(problem) => Some(problem),
                    },
                    Finding::Problem(error) => Some(error.to_string()),
                    _ => {
                        tell(format_args!(
                            "note: {} ends in a write that a crash cut short",
                            log.dir.display()
                        ));
                        None
                    }
                };
                if let Some(problem) = problem {
                    problems += 1;
                    printed = output.flush();
                    tell(problem);
                }
                if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            printed?;
        }
        output.flush()?;
        fail_if_any(problems, &self.path)
    }

    fn chosen<'a>(&self, stored: &'a StoredLogs) -> Result<Vec<&'a StoredLog>> {
        let path = self.path.display();
        let Some(topic) = &self.topic else {
            return match stored.logs.as_slice() {
                [only] if !self.path.join("partitions").exists() => Ok(vec![only]),
                _ => Err(Failure::usage(format_args!(
                    "choose a log with --topic; `logmill log verify {path}` lists them"
                ))),
            };
        };
        let is_wanted = |(name, index): &(String, u32)| {
            name == topic && self.partition.is_none_or(|wanted| wanted == *index)
        };
        let logs: Vec<_> =
            stored.logs.iter().filter(|log| log.partition.as_ref().is_some_and(is_wanted)).collect();
        let what = self.partition.map_or(String::new(), |index| format!("partition {index} of "));
        (!logs.is_empty())
            .then_some(logs)
            .ok_or("`logmill log verify` lists what it has")
            .context(format_args!("{path} does not have {what}topic {topic:?}"))
    }

    /// The lines for one entry. Keys and values are JSON in either form, so each record stays on its line.
    fn show(
        &self,
        log: &StoredLog,
        entry: &Entry,
        batch: Option<Batch>,
        (file, position): (&Path, usize),
    ) -> std::result::Result<Vec<Vec<u8>>, BatchError> {
        let (header, kind) = (&entry.header, entry_kind(entry).unwrap_or_default());
        let file = file.file_name().unwrap_or_default().to_string_lossy();
        let producer = batch.as_ref().map(Batch::producer_id).filter(|id| *id >= 0);
        let transaction = batch.as_ref().filter(|batch| batch.is_transactional()).map(|batch| {
            match batch.marker_commits() {
                Some(true) => "commit",
                Some(false) => "abort",
                None => "part",
            }
        });
        let mut records = Vec::new();
        if let Some(batch) = batch.filter(|batch| !batch.is_control()) {
            for record in &batch.records(MAX_DECOMPRESSED_BYTES)? {
                records.push(self.record(&record?, log.is_controller));
            }
        }
        let (topic, partition) = log.partition.clone().unzip();
        if self.json {
            let head = json!({
                "topic": topic, "partition": partition, "file": file, "position": position, "index": header.index,
                "term": header.term, "kind": kind, "offset": header.base_offset, "append_time": header.append_time,
                "producer_id": producer, "transaction": transaction,
            });
            let mut line = head.to_string().into_bytes();
            line.pop();
            return Ok(vec![[&line, &b",\"records\":["[..], &records.join(&b','), b"]}"].concat()]);
        }
        let mut head = partition.map_or(String::new(), |index| format!("partition={index} ")).into_bytes();
        let (index, term, offset, at) =
            (header.index, header.term, header.base_offset, time(header.append_time));
        append(
            &mut head,
            format_args!("index={index} term={term} kind={kind} offset={offset} appended={at}"),
        );
        producer.into_iter().for_each(|id| append(&mut head, format_args!(" producer={id}")));
        transaction.into_iter().for_each(|role| append(&mut head, format_args!(" transaction={role}")));
        append(&mut head, format_args!(" at={file}:{position}"));
        Ok([head]
            .into_iter()
            .chain(records.into_iter().map(|record| [&b"  "[..], &record].concat()))
            .collect())
    }

    fn record(&self, record: &RecordRef<'_>, is_controller: bool) -> Vec<u8> {
        let mut json =
            format!("{{\"offset\":{},\"timestamp\":{}", record.offset, record.timestamp).into_bytes();
        let is_public = |key: &[u8]| PUBLIC_METADATA.iter().any(|kind| key.starts_with(kind.as_bytes()));
        let is_secret = is_controller && !record.key.is_some_and(is_public);
        let value = record.value.map(|value| if is_secret { b"(not shown)" } else { value });
        field(&mut json, ",\"key", self.key_format, record.key);
        field(&mut json, ",\"value", self.value_format, value);
        json.extend_from_slice(b",\"headers\":[");
        for (index, header) in record.headers.iter().enumerate() {
            json.extend_from_slice(if index == 0 { b"{\"key\":" } else { b",{\"key\":" });
            write_json_string(header.key, &mut json);
            field(&mut json, ",\"value", Shown::String, header.value);
            json.push(b'}');
        }
        json.extend_from_slice(b"]}");
        json
    }
}

/// Bytes that are not in the format go under `NAME_hex`, since a dump may be the last way to get at them.
fn field(json: &mut Vec<u8>, opening: &str, format: Shown, bytes: Option<&[u8]>) {
    let mut shown = Vec::new();
    let is_lossy = matches!(format, Shown::String | Shown::Json)
        && bytes.is_some_and(|bytes| str::from_utf8(bytes).is_err());
    let fits = !is_lossy && format.write_json(bytes, &mut shown).is_ok();
    if !fits {
        shown.clear();
        drop(Shown::Hex.write_json(bytes, &mut shown));
    }
    append(json, format_args!("{opening}{}\":", if fits { "" } else { "_hex" }));
    json.extend(shown);
}
