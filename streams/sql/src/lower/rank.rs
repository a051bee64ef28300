//! Top-N: each partition's rows are kept in order, and the first N become the rows of a table.

use logmill_streams::Aggregator;

use super::{Flow, Lowering, listed, spread};
use crate::{
    catalog::Kind,
    codec::{
        binary::Row,
        key::{Key, read_key},
    },
    error::SqlError,
    expr::Expr,
    limits::MAX_RANK,
    pipeline::Rows,
    plan::{Plan, types_of},
    ranking::{Numbering, Order, Ranked},
    types::Type,
    value::Value,
};

impl Lowering<'_> {
    pub(super) fn rank(
        &mut self,
        plan: &Plan,
        partition: &[Expr],
        order: &Order,
        limit: Option<u64>,
    ) -> Result<Flow, SqlError> {
        let limit = limit.filter(|limit| (1..=MAX_RANK).contains(limit)).ok_or_else(|| {
            plan.at.error(format!("in a job, ORDER BY needs LIMIT N, and row_number() or rank() a condition <= N, with N from 1 to {MAX_RANK}"))
        })? as usize;
        let input = &plan.inputs[0];
        let (retracts, types) = (input.kind() == Kind::Table, types_of(partition));
        let entry = Vec::from_iter(order.keys.iter().map(|key| key.expr.clone()).chain(input.all_columns()));
        let members = self.members(input, partition, &entry)?;
        let sorted: Vec<_> =
            order.keys.iter().map(|key| crate::explain::sort_key(key, &input.columns)).collect();
        let keeps_ties = order.numbering == Numbering::Rank;
        let holds = format!(
            "{limit}{} of {} by {} for each [{}], over a {}",
            if keeps_ties { " with ties" } else { "" },
            listed(&input.columns),
            sorted.join(", "),
            crate::explain::typed(partition, &input.columns),
            input.kind().word()
        );
        let name = self.store("top", holds);

        let order = order.clone();
        let (adding, other) = (order.clone(), order.clone());
        // Any row of a table may rise into the first N when others go.
        let keep = if retracts { usize::MAX } else { limit };
        let aggregator =
            Aggregator::new(Ranked::default, move |ranked: &mut Ranked, _: &Key, entry: &Row| {
                ranked.insert(&adding, &entry.0, keep);
            });
        let aggregator = match retracts {
            true => aggregator
                .subtract(move |ranked, _, entry| ranked.remove(&other, &entry.0))
                .delete_if(|ranked| ranked.entries().next().is_none()),
            false => aggregator.merge(move |ranked, more| {
                more.entries().for_each(|entry| ranked.insert(&other, entry, keep))
            }),
        };
        let ranked = members.aggregate(self.aggregate_store(name, !retracts), aggregator);
        if limit == 1 && !keeps_ties {
            return Ok(Flow::Table(
                ranked.filter_map(move |_, ranked| order.numbered(ranked.entries(), 1).next()),
            ));
        }
        let lists =
            ranked.map_values(move |ranked| -> Rows { order.numbered(ranked.entries(), limit).collect() });
        let all = [&types[..], &[Type::BigInt]].concat();
        let rows = spread(&lists, move |key, index| {
            let mut values = read_key(key.bytes(), &types)?;
            values.push(Value::Int(index as i64 + 1));
            Ok(Key::new(&values, &all))
        });
        Ok(Flow::Table(rows.to_table(self.rows_store("ranks", plan))))
    }
}
