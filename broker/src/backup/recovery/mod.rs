//! Going on after groups have lost their majority, from the longest log that is left of each.
//!
//! Every step can be repeated, so a recovery that is cut short is finished by running it again. A replica that
//! has been made the only voter is known by its epoch, which is far ahead of its placement's until the last edit.
//!
//! | File           | Job                                                        |
//! |----------------|------------------------------------------------------------|
//! | `survey`       | What the replicas on one node hold                         |
//! | `plan`         | Which groups are stuck, and which copy each goes on from   |
//! | `jobs`         | Which jobs no longer match their topics                    |
//! | `transactions` | Ends transactions that no coordinator would                |
//! | `standing`     | Keeps lost nodes from coming back                          |

mod jobs;
mod plan;
mod standing;
mod survey;
mod transactions;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{Error, ErrorCode, RecoverClusterRequest, RecoverClusterResponse, backup_client::BackupClient},
};
use logmill_storage::StorageError;
use tokio::time::timeout;

use self::plan::Plan;
pub(crate) use self::standing::await_good_standing;
pub(super) use self::{standing::standing, survey::survey};
use super::{at_node, connect_to, refound::refound, refused};
use crate::{
    cluster::Metadata,
    error::{blocking, storage_error, unavailable},
    ids::{DiskId, NodeId, PartitionId, ReplicaId},
    node::{NodeState, now_ms},
    partition::Partition,
    peer::proto::{RefoundRequest, Refounded, SurveyRequest, SurveyResponse},
    replica::{Failure, Membership},
};

const SURVEY_LIMIT: Duration = Duration::from_secs(60);
const CONFIRM_LIMIT: Duration = Duration::from_secs(1);

type Surveys = BTreeMap<NodeId, SurveyResponse>;

/// Who asks for a recovery.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    /// Another node, which has checked its own caller.
    Peer,
    Admin,
    /// Anyone, since this node knew of no users when it let the caller in.
    Unchecked,
}

/// Works out the plan, and carries it out if the request confirms it.
pub(super) async fn recover(
    node: &Arc<NodeState>,
    request: RecoverClusterRequest,
    caller: Caller,
) -> Result<RecoverClusterResponse, Error> {
    let metadata = survey::furthest_metadata(node).await?;
    let lost = lost_nodes(node, &metadata, &request.lost_nodes)?;
    let surveys = survey_all(node, metadata.nodes.keys().filter(|id| !lost.contains(id)), false).await?;
    // A node that missed the first user has let its caller in without a login.
    if let Some((id, _)) = surveys.iter().find(|(_, survey)| survey.has_users && caller == Caller::Unchecked)
    {
        let next_step = if *id == node.id { "try again".to_owned() } else { format!("ask node {id}") };
        let message =
            format!("the cluster has users that node {} has not heard of; {next_step}, and log in", node.id);
        return Err(Error::new(ErrorCode::Unauthenticated, message));
    }
    let mut heard = surveys.values().flat_map(|survey| &survey.live_nodes);
    if let Some(running) = heard.find(|id| lost.contains(&NodeId(**id))) {
        return Err(refused(format!("node {running} is running, so it is not lost; leave it out of --lost")));
    }

    let mut plan = Plan::new(&metadata, lost, &surveys);
    let chair = plan.controller_source().map(ReplicaId::node);
    // Only the node with the controller's longest log can edit the metadata before the others have a new replica.
    if let Some(chair) = chair.filter(|chair| *chair != node.id) {
        if caller == Caller::Peer {
            return Err(unavailable("the controller is changing; retry"));
        }
        let mut there = BackupClient::new(node.channel(chair)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        return node.while_alive(chair, there.recover_cluster(request)).await;
    }
    // A node runs only the replicas that its metadata names. If that is behind, it may have copies that it does not report.
    let controller_end = plan.stuck.get(&PartitionId::CONTROLLER).map(|stuck| stuck.end_offset);
    let mut versions = surveys.values().map(|survey| survey.metadata_version).chain(controller_end);
    if versions.any(|version| version != metadata.version) {
        if chair.is_none() {
            return Err(unavailable("the nodes do not have the same metadata yet; retry"));
        }
        plan.stuck.retain(|partition, _| *partition == PartitionId::CONTROLLER);
    }
    // A group that moves while the nodes are asked in turn can look stuck.
    let works = |id| async move {
        matches!(timeout(CONFIRM_LIMIT, node.confirm_at_leader(id)).await, Ok(Ok(_))).then_some(id)
    };
    let working = join_all(plan.frozen().map(works)).await;
    working.into_iter().flatten().for_each(|partition| plan.spare(partition));
    plan.judge(&metadata, &surveys)?;

    let mut response = plan.describe(&metadata, node.cluster_id().unwrap_or_default());
    if request.confirmation.is_empty() || response.confirmation.is_empty() {
        return Ok(response);
    }
    if request.confirmation != response.confirmation {
        return Err(refused(
            "that confirmation is not for the present plan; run the command without it to see the plan",
        ));
    }
    carry_out(node, &metadata, &plan).await.map_err(|error| {
        let advice = "run the command again, without its confirmation, to see what is left";
        Error::new(ErrorCode::Refused, format!("the recovery stopped half-way: {error}; {advice}"))
    })?;
    response.done = true;
    Ok(response)
}

/// Nodes that an earlier run has taken out already are accepted, and left out.
fn lost_nodes(node: &NodeState, metadata: &Metadata, named: &[u32]) -> Result<BTreeSet<NodeId>, Error> {
    if metadata.version == 0 {
        return Err(unavailable(format!(
            "node {} has no copy of the metadata; ask a node that has kept its disk",
            node.id
        )));
    }
    let mut lost: BTreeSet<_> = named.iter().copied().map(NodeId).collect();
    lost.retain(|id| {
        metadata.nodes.contains_key(id) || !metadata.cluster.removed.values().any(|gone| gone == id)
    });
    match lost.iter().find(|id| !metadata.nodes.contains_key(id)) {
        Some(id) => Err(Error::new(
            ErrorCode::UnknownNode,
            format!("there is no node {id}; see `logmill cluster status`"),
        )),
        None if lost.contains(&node.id) => {
            Err(refused(format!("node {} is running, so it is not lost; leave it out of --lost", node.id)))
        }
        None => Ok(lost),
    }
}

async fn survey_all(
    node: &Arc<NodeState>,
    nodes: impl Iterator<Item = &NodeId>,
    pending_offsets: bool,
) -> Result<Surveys, Error> {
    let request = SurveyRequest { cluster: node.cluster_id().unwrap_or_default(), pending_offsets };
    let ask = |&peer: &NodeId| async move {
        if peer == node.id {
            return Ok((peer, survey(node, request).await.map_err(|error| at_node(peer, error))?));
        }
        if !node.presence.is_alive(peer) {
            return Err(refused(format!(
                "node {peer} is down; start it, or name it in --lost if it is gone for good"
            )));
        }
        let answer = timeout(SURVEY_LIMIT, connect_to(node, peer)?.survey(request)).await;
        let answer = answer.map_err(|_| unavailable(format!("node {peer} does not answer")))?;
        Ok((peer, answer.map_err(|error| at_node(peer, error))?.into_inner()))
    };
    let asked: Vec<_> = nodes.map(ask).collect();
    Ok(try_join_all(asked).await?.into_iter().collect())
}

async fn carry_out(node: &Arc<NodeState>, metadata: &Metadata, plan: &Plan) -> Result<(), Error> {
    tracing::warn!(
        "recovering {} groups that have lost their majority, as an administrator confirmed",
        plan.stuck.len()
    );
    let cluster = node.cluster_id().unwrap_or_default();
    let survivors: Vec<_> = metadata.nodes.keys().copied().filter(|id| !plan.lost.contains(id)).collect();
    let everywhere = async |request: RefoundRequest| {
        try_join_all(
            survivors.iter().map(|peer| step_at(node, *peer, RefoundRequest { cluster, ..request.clone() })),
        )
        .await
    };
    let sole_voters = |controller: bool| {
        let stuck = plan.stuck.iter().filter(|(id, _)| (**id == PartitionId::CONTROLLER) == controller);
        stuck.filter_map(|(_, stuck)| Some((stuck.source?.0, stuck.epoch))).collect()
    };

    let chosen = plan.stuck.values().filter(|stuck| stuck.has_rivals).filter_map(|stuck| stuck.source);
    let verify = chosen.map(|source| source.0).collect();
    everywhere(RefoundRequest { verify, ..RefoundRequest::default() }).await?;
    let lost_disks = plan.lost.iter().map(|id| metadata.nodes[id].disk.0).collect();
    everywhere(RefoundRequest { lost_disks, ..RefoundRequest::default() }).await?;
    everywhere(RefoundRequest { sole_voters: sole_voters(true), ..RefoundRequest::default() }).await?;
    // Jobs fail before their partitions can take another write.
    let first = node.update(|edit| {
        edit.give_up_nodes(&plan.lost);
        if let Some(stuck) = plan.stuck.get(&PartitionId::CONTROLLER) {
            edit.go_on_from(PartitionId::CONTROLLER, stuck.source, stuck.epoch, node.id);
        }
        plan.broken.iter().for_each(|(job, reason)| edit.break_job(job, reason));
        Ok(())
    });
    first.await?;

    let ids = |replicas: &[ReplicaId]| replicas.iter().map(|replica| replica.0).collect();
    let (restarts, set_aside) = (ids(&plan.restarts), ids(&plan.set_aside));
    everywhere(RefoundRequest {
        sole_voters: sole_voters(false),
        restarts,
        set_aside,
        ..RefoundRequest::default()
    })
    .await?;
    let last = node.update(|edit| {
        for (partition, stuck) in plan.stuck.iter().filter(|(id, _)| **id != PartitionId::CONTROLLER) {
            edit.go_on_from(*partition, stuck.source, stuck.epoch, node.id);
        }
        Ok(())
    });
    last.await?;
    if plan.stuck.keys().any(|partition| *partition != PartitionId::CONTROLLER) {
        transactions::abort_orphans(node).await;
    }
    Ok(())
}

async fn step_at(node: &Arc<NodeState>, peer: NodeId, request: RefoundRequest) -> Result<Refounded, Error> {
    let outcome = match peer == node.id {
        true => take_step(node, request).await,
        false => node.while_alive(peer, connect_to(node, peer)?.refound(request)).await,
    };
    outcome.map_err(|error| at_node(peer, error))
}

/// Does the part of a step that concerns this node.
pub(super) async fn take_step(node: &Arc<NodeState>, request: RefoundRequest) -> Result<Refounded, Error> {
    node.check_cluster(request.cluster)?;
    let disks = request.lost_disks.into_iter().map(DiskId);
    let banned = node.identity.change(move |identity| identity.banned.extend(disks)).await;
    banned.map_err(|error| Error::new(ErrorCode::Storage, error.to_string()))?;

    let is_here = |id: &ReplicaId| id.node() == node.id;
    for id in request.verify.into_iter().map(ReplicaId).filter(is_here) {
        let local = node.replica(id).ok_or_else(|| unavailable("a replica has stopped"))?;
        blocking(move || local.reader().verify().map_err(|error| unverified(&local, error))).await??;
    }
    let logs = node.hold_logs().await;
    for (id, epoch) in request.sole_voters.into_iter().filter(|(id, _)| is_here(&ReplicaId(*id))) {
        let local = node.replica(ReplicaId(id)).ok_or_else(|| unavailable("a replica has stopped"))?;
        // A second recovery that runs beside this one must not undo what the group has done since.
        if local.state().membership.epoch < epoch {
            let (fs, members) =
                (node.fs.clone(), Membership { voters: vec![id], epoch, ..Membership::default() });
            logs.with_closed(local.replica, move |dir| {
                refound(fs, dir, &members).map_err(|error| storage_error(&error))
            })
            .await?;
        }
    }
    for id in request.restarts.into_iter().map(ReplicaId).filter(is_here) {
        logs.with_closed(id, |_| Ok(())).await?;
    }
    let aside = node.config.data_dir.join(format!("set-aside-{}", now_ms()));
    for id in request.set_aside.into_iter().map(ReplicaId).filter(is_here) {
        let (fs, aside) = (node.fs.clone(), aside.clone());
        let keep = move |dir: &std::path::Path| {
            if !dir.exists() {
                return Ok(());
            }
            let moved = logmill_storage::create_dir_all(&*fs, &aside)
                .map_err(std::io::Error::other)
                .and_then(|()| fs.rename(dir, &aside.join(dir.file_name().unwrap_or_default())))
                .and_then(|()| fs.sync_dir(&aside));
            moved.map_err(|error| {
                Error::new(ErrorCode::Storage, format!("cannot move {}: {error}", dir.display()))
            })
        };
        logs.with_closed(id, keep).await?;
    }
    Ok(Refounded {})
}

/// A damaged copy stops for good, so that the next plan goes on from another. A failed read may pass, and this is
/// the longest copy, so giving it up is left to the administrator.
fn unverified(local: &Partition, error: StorageError) -> Error {
    let is_unreadable = matches!(error, StorageError::Unreadable { .. });
    let failed = local.read_failed(error);
    if is_unreadable { Failure::Unreadable(failed.message).stops_recovery() } else { failed }
}
