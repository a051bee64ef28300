//! Keeps placement right: finishes moves, takes replicas off nodes that are leaving or long dead, and evens
//! out replicas and leaders. It only changes targets; each partition's leader carries them out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Edit, Topic, TopicKind, metadata::MAX_CONTROLLER_VOTERS, placement::Loads};
use crate::{
    ids::{NodeId, PartitionId},
    node::NodeState,
};

const ROUND: Duration = Duration::from_millis(200);
/// How many partitions, each with its followers, move at once to even out load or to empty a node.
const MAX_MOVES: usize = 16;

/// What the balancer knows beyond the metadata.
pub(super) struct Observations {
    /// Nodes that have been down for so long that their replicas are rebuilt.
    pub dead: BTreeSet<NodeId>,
    /// Partitions whose leader reports exactly the members of their target.
    pub settled: BTreeSet<PartitionId>,
    /// Partitions that have a leader. Moving any other would achieve nothing.
    pub led: BTreeSet<PartitionId>,
}

/// Runs the balancer whenever this node leads the controller.
pub(crate) async fn run_balancer(node: Arc<NodeState>) {
    let mut considered = None;
    loop {
        tokio::time::sleep(ROUND).await;
        let metadata = node.metadata();
        let dead: BTreeSet<_> = metadata
            .nodes
            .keys()
            .copied()
            .filter(|id| node.presence.down_for(*id) > node.config.rebuild_after)
            .collect();
        let inputs = Some((metadata.version, node.presence.version(), dead.clone()));
        if node.leader_of(PartitionId::CONTROLLER) != Some(node.id) || inputs == considered {
            continue;
        }
        let round = |edit: &mut Edit| {
            let mut seen =
                Observations { dead: dead.clone(), settled: BTreeSet::new(), led: BTreeSet::new() };
            for (partition, placement) in edit.groups() {
                let Some((_, claim)) = node.presence.claim(partition) else { continue };
                seen.led.insert(partition);
                if claim.membership.matches(&placement.target(partition)) {
                    seen.settled.insert(partition);
                }
            }
            balance(edit, &seen);
            Ok(())
        };
        match node.update(round).await {
            Ok(()) => considered = inputs,
            Err(error) => tracing::debug!("a round of balancing did not commit: {error}"),
        }
    }
}

pub(super) fn balance(edit: &mut Edit, seen: &Observations) {
    let done = edit.groups().filter(|(id, placement)| {
        !placement.retiring.is_empty()
            && (seen.settled.contains(id) || crate::planted::is_on(crate::planted::Bug::RetireAtOnce))
    });
    for partition in done.map(|(id, _)| id).collect::<Vec<_>>() {
        edit.change_placement(partition, |placement| placement.retiring.clear());
    }
    edit.finish_removals();
    place_controller(edit, seen);

    // Coordinators that began on a lone node get more copies as the cluster grows.
    let replicas = edit.default_replicas();
    let resized = edit
        .topics
        .values()
        .filter(|topic| topic.kind == TopicKind::Coordinator && topic.replicas != replicas);
    for topic in resized.map(|topic| Topic { replicas, ..Topic::clone(topic) }).collect::<Vec<_>>() {
        edit.put_topic(topic);
    }

    let units = units(edit);
    let is_moving =
        |unit: &[PartitionId]| unit.iter().any(|id| seen.led.contains(id) && !seen.settled.contains(id));
    let mut moves = units.values().filter(|unit| is_moving(unit)).count();
    // A node that is down for a moment would look like room to spare.
    let calm = edit.staying_nodes().all(|node| edit.live.contains(&node) || seen.dead.contains(&node));
    let mut loads = Loads::of(edit);
    for (head, unit) in &units {
        let (Some(topic), Some(placement)) = (edit.topic_by_id(head.topic), edit.placement(*head)) else {
            continue;
        };
        if !unit.iter().all(|id| seen.led.contains(id)) {
            continue;
        }
        let before: Vec<_> = placement.nodes().collect();
        let weight = unit.len() as i64;
        let may_start = moves < MAX_MOVES && !is_moving(unit);
        let needs_repair = before.iter().any(|node| seen.dead.contains(node));
        let mut after = if may_start || needs_repair {
            repaired(edit, seen, &loads, topic, &before)
        } else {
            before.clone()
        };
        if after == before && calm && !is_moving(unit) {
            let moved = may_start.then(|| loads.better_nodes(head.topic, &before, weight)).flatten();
            let led = || {
                loads
                    .better_leader(head.topic, &before, weight)
                    .or_else(|| loads.relaying_leader(topic, &before))
            };
            after = moved.or_else(led).unwrap_or(after);
        }
        moves += usize::from(after.iter().any(|node| !before.contains(node)));
        loads.count(head.topic, &before, -1, -weight);
        loads.count(head.topic, &after, 1, weight);
        for partition in unit {
            edit.aim(*partition, &after, None);
        }
    }
}

/// Partitions that move together, by the one that the others follow.
fn units(edit: &Edit) -> BTreeMap<PartitionId, Vec<PartitionId>> {
    let mut units = BTreeMap::<_, Vec<_>>::new();
    for topic in edit.topics.values() {
        for partition in topic.partition_ids() {
            let head = edit.followed_by(topic).and_then(|followed| followed.partition(partition.index).ok());
            units.entry(head.unwrap_or(partition)).or_default().push(partition);
        }
    }
    units
}

/// The nodes with the right count, and with those that must go replaced where another can take over.
fn repaired(
    edit: &Edit,
    seen: &Observations,
    loads: &Loads,
    topic: &Topic,
    before: &[NodeId],
) -> Vec<NodeId> {
    let must_go =
        |node: &NodeId| seen.dead.contains(node) || edit.nodes.get(node).is_none_or(|node| node.leaving);
    let wanted = edit.wanted_replicas(topic);
    let mut nodes: Vec<_> = before.iter().copied().filter(|node| !must_go(node)).collect();
    while nodes.len() > wanted
        && let Some(position) = loads.best_removal(topic.id, &nodes)
    {
        nodes.remove(position);
    }
    while nodes.len() < wanted
        && let Some(node) = loads.best_addition(topic.id, &nodes, true)
    {
        nodes.push(node);
    }
    let missing = wanted - nodes.len();
    nodes.extend(before.iter().filter(|node| must_go(node)).take(missing));
    // Keeping the order keeps an unchanged set from looking like a change.
    if nodes.len() == before.len() && nodes.iter().all(|node| before.contains(node)) {
        before.to_vec()
    } else {
        nodes
    }
}

/// Leaving nodes give up their replica last, since they follow the metadata through it. A dead voter gives
/// its seat to a live learner.
fn place_controller(edit: &mut Edit, seen: &Observations) {
    let only_controller =
        |node: NodeId| !edit.partitions().any(|(_, placement)| placement.all().any(|id| id.node() == node));
    let leaves =
        |node: NodeId| edit.nodes.get(&node).is_none_or(|record| record.leaving) && only_controller(node);
    let mut nodes: Vec<_> = edit.cluster.controller.nodes().filter(|node| !leaves(*node)).collect();
    if nodes.len() > MAX_CONTROLLER_VOTERS {
        nodes.sort_by_key(|node| seen.dead.contains(node));
    }
    if !nodes.is_empty() {
        edit.aim(PartitionId::CONTROLLER, &nodes, None);
    }
}

#[cfg(test)]
mod tests;
