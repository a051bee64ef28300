//! Between the records of a user's topic and rows.

use std::sync::Arc;

use logmill_record::RecordRef;

use super::{
    csv, json,
    key::{Key, read_key},
};
use crate::{
    cast,
    catalog::{Format, Kind, Relation},
    error::RowError,
    types::{Column, Type},
    value::{Value, Values},
};

/// The columns that follow a relation's own in its rows, and that `*` leaves out.
pub(crate) fn record_columns() -> [Column; 5] {
    [
        Column::new("_timestamp", Type::Timestamp),
        Column::new("_key", Type::Text),
        Column::new("_partition", Type::Int),
        Column::new("_offset", Type::BigInt),
        Column::new("_headers", Type::Json),
    ]
}

/// Reads some columns of a relation. The others are null, or missing if they come last.
#[derive(Clone, Debug)]
pub(crate) struct Decoder {
    relation: Arc<Relation>,
    from_value: Vec<usize>,
    /// The types of the key's columns, if any of them is read.
    key_types: Option<Vec<Type>>,
    from_record: Vec<usize>,
    width: usize,
}

impl Decoder {
    pub fn new(relation: &Arc<Relation>, used: &[bool]) -> Self {
        let used = || (0..used.len()).filter(|&index| used[index]);
        let own = relation.columns.len();
        let in_key = |index: &usize| relation.is_only_in_key(*index);
        Self {
            from_value: used().filter(|index| *index < own && !in_key(index)).collect(),
            key_types: used().any(|index| in_key(&index)).then(|| relation.key_types()),
            from_record: used().filter(|index| *index >= own).collect(),
            width: used().next_back().map_or(0, |last| last + 1).max(own),
            relation: Arc::clone(relation),
        }
    }

    /// The row of a record, or `None` if it has no value.
    pub fn decode(&self, record: &RecordRef<'_>, partition: u32) -> Result<Option<Values>, RowError> {
        let Some(value) = record.value else { return Ok(None) };
        let mut row = Values::from_elem(Value::Null, self.width);
        self.read_value(value, &mut row)?;
        if let (Some(types), Some(key)) = (&self.key_types, record.key) {
            self.place_key(read_key(key, types)?, &mut row);
        }
        for &index in &self.from_record {
            row[index] = match index - self.relation.columns.len() {
                0 => crate::time::timestamp(record.timestamp)?,
                1 => record.key.map_or(Value::Null, |key| Value::text(String::from_utf8_lossy(key))),
                2 => Value::Int(partition.into()),
                3 => Value::Int(record.offset),
                _ => headers(record),
            };
        }
        Ok(Some(row))
    }

    /// What is known of a deleted row: the columns of its key.
    pub fn decode_deleted(&self, key: &[u8]) -> Values {
        let mut row = Values::from_elem(Value::Null, self.width);
        self.place_key(read_key(key, &self.relation.key_types()).unwrap_or_default(), &mut row);
        row
    }

    fn place_key(&self, key: Values, row: &mut [Value]) {
        self.relation.key.iter().flatten().zip(key).for_each(|(&index, value)| row[index] = value);
    }

    fn read_value(&self, value: &[u8], row: &mut [Value]) -> Result<(), RowError> {
        let relation = &*self.relation;
        let text = || str::from_utf8(value).map_err(|_| RowError::new("the value is not UTF-8"));
        let parse = |text: &str, index: usize| {
            let Column { name, ty } = &relation.columns[index];
            cast::parse(text, ty).map_err(|error| error.within(name))
        };
        match relation.format {
            Format::Json => json::read_object(text()?, &relation.columns, &self.from_value, row)?,
            Format::Csv { delimiter } => {
                let fields = csv::split(text()?, delimiter)?;
                let expected = relation.value_columns().count();
                if fields.len() != expected {
                    let found = fields.len();
                    return Err(RowError::new(format_args!(
                        "bad CSV: expected {expected} fields, found {found}"
                    )));
                }
                for (index, field) in relation.value_columns().zip(fields) {
                    if let Some(field) = field.filter(|_| self.from_value.contains(&index)) {
                        row[index] = parse(&field, index)?;
                    }
                }
            }
            Format::Raw => {
                for &index in &self.from_value {
                    row[index] = match (&relation.columns[index].ty, str::from_utf8(value)) {
                        (Type::Bytes, _) => Value::Bytes(value.into()),
                        (_, Ok(text)) => parse(text, index)?,
                        (_, Err(_)) => parse(&String::from_utf8_lossy(value), index)?,
                    };
                }
            }
        }
        Ok(())
    }
}

fn headers(record: &RecordRef<'_>) -> Value {
    let mut out = String::from("{");
    for header in record.headers.iter() {
        out.push_str(if out.len() > 1 { "," } else { "" });
        json::write_string(&mut out, &String::from_utf8_lossy(header.key));
        out.push(':');
        let value = header.value.map_or(Value::Null, |value| Value::text(String::from_utf8_lossy(value)));
        json::write_value(&mut out, &value, &Type::Text);
    }
    Value::Json((out + "}").into())
}

/// The key of the record for a row, if the relation has key columns.
pub(crate) fn encode_key(relation: &Relation, row: &[Value]) -> Option<Key> {
    let values: Values = relation.key.as_ref()?.iter().map(|&index| row[index].clone()).collect();
    let absent = relation.kind == Kind::Stream && matches!(values[..], [Value::Null]);
    (!absent).then(|| Key::new(&values, &relation.key_types()))
}

/// The value of the record for a row.
pub(crate) fn encode_value(relation: &Relation, row: &[Value]) -> Option<Vec<u8>> {
    let mut values = relation.value_columns().map(|index| (&row[index], &relation.columns[index].ty));
    match relation.format {
        Format::Json => {
            let mut out = String::with_capacity(32 * row.len());
            json::write_object(&mut out, row, &relation.columns);
            Some(out.into())
        }
        Format::Csv { delimiter } => Some(csv::join(values, delimiter).into()),
        Format::Raw => match values.next()? {
            (Value::Null, _) => None,
            (Value::Bytes(bytes), _) => Some(bytes.to_vec()),
            (value, ty) => Some(cast::to_text(value, ty).into_owned().into()),
        },
    }
}
