//! Who a [`Broker`] acts for, and whether that login still stands.

use std::{future::pending, sync::Arc};

use futures_util::{Stream, StreamExt, stream, stream::BoxStream};
use logmill_proto::v1::{Error, Operation};

use super::{Resource, Rights, Secret, UserRecord, presented::Authorization, unauthenticated};
use crate::{Broker, cluster::Metadata, node::NodeState};

#[derive(Clone, Debug)]
pub(crate) enum Caller {
    /// Has every right while the cluster has no user, and none afterwards.
    Anonymous,
    /// As `Anonymous`, and also has every right while the node cannot tell whether the cluster has a user.
    Rescuer,
    /// The node itself.
    Node,
    /// A user, for as long as the password has this stamp.
    User { name: Arc<str>, stamp: u64 },
}

impl NodeState {
    pub(super) fn requires_login(&self, metadata: &Metadata) -> bool {
        self.config.access.requires_login() || !metadata.users.is_empty()
    }

    /// The metadata to check a login against, and the cluster's key in it.
    pub(super) async fn for_login(&self) -> Result<(Arc<Metadata>, Secret), Error> {
        self.settled().await?;
        let metadata = self.metadata();
        let key = metadata.login_key.clone().ok_or_else(|| {
            unauthenticated("this cluster has no users, and so takes no login; connect without a user")
        })?;
        Ok((metadata, key))
    }
}

impl Broker {
    /// The user whom this handle acts for.
    pub fn user(&self) -> Option<&str> {
        match &self.caller {
            Caller::User { name, .. } => Some(name),
            Caller::Anonymous | Caller::Rescuer | Caller::Node => None,
        }
    }

    /// A handle with every right, for probes and background work. Never serve a caller's request with it.
    pub fn unrestricted(&self) -> Self {
        Self { node: self.node.clone(), caller: Caller::Node }
    }

    /// A handle for the calls that an operator needs of a node without a controller.
    pub(crate) fn for_rescue(&self) -> Self {
        Self { node: self.node.clone(), caller: Caller::Rescuer }
    }

    pub(super) fn acting_for(&self, user: &UserRecord) -> Self {
        let caller = Caller::User { name: user.name.as_str().into(), stamp: user.credentials.stamp };
        Self { node: self.node.clone(), caller }
    }

    /// Whether callers must log in. It fails while the node cannot know that, which does not mean "no".
    pub async fn login_required(&self) -> Result<bool, Error> {
        if !self.node.requires_login(&self.node.metadata()) {
            self.node.settled().await?;
        }
        Ok(self.node.requires_login(&self.node.metadata()))
    }

    /// Fails unless this handle's login still stands, or the cluster needs none.
    pub async fn check_login(&self) -> Result<(), Error> {
        self.rights().await.map(drop)
    }

    /// Logs in by the value of an `authorization` header, `Basic` or `Bearer`. Without one it succeeds only
    /// if the cluster needs no login.
    pub async fn log_in_with_header(&self, authorization: Option<&[u8]>) -> Result<Self, Error> {
        let Some(header) = authorization else {
            let anonymous = Self::new(self.node.clone());
            return anonymous.check_login().await.map(|()| anonymous);
        };
        let malformed = || {
            unauthenticated(
                "the authorization header is malformed; send `Basic` and the Base64 of USER:PASSWORD, or \
                 `Bearer` and a token",
            )
        };
        match Authorization::read(header).ok_or_else(malformed)? {
            Authorization::Basic { user, password } => self.log_in(&user, &password).await,
            Authorization::Bearer(token) => self.log_in_with_token(token).await,
        }
    }

    /// What the caller may do now. It fails as [`check_login`](Self::check_login) does.
    pub async fn rights(&self) -> Result<Rights, Error> {
        match self.caller {
            Caller::Rescuer if self.node.is_undecided() => {}
            Caller::Anonymous | Caller::Rescuer => _ = self.login_required().await?,
            Caller::Node | Caller::User { .. } => {}
        }
        self.rights_now()
    }

    /// Fails unless the caller may do this. The operations of `Broker` check for themselves.
    pub async fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Error> {
        self.rights().await?.check(operation, resource)
    }

    /// Fails unless the caller has every right.
    pub async fn authorize_admin(&self) -> Result<(), Error> {
        self.rights().await?.check_admin()
    }

    /// Waits until this handle's login stops standing, or until a cluster that needed none needs one.
    pub async fn logged_out(&self) -> Error {
        self.refused(|_| Ok(())).await
    }

    /// Waits until the caller no longer passes a check.
    pub(crate) async fn refused(&self, check: impl Fn(&Rights) -> Result<(), Error>) -> Error {
        let mut versions = self.node.watch_metadata();
        loop {
            versions.mark_unchanged();
            if let Err(error) = self.rights_now().and_then(|rights| check(&rights)) {
                return error;
            }
            if versions.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// Ends a stream with an error once the caller no longer passes a check.
    pub(crate) fn guarded<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T, Error>> + Send + 'static,
        check: impl Fn(&Rights) -> Result<(), Error> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Error>> {
        let broker = self.clone();
        let refused = Box::pin(async move { broker.refused(check).await });
        let guarded = stream::unfold(Some((items.boxed(), refused)), |running| async {
            let (mut items, mut refused) = running?;
            let item = tokio::select! {
                biased;
                error = &mut refused => return Some((Err(error), None)),
                item = items.next() => item?,
            };
            Some((item, Some((items, refused))))
        });
        guarded.fuse().boxed()
    }

    /// For a caller who has passed [`Self::rights`] before.
    pub(super) fn rights_now(&self) -> Result<Rights, Error> {
        let metadata = self.node.metadata();
        Ok(Rights { user: self.identify(&metadata)?, metadata })
    }

    /// The caller's record in this metadata, or none for a caller with every right and no name.
    pub(super) fn identify(&self, metadata: &Metadata) -> Result<Option<Arc<UserRecord>>, Error> {
        match &self.caller {
            Caller::Anonymous | Caller::Rescuer if self.node.requires_login(metadata) => {
                Err(unauthenticated(
                    "this cluster needs a login; give a user and a password (--user and --password-file)",
                ))
            }
            Caller::Anonymous | Caller::Rescuer | Caller::Node => Ok(None),
            Caller::User { name, stamp } => match metadata.users.get(&**name) {
                Some(user) if user.credentials.stamp == *stamp => Ok(Some(user.clone())),
                _ => Err(unauthenticated(format!(
                    "user {name} was removed or has a new password, which ended this login; log in again"
                ))),
            },
        }
    }
}
