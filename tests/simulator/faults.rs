//! What goes wrong, and how often. Each seed draws its own climate, with some kinds of fault left
//! out: a steady mix of everything would drown the schedules that need a few faults and calm between.

use fastrand::Rng;
use logmill_storage::Fs;

use crate::{
    network::Network,
    report::Path,
    world::{MAX_NODES, STORM_ENDS, World, trace},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    PowerLoss,
    PowerLossEverywhere,
    CrashAtAnIo,
    Restart,
    Isolate,
    CutLinks,
    Pause,
    SlowDisk,
    FullDisk,
    ClockJump,
    Reshape,
    DamageDisk,
}

#[derive(Debug)]
pub struct Climate {
    faults: Vec<Fault>,
    fault_period: u64,
    /// A disk may be damaged once. Groups then keep three voters, so that a majority is always intact.
    damages_a_disk: bool,
    pub damaged_node: Option<usize>,
    /// The chances that a message is lost, repeated, or held up for long.
    pub loss: f32,
    pub repeat: f32,
    pub delay: f32,
    pub latency: u64,
    /// How long a node may be silent before the others take it to be down.
    pub silence_limit: u64,
    pub disk_latency: u64,
    pub segment_bytes: u64,
    pub clean_period: u64,
    strikes_at_reshapes: bool,
}

impl Climate {
    /// Leaves only the network's everyday faults.
    pub fn calm_down(&mut self) {
        self.faults.clear();
    }

    /// Makes messages and syncs quick and faults rarer, for work that takes many steps in turn.
    pub fn go_easy(&mut self) {
        self.fault_period += 900;
        (self.loss, self.latency, self.disk_latency) =
            (self.loss / 5.0, self.latency.min(6), self.disk_latency.min(6));
    }

    pub fn strike_at_reshapes(&mut self) {
        self.go_easy();
        (self.faults, self.fault_period, self.clean_period) = (vec![Fault::Reshape], 250, 1000);
        (self.damages_a_disk, self.strikes_at_reshapes) = (false, true);
    }

    pub fn fewest_voters(&self) -> usize {
        if self.damages_a_disk { 3 } else { 1 }
    }

    pub fn draw(rng: &mut Rng) -> Self {
        use Fault::*;
        fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
            choices[rng.usize(..choices.len())]
        }
        let damages_a_disk = rng.u8(..4) == 0;
        let crashes = [Kill, PowerLoss, PowerLossEverywhere, CrashAtAnIo, CrashAtAnIo, Restart];
        let others = [Isolate, Isolate, CutLinks, Pause, SlowDisk, FullDisk, ClockJump, Reshape, Reshape];
        let mut faults: Vec<_> = crashes.into_iter().chain(others).filter(|_| rng.bool()).collect();
        faults.extend([DamageDisk; 2].into_iter().filter(|_| damages_a_disk));
        Self {
            faults,
            fault_period: pick(rng, &[200, 600, 1800]),
            damages_a_disk,
            damaged_node: None,
            strikes_at_reshapes: false,
            loss: pick(rng, &[0.0, 0.01, 0.1]),
            repeat: pick(rng, &[0.0, 0.02, 0.2]),
            delay: pick(rng, &[0.0, 0.01, 0.05]),
            latency: pick(rng, &[2, 10, 30]),
            silence_limit: pick(rng, &[0, 1200]),
            disk_latency: pick(rng, &[1, 10, 60]),
            segment_bytes: pick(rng, &[500, 3000, 20_000]),
            clean_period: pick(rng, &[60, 200, 1000]),
        }
    }
}

impl World {
    pub fn start_faults(&mut self) {
        self.every(self.climate.fault_period, |world| {
            // Faults in a cluster that is down already would keep it from doing anything that can go wrong.
            let chance = if world.groups.iter().all(|group| group.has_leader()) { 1.0 } else { 0.25 };
            if let Some(fault) =
                world.rng.choice(&world.climate.faults).copied().filter(|_| world.misfortune(chance))
            {
                world.inflict(fault);
            }
        });
        self.after(STORM_ENDS, |world| {
            trace!(world, "the storm ends");
            world.network = Network::default();
            for node in &mut world.nodes {
                (node.paused_until, node.slow_disk_until, node.deaf_until, node.clock_error) = (0, 0, 0, 0);
                node.fs.set_capacity(None);
            }
            // A worker that sleeps until some wall-clock time notices a jump only within a minute.
            let replicas: Vec<_> = world.nodes.iter().flat_map(|node| node.addresses()).collect();
            replicas.into_iter().for_each(|address| world.wake_workers(address));
        });
    }

    fn inflict(&mut self, fault: Fault) {
        let group = self.rng.usize(..self.groups.len());
        let node =
            if self.rng.bool() { self.likely_leader(group) } else { self.rng.usize(..self.nodes.len()) };
        let longest = [800, 3500][self.rng.usize(..2)];
        let duration = self.rng.u64(50..longest);
        trace!(self, "{fault:?} at n{node}, for {duration} ms if it lasts");
        match fault {
            Fault::Kill => self.crash(node, false),
            Fault::PowerLoss => self.crash(node, true),
            Fault::PowerLossEverywhere => {
                (0..self.nodes.len()).for_each(|node| self.crash(node, true));
                self.coverage.reach(Path::PowerLossEverywhere);
            }
            Fault::CrashAtAnIo => self.nodes[node].fs.crash_after(self.rng.u64(..40)),
            Fault::Restart => self.restart_gracefully(node),
            Fault::Isolate => self.cut(duration, |from, to| from == node || to == node),
            Fault::CutLinks => {
                let links = self.rng.u32(..);
                self.cut(duration, |from, to| links >> (from * MAX_NODES + to) & 1 == 1);
            }
            Fault::Pause => self.nodes[node].paused_until = self.now + duration,
            Fault::SlowDisk => self.nodes[node].slow_disk_until = self.now + duration,
            Fault::FullDisk => self.fill_disk(node, duration),
            Fault::ClockJump => self.nodes[node].clock_error = self.rng.i64(-100_000..100_000),
            Fault::Reshape if self.cluster.is_some() => {}
            Fault::Reshape => {
                let voters = self.rng.usize(self.climate.fewest_voters()..=self.nodes.len());
                self.reshape(group, voters);
            }
            Fault::DamageDisk => self.damage_disk(node),
        }
    }

    /// A leader is sending a change of members. It may lose power before that commits, or soon after.
    pub fn strike_at_reshape(&mut self, leader: usize) {
        if self.climate.strikes_at_reshapes && self.misfortune(0.04) {
            let longest = [6, 400][self.rng.usize(..2)];
            let delay = self.rng.u64(..longest);
            self.after(delay, move |world| world.crash(leader, true));
        }
    }

    /// Cuts a node off until the others have had time to elect new leaders.
    pub fn unseat(&mut self, node: usize) {
        self.cut(1000, |from, to| from == node || to == node);
    }

    pub fn cut(&mut self, duration: u64, is_cut: impl Fn(usize, usize) -> bool) {
        let links = std::array::from_fn(|from| std::array::from_fn(|to| from != to && is_cut(from, to)));
        self.network.cut = links;
        self.after(duration, move |world| {
            if world.network.cut == links {
                world.network = Network::default();
            }
        });
    }

    fn restart_gracefully(&mut self, node: usize) {
        let boots = self.nodes[node].boots;
        self.nodes[node]
            .addresses()
            .into_iter()
            .for_each(|address| self.input(address, |replica, _| replica.retire()));
        self.after(300, move |world| {
            for address in world.nodes[node].addresses() {
                world.input(address, |replica, _| replica.prepare_to_close());
            }
        });
        self.after(400, move |world| {
            if world.nodes[node].boots == boots {
                world.crash(node, false);
            }
        });
    }

    fn fill_disk(&mut self, node: usize, duration: u64) {
        let state = &mut self.nodes[node];
        state.disk_is_bad = true;
        state.fs.set_capacity(Some(state.fs.used_bytes() + self.rng.u64(..2000)));
        self.after(duration, move |world| world.nodes[node].fs.set_capacity(None));
    }

    /// Fails one IO, flips a bit in a sealed segment or a manifest, or wipes the disk.
    fn damage_disk(&mut self, node: usize) {
        if self.climate.damaged_node.is_some() || !self.groups.iter().all(|group| group.is_settled()) {
            return;
        }
        let Some(address) = self.rng.choice(self.nodes[node].addresses()) else { return };
        (self.climate.damaged_node, self.nodes[node].disk_is_bad) = (Some(node), true);
        let fs = self.nodes[node].fs.clone();
        let hosted = &self.nodes[node].replicas[&address];
        match self.rng.u8(..3) {
            0 => fs.fail_after(self.rng.u64(..20)),
            1 => {
                // Damage to the last sync before a crash cannot be told from a torn write.
                let mut segments = hosted.replica.reader().segments();
                segments.retain(|segment| segment.sealed && segment.last_index <= hosted.checked_index);
                let (prefix, bytes) = match self.rng.choice(segments) {
                    Some(segment) => (format!("{:020}", segment.first_index), segment.bytes),
                    None => ("manifest".to_owned(), 100),
                };
                for name in
                    fs.list(&address.dir()).unwrap().into_iter().filter(|name| name.starts_with(&prefix))
                {
                    fs.flip_bit(&address.dir().join(name), self.rng.u64(..bytes)).unwrap();
                }
            }
            _ => {
                self.crash(node, true);
                fs.remove_dir_all("/logs".as_ref()).unwrap();
                fs.sync_dir("/".as_ref()).unwrap();
                self.replace_disk(node);
            }
        }
    }
}
