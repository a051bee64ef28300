//! Joining a stream with a table as it stands.

use std::sync::Arc;

use crate::dsl::Seen;
use crate::engine::{Cx, Done, Next};
use crate::graph::Node;
use crate::runtime::KeyCheck;
use crate::{Data, Key, Stream, Table, Value};

impl<K: Key, V: Value> Stream<K, V> {
    /// Joins each record with the table's row for its key, and drops it if there is none.
    ///
    /// Changes to the table give no output. Records whose value is `None` are left out.
    ///
    /// ```
    /// use logmill_streams::testing::TestDriver;
    ///
    /// let driver = TestDriver::start(|job| {
    ///     let names = job.table::<String, String>("users", "names");
    ///     let clicks = job.stream::<String, String>("clicks");
    ///     clicks.join_table(&names, |page, name| format!("{name} saw {page}")).to("log");
    /// })?;
    /// driver.topic::<String, String>("users").send("u1", "Ann")?;
    /// driver.topic::<String, String>("clicks").send("u1", "home")?;
    /// driver.topic::<String, String>("clicks").send("u2", "cart")?;
    /// assert_eq!(driver.topic::<(), String>("log").read()?, [((), "Ann saw home".into())]);
    /// # Ok::<(), logmill_streams::testing::TestError>(())
    /// ```
    pub fn join_table<T: Data, R: Data>(
        &self,
        table: &Table<K, T>,
        join: impl Fn(V, &T) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.look_up("join table", table, move |value, row| row.map(|row| join(value, row)))
    }

    /// Like [`join_table`](Self::join_table), but a record without a row is joined with `None`.
    pub fn left_join_table<T: Data, R: Data>(
        &self,
        table: &Table<K, T>,
        join: impl Fn(V, Option<&T>) -> R + Send + Sync + 'static,
    ) -> Stream<K, R> {
        self.look_up("left join table", table, move |value, row| Some(join(value, row)))
    }

    fn look_up<T: Data, R: Data>(
        &self,
        label: &str,
        table: &Table<K, T>,
        join: impl Fn(V, Option<&T>) -> Option<R> + Send + Sync + 'static,
    ) -> Stream<K, R> {
        let view = table.joined_in(&self.job);
        let stream = self.placed("join", KeyCheck::Fail);
        let (parent, join) = (stream.node, Arc::new(join));
        let node = Node::new(label, &[parent], move |wiring| {
            let (lookup, join, mut next): (_, _, Next<K, R>) =
                (view(wiring, Seen::Latest), join.clone(), wiring.next());
            wiring.listen(parent, move |cx: &mut Cx<'_>, meta, key: K, value: V| -> Done {
                if value.is_none() {
                    return Ok(());
                }
                let (mut value, mut result) = (Some(value), None);
                if !key.is_none() {
                    lookup(cx, &key, &mut |row, _| {
                        result = value.take().and_then(|value| join(value, Some(row)))
                    })?;
                }
                let result = value.map_or(result, |value| join(value, None));
                result.map_or(Ok(()), |result| next.push(cx, meta, key, result))
            });
        });
        stream.then(Node { looks_into: Some(table.changes.node), ..node })
    }
}
