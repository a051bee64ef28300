//! Tables, and their operators that keep no state.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::millis;
use crate::engine::{Cx, Done, Fault, Wiring, catch};
use crate::graph::{Need, Node};
use crate::{BoxError, Data, JobBuilder, Stream};

/// The latest value of each key, changing over time.
///
/// A table made by [`filter`](Self::filter) or [`map_values`](Self::map_values) has no store. Its function runs
/// on old and new values and at each lookup, so it should give the same answer each time.
pub struct Table<K, V> {
    pub(crate) changes: Stream<K, Change<V>>,
    /// `None` for final results, which are gone once they are sent.
    pub(crate) view: Option<View<K, V>>,
}

/// A change to one row of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change<V> {
    /// The value before it, if there was a row.
    pub old: Option<V>,
    /// The value after it. `None` deletes the row.
    pub new: Option<V>,
}

/// Shows a key's value and timestamp to a function, if there is a row.
pub(crate) type Lookup<K, V> = Rc<dyn Fn(&mut Cx<'_>, &K, &mut dyn FnMut(&V, i64)) -> Done>;

/// Makes a table's [`Lookup`] for one task.
pub(crate) type View<K, V> = Arc<dyn Fn(&mut Wiring<'_>, Seen) -> Lookup<K, V> + Send + Sync>;

/// Which value a lookup finds while a row's change waits for the commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    Latest,
    /// For a join of tables. A value that comes and goes within a commit is never sent, so nothing would correct
    /// a result made from it.
    Sent,
}

/// The name of a table's store, and how it is kept. A name alone will do wherever a `Stored` is wanted.
///
/// The name is how queries find the table, and how an update of the job finds its state.
#[derive(Clone, Debug)]
pub struct Stored {
    pub(crate) name: String,
    pub(crate) ttl: Option<i64>,
    pub(crate) in_memory: bool,
    pub(crate) every_update: bool,
}

impl Stored {
    /// A store on disk, whose rows stay until they are deleted.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ttl: None, in_memory: false, every_update: false }
    }

    /// Deletes a row once it has not been written for this long, by the wall clock. What follows the table
    /// sees the deletion.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(millis(ttl));
        self
    }

    /// Keeps the rows in memory and not on disk. They are still in the job's changelog, and so survive crashes.
    #[must_use]
    pub fn in_memory(mut self) -> Self {
        self.in_memory = true;
        self
    }

    /// Makes an aggregate send on every update, and not only the latest value of each key in each commit.
    #[must_use]
    pub fn every_update(mut self) -> Self {
        self.every_update = true;
        self
    }
}

impl From<&str> for Stored {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

impl From<String> for Stored {
    fn from(name: String) -> Self {
        Self::named(name)
    }
}

impl<K: Data, V: Data> Table<K, V> {
    /// The rows for which `keep` is true. A row that stops passing is deleted; one that never passed is not.
    pub fn filter(&self, keep: impl Fn(&K, &V) -> bool + Send + Sync + 'static) -> Self {
        self.derive("filter", Need::Yes, move |key, value| Ok(keep(key, value).then(|| value.clone())))
    }

    /// The same keys with other values.
    pub fn map_values<W: Data>(&self, map: impl Fn(&V) -> W + Send + Sync + 'static) -> Table<K, W> {
        self.derive("map values", Need::PassedOn, move |_, value| Ok(Some(map(value))))
    }

    /// Like [`map_values`](Self::map_values), with the key at hand. On an error the job's error policy applies,
    /// and the row is deleted. Unlike a filter, it has no need of old values, which cost time to keep.
    pub fn try_map<W: Data, E: Into<BoxError>>(
        &self,
        map: impl Fn(&K, &V) -> Result<W, E> + Send + Sync + 'static,
    ) -> Table<K, W> {
        self.derive("map values", Need::PassedOn, move |key, value| {
            map(key, value).map(Some).map_err(|error| error.into().into())
        })
    }

    /// Filters and maps in one, with the key at hand.
    pub fn filter_map<W: Data>(
        &self,
        map: impl Fn(&K, &V) -> Option<W> + Send + Sync + 'static,
    ) -> Table<K, W> {
        self.try_filter_map(move |key, value| Ok::<_, BoxError>(map(key, value)))
    }

    /// Like [`filter_map`](Self::filter_map). On an error the job's error policy applies, and the row is absent.
    pub fn try_filter_map<W: Data, E: Into<BoxError>>(
        &self,
        map: impl Fn(&K, &V) -> Result<Option<W>, E> + Send + Sync + 'static,
    ) -> Table<K, W> {
        self.derive("filter and map", Need::Yes, move |key, value| {
            map(key, value).map_err(|error| error.into().into())
        })
    }

    /// Each new value, and `None` for each deletion. In a topic, `None` is a tombstone.
    pub fn to_stream(&self) -> Stream<K, Option<V>> {
        self.changes.apply("", |cx, meta, key, change, next| next.push(cx, meta, key, change.new))
    }

    /// Each new value, without the deletions.
    pub fn updates(&self) -> Stream<K, V> {
        self.changes.apply("", |cx, meta, key, change, next| {
            change.new.map_or(Ok(()), |new| next.push(cx, meta, key, new))
        })
    }

    /// Each change, with the value before it.
    pub fn changes(&self) -> Stream<K, Change<V>> {
        let node = self.changes.stateless("", |cx, meta, key, change, next| next.push(cx, meta, key, change));
        self.changes.then(Node { old_values: Need::Yes, ..node })
    }

    fn derive<W: Data>(
        &self,
        label: &str,
        old_values: Need,
        map: impl Fn(&K, &V) -> Done<Option<W>> + Send + Sync + 'static,
    ) -> Table<K, W> {
        let map = Arc::new(map);
        let (on_change, filters) = (map.clone(), old_values == Need::Yes);
        let node = self.changes.stateless(label, move |cx, meta, key, change: Change<V>, next| {
            let old = change.old.and_then(|old| quietly(|| on_change(&key, &old)));
            let mut new = None;
            if let Some(value) = &change.new {
                cx.guard(|_| on_change(&key, value).map(|mapped| new = mapped))?;
            }
            if filters && old.is_none() && new.is_none() {
                return Ok(());
            }
            next.push(cx, meta, key, Change { old, new })
        });
        let view = self.view.clone().map(|parent| -> View<K, W> {
            Arc::new(move |wiring, seen| -> Lookup<K, W> {
                let (lookup, map) = (parent(wiring, seen), map.clone());
                Rc::new(move |cx, key, show| {
                    lookup(cx, key, &mut |value, timestamp| {
                        if let Some(mapped) = quietly(|| map(key, value)) {
                            show(&mapped, timestamp);
                        }
                    })
                })
            })
        });
        Table { changes: self.changes.then(Node { old_values, ..node }), view }
    }

    /// The table's view, for a join in `job` that finds rows by their keys.
    pub(crate) fn joined_in(&self, job: &JobBuilder) -> View<K, V> {
        self.changes.must_fit(job);
        job.require(self.view.is_some(), || {
            "final results are not kept, and so cannot be looked up; call store() on them before the join"
                .into()
        });
        // After a mistake the job is never built.
        self.view.clone().unwrap_or_else(|| Arc::new(|_, _| Rc::new(|_, _, _| Ok(()))))
    }
}

/// Maps a value again. If that fails, it was reported the first time, and the row has been absent since.
fn quietly<W>(map: impl FnOnce() -> Result<Option<W>, Fault>) -> Option<W> {
    catch(map).ok().flatten()
}

impl<K, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        Self { changes: self.changes.clone(), view: self.view.clone() }
    }
}

impl<K, V> fmt::Debug for Table<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Table").finish_non_exhaustive()
    }
}
