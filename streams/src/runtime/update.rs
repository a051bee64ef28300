//! Comparing two plans of one job, so that new code goes on with the old state.

use std::collections::BTreeMap;

use super::{Plan, PlanError, StageId, StagePlan, StoreId, StoreKind, StorePlan};

/// An update that can be made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Update {
    /// The new plan, in which stages and stores that go on have their old ids and topics. Internal topics
    /// of the old plan that it does not name can be deleted, once they are drained.
    #[doc(hidden)]
    pub plan: Plan,
    /// The stores that keep their contents.
    pub kept: Vec<String>,
    /// The stores that start empty.
    pub new: Vec<String>,
    /// The stores that are deleted.
    pub dropped: Vec<String>,
}

/// Why an update would lose or misplace state.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UpdateError {
    /// A store's rows could no longer be found.
    #[error("store {store:?} would change its {what}; give it a new name to start it empty")]
    StoreChanged {
        /// The store's name.
        store: String,
        /// What would change.
        what: &'static str,
    },
    /// The positions in a topic are kept by a stage that would no longer read it.
    #[error("topic {0:?} would be read by another stage; submit the new code as a new job")]
    InputMoved(String),
}

impl Plan {
    /// Fits `new`, a plan just made from the new code, to the state of this one.
    pub fn update_to(&self, mut new: Plan) -> Result<Update, UpdateError> {
        let heirs = self.match_stages(&new)?;
        let mut next_id = self.next_id;
        let mut fresh_id = || {
            next_id += 1;
            next_id - 1
        };
        let ids: Vec<_> = heirs.iter().map(|old| old.unwrap_or_else(|| StageId(fresh_id()))).collect();
        new.renumber(&ids);

        let (mut kept, mut added) = (Vec::new(), Vec::new());
        for store in new.stages.iter_mut().flat_map(|stage| &mut stage.stores) {
            let old = self.store(&store.name).map(|(_, old)| old.id);
            store.id = old.unwrap_or_else(|| StoreId(fresh_id()));
            if is_listed(store) {
                if old.is_some() { &mut kept } else { &mut added }.push(store.name.clone());
            }
        }
        for global in &mut new.globals {
            let same = self
                .globals
                .iter()
                .find(|old| old.topic == global.topic && old.store.name == global.store.name);
            global.store.id = same.map_or_else(|| StoreId(fresh_id()), |old| old.store.id);
        }
        new.next_id = next_id;
        let gone = self.stores().filter(|(_, old)| is_listed(old) && new.store(&old.name).is_none());
        let dropped = gone.map(|(_, old)| old.name.clone()).collect();
        Ok(Update { plan: new, kept, new: added, dropped })
    }

    /// Refuses code whose own plan, `fresh`, differs from this one in more than its ids.
    pub fn check_matches(&self, mut fresh: Plan) -> Result<(), PlanError> {
        self.check()?;
        if fresh.stages.len() != self.stages.len() {
            return Err(PlanError::Mismatch);
        }
        fresh.renumber(&self.stages.iter().map(|stage| stage.id).collect::<Vec<_>>());
        let stores = fresh.stages.iter_mut().flat_map(|stage| &mut stage.stores);
        stores.zip(self.stores()).for_each(|(store, (_, stored))| store.id = stored.id);
        let globals = fresh.globals.iter_mut().zip(&self.globals);
        globals.for_each(|(global, stored)| global.store.id = stored.store.id);
        fresh.next_id = self.next_id;
        if fresh == *self { Ok(()) } else { Err(PlanError::Mismatch) }
    }

    /// For each stage of `new`, the old stage whose changelog it takes over.
    fn match_stages(&self, new: &Plan) -> Result<Vec<Option<StageId>>, UpdateError> {
        let mut heirs = vec![None; new.stages.len()];
        for (index, stage) in new.stages.iter().enumerate() {
            for topic in sources(stage) {
                let readers = self.stages.iter().filter(|old| sources(old).any(|read| read == topic));
                let readers: Vec<_> = readers.collect();
                // A topic that was read several times pairs its readers in order.
                let inherits = readers
                    .iter()
                    .any(|old| old.partitions == stage.partitions && inherit(&mut heirs, index, old.id));
                if !inherits && !readers.is_empty() {
                    return Err(UpdateError::InputMoved(topic.to_owned()));
                }
            }
        }
        for (index, stage) in new.stages.iter().enumerate() {
            for store in &stage.stores {
                let Some((old_stage, old)) = self.store(&store.name) else { continue };
                let what = if old.kind != store.kind {
                    "kind"
                } else if (old.key_format, old.unhashed_suffix) != (store.key_format, store.unhashed_suffix) {
                    "key format"
                } else if (old.value_format, old.hidden_suffix) != (store.value_format, store.hidden_suffix) {
                    "value format"
                } else if old_stage.partitions != stage.partitions {
                    "partition count"
                } else if !inherit(&mut heirs, index, old_stage.id) {
                    "stage"
                } else {
                    continue;
                };
                return Err(UpdateError::StoreChanged { store: store.name.clone(), what });
            }
        }
        Ok(heirs)
    }

    /// Gives the stages these ids, and renames the topics that hold them.
    fn renumber(&mut self, ids: &[StageId]) {
        let mut renamed = BTreeMap::new();
        for (stage, &id) in self.stages.iter_mut().zip(ids) {
            let prefix = format!("{}-{}-", self.job, stage.id);
            for input in stage.inputs.iter_mut().filter(|input| input.kind.is_internal()) {
                let edge = input.topic.strip_prefix(&prefix).unwrap_or(&input.topic);
                let topic = format!("{}-{id}-{edge}", self.job);
                renamed.insert(std::mem::replace(&mut input.topic, topic.clone()), topic);
            }
            stage.id = id;
            stage.changelog = StagePlan::changelog_name(&self.job, id);
        }
        for output in self.stages.iter_mut().flat_map(|stage| &mut stage.outputs) {
            if let Some(topic) = renamed.get(&output.topic) {
                output.topic.clone_from(topic);
            }
        }
    }
}

/// Pairs a new stage with an old one, unless either is paired with another.
fn inherit(heirs: &mut [Option<StageId>], index: usize, old: StageId) -> bool {
    if heirs[index].is_none() && !heirs.contains(&Some(old)) {
        heirs[index] = Some(old);
    }
    heirs[index] == Some(old)
}

fn sources(stage: &StagePlan) -> impl Iterator<Item = &str> {
    stage.inputs.iter().filter(|input| !input.kind.is_internal()).map(|input| input.topic.as_str())
}

/// An operator's side stores are named `NAME:part`, and go with the store `NAME`.
fn is_listed(store: &StorePlan) -> bool {
    store.kind != StoreKind::Internal || !store.name.contains(':')
}
