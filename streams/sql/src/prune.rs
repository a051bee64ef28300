//! Drops the columns that nothing uses, so that they are never decoded, carried or stored.
//!
//! It runs last: a plan's key and event time cannot be told afterwards.

use crate::{
    expr::Expr,
    plan::{Method, Plan, Step},
};

pub(crate) fn prune(plan: &mut Plan) {
    narrow(plan, vec![true; plan.columns.len()]);
}

/// Leaves a plan with at least the `wanted` columns, and says which it kept.
fn narrow(plan: &mut Plan, mut wanted: Vec<bool>) -> Vec<bool> {
    let Plan { step, inputs, columns, .. } = plan;
    let input_width = inputs.first().map_or(0, |input| input.columns.len());
    let nothing = vec![false; input_width];
    let kept = match step {
        Step::Scan { relation, picked } => {
            relation.time.filter(|_| !relation.derived).into_iter().for_each(|time| wanted[time] = true);
            retain(picked, &wanted);
            wanted
        }
        Step::Once => wanted,
        Step::Filter(condition) => narrow_for(&mut inputs[0], wanted, vec![condition]),
        Step::Limit { .. } => narrow(&mut inputs[0], wanted),
        Step::Project(exprs) => {
            retain(exprs, &wanted);
            narrow_for(&mut inputs[0], nothing, exprs.iter_mut().collect());
            wanted
        }
        Step::Unnest { array, kept, .. } => {
            retain(kept, &wanted);
            let present = narrow_for(&mut inputs[0], wanted[..input_width].to_vec(), vec![array]);
            kept.iter_mut().for_each(|index| *index = place(&present, *index));
            wanted[input_width] = true;
            wanted
        }
        Step::Stamp | Step::Changes => {
            [narrow(&mut inputs[0], wanted[..input_width].to_vec()), vec![true]].concat()
        }
        Step::Rank { partition, order, .. } => {
            let exprs = partition.iter_mut().chain(order.keys.iter_mut().map(|key| &mut key.expr)).collect();
            [narrow_for(&mut inputs[0], wanted[..input_width].to_vec(), exprs), vec![true]].concat()
        }
        Step::Aggregate { keys, calls, .. } => {
            let exprs = keys.iter_mut().chain(calls.iter_mut().filter_map(|call| call.argument.as_mut()));
            narrow_for(&mut inputs[0], nothing, exprs.collect());
            vec![true; wanted.len()]
        }
        Step::Union => {
            // Each input is a projection, and so keeps exactly what is asked for.
            inputs.iter_mut().for_each(|input| drop(narrow(input, wanted.clone())));
            wanted
        }
        Step::Join(join) => {
            join.condition.iter().for_each(|condition| condition.mark_columns(&mut wanted));
            let right_key = match &mut join.method {
                Method::Streams { right_key, .. } | Method::InMemory { right_key } => {
                    right_key.iter_mut().collect()
                }
                _ => Vec::new(),
            };
            let right = narrow_for(&mut inputs[1], wanted.split_off(input_width), right_key);
            let kept =
                [narrow_for(&mut inputs[0], wanted, join.left_key.iter_mut().collect()), right].concat();
            join.condition.iter_mut().for_each(|condition| condition.renumber(|index| place(&kept, index)));
            kept
        }
    };
    retain(columns, &kept);
    kept
}

/// Narrows an input to the `wanted` columns and those that `exprs` read, and renumbers the latter.
fn narrow_for(input: &mut Plan, mut wanted: Vec<bool>, exprs: Vec<&mut Expr>) -> Vec<bool> {
    exprs.iter().for_each(|expr| expr.mark_columns(&mut wanted));
    let kept = narrow(input, wanted);
    exprs.into_iter().for_each(|expr| expr.renumber(|index| place(&kept, index)));
    kept
}

fn place(kept: &[bool], index: usize) -> usize {
    kept[..index].iter().filter(|&&kept| kept).count()
}

fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}
