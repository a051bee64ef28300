//! `logmill acl`. A name that ends in `*` is a prefix.

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use logmill_client::{Admin, Operation, ResourceKind, UserChanges, UserDescription};
use logmill_proto::v1;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::error::{Failure, Result};
use crate::output::{Table, print, tell};

#[derive(Subcommand, Debug)]
pub(crate) enum Acl {
    /// Grant rights to a user, and list those that the user then has
    Add(Rights),
    /// Take rights away, exactly as they were granted. Jobs that need them fail
    Remove(Rights),
    /// List rights
    List {
        /// Only those of this user
        #[arg(value_name = "USER")]
        name: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("resource").required(true).multiple(true))]
pub(crate) struct Rights {
    /// The user
    #[arg(value_name = "USER")]
    name: String,
    /// What the user may do with each resource named. Every operation includes describe
    #[arg(long, value_name = "OPERATION,...", value_delimiter = ',', required = true)]
    allow: Vec<Allowed>,
    /// A topic. 'orders-*' covers every name that begins so, and '*' all of them
    #[arg(long, value_name = "NAME", group = "resource")]
    topic: Vec<String>,
    /// A consumer group
    #[arg(long, value_name = "NAME", group = "resource")]
    group: Vec<String>,
    /// A transactional id
    #[arg(long, value_name = "NAME", group = "resource")]
    transactional_id: Vec<String>,
    /// A job, or a stream or table of the SQL catalog
    #[arg(long, value_name = "NAME", group = "resource")]
    job: Vec<String>,
    /// A job's store. 'JOB/*' covers all of that job's
    #[arg(long, value_name = "JOB/STORE", group = "resource")]
    table: Vec<String>,
    /// The cluster: its status and metrics (describe), and its nodes (alter)
    #[arg(long, group = "resource")]
    cluster: bool,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
enum Allowed {
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    All,
}

impl From<Allowed> for Operation {
    fn from(allowed: Allowed) -> Self {
        match allowed {
            Allowed::Read => Self::Read,
            Allowed::Write => Self::Write,
            Allowed::Create => Self::Create,
            Allowed::Delete => Self::Delete,
            Allowed::Alter => Self::Alter,
            Allowed::Describe => Self::Describe,
            Allowed::All => Self::All,
        }
    }
}

impl Acl {
    pub async fn run(self, connection: &Connection) -> Result {
        let admin = connection.client()?.admin();
        let (users, json) = match self {
            Self::Add(rights) => (vec![rights.add(&admin).await?], false),
            Self::Remove(rights) => (vec![rights.remove(&admin).await?], false),
            Self::List { name: Some(name), json } => (vec![admin.describe_user(&name).await?], json),
            Self::List { name: None, json } => (admin.list_users().await?, json),
        };
        if let [user] = &users[..]
            && user.admin
        {
            tell(format_args!("{} is an administrator, and so has every right, listed or not.", user.name));
        }
        if json { print(to_json(&users)) } else { print(table(&users)) }
    }
}

impl Rights {
    async fn add(&self, admin: &Admin) -> Result<UserDescription> {
        let changes = self.acls()?.into_iter().fold(UserChanges::new(), UserChanges::grant);
        Ok(admin.alter_user(&self.name, changes).await?)
    }

    /// A right that is spelled differently would stay, while its remover believes it gone.
    async fn remove(&self, admin: &Admin) -> Result<UserDescription> {
        let (acls, user) = (self.acls()?, admin.describe_user(&self.name).await?);
        if let Some(missing) = acls.iter().find(|acl| !user.acls.contains(acl)) {
            let ([kind, name, operation], user) = (words(missing), &user.name);
            return Err(Failure::new(format_args!(
                "user {user} was not granted `{operation}` on {kind} {name}, so nothing was removed; name \
                 the right as `logmill acl list {user}` shows it"
            )));
        }
        Ok(admin
            .alter_user(&self.name, acls.into_iter().fold(UserChanges::new(), UserChanges::revoke))
            .await?)
    }

    fn acls(&self) -> Result<Vec<v1::Acl>> {
        let cluster = Vec::from_iter(self.cluster.then(String::new));
        let named = [
            (ResourceKind::Cluster, &cluster),
            (ResourceKind::Topic, &self.topic),
            (ResourceKind::Group, &self.group),
            (ResourceKind::TransactionalId, &self.transactional_id),
            (ResourceKind::Job, &self.job),
            (ResourceKind::Table, &self.table),
        ];
        let mut acls = Vec::new();
        for (kind, pattern) in
            named.iter().flat_map(|(kind, names)| names.iter().map(move |name| (*kind, name)))
        {
            let (name, prefix) = pattern.strip_suffix('*').map_or((&**pattern, false), |name| (name, true));
            if name.contains('*') {
                return Err(Failure::usage(format_args!("in {pattern:?}, '*' can only come last")));
            }
            acls.extend(self.allow.iter().map(|allowed| v1::Acl {
                kind: kind.into(),
                name: name.to_owned(),
                prefix,
                operation: Operation::from(*allowed).into(),
            }));
        }
        Ok(acls)
    }
}

/// The kind, name and operation, as the flags spell them.
fn words(acl: &v1::Acl) -> [String; 3] {
    let word = |name: &str, prefix| name.trim_start_matches(prefix).to_lowercase().replace('_', "-");
    [
        word(acl.kind().as_str_name(), "RESOURCE_KIND_"),
        format!("{}{}", acl.name, if acl.prefix { "*" } else { "" }),
        word(acl.operation().as_str_name(), "OPERATION_"),
    ]
}

pub(super) fn to_json(users: &[UserDescription]) -> Value {
    let acls = users.iter().flat_map(|user| user.acls.iter().map(move |acl| (user, acl, words(acl))));
    let object = |(user, acl, [kind, _, operation]): (&UserDescription, &v1::Acl, [String; 3])| json!({ "user": user.name, "kind": kind, "name": acl.name, "prefix": acl.prefix, "allow": operation });
    acls.map(object).collect()
}

pub(super) fn table(users: &[UserDescription]) -> Table {
    let mut table = Table::new(&["USER", "KIND", "NAME", "ALLOW"]);
    for user in users {
        let rights: Vec<_> = user.acls.iter().map(words).collect();
        for same in rights.chunk_by(|one, other| one[..2] == other[..2]) {
            let ([kind, name, _], operations) = (&same[0], same.iter().map(|[.., operation]| operation));
            let name = if name.is_empty() { "-" } else { name };
            table.row(&[&user.name, kind, &name, &crate::output::list(operations)]);
        }
    }
    table
}
