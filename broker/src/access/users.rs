//! Adding, changing and removing users. A cluster that has a user keeps an administrator for good.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use logmill_proto::v1::{self, Error, ErrorCode};
use serde::{Deserialize, Serialize};

use super::{
    Password, Secret, UserRecord, clipped,
    credential::Credentials,
    record::{Rule, noun, verb},
};
use crate::{
    Broker,
    cluster::{Edit, Metadata},
    error::{blocking, invalid},
    node::NodeState,
    peer::proto::{AwaitMetadataRequest, coordination_client::CoordinationClient},
};

const MAX_USERS: usize = 2000;
const MAX_RULES_PER_USER: usize = 500;
const MAX_NAME_BYTES: usize = 64;
const LEAST_BYTES_PER_SECOND: u64 = 1024;
/// How long a change waits for a node that is up but slow to hear of it.
const SPREAD_WAIT: Duration = Duration::from_secs(5);
const LOGGED_CHANGES: usize = 20;
const EXPORT_VERSION: u32 = 1;

impl Broker {
    /// Adds a user. The first must be an administrator, and from then on callers must log in.
    pub async fn create_user(&self, request: v1::CreateUserRequest) -> Result<v1::UserDescription, Error> {
        self.authorize_admin().await?;
        let v1::CreateUserRequest { name, password, admin, request_id } = request;
        check_name(&name)?;
        let user = UserRecord { request_id, ..UserRecord::new(&name, admin, hashed(password).await?) };
        let create = |edit: &mut Edit| match edit.users.get(&name) {
            Some(old) if request_id != 0 && old.request_id == request_id => Ok(old.description()),
            Some(_) => {
                let message = format!("user {name} exists already; change it with `logmill user alter`");
                Err(Error::new(ErrorCode::UserExists, message))
            }
            None if edit.users.is_empty() && !admin => {
                Err(refused("the first user turns logins on, and so must be an administrator; add --admin"))
            }
            None => {
                edit.save_user(user.clone());
                Ok(user.description())
            }
        };
        self.change_users(
            &format!("created the {} {name}", if admin { "administrator" } else { "user" }),
            create,
        )
        .await
    }

    /// Changes a user's password, role, rights or quotas. A job of theirs that loses a right that it needs fails.
    pub async fn alter_user(&self, request: v1::AlterUserRequest) -> Result<v1::UserDescription, Error> {
        self.authorize_admin().await?;
        let rules = |acls: &[v1::Acl]| acls.iter().map(Rule::try_from).collect::<Result<Vec<_>, _>>();
        let (granted, revoked) = (rules(&request.grant)?, rules(&request.revoke)?);
        let (produce, fetch) = (request.produce_bytes_per_second, request.fetch_bytes_per_second);
        if produce.into_iter().chain(fetch).any(|rate| (1..LEAST_BYTES_PER_SECOND).contains(&rate)) {
            return Err(invalid(format!(
                "a quota is at least {LEAST_BYTES_PER_SECOND} bytes a second; give that, or 0 for no limit"
            )));
        }
        let did = format!("changed the user {}: {}", request.name, summary(&request));
        let credentials = match request.password {
            Some(password) => Some(hashed(password).await?),
            None => None,
        };
        let alter = |edit: &mut Edit| {
            let mut user = UserRecord::clone(find(edit, &request.name)?);
            user.credentials = credentials.clone().unwrap_or(user.credentials);
            user.admin = request.admin.unwrap_or(user.admin);
            user.produce_bytes_per_second = produce.unwrap_or(user.produce_bytes_per_second);
            user.fetch_bytes_per_second = fetch.unwrap_or(user.fetch_bytes_per_second);
            revoked.iter().for_each(|rule| _ = user.rules.remove(rule));
            user.rules.extend(granted.iter().cloned());
            let description = user.description();
            edit.save_user(user);
            Ok(description)
        };
        self.change_users(&did, alter).await
    }

    /// Removes a user. Their logins end and their jobs fail.
    pub async fn delete_user(&self, name: &str) -> Result<(), Error> {
        self.authorize_admin().await?;
        let delete = |edit: &mut Edit| {
            find(edit, name)?;
            edit.put_user(name, None);
            Ok(())
        };
        self.change_users(&format!("removed the user {name}"), delete).await
    }

    /// Describes a user, or with an empty name the caller. Only administrators can describe others.
    pub async fn describe_user(&self, name: &str) -> Result<v1::UserDescription, Error> {
        let rights = self.rights().await?;
        if let Some(caller) = rights.user.as_ref().filter(|caller| name.is_empty() || caller.name == name) {
            return Ok(caller.description());
        }
        rights.check_admin()?;
        if name.is_empty() {
            return Err(invalid("the call has no login, since the cluster needs none; name a user"));
        }
        Ok(find(&*self.freshest_metadata().await, name)?.description())
    }

    /// Every user by name, for an administrator. Others see themselves.
    pub async fn list_users(&self) -> Result<Vec<v1::UserDescription>, Error> {
        self.check_login().await?;
        self.freshest_metadata().await;
        let rights = self.rights().await?;
        let shown = |user: &&Arc<UserRecord>| rights.is_admin() || self.user() == Some(user.name.as_str());
        Ok(rights.metadata.users.values().filter(shown).map(|user| user.description()).collect())
    }

    async fn change_users<T>(
        &self,
        did: &str,
        change: impl Fn(&mut Edit) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let changed = self.node.update(|edit| {
            // By the newest metadata, so that an administrator who was just removed cannot put that right.
            if self.identify(edit)?.is_some_and(|caller| !caller.admin) {
                return Err(Error::new(ErrorCode::PermissionDenied, "only an administrator can do this"));
            }
            let result = change(edit)?;
            edit.finish_changing_users().map(|()| result)
        });
        let result = changed.await?;
        tracing::info!("{} {did}", self.user().unwrap_or("a caller without a login"));
        self.node.spread_metadata().await;
        Ok(result)
    }
}

impl NodeState {
    /// Waits a while until every node that is up has this node's metadata, and so enforces it.
    pub(crate) async fn spread_metadata(&self) {
        let metadata = self.metadata();
        let request = AwaitMetadataRequest { version: metadata.version };
        let others = metadata.nodes.keys().filter(|id| **id != self.id && self.presence.is_alive(**id));
        let informed = others.map(|id| async move {
            self.while_alive(*id, CoordinationClient::new(self.channel(*id)?).await_metadata(request)).await
        });
        // The change stands either way, and a node that is behind enforces it once it has caught up.
        drop(tokio::time::timeout(SPREAD_WAIT, join_all(informed)).await);
    }
}

/// The users in a backup.
#[derive(Serialize, Deserialize)]
struct Export<Users> {
    version: u32,
    users: Users,
}

impl Metadata {
    /// Every user with their credentials, rights and quotas. Keep it as secret as the passwords.
    pub(crate) fn export_users(&self) -> Vec<u8> {
        let export = Export { version: EXPORT_VERSION, users: Vec::from_iter(self.users.values()) };
        serde_json::to_vec(&export).expect("users have only string keys")
    }
}

impl Edit {
    /// Adds the users of [`Metadata::export_users`] that are missing. Those that exist stay as they are.
    pub(crate) fn import_users(&mut self, export: &[u8]) -> Result<(), Error> {
        // The parser's message could quote a credential.
        let damaged = |_| invalid("the backup's users are unreadable; check it with `logmill backup verify`");
        let Export { version, users } =
            serde_json::from_slice::<Export<serde_json::Value>>(export).map_err(damaged)?;
        if version != EXPORT_VERSION {
            return Err(invalid(format!(
                "the backup's users have format version {version}; upgrade the nodes"
            )));
        }
        for user in serde_json::from_value::<Vec<UserRecord>>(users).map_err(damaged)? {
            check_name(&user.name)?;
            if !self.users.contains_key(&user.name) {
                self.save_user(user);
            }
        }
        if self.users.is_empty() { Ok(()) } else { self.finish_changing_users() }
    }

    pub(super) fn save_user(&mut self, user: UserRecord) {
        if self.login_key.is_none() {
            self.put_login_key(Secret::random(32));
        }
        self.put_user(&user.name.clone(), Some(user));
    }

    fn finish_changing_users(&mut self) -> Result<(), Error> {
        if !self.users.values().any(|user| user.admin) {
            return Err(refused("that would leave the cluster without an administrator; make another first"));
        }
        if self.users.len() > MAX_USERS {
            return Err(refused(format!("a cluster has at most {MAX_USERS} users; remove one first")));
        }
        if self.users.values().any(|user| user.rules.len() > MAX_RULES_PER_USER) {
            return Err(refused(format!("a user has at most {MAX_RULES_PER_USER} rights; grant by prefix")));
        }
        self.stop_jobs_without_rights();
        Ok(())
    }
}

/// What a request changes, for the log.
fn summary(request: &v1::AlterUserRequest) -> String {
    let right = |did: &str, acl: &v1::Acl| {
        let (verb, noun, star) = (verb(acl.operation()), noun(acl.kind()), if acl.prefix { "*" } else { "" });
        format!("{did} {verb} on {noun} {:?}{star}", clipped(&acl.name))
    };
    let settings = [
        request.password.as_ref().map(|_| "a new password".to_owned()),
        request.admin.map(|admin| format!("administrator {admin}")),
        request.produce_bytes_per_second.map(|rate| format!("produce quota {rate}")),
        request.fetch_bytes_per_second.map(|rate| format!("fetch quota {rate}")),
    ];
    let revoked = request.revoke.iter().map(|acl| right("revoked", acl));
    let granted = request.grant.iter().map(|acl| right("granted", acl));
    let mut changes = settings.into_iter().flatten().chain(revoked).chain(granted);
    let shown = Vec::from_iter(changes.by_ref().take(LOGGED_CHANGES)).join(", ");
    if changes.next().is_some() { format!("{shown} and more") } else { shown }
}

async fn hashed(password: String) -> Result<Credentials, Error> {
    let password = Password::new(password)?;
    blocking(move || Credentials::new(&password)).await
}

fn find<'a>(metadata: &'a Metadata, name: &str) -> Result<&'a Arc<UserRecord>, Error> {
    metadata.users.get(name).ok_or_else(|| {
        let message = format!("there is no user {:?}; see `logmill user list`", clipped(name));
        Error::new(ErrorCode::UnknownUser, message)
    })
}

/// No way of logging in needs to escape these characters.
fn check_name(name: &str) -> Result<(), Error> {
    let legal = |symbol: char| symbol.is_ascii_alphanumeric() || "._-@".contains(symbol);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(legal) {
        return Ok(());
    }
    let message = format!(
        "{:?} cannot name a user; use 1 to {MAX_NAME_BYTES} letters, digits, '.', '_', '-' and '@'",
        clipped(name)
    );
    Err(Error::new(ErrorCode::InvalidName, message))
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Refused, message)
}
