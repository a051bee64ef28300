//! Keeps nodes that were given up for lost from coming back. Together they may be a majority of the old members, and
//! would elect leaders of their own. So a node asks the others before it opens a log, and whenever one is missing.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use logmill_proto::v1::Error;
use tokio::time::{sleep, timeout};

use crate::{
    NodeError,
    backup::connect,
    ids::DiskId,
    node::NodeState,
    peer::proto::{StandingRequest, StandingResponse},
};

const ANSWER_LIMIT: Duration = Duration::from_secs(2);
const ASK_EVERY: Duration = Duration::from_secs(1);

pub(in crate::backup) fn standing(
    node: &NodeState,
    request: StandingRequest,
) -> Result<StandingResponse, Error> {
    node.check_cluster(request.cluster)?;
    let disk = DiskId(request.disk);
    let lost =
        node.identity.get().banned.contains(&disk) || node.metadata().cluster.removed.contains_key(&disk);
    Ok(StandingResponse { lost })
}

/// Returns unless another node says that this one is out, and goes on asking in the background.
pub(crate) async fn await_good_standing(node: &Arc<NodeState>) {
    check(node).await;
    let own = node.clone();
    node.spawn(async move {
        loop {
            sleep(ASK_EVERY).await;
            check(&own).await;
        }
    });
}

async fn check(node: &NodeState) {
    let (identity, disk) = (node.identity.get(), node.disk);
    let Some(cluster) = identity.cluster else { return };
    let missing =
        identity.peers.iter().filter(|(peer, _)| **peer != node.id && !node.presence.is_alive(**peer));
    let says_lost = async |address: &str| {
        let mut peer = connect(node, address).ok()?;
        let answer = timeout(ANSWER_LIMIT, peer.standing(StandingRequest { cluster, disk: disk.0 })).await;
        Some(answer.ok()?.ok()?.into_inner().lost)
    };
    let asked: Vec<_> = missing.map(|(_, address)| says_lost(address)).collect();
    if join_all(asked).await.contains(&Some(true)) {
        // Saved, so that it holds also when the others cannot be reached.
        if let Err(error) = node.identity.change(move |identity| _ = identity.banned.insert(disk)).await {
            tracing::error!("{error}");
        }
        node.fail(NodeError::Removed(node.id));
        std::future::pending::<()>().await;
    }
}
