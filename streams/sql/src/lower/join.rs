//! Joins. The operators pair rows by key, and what else `ON` says is checked on the pairs.

use std::sync::Arc;

use logmill_streams::{JoinWindow, Stream, Table};

use super::{Events, Flow, Lowering, Readable, duration, listed};
use crate::{
    catalog::Lookup,
    codec::{binary::Row, key::Key, record::Decoder},
    error::{RowError, SqlError},
    expr::Expr,
    plan::{Join, Method, Plan, Sides, Step, types_of},
    value::{Value, Values},
};

/// Puts the rows of the two sides together.
#[derive(Clone)]
struct Pairing {
    left: usize,
    width: usize,
    sides: Sides,
    condition: Option<Expr>,
}

impl Pairing {
    fn pair(&self, left: Option<&[Value]>, right: Option<&[Value]>) -> Row {
        let mut row = Values::with_capacity(self.width);
        row.extend(left.into_iter().flatten().cloned());
        row.resize(self.left, Value::Null);
        row.extend(right.into_iter().flatten().cloned());
        row.resize(self.width, Value::Null);
        Row(row)
    }

    /// What becomes of a left row and what its key found.
    fn result(&self, left: &[Value], right: Option<&[Value]>) -> Result<Option<Row>, RowError> {
        if right.is_some() {
            let pair = self.pair(Some(left), right);
            if self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(&pair.0))? {
                return Ok(Some(pair));
            }
        }
        Ok((self.sides != Sides::Inner).then(|| self.pair(Some(left), None)))
    }
}

fn keyed(rows: &Events, key: &[Expr]) -> Events {
    let (key, types) = (key.to_vec(), types_of(key));
    rows.try_flat_map(move |_, row| Key::to_match(&key, &types, &row.0).map(|key| Some((key, row))))
}

impl Lowering<'_> {
    pub(super) fn join(&mut self, plan: &Plan, join: &Join) -> Result<Flow, SqlError> {
        let (left, right) = (&plan.inputs[0], &plan.inputs[1]);
        let pairing = Pairing {
            left: left.columns.len(),
            width: plan.columns.len(),
            sides: join.sides,
            condition: join.condition.clone(),
        };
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
                    "{:?} of {} by {:?}, {before} ms before to {after} after, {form}",
                    join.sides,
                    listed(&plan.columns),
                    types_of(right_key)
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
        }
    }

    fn table_of(&mut self, plan: &Plan) -> Result<Table<Key, Row>, SqlError> {
        let flow = self.flow(plan)?;
        self.table(flow, plan)
    }

    fn look_up(&mut self, rows: &Events, right: &Plan, pairing: Pairing) -> Result<Events, SqlError> {
        let scanned =
            if let Step::Scan { relation, picked } = &right.step { Some((relation, picked)) } else { None };
        if let Some((relation, picked)) = scanned.filter(|(relation, _)| relation.lookup == Lookup::Global) {
            let name = self.store("global", relation.name.clone());
            let table = self.job.global_table::<Option<Key>, Vec<u8>>(&relation.topic, &name);
            let decoder = Decoder::new(relation, picked);
            let joined =
                rows.left_join_global(&table, |key, _| key.clone(), |row, found| (row, found.cloned()));
            return Ok(joined.try_flat_map(move |key: Option<Key>, (row, found): (Row, Option<Vec<u8>>)| {
                let found =
                    key.as_ref().zip(found).map(|(key, value)| decoder.read_stored(key.bytes(), &value));
                pairing.result(&row.0, found.transpose()?.as_deref()).map(|row| row.map(|row| (key, row)))
            }));
        }
        let rows = rows.select_key(|key, _| key.clone().unwrap_or_else(Key::unmatched));
        let result =
            move |row: Row, found: Option<&Row>| pairing.result(&row.0, found.map(|found| &found.0[..]));
        let joined = match scanned.map(|(relation, picked)| (relation, picked, relation.lookup)) {
            Some((relation, picked, Lookup::History(history))) => {
                let versions = self
                    .changelog(relation, picked)
                    .to_versioned_table(self.rows_store("versions", right), duration(history));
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
        let by: Vec<_> = key.iter().map(|part| crate::explain::expression(part, &plan.columns)).collect();
        let name = self.store(
            "join",
            format!("{:?} {:?} of {} by {}", join.sides, join.method, listed(&plan.columns), by.join(", ")),
        );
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
