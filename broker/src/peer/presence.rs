//! What this node hears of the others: who is up, how they are, and what they lead.
//!
//! A node is down once its control link closes or falls silent. Claims to lead come over that link and
//! count only while it is up, so every node knows every leader without asking the controller.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::proto::Report;
use crate::{
    ids::{DiskId, NodeId, PartitionId, ReplicaId},
    node::{NodeState, compare_clocks},
    replica::Claim,
};

pub(super) const REPORT_EVERY: Duration = Duration::from_millis(200);
const SILENCE_LIMIT: Duration = Duration::from_millis(1200);
const NEWS_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Presence {
    own_id: NodeId,
    started: Instant,
    peers: RwLock<BTreeMap<NodeId, Peer>>,
    own_claims: RwLock<HashMap<PartitionId, (ReplicaId, Arc<Claim>)>>,
    /// For each outgoing control link, the claims that it has yet to send.
    unsent: Mutex<BTreeMap<NodeId, BTreeSet<PartitionId>>>,
    version: watch::Sender<u64>,
    /// Raised when this node's own claims change.
    pub(super) own_version: watch::Sender<()>,
}

struct Peer {
    /// Tells the current incoming link from one that it replaced.
    link: u64,
    disk: DiskId,
    alive: bool,
    heard_at: Instant,
    report: Report,
    claims: HashMap<PartitionId, Arc<Claim>>,
}

impl Presence {
    pub fn new(own_id: NodeId) -> Self {
        let (peers, own_claims, unsent, version, own_version) = Default::default();
        Self { own_id, started: Instant::now(), peers, own_claims, unsent, version, own_version }
    }

    pub fn is_alive(&self, node: NodeId) -> bool {
        node == self.own_id || self.peers.read().get(&node).is_some_and(|peer| peer.alive)
    }

    pub fn down_for(&self, node: NodeId) -> Duration {
        match self.peers.read().get(&node) {
            _ if node == self.own_id => Duration::ZERO,
            Some(peer) if peer.alive => Duration::ZERO,
            Some(peer) => peer.heard_at.elapsed(),
            None => self.started.elapsed(),
        }
    }

    /// The disk that another node is running on now.
    pub fn live_disk(&self, node: NodeId) -> Option<DiskId> {
        self.peers.read().get(&node).filter(|peer| peer.alive).map(|peer| peer.disk)
    }

    /// Looks at the latest report of another node that is up.
    pub fn with_report<T>(&self, node: NodeId, look: impl FnOnce(&Report) -> T) -> Option<T> {
        self.peers.read().get(&node).filter(|peer| peer.alive).map(|peer| look(&peer.report))
    }

    /// The partition's leader and its claim, as far as this node has heard.
    pub fn claim(&self, partition: PartitionId) -> Option<(NodeId, Arc<Claim>)> {
        let own = self.own_claims.read().get(&partition).map(|(_, claim)| (self.own_id, claim.clone()));
        let peers = self.peers.read();
        let live = peers.iter().filter(|(_, peer)| peer.alive);
        let others = live.filter_map(|(id, peer)| Some((*id, peer.claims.get(&partition)?.clone())));
        others.chain(own).max_by_key(|(_, claim)| claim.term)
    }

    /// Rises whenever a claim or a node's liveness changes.
    pub fn version(&self) -> u64 {
        *self.version.borrow()
    }

    /// Waits a moment before a retry, or less if there is news.
    pub async fn pause_for_news(&self) {
        let _ = tokio::time::timeout(NEWS_PAUSE, self.version.subscribe().changed()).await;
    }

    pub fn set_own_claim(&self, partition: PartitionId, replica: ReplicaId, claim: Option<Claim>) {
        let mut claims = self.own_claims.write();
        match claim {
            Some(claim) => claims.insert(partition, (replica, Arc::new(claim))),
            // A node can hold a replica and its successor for a moment.
            None if claims.get(&partition).is_some_and(|(claimant, _)| *claimant == replica) => {
                claims.remove(&partition)
            }
            None => return,
        };
        drop(claims);
        for unsent in self.unsent.lock().values_mut() {
            unsent.insert(partition);
        }
        self.own_version.send_replace(());
        self.announce();
    }

    /// The partitions that this node leads and that have another voter in sync.
    pub fn leads_with_successor(&self) -> usize {
        let has_successor = |claim: &Claim| {
            claim.in_sync.iter().any(|id| id.node() != self.own_id && claim.membership.is_voter(*id))
        };
        self.own_claims.read().values().filter(|(_, claim)| has_successor(claim)).count()
    }

    /// Makes every own claim due for a new link to this node.
    pub(super) fn resend_claims(&self, to: NodeId) {
        let mut unsent = self.unsent.lock();
        unsent.insert(to, self.own_claims.read().keys().copied().collect());
    }

    pub(super) fn stop_sending_claims(&self, to: NodeId) {
        self.unsent.lock().remove(&to);
    }

    pub(super) fn take_unsent_claims(&self, to: NodeId) -> Vec<super::proto::ClaimUpdate> {
        let unsent = self.unsent.lock().get_mut(&to).map(std::mem::take).unwrap_or_default();
        let claims = self.own_claims.read();
        unsent
            .into_iter()
            .map(|id| super::wire::encode_claim(id, claims.get(&id).map(|(_, claim)| &**claim)))
            .collect()
    }

    fn announce(&self) {
        self.version.send_modify(|version| *version += 1);
    }
}

/// Liveness reaches the replicas under the table's lock, so that they hear of changes in order.
impl NodeState {
    /// A new control link replaces all that was known. The node may have restarted, so it is down until it reports.
    pub(super) fn peer_linked(&self, from: NodeId, disk: DiskId, link: u64) {
        let (report, claims) = Default::default();
        let mut peers = self.presence.peers.write();
        if peers
            .insert(from, Peer { link, disk, alive: false, heard_at: Instant::now(), report, claims })
            .is_some_and(|old| old.alive)
        {
            self.shards.set_liveness(from, false);
        }
    }

    /// Returns false if the link has been replaced.
    pub(super) fn peer_spoke(
        &self,
        from: NodeId,
        link: u64,
        report: Option<Report>,
        claims: Vec<super::proto::ClaimUpdate>,
    ) -> bool {
        let mut peers = self.presence.peers.write();
        let Some(peer) = peers.get_mut(&from).filter(|peer| peer.link == link) else { return false };
        peer.heard_at = Instant::now();
        if let Some(report) = report {
            peer.report = report;
        }
        let revived = !std::mem::replace(&mut peer.alive, true);
        let news = revived || !claims.is_empty();
        let mut withdrawn = Vec::new();
        for (partition, claim) in claims.into_iter().map(super::wire::decode_claim) {
            match claim {
                Some(claim) => drop(peer.claims.insert(partition, Arc::new(claim))),
                None => withdrawn.extend(peer.claims.remove(&partition).map(|_| partition)),
            }
        }
        if revived {
            self.shards.set_liveness(from, true);
            tracing::info!("node {from} is up");
        }
        drop(peers);
        for partition in withdrawn.into_iter().filter_map(|id| self.partition(id)) {
            partition.with_replica(|replica| replica.wake());
        }
        if news {
            self.presence.announce();
        }
        true
    }

    pub(super) fn peer_unlinked(&self, from: NodeId, link: u64) {
        self.mark_down(|id, peer| id == from && peer.link == link);
    }

    fn mark_down(&self, is_down: impl Fn(NodeId, &Peer) -> bool) {
        for (id, peer) in
            self.presence.peers.write().iter_mut().filter(|(id, peer)| peer.alive && is_down(**id, peer))
        {
            peer.alive = false;
            self.shards.set_liveness(*id, false);
            self.presence.announce();
            if !self.shutdown.is_cancelled() {
                tracing::warn!("node {id} is down");
            }
        }
    }
}

/// Marks nodes as down when they fall silent, or never speak, and compares the clocks of the rest.
pub(crate) async fn watch_peers(node: Arc<NodeState>) {
    loop {
        let slept_at = Instant::now();
        tokio::time::sleep(REPORT_EVERY).await;
        // After a pause of our own, the others' reports are still waiting to be read.
        if slept_at.elapsed() > 2 * REPORT_EVERY {
            continue;
        }
        node.mark_down(|_, peer| peer.heard_at.elapsed() > SILENCE_LIMIT);
        let metadata = node.metadata();
        compare_clocks(node.other_clocks(), metadata.nodes.len());
        if node.presence.started.elapsed() > SILENCE_LIMIT {
            let mut peers = node.presence.peers.write();
            for (id, record) in metadata.nodes.iter().filter(|(id, _)| **id != node.id) {
                peers.entry(*id).or_insert_with(|| {
                    node.shards.set_liveness(*id, false);
                    let (report, claims) = Default::default();
                    Peer {
                        link: 0,
                        disk: record.disk,
                        alive: false,
                        heard_at: Instant::now(),
                        report,
                        claims,
                    }
                });
            }
        }
    }
}
