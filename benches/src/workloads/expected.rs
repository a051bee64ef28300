//! Comparing a job's output with what it should be.

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde_json::Value;

use crate::Result;
use crate::record_file::Record;

/// Holds timestamps, which Logmill writes as RFC 3339 and the Java side as epoch milliseconds.
const TIME_COLUMNS: [&str; 2] = ["date_time", "window_start"];

type Columns = BTreeMap<String, Value>;

pub struct Expected {
    /// Sorted.
    rows: Vec<Vec<u8>>,
    /// Whether only the last record of each key counts.
    is_table: bool,
    /// Whether rows are the values' columns, rather than the bytes of keys and values.
    is_json: bool,
}

impl Expected {
    fn new(rows: impl Iterator<Item = Vec<u8>>, is_table: bool, is_json: bool) -> Self {
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable();
        Self { rows, is_table, is_json }
    }

    /// Exactly these records, in any order.
    pub fn stream(records: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Self {
        Self::new(
            records.into_iter().map(|(key, value)| byte_row(key.as_ref(), value.as_ref())),
            false,
            false,
        )
    }

    /// Any updates that end in exactly these rows.
    pub fn table(rows: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Self {
        Self { is_table: true, ..Self::stream(rows) }
    }

    pub fn json_stream(rows: impl IntoIterator<Item = Value>) -> Self {
        let row = |row: Value| json_row(row.as_object().into_iter().flatten());
        Self::new(rows.into_iter().map(row), false, true)
    }

    pub fn json_table(rows: impl IntoIterator<Item = Value>) -> Self {
        Self { is_table: true, ..Self::json_stream(rows) }
    }

    pub fn check(&self, output: impl Iterator<Item = io::Result<Record>>) -> Result<()> {
        if self.rows.is_empty() {
            return Err("this little input has no output to check; raise --scale".into());
        }
        let (mut found, mut latest) = (Vec::with_capacity(self.rows.len()), HashMap::new());
        for record in output {
            match record? {
                Record { key, value, .. } if self.is_table || self.is_list(&value) => {
                    drop(latest.insert(key, value))
                }
                Record { key, value, .. } => {
                    self.add(key, &value.ok_or("a stream has a null value")?, &mut found)?
                }
            }
        }
        for (key, value) in latest {
            value.map_or(Ok(()), |value| self.add(key, &value, &mut found))?;
        }
        found.sort_unstable();
        let same = found.iter().zip(&self.rows).take_while(|(found, expected)| found == expected).count();
        let (problem, row) = match (found.get(same), self.rows.get(same)) {
            (None, None) => return Ok(()),
            (Some(found), Some(expected)) if expected < found => ("lacks", expected),
            (None, Some(expected)) => ("lacks", expected),
            (Some(found), _) => ("should not have", found),
        };
        let (found, expected, row) = (found.len(), self.rows.len(), row[..row.len().min(200)].escape_ascii());
        Err(format!("the output has {found} rows where {expected} are expected, and {problem} {row}").into())
    }

    /// A JSON array holds all the present rows of its key, in place of those before it.
    fn is_list(&self, value: &Option<Vec<u8>>) -> bool {
        self.is_json && value.as_ref().is_some_and(|value| value.starts_with(b"["))
    }

    fn add(&self, key: Option<Vec<u8>>, value: &[u8], rows: &mut Vec<Vec<u8>>) -> Result<()> {
        if !self.is_json {
            rows.push(byte_row(&key.unwrap_or_default(), value));
            return Ok(());
        }
        let objects: Vec<Columns> = match value.first() {
            Some(b'[') => serde_json::from_slice(value)?,
            _ => vec![serde_json::from_slice(value)?],
        };
        for mut columns in objects {
            for name in TIME_COLUMNS {
                if let Some(time) = columns.get_mut(name)
                    && let Some(text) = time.as_str()
                {
                    *time = text.parse::<jiff::Timestamp>()?.as_millisecond().into();
                }
            }
            rows.push(json_row(&columns));
        }
        Ok(())
    }
}

fn byte_row(key: &[u8], value: &[u8]) -> Vec<u8> {
    [&(key.len() as u16).to_be_bytes(), key, value].concat()
}

/// Numbers are compared to three decimals, however they are spelled.
fn json_row<'a>(columns: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<u8> {
    let column = |(name, value): (&String, &Value)| match value.as_f64() {
        Some(number) => format!("{name}={number:.3}"),
        None => format!("{name}={value}"),
    };
    let mut columns: Vec<_> = columns.into_iter().map(column).collect();
    columns.sort_unstable();
    columns.join(" ").into_bytes()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An empty value is a tombstone.
    fn passes(expected: &Expected, output: &[(&str, &str)]) -> bool {
        let record = |&(key, value): &(&str, &str)| {
            let value = (!value.is_empty()).then(|| value.into());
            Ok(Record { partition: 0, timestamp: 0, key: Some(key.into()), value })
        };
        expected.check(output.iter().map(record)).is_ok()
    }

    #[test]
    fn a_stream_must_have_each_record_once() {
        let expected = Expected::stream([("a", "1"), ("b", "2")]);
        assert!(passes(&expected, &[("b", "2"), ("a", "1")]));
        assert!(!passes(&expected, &[("a", "1")]));
        assert!(!passes(&expected, &[("a", "1"), ("b", "2"), ("b", "2")]));
        assert!(!passes(&expected, &[("a", "2"), ("b", "1")]));
    }

    #[test]
    fn a_table_is_judged_by_the_last_record_of_each_key() {
        let expected = Expected::table([("a", "2")]);
        assert!(passes(&expected, &[("a", "1"), ("b", "1"), ("a", "2"), ("b", "")]));
        assert!(!passes(&expected, &[("a", "2"), ("a", "1")]));
        assert!(!passes(&expected, &[("a", "2"), ("a", "")]));
        assert!(!passes(&expected, &[("a", "2"), ("b", "1")]));
    }

    #[test]
    fn json_is_compared_by_its_columns_and_not_its_spelling() {
        let expected = Expected::json_stream([json!({ "price": 9.08, "date_time": 1500 })]);
        assert!(passes(&expected, &[("", r#"{"date_time":"1970-01-01T00:00:01.5Z","price":9.080}"#)]));
        assert!(passes(&expected, &[("", r#"[{"price":1}]"#), ("", r#"[{"price":9.08,"date_time":1500}]"#)]));
        assert!(!passes(&expected, &[("", r#"{"price":9.081,"date_time":1500}"#)]));
        assert!(!passes(&expected, &[("", r#"{"price":9.08,"date_time":1501}"#)]));
        assert!(!passes(&expected, &[("", r#"{"price":9.08}"#)]));
    }

    #[test]
    fn expecting_nothing_is_no_check() {
        assert!(!passes(&Expected::json_stream([]), &[]));
    }
}
