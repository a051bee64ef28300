//! The verdict on one operation. What no right allows is denied, whether or not the thing exists.

use std::{borrow::Cow, fmt, sync::Arc};

use logmill_proto::v1::{Error, ErrorCode, Operation, ResourceKind};

use super::{
    UserRecord, clipped,
    record::{noun, verb},
};
use crate::cluster::{JobRecord, Metadata, Topic, TopicKind};

/// What an operation is done to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource<'a> {
    /// The cluster's nodes, health and metrics.
    Cluster,
    /// A topic. An internal one goes by the rights on its job, not by rights on topics.
    Topic(&'a str),
    /// A consumer group.
    Group(&'a str),
    /// A transactional id.
    TransactionalId(&'a str),
    /// A job, or an entry of the SQL catalog.
    Job(&'a str),
    /// A job, and one of its stores.
    Table(&'a str, &'a str),
}

impl<'a> Resource<'a> {
    fn parts(self) -> (ResourceKind, Cow<'a, str>) {
        match self {
            Self::Cluster => (ResourceKind::Cluster, "".into()),
            Self::Topic(name) => (ResourceKind::Topic, name.into()),
            Self::Group(name) => (ResourceKind::Group, name.into()),
            Self::TransactionalId(name) => (ResourceKind::TransactionalId, name.into()),
            Self::Job(name) => (ResourceKind::Job, name.into()),
            Self::Table(job, store) => (ResourceKind::Table, format!("{job}/{store}").into()),
        }
    }
}

impl UserRecord {
    pub(super) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let (kind, name) = resource.parts();
        self.has(operation, kind, &name)
    }

    pub(super) fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Error> {
        if self.may(operation, resource) { Ok(()) } else { Err(self.denial(operation, resource)) }
    }

    fn denial(&self, operation: Operation, resource: Resource<'_>) -> Error {
        let (kind, name) = resource.parts();
        let (user, verb, noun, name) = (&self.name, verb(operation), noun(kind), clipped(&name));
        // The command is there to be pasted into a shell, and the name is the caller's.
        let is_plain = name.chars().all(|symbol| symbol.is_ascii_alphanumeric() || "._-/".contains(symbol));
        let argument = if is_plain && !name.is_empty() { name } else { "NAME" };
        let (what, flag) = match kind {
            ResourceKind::Cluster => ("the cluster".to_owned(), "cluster".to_owned()),
            _ => (format!("{noun} {name:?}"), format!("{} {argument}", noun.replace(' ', "-"))),
        };
        let code = match kind {
            ResourceKind::Topic => ErrorCode::TopicDenied,
            ResourceKind::Group => ErrorCode::GroupDenied,
            ResourceKind::TransactionalId => ErrorCode::TransactionalIdDenied,
            _ => ErrorCode::PermissionDenied,
        };
        let message = format!(
            "user {user} has no right to {verb} {what}; an administrator can grant it with \
             `logmill acl add {user} --allow {verb} --{flag}`"
        );
        Error::new(code, message)
    }

    fn may_read_tables(&self, job: &JobRecord) -> bool {
        let may_read = |(_, store): (_, &logmill_streams::runtime::StorePlan)| {
            self.may(Operation::Read, Resource::Table(&job.name, &store.name))
        };
        self.has_all(Operation::Read, ResourceKind::Table, &format!("{}/", job.name))
            || job.plan.stores().next().is_some() && job.plan.stores().all(may_read)
    }
}

/// What a caller may do, as of one moment. Get it again for each request.
#[derive(Clone)]
pub struct Rights {
    pub(super) metadata: Arc<Metadata>,
    /// None for the node itself, and in a cluster without users.
    pub(super) user: Option<Arc<UserRecord>>,
}

impl Rights {
    /// Whether the caller has every right.
    pub fn is_admin(&self) -> bool {
        self.restricted().is_none()
    }

    /// Whether the caller may do this.
    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.restricted().is_none_or(|user| match self.internal(resource) {
            Some(topic) => self.allows_internal(user, operation, topic),
            None => user.may(operation, resource),
        })
    }

    /// As [`allows`](Self::allows), with an error that says which right is missing.
    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Error> {
        let Some(user) = self.restricted().filter(|_| !self.allows(operation, resource)) else {
            return Ok(());
        };
        let may_know = || user.may(operation, resource) || self.allows(Operation::Describe, resource);
        let Some(topic) = self.internal(resource).filter(|_| may_know()) else {
            return Err(user.denial(operation, resource));
        };
        let needs = match (operation, topic.kind) {
            (Operation::Read, TopicKind::Changelog) => "reading it needs the right to all tables of its job",
            (Operation::Describe | Operation::Alter, TopicKind::Changelog | TopicKind::Repartition) => {
                "it goes by the rights on its job"
            }
            (Operation::Read | Operation::Describe | Operation::Alter, _) => "ask an administrator",
            _ => "only Logmill can change it",
        };
        let (user, verb) = (&user.name, verb(operation));
        let message =
            format!("user {user} has no right to {verb} the internal topic {:?}; {needs}", topic.name);
        Err(Error::new(ErrorCode::TopicDenied, message))
    }

    pub(crate) fn check_admin(&self) -> Result<(), Error> {
        let Some(user) = self.restricted() else { return Ok(()) };
        let message = format!("only an administrator can do this, and user {} is none; ask one", user.name);
        Err(Error::new(ErrorCode::PermissionDenied, message))
    }

    /// New code can write out what the old code stored, so it takes more than the right to alter the job.
    pub(crate) fn check_takeover(&self, job: &JobRecord) -> Result<(), Error> {
        let Some(user) = self.restricted().filter(|user| job.owner.as_ref() != Some(&user.name)) else {
            return Ok(());
        };
        let tables = job.plan.stores().map(|(_, store)| Resource::Table(&job.name, &store.name));
        // Records of the inputs can be left between its stages.
        let inputs = job.plan.sources.keys().filter(|_| job.plan.repartition_topics().next().is_some());
        let mut held = tables.chain(inputs.map(|topic| Resource::Topic(topic)));
        held.try_for_each(|resource| user.check(Operation::Read, resource))
    }

    fn restricted(&self) -> Option<&UserRecord> {
        self.user.as_deref().filter(|user| !user.admin)
    }

    fn internal(&self, resource: Resource<'_>) -> Option<&Topic> {
        let Resource::Topic(name) = resource else { return None };
        self.metadata.topics.get(name).map(|topic| &**topic).filter(|topic| topic.is_internal())
    }

    /// A repartition topic holds a job's input, and a coordinator's topic everybody's groups, so no right
    /// short of an administrator's reads those.
    fn allows_internal(&self, user: &UserRecord, operation: Operation, topic: &Topic) -> bool {
        let mut jobs = self.metadata.jobs.values();
        let Some(job) = jobs.find(|job| job.topics.get(&topic.name) == Some(&topic.id)) else {
            return operation == Operation::Describe && user.may(operation, Resource::Cluster);
        };
        let may_read = || topic.kind == TopicKind::Changelog && user.may_read_tables(job);
        match operation {
            Operation::Read => may_read(),
            Operation::Describe => user.may(operation, Resource::Job(&job.name)) || may_read(),
            Operation::Alter => user.may(operation, Resource::Job(&job.name)),
            _ => false,
        }
    }
}

impl fmt::Debug for Rights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Rights of {}", self.user.as_ref().map_or("anybody", |user| &user.name))
    }
}
