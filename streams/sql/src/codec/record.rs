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

/// Reads some columns of a relation, and leaves the rest of each record alone.
#[derive(Clone, Debug)]
pub(crate) struct Decoder {
    relation: Arc<Relation>,
    /// For each column of the rows, its place in the relation.
    picked: Vec<usize>,
    columns: Vec<Column>,
    /// The places in a row that the record's value fills.
    from_value: Vec<usize>,
    /// The types of the key's columns, if any of them is read.
    key_types: Option<Vec<Type>>,
}

impl Decoder {
    pub fn new(relation: &Arc<Relation>, picked: &[usize]) -> Self {
        let all = relation.readable_columns();
        let in_value = |&place: &usize| relation.value_columns().any(|index| index == picked[place]);
        Self {
            picked: picked.to_vec(),
            columns: picked.iter().map(|&index| all[index].clone()).collect(),
            from_value: (0..picked.len()).filter(in_value).collect(),
            key_types: picked
                .iter()
                .any(|&index| relation.is_only_in_key(index))
                .then(|| relation.key_types()),
            relation: Arc::clone(relation),
        }
    }

    /// Where a column of the relation is in the rows.
    pub fn place_of(&self, index: usize) -> Option<usize> {
        self.picked.iter().position(|&picked| picked == index)
    }

    /// The time in a row's own column, if the source has one.
    pub fn event_time(&self, row: &[Value]) -> Option<i64> {
        let time = &row[self.place_of(self.relation.time?)?];
        (!time.is_null()).then(|| time.as_int())
    }

    /// Starts a row from a record's value.
    pub fn read_value(&self, value: &[u8]) -> Result<Values, RowError> {
        let mut row = Values::from_elem(Value::Null, self.picked.len());
        let text = || str::from_utf8(value).map_err(|_| RowError::new("the value is not UTF-8"));
        let parse = |text: &str, place: usize| {
            let Column { name, ty } = &self.columns[place];
            cast::parse(text, ty).map_err(|error| error.within(name))
        };
        match self.relation.format {
            Format::Json => json::read_object(text()?, &self.columns, &self.from_value, &mut row)?,
            Format::Csv { delimiter } => {
                let fields = csv::split(text()?, delimiter)?;
                let (expected, found) = (self.relation.value_columns().count(), fields.len());
                if found != expected {
                    return Err(RowError::new(format_args!(
                        "bad CSV: expected {expected} fields, found {found}"
                    )));
                }
                for (index, field) in self.relation.value_columns().zip(fields) {
                    if let Some((place, field)) = self.place_of(index).zip(field) {
                        row[place] = parse(&field, place)?;
                    }
                }
            }
            Format::Raw => {
                for &place in &self.from_value {
                    row[place] = match (&self.columns[place].ty, str::from_utf8(value)) {
                        (Type::Bytes, _) => Value::Bytes(value.into()),
                        (Type::Text, Ok(text)) => Value::text(text),
                        (_, Ok(text)) => parse(text, place)?,
                        (_, Err(_)) => parse(&String::from_utf8_lossy(value), place)?,
                    };
                }
            }
        }
        Ok(row)
    }

    /// Whether [`complete`](Self::complete) has anything to do.
    pub fn reads_more_than_value(&self) -> bool {
        self.from_value.len() < self.picked.len()
    }

    /// Fills in what is not in the record's value.
    pub fn complete(
        &self,
        row: &mut [Value],
        record: &RecordRef<'_>,
        partition: u32,
    ) -> Result<(), RowError> {
        if let (Some(types), Some(key)) = (&self.key_types, record.key) {
            self.place_key(read_key(key, types)?, row);
        }
        for (value, index) in row.iter_mut().zip(&self.picked) {
            *value = match index.checked_sub(self.relation.columns.len()) {
                None => continue,
                Some(0) => crate::time::timestamp(record.timestamp)?,
                Some(1) => record.key.map_or(Value::Null, |key| Value::text(String::from_utf8_lossy(key))),
                Some(2) => Value::Int(partition.into()),
                Some(3) => Value::Int(record.offset),
                Some(_) => headers(record),
            };
        }
        Ok(())
    }

    /// What is known of a deleted row: the columns of its key.
    pub fn read_deleted(&self, key: &[u8]) -> Values {
        let mut row = Values::from_elem(Value::Null, self.picked.len());
        self.place_key(read_key(key, &self.relation.key_types()).unwrap_or_default(), &mut row);
        row
    }

    /// The row of a key and value that a store holds.
    pub fn read_stored(&self, key: &[u8], value: &[u8]) -> Result<Values, RowError> {
        let mut row = self.read_value(value)?;
        if let Some(types) = &self.key_types {
            self.place_key(read_key(key, types)?, &mut row);
        }
        Ok(row)
    }

    fn place_key(&self, key: Values, row: &mut [Value]) {
        for (&index, value) in self.relation.key.iter().flatten().zip(key) {
            if let Some(place) = self.place_of(index) {
                row[place] = value;
            }
        }
    }
}

fn headers(record: &RecordRef<'_>) -> Value {
    let mut out = String::from("{");
    for header in record.headers.iter() {
        out.push_str(if out.len() > 1 { "," } else { "" });
        json::write_string(&mut out, header.key);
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
