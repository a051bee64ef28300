//! What a node does about users when it starts.
//!
//! Its copy of the metadata is empty or old then, and a copy without users may only have missed them. So it lets
//! nobody in without a login until the controller has confirmed that there are none. A copy with users cannot
//! open the node up, and is believed after a short wait, so that partitions serve without a controller.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::Error;
use tokio::time::timeout;

use super::{UserRecord, credential::Credentials};
use crate::{
    error::{blocking, unavailable},
    ids::PartitionId,
    node::NodeState,
};

const ADMIN: &str = "admin";
const CONTROLLER_WAIT: Duration = Duration::from_secs(3);
/// As long as other calls wait for the controller.
const CALL_PATIENCE: Duration = Duration::from_secs(8);

pub(crate) fn start(node: &Arc<NodeState>) {
    let starting = node.clone();
    node.spawn(async move {
        while starting.catch_up_on_users().await.is_err() {
            if !starting.metadata().users.is_empty() {
                starting.access.settled.send_replace(true);
            }
            starting.presence.pause_for_news().await;
        }
        starting.access.settled.send_replace(true);
    });
}

impl NodeState {
    /// Whether the node does not know if callers must log in, and has no controller to ask.
    pub(crate) fn is_undecided(&self) -> bool {
        let settled = *self.access.settled.borrow();
        !settled
            && !self.requires_login(&self.metadata())
            && self.leader_of(PartitionId::CONTROLLER).is_none()
    }

    /// Waits a while until the metadata can be believed about users.
    pub(super) async fn settled(&self) -> Result<(), Error> {
        if *self.access.settled.borrow() {
            return Ok(());
        }
        let mut settled = self.access.settled.subscribe();
        timeout(CALL_PATIENCE, settled.wait_for(|settled| *settled)).await.map(drop).map_err(|_| {
            unavailable(format!(
                "the controller has no leader, so node {} cannot tell yet who may use it; start a majority of \
                 the nodes, or for a new cluster every node named in --peers",
                self.id
            ))
        })
    }

    async fn catch_up_on_users(&self) -> Result<(), Error> {
        let synced = timeout(CONTROLLER_WAIT, self.sync_metadata()).await;
        let metadata = synced.map_err(|_| unavailable("the controller does not answer"))??;
        let reset = self.config.access.reset_admin_password;
        let password = self.config.access.admin_password.clone();
        let Some(password) = password.filter(|_| reset || metadata.users.is_empty()) else { return Ok(()) };
        let credentials = blocking(move || Credentials::new(&password)).await?;
        let written = self.update(|edit| {
            if !reset && !edit.users.is_empty() {
                return Ok(false);
            }
            let credentials = credentials.clone();
            edit.save_user(match edit.users.get(ADMIN) {
                Some(old) => UserRecord { admin: true, credentials, ..UserRecord::clone(old) },
                None => UserRecord::new(ADMIN, true, credentials),
            });
            Ok(true)
        });
        if written.await? {
            tracing::info!("the user {ADMIN} now has the password from --admin-password-file");
        }
        self.spread_metadata().await;
        Ok(())
    }
}
