//! Dropping records that have been seen before.

use std::sync::Arc;
use std::time::Duration;

use crate::codec::{self, Reader};
use crate::dsl::millis;
use crate::engine::{Advanced, Agenda, Cx, Done, Operator, items, key_bytes};
use crate::graph::Node;
use crate::runtime::{Clock, KeyCheck, StorePlan};
use crate::{Key, Stream, Value};

impl<K: Key, V: Value> Stream<K, V> {
    /// Drops each record whose key and `id` were both seen within the last `within` of event time. Repeats
    /// do not prolong that time. A record whose key or id is `None` always passes.
    ///
    /// ```
    /// use std::time::Duration;
    /// use logmill_streams::testing::TestDriver;
    ///
    /// let driver = TestDriver::start(|job| {
    ///     let payments = job.stream::<String, i64>("payments");
    ///     payments.dedupe("seen", Duration::from_secs(60), |_account, &payment| payment).to("unique");
    /// })?;
    /// for payment in [7, 8, 7] {
    ///     driver.topic::<String, i64>("payments").send("ann", payment)?;
    /// }
    /// assert_eq!(driver.topic::<(), i64>("unique").read()?, [((), 7), ((), 8)]);
    /// # Ok::<(), logmill_streams::testing::TestError>(())
    /// ```
    pub fn dedupe<I: Key>(
        &self,
        name: &str,
        within: Duration,
        id: impl Fn(&K, &V) -> I + Send + Sync + 'static,
    ) -> Self {
        self.job.require_name(name);
        let stream = self.placed(name, KeyCheck::Warn);
        let (parent, within, id, own) = (stream.node, millis(within), Arc::new(id), name.to_owned());
        let node = Node::new(format!("dedupe within {within} ms in {name}"), &[parent], move |wiring| {
            let seen = Seen {
                store: wiring.store(&own),
                expiry: Agenda::new(wiring.side_store(&own, "expiry")),
                within,
            };
            let (seen, id, mut next) = (wiring.schedule(seen), id.clone(), wiring.next());
            let (mut stored_key, mut scratch) = (Vec::new(), Vec::new());
            wiring.listen(parent, move |cx, meta, key: K, value: V| {
                let id = id(&key, &value);
                if !key.is_none() && !id.is_none() {
                    stored_key.clear();
                    codec::put_terminated(&mut stored_key, key_bytes(&key, &mut scratch)?);
                    stored_key.extend_from_slice(key_bytes(&id, &mut scratch)?);
                    if !seen.borrow_mut().insert(cx, &stored_key, meta.stamp)? {
                        return Ok(());
                    }
                }
                next.push(cx, meta, key, value)
            });
        });
        stream.then(Node {
            stores: StorePlan::internal::<K>(name).with_sides(&["expiry"]),
            uses_clock: true,
            ..node
        })
    }
}

/// For each key and id, the stamp at which it was first seen.
struct Seen {
    store: usize,
    expiry: Agenda,
    within: i64,
}

impl Seen {
    fn first_seen(&self, cx: &mut Cx<'_>, key: &[u8]) -> Done<Option<i64>> {
        Ok(cx.host.get(self.store, key)?.map(|value| Reader(&value).signed()).transpose()?)
    }

    /// Whether it is new. That goes by stamps, and not by when the row happens to be removed.
    fn insert(&mut self, cx: &mut Cx<'_>, key: &[u8], stamp: i64) -> Done<bool> {
        if self.first_seen(cx, key)?.is_some_and(|first| stamp <= first.saturating_add(self.within)) {
            return Ok(false);
        }
        let mut value = Vec::new();
        codec::put_signed(&mut value, stamp);
        cx.host.put(self.store, key, &value)?;
        self.expiry.add(cx, stamp, key)?;
        Ok(true)
    }
}

impl Operator for Seen {
    fn advance(&mut self, cx: &mut Cx<'_>, clock: Clock, flush: bool) -> Done<Advanced> {
        let through = clock.time.saturating_sub(self.within + 1);
        while let Some((stamp, chunk)) = self.expiry.pop(cx, through)? {
            for key in items(&chunk) {
                if self.first_seen(cx, key?)? == Some(stamp) {
                    cx.host.delete(self.store, key?)?;
                }
                cx.work();
            }
        }
        Ok(Advanced::to(clock.time)
            .busy(self.expiry.is_due(cx, through)?)
            .unflushed(self.expiry.settle(cx, flush)?))
    }
}
