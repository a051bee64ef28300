//! A running replica, as the rest of the node uses it. Reads go straight to the log from the caller's
//! thread; everything else is a message to the Raft thread that owns the replica.

mod gate;
mod queue;
mod read;
mod shard;

use std::{collections::BTreeMap, sync::Arc};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_storage::{CleanPolicy, LogReader};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use self::shard::{Slot, SlotAddress};
pub(crate) use self::{
    gate::ClosedGate,
    read::{ReplayError, out_of_range},
    shard::{Reply, Shards},
};
use crate::{
    ids::{PartitionId, ReplicaId},
    metrics::{Traffic, Write},
    replica::{Appended, PartitionState, Proposal, Replica, View},
};

type Ask = Box<dyn FnOnce(&mut Replica<Reply>, Reply) + Send>;

pub(crate) struct Partition {
    pub id: PartitionId,
    pub replica: ReplicaId,
    /// Held while a snapshot is coming in.
    pub receiving: tokio::sync::Mutex<()>,
    pub traffic: Arc<Traffic>,
    gate: Arc<gate::Gate>,
    slot: SlotAddress,
    view: watch::Receiver<View>,
    reader: LogReader,
    state: Arc<RwLock<PartitionState>>,
    holds: Arc<Mutex<BTreeMap<u64, usize>>>,
}

/// While it lives, this replica's entries from some index on are neither compacted nor deleted.
pub(crate) struct Hold {
    holds: Arc<Mutex<BTreeMap<u64, usize>>>,
    index: u64,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = self.holds.lock();
        holds.entry(self.index).and_modify(|count| *count -= 1);
        holds.retain(|_, count| *count > 0);
    }
}

impl Partition {
    pub fn view(&self) -> View {
        *self.view.borrow()
    }

    /// Changes with every view. The last one has `stopped` set.
    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.clone()
    }

    /// Reads may wait for the disk, and see uncommitted entries past the view's applied index.
    pub fn reader(&self) -> &LogReader {
        &self.reader
    }

    /// At least as new as any view seen before. Applying waits while the guard lives.
    pub fn state(&self) -> RwLockReadGuard<'_, PartitionState> {
        self.state.read()
    }

    /// The same, for a reader that outlives this borrow.
    pub fn shared_state(&self) -> Arc<RwLock<PartitionState>> {
        self.state.clone()
    }

    /// Queues the proposal now, so calls are appended in order whenever their futures are awaited.
    pub fn propose(
        &self,
        proposal: Proposal,
    ) -> impl Future<Output = Result<Appended, Error>> + Send + use<> {
        self.propose_holding(proposal, None)
    }

    /// As [`Self::propose`], and keeps the permit until the replica has answered.
    pub fn propose_holding(
        &self,
        proposal: Proposal,
        permit: Option<OwnedSemaphorePermit>,
    ) -> impl Future<Output = Result<Appended, Error>> + Send + use<> {
        let (write, gate) = (Some(Write::of(&proposal)), self.gate.clone());
        self.request(write, permit, Box::new(move |replica, reply| gate.propose(replica, proposal, reply)))
    }

    /// Succeeds if a majority still takes this replica for the leader. The view then includes every write
    /// that was acknowledged before the call. The answer holds the applied index and the end offset.
    pub fn confirm(&self) -> impl Future<Output = Result<Appended, Error>> + Send + use<> {
        self.request(None, None, Box::new(Replica::confirm))
    }

    /// Says whether this replica is fit to lead. A changelog's starts unfit.
    pub fn set_ready(&self, ready: bool) {
        self.with_replica(move |replica| replica.set_ready(ready));
    }

    /// Keeps cleaning away from this index and later ones. A cleaning that is running already goes on.
    pub fn hold(&self, index: u64) -> Hold {
        *self.holds.lock().entry(index).or_default() += 1;
        Hold { holds: self.holds.clone(), index }
    }

    /// Trims or compacts as far as is safe, and says whether that ran. It does not while another cleaning does.
    pub async fn clean(&self, mut policy: CleanPolicy) -> bool {
        if let Some(held) = self.holds.lock().keys().next() {
            policy.through_index = policy.through_index.min(held.saturating_sub(1));
        }
        let (done, finished) = oneshot::channel();
        self.slot.call(move |slot: &mut Slot| {
            if slot.replica.clean(policy) {
                slot.cleaned = Some(done);
            }
        });
        finished.await.is_ok()
    }

    /// Stops the replica after a last sync, and returns once its files are closed.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.slot.call(Slot::begin_closing);
        let mut view = self.watch();
        async move { while view.changed().await.is_ok() {} }
    }

    /// Runs this on the replica's thread, unless the replica has stopped.
    pub fn with_replica(&self, call: impl FnOnce(&mut Replica<Reply>) + Send + 'static) {
        self.slot.call(|slot| call(&mut slot.replica));
    }

    fn request(
        &self,
        write: Option<Write>,
        permit: Option<OwnedSemaphorePermit>,
        ask: Ask,
    ) -> impl Future<Output = Result<Appended, Error>> + Send + use<> {
        let (reply, answer) = oneshot::channel();
        self.with_replica(|replica| ask(replica, Reply { answer: reply, write, _permit: permit }));
        async {
            let stopped = |_| {
                Err(Error::new(
                    ErrorCode::OutcomeUnknown,
                    "the replica stopped; refresh the metadata and retry",
                ))
            };
            answer.await.unwrap_or_else(stopped)
        }
    }
}
