//! `GROUP BY` and `DISTINCT`, over streams, windows and tables.

use std::sync::Arc;

use logmill_streams::{
    Aggregator, CalendarUnit, Grouped, GroupedTable, Sessions, Stored, Stream, Table, Windowed, Windows,
};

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
    pipeline::Pipeline,
    plan::{Plan, Window, types_of},
    types::Type,
    value::{Value, Values},
};

/// What goes into groups, under their keys.
pub(super) enum Members {
    Events(Stream<Key, Row>),
    Rows(GroupedTable<Key, Row>),
}

impl Members {
    pub fn aggregate<A: logmill_streams::Value>(
        self,
        store: Stored,
        aggregator: Aggregator<Key, Row, A>,
    ) -> Table<Key, A> {
        match self {
            Self::Events(events) => events.group_by_key().aggregate_with(store, aggregator),
            Self::Rows(rows) => rows.aggregate_with(store, aggregator),
        }
    }
}

fn adding(aggregation: &Aggregation) -> Aggregator<Key, Row, Group> {
    let empty = aggregation.start();
    Aggregator::new(move || empty.clone(), |group: &mut Group, _, arguments: &Row| group.add(&arguments.0, 1))
}

fn merging<V: 'static>(aggregator: Aggregator<Key, V, Group>) -> Aggregator<Key, V, Group> {
    aggregator.merge(|group, other| group.merge(&other))
}

impl Lowering<'_> {
    /// Puts the values `kept` of each row into the group of its `keys`.
    pub(super) fn members(
        &mut self,
        input: &Plan,
        keys: &[Expr],
        kept: &[Expr],
    ) -> Result<Members, SqlError> {
        // A stream's last steps run in the same operator, so that their rows are never made whole.
        let (mut pipeline, below) =
            if input.kind() == Kind::Stream { Pipeline::of(input) } else { (Pipeline::default(), input) };
        pipeline.project(&[keys, kept].concat(), input.columns.len());
        let types = types_of(keys);
        let split = move |row: Values| {
            pipeline.run_into(row, |row| {
                let (key, kept) = row.split_at_mut(types.len());
                let mut member = Values::with_capacity(kept.len());
                kept.iter_mut().for_each(|value| member.push(std::mem::take(value)));
                (Key::new(key, &types), Row(member))
            })
        };
        Ok(match self.flow(below)? {
            Flow::Stream(rows) => Members::Events(rows.try_flat_map(move |_, row| split(row.0))),
            Flow::Table(table) => Members::Rows(
                table
                    .try_filter_map(move |_, row| split(row.0.clone()).map(|mut one| one.pop()))
                    .group_by(|_, member| member.clone()),
            ),
            Flow::Windows(table, _) => Members::Rows(
                table
                    .try_filter_map(move |_, row| split(row.0.clone()).map(|mut one| one.pop()))
                    .group_by(|_, member| member.clone()),
            ),
        })
    }

    pub(super) fn aggregate(
        &mut self,
        plan: &Plan,
        keys: &[Expr],
        calls: &[AggregateCall],
        window: Option<&Window>,
    ) -> Result<Flow, SqlError> {
        let input = &plan.inputs[0];
        let retracts = input.kind() == Kind::Table;
        let (aggregation, types) = (Aggregation::new(calls, retracts), types_of(keys));
        let reports_late = window.is_some() && self.options.late_topic.is_some();
        let kept = if reports_late { input.all_columns() } else { aggregation.arguments() };
        let members = self.members(input, keys, &kept)?;
        let holds = crate::explain::describe_groups(keys, calls, window, &input.columns);
        let name = self.store("groups", format!("{holds}, over a {}", input.kind().word()));
        let (Some(window), Members::Events(events)) = (window, &members) else {
            let aggregator = match retracts {
                true => adding(&aggregation)
                    .subtract(|group, _, arguments| group.add(&arguments.0, -1))
                    .delete_if(|group| group.rows == 0),
                false => merging(adding(&aggregation)),
            };
            let groups = members.aggregate(self.aggregate_store(name, !retracts), aggregator);
            return Ok(Flow::Table(groups.try_map(move |key, group| {
                let mut row = read_key(key.bytes(), &types)?;
                aggregation.finish(group, &mut row).map(|()| Row(row))
            })));
        };
        let groups = if reports_late {
            let (readable, empty, arguments) =
                (Readable::new(input), aggregation.start(), aggregation.arguments());
            let objects = readable.pack(events);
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
            self.windowed(plan, &events.group_by_key(), window, name, adding(&aggregation))
        };
        let flatten = flattener(&types, window.bounds_in_key());
        let rows = groups.try_map(move |key, group| {
            let mut row = read_key(key.key.bytes(), &types)?;
            aggregation.finish(group, &mut row)?;
            row.extend([crate::time::timestamp(key.window.start)?, crate::time::timestamp(key.window.end)?]);
            Ok::<_, RowError>(Row(row))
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
