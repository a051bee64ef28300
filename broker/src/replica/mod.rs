//! One replica of one partition: Raft over the partition's own log, as a state machine without threads,
//! sockets or a clock. The node and the simulator drive this same code.
//!
//! The driver calls [`Replica::tick`] every [`TICK`], hands over messages, requests and the results of
//! jobs, and after any number of those calls [`Replica::flush`] and carries out the actions. The replica
//! itself only writes into the page cache. Nothing is acknowledged, to a leader or a client, before the
//! sync that covers it has come back.
//!
//! | File         | Job                                                        |
//! |--------------|------------------------------------------------------------|
//! | `recovery`   | From a log on disk to a running replica                    |
//! | `requests`   | Proposals and confirmed reads; `admission` has the rules   |
//! | `flush`      | Raft's Ready: write, sync, send, apply                     |
//! | `election`   | Ticks, fast failover, and going quiet                      |
//! | `leadership` | Followers' progress, membership changes and handing over   |
//! | `history`    | Checkpoints, cleaning, cold reads and snapshots            |

mod admission;
mod election;
mod entry;
mod flush;
mod history;
mod io;
mod leadership;
mod membership;
mod producers;
mod proposal;
mod raft_log;
mod recovery;
mod requests;
mod state;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use logmill_storage::{LogConfig, LogReader, StagedLog};
use parking_lot::RwLock;
use raft::{RawNode, StateRole};

pub(crate) use self::{entry::raft_entry_type, requests::not_leader};
pub use self::{
    entry::{DeliveryOrigin, EntryKind},
    io::{Action, Claim, ColdEntries, ColdRead, Failure, Message, View, snapshot_checkpoint},
    membership::{Membership, Target},
    producers::{AbortedTransaction, Producers},
    proposal::{Appended, Delivery, Marker, Proposal, Sender, TaskCommit},
    recovery::Recovery,
    state::{LastCommit, PartitionState},
};
use self::{history::Upkeep, leadership::Leadership, raft_log::RaftLog};
use crate::ids::{NodeId, ReplicaId};

/// How often the driver calls [`Replica::tick`].
pub const TICK: Duration = Duration::from_millis(50);
const HEARTBEAT_TICKS: usize = 2;
/// A follower campaigns after one to two times this, or at once if its leader's node is seen to die.
const ELECTION_TICKS: usize = 20;
const MAX_APPEND_BYTES: usize = 4 << 20;

/// One replica. `T` is whatever the driver attaches to a request, and gets back with the answer.
pub struct Replica<T> {
    id: ReplicaId,
    node: RawNode<RaftLog>,
    target: Target,
    /// Present from the first applied entry of this replica's own term until it stops leading.
    leadership: Option<Leadership<T>>,
    syncs: Syncs,
    upkeep: Upkeep,
    /// A received snapshot, which waits for running disk jobs to end.
    incoming: Option<(Message, StagedLog)>,
    down_nodes: Vec<NodeId>,
    ready: bool,
    retiring: bool,
    quiet: bool,
    ticks: u64,
    /// Replaces the timeout that Raft draws, so that a run can be replayed from its seed.
    election_timeout: usize,
    random: fastrand::Rng,
    failure: Option<Failure>,
    actions: Vec<Action<T>>,
}

/// Which of Raft's Readies are durable, by number.
#[derive(Default)]
struct Syncs {
    /// The latest Ready.
    latest: u64,
    /// The latest that wrote something which must be synced.
    written: u64,
    /// The latest that changed the term or the vote.
    voted: u64,
    durable: u64,
    /// The Ready that the running sync covers, and the tick it began at.
    running: Option<(u64, u64)>,
    /// Messages, each with the Ready that must be durable before it leaves.
    held: VecDeque<(u64, raft::eraftpb::Message)>,
}

impl<T> Replica<T> {
    /// The replica's position now.
    pub fn view(&self) -> View {
        let raft = &self.node.raft;
        let state = self.node.store().state.read();
        View {
            term: raft.term,
            leader: (raft.leader_id != raft::INVALID_ID).then(|| ReplicaId(raft.leader_id).node()),
            leading: self.leadership.is_some(),
            applied_index: state.index,
            closed_index: state.closed_index(),
            start_offset: state.start_offset,
            stable_offset: state.stable_offset(),
            end_offset: state.end_offset,
            stopped: self.failure.is_some(),
        }
    }

    /// The state after the applied entries. Hold its lock briefly, because applying waits for it.
    pub fn state(&self) -> &Arc<RwLock<PartitionState>> {
        &self.node.store().state
    }

    /// Reads the log, uncommitted entries included, so stop at the view's applied index.
    pub fn reader(&self) -> LogReader {
        self.node.store().log.reader()
    }

    /// Whether ticks can be skipped until the next input.
    pub fn is_quiet(&self) -> bool {
        self.quiet || self.failure.is_some()
    }

    /// Whether a sync is out.
    pub fn is_syncing(&self) -> bool {
        self.syncs.running.is_some()
    }

    /// Sets the members that the group should have. The leader works towards them.
    pub fn set_target(&mut self, target: Target) {
        if target != self.target {
            self.target = target;
            self.wake();
        }
    }

    /// Changes the log's settings.
    pub fn set_log_config(&mut self, config: LogConfig) {
        self.node.mut_store().log.set_config(config);
    }

    /// Stops the replica for good. Requests that are waiting fail with an unknown outcome.
    pub fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() {
            self.stop_leading();
            self.failure = Some(failure.clone());
            self.actions.push(Action::Stop(failure));
        }
    }

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn applied_index(&self) -> u64 {
        self.node.raft.raft_log.applied
    }

    fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    fn envelope(&self, raft: raft::eraftpb::Message) -> Message {
        Message { raft, quiet: false, unready: !self.ready || self.retiring }
    }
}
