//! Typed handles on the driver's topics and stores.

use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use logmill_record::{BatchBuilder, partition_for_key};

use super::{TestDriver, TestError};
use crate::runtime::{Query, Row};
use crate::{Record, Value, Windowed};

/// A topic of a [`TestDriver`], written and read with keys `K` and values `V`.
pub struct TestTopic<'a, K, V> {
    driver: &'a TestDriver,
    name: String,
    partition: Option<u32>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<'a, K: Value, V: Value> TestTopic<'a, K, V> {
    pub(super) fn new(driver: &'a TestDriver, name: &str) -> Self {
        Self { driver, name: name.to_owned(), partition: None, types: PhantomData }
    }

    /// A handle that writes to one partition, and whose [`all`](Self::all) gives only that partition.
    /// Otherwise records go where their keys belong, and those with null keys go round the partitions.
    #[must_use]
    pub fn partition(&self, partition: u32) -> Self {
        Self { partition: Some(partition), ..Self::new(self.driver, &self.name) }
    }

    /// Writes a record with the wall clock's time, and [runs](TestDriver::run) the jobs.
    pub fn send(&self, key: impl Into<K>, value: impl Into<V>) -> Result<(), TestError> {
        self.send_at(key, value, self.driver.now())
    }

    /// Writes a record with this timestamp, and [runs](TestDriver::run) the jobs.
    pub fn send_at(&self, key: impl Into<K>, value: impl Into<V>, timestamp: i64) -> Result<(), TestError> {
        self.append([Record::new(key.into(), value.into(), timestamp)])?;
        self.driver.run()
    }

    /// Writes a tombstone with this timestamp, and [runs](TestDriver::run) the jobs.
    pub fn delete_at(&self, key: impl Into<K>, timestamp: i64) -> Result<(), TestError> {
        let topic =
            TestTopic::<K, ()> { partition: self.partition, ..TestTopic::new(self.driver, &self.name) };
        topic.send_at(key, (), timestamp)
    }

    /// Writes records, as one batch for each partition, without running the jobs.
    pub fn append(&self, records: impl IntoIterator<Item = Record<K, V>>) -> Result<(), TestError> {
        let records: Vec<_> = records.into_iter().collect();
        let mut cluster = self.driver.0.borrow_mut();
        let topic = cluster.topic(&self.name);
        let count = topic.partitions.len();
        let mut batches = vec![BatchBuilder::new(); count];
        for (index, record) in records.iter().enumerate() {
            let (key, value) = (record.key.to_bytes()?, record.value.to_bytes()?);
            let hashed = key.as_ref().map(|key| &key[..key.len().saturating_sub(K::UNHASHED_SUFFIX)]);
            let partition = self.partition.or(hashed.map(|key| partition_for_key(key, count as u32)));
            let partition =
                partition.map_or((topic.records.len() + index) % count, |partition| partition as usize);
            let missing = || TestError::Usage(format!("topic {:?} has no partition {partition}", self.name));
            let batch = batches.get_mut(partition).ok_or_else(missing)?;
            batch.push(record.timestamp, key.as_deref(), value.as_deref(), record.headers.as_slice());
        }
        for (partition, batch) in (0..).zip(batches).filter(|(_, batch)| !batch.is_empty()) {
            topic.append(partition, None, Bytes::new(), Some(batch.finish()));
        }
        Ok(())
    }

    /// The keys and values written since the topic was last read, in the order of writing.
    pub fn read(&self) -> Result<Vec<(K, V)>, TestError> {
        Ok(self.read_records()?.into_iter().map(|record| (record.key, record.value)).collect())
    }

    /// Like [`read`](Self::read), with timestamps and headers.
    pub fn read_records(&self) -> Result<Vec<Record<K, V>>, TestError> {
        let mut cluster = self.driver.0.borrow_mut();
        let topic = cluster.topic(&self.name);
        let from = std::mem::replace(&mut topic.read, topic.records.len());
        topic.records[from..].iter().map(|(_, record)| decode(record)).collect()
    }

    /// Every record, in the order of writing, whether it has been read or not.
    pub fn all(&self) -> Result<Vec<Record<K, V>>, TestError> {
        let mut cluster = self.driver.0.borrow_mut();
        let records = cluster.topic(&self.name).records.iter();
        let wanted = records.filter(|(partition, _)| self.partition.is_none_or(|only| only == *partition));
        wanted.map(|(_, record)| decode(record)).collect()
    }
}

fn decode<K: Value, V: Value>(record: &logmill_record::Record) -> Result<Record<K, V>, TestError> {
    let (key, value) = (K::decode(record.key.as_deref())?, V::decode(record.value.as_deref())?);
    Ok(Record { key, value, timestamp: record.timestamp, headers: record.headers.clone() })
}

/// A store of a [`TestDriver`], read as queries on a cluster read it. For a windowed store, `K` is the key
/// without its window.
pub struct TestTable<'a, K, V> {
    driver: &'a TestDriver,
    name: String,
    types: PhantomData<fn() -> (K, V)>,
}

impl<'a, K: Value, V: Value> TestTable<'a, K, V> {
    pub(super) fn new(driver: &'a TestDriver, name: &str) -> Self {
        Self { driver, name: name.to_owned(), types: PhantomData }
    }

    /// The value of a key. In a windowed store, that of its latest window.
    pub fn get(&self, key: impl Into<K>) -> Result<Option<V>, TestError> {
        let query = Query { key: Some(key.into().to_bytes()?.unwrap_or_default()), ..Query::default() };
        Ok(self.rows_where(&query)?.pop().map(|(_, value)| value))
    }

    /// Every row, in the order of the keys' bytes.
    pub fn rows(&self) -> Result<Vec<(K, V)>, TestError> {
        self.rows_where(&Query::default())
    }

    /// The rows that meet a query.
    pub fn rows_where(&self, query: &Query) -> Result<Vec<(K, V)>, TestError> {
        self.collect(query, |key, _| Ok(key))
    }

    /// Every row of a windowed store, by key and then by window.
    pub fn windows(&self) -> Result<Vec<(Windowed<K>, V)>, TestError> {
        self.collect(&Query::default(), |key, row| {
            let window =
                row.window.ok_or_else(|| TestError::Usage(format!("{:?} has no windows", self.name)))?;
            Ok(Windowed { key, window })
        })
    }

    fn collect<T>(
        &self,
        query: &Query,
        key_of: impl Fn(K, &Row<'_>) -> Result<T, TestError>,
    ) -> Result<Vec<(T, V)>, TestError> {
        let mut rows = Vec::new();
        self.driver.0.borrow().query(&self.name, query, |row| {
            rows.push((key_of(K::decode(Some(&row.key))?, &row)?, V::decode(row.value)?));
            Ok(())
        })?;
        Ok(rows)
    }
}

impl<K, V> fmt::Debug for TestTopic<'_, K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TestTopic").field(&self.name).finish()
    }
}

impl<K, V> fmt::Debug for TestTable<'_, K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TestTable").field(&self.name).finish()
    }
}
