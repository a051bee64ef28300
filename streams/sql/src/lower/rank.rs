//! Top-N: each partition's rows are kept in order, and the first N become the rows of a table.

use logmill_streams::Aggregator;

use super::{
    Flow, Lowering,
    aggregate::{group_rows, split_by},
    listed, spread,
};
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
    ranking::{Order, Ranked, SortKey},
    types::Type,
    value::Value,
};

impl Lowering<'_> {
    pub(super) fn rank(
        &mut self,
        plan: &Plan,
        partition: &[Expr],
        order: &[SortKey],
        limit: Option<u64>,
    ) -> Result<Flow, SqlError> {
        let limit = limit.filter(|limit| (1..=MAX_RANK).contains(limit)).ok_or_else(|| {
            plan.at.error(format!("in a job, ORDER BY needs LIMIT N, and row_number() a condition <= N, with N from 1 to {MAX_RANK}"))
        })? as usize;
        let input = &plan.inputs[0];
        let (flow, retracts, types) = (self.flow(input)?, input.kind() == Kind::Table, types_of(partition));
        let sorted: Vec<_> = order.iter().map(|key| crate::explain::sort_key(key, &input.columns)).collect();
        let holds = format!(
            "{limit} of {} by {} for each {types:?}, over a {}",
            listed(&input.columns),
            sorted.join(", "),
            input.kind().word()
        );
        let name = self.store("top", holds);

        let order = Order(order.to_vec());
        let [entering, adding, other] = [order.clone(), order.clone(), order.clone()];
        // Any row of a table may rise into the first N when others go.
        let keep = if retracts { usize::MAX } else { limit };
        let aggregator =
            Aggregator::new(Ranked::default, move |ranked: &mut Ranked, _: &Key, entry: &Row| {
                ranked.insert(&adding, entry.0.clone(), keep);
            });
        let aggregator = match retracts {
            true => aggregator
                .subtract(move |ranked, _, entry| ranked.remove(&other, &entry.0))
                .delete_if(|ranked| ranked.0.is_empty()),
            false => aggregator.merge(move |ranked, more| {
                more.0.into_iter().for_each(|entry| ranked.insert(&other, entry, keep))
            }),
        };
        let split = split_by(partition, move |row| entering.entry(row));
        let ranked = group_rows(&flow, split, self.aggregate_store(name, !retracts), aggregator);
        if limit == 1 {
            return Ok(Flow::Table(
                ranked.filter_map(move |_, ranked| Some(order.numbered(0, ranked.0.first()?))),
            ));
        }
        let lists = ranked.map_values(move |ranked| -> Rows {
            ranked
                .0
                .iter()
                .take(limit)
                .enumerate()
                .map(|(index, entry)| order.numbered(index, entry))
                .collect()
        });
        let all = [&types[..], &[Type::BigInt]].concat();
        let rows = spread(&lists, move |key, index| {
            let mut values = read_key(key.bytes(), &types)?;
            values.push(Value::Int(index as i64 + 1));
            Ok(Key::new(&values, &all))
        });
        Ok(Flow::Table(rows.to_table(self.rows_store("ranks", plan))))
    }
}
