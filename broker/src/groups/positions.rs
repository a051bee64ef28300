//! The groups that this node coordinates, for its metrics.

use std::{collections::BTreeMap, sync::Arc};

use logmill_proto::v1::{FetchOffsetsRequest, GroupState};

use crate::{coordinator::Coordinators, ids::PartitionId, node::NodeState};

pub(crate) struct GroupPositions {
    pub name: String,
    pub members: usize,
    /// The committed offsets, by topic.
    pub topics: BTreeMap<String, Vec<(PartitionId, i64)>>,
}

/// As many groups as fit the limits, those with members first, and how many there are in all.
pub(crate) fn group_positions(
    node: &Arc<NodeState>,
    max_groups: usize,
    max_offsets: usize,
) -> (Vec<GroupPositions>, usize) {
    let shards = Coordinators::new(node).groups().local_shards();
    let mut listed = Vec::new();
    for shard in &shards {
        let groups = shard.peek(|groups, _| Ok(groups.list())).unwrap_or_default();
        listed
            .extend(groups.into_iter().map(|group| (group.state() == GroupState::Empty, group.group, shard)));
    }
    listed.sort_unstable_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));

    let (metadata, all) = (node.metadata(), listed.len());
    let (mut found, mut room) = (Vec::new(), max_offsets);
    for (_, name, shard) in listed.into_iter().take(max_groups) {
        let request = FetchOffsetsRequest { group: name, all_partitions: true, ..Default::default() };
        // A look for each group, so that the shard's calls go on in between.
        let seen = shard.peek(|groups, _| Ok((groups.describe(&request.group)?, groups.fetch(&request).0)));
        let Ok((description, offsets)) = seen else { continue };
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (offset, topic_id) in offsets {
            let topic = metadata.topics.get(&offset.topic).filter(|topic| topic.id.0 == topic_id);
            if let Some(id) = topic.and_then(|topic| topic.partition(offset.partition).ok()) {
                topics.entry(offset.topic).or_default().push((id, offset.offset));
            }
        }
        let Some(left) = room.checked_sub(topics.values().map(Vec::len).sum()) else { continue };
        room = left;
        found.push(GroupPositions { name: request.group, members: description.members.len(), topics });
    }
    (found, all)
}
