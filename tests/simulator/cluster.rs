//! The real controller: its log is a group like any other, each node follows it through its own replica, and
//! any node edits it by compare-and-append. Nodes join, leave and lose disks, topics come and go and change their
//! replica counts, and the real balancer moves them.

use std::collections::{BTreeMap, BTreeSet};

use logmill_broker::sim::{
    Catalog, CatalogEdit, DiskId, NodeId, PartitionId, Proposal, Reader, ReplicaId, Target,
};
use logmill_storage::Fs;

use crate::{
    controller::{Cleanup, Placements},
    node::Address,
    report::{Invariant, Path, require},
    scripts::{Caller, sleep, wait, world},
    world::{World, node_id, trace},
};

const CONTROLLER: usize = 0;
const FOUNDERS: usize = 3;
/// A node that has been down for this long is dead, and its replicas are rebuilt elsewhere.
const REBUILD_AFTER: u64 = 2000;
const TOPICS: [&str; 3] = ["a", "b", "c"];

pub struct Cluster {
    /// The partition of each group.
    partitions: Vec<PartitionId>,
    /// Every version that was committed.
    versions: BTreeMap<i64, Catalog>,
    members: Vec<Member>,
}

struct Member {
    disk: DiskId,
    controller: Option<ReplicaId>,
    /// Replicas that lost data, and must never run again.
    lost: BTreeSet<Address>,
    /// Its copy of the metadata, which a crash takes away.
    catalog: Catalog,
    /// The boot in which its scripts were started.
    started_in: Option<u64>,
}

impl Cluster {
    fn latest(&self) -> &Catalog {
        self.versions.last_key_value().expect("there is always version 0").1
    }

    fn group_of(&self, partition: PartitionId) -> Option<usize> {
        self.partitions.iter().position(|known| *known == partition)
    }
}

fn founders() -> BTreeMap<NodeId, DiskId> {
    (0..FOUNDERS).map(|node| (node_id(node), DiskId(node as u64))).collect()
}

impl World {
    pub fn add_cluster(&mut self) {
        let founder = |node| ReplicaId::new(node_id(node), node as u64 + 1);
        self.add_group_of(Cleanup::Compact, (0..FOUNDERS).map(founder).collect());
        let member = |node| Member {
            disk: DiskId(node as u64),
            controller: (node < FOUNDERS).then(|| founder(node)),
            lost: BTreeSet::new(),
            catalog: Catalog::default(),
            started_in: None,
        };
        self.cluster = Some(Cluster {
            partitions: vec![PartitionId::CONTROLLER],
            versions: [(0, Catalog::default())].into(),
            members: (0..self.nodes.len()).map(member).collect(),
        });
        for node in 0..self.nodes.len() {
            let joins_at = if node < FOUNDERS { 0 } else { self.rng.u64(..6000) };
            self.every(100, move |world| {
                let boots = Some(world.nodes[node].boots);
                if world.now >= joins_at && world.is_running(node) && world.member(node).started_in != boots {
                    world.member(node).started_in = boots;
                    world.spawn(Some(node), stay_member(node));
                    world.spawn(Some(node), heal_and_balance(node));
                }
            });
        }
        self.every(350, |world| {
            let node = world.rng.usize(..world.nodes.len());
            if world.is_stormy() && world.is_running(node) {
                world.spawn(Some(node), async move { _ = update(node, administer).await });
            }
        });
    }

    fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().expect("the scenario has a real controller")
    }

    fn member(&mut self, node: usize) -> &mut Member {
        &mut self.cluster.as_mut().expect("the scenario has a real controller").members[node]
    }

    /// Takes an entry that has just been committed, and makes the groups those of the new version.
    pub fn learn_metadata(&mut self, group: usize, index: u64) {
        let records = &self.groups[group].history.entries[&index].1;
        let Some(cluster) = self.cluster.as_mut().filter(|_| group == CONTROLLER && !records.is_empty())
        else {
            return;
        };
        let mut catalog = cluster.latest().clone();
        records.iter().for_each(|record| catalog.apply(record).unwrap());
        cluster.versions.insert(catalog.version(), catalog.clone());

        let mut placed_groups = BTreeSet::new();
        for placed in catalog.placed() {
            let known = self.cluster().group_of(placed.partition);
            let number = known.unwrap_or_else(|| self.add_partition(placed.partition, placed.founders));
            let group = &mut self.groups[number];
            self.coverage.reach_if(placed.retiring.len() > group.retiring.len(), Path::BalancerMovedReplica);
            if (&group.target, &group.retiring) != (&placed.target, &placed.retiring) {
                (group.target, group.retiring) = (placed.target, placed.retiring);
                let group = &self.groups[number];
                trace!(self, "g{number} aims at {:?}, retiring {:?}", group.target, group.retiring);
            }
            placed_groups.insert(number);
        }
        for (_, group) in
            self.groups.iter_mut().enumerate().filter(|(number, _)| !placed_groups.contains(number))
        {
            self.coverage.reach_if(!std::mem::replace(&mut group.is_deleted, true), Path::TopicDeleted);
        }
    }

    fn add_partition(&mut self, partition: PartitionId, founders: Vec<ReplicaId>) -> usize {
        self.cluster.as_mut().expect("only it places partitions").partitions.push(partition);
        let group = self.add_group_of(Cleanup::Compact, founders);
        self.add_producer(group, 300, |rng, _| {
            (Some(format!("key{}", rng.u8(..9))), Some(rng.u8(..).to_string()))
        });
        self.add_reader(group);
        group
    }

    /// Brings a node's metadata up to its replica of the controller.
    pub fn follow_controller(&mut self, address: Address) {
        let node = address.node();
        let Some(cluster) = self.cluster.as_ref().filter(|_| address.group == CONTROLLER) else { return };
        let Some(hosted) = self.local(node, CONTROLLER) else { return };
        if hosted.replica.view().end_offset <= cluster.members[node].catalog.version() {
            return;
        }
        match cluster.members[node].catalog.catch_up(&Reader::new(&hosted.replica)) {
            Ok(Some(catalog)) => {
                let truth = cluster.versions.get(&catalog.version());
                require!(
                    truth == Some(&catalog),
                    Invariant::Metadata,
                    "n{node} has {catalog:?}, and not {truth:?}"
                );
                self.member(node).catalog = catalog;
            }
            Ok(None) => {}
            Err(problem) => self.cannot_read(hosted.life.address, &problem),
        }
    }

    /// What a node's own copy of the metadata says that it should run and delete.
    pub fn placed_by_metadata(&self, node: usize) -> Placements {
        let (cluster, here) = (self.cluster(), node_id(node));
        let Member { disk, controller, lost, catalog, .. } = &cluster.members[node];
        let (mut wanted, mut placed_here) = (Vec::new(), BTreeSet::new());
        for placed in catalog.placed() {
            let group = cluster.group_of(placed.partition).expect("it was committed");
            let exists = |id: &&ReplicaId| self.groups[group].created.contains(id);
            let members = placed.target.voters.iter().chain(&placed.target.learners);
            placed_here.extend(members.clone().chain(&placed.retiring).map(|&id| Address { group, id }));
            let mut ids: Vec<_> = placed.retiring.iter().filter(exists).collect();
            let mut target = placed.target.clone();
            if group == CONTROLLER {
                // It runs before there is any metadata to say so.
                ids.extend(controller);
                if catalog.version() == 0 {
                    target = Target { voters: self.groups[group].founders.clone(), ..Target::default() };
                }
            } else {
                ids.extend(members.filter(|id| exists(id) || catalog.disk_of(here) == Some(*disk)));
            }
            let addresses = ids.into_iter().filter(|id| id.node() == here).map(|&id| Address { group, id });
            // A crash can take the metadata back to before a replica was deleted. It is never made again.
            let is_gone = |address: &Address| {
                let state = &self.groups[group];
                let is_dropped = state.is_deleted || state.placed().all(|id| id != address.id);
                lost.contains(address)
                    || is_dropped
                        && exists(&&address.id)
                        && !self.nodes[node].fs.exists(&address.dir()).unwrap()
            };
            wanted.extend(
                addresses.filter(|address| !is_gone(address)).map(|address| (address, target.clone())),
            );
        }
        let mut dropped = self.nodes[node].addresses();
        dropped.retain(|address| {
            address.id.serial() <= catalog.last_id()
                && !placed_here.contains(address)
                && Some(address.id) != *controller
        });
        Placements { wanted, dropped }
    }

    pub fn remember_lost(&mut self, lost: Address) {
        self.member(lost.node()).lost.insert(lost);
        self.coverage.reach(Path::ReplicaRebuilt);
    }

    pub fn forget_metadata(&mut self, node: usize) {
        if self.cluster.is_some() {
            self.member(node).catalog = Catalog::default();
        }
    }

    /// The node starts again with a new identity, and no replica of the controller.
    pub fn replace_disk(&mut self, node: usize) {
        if self.cluster.is_some() {
            let disk = DiskId(self.rng.u64(10..));
            let member = self.member(node);
            (member.disk, member.controller) = (disk, None);
            self.coverage.reach(Path::DiskReplaced);
        }
    }

    pub fn unfinished_cluster(&self) -> Option<String> {
        let cluster = self.cluster.as_ref()?;
        let latest = cluster.latest();
        if latest.node_counts().1 > 0 {
            return Some("a node is still leaving".to_owned());
        }
        let mut nodes = (0..self.nodes.len()).filter(|node| !self.nodes[*node].is_removed);
        nodes.find_map(|node| {
            let (member, addresses) = (&cluster.members[node], self.nodes[node].addresses());
            let is_stray = |address: &&Address| {
                let group = &self.groups[address.group];
                group.is_deleted || group.placed().all(|id| id != address.id)
            };
            let stray = addresses.iter().find(is_stray);
            (stray.is_some()
                || latest.disk_of(node_id(node)) != Some(member.disk)
                || member.catalog != *latest)
                .then(|| {
                    format!(
                        "n{node} is at version {} of {}, with stray {stray:?}",
                        member.catalog.version(),
                        latest.version()
                    )
                })
        })
    }

    fn edit_on(&self, node: usize) -> CatalogEdit {
        let live = (0..self.nodes.len()).filter(|peer| self.down_for(node, *peer).is_none());
        self.cluster().members[node].catalog.edit(live.map(node_id).collect())
    }

    /// Replaces the node's lost replicas, and balances if it leads the controller.
    fn tidy(&mut self, node: usize, edit: &mut CatalogEdit) {
        let cluster = self.cluster();
        for lost in cluster.members[node].lost.iter().filter(|lost| lost.group != CONTROLLER) {
            edit.replace_replica(cluster.partitions[lost.group], lost.id);
        }
        if self.claim_known_to(node, CONTROLLER).is_some_and(|(leader, _)| leader == node) {
            let dead = (0..self.nodes.len()).filter(|peer| self.down_for(node, *peer) > Some(REBUILD_AFTER));
            let claim = |(group, partition): (usize, &PartitionId)| {
                Some((*partition, self.claim_known_to(node, group)?.1.clone()))
            };
            edit.balance(
                dead.map(node_id).collect(),
                &cluster.partitions.iter().enumerate().filter_map(claim).collect(),
            );
        }
    }
}

/// One try at editing the newest metadata.
async fn update<T>(node: usize, change: impl FnOnce(&mut World, &mut CatalogEdit) -> T) -> Option<T> {
    let (caller, version) = (Caller::on(node), || world(|world| world.member(node).catalog.version()));
    let end = caller.confirm(CONTROLLER).await.ok()?.base_offset;
    for _ in (0..10).take_while(|_| version() < end) {
        sleep(30).await;
    }
    let offset = Some(version()).filter(|version| *version >= end)?;
    let mut edit = world(|world| world.edit_on(node));
    let result = world(|world| change(world, &mut edit));
    if let Some(batch) = edit.finish() {
        caller
            .propose(CONTROLLER, Proposal::Append { batch, term: None, offset: Some(offset) })
            .await
            .ok()?;
    }
    Some(result)
}

/// What an operator might do. A refusal changes nothing.
fn administer(world: &mut World, edit: &mut CatalogEdit) {
    let latest = world.cluster().latest();
    let ((staying, _), partitions) = (latest.node_counts(), latest.placed().count() - 1);
    let [name, other] = [(); 2].map(|()| TOPICS[world.rng.usize(..TOPICS.len())]);
    let fewest = world.climate.fewest_voters();
    let replicas = world.rng.usize(fewest..=staying.max(fewest)) as u32;
    _ = match world.rng.u8(..20) {
        _ if staying == 0 => return,
        _ if partitions < 2 => edit.create_topic(name, world.rng.u32(1..3), replicas, other),
        0 => return edit.remove_topic(name),
        1 | 2 if staying > fewest.max(2) => edit.begin_removal(node_id(world.rng.usize(..world.nodes.len()))),
        3 | 4 if partitions < 4 => edit.create_topic(name, 1, replicas, other),
        _ => edit.set_replicas(name, replicas),
    };
}

async fn heal_and_balance(node: usize) {
    loop {
        sleep(200).await;
        let has_work = world(|world| {
            let mut edit = world.edit_on(node);
            world.tidy(node, &mut edit);
            edit.finish().is_some()
        });
        if has_work {
            update(node, |world, edit| world.tidy(node, edit)).await;
        }
    }
}

/// Registers at the start, and again when the node has lost its replica of the controller or is out of touch.
async fn stay_member(node: usize) {
    let mut is_registered = false;
    loop {
        let (disk, lost, is_member) = world(|world| {
            let claim = world.claim_known_to(node, CONTROLLER);
            let is_member = claim
                .is_some_and(|(_, claim)| claim.membership.members().any(|id| id.node() == node_id(node)));
            let member = world.member(node);
            let lost =
                member.controller.filter(|&id| member.lost.contains(&Address { group: CONTROLLER, id }));
            (member.disk, lost, is_member)
        });
        if !is_registered || !is_member || lost.is_some() {
            match register(node, disk, lost).await {
                Some(None) => return world(|world| world.shut_down_for_good(node)),
                Some(controller) => {
                    (is_registered, _) = (true, world(|world| world.member(node).controller = controller))
                }
                None => {}
            }
        }
        sleep(if is_registered { 500 } else { 50 }).await;
    }
}

/// Asks some node to register this one. The inner option is its replica of the controller.
async fn register(node: usize, disk: DiskId, lost: Option<ReplicaId>) -> Option<Option<ReplicaId>> {
    let answer = wait(1500, |sender, finish| {
        let peer = sender.likely_leader(CONTROLLER);
        let admit = async move {
            let register = |world: &mut World, edit: &mut CatalogEdit| {
                (world.member(node).disk == disk)
                    .then(|| edit.register(&founders(), (node_id(node), disk), lost))
            };
            let answer = update(peer, register).await.flatten();
            world(|world| {
                world.send_at_most_once(Some(peer), Some(node), move |world| finish(world, answer))
            });
        };
        sender.send_at_most_once(Some(node), Some(peer), move |world| world.spawn(Some(peer), admit));
    });
    answer.await.flatten()
}
