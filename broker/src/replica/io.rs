//! What a replica tells its driver, and what it asks of it.

use bytes::Bytes;
use logmill_proto::v1::{Error, ErrorCode};
use logmill_storage::{CleanJob, Entry, LogReader, SnapshotSource, StorageError, SyncJob};

use super::{Appended, Membership};
use crate::ids::{NodeId, ReplicaId};

/// A Raft message, with two flags of ours.
#[derive(Clone, Debug)]
pub struct Message {
    /// Its `from` and `to` are replica ids.
    pub raft: raft::eraftpb::Message,
    /// On a heartbeat: the group is idle, so stop ticking until something happens.
    pub quiet: bool,
    /// The sender should not be made leader or voter now.
    pub unready: bool,
}

impl Message {
    /// The sender.
    pub fn from(&self) -> ReplicaId {
        ReplicaId(self.raft.from)
    }

    /// The receiver.
    pub fn to(&self) -> ReplicaId {
        ReplicaId(self.raft.to)
    }
}

/// A job for the driver. `T` is whatever the driver attached to a request.
#[expect(
    clippy::large_enum_variant,
    reason = "most actions are messages, and a box would cost each an allocation"
)]
pub enum Action<T> {
    /// Send this. It may be lost, delayed or repeated.
    Send(Message),
    /// Run this, and call `handle_synced`.
    Sync(SyncJob),
    /// Run this, and call `handle_read`.
    Read(ColdRead),
    /// Run this, and call `handle_cleaned`.
    Clean(CleanJob),
    /// Copy the log into a sink beside the receiver's log, give that and the message to its
    /// `handle_snapshot`, and call `handle_snapshot_sent` here.
    SendSnapshot(Message, SnapshotSource),
    /// A request is answered.
    Reply(T, Result<Appended, Error>),
    /// This replica's claim to lead is new, has changed, or is withdrawn. Tell every node.
    Claim(Option<Claim>),
    /// The replica has stopped for good, and ignores all further input.
    Stop(Failure),
}

/// Old entries that a lagging follower needs.
pub struct ColdRead {
    pub(super) reader: LogReader,
    pub(super) from_index: u64,
    pub(super) through_index: u64,
    /// The node that they will be sent to.
    pub destination: NodeId,
}

/// The result of a [`ColdRead`].
pub struct ColdEntries {
    pub(super) from_index: u64,
    pub(super) entries: Result<Vec<Entry>, StorageError>,
}

impl ColdRead {
    /// Reads the entries, which may wait for the disk.
    pub fn run(self) -> ColdEntries {
        let entries = self.reader.entries(self.from_index, self.through_index, super::MAX_APPEND_BYTES);
        ColdEntries { from_index: self.from_index, entries }
    }
}

/// What a serving leader says of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Its term. Of two claims the one with the higher term holds.
    pub term: u64,
    /// The members.
    pub membership: Membership,
    /// The members that keep up and are ready, itself included.
    pub in_sync: Vec<ReplicaId>,
}

impl Claim {
    /// Whether a majority of the voters keeps up without this replica.
    pub(crate) fn can_spare(&self, replica: ReplicaId) -> bool {
        let others = self.in_sync.iter().filter(|id| **id != replica && self.membership.is_voter(**id));
        others.count() > self.membership.voters.len() / 2
    }
}

/// A replica's position, as readers need it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// The current Raft term.
    pub term: u64,
    /// The node that leads, as far as this replica knows.
    pub leader: Option<NodeId>,
    /// This replica leads, and has applied an entry of its own term, and so everything before it.
    pub leading: bool,
    /// Entries up to here are committed and may be read.
    pub applied_index: u64,
    /// Up to here, every transaction and every task's commit has ended too.
    pub closed_index: u64,
    /// The first offset that may be read.
    pub start_offset: i64,
    /// The offset after `closed_index`: Kafka's last stable offset.
    pub stable_offset: i64,
    /// The offset after `applied_index`: Kafka's high watermark.
    pub end_offset: i64,
    /// The replica has failed or was closed, and this view is its last.
    pub stopped: bool,
}

/// Why a replica stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It may have lost something that it acknowledged, so it must never vote again.
    #[error("{0}")]
    Lost(String),
    /// A write or read failed and nothing durable was harmed. It can be opened again.
    #[error("{0}")]
    Io(String),
    /// The disk could not read some of it. It can be opened again, or given up if the others are well.
    #[error("{0}")]
    Unreadable(String),
    /// Its data is from a newer release, and is left as it is.
    #[error("{0}; run the release that wrote it, or a later one")]
    Newer(String),
}

impl Failure {
    /// Why a recovery does not go on past a copy that may be whole. Only a failing disk is a reason to give it up.
    pub(crate) fn stops_recovery(&self) -> Error {
        let way_out = match self {
            Self::Unreadable(_) => {
                ", or give that copy up: stop the node, move the replica's folder out of its data directory, \
                 and start it again"
            }
            _ => "",
        };
        let message =
            format!("a replica has stopped, and may have lost nothing: {self}; mend that first{way_out}");
        Error::new(ErrorCode::Refused, message)
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        let text = crate::error::with_causes(&error);
        match error {
            StorageError::Damaged { .. } => Self::Lost(text),
            StorageError::Unreadable { .. } => Self::Unreadable(text),
            StorageError::UnknownVersion { .. } => Self::Newer(text),
            _ => Self::Io(text),
        }
    }
}

/// The state that a snapshot message carries, for the receiving sink's checkpoint.
pub fn snapshot_checkpoint(message: &Message) -> logmill_storage::Checkpoint {
    let snapshot = message.raft.get_snapshot();
    let metadata = snapshot.get_metadata();
    logmill_storage::Checkpoint {
        index: metadata.index,
        term: metadata.term,
        data: Bytes::clone(&snapshot.data),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovery_suggests_giving_up_only_a_copy_that_the_disk_cannot_read() {
        let suggests = |failure: Failure| failure.stops_recovery().message.contains("give that copy up");
        assert!(suggests(Failure::Unreadable("a bad page".into())));
        assert!(!suggests(Failure::Io("too many open files".into())));
        assert!(!suggests(Failure::Newer("version 2".into())));
    }

    #[test]
    fn a_replica_can_be_spared_only_if_a_majority_of_voters_keeps_up_without_it() {
        let spares_first = |voters: &[u64], learners: &[u64], in_sync: &[u64]| {
            let membership =
                Membership { voters: voters.to_vec(), learners: learners.to_vec(), ..Membership::default() };
            let in_sync = in_sync.iter().copied().map(ReplicaId).collect();
            Claim { term: 1, membership, in_sync }.can_spare(ReplicaId(1))
        };
        assert!(spares_first(&[1, 2, 3], &[], &[2, 3]));
        assert!(spares_first(&[2], &[1], &[2]), "a learner");
        assert!(!spares_first(&[1, 2, 3], &[4], &[1, 2, 4]), "while a dead voter is replaced");
        assert!(!spares_first(&[1], &[2, 3], &[1, 2, 3]), "the only voter");
        assert!(!spares_first(&[1, 2], &[], &[1, 2]));
    }
}
