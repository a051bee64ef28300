//! One task in the driver, with what outlives its crashes.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::log::Topics;
use crate::runtime::{
    MemoryStore, Output, Plan, Run, Sender, StagePlan, Store, StoreError, StoreId, Task, TaskError, Visit,
};

pub(super) struct Worker {
    pub sender: Sender,
    pub plan: Arc<Plan>,
    /// The running task, and for each input the next entry to feed it, once it has been fed.
    pub running: Option<(Task, Vec<Option<usize>>)>,
    pub store: MemoryStore,
    pub progress: Option<Bytes>,
    /// Outputs that are committed and not yet delivered.
    outbox: VecDeque<Output>,
}

impl Worker {
    pub fn new(sender: Sender, plan: Arc<Plan>) -> Self {
        Self {
            sender,
            plan,
            running: None,
            store: MemoryStore::default(),
            progress: None,
            outbox: VecDeque::new(),
        }
    }

    pub fn stage(&self) -> &StagePlan {
        self.plan.stage(self.sender.stage).expect("a worker is made from its plan")
    }

    pub fn crash(&mut self) {
        self.running = None;
        self.store.roll_back();
    }

    /// Whether it has something to do at this time.
    pub fn has_work(&self, topics: &Topics, now: i64) -> bool {
        let Some((task, cursors)) = &self.running else { return true };
        let unfed = self.stage().inputs.iter().zip(cursors).enumerate().any(|(index, (input, cursor))| {
            let log = &topics[&input.topic].partitions[self.sender.partition as usize];
            task.wants(index).is_some() && cursor.is_none_or(|cursor| log.has_more(cursor))
        });
        unfed
            || task.has_changes()
            || task.deadline().is_some_and(|time| time <= now)
            || !self.outbox.is_empty()
    }

    /// Feeds each input up to `limit()` entries, and does one step.
    pub fn step(
        &mut self,
        topics: &Topics,
        now: i64,
        mut limit: impl FnMut() -> usize,
    ) -> Result<Run, TaskError> {
        let Some((task, cursors)) = &mut self.running else { return Ok(Run::Waiting) };
        let stage = self.plan.stage(self.sender.stage).expect("a worker is made from its plan");
        for (index, (input, cursor)) in stage.inputs.iter().zip(cursors).enumerate() {
            let log = &topics[&input.topic].partitions[self.sender.partition as usize];
            if let Some(offset) = task.wants(index) {
                task.feed(index, log.read(cursor.get_or_insert_with(|| log.seek(offset)), limit()));
            }
        }
        task.run(now, &mut Stores { own: &mut self.store, plan: &self.plan, topics })
    }

    /// Commits, if there is anything to commit or the task has asked for it.
    pub fn commit(&mut self, topics: &Topics, now: i64, run: Run) -> Result<(), TaskError> {
        if let Some((task, _)) =
            self.running.as_mut().filter(|(task, _)| task.has_changes() || run == Run::CommitDue)
        {
            let commit = task.commit(now, &mut Stores { own: &mut self.store, plan: &self.plan, topics })?;
            self.store.commit();
            self.progress = Some(commit.progress);
            self.outbox.extend(commit.outputs);
        }
        Ok(())
    }

    pub fn deliver(&mut self, topics: &mut Topics, limit: usize) {
        for output in self.outbox.drain(..limit.min(self.outbox.len())) {
            let topic = topics.get_mut(&*output.topic).expect("a job's topics are created with it");
            topic.append(output.partition, Some(self.sender), output.note, output.batch);
        }
    }
}

/// A task's own stores, and the global tables.
struct Stores<'a> {
    own: &'a mut MemoryStore,
    plan: &'a Plan,
    topics: &'a Topics,
}

impl Store for Stores<'_> {
    fn get(&mut self, store: StoreId, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        match self.plan.globals.iter().find(|global| global.store.id == store) {
            Some(global) => Ok(self.topics[&global.topic].latest.get(key).cloned()),
            None => self.own.get(store, key),
        }
    }

    fn range(
        &mut self,
        store: StoreId,
        from: &[u8],
        to: Option<&[u8]>,
        visit: Visit<'_>,
    ) -> Result<(), StoreError> {
        self.own.range(store, from, to, visit)
    }

    fn put(&mut self, store: StoreId, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        self.own.put(store, key, value)
    }

    fn delete(&mut self, store: StoreId, key: &[u8]) -> Result<(), StoreError> {
        self.own.delete(store, key)
    }
}
