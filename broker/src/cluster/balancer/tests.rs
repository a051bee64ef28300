use super::*;
use crate::{
    cluster::{Metadata, NewTopic, NodeRecord},
    ids::DiskId,
};

fn cluster(racks: &[&str]) -> Edit {
    let mut edit = Edit { metadata: Metadata::default(), live: BTreeSet::new() };
    racks.iter().for_each(|rack| add_node(&mut edit, rack));
    edit
}

fn add_node(edit: &mut Edit, rack: &str) {
    let id = NodeId(edit.nodes.len() as u32 + 1);
    let (address, peer_address, listeners) = Default::default();
    let record = NodeRecord {
        disk: DiskId(id.0.into()),
        address,
        peer_address,
        listeners,
        rack: rack.into(),
        leaving: false,
    };
    edit.register(id, record, None);
    edit.live.insert(id);
}

fn create(edit: &mut Edit, name: &str, partitions: u32, follows: Option<&str>) {
    let follows = follows.map(|name| edit.topics[name].id);
    edit.create_topic(NewTopic {
        name: name.into(),
        partitions: Some(partitions),
        follows,
        ..Default::default()
    })
    .unwrap();
}

/// Runs rounds, with every move done by the next, until one changes nothing.
fn settle(edit: &mut Edit, dead: &[u32]) {
    for _ in 0..100 {
        let all: BTreeSet<_> = edit.groups().map(|(id, _)| id).collect();
        let before = edit.metadata.clone();
        balance(
            edit,
            &Observations {
                dead: dead.iter().copied().map(NodeId).collect(),
                settled: all.clone(),
                led: all,
            },
        );
        if edit.changes_since(&before).is_empty() {
            return;
        }
    }
    panic!("the balancer never came to rest");
}

fn nodes_of(edit: &Edit, topic: &str) -> Vec<Vec<u32>> {
    edit.topics[topic]
        .partitions
        .iter()
        .map(|placement| placement.nodes().map(|node| node.0).collect())
        .collect()
}

/// Each node's replicas and preferred leaderships of a topic.
fn shares(edit: &Edit, topic: &str) -> Vec<(usize, usize)> {
    let partitions = nodes_of(edit, topic);
    let count = |test: &dyn Fn(&Vec<u32>) -> bool| partitions.iter().filter(|nodes| test(nodes)).count();
    edit.nodes
        .keys()
        .map(|id| (count(&|nodes| nodes.contains(&id.0)), count(&|nodes| nodes[0] == id.0)))
        .collect()
}

#[test]
fn a_new_topic_is_even_and_stays_put() {
    let mut edit = cluster(&["", "", ""]);
    create(&mut edit, "t", 9, None);
    let placed = nodes_of(&edit, "t");
    settle(&mut edit, &[]);
    assert_eq!(shares(&edit, "t"), [(9, 3); 3]);
    assert_eq!(nodes_of(&edit, "t"), placed);
}

#[test]
fn new_nodes_get_their_share_and_a_jobs_topics_stay_together() {
    let mut edit = cluster(&["", "", ""]);
    create(&mut edit, "input", 10, None);
    create(&mut edit, "changelog", 10, Some("input"));
    add_node(&mut edit, "");
    add_node(&mut edit, "");
    settle(&mut edit, &[]);
    assert_eq!(shares(&edit, "input"), [(6, 2); 5]);
    assert_eq!(nodes_of(&edit, "changelog"), nodes_of(&edit, "input"));
}

#[test]
fn replicas_spread_over_racks_that_come_later() {
    let mut edit = cluster(&["a", "a", "b", "b"]);
    create(&mut edit, "t", 8, None);
    add_node(&mut edit, "c");
    settle(&mut edit, &[]);
    for nodes in nodes_of(&edit, "t") {
        let racks: BTreeSet<_> = nodes.iter().map(|node| &edit.nodes[&NodeId(*node)].rack).collect();
        assert_eq!(racks.len(), 3, "{nodes:?}");
    }
}

#[test]
fn a_leaving_node_is_emptied_and_forgotten() {
    let mut edit = cluster(&["", "", "", ""]);
    create(&mut edit, "t", 40, None);
    edit.begin_removal(NodeId(1)).unwrap();
    settle(&mut edit, &[]);
    assert!(!edit.nodes.contains_key(&NodeId(1)));
    assert_eq!(edit.replicas_on(NodeId(1)), 0);
    assert!(edit.begin_removal(NodeId(2)).unwrap_err().message.contains("has 3 replicas"));
}

#[test]
fn a_dead_nodes_replicas_move_only_if_another_node_can_take_them() {
    let mut edit = cluster(&["", "", ""]);
    create(&mut edit, "t", 3, None);
    edit.live.remove(&NodeId(3));
    settle(&mut edit, &[3]);
    assert_eq!(shares(&edit, "t")[2].0, 3);
    add_node(&mut edit, "");
    settle(&mut edit, &[3]);
    assert_eq!(shares(&edit, "t").iter().map(|share| share.0).collect::<Vec<_>>(), [3, 3, 0, 3]);
}

#[test]
fn a_new_disk_gets_new_replica_ids() {
    let mut edit = cluster(&["", "", ""]);
    create(&mut edit, "t", 1, None);
    let old = edit.topics["t"].partitions[0].replica_on(NodeId(2)).unwrap();
    let record = NodeRecord { disk: DiskId(99), ..edit.nodes[&NodeId(2)].clone() };
    edit.register(NodeId(2), record, None);
    let placement = &edit.topics["t"].partitions[0];
    assert_eq!(placement.retiring, [old]);
    assert!(placement.replica_on(NodeId(2)).is_some_and(|new| new.serial() > old.serial()));
}

#[test]
fn a_node_that_is_down_with_an_only_copy_cannot_be_removed() {
    let mut edit = cluster(&[""]);
    create(&mut edit, "t", 1, None);
    add_node(&mut edit, "");
    edit.live.remove(&NodeId(1));
    assert!(
        edit.begin_removal(NodeId(1)).unwrap_err().message.contains("only copy of partition 0 of topic t")
    );
}

#[test]
fn a_node_gets_a_leadership_even_if_it_shares_no_partition_with_the_busiest() {
    let mut edit = cluster(&[""; 5]);
    create(&mut edit, "t", 5, None);
    let topic = edit.topics["t"].id;
    for (index, nodes) in (0..).zip([[1, 3, 4], [1, 4, 5], [3, 2, 5], [4, 2, 1], [5, 2, 3]]) {
        edit.aim(PartitionId { topic, index }, &nodes.map(NodeId), None);
    }
    settle(&mut edit, &[]);
    assert_eq!(shares(&edit, "t"), [(3, 1); 5]);
}
