//! A log as a plain vector, with compaction and every query written the obvious way.

use super::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// An entry with its batch taken apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Decoded {
    pub header: EntryHeader,
    origin: Bytes,
    opaque: Bytes,
    rows: Vec<Row>,
}

impl Decoded {
    pub fn new(entry: &Entry) -> Self {
        let Entry { header, origin, payload } = entry.clone();
        if !header.has_batch() {
            return Self { header, origin, opaque: payload, rows: Vec::new() };
        }
        let batch = Batch::from_stored(payload).unwrap();
        assert_eq!((batch.base_offset(), batch.leader_epoch() as u64), (header.base_offset, header.term));
        assert_eq!(batch.last_offset() + 1, header.next_offset());
        let records = batch.records(1 << 20).unwrap();
        let rows = records.iter().map(Result::unwrap).map(|record| Row {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
        });
        Self { header, origin, opaque: Bytes::new(), rows: rows.collect() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// Each with the time at which compaction first saw it.
    pub entries: Vec<(Decoded, Option<i64>)>,
    /// The term and next offset at each index, from 0.
    pub history: Vec<(u64, i64)>,
    pub base_index: u64,
    pub start_offset: i64,
    pub checkpoint: Checkpoint,
    pub last_dropped_tombstone: Option<i64>,
}

impl Model {
    pub fn new() -> Self {
        Self { history: vec![(0, 0)], ..Self::default() }
    }

    pub fn last_index(&self) -> u64 {
        self.history.len() as u64 - 1
    }

    pub fn push(&mut self, entry: &Entry) {
        let mut entry = entry.clone();
        if entry.header.has_batch() {
            let batch = Batch::from_stored(entry.payload).unwrap();
            entry.payload =
                batch.with_base_offset(entry.header.base_offset, entry.header.term as i32).into_bytes();
        }
        self.history.push((entry.header.term, entry.header.next_offset()));
        self.entries.push((Decoded::new(&entry), None));
    }

    pub fn keep_through(&mut self, index: u64) {
        self.entries.retain(|(entry, _)| entry.header.index <= index);
        self.history.truncate(index as usize + 1);
    }

    pub fn trim_through(&mut self, index: u64) {
        self.entries.retain(|(entry, _)| entry.header.index > index);
        self.base_index = self.base_index.max(index);
        self.start_offset = self.history[index as usize].1;
    }

    pub fn compact_through(&mut self, index: u64, now: i64, keep_tombstones_from: i64) {
        let end_offset = self.history[index as usize].1;
        let by_key = |entry: &Decoded| {
            entry.header.index <= index && verdict_by_kind(entry.header.kind) == Verdict::ByKey
        };
        let rivals: Vec<Row> = self
            .entries
            .iter()
            .filter(|(entry, _)| by_key(entry))
            .flat_map(|(entry, _)| entry.rows.clone())
            .collect();
        self.entries.retain_mut(|(entry, seen)| {
            if entry.header.index > index || !entry.header.has_batch() {
                return entry.header.index > index;
            }
            let expired = seen.is_some_and(|seen| now >= seen + DELETE_RETENTION_MS);
            match verdict_by_kind(entry.header.kind) {
                Verdict::Keep => return true,
                Verdict::Discard => entry.rows.clear(),
                Verdict::ByKey | Verdict::ByKeyKeepingEntry => entry.rows.retain(|row| {
                    if row.key.is_some()
                        && rivals.iter().any(|rival| rival.key == row.key && rival.offset > row.offset)
                    {
                        return false;
                    }
                    let drop = row.key.is_some()
                        && row.value.is_none()
                        && expired
                        && row.offset < keep_tombstones_from;
                    self.last_dropped_tombstone = self.last_dropped_tombstone.max(drop.then_some(row.offset));
                    !drop
                }),
            }
            seen.get_or_insert(now);
            !entry.rows.is_empty() || entry.header.next_offset() == end_offset
        });
        self.base_index = self.base_index.max(index);
    }

    /// Whether the log holds exactly this, and if not, the first difference.
    pub fn compare(&self, log: &Log) -> Result<(), String> {
        let reader = log.reader();
        let found =
            (log.first_index(), log.last_index(), reader.start_offset(), reader.last_dropped_tombstone());
        let wanted = (self.base_index + 1, self.last_index(), self.start_offset, self.last_dropped_tombstone);
        if found != wanted {
            return Err(format!("found bounds {found:?}, wanted {wanted:?}"));
        }
        let entries = all_entries(log);
        for number in 0..entries.len().max(self.entries.len()) {
            let (found, wanted) =
                (entries.get(number).map(Decoded::new), self.entries.get(number).map(|entry| &entry.0));
            if found.as_ref() != wanted {
                return Err(format!("found {found:?}, wanted {wanted:?}"));
            }
        }
        Ok(())
    }

    /// Asks the log and the model the same random questions.
    pub fn cross_examine(&self, log: &Log, rng: &mut fastrand::Rng) {
        for index in 0..self.last_index() + 2 {
            let term = self.history.get(index as usize).filter(|_| index >= self.base_index).map(|at| at.0);
            assert_eq!(log.term(index), term, "term of {index}");
        }
        assert_eq!(log.next_offset(), self.history[self.last_index() as usize].1);

        let reader = log.reader();
        let (index, through) = (rng.u64(0..self.last_index() + 2), rng.u64(0..self.last_index() + 3));
        let (offset, time) = (rng.i64(0..log.next_offset() + 2), rng.i64(0..1100));
        let visible =
            || self.entries.iter().map(|entry| &entry.0).filter(|entry| entry.header.index <= through);
        let select = |wanted: &dyn Fn(&EntryHeader) -> bool| -> Vec<EntryHeader> {
            visible().map(|entry| entry.header).filter(wanted).collect()
        };
        let headers = |read: Result<Vec<Entry>, StorageError>| -> Vec<EntryHeader> {
            read.unwrap().iter().map(|entry| entry.header).collect()
        };

        let from_index = select(&|header| header.index >= index);
        assert_eq!(headers(reader.entries(index, through, usize::MAX)), from_index);
        assert_eq!(headers(reader.entries(index, through, 0)), from_index[..from_index.len().min(1)]);
        let batches = select(&|header| header.has_batch() && header.next_offset() > offset);
        assert_eq!(headers(reader.read_batches(offset, through, usize::MAX)), batches);
        let with_notes = select(&|header| header.base_offset >= offset || header.next_offset() > offset);
        assert_eq!(headers(reader.read(offset, through, usize::MAX)), with_notes);
        let to_first_batch =
            with_notes.iter().position(EntryHeader::has_batch).map_or(with_notes.len(), |at| at + 1);
        assert_eq!(headers(reader.read(offset, through, 0)), with_notes[..to_first_batch]);

        let rows = || visible().flat_map(|entry| &entry.rows).filter(|row| row.offset >= offset);
        let first_from =
            |time| rows().find(|row| row.timestamp >= time).map(|row| (row.offset, row.timestamp));
        assert_eq!(reader.offset_for_time(time, offset, through).unwrap(), first_from(time));
        let largest = rows().map(|row| row.timestamp).max().and_then(first_from);
        assert_eq!(reader.max_timestamp(offset, through).unwrap(), largest);
    }
}
