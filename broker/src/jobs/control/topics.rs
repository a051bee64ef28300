//! Creating a job's topics, each on the nodes of the data that it is made from.

use std::{collections::BTreeMap, sync::Arc};

use logmill_proto::v1::{Error, Operation};
use logmill_streams::runtime::{ErrorPolicy, OutputKind, StagePlan};

use super::refused;
use crate::{
    cluster::{Edit, JobRecord, NewTopic, Topic, TopicConfig, TopicKind},
    error::unavailable,
    ids::TopicId,
};

const MAX_BATCH_BYTES: usize = 16 << 20;
/// What a dead letter's headers may add to a record.
const DEAD_LETTER_BYTES: usize = 16 << 10;

/// A standby that was away for longer than tombstones are kept restores from the start.
const CHANGELOG: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "3600000"),
    ("segment.bytes", "33554432"),
    ("segment.ms", "3600000"),
];
/// Only its reader trims it, so a paused job loses nothing.
const REPARTITION: [(&str, &str); 4] = [
    ("max.message.bytes", "16777216"),
    ("retention.ms", "-1"),
    ("segment.bytes", "16777216"),
    ("segment.ms", "600000"),
];

/// Brings `job.topics` in line with its plan, and creates the topics that are missing. An internal topic is
/// taken over only if the job had it before. It fails unless the job's owner has the rights for all that.
pub(super) fn bind(edit: &mut Edit, job: &mut JobRecord) -> Result<(), Error> {
    job.check_owner(edit)?;
    let mut binder = Binder { edit, owned: std::mem::take(&mut job.topics), bound: BTreeMap::new() };
    let plan = &*job.plan;
    let mut sources = Vec::new();
    for (name, &partitions) in &plan.sources {
        let topic = binder.external(name)?;
        if topic.partition_count() != partitions {
            return Err(unavailable(format!("topic {name:?} changed meanwhile; retry")));
        }
        sources.push(topic);
    }
    for global in &plan.globals {
        binder.external(&global.topic)?;
    }
    let batch_bytes = sources.iter().map(|topic| topic.config.max_message_bytes).max().unwrap_or(0);
    let mut changelogs = Vec::new();
    for stage in &plan.stages {
        changelogs.push(binder.stage(stage, &sources)?);
    }
    for (name, partitions) in plan.output_topics() {
        let writes = |stage: &StagePlan| {
            stage.partitions == partitions
                && stage.outputs.iter().any(|output| output.topic == name && output.kind == OutputKind::Topic)
        };
        let follows = plan.stages.iter().position(writes).map(|writer| changelogs[writer]);
        binder.output(
            job,
            NewTopic { name, partitions: Some(partitions), follows, ..NewTopic::default() },
            batch_bytes,
        )?;
    }
    if job.on_error == ErrorPolicy::DeadLetter {
        let topic = NewTopic { name: plan.dead_letter_topic(), partitions: Some(1), ..NewTopic::default() };
        binder.output(job, topic, batch_bytes + DEAD_LETTER_BYTES)?;
    }
    job.topics = binder.bound;
    Ok(())
}

struct Binder<'a> {
    edit: &'a mut Edit,
    owned: BTreeMap<String, TopicId>,
    bound: BTreeMap<String, TopicId>,
}

impl Binder<'_> {
    fn external(&mut self, name: &str) -> Result<Arc<Topic>, Error> {
        let topic = self.edit.topic(name)?.clone();
        if topic.is_internal() {
            return Err(refused(format!(
                "topic {name:?} is internal, so a job cannot use it; choose another"
            )));
        }
        self.bound.insert(topic.name.clone(), topic.id);
        Ok(topic)
    }

    /// An output that is created takes batches as large as the inputs do.
    fn output(&mut self, job: &JobRecord, mut new: NewTopic, batch_bytes: usize) -> Result<(), Error> {
        let name = new.name.clone();
        if !self.edit.topics.contains_key(&name) {
            job.check_owner_may(self.edit, Operation::Create, &name)?;
            if batch_bytes > new.config.max_message_bytes {
                let limit = batch_bytes.min(MAX_BATCH_BYTES).to_string();
                new.config = TopicConfig::from_pairs(&[("max.message.bytes", &limit)]);
            }
            self.edit.create_topic(new)?;
        }
        self.external(&name).map(drop)
    }

    /// Binds a stage's repartition topics and its changelog, and gives the changelog.
    fn stage(&mut self, stage: &StagePlan, sources: &[Arc<Topic>]) -> Result<TopicId, Error> {
        let read =
            sources.iter().filter(|source| stage.inputs.iter().any(|input| input.topic == source.name));
        let fitting = sources.iter().filter(|source| source.partition_count() >= stage.partitions);
        let kept =
            self.owned.get(&stage.changelog).filter(|id| self.edit.topic_by_id(**id).is_some()).copied();
        let mut beside = kept.or_else(|| read.chain(fitting).next().map(|source| source.id));
        let new = |name: &str, kind, config, follows| NewTopic {
            name: name.to_owned(),
            kind,
            partitions: Some(stage.partitions),
            config: TopicConfig::from_pairs(config),
            follows,
            ..NewTopic::default()
        };
        for input in stage.inputs.iter().filter(|input| input.kind.is_internal()) {
            let id = self.internal(new(&input.topic, TopicKind::Repartition, &REPARTITION, beside))?;
            beside.get_or_insert(id);
        }
        self.internal(new(&stage.changelog, TopicKind::Changelog, &CHANGELOG, beside))
    }

    fn internal(&mut self, new: NewTopic) -> Result<TopicId, Error> {
        let name = new.name.clone();
        let own = self.bound.get(&name).or(self.owned.get(&name));
        let id = match self.edit.topics.get(&name) {
            Some(topic) if own == Some(&topic.id) && topic.kind == new.kind => topic.id,
            Some(_) => {
                return Err(refused(format!(
                    "the job needs the topic name {name:?}, which is taken; choose another job name"
                )));
            }
            None => self.edit.create_topic(new)?.id,
        };
        self.bound.insert(name, id);
        Ok(id)
    }
}
