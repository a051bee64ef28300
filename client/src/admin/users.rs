//! Managing users, their rights and their quotas.

use logmill_proto::v1::{
    Acl, AlterUserRequest, CreateUserRequest, DeleteUserRequest, DescribeUserRequest, ErrorCode,
    ListUsersRequest, Operation, ResourceKind, UserDescription, users_client::UsersClient,
};

use super::{Admin, deleted};
use crate::Result;
use crate::client::rpc;

/// A user to add. `Debug` does not show the password.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewUser(CreateUserRequest);

impl NewUser {
    /// A name has 1 to 64 of the characters `A-Z a-z 0-9 . _ - @`, and a password 8 to 256 bytes.
    pub fn new(name: impl Into<String>, password: impl Into<String>) -> Self {
        Self(CreateUserRequest { name: name.into(), password: password.into(), ..Default::default() })
    }

    /// Makes the user an administrator, who has every right. Any other user starts with none.
    pub fn admin(mut self) -> Self {
        self.0.admin = true;
        self
    }
}

/// A right to grant or revoke. Each operation includes describing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Right(Acl);

impl Right {
    /// An operation on the resource of this name. A table's name is `JOB/STORE`, and the cluster's is empty.
    pub fn on(operation: Operation, kind: ResourceKind, name: impl Into<String>) -> Self {
        Self(Acl { kind: kind.into(), name: name.into(), prefix: false, operation: operation.into() })
    }

    /// An operation on every resource whose name begins with `prefix`, which may be empty.
    pub fn on_prefix(operation: Operation, kind: ResourceKind, prefix: impl Into<String>) -> Self {
        Self(Acl { prefix: true, ..Self::on(operation, kind, prefix).0 })
    }
}

impl From<Acl> for Right {
    fn from(acl: Acl) -> Self {
        Self(acl)
    }
}

/// Changes to a user, made together or not at all. `Debug` does not show the password.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UserChanges(AlterUserRequest);

impl UserChanges {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the password, which ends the user's logins.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.0.password = Some(password.into());
        self
    }

    /// Sets whether the user is an administrator.
    pub fn admin(mut self, admin: bool) -> Self {
        self.0.admin = Some(admin);
        self
    }

    /// Adds a right.
    pub fn grant(mut self, right: impl Into<Right>) -> Self {
        self.0.grant.push(right.into().0);
        self
    }

    /// Takes away a right that was granted in exactly this form, if there is one. Jobs that need it fail.
    pub fn revoke(mut self, right: impl Into<Right>) -> Self {
        self.0.revoke.push(right.into().0);
        self
    }

    /// How many bytes a second each node takes from the user. 0 removes the limit.
    pub fn produce_quota(mut self, bytes_per_second: u64) -> Self {
        self.0.produce_bytes_per_second = Some(bytes_per_second);
        self
    }

    /// How many bytes a second each node serves to the user. 0 removes the limit.
    pub fn fetch_quota(mut self, bytes_per_second: u64) -> Self {
        self.0.fetch_bytes_per_second = Some(bytes_per_second);
        self
    }
}

impl Admin {
    /// Adds a user. A cluster's first user must be an administrator, and from then on every caller must log in.
    pub async fn create_user(&self, user: NewUser) -> Result<UserDescription> {
        let request = CreateUserRequest { request_id: fastrand::u64(1..), ..user.0 };
        self.client.call(rpc!(UsersClient::create_user, request)).await
    }

    /// Changes a user. On return every node that is up enforces the change, on open connections too.
    pub async fn alter_user(&self, name: &str, changes: UserChanges) -> Result<UserDescription> {
        let request = AlterUserRequest { name: name.into(), ..changes.0 };
        self.client.call(rpc!(UsersClient::alter_user, request)).await
    }

    /// Removes a user, whose logins end and whose jobs fail. The last administrator cannot be removed.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        let request = DeleteUserRequest { name: name.into() };
        deleted(self.client.call(rpc!(UsersClient::delete_user, request)).await, ErrorCode::UnknownUser)
    }

    /// A user's role, rights and quotas. With an empty name, the caller's own.
    pub async fn describe_user(&self, name: &str) -> Result<UserDescription> {
        let request = DescribeUserRequest { name: name.into() };
        self.client.call(rpc!(UsersClient::describe_user, request)).await
    }

    /// Every user by name, for an administrator. Others see themselves.
    pub async fn list_users(&self) -> Result<Vec<UserDescription>> {
        let request = ListUsersRequest {};
        Ok(self.client.call(rpc!(UsersClient::list_users, request)).await?.users)
    }
}
