//! From a log on disk to a running replica.

use std::{collections::VecDeque, path::Path, sync::Arc};

use logmill_storage::{Fs, HardState, Log, LogConfig, LogReader};
use parking_lot::RwLock;
use raft::{RawNode, eraftpb};

use super::{
    ELECTION_TICKS, EntryKind, Failure, HEARTBEAT_TICKS, MAX_APPEND_BYTES, PartitionState, RaftLog, Replica,
    Syncs, Target, Upkeep, entry,
};
use crate::{
    ids::ReplicaId,
    planted::{self, Bug},
};

/// A log that is open and replayed up to what is known to be committed. Getting one waits for the disk.
pub struct Recovery {
    store: RaftLog,
}

impl Recovery {
    /// Creates the log of a new replica. `founders` are the group's first voters.
    pub fn create(
        fs: Arc<dyn Fs>,
        dir: &Path,
        config: LogConfig,
        id: ReplicaId,
        founders: &[ReplicaId],
    ) -> Result<Self, Failure> {
        let state = PartitionState::initial(id, founders);
        let hard_state = HardState { term: state.term, vote: 0, commit: state.index };
        let log = Log::create(fs, dir, config, state.checkpoint(), hard_state)?;
        Self::replay(&log.reader(), log, state, hard_state)
    }

    /// Opens the log of an existing replica.
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, config: LogConfig) -> Result<Self, Failure> {
        let (log, recovered) = Log::open(fs, dir, config)?;
        let state = PartitionState::from_checkpoint(&recovered.checkpoint.data)?;
        Self::replay(&recovered.replay, log, state, recovered.hard_state)
    }

    fn replay(
        reader: &LogReader,
        mut log: Log,
        mut state: PartitionState,
        saved: HardState,
    ) -> Result<Self, Failure> {
        let last_index = log.last_index();
        let mut commit = saved.commit.max(state.index);
        if commit > last_index {
            return Err(Failure::Lost(format!(
                "entry {commit} was committed, but the log ends at {last_index}"
            )));
        }

        let mut unapplied = VecDeque::new();
        let mut last_membership_change = 0;
        let mut next = state.index + 1;
        while next <= last_index {
            let entries = reader.entries(next, last_index, MAX_APPEND_BYTES)?;
            if entries.first().map(|entry| entry.header.index) != Some(next) {
                return Err(Failure::Lost(format!("entry {next} is missing")));
            }
            next += entries.len() as u64;
            for entry in entries {
                // A change is proposed only once the one before it is committed. Without knowing that, a
                // restarted replica could campaign two changes behind, with a quorum of its own.
                if EntryKind::of(&entry) == Some(EntryKind::Membership) {
                    commit = commit.max(last_membership_change);
                    last_membership_change = entry.header.index;
                }
                unapplied.push_back(entry);
            }
            while let Some(entry) = unapplied.pop_front_if(|entry| entry.header.index <= commit) {
                state.apply(&entry)?;
            }
        }

        // Entries can reach the disk before the term that came with them. No vote was sent in that term.
        let last_term = log.term(last_index).unwrap_or(0);
        let is_newer = last_term > saved.term || planted::is_on(Bug::ForgetTermAndVote);
        let (term, vote) = if is_newer { (last_term, 0) } else { (saved.term, saved.vote) };
        log.set_hard_state(HardState { term, vote, commit });
        let store = RaftLog {
            log,
            state: Arc::new(RwLock::new(state)),
            unapplied: unapplied.iter().map(entry::to_raft).collect(),
            fetched: Vec::new(),
            wanted: Default::default(),
            hard_state: eraftpb::HardState { term, vote, commit, ..Default::default() },
        };
        Ok(Self { store })
    }

    /// Starts the replica. One that is not `ready` is neither promoted nor handed leadership.
    pub fn start<T>(
        self,
        id: ReplicaId,
        target: Target,
        ready: bool,
        seed: u64,
    ) -> Result<Replica<T>, Failure> {
        let config = raft::Config {
            id: id.0,
            applied: self.store.hard_state.commit,
            election_tick: ELECTION_TICKS,
            heartbeat_tick: HEARTBEAT_TICKS,
            max_size_per_msg: MAX_APPEND_BYTES as u64,
            max_inflight_msgs: 128,
            check_quorum: true,
            pre_vote: !planted::is_on(Bug::NoPreVote),
            ..Default::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let node = RawNode::new(&config, self.store, &logger)
            .map_err(|error| Failure::Lost(format!("Raft cannot start from its state: {error}")))?;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut replica = Replica {
            id,
            node,
            target,
            leadership: None,
            syncs: Syncs::default(),
            upkeep: Upkeep::default(),
            incoming: None,
            down_nodes: Vec::new(),
            ready,
            retiring: false,
            quiet: false,
            ticks: 0,
            election_timeout: random.usize(ELECTION_TICKS..2 * ELECTION_TICKS),
            random,
            failure: None,
            actions: Vec::new(),
        };
        replica.campaign_if_preferred();
        Ok(replica)
    }
}
