//! Gives a closed log other members, without asking the ones that it had.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use logmill_storage::{Entry, EntryHeader, Fs, HardState, Log, LogConfig, StorageError};
use prost::Message;

use crate::replica::{EntryKind, Membership};

/// Appends the membership in a term of its own, and commits it with all that comes before. Equal logs get equal
/// entries, and a repeat adds none.
pub(super) fn refound(fs: Arc<dyn Fs>, dir: &Path, members: &Membership) -> Result<(), StorageError> {
    // Any segment has room, so that the entry never waits for a roll.
    let (mut log, recovered) = Log::open(fs, dir, LogConfig { segment_bytes: 1 << 30 })?;
    let (kind, payload) = (EntryKind::Membership as u8, Bytes::from(members.encode_to_vec()));
    let last = log.reader().entries(log.last_index(), log.last_index(), 0)?.pop();
    let append_time = last.as_ref().map_or(0, |last| last.header.append_time);
    // Opening raises the term to that of the last entry.
    let mut term = recovered.hard_state.term;
    if !last.is_some_and(|last| last.header.kind == kind && last.payload == payload) {
        term += 1;
        let (index, base_offset) = (log.last_index() + 1, log.next_offset());
        let header = EntryHeader { index, term, kind, base_offset, append_time, ..EntryHeader::default() };
        log.append(&[Entry { header, payload, ..Entry::default() }])?;
    }
    log.set_hard_state(HardState { term, vote: 0, commit: log.last_index() });
    log.record_synced_index();
    log.sync()
}
