//! What each replica on this node holds, as of its last entry. Entries that it does not know to be committed count
//! too, since the lost replicas may have known.

use std::{collections::BTreeMap, sync::Arc};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_storage::Entry;

use crate::{
    cluster::{Metadata, catch_up},
    error::{blocking, unavailable},
    groups::pending_offsets,
    ids::PartitionId,
    jobs::worker::read_outbox,
    node::NodeState,
    partition::Partition,
    peer::proto::{OpenTransaction, Sequence, SurveyRequest, SurveyResponse, SurveyedMark, SurveyedReplica},
    replica::{EntryKind, PartitionState},
};

const READ_BYTES: usize = 4 << 20;

pub(in crate::backup) async fn survey(
    node: &Arc<NodeState>,
    request: SurveyRequest,
) -> Result<SurveyResponse, Error> {
    node.check_cluster(request.cluster)?;
    let metadata = node.metadata();
    let (locals, damaged) = match (metadata.version, node.partition(PartitionId::CONTROLLER)) {
        (0, Some(controller)) => (vec![controller], Vec::new()),
        (0, None) => {
            return Err(unavailable(
                "it has no copy of the metadata; if its disk is lost, stop it and name it in --lost",
            ));
        }
        (version, _) => node.settled_replicas(version).await?,
    };
    let groups = metadata.topics.get("__groups").map(|topic| topic.id).filter(|_| request.pending_offsets);
    let look = move |local: Arc<Partition>| {
        let mut surveyed = survey_replica(&local)?;
        if Some(local.id.topic) == groups && local.view().leading {
            let waiting = pending_offsets(&local)?.into_iter();
            let open =
                |(group, producer_id, serial)| OpenTransaction { producer_id, epoch: 0, serial, group };
            surveyed.transactions.extend(waiting.map(open));
        }
        Ok(surveyed)
    };
    Ok(SurveyResponse {
        replicas: blocking(move || locals.into_iter().map(look).collect::<Result<_, Error>>()).await??,
        live_nodes: node
            .links
            .addresses()
            .keys()
            .filter(|id| node.presence.is_alive(**id))
            .map(|id| id.0)
            .collect(),
        damaged: damaged.into_iter().map(|replica| replica.0).collect(),
        metadata_version: metadata.version,
        has_users: has_users(node).await?,
    })
}

/// By all that this node's copy of the controller has applied. Just after a start, its metadata is behind that.
async fn has_users(node: &NodeState) -> Result<bool, Error> {
    let (known, controller) = (node.metadata(), node.partition(PartitionId::CONTROLLER));
    let look = move || {
        let newer = controller.map_or(Ok(None), |controller| catch_up(&controller, &known));
        let newer =
            newer.map_err(|error| unavailable(format!("it cannot read the metadata yet: {error}")))?;
        Ok(!newer.as_ref().unwrap_or(&known).users.is_empty())
    };
    blocking(look).await?
}

/// The metadata as of the last entry in this node's copy, if the controller has no leader to say what is committed.
/// After a crash a node may not remember that anything is.
pub(super) async fn furthest_metadata(node: &NodeState) -> Result<Arc<Metadata>, Error> {
    let (applied, leader) = (node.metadata(), node.leader_of(PartitionId::CONTROLLER));
    let Some(local) = node.partition(PartitionId::CONTROLLER).filter(|_| leader.is_none()) else {
        return Ok(applied);
    };
    let replay = move || {
        let mut metadata = Metadata::default();
        each_entry(&local, 0, u64::MAX, |entry| {
            metadata.take_stored(&entry).map_err(|problem| Error::new(ErrorCode::Storage, problem))
        })?;
        Ok(Arc::new(metadata))
    };
    blocking(replay).await?
}

fn survey_replica(local: &Partition) -> Result<SurveyedReplica, Error> {
    let mut tip = local.state().clone();
    let members = tip.membership.clone();
    each_entry(local, tip.index + 1, u64::MAX, |entry| {
        tip.apply(&entry).map_err(|failure| Error::new(ErrorCode::Storage, failure.to_string()))
    })?;
    let marks = tip.delivery_marks().map(|(sender, sequence)| SurveyedMark {
        job: sender.job.0,
        epoch: sender.epoch,
        stage: sender.stage,
        partition: sender.partition,
        sequence,
    });
    let open =
        |(producer_id, epoch, serial)| OpenTransaction { producer_id, epoch, serial, group: String::new() };
    let undelivered = first_undelivered(local, &tip)?.into_iter();
    Ok(SurveyedReplica {
        id: local.replica.0,
        topic: local.id.topic.0,
        index: local.id.index,
        last_term: tip.term,
        last_index: tip.index,
        end_offset: tip.end_offset,
        voters: members.voters,
        epoch: members.epoch,
        summary: tip.last_commit.as_ref().map(|commit| commit.summary.clone()).unwrap_or_default(),
        undelivered: undelivered.map(|(to, sequence)| Sequence { to: Some(to.into()), sequence }).collect(),
        marks: marks.collect(),
        transactions: tip.producers.open_transactions().map(open).collect(),
    })
}

/// Where a task that took over now would start sending to each destination.
fn first_undelivered(local: &Partition, tip: &PartitionState) -> Result<BTreeMap<PartitionId, u64>, Error> {
    let mut first = BTreeMap::new();
    let Some(commit) = &tip.last_commit else { return Ok(first) };
    each_entry(local, commit.delivered_through + 1, commit.last_outbox_index, |entry| {
        if EntryKind::of(&entry) == Some(EntryKind::Outbox) && !tip.is_void(entry.header.index) {
            for (to, delivery) in read_outbox(entry.payload)? {
                first.entry(to).or_insert(delivery.sequence);
            }
        }
        Ok(())
    })?;
    Ok(first)
}

/// It stops at the log's present end, also if that is growing.
fn each_entry(
    local: &Partition,
    mut next: u64,
    through: u64,
    mut visit: impl FnMut(Entry) -> Result<(), Error>,
) -> Result<(), Error> {
    let through = local.reader().segments().last().map_or(0, |active| active.last_index).min(through);
    while next <= through {
        let entries =
            local.reader().entries(next, through, READ_BYTES).map_err(|error| local.read_failed(error))?;
        next = entries.last().map_or(through, |last| last.header.index) + 1;
        entries.into_iter().try_for_each(&mut visit)?;
    }
    Ok(())
}
