//! `GROUP BY` and `DISTINCT`, over streams, windows and tables.

use std::sync::Arc;

use logmill_streams::{Aggregator, CalendarUnit, Grouped, Sessions, Stream, Table, Windowed, Windows};

use super::{Flow, Lowering, Readable, duration};
use crate::{
    aggregate::{AggregateCall, Aggregation, Group},
    catalog::Kind,
    codec::{
        binary::Row,
        key::{Key, read_key},
    },
    error::{RowError, SqlError},
    expr::{Expr, eval_all},
    plan::{Plan, Window, types_of},
    types::Type,
    value::{Value, Values},
};

/// Splits a row into its group's key and what goes into the group.
pub(super) type Split = Arc<dyn Fn(&[Value]) -> Result<(Key, Row), RowError> + Send + Sync>;

pub(super) fn split_by(
    keys: &[Expr],
    rest: impl Fn(&[Value]) -> Result<Values, RowError> + Send + Sync + 'static,
) -> Split {
    let (keys, types) = (keys.to_vec(), types_of(keys));
    let column = if let [key] = &keys[..] { key.as_column() } else { None };
    Arc::new(move |row| {
        let key = match column {
            Some(index) => Key::new(&row[index..=index], &types),
            None => Key::new(&eval_all(&keys, row)?, &types),
        };
        Ok((key, Row(rest(row)?)))
    })
}

pub(super) fn group_events(rows: &super::Events, split: Split) -> Stream<Key, Row> {
    rows.try_flat_map(move |_, row| split(&row.0).map(Some))
}

/// Aggregates the rows of a table, and so of a flow that is no stream.
pub(super) fn group_rows<A: logmill_streams::Value>(
    flow: &Flow,
    split: Split,
    store: logmill_streams::Stored,
    aggregator: Aggregator<Key, Row, A>,
) -> Table<Key, A> {
    let groups = match flow {
        Flow::Table(table) => {
            table.try_filter_map(move |_, row| split(&row.0).map(Some)).group_by(|_, both| both.clone())
        }
        Flow::Windows(table, _) => {
            table.try_filter_map(move |_, row| split(&row.0).map(Some)).group_by(|_, both| both.clone())
        }
        Flow::Stream(rows) => {
            return group_events(rows, split).group_by_key().aggregate_with(store, aggregator);
        }
    };
    groups.aggregate_with(store, aggregator)
}

fn adding(aggregation: &Aggregation) -> Aggregator<Key, Row, Group> {
    let empty = aggregation.start();
    Aggregator::new(move || empty.clone(), |group: &mut Group, _, arguments: &Row| group.add(&arguments.0, 1))
}

fn merging<V: 'static>(aggregator: Aggregator<Key, V, Group>) -> Aggregator<Key, V, Group> {
    aggregator.merge(|group, other| group.merge(&other))
}

impl Lowering<'_> {
    pub(super) fn aggregate(
        &mut self,
        plan: &Plan,
        keys: &[Expr],
        calls: &[AggregateCall],
        window: Option<&Window>,
    ) -> Result<Flow, SqlError> {
        let retracts = plan.inputs[0].kind() == Kind::Table;
        let (aggregation, types) = (Aggregation::new(calls, retracts), types_of(keys));
        let flow = self.flow(&plan.inputs[0])?;
        let holds = crate::explain::describe_groups(&types, calls, window);
        let name = self.store("groups", format!("{holds}, over a {}", plan.inputs[0].kind().word()));
        let arguments = aggregation.arguments();
        let split = split_by(keys, move |row| eval_all(&arguments, row));
        let (Some(window), Flow::Stream(rows)) = (window, &flow) else {
            let aggregator = match retracts {
                true => adding(&aggregation)
                    .subtract(|group, _, arguments| group.add(&arguments.0, -1))
                    .delete_if(|group| group.rows == 0),
                false => merging(adding(&aggregation)),
            };
            let groups = group_rows(&flow, split, self.aggregate_store(name, !retracts), aggregator);
            return Ok(Flow::Table(groups.try_filter_map(move |key, group| {
                let mut row = read_key(key.bytes(), &types)?;
                aggregation.finish(group, &mut row).map(|()| Some(Row(row)))
            })));
        };
        let groups = if self.options.late_topic.is_some() {
            let (readable, empty, arguments) =
                (Readable::new(&plan.inputs[0]), aggregation.start(), aggregation.arguments());
            let objects = readable.pack(&group_events(rows, split_by(keys, |row| Ok(row.into()))));
            let add = move |group: &mut Group, _: &Key, object: &_| {
                eval_all(&arguments, &readable.unpack(object)?).map(|arguments| group.add(&arguments, 1))
            };
            self.windowed(
                plan,
                &objects.group_by_key(),
                window,
                name,
                Aggregator::try_new(move || empty.clone(), add),
            )
        } else {
            self.windowed(plan, &group_events(rows, split).group_by_key(), window, name, adding(&aggregation))
        };
        let flatten = flattener(&types, window.bounds_in_key());
        let rows = groups.try_filter_map(move |key, group| {
            let mut row = read_key(key.key.bytes(), &types)?;
            aggregation.finish(group, &mut row)?;
            row.extend([crate::time::timestamp(key.window.start)?, crate::time::timestamp(key.window.end)?]);
            Ok::<_, RowError>(Some(Row(row)))
        });
        Ok(Flow::Windows(rows, flatten))
    }

    fn windowed<V: logmill_streams::Value>(
        &self,
        plan: &Plan,
        grouped: &Grouped<Key, V>,
        window: &Window,
        name: String,
        aggregator: Aggregator<Key, V, Group>,
    ) -> Table<Windowed<Key>, Group> {
        let (store, grace, aggregator) =
            (self.aggregate_store(name, false), self.grace(plan), merging(aggregator));
        let windows = match window {
            Window::Hop { size, advance } if size == advance => Windows::tumbling(duration(*size)),
            Window::Hop { size, advance } => Windows::hopping(duration(*size), duration(*advance)),
            Window::Slide { size } => Windows::sliding(duration(*size)),
            Window::Calendar { unit, zone } => {
                let unit = match *unit {
                    "day" => CalendarUnit::Day,
                    "week" => CalendarUnit::Week,
                    "month" => CalendarUnit::Month,
                    _ => CalendarUnit::Year,
                };
                Windows::calendar(unit, zone)
            }
            Window::Session { gap } => {
                let sessions = grouped.windowed_by(Sessions::with_gap(duration(*gap)), grace);
                return if self.options.emit_final { sessions.final_results() } else { sessions }
                    .aggregate_with(store, aggregator);
            }
        };
        let windows = grouped.windowed_by(windows, grace);
        if self.options.emit_final { windows.final_results() } else { windows }
            .aggregate_with(store, aggregator)
    }
}

/// A window's key is its group's values, and then the first `bounds` of its start and end.
fn flattener(types: &[Type], bounds: usize) -> super::Flatten {
    let (own, all) = (types.len(), [types, &[Type::Timestamp, Type::Timestamp][..bounds]].concat());
    Arc::new(move |Windowed { key, window }| {
        let mut values = read_key(key.bytes(), &all[..own])?;
        values.extend([window.start, window.end].into_iter().take(bounds).map(Value::Timestamp));
        Ok(Key::new(&values, &all))
    })
}
