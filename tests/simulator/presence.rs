//! Stands in for the reports between nodes: who is up, and what each claims to lead.

use std::collections::BTreeMap;

use logmill_broker::sim::Claim;

use crate::world::{World, node_id};

/// What one node has heard from another.
#[derive(Clone)]
pub struct Heard {
    /// The boot that it last heard, unless it takes the peer to be down.
    pub boot: Option<u64>,
    at: u64,
    /// By group.
    claims: BTreeMap<usize, Claim>,
}

impl Default for Heard {
    fn default() -> Self {
        Self { boot: Some(0), at: 0, claims: BTreeMap::new() }
    }
}

impl World {
    pub fn watch_peers(&mut self, node: usize) {
        if !self.is_running(node) {
            return;
        }
        for peer in (0..self.nodes.len()).filter(|peer| *peer != node) {
            let is_linked = self.is_linked(node, peer) && self.is_linked(peer, node);
            let before = self.nodes[node].heard[peer].boot;
            if is_linked && self.is_running(peer) {
                let claims = self.own_claims(peer).map(|(group, claim)| (group, claim.clone())).collect();
                self.nodes[node].heard[peer] =
                    Heard { boot: Some(self.nodes[peer].boots), at: self.now, claims };
            } else if is_linked && !self.nodes[peer].up
                || self.now - self.nodes[node].heard[peer].at > self.climate.silence_limit
            {
                let heard = &mut self.nodes[node].heard[peer];
                (heard.boot, heard.claims) = (None, BTreeMap::new());
            }
            let after = self.nodes[node].heard[peer].boot;
            for address in self.nodes[node].addresses().into_iter().filter(|_| before != after) {
                self.input(address, |replica, _| {
                    before.inspect(|_| replica.handle_node_down(node_id(peer)));
                    after.inspect(|_| replica.handle_node_up(node_id(peer)));
                });
            }
        }
    }

    fn own_claims(&self, node: usize) -> impl Iterator<Item = (usize, &Claim)> {
        self.nodes[node]
            .replicas
            .iter()
            .filter_map(|(address, hosted)| Some((address.group, hosted.claim.as_ref()?)))
    }

    /// The node that leads a group and its claim, as far as this one has heard.
    pub fn claim_known_to(&self, node: usize, group: usize) -> Option<(usize, &Claim)> {
        let own = self.own_claims(node).filter(|(led, _)| *led == group).map(|(_, claim)| (node, claim));
        let heard = self.nodes[node].heard.iter().enumerate();
        let others = heard.filter_map(|(peer, heard)| Some((peer, heard.claims.get(&group)?)));
        others.chain(own).max_by_key(|(_, claim)| claim.term)
    }

    /// For how long a node has not heard a peer, if it takes it to be down.
    pub fn down_for(&self, node: usize, peer: usize) -> Option<u64> {
        let heard = &self.nodes[node].heard[peer];
        heard.boot.is_none().then(|| self.now - heard.at)
    }
}
