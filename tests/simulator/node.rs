//! A fake node: a disk, the replicas it hosts, and what it believes about its peers.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use logmill_broker::sim::{
    Claim, Failure, Recovery, Replica, ReplicaId, TICK, Target, View, jobs::MemoryDisk,
};
use logmill_storage::{Fs, Log, LogConfig, SimFs};

use crate::{
    clients::Reply,
    controller::Placements,
    coordinators::Shard,
    presence::Heard,
    report::{Invariant, Path, require},
    workers::Lane,
    world::{MAX_NODES, World, node_id, trace},
};

pub struct Node {
    pub fs: SimFs,
    pub up: bool,
    pub boots: u64,
    pub paused_until: u64,
    pub clock_error: i64,
    /// Its disk was made to fail or fill up, so that its replicas have reason to stop.
    pub disk_is_bad: bool,
    pub slow_disk_until: u64,
    pub hung_disk_until: u64,
    /// It has left the cluster, and never starts again.
    pub is_removed: bool,
    /// The last of the job's orders that it has heard, and until when it hears no more.
    pub heard_orders: usize,
    pub deaf_until: u64,
    pub heard: [Heard; MAX_NODES],
    pub replicas: BTreeMap<Address, Hosted>,
    /// The checkpoints of state stores, which outlast crashes.
    pub stores: BTreeMap<Address, Arc<MemoryDisk>>,
    /// The last index that each replica had when it was last stopped.
    stopped_at: BTreeMap<Address, u64>,
}

/// A replica of a group, which is numbered by its place in `World::groups`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub group: usize,
    pub id: ReplicaId,
}

/// One life of a replica, from opening to stopping. Work that outlasts it is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub address: Address,
    number: u64,
}

pub struct Hosted {
    pub replica: Replica<Reply>,
    pub life: Life,
    pub flush_is_due: bool,
    /// As of the last flush.
    pub view: View,
    pub claim: Option<Claim>,
    pub lane: Option<Lane>,
    pub shard: Option<Shard>,
    /// Its entries up to here have been compared with the history.
    pub checked_index: u64,
    /// The index and term of its last entry, as of the last flush.
    pub tail: (u64, u64),
    /// The end of a snapshot that it was given and has not reached yet.
    pub snapshot_index: Option<u64>,
    target: Target,
}

impl Address {
    pub fn node(self) -> usize {
        crate::world::node_number(self.id.node())
    }

    pub fn dir(self) -> PathBuf {
        format!("/logs/{}-{}", self.group, self.id.serial()).into()
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "g{} n{}.{}", self.group, self.node(), self.id.serial())
    }
}

impl Node {
    pub fn new(seed: u64) -> Self {
        Self {
            fs: SimFs::new(seed),
            up: true,
            boots: 0,
            paused_until: 0,
            clock_error: 0,
            disk_is_bad: false,
            slow_disk_until: 0,
            hung_disk_until: 0,
            is_removed: false,
            heard_orders: 0,
            deaf_until: 0,
            heard: Default::default(),
            replicas: BTreeMap::new(),
            stores: BTreeMap::new(),
            stopped_at: BTreeMap::new(),
        }
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.replicas.keys().copied().collect()
    }
}

impl World {
    pub fn start_node(&mut self, node: usize) {
        self.every(TICK.as_millis() as u64, move |world| world.tick(node));
        self.every(150, move |world| world.watch_peers(node));
        self.every(200, move |world| world.reconcile(node));
        self.every(self.climate.clean_period, move |world| world.clean_something(node));
    }

    pub fn is_running(&self, node: usize) -> bool {
        self.nodes[node].up && self.nodes[node].paused_until <= self.now
    }

    pub fn hosted(&self, address: Address) -> Option<&Hosted> {
        self.nodes[address.node()].replicas.get(&address)
    }

    /// A group's replica on a node. Of two, the one that leads or is further.
    pub fn local(&self, node: usize, group: usize) -> Option<&Hosted> {
        self.nodes[node]
            .replicas
            .values()
            .filter(|hosted| hosted.life.address.group == group)
            .max_by_key(|hosted| (hosted.view.leading, hosted.view.applied_index))
    }

    pub fn is_alive(&self, life: Life) -> bool {
        self.hosted(life.address).is_some_and(|hosted| hosted.life == life)
    }

    /// Runs `work` once the node is not paused, unless it is down.
    pub fn on_node(&mut self, node: usize, work: impl FnOnce(&mut Self) + 'static) {
        match self.nodes[node].paused_until.saturating_sub(self.now) {
            _ if !self.nodes[node].up => {}
            0 => work(self),
            pause => self.after(pause, move |world| world.on_node(node, work)),
        }
    }

    /// Runs `work` after a delay, if the replica is still in the same life.
    pub fn later(&mut self, life: Life, delay: u64, work: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, move |world| {
            world.on_node(life.address.node(), move |world| {
                if world.is_alive(life) {
                    work(world);
                }
            });
        });
    }

    /// Gives a replica an input, and flushes it soon. So several inputs may share a flush.
    pub fn input(&mut self, address: Address, give: impl FnOnce(&mut Replica<Reply>, i64)) {
        let now = self.wall_clock(address.node());
        let Some(hosted) = self.nodes[address.node()].replicas.get_mut(&address) else { return };
        give(&mut hosted.replica, now);
        if !std::mem::replace(&mut hosted.flush_is_due, true) {
            let (life, delay) = (hosted.life, self.rng.u64(0..=2));
            self.later(life, delay, move |world| world.flush(address));
        }
    }

    fn tick(&mut self, node: usize) {
        if self.is_running(node) {
            for address in self.nodes[node].addresses() {
                if !self.nodes[node].replicas[&address].replica.is_quiet() {
                    self.input(address, Replica::tick);
                }
            }
        }
    }

    /// Makes the node's replicas what the controller wants them to be.
    fn reconcile(&mut self, node: usize) {
        if !self.is_running(node) || self.misfortune(0.3) {
            return;
        }
        let Placements { wanted, dropped } = if self.cluster.is_some() {
            self.placed_by_metadata(node)
        } else {
            self.placed_by_stand_in(node)
        };
        dropped.into_iter().for_each(|address| self.remove(address));
        for (address, target) in wanted {
            // Opening the one before may have been the end of the node.
            let is_up = self.nodes[node].up;
            match self.nodes[node].replicas.get_mut(&address) {
                Some(hosted) if hosted.target == target => {}
                Some(hosted) => {
                    hosted.target = target.clone();
                    self.input(address, |replica, _| replica.set_target(target));
                }
                None if is_up => self.open(address, target),
                None => {}
            }
        }
    }

    fn open(&mut self, address: Address, target: Target) {
        let (node, group) = (&self.nodes[address.node()], &self.groups[address.group]);
        let (fs, dir) = (Arc::new(node.fs.clone()), address.dir());
        let config = LogConfig { segment_bytes: self.climate.segment_bytes };
        let exists = group.created.contains(&address.id) || fs.exists(&dir).unwrap();
        let recovery = match exists {
            true => Recovery::open(fs, &dir, config),
            false => Recovery::create(fs, &dir, config, address.id, &group.founders),
        };
        let started =
            recovery.and_then(|recovery| recovery.start(address.id, target.clone(), true, self.rng.u64(..)));
        let mut replica = match started {
            Ok(replica) => replica,
            Err(failure) => return self.stop(address, &failure),
        };
        trace!(self, "{address} opens: {:?}", replica.view());
        self.groups[address.group].created.insert(address.id);
        self.groups[address.group].history.check_restart(address, &replica.view());

        let life = Life { address, number: self.rng.u64(..) };
        let node = &mut self.nodes[address.node()];
        let last_index = last_index(&replica);
        let lost_entries = node.stopped_at.get(&address).is_some_and(|&had| had > last_index);
        self.coverage.reach_if(lost_entries, Path::EntriesLostInCrash);
        (0..MAX_NODES)
            .filter(|peer| node.heard[*peer].boot.is_none())
            .for_each(|peer| replica.handle_node_down(node_id(peer)));
        let checked_index = replica.view().applied_index;
        node.replicas.insert(
            address,
            Hosted {
                replica,
                life,
                flush_is_due: false,
                view: View::default(),
                claim: None,
                lane: None,
                shard: None,
                checked_index,
                tail: (0, 0),
                snapshot_index: None,
                target,
            },
        );
        self.audit(address);
        self.start_worker(address);
        self.input(address, |_, _| {});
    }

    fn close(&mut self, address: Address) {
        let node = &mut self.nodes[address.node()];
        if let Some(hosted) = node.replicas.remove(&address) {
            node.stopped_at.insert(address, last_index(&hosted.replica));
            if hosted.replica.view().leading {
                self.withdraw_claim(address);
            }
            self.wake_workers(address);
        }
    }

    fn remove(&mut self, address: Address) {
        trace!(self, "{address} is removed");
        let group = &self.groups[address.group];
        let is_needed = !group.is_deleted && group.history.has_voter(address.id);
        require!(!is_needed, Invariant::Durability, "{address} is deleted while it is a voter");
        self.close(address);
        self.coverage.reach(Path::ReplicaRemoved);
        // A failure only leaves a directory behind that nothing refers to.
        let _ = Log::destroy(&self.nodes[address.node()].fs, address.dir());
    }

    /// A replica has failed. The next round of reconciling opens it again, or its replacement.
    pub fn stop(&mut self, address: Address, failure: &Failure) {
        let node = address.node();
        if self.nodes[node].fs.has_crashed() {
            return self.crash_inside_io(node);
        }
        trace!(self, "{address} stops: {failure:?}");
        require!(self.nodes[node].disk_is_bad, Invariant::NeedlessStop, "{address} stopped: {failure:?}");
        self.close(address);
        self.coverage
            .reach_if(self.nodes[node].fs.available_bytes("/".as_ref()).unwrap() < 1 << 20, Path::DiskFull);
        match failure {
            Failure::Lost(_) => {
                let was_damaged = self.climate.damaged_node == Some(node);
                require!(
                    was_damaged,
                    Invariant::NeedlessStop,
                    "{address} gave up on intact data: {failure:?}"
                );
                if self.cluster.is_some() { self.remember_lost(address) } else { self.replace_lost(address) }
            }
            _ => self.coverage.reach(Path::ReplicaReopened),
        }
    }

    pub fn crash_inside_io(&mut self, node: usize) {
        self.coverage.reach(Path::CrashInsideAnIo);
        let lose_power = self.rng.bool();
        self.crash(node, lose_power);
    }

    pub fn shut_down_for_good(&mut self, node: usize) {
        self.nodes[node].is_removed = true;
        self.coverage.reach(Path::NodeRemoved);
        self.crash(node, false);
    }

    /// Kills the process, if it runs, and starts it again some time later.
    pub fn crash(&mut self, node: usize, lose_power: bool) {
        trace!(self, "n{node} {}", if lose_power { "loses power" } else { "is killed" });
        // A dead process tidies nothing away.
        self.nodes[node].fs.crash_after(0);
        self.nodes[node].addresses().into_iter().for_each(|address| self.close(address));
        self.forget_metadata(node);
        let state = &mut self.nodes[node];
        if lose_power {
            state.fs.power_loss()
        } else {
            state.fs.restart()
        }
        state.paused_until = 0;
        if std::mem::replace(&mut state.up, false) && !state.is_removed {
            let longest = [20, 500, 3000][self.rng.usize(..3)];
            let downtime = self.rng.u64(1..longest);
            self.after(downtime, move |world| {
                trace!(world, "n{node} starts");
                let state = &mut world.nodes[node];
                (state.up, state.boots) = (true, state.boots + 1);
                world.reconcile(node);
            });
        }
    }
}

pub fn last_index(replica: &Replica<Reply>) -> u64 {
    replica.reader().segments().last().map_or(0, |active| active.last_index)
}
