//! Checks that a backup's items make a whole: a start, the metadata, one log for each partition, and an end.

use std::{collections::BTreeSet, fmt};

use bytes::Bytes;

use super::format::{BackupError, Decoder, Item, Start};
use crate::{
    cluster::{Metadata, TopicKind},
    ids::PartitionId,
    replica::PartitionState,
};

/// What a whole backup holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupSummary {
    /// When it was cut, in milliseconds since the Unix epoch.
    pub created_at: i64,
    /// The release that wrote it.
    pub release: String,
    /// Its size.
    pub bytes: u64,
    /// Topics, without the internal ones.
    pub topics: usize,
    /// Partitions, those of internal topics included.
    pub partitions: usize,
    /// Jobs.
    pub jobs: usize,
}

/// Verifies a backup as its bytes go by. It holds the metadata and one item in memory.
#[derive(Default)]
pub struct BackupCheck {
    decoder: Decoder,
    pub(super) contents: Contents,
}

#[derive(Default)]
pub(super) struct Contents {
    pub start: Start,
    pub metadata: Metadata,
    pub users: Bytes,
    phase: Phase,
    missing: BTreeSet<PartitionId>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Start,
    Metadata,
    BetweenLogs,
    InLog,
    Ended,
}

impl BackupCheck {
    /// Takes the next bytes, cut anywhere. After an error the check is of no use.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), BackupError> {
        self.push(bytes);
        while self.next()?.is_some() {}
        Ok(())
    }

    /// Says what the backup holds, if the bytes so far are all of it.
    pub fn finish(&self) -> Result<BackupSummary, BackupError> {
        let (Contents { start, metadata, phase, .. }, bytes) = (&self.contents, self.decoder.total_bytes());
        match (phase, self.decoder.is_between_items()) {
            (Phase::Ended, true) => Ok(BackupSummary {
                created_at: start.created_at,
                release: start.release.clone(),
                bytes,
                topics: metadata.topics.values().filter(|topic| topic.kind == TopicKind::User).count(),
                partitions: metadata.partitions().count(),
                jobs: metadata.jobs.len(),
            }),
            (Phase::Ended, false) => Err(self.decoder.damaged("there are bytes after its end")),
            _ => Err(BackupError::Incomplete(bytes)),
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.decoder.feed(bytes);
    }

    /// The next item, also as it is encoded, unless that needs more bytes.
    pub(super) fn next(&mut self) -> Result<Option<(Item, Bytes)>, BackupError> {
        let Some(bytes) = self.decoder.next()? else { return Ok(None) };
        let item = Item::from_bytes(bytes.clone()).map_err(|error| self.decoder.damaged(error.message))?;
        self.contents.take(&item).map_err(|cause| self.decoder.damaged(cause))?;
        Ok(Some((item, bytes)))
    }
}

impl fmt::Debug for BackupCheck {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "BackupCheck at byte {}", self.decoder.total_bytes())
    }
}

impl Contents {
    pub fn take(&mut self, item: &Item) -> Result<(), String> {
        self.phase = match (self.phase, item) {
            (Phase::Start, Item::Start(start)) => {
                self.start = start.clone();
                Phase::Metadata
            }
            (Phase::Metadata, Item::Record(record)) => {
                self.metadata.take_backed_up(&record.key, &record.value)?;
                Phase::Metadata
            }
            (Phase::Metadata, Item::Users(users)) => {
                self.metadata.check_backed_up(self.start.last_id)?;
                self.missing = self.metadata.partitions().map(|(partition, _)| partition).collect();
                self.users = Bytes::copy_from_slice(users);
                Phase::BetweenLogs
            }
            (Phase::BetweenLogs, Item::LogStart(log)) if self.missing.remove(&log.partition()) => {
                PartitionState::from_checkpoint(&log.checkpoint).map_err(|failure| failure.to_string())?;
                Phase::InLog
            }
            (Phase::InLog, Item::Chunk(_)) => Phase::InLog,
            (Phase::InLog, Item::LogEnd(())) => Phase::BetweenLogs,
            (Phase::BetweenLogs, Item::End(())) => match self.missing.first() {
                Some(partition) => return Err(format!("{} is missing", self.metadata.describe(*partition))),
                None => Phase::Ended,
            },
            _ => return Err("its items are out of order".to_owned()),
        };
        Ok(())
    }
}
