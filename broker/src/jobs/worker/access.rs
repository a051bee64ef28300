//! The store as a task sees it: its own writes over the committed rows, and the node's global tables.

use bytes::Bytes;
use logmill_streams::runtime::{self, StoreError, StoreId, Visit};

use super::{Surroundings, TaskSpec};
use crate::jobs::store::{DiskError, KeyRange, Overlay, Store};

/// A row is never split, and its changelog entry must fit in a message between nodes.
const MAX_VALUE_BYTES: usize = 32 << 20;

pub struct Access<'a> {
    pub overlay: &'a mut Overlay,
    pub committed: &'a mut Store,
    pub spec: &'a TaskSpec,
    pub node: &'a dyn Surroundings,
    /// Set if the committed store has failed.
    pub failure: Option<DiskError>,
    /// Set if the task has written what no node could take.
    pub refusal: Option<String>,
}

fn fail(failure: &mut Option<DiskError>, error: DiskError) -> StoreError {
    StoreError::new(failure.insert(error))
}

impl runtime::Store for Access<'_> {
    fn get(&mut self, store: StoreId, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        if let Some(&(_, topic, _)) = self.spec.globals.iter().find(|(id, ..)| *id == store) {
            let table =
                self.node.global(topic).ok_or_else(|| StoreError::new("a global table is not loaded"))?;
            return table.get(key).map_err(StoreError::new);
        }
        let value =
            self.overlay.get(self.committed, store, key).map_err(|error| fail(&mut self.failure, error))?;
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn range(
        &mut self,
        store: StoreId,
        from: &[u8],
        to: Option<&[u8]>,
        visit: Visit<'_>,
    ) -> Result<(), StoreError> {
        for row in self.overlay.range(self.committed, store, KeyRange { from, before: to, reverse: false }) {
            let (key, value) = row.map_err(|error| fail(&mut self.failure, error))?;
            if visit(&key, &value).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn put(&mut self, store: StoreId, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        if value.len() > MAX_VALUE_BYTES {
            let plan = self.spec.stage().stores.iter().find(|plan| plan.id == store);
            return Err(StoreError::new(self.refusal.insert(format!(
                "a value of {} bytes in store {:?} is over the limit of {MAX_VALUE_BYTES}; spread it over several \
                 keys, and run `logmill job update`",
                value.len(),
                plan.map_or("", |plan| &plan.name)
            ))));
        }
        self.overlay.set(store, key, Some(value));
        Ok(())
    }

    fn delete(&mut self, store: StoreId, key: &[u8]) -> Result<(), StoreError> {
        self.overlay.delete(self.committed, store, key);
        Ok(())
    }
}
