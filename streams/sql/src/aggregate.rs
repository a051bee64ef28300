//! The state of a group. Rows can be added, taken out again, and merged in any order with the same result.

use std::collections::{BTreeMap, btree_map::Entry};

use logmill_record::{Encoded, Serde, SerdeError};
use rust_decimal::Decimal;

use crate::{
    cast,
    codec::binary::{self, Reader, put_number, put_value},
    error::RowError,
    exact_sum::ExactSum,
    expr::Expr,
    types::Type,
    value::{Value, Values},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aggregate {
    Count,
    Sum,
    Average,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AggregateCall {
    pub function: Aggregate,
    /// `None` in `count(*)`.
    pub argument: Option<Expr>,
    pub distinct: bool,
    pub ty: Type,
}

/// The calls of one `GROUP BY`, and how their state is kept.
#[derive(Clone, Debug)]
pub(crate) struct Aggregation {
    calls: Vec<AggregateCall>,
    /// Whether rows can be taken out, so that `min` and `max` must remember every value.
    retracts: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Group {
    pub rows: i64,
    /// One for each call that has an argument.
    slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq)]
enum Slot {
    /// How many values, and the sum of their digits. It cannot overflow for 10^10 rows of the largest decimal.
    Exact(i64, i128),
    Real(i64, ExactSum),
    Least(Value),
    Greatest(Value),
    /// How often each value occurs.
    Bag(BTreeMap<Value, i64>),
}

impl AggregateCall {
    fn argument_type(&self) -> &Type {
        self.argument.as_ref().map_or(&Type::Null, |argument| &argument.ty)
    }

    fn totals(&self) -> Slot {
        let adds_doubles = self.function != Aggregate::Count && *self.argument_type() == Type::Double;
        if adds_doubles { Slot::Real(0, ExactSum::default()) } else { Slot::Exact(0, 0) }
    }

    fn result(&self, slot: &Slot) -> Result<Value, RowError> {
        let scale = u32::from(self.argument_type().scale());
        match (self.function, slot) {
            (_, Slot::Least(value) | Slot::Greatest(value)) => Ok(value.clone()),
            (Aggregate::Min, Slot::Bag(bag)) => Ok(bag.keys().next().cloned().unwrap_or_default()),
            (Aggregate::Max, Slot::Bag(bag)) => Ok(bag.keys().next_back().cloned().unwrap_or_default()),
            (Aggregate::Count, Slot::Bag(bag)) => Ok(Value::Int(bag.len() as i64)),
            (_, Slot::Bag(bag)) => {
                let mut totals = self.totals();
                bag.keys().for_each(|value| totals.add(value, 1));
                self.result(&totals)
            }
            (Aggregate::Count, Slot::Exact(count, _) | Slot::Real(count, _)) => Ok(Value::Int(*count)),
            (_, Slot::Exact(0, _) | Slot::Real(0, _)) => Ok(Value::Null),
            (Aggregate::Average, Slot::Exact(count, sum)) => {
                Value::double(cast::scaled(*sum, scale) / *count as f64)
            }
            (Aggregate::Average, Slot::Real(count, sum)) => Value::double(sum.total() / *count as f64),
            (_, Slot::Real(_, sum)) => Value::double(sum.total()),
            (_, Slot::Exact(_, sum)) if self.ty.is_integer() => cast::integer(*sum, &self.ty),
            (_, Slot::Exact(_, sum)) => {
                cast::decimal(Decimal::try_from_i128_with_scale(*sum, scale).ok(), &self.ty)
            }
        }
    }
}

impl Aggregation {
    pub fn new(calls: &[AggregateCall], retracts: bool) -> Self {
        Self { calls: calls.to_vec(), retracts }
    }

    fn with_slots(&self) -> impl Iterator<Item = &AggregateCall> {
        self.calls.iter().filter(|call| call.argument.is_some())
    }

    /// What [`Group::add`] wants of a row.
    pub fn arguments(&self) -> Vec<Expr> {
        self.calls.iter().filter_map(|call| call.argument.clone()).collect()
    }

    pub fn start(&self) -> Group {
        let slot = |call: &AggregateCall| match call.function {
            Aggregate::Min if !self.retracts => Slot::Least(Value::Null),
            Aggregate::Max if !self.retracts => Slot::Greatest(Value::Null),
            Aggregate::Min | Aggregate::Max => Slot::Bag(BTreeMap::new()),
            _ if call.distinct => Slot::Bag(BTreeMap::new()),
            _ => call.totals(),
        };
        Group { rows: 0, slots: self.with_slots().map(slot).collect() }
    }

    /// Appends each call's result.
    pub fn finish(&self, group: &Group, row: &mut Values) -> Result<(), RowError> {
        let mut slots = group.slots.iter();
        for call in &self.calls {
            let slot = call.argument.as_ref().and_then(|_| slots.next());
            row.push(slot.map_or(Ok(Value::Int(group.rows)), |slot| call.result(slot))?);
        }
        Ok(())
    }
}

impl Group {
    /// Adds a row's arguments if `weight` is 1, and takes them out if it is -1.
    #[inline]
    pub fn add(&mut self, arguments: &[Value], weight: i64) {
        self.rows += weight;
        for (slot, value) in self.slots.iter_mut().zip(arguments).filter(|(_, value)| !value.is_null()) {
            slot.add(value, weight);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        for (slot, other) in self.slots.iter_mut().zip(&other.slots) {
            match (slot, other) {
                (Slot::Exact(count, sum), Slot::Exact(more, term)) => {
                    (*count, *sum) = (*count + more, sum.wrapping_add(*term))
                }
                (Slot::Real(count, sum), Slot::Real(more, terms)) => {
                    *count += more;
                    sum.merge(terms);
                }
                (slot, Slot::Bag(bag)) => bag.iter().for_each(|(value, &times)| slot.add(value, times)),
                (slot, Slot::Least(value) | Slot::Greatest(value)) if !value.is_null() => slot.add(value, 1),
                _ => {}
            }
        }
    }

    /// Adds a row's arguments, and says about how many bytes it has come to hold, and how many it has let go.
    pub fn add_weighing(&mut self, arguments: &[Value]) -> (usize, usize) {
        let (mut grown, mut shrunk) = (0, 0);
        self.rows += 1;
        for (slot, value) in self.slots.iter_mut().zip(arguments).filter(|(_, value)| !value.is_null()) {
            let held = |slot: &Slot| match slot {
                Slot::Least(kept) | Slot::Greatest(kept) if !kept.is_null() => kept.weight(),
                // Only this value can come in, so the others need not be weighed.
                Slot::Bag(bag) if bag.contains_key(value) => value.weight() + size_of::<Value>(),
                _ => 0,
            };
            shrunk += held(slot);
            slot.add(value, 1);
            grown += held(slot);
        }
        (grown, shrunk)
    }
}

impl Slot {
    fn add(&mut self, value: &Value, weight: i64) {
        match self {
            Self::Exact(count, sum) => {
                let digits = if let Value::Decimal(number) = value {
                    number.mantissa()
                } else {
                    value.as_int().into()
                };
                (*count, *sum) = (*count + weight, sum.wrapping_add(digits * i128::from(weight)));
            }
            Self::Real(count, sum) => {
                *count += weight;
                sum.add(value.as_double() * weight as f64);
            }
            Self::Least(least) if value < least => *least = value.clone(),
            Self::Greatest(greatest) if greatest.is_null() || value > greatest => *greatest = value.clone(),
            Self::Least(_) | Self::Greatest(_) => {}
            Self::Bag(bag) => match bag.entry(value.clone()) {
                Entry::Occupied(times) if *times.get() + weight == 0 => drop(times.remove()),
                entry => *entry.or_default() += weight,
            },
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Exact(count, sum) => {
                out.push(0);
                put_number(out, *count);
                put_number(out, *sum);
            }
            Self::Real(count, sum) => {
                out.push(1);
                put_number(out, *count);
                for parts in [&sum.ordinary, &sum.huge] {
                    put_number(out, parts.len() as u64);
                    parts.iter().for_each(|part| put_number(out, part.to_bits().swap_bytes()));
                }
            }
            Self::Least(value) | Self::Greatest(value) => {
                out.push(if matches!(self, Self::Least(_)) { 2 } else { 3 });
                put_value(out, value);
            }
            Self::Bag(bag) => {
                out.push(4);
                put_number(out, bag.len() as u64);
                for (value, times) in bag {
                    put_value(out, value);
                    put_number(out, *times);
                }
            }
        }
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let part = |reader: &mut Reader<'_>| Some(f64::from_bits(reader.number::<u64>()?.swap_bytes()));
        Some(match reader.byte()? {
            0 => Self::Exact(reader.number()?, reader.number()?),
            1 => Self::Real(
                reader.number()?,
                ExactSum { ordinary: reader.list(part)?, huge: reader.list(part)? },
            ),
            2 => Self::Least(reader.value()?),
            3 => Self::Greatest(reader.value()?),
            4 => Self::Bag(reader.list(|reader| Some((reader.value()?, reader.number()?)))?),
            _ => return None,
        })
    }
}

impl Serde for Group {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        binary::encode(out, |out| {
            put_number(out, self.rows);
            put_number(out, self.slots.len() as u64);
            self.slots.iter().for_each(|slot| slot.write(out));
        })
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        binary::decode(bytes, |reader| Some(Self { rows: reader.number()?, slots: reader.list(Slot::read)? }))
    }
}
