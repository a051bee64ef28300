//! Chooses nodes for a partition: different racks first, then an even share of its topic, then of everything.
//!
//! A topic and those that follow it count as one, since their partitions move together.

use std::collections::{BTreeMap, BTreeSet};

use super::{Edit, Topic};
use crate::ids::{NodeId, TopicId};

/// What is placed on each node that is not leaving.
pub(super) struct Loads {
    nodes: BTreeMap<NodeId, Load>,
}

#[derive(Default)]
struct Load {
    rack: String,
    live: bool,
    replicas: Share,
    leaders: Share,
}

#[derive(Default)]
struct Share {
    by_topic: BTreeMap<TopicId, i64>,
    /// Followers' partitions included.
    total: i64,
}

impl Share {
    fn of(&self, topic: TopicId) -> (i64, i64) {
        (self.by_topic.get(&topic).copied().unwrap_or(0), self.total)
    }

    /// Whether moving a partition of this weight from here to there makes things more even. Each move
    /// lowers the spread of its topic, or keeps that and lowers the overall one, so moving comes to an end.
    fn should_give(&self, other: &Self, topic: TopicId, weight: i64) -> bool {
        let ((own, total), (others, other_total)) = (self.of(topic), other.of(topic));
        own - others > 1 || own - others == 1 && total - other_total > weight
    }
}

impl Loads {
    pub fn of(edit: &Edit) -> Self {
        let load = |id| Load {
            rack: edit.nodes[&id].rack.clone(),
            live: edit.live.contains(&id),
            ..Load::default()
        };
        let mut loads = Self { nodes: edit.staying_nodes().map(|id| (id, load(id))).collect() };
        for topic in edit.topics.values() {
            let led_by_another = edit.followed_by(topic).map_or(0, |followed| followed.partitions.len());
            for (index, placement) in topic.partitions.iter().enumerate() {
                let nodes: Vec<_> = placement.nodes().collect();
                loads.count(topic.id, &nodes, i64::from(index >= led_by_another), 1);
            }
        }
        loads
    }

    /// Adds a partition to the counts, or with negative numbers takes it out.
    pub fn count(&mut self, topic: TopicId, nodes: &[NodeId], partitions: i64, weight: i64) {
        for (position, node) in nodes.iter().enumerate() {
            let Some(Load { replicas, leaders, .. }) = self.nodes.get_mut(node) else { continue };
            for share in [replicas, leaders].into_iter().take(if position == 0 { 2 } else { 1 }) {
                *share.by_topic.entry(topic).or_default() += partitions;
                share.total += weight;
            }
        }
    }

    /// Nodes for a new partition, its preferred leader first. Nodes that are down come last.
    pub fn place(&mut self, topic: TopicId, replicas: usize) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        while nodes.len() < replicas
            && let Some(next) = self.best_addition(topic, &nodes, false)
        {
            nodes.push(next);
        }
        let leader = (0..nodes.len()).min_by_key(|position| {
            let load = &self.nodes[&nodes[*position]];
            (!load.live, load.leaders.of(topic), nodes[*position])
        });
        nodes.rotate_left(leader.unwrap_or(0));
        self.count(topic, &nodes, 1, 1);
        nodes
    }

    pub fn best_addition(&self, topic: TopicId, nodes: &[NodeId], live_only: bool) -> Option<NodeId> {
        let candidates =
            self.nodes.iter().filter(|(id, load)| !nodes.contains(id) && (load.live || !live_only));
        let cost = |load: &Load| (!load.live, self.in_rack(nodes, &load.rack), load.replicas.of(topic));
        candidates.min_by_key(|(_, load)| cost(load)).map(|(id, _)| *id)
    }

    /// The position of the node that a partition with too many can best do without.
    pub fn best_removal(&self, topic: TopicId, nodes: &[NodeId]) -> Option<usize> {
        (0..nodes.len()).max_by_key(|position| match self.nodes.get(&nodes[*position]) {
            Some(load) => (!load.live, self.in_rack(nodes, &load.rack), load.replicas.of(topic)),
            None => (true, usize::MAX, (0, 0)),
        })
    }

    /// The nodes with one of them swapped for another, if that spreads racks or load better.
    pub fn better_nodes(&self, topic: TopicId, nodes: &[NodeId], weight: i64) -> Option<Vec<NodeId>> {
        let mut positions: Vec<_> =
            (0..nodes.len()).filter(|at| self.nodes.contains_key(&nodes[*at])).collect();
        positions.sort_by_key(|at| std::cmp::Reverse(self.nodes[&nodes[*at]].replicas.of(topic)));
        positions.into_iter().find_map(|position| {
            let source = &self.nodes[&nodes[position]];
            let mut moved = nodes.to_vec();
            moved.remove(position);
            let destination =
                self.best_addition(topic, &moved, true).filter(|node| *node != nodes[position])?;
            moved.insert(position, destination);
            let (before, after) = (self.racks(nodes), self.racks(&moved));
            let evens = source.replicas.should_give(&self.nodes[&destination].replicas, topic, weight);
            (after > before || after == before && evens).then_some(moved)
        })
    }

    /// The nodes with another of them first, if that spreads leaders better.
    pub fn better_leader(&self, topic: TopicId, nodes: &[NodeId], weight: i64) -> Option<Vec<NodeId>> {
        let current = self.nodes.get(nodes.first()?)?;
        let others =
            nodes.iter().enumerate().skip(1).filter_map(|(at, node)| Some((at, self.nodes.get(node)?)));
        let (position, best) =
            others.filter(|(_, load)| load.live).min_by_key(|(_, load)| load.leaders.of(topic))?;
        let mut reordered = nodes.to_vec();
        reordered.swap(0, position);
        current.leaders.should_give(&best.leaders, topic, weight).then_some(reordered)
    }

    /// The nodes with another first, if that one can pass a leadership on to a node that leads two fewer
    /// than the present one, and holds none of its partitions.
    pub fn relaying_leader(&self, topic: &Topic, nodes: &[NodeId]) -> Option<Vec<NodeId>> {
        let leads = |node: &NodeId| {
            self.nodes.get(node).filter(|load| load.live).map(|load| load.leaders.of(topic.id).0)
        };
        let own = leads(nodes.first()?)?;
        let starved = |node: &NodeId| leads(node).is_some_and(|count| count + 2 <= own);
        self.nodes.keys().find(|node| starved(node))?;
        let relays = |node: &NodeId| {
            let mut led = topic.partitions.iter().filter(|placement| placement.nodes().next() == Some(*node));
            leads(node) == Some(own - 1)
                && led.any(|placement| placement.nodes().any(|other| starved(&other)))
        };
        let mut reordered = nodes.to_vec();
        reordered.swap(0, nodes.iter().position(relays)?);
        Some(reordered)
    }

    /// Nodes without a label are each a rack of their own.
    fn in_rack(&self, nodes: &[NodeId], rack: &str) -> usize {
        let same = |node: &&NodeId| self.nodes.get(node).is_some_and(|load| load.rack == rack);
        if rack.is_empty() { 0 } else { nodes.iter().filter(same).count() }
    }

    fn racks(&self, nodes: &[NodeId]) -> usize {
        let rack = |node: &NodeId| match self.nodes.get(node).map(|load| load.rack.as_str()) {
            None | Some("") => Err(*node),
            Some(rack) => Ok(rack),
        };
        nodes.iter().map(rack).collect::<BTreeSet<_>>().len()
    }
}
