//! A user, as the controller keeps it. The field names are a stored format.

use std::collections::BTreeSet;

use logmill_proto::v1::{self, Error, Operation, ResourceKind};
use serde::{Deserialize, Serialize};

use super::{clipped, credential::Credentials};
use crate::error::invalid;

/// No group, transactional id or table has a longer name.
const MAX_RESOURCE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct UserRecord {
    pub(super) name: String,
    pub(super) admin: bool,
    pub(super) credentials: Credentials,
    pub(super) rules: BTreeSet<Rule>,
    /// 0 means no limit.
    pub(super) produce_bytes_per_second: u64,
    pub(super) fetch_bytes_per_second: u64,
    /// The id of the request that created it.
    pub(super) request_id: u64,
}

/// One ACL. The numbers are those of the API's enums.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Rule {
    kind: i32,
    name: String,
    prefix: bool,
    operation: i32,
}

impl UserRecord {
    pub(super) fn new(name: &str, admin: bool, credentials: Credentials) -> Self {
        Self {
            name: name.to_owned(),
            admin,
            credentials,
            rules: BTreeSet::new(),
            produce_bytes_per_second: 0,
            fetch_bytes_per_second: 0,
            request_id: 0,
        }
    }

    pub(super) fn has(&self, operation: Operation, kind: ResourceKind, name: &str) -> bool {
        self.admin || self.rules.iter().any(|rule| rule.allows(operation, kind, name))
    }

    /// Whether one right covers every name with this beginning.
    pub(super) fn has_all(&self, operation: Operation, kind: ResourceKind, beginning: &str) -> bool {
        self.admin || self.rules.iter().any(|rule| rule.prefix && rule.allows(operation, kind, beginning))
    }

    pub(super) fn description(&self) -> v1::UserDescription {
        let acl = |Rule { kind, name, prefix, operation }| v1::Acl { kind, name, prefix, operation };
        v1::UserDescription {
            name: self.name.clone(),
            admin: self.admin,
            acls: self.rules.iter().cloned().map(acl).collect(),
            produce_bytes_per_second: self.produce_bytes_per_second,
            fetch_bytes_per_second: self.fetch_bytes_per_second,
        }
    }
}

impl Rule {
    fn allows(&self, operation: Operation, kind: ResourceKind, name: &str) -> bool {
        let suffices = [operation.into(), i32::from(Operation::All)].contains(&self.operation);
        self.kind == i32::from(kind)
            && (suffices || operation == Operation::Describe)
            && if self.prefix { name.starts_with(&self.name) } else { name == self.name }
    }
}

/// Refuses a right that could never apply, since whoever grants it means something else.
impl TryFrom<&v1::Acl> for Rule {
    type Error = Error;

    fn try_from(acl: &v1::Acl) -> Result<Self, Error> {
        use Operation::*;
        let (kind, name) = (acl.kind(), clipped(&acl.name));
        let operations: &[_] = match kind {
            ResourceKind::Cluster => &[Alter, Describe, All],
            ResourceKind::Topic => &[Read, Write, Create, Delete, Alter, Describe, All],
            ResourceKind::Group => &[Read, Delete, Describe, All],
            ResourceKind::TransactionalId => &[Write, Describe, All],
            ResourceKind::Job => &[Create, Delete, Alter, Describe, All],
            ResourceKind::Table => &[Read, All],
            _ => return Err(invalid("a right needs a kind of resource")),
        };
        let is_cluster = kind == ResourceKind::Cluster;
        Err(invalid(if !operations.contains(&acl.operation()) {
            let choices: Vec<_> = operations.iter().map(|operation| verb(*operation)).collect();
            format!("that operation does not apply to a {}; choose from {}", noun(kind), choices.join(", "))
        } else if is_cluster && (acl.prefix || !name.is_empty()) {
            "the cluster has no name; leave it out".to_owned()
        } else if !is_cluster && !acl.prefix && name.is_empty() {
            format!("the right names no {}; give a name or a prefix", noun(kind))
        } else if acl.name.len() > MAX_RESOURCE_BYTES {
            format!("the name in a right has at most {MAX_RESOURCE_BYTES} bytes; use a prefix")
        } else if kind == ResourceKind::Table && !acl.prefix && !acl.name.contains('/') {
            format!("{name:?} is not a table; write JOB/STORE, or give JOB/ as a prefix")
        } else {
            return Ok(Self {
                kind: acl.kind,
                name: acl.name.clone(),
                prefix: acl.prefix,
                operation: acl.operation,
            });
        }))
    }
}

pub(super) fn verb(operation: Operation) -> String {
    operation.as_str_name().trim_start_matches("OPERATION_").to_lowercase()
}

pub(super) fn noun(kind: ResourceKind) -> String {
    kind.as_str_name().trim_start_matches("RESOURCE_KIND_").to_lowercase().replace('_', " ")
}
