//! A network that loses, delays, repeats and reorders messages, and whose links can be cut one way.

use crate::world::{MAX_NODES, World};

#[derive(Default)]
pub struct Network {
    /// By sender, then receiver.
    pub cut: [[bool; MAX_NODES]; MAX_NODES],
}

/// A client, which no cut link affects, or a node.
pub type Peer = Option<usize>;

impl World {
    pub fn is_linked(&self, from: usize, to: usize) -> bool {
        !self.network.cut[from][to]
    }

    pub fn latency(&mut self) -> u64 {
        let longest = if self.misfortune(self.climate.delay) { 1500 } else { self.climate.latency };
        self.rng.u64(1..=longest)
    }

    /// Makes `arrive` happen later, or never.
    pub fn send_at_most_once(&mut self, from: Peer, to: Peer, arrive: impl FnOnce(&mut Self) + 'static) {
        let is_cut = from.zip(to).is_some_and(|(from, to)| !self.is_linked(from, to));
        if !is_cut && !self.misfortune(self.climate.loss) {
            let latency = self.latency();
            self.after(latency, arrive);
        }
    }

    /// Makes `arrive` happen later, never, or twice.
    pub fn send(&mut self, from: Peer, to: Peer, arrive: impl FnOnce(&mut Self) + Clone + 'static) {
        if self.misfortune(self.climate.repeat) {
            self.send_at_most_once(from, to, arrive.clone());
        }
        self.send_at_most_once(from, to, arrive);
    }
}
