//! Joins. The operators pair rows by key, and what else `ON` says is checked on the pairs.

use std::sync::Arc;

use logmill_streams::{JoinWindow, Stream, Table};

use super::{Events, Flow, Lowering, Readable, duration, listed};
use crate::{
    catalog::Lookup,
    codec::{binary::Row, key::Key, record::Decoder},
    error::{RowError, SqlError},
    explain::{expression, typed},
    expr::Expr,
    pairing::Pairing,
    pipeline::Pipeline,
    plan::{Join, Method, Plan, Sides, Step, types_of},
    value::{Value, Values},
};

fn keyed(rows: &Events, key: &[Expr]) -> Events {
    let (key, types) = (key.to_vec(), types_of(key));
    rows.try_flat_map(move |_, row| Key::to_match(&key, &types, &row.0).map(|key| Some((key, row))))
}

impl Lowering<'_> {
    pub(super) fn join(&mut self, plan: &Plan, join: &Join) -> Result<Flow, SqlError> {
        let (left, right) = (&plan.inputs[0], &plan.inputs[1]);
        let pairing = Pairing::new(plan, join);
        match &join.method {
            Method::Lookup => {
                let rows = keyed(&self.stream(left)?, &join.left_key);
                self.look_up(&rows, right, pairing).map(Flow::Stream)
            }
            Method::Streams { right_key, before, after } => {
                let rows =
                    [keyed(&self.stream(left)?, &join.left_key), keyed(&self.stream(right)?, right_key)];
                let window = JoinWindow::offsets(-before..=*after).grace(self.grace(plan));
                let form = if self.options.late_topic.is_some() { "as JSON" } else { "as rows" };
                let holds = format!(
                    "{:?} of {} by [{}] and [{}], {before} ms before to {after} after, {form}",
                    join.sides,
                    listed(&plan.columns),
                    typed(&join.left_key, &left.columns),
                    typed(right_key, &right.columns)
                );
                let name = self.store("join", holds);
                Ok(Flow::Stream(if self.options.late_topic.is_some() {
                    let forms = [Readable::new(left), Readable::new(right)];
                    let objects = [forms[0].pack(&rows[0]), forms[1].pack(&rows[1])];
                    join_streams(&name, &objects, window, pairing, move |side, object| {
                        forms[side].unpack(object)
                    })
                } else {
                    join_streams(&name, &rows, window, pairing, |_, row| Ok(row.0.clone()))
                }))
            }
            Method::PrimaryKey | Method::ForeignKey => self.join_tables(plan, join, pairing).map(Flow::Table),
            Method::InMemory { .. } => Err(plan.at.error("this join was planned for a query")),
        }
    }

    fn table_of(&mut self, plan: &Plan) -> Result<Table<Key, Row>, SqlError> {
        let flow = self.flow(plan)?;
        self.table(flow, plan)
    }

    fn look_up(&mut self, rows: &Events, right: &Plan, pairing: Pairing) -> Result<Events, SqlError> {
        let (pipeline, below) = Pipeline::of(right);
        let scanned =
            if let Step::Scan { relation, picked } = &below.step { Some((relation, picked)) } else { None };
        if let Some((relation, picked)) = scanned.filter(|(relation, _)| relation.lookup == Lookup::Global) {
            let name = self.store("global", relation.name.clone());
            let table = self.job.global_table::<Option<Key>, Vec<u8>>(&relation.topic, &name);
            let decoder = Decoder::new(relation, picked);
            let joined =
                rows.left_join_global(&table, |key, _| key.clone(), |row, found| (row, found.cloned()));
            return Ok(joined.try_flat_map(move |key: Option<Key>, (row, found): (Row, Option<Vec<u8>>)| {
                let found = match key.as_ref().zip(found) {
                    Some((key, value)) => pipeline.run(decoder.read_stored(key.bytes(), &value)?)?.pop(),
                    None => None,
                };
                let result = pairing.result(&row.0, found.as_ref().map(|found| &found.0[..]));
                result.map(|row| row.map(|row| (key, row)))
            }));
        }
        let rows = rows.select_key(|key, _| key.clone().unwrap_or_else(Key::unmatched));
        let result =
            move |row: Row, found: Option<&Row>| pairing.result(&row.0, found.map(|found| &found.0[..]));
        let joined = match scanned.map(|(relation, picked)| (relation, picked, relation.lookup)) {
            Some((relation, picked, Lookup::History(history))) => {
                let holds = format!("{} of {}", listed(&right.columns), relation.name);
                let versions = self
                    .changelog(relation, picked)
                    .try_map_values(move |row| row.map_or(Ok(None), |row| pipeline.run_once(&row)))
                    .to_versioned_table(self.store("versions", holds), duration(history));
                rows.left_join_as_of(&versions, result)
            }
            _ => rows.left_join_table(&self.table_of(right)?, result),
        };
        Ok(joined
            .select_key(|key, _| Some(key.clone()).filter(|key| *key != Key::unmatched()))
            .try_flat_map_values(|result| result))
    }

    fn join_tables(
        &mut self,
        plan: &Plan,
        join: &Join,
        pairing: Pairing,
    ) -> Result<Table<Key, Row>, SqlError> {
        let (left, right) = (self.table_of(&plan.inputs[0])?, self.table_of(&plan.inputs[1])?);
        let (key, types) = (join.left_key.clone(), types_of(&join.left_key));
        let rest = join.condition.as_ref().map(|rest| format!(" if {}", expression(rest, &plan.columns)));
        let (columns, by) = (listed(&plan.columns), typed(&key, &plan.columns));
        let holds =
            format!("{:?} {:?} of {columns} by [{by}]{}", join.sides, join.method, rest.unwrap_or_default());
        let name = self.store("join", holds);
        let to_match = Arc::new(move |row: &[Value]| Key::to_match(&key, &types, row));
        if join.sides == Sides::Full {
            return Ok(left.outer_join(name, &right, move |left, right| {
                pairing.pair(left.map(|row| &row.0[..]), right.map(|row| &row.0[..]))
            }));
        }
        // The stored pair is the left row, and then the right one if there is one, after a mark.
        let store = |left: &Row, right: Option<&Row>| {
            let right =
                right.into_iter().flat_map(|right| [Value::Null].into_iter().chain(right.0.iter().cloned()));
            Row(left.0.iter().cloned().chain(right).collect())
        };
        let (check, find) = (Arc::clone(&to_match), Arc::clone(&to_match));
        let checked = || left.try_filter_map(move |_, row| check(&row.0).map(|_| Some(row.clone())));
        let foreign = move |_: &Key, row: &Row| find(&row.0).ok().flatten();
        let pairs = match (&join.method, join.sides) {
            (Method::PrimaryKey, Sides::Inner) => {
                left.join(name, &right, move |left, right| store(left, Some(right)))
            }
            (Method::PrimaryKey, _) => left.left_join(name, &right, store),
            (_, Sides::Inner) => {
                checked().join_foreign(name, &right, foreign, move |left, right| store(left, Some(right)))
            }
            _ => checked().left_join_foreign(name, &right, foreign, store),
        };
        Ok(pairs.try_filter_map(move |_, pair| {
            let (left, rest) = pair.0.split_at(pairing.left);
            // Two groups whose keys are null have one key, and yet do not match.
            let known = to_match(left)?.is_some();
            pairing.result(left, rest.get(1..).filter(|_| known))
        }))
    }
}

fn join_streams<V: logmill_streams::Value>(
    name: &str,
    [left, right]: &[Stream<Option<Key>, V>; 2],
    window: JoinWindow,
    pairing: Pairing,
    unpack: impl Fn(usize, &V) -> Result<Values, RowError> + Send + Sync + 'static,
) -> Events {
    let sides = pairing.sides;
    let result = move |left: Option<&V>, right: Option<&V>| {
        let right = right.map(|right| unpack(1, right)).transpose()?;
        match left {
            Some(left) => pairing.result(&unpack(0, left)?, right.as_deref()),
            None => Ok(Some(pairing.pair(None, right.as_deref()))),
        }
    };
    let joined = match sides {
        Sides::Inner => left.join(name, right, window, move |left, right| result(Some(left), Some(right))),
        Sides::Left => left.left_join(name, right, window, move |left, right| result(Some(left), right)),
        Sides::Full => left.outer_join(name, right, window, result),
    };
    joined.try_flat_map_values(|result| result)
}
