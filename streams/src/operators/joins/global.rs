//! Tables that every task can read whole.

use std::fmt;
use std::marker::PhantomData;

use crate::engine::Fault;
use crate::runtime::{GlobalPlan, StoreKind, StorePlan};
use crate::{Data, JobBuilder, Key, Stream, Value};

/// A table of which each node keeps a whole copy, so that any stream can be joined with it by any key,
/// without a repartition.
///
/// It loads before the job starts, and then follows its topic with no regard to event time.
pub struct GlobalTable<K, V> {
    job: JobBuilder,
    index: usize,
    name: String,
    types: PhantomData<fn() -> (K, V)>,
}

impl JobBuilder {
    /// Reads a topic as a [`GlobalTable`], which can be queried under the name `store`.
    pub fn global_table<K: Key, V: Value>(&self, topic: impl Into<String>, store: &str) -> GlobalTable<K, V> {
        self.require_name(store);
        let global =
            GlobalPlan { topic: topic.into(), store: StorePlan::typed::<K, V>(store, StoreKind::Global) };
        let index = self.with_graph(|graph| {
            graph.globals.push(global);
            graph.globals.len() - 1
        });
        GlobalTable { job: self.share(), index, name: store.to_owned(), types: PhantomData }
    }
}

impl<K: Data, V: Value> Stream<K, V> {
    /// Joins each record with the row whose key `select` gives, and drops it if there is none.
    ///
    /// Records whose value is `None` are left out.
    pub fn join_global<J: Key, T: Value, R: Data>(
        &self,
        table: &GlobalTable<J, T>,
        select: impl Fn(&K, &V) -> J + Send + Sync + 'static,
        join: impl Fn(V, &T) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.look_up_global("join", table, select, move |value, row| row.map(|row| join(value, row)))
    }

    /// Like [`join_global`](Self::join_global), but a record without a row is joined with `None`.
    pub fn left_join_global<J: Key, T: Value, R: Data>(
        &self,
        table: &GlobalTable<J, T>,
        select: impl Fn(&K, &V) -> J + Send + Sync + 'static,
        join: impl Fn(V, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.look_up_global("left join", table, select, move |value, row| Some(join(value, row)))
    }

    fn look_up_global<J: Key, T: Value, R: Data>(
        &self,
        kind: &str,
        table: &GlobalTable<J, T>,
        select: impl Fn(&K, &V) -> J + Send + Sync + 'static,
        join: impl Fn(V, Option<&T>) -> Option<R> + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.job.require_same(&table.job);
        let (index, name) = (table.index, table.name.clone());
        self.apply(&format!("{kind} global table {name}"), move |cx, meta, key, value, next| {
            if value.is_none() {
                return Ok(());
            }
            let (wanted, mut scratch) = (select(&key, &value), Vec::new());
            let bytes =
                wanted.encoded(&mut scratch)?.map(|wanted| cx.host.get_global(index, wanted)).transpose()?;
            let row = bytes.flatten().map(|bytes| T::decode(Some(&bytes))).transpose();
            let row =
                row.map_err(|error| Fault::record(format_args!("its row in {name} is unreadable: {error}")))?;
            join(value, row.as_ref()).map_or(Ok(()), |result| next.push(cx, meta, key, result))
        })
    }
}

impl<K, V> fmt::Debug for GlobalTable<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("GlobalTable").field(&self.name).finish()
    }
}
