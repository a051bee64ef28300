//! Which faults happen to which nodes, and how they end.

use std::{fs, time::Duration};

use fastrand::Rng;
use rustix::process::{Resource, Signal};

use super::{
    disks,
    network::{CLIENTS, Cut},
    nodes::Nodes,
    note,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `kill -9` of one node.
    Kill,
    /// The same for a majority, or all.
    KillMany,
    /// SIGTERM.
    Stop,
    /// SIGSTOP.
    Pause,
    /// The nodes fall into two sides.
    Split,
    /// Some links are cut, so that nodes disagree on who is up.
    PartialCut,
    /// Clients cannot reach some nodes, or get no answers from them.
    ClientCut,
    FullDisk,
    NoDescriptors,
    FailingWrites,
    /// Files of a stopped node are changed, cut and deleted.
    Damage,
    /// Bits flip under a running node.
    Rot,
    Wipe,
}

impl Fault {
    pub const ALL: &[Self] = {
        use Fault::*;
        &[
            Kill,
            Kill,
            KillMany,
            Stop,
            Pause,
            Pause,
            Split,
            Split,
            PartialCut,
            PartialCut,
            ClientCut,
            ClientCut,
            FullDisk,
            FullDisk,
            NoDescriptors,
            FailingWrites,
            Damage,
            Damage,
            Rot,
            Wipe,
        ]
    };

    /// Whether it may cost a node its data. Only one node at a time may suffer that, in a healthy cluster.
    pub fn destroys(self) -> bool {
        matches!(self, Self::FailingWrites | Self::Damage | Self::Rot | Self::Wipe)
    }
}

enum Repair {
    Resume,
    Allow(Resource),
    MakeRoom,
    /// Which also makes the node verify its logs.
    Restart,
}

pub struct Nemesis {
    rng: Rng,
    deck: Vec<Fault>,
    hand: Vec<Fault>,
    /// A node whose process never ends, so that whatever it leaks adds up.
    spared: Option<u32>,
    /// The nodes that suffer something other than a cut in this round.
    victims: Vec<u32>,
    repairs: Vec<(u32, Repair)>,
}

impl Nemesis {
    pub fn new(rng: Rng, deck: &[Fault], spared: Option<u32>) -> Self {
        Self { rng, deck: deck.into(), hand: Vec::new(), spared, victims: Vec::new(), repairs: Vec::new() }
    }

    /// Whether each fault has happened as often as the deck has it.
    pub fn has_dealt_all(&self) -> bool {
        self.hand.is_empty()
    }

    /// The faults of the next round, which overlap. One that destroys comes first.
    pub fn deal(&mut self) -> Vec<Fault> {
        if self.hand.is_empty() {
            self.hand.clone_from(&self.deck);
            self.rng.shuffle(&mut self.hand);
        }
        let mut round = Vec::<Fault>::new();
        for _ in 0..self.rng.u8(1..=4) {
            let fits = |next: &mut Fault| !next.destroys() || !round.iter().any(|fault| fault.destroys());
            round.extend(self.hand.pop_if(fits));
        }
        round.sort_by_key(|fault| !fault.destroys());
        round
    }

    /// How long to let a fault work. A few outlast every timeout between nodes.
    pub fn pause(&mut self, longest: Duration) -> Duration {
        let scale = [0.01, 0.05, 0.15, 0.15, 0.25, 0.25, 0.25, 1.0];
        longest.mul_f64(scale[self.rng.usize(..scale.len())] * (0.5 + self.rng.f64() / 2.0))
    }

    pub async fn inflict(&mut self, fault: Fault, nodes: &mut Nodes) {
        let count = nodes.ids().len();
        let wanted = match fault {
            Fault::Split | Fault::PartialCut | Fault::ClientCut => return self.cut(fault, nodes),
            Fault::KillMany => self.rng.usize(count / 2 + 1..=count),
            Fault::Pause => self.rng.usize(1..count),
            Fault::FullDisk => self.rng.usize(1..=count),
            _ => 1,
        };
        let mut victims = nodes.ids();
        victims.retain(|id| fault == Fault::Pause || Some(*id) != self.spared);
        if victims.iter().all(|id| self.victims.contains(id)) {
            self.heal(nodes).await;
        }
        victims.retain(|id| !self.victims.contains(id));
        self.rng.shuffle(&mut victims);
        victims.truncate(wanted);
        self.victims.extend(&victims);
        note(format_args!("{fault:?} {victims:?}"));
        if matches!(fault, Fault::Kill | Fault::KillMany | Fault::Wipe) {
            nodes.kill(&victims);
        }
        for id in victims {
            let repair = self.harm(fault, id, nodes).await;
            self.repairs.extend(repair.map(|repair| (id, repair)));
        }
    }

    async fn harm(&mut self, fault: Fault, id: u32, nodes: &mut Nodes) -> Option<Repair> {
        match fault {
            Fault::Stop => nodes.stop(id).await,
            Fault::Wipe => fs::remove_dir_all(nodes.data_dir(id)).unwrap(),
            // After a crash, damage to the last sync would pass for a torn write, which is a stated limit.
            Fault::Damage => {
                nodes.stop(id).await;
                note(disks::damage(&nodes.data_dir(id), false, &mut self.rng.fork()));
            }
            Fault::Rot => {
                note(disks::damage(&nodes.data_dir(id), true, &mut self.rng.fork()));
                return Some(Repair::Restart);
            }
            Fault::Pause => {
                nodes.signal(id, Signal::STOP);
                return Some(Repair::Resume);
            }
            Fault::FullDisk if disks::can_fill(&nodes.disk(id)) => {
                nodes.wait_started(id).await;
                disks::fill(&nodes.disk(id));
                return Some(Repair::MakeRoom);
            }
            Fault::FullDisk => {
                nodes.kill(&[id]);
                nodes.start(id, 1 << 60);
                return Some(Repair::Restart);
            }
            Fault::NoDescriptors | Fault::FailingWrites => {
                let resource = if fault == Fault::NoDescriptors { Resource::Nofile } else { Resource::Fsize };
                nodes.wait_started(id).await;
                nodes.allow(id, resource, false);
                return Some(Repair::Allow(resource));
            }
            Fault::Kill | Fault::KillMany | Fault::Split | Fault::PartialCut | Fault::ClientCut => {}
        }
        None
    }

    fn cut(&mut self, fault: Fault, nodes: &Nodes) {
        let mut ids = nodes.ids();
        self.rng.shuffle(&mut ids);
        let (few, many) = ids.split_at(self.rng.usize(1..=ids.len() / 2));
        let pairs = |left: &[u32], right: &[u32]| -> Vec<(u32, u32)> {
            left.iter().flat_map(|from| right.iter().map(move |to| (*from, *to))).collect()
        };
        let mut links = match fault {
            Fault::ClientCut => pairs(&[CLIENTS], few),
            Fault::Split => pairs(few, many),
            _ => pairs(few, &many[..self.rng.usize(1..many.len())]),
        };
        let cut = self.rng.choice([Cut::Mute, Cut::Mute, Cut::Slow, Cut::Hang, Cut::Close]).unwrap();
        let reversed: Vec<_> = links.iter().map(|(from, to)| (*to, *from)).collect();
        match self.rng.u8(..3) {
            0 => {}
            // Nodes open no connections to clients.
            1 if fault != Fault::ClientCut || cut == Cut::Mute => links = reversed,
            _ => links.extend(reversed),
        }
        note(format_args!("{fault:?} {cut:?} {links:?}"));
        links.into_iter().for_each(|(from, to)| nodes.network.cut(from, to, cut));
    }

    /// Ends every fault.
    pub async fn heal(&mut self, nodes: &mut Nodes) {
        note("heal");
        nodes.assert_alive();
        nodes.network.heal();
        nodes.start_stopped();
        let mut restarts = Vec::new();
        for (id, repair) in self.repairs.drain(..) {
            match repair {
                Repair::Resume => nodes.signal(id, Signal::CONT),
                Repair::Allow(resource) => nodes.allow(id, resource, true),
                Repair::MakeRoom => disks::make_room(&nodes.disk(id)),
                Repair::Restart => restarts.push(id),
            }
        }
        for id in restarts {
            nodes.stop(id).await;
            nodes.start_stopped();
        }
        self.victims.clear();
    }
}
