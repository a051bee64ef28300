//! The threads that drive replicas. Each owns many, and takes all waiting input before it flushes them,
//! so that under load one write, one sync and one message cover many proposals.
//!
//! The queues here have no limit of their own: whoever sends holds a permit for the bytes, or waits for
//! the answer before sending more.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use logmill_proto::v1::Error;
use logmill_storage::SyncJob;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::{Partition, queue::Giver};
use crate::{
    error::blocking,
    ids::{NodeId, PartitionId, ReplicaId},
    metrics::{Metrics, TopicTraffic, Traffic, Write},
    node::{NodeState, now_ms},
    replica::{Action, Appended, Failure, Message, Replica, TICK, View},
};

/// Syncs mostly wait for the disk, and the file system merges those that overlap.
const SYNC_THREADS: usize = 8;
/// Bounds the time between flushes and ticks.
const MAX_INPUTS_PER_ROUND: usize = 1024;

/// Where a request's answer goes.
pub(crate) struct Reply {
    pub answer: oneshot::Sender<Result<Appended, Error>>,
    /// None for a read.
    pub write: Option<Write>,
    /// Released with the answer, so that a client that never reads it holds nobody up.
    pub _permit: Option<OwnedSemaphorePermit>,
}

/// The node's Raft threads.
pub(crate) struct Shards {
    inputs: Vec<Sender<Input>>,
    openings: AtomicU64,
    quiet_replicas: AtomicU32,
    /// When each thread last ticked.
    ticked_at: Vec<Mutex<Instant>>,
    traffic: TopicTraffic,
}

/// The Raft threads before they are started.
pub(crate) struct Unstarted(Vec<Receiver<Input>>);

enum Input {
    Add(Box<Slot>),
    Call(ReplicaId, u64, Box<dyn FnOnce(&mut Slot) + Send>),
    Messages(Vec<Message>, Arc<OwnedSemaphorePermit>),
    Liveness(NodeId, bool),
    Stop,
}

/// One opening of one replica. Results of an earlier opening's jobs never reach a later one.
#[derive(Clone)]
pub(super) struct SlotAddress {
    shard: Sender<Input>,
    replica: ReplicaId,
    opening: u64,
}

pub(super) struct Slot {
    pub replica: Replica<Reply>,
    /// Told when the running cleaning ends.
    pub cleaned: Option<oneshot::Sender<()>>,
    partition: PartitionId,
    address: SlotAddress,
    view: watch::Sender<View>,
    closing: bool,
    /// As of the last flush.
    quiet: bool,
    traffic: Arc<Traffic>,
    /// A write that is answered with no later index appended nothing: it was a repeat.
    counted_index: u64,
}

impl SlotAddress {
    pub fn call(&self, call: impl FnOnce(&mut Slot) + Send + 'static) {
        // Once the thread is gone, dropping the call tells whoever waits on it.
        let _ = self.shard.send(Input::Call(self.replica, self.opening, Box::new(call)));
    }
}

impl Slot {
    pub fn begin_closing(&mut self) {
        self.closing = true;
        self.replica.prepare_to_close();
    }

    /// Counts what a flush has brought about, given the view after it.
    fn count(&mut self, view: &View, actions: &[Action<Reply>], metrics: &Metrics) {
        for action in actions {
            if let Action::Reply(Reply { write: Some(write), .. }, result) = action {
                metrics.count_answer(write, result.as_ref().err());
                if let Some(appended) = result.as_ref().ok().filter(|at| at.index > self.counted_index) {
                    self.counted_index = appended.index;
                    self.traffic.count_written(write);
                }
            }
        }
        let before = *self.view.borrow();
        if view.leading && !(before.leading && before.term == view.term) {
            metrics.elections_won.inc();
            self.counted_index = view.applied_index;
        }
    }

    /// raft-rs panics on messages that break its assumptions. That stops one replica, not the node.
    fn guarded<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|_| {
            self.replica
                .fail(Failure::Io("it broke one of its own invariants; please report this bug".into()));
            T::default()
        })
    }
}

impl Shards {
    pub fn new() -> (Self, Unstarted) {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (inputs, receivers): (Vec<_>, _) = (0..(cores / 2).clamp(1, 8)).map(|_| mpsc::channel()).unzip();
        let ticked_at = inputs.iter().map(|_| Mutex::new(Instant::now())).collect();
        let (openings, quiet_replicas, traffic) = Default::default();
        (Self { inputs, openings, quiet_replicas, ticked_at, traffic }, Unstarted(receivers))
    }

    /// Starts driving a replica.
    pub fn add(&self, partition: PartitionId, id: ReplicaId, replica: Replica<Reply>) -> Partition {
        let shard = self.inputs[self.position(id)].clone();
        let address =
            SlotAddress { shard, replica: id, opening: self.openings.fetch_add(1, Ordering::Relaxed) };
        let (view, views) = watch::channel(replica.view());
        let handle = Partition {
            id: partition,
            replica: id,
            receiving: Default::default(),
            traffic: self.traffic.of(partition.topic),
            gate: Default::default(),
            slot: address.clone(),
            view: views,
            reader: replica.reader(),
            state: replica.state().clone(),
            holds: Default::default(),
        };
        let slot = Slot {
            replica,
            cleaned: None,
            partition,
            address,
            view,
            closing: false,
            quiet: false,
            traffic: handle.traffic.clone(),
            counted_index: 0,
        };
        let _ = handle.slot.shard.send(Input::Add(Box::new(slot)));
        handle
    }

    /// Hands messages to their replicas. The permit is released once they are written.
    pub fn deliver(&self, messages: Vec<Message>, permit: OwnedSemaphorePermit) {
        let permit = Arc::new(permit);
        let mut by_shard = vec![Vec::new(); self.inputs.len()];
        for message in messages {
            by_shard[self.position(message.to())].push(message);
        }
        for (shard, messages) in self.inputs.iter().zip(by_shard).filter(|(_, messages)| !messages.is_empty())
        {
            let _ = shard.send(Input::Messages(messages, permit.clone()));
        }
    }

    pub fn quiet_replicas(&self) -> u32 {
        self.quiet_replicas.load(Ordering::Relaxed)
    }

    /// The longest that any Raft thread has now gone without a tick.
    pub fn longest_stall(&self) -> Duration {
        self.ticked_at.iter().map(|at| at.lock().elapsed()).max().unwrap_or_default()
    }

    pub fn set_liveness(&self, node: NodeId, alive: bool) {
        self.inputs.iter().for_each(|shard| drop(shard.send(Input::Liveness(node, alive))));
    }

    /// Ends the threads, dropping their replicas as they are.
    pub fn stop(&self) {
        self.inputs.iter().for_each(|shard| drop(shard.send(Input::Stop)));
    }

    /// Serials advance in steps of the replica count, so they are mixed first.
    fn position(&self, replica: ReplicaId) -> usize {
        (replica.serial().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % self.inputs.len()
    }
}

impl Unstarted {
    /// Starts the Raft and sync threads. The sync threads end after the Raft threads.
    pub fn start(self, node: &Arc<NodeState>) -> std::io::Result<Vec<JoinHandle<()>>> {
        let syncs = Arc::new(Giver::<(SlotAddress, SyncJob)>::new());
        let named = |name: &str| std::thread::Builder::new().name(name.to_owned());
        let mut threads = Vec::new();
        for (position, inputs) in self.0.into_iter().enumerate() {
            let (node, syncs, runtime) = (node.clone(), syncs.clone(), tokio::runtime::Handle::current());
            threads.push(named("raft").spawn(move || {
                let _runtime = runtime.enter();
                Shard { node, syncs, slots: HashMap::default(), dirty: Vec::new(), down: BTreeSet::new() }
                    .run(position, &inputs);
            })?);
        }
        for jobs in std::iter::repeat_with(|| syncs.taker()).take(SYNC_THREADS) {
            let node = node.clone();
            threads.push(named("sync").spawn(move || {
                for (address, job) in jobs {
                    let began = Instant::now();
                    let result = job.run();
                    node.metrics.count_sync(began.elapsed());
                    address.call(|slot| slot.replica.handle_synced(result));
                }
            })?);
        }
        Ok(threads)
    }
}

struct Shard {
    node: Arc<NodeState>,
    /// Holds at most one job per replica.
    syncs: Arc<Giver<(SlotAddress, SyncJob)>>,
    slots: HashMap<ReplicaId, Box<Slot>>,
    dirty: Vec<ReplicaId>,
    down: BTreeSet<NodeId>,
}

impl Shard {
    fn run(mut self, position: usize, inputs: &Receiver<Input>) {
        let mut next_tick = Instant::now() + TICK;
        loop {
            let first = match inputs.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let mut permits = Vec::new();
            for input in first.into_iter().chain(inputs.try_iter().take(MAX_INPUTS_PER_ROUND)) {
                match input {
                    Input::Add(slot) => self.add(slot),
                    Input::Call(id, opening, call) => self.touch(id, |slot| {
                        if slot.address.opening == opening {
                            call(slot);
                        }
                    }),
                    Input::Messages(messages, permit) => {
                        permits.push(permit);
                        messages.into_iter().for_each(|message| self.receive(message));
                    }
                    Input::Liveness(node, alive) => self.set_liveness(node, alive),
                    Input::Stop => return,
                }
            }
            // Missed ticks are not made up for: a pause of this process says nothing about the others.
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                *self.node.shards.ticked_at[position].lock() = Instant::now();
                let now = now_ms();
                self.touch_all(|slot| !slot.replica.is_quiet() && !slot.closing, |replica| replica.tick(now));
            }
            self.flush();
        }
    }

    fn add(&mut self, mut slot: Box<Slot>) {
        self.down.iter().for_each(|node| slot.replica.handle_node_down(*node));
        self.dirty.push(slot.address.replica);
        self.slots.insert(slot.address.replica, slot);
    }

    fn receive(&mut self, message: Message) {
        self.touch(message.to(), |slot| {
            if !slot.closing {
                slot.replica.handle_message(message);
            }
        });
    }

    fn set_liveness(&mut self, node: NodeId, alive: bool) {
        if alive {
            self.down.remove(&node);
            self.touch_all(|_| true, |replica| replica.handle_node_up(node));
        } else {
            self.down.insert(node);
            self.touch_all(|_| true, |replica| replica.handle_node_down(node));
        }
    }

    fn touch(&mut self, id: ReplicaId, work: impl FnOnce(&mut Slot)) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.guarded(work);
            self.dirty.push(id);
        }
    }

    fn touch_all(&mut self, wanted: impl Fn(&Slot) -> bool, work: impl Fn(&mut Replica<Reply>)) {
        for (id, slot) in self.slots.iter_mut().filter(|(_, slot)| wanted(slot)) {
            slot.guarded(|slot| work(&mut slot.replica));
            self.dirty.push(*id);
        }
    }

    fn flush(&mut self) {
        let now = now_ms();
        let mut dirty = std::mem::take(&mut self.dirty);
        dirty.sort_unstable();
        dirty.dedup();
        for id in dirty {
            let Some(slot) = self.slots.get_mut(&id) else { continue };
            let mut actions = slot.guarded(|slot| slot.replica.flush(now));
            let mut view = slot.replica.view();
            if view.stopped {
                actions.extend(slot.replica.flush(now));
            } else if slot.closing && !slot.replica.is_syncing() {
                view = View { stopped: true, leading: false, ..view };
                actions.push(Action::Claim(None));
            }
            let quiet = slot.replica.is_quiet() && !view.stopped;
            match (std::mem::replace(&mut slot.quiet, quiet), quiet) {
                (false, true) => self.node.shards.quiet_replicas.fetch_add(1, Ordering::Relaxed),
                (true, false) => self.node.shards.quiet_replicas.fetch_sub(1, Ordering::Relaxed),
                _ => 0,
            };
            slot.count(&view, &actions, &self.node.metrics);
            slot.view.send_if_modified(|current| std::mem::replace(current, view) != view);
            let (partition, address) = (slot.partition, slot.address.clone());
            // The files close before anyone hears that the replica stopped.
            let _last_view = view.stopped.then(|| self.slots.remove(&id).map(|slot| slot.view));
            for action in actions {
                self.perform(partition, &address, action);
            }
        }
        self.node.links.flush();
    }

    fn perform(&mut self, partition: PartitionId, address: &SlotAddress, action: Action<Reply>) {
        match action {
            Action::Send(message) => {
                let to = message.to();
                if !self.node.links.send(message) {
                    self.touch(address.replica, |slot| slot.replica.handle_unreachable(to));
                }
            }
            Action::Reply(reply, result) => drop(reply.answer.send(result)),
            Action::Sync(job) => self.syncs.give((address.clone(), job)),
            Action::Claim(claim) => self.node.presence.set_own_claim(partition, address.replica, claim),
            Action::Stop(failure) => {
                self.node.metrics.replica_failures.inc();
                self.node.replica_failed(partition, address.replica, failure);
            }
            Action::Read(read) => {
                let (node, address) = (self.node.clone(), address.clone());
                self.node.spawn(async move {
                    node.links.wait_for_room(read.destination).await;
                    if let Ok(entries) = blocking(|| read.run()).await {
                        address.call(|slot| slot.replica.handle_read(entries));
                    }
                });
            }
            Action::Clean(job) => {
                let address = address.clone();
                tokio::task::spawn_blocking(move || {
                    let result = job.run();
                    address.call(|slot| {
                        slot.replica.handle_cleaned(now_ms(), result);
                        slot.cleaned.take().map(|done| done.send(()));
                    });
                });
            }
            Action::SendSnapshot(message, source) => {
                let (node, address) = (self.node.clone(), address.clone());
                self.node.spawn(async move {
                    let to = message.to();
                    let outcome = crate::peer::send_snapshot(&node, partition, message, source).await;
                    node.metrics.snapshots_sent.inc_by(matches!(outcome, Ok(true)).into());
                    address.call(move |slot| match outcome {
                        Ok(delivered) => slot.replica.handle_snapshot_sent(to, delivered),
                        Err(failure) => slot.replica.fail(failure),
                    });
                });
            }
        }
    }
}

#[cfg(feature = "sim")]
impl Partition {
    /// Reads a replica that the simulator drives, as of its present view. Requests to it go nowhere.
    pub fn detached<T>(replica: &Replica<T>) -> Self {
        Self {
            id: PartitionId::CONTROLLER,
            replica: ReplicaId(0),
            receiving: Default::default(),
            traffic: Default::default(),
            gate: Default::default(),
            slot: SlotAddress { shard: mpsc::channel().0, replica: ReplicaId(0), opening: 0 },
            view: watch::channel(replica.view()).1,
            reader: replica.reader(),
            state: replica.state().clone(),
            holds: Default::default(),
        }
    }
}
