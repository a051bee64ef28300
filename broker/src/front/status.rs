//! Judging the cluster's health from the metadata and from what the nodes report.

use logmill_proto::v1::{self, Error, Operation};

use super::{Broker, metadata::FRESHNESS_WAIT};
use crate::{access::Resource, cluster::Metadata, ids::PartitionId};

impl Broker {
    /// How the cluster is now, as this node sees it. A node that has not reached the controller since it started,
    /// and so cannot tell whether a login is needed, says only that and which nodes it hears from.
    pub async fn cluster_status(&self) -> Result<v1::ClusterStatus, Error> {
        let node = &self.node;
        let undecided = node.is_undecided();
        if !undecided {
            self.authorize(Operation::Describe, Resource::Cluster).await?;
        }
        let controller = node.leader_of(PartitionId::CONTROLLER);
        let current = !undecided
            && controller.is_some()
            && matches!(tokio::time::timeout(FRESHNESS_WAIT, node.sync_metadata()).await, Ok(Ok(_)));
        let metadata = node.metadata();
        let mut status = v1::ClusterStatus {
            cluster_id: self.cluster_id(),
            controller: controller.filter(|_| current).map(|id| id.0),
            ..Default::default()
        };
        if !current {
            status.problems.push(match node.cluster_id() {
                Some(_) => "the controller has no leader; start a majority of the nodes".to_owned(),
                None => "the cluster is not founded yet; start every node named in --peers".to_owned(),
            });
        }
        self.add_nodes(&metadata, &mut status);
        if undecided {
            return Ok(status);
        }
        self.add_partitions(&metadata, &mut status);
        let registered = status.nodes.iter().all(|node| !node.alive || !node.address.is_empty());
        status.writable = current && registered && node.is_ready() && status.leaderless_partitions == 0;
        status.healthy = status.writable && status.problems.is_empty();
        Ok(status)
    }

    fn add_nodes(&self, metadata: &Metadata, status: &mut v1::ClusterStatus) {
        let controller = metadata.cluster.controller.target(PartitionId::CONTROLLER);
        for (id, record) in &metadata.nodes {
            let report = if *id == self.node.id {
                Some(self.node.report())
            } else {
                self.node.presence.with_report(*id, Clone::clone)
            };
            let other_disk = *id != self.node.id
                && self.node.presence.live_disk(*id).is_some_and(|disk| disk != record.disk);
            let mut problems = Vec::new();
            match &report {
                None => problems
                    .push("it is down; start it, or remove it with `logmill cluster remove-node`".to_owned()),
                Some(report) => {
                    let conditions = [
                        (report.stopping, "it is stopping"),
                        (other_disk || record.address.is_empty(), "it has not registered yet"),
                        (!report.verified, "it is verifying its checksums"),
                        (report.disk_full, "its disk is nearly full, so its partitions take no writes"),
                        (record.leaving, "its replicas are being moved off it"),
                    ];
                    problems.extend(
                        conditions.iter().filter(|(holds, _)| *holds).map(|(_, text)| (*text).to_owned()),
                    );
                    problems.extend(report.problems.iter().cloned());
                }
            }
            status.problems.extend(problems.iter().map(|problem| format!("node {id}: {problem}")));
            let (alive, report) = (report.is_some(), report.unwrap_or_default());
            status.nodes.push(v1::NodeStatus {
                id: id.0,
                address: record.address.clone(),
                rack: record.rack.clone(),
                alive,
                leaving: record.leaving,
                replicas: 0,
                leaders: 0,
                verified: report.verified,
                available_bytes: report.available_bytes,
                disk_full: report.disk_full,
                quiet_replicas: report.quiet_replicas,
                version: report.version,
                controller_voter: controller.voters.iter().any(|voter| voter.node() == *id),
            });
        }
    }

    fn add_partitions(&self, metadata: &Metadata, status: &mut v1::ClusterStatus) {
        let [mut leaderless, mut behind, mut moving] = [Vec::new(), Vec::new(), Vec::new()];
        for (id, placement) in metadata.groups() {
            let claim = self.node.presence.claim(id);
            if id != PartitionId::CONTROLLER {
                status.partitions += 1;
                for node in &mut status.nodes {
                    node.replicas += u32::from(placement.nodes().any(|holder| holder.0 == node.id));
                    node.leaders += u32::from(claim.as_ref().is_some_and(|(leader, _)| leader.0 == node.id));
                }
            }
            let Some((_, claim)) = claim else {
                leaderless.push(id);
                continue;
            };
            if !placement
                .replicas
                .iter()
                .all(|id| claim.in_sync.contains(id) && self.node.presence.is_alive(id.node()))
            {
                behind.push(id);
            }
            if !placement.retiring.is_empty() || !claim.membership.matches(&placement.target(id)) {
                moving.push(id);
            }
        }
        leaderless.retain(|id| *id != PartitionId::CONTROLLER);
        let mut report = |groups: Vec<PartitionId>, what: &str| {
            if let Some(first) = groups.first() {
                let others =
                    if groups.len() > 1 { format!(" and {} more", groups.len() - 1) } else { String::new() };
                status.problems.push(format!("{what}: {}{others}", metadata.describe(*first)));
            }
            groups.iter().filter(|id| **id != PartitionId::CONTROLLER).count() as u32
        };
        report(metadata.short_of_replicas().collect(), "replicas are yet to be added");
        let counts = (
            report(leaderless, "no leader"),
            report(behind, "a replica is down or behind"),
            report(moving, "replicas are moving"),
        );
        (status.leaderless_partitions, status.under_replicated_partitions, status.moving_partitions) = counts;
    }
}
