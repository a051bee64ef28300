//! Reading streams and tables from their topics.

use std::sync::Arc;

use logmill_record::RecordRef;
use logmill_streams::{RecordInfo, Source, Stream};

use super::{Events, Flow, Lowering, listed};
use crate::{
    catalog::{Kind, Relation},
    codec::{binary::Row, key::Key, record::Decoder},
    error::RowError,
    plan::Plan,
    value::Value,
};

/// Records with no value come out as `None`.
fn source<K>(relation: &Relation, decoder: &Decoder) -> Source<K, Option<Row>> {
    let reader = decoder.clone();
    let source = Source::decoded_by([&relation.topic], move |value| {
        value.map(|value| reader.read_value(value).map(Row)).transpose()
    });
    // A job's own records carry their event time already.
    let Some(time) = relation.time.filter(|_| !relation.derived) else { return source };
    let (place, name) = (decoder.place_of(time).unwrap_or_default(), relation.columns[time].name.clone());
    source.try_timestamp(move |_, row| match row.as_ref().map(|row| &row.0[place]) {
        Some(Value::Null) => Err(RowError::new(format_args!("column {name} is the event time, and is null"))),
        time => Ok(time.map_or(0, Value::as_int)),
    })
}

fn complete(
    decoder: &Decoder,
    key: Option<&Key>,
    row: Option<Row>,
    info: &RecordInfo<'_>,
) -> Result<Option<Row>, RowError> {
    let Some(mut row) = row else { return Ok(None) };
    let (partition, offset) = info.place.map_or((0, -1), |place| (place.partition, place.offset));
    let record = RecordRef {
        offset,
        timestamp: info.timestamp,
        key: key.map(Key::bytes),
        value: None,
        headers: info.headers,
    };
    decoder.complete(&mut row.0, &record, partition).map(|()| Some(row))
}

impl Lowering<'_> {
    pub(super) fn scan(&mut self, plan: &Plan, relation: &Arc<Relation>, picked: &[usize]) -> Flow {
        match relation.kind {
            Kind::Stream => Flow::Stream(self.events(relation, picked)),
            Kind::Table => {
                let name = self.store("table", format!("{} of {}", listed(&plan.columns), relation.name));
                Flow::Table(self.changelog(relation, picked).to_table(name))
            }
        }
    }

    fn events(&self, relation: &Arc<Relation>, picked: &[usize]) -> Events {
        let decoder = Decoder::new(relation, picked);
        let records = self.job.stream::<Option<Key>, _>(source(relation, &decoder));
        if !decoder.reads_more_than_value() {
            return records.flat_map_values(|row| row);
        }
        records
            .map_values_with(move |key, row, info| complete(&decoder, key.as_ref(), row, info))
            .try_flat_map_values(|row| row)
    }

    /// A table's changes. They are shuffled before they are stored, so it does not matter who partitioned them.
    pub(super) fn changelog(&self, relation: &Arc<Relation>, picked: &[usize]) -> Stream<Key, Option<Row>> {
        let decoder = Decoder::new(relation, picked);
        let records = self.job.changelog::<Key, _>(source(relation, &decoder));
        let types = (!relation.derived).then(|| relation.key_types());
        records
            .map_values_with(move |key, row, info| complete(&decoder, Some(key), row.flatten(), info))
            .try_flat_map(move |key, row| {
                let key = if let Some(types) = &types { key.respelled(types)? } else { key };
                row.map(|row| Some((key, row)))
            })
    }
}
