//! How rows and a changelog position are laid out on a [`Disk`].
//!
//! | Key | Value |
//! |---|---|
//! | `00` | Format version, then the position |
//! | `01`, store id, key | The row's value |
//! | The same, cut to the longest key that a disk takes | The rest of the key and the value of every row that starts so |

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use fjall::Slice;

use super::{
    KeyRange, Position, StoreId,
    disk::{Disk, DiskError, DiskRows, MAX_DISK_KEY_BYTES},
    heap::{Heap, Place},
};

const VERSION: u8 = 1;
const POSITION_KEY: &[u8] = &[0];
const ROW_TAG: u8 = 1;
const PREFIX_BYTES: usize = 5;
/// Keys of this length or more share a bucket with those that start alike.
const BUCKET_KEY_BYTES: usize = MAX_DISK_KEY_BYTES - PREFIX_BYTES;

type Bucket = BTreeMap<Slice, Slice>;

fn disk_key(id: StoreId, key: &[u8]) -> Vec<u8> {
    [&[ROW_TAG][..], &id.0.to_be_bytes(), &key[..key.len().min(BUCKET_KEY_BYTES)]].concat()
}

fn damaged(what: &str) -> DiskError {
    DiskError(format!("its {what} is damaged"))
}

/// The position of the last checkpoint, if there was one.
pub fn position(disk: &dyn Disk) -> Result<Option<Position>, DiskError> {
    let Some(value) = disk.get(POSITION_KEY)? else { return Ok(None) };
    match &*value {
        [VERSION, fields @ ..] if fields.len() == 24 => {
            let mut fields = fields;
            let (index, offset) = (fields.get_u64(), fields.get_i64());
            Ok(Some(Position { index, offset, harmless_tombstone: fields.get_i64() }))
        }
        [VERSION, ..] | [] => Err(damaged("position")),
        [version, ..] => Err(DiskError(format!("it has format {version}, and this release reads {VERSION}"))),
    }
}

pub fn get(disk: &dyn Disk, id: StoreId, key: &[u8]) -> Result<Option<Slice>, DiskError> {
    let value = disk.get(&disk_key(id, key))?;
    match (value, key.get(BUCKET_KEY_BYTES..)) {
        (Some(bucket), Some(rest)) => Ok(decode_bucket(&bucket)?.remove(rest)),
        (value, _) => Ok(value),
    }
}

/// One store's rows in a range.
pub fn range<'a>(disk: &dyn Disk, id: StoreId, range: KeyRange<'a>) -> DiskRows<'a> {
    let from = disk_key(id, range.from);
    let before = match range.before {
        Some(before) if before.len() < BUCKET_KEY_BYTES => disk_key(id, before),
        Some(before) => [disk_key(id, before), vec![0]].concat(),
        None => id.0.checked_add(1).map_or(vec![ROW_TAG + 1], |next| disk_key(StoreId(next), &[])),
    };
    let mut stored = disk.range(KeyRange { from: &from, before: Some(&before), reverse: range.reverse });
    let mut unpacked = Bucket::new();
    Box::new(std::iter::from_fn(move || {
        loop {
            if let Some(row) = if range.reverse { unpacked.pop_last() } else { unpacked.pop_first() } {
                return Some(Ok(row));
            }
            let (key, value) = match stored.next()? {
                Ok(row) => row,
                Err(error) => return Some(Err(error)),
            };
            let key = &key[PREFIX_BYTES..];
            if key.len() < BUCKET_KEY_BYTES {
                return Some(Ok((Slice::new(key), value)));
            }
            let rows = match decode_bucket(&value) {
                Ok(bucket) => {
                    bucket.into_iter().map(|(rest, value)| (Slice::from([key, &rest].concat()), value))
                }
                Err(error) => return Some(Err(error)),
            };
            unpacked.extend(rows.filter(|(key, _)| range.contains(key)));
        }
    }))
}

/// The stores that have rows.
pub fn store_ids(disk: &dyn Disk) -> Result<Vec<StoreId>, DiskError> {
    let mut ids = Vec::new();
    let mut next = Some(0);
    while let Some(id) = next {
        let from = disk_key(StoreId(id), &[]);
        let Some(row) = disk.range(KeyRange { from: &from, before: None, reverse: false }).next() else {
            break;
        };
        let found =
            row?.0.get(1..).and_then(|mut key| key.try_get_u32().ok()).ok_or_else(|| damaged("key"))?;
        ids.push(StoreId(found));
        next = found.checked_add(1);
    }
    Ok(ids)
}

/// The places of a heap's rows, in the order of their keys.
fn sorted(heap: &Heap) -> impl Iterator<Item = Place> {
    // Sorting by the first eight bytes that can differ seldom has to fetch a row.
    let keys = || heap.rows().map(|(_, row)| row.key);
    let shared = keys().reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
    let skipped = shared.map_or(0, <[u8]>::len);
    let lead = |key: &[u8]| {
        let mut lead = [0; 8];
        lead.iter_mut().zip(&key[skipped..]).for_each(|(to, from)| *to = *from);
        u64::from_be_bytes(lead)
    };
    let mut places: Vec<_> = heap.rows().map(|(place, row)| (lead(row.key), place)).collect();
    places.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| heap.get(a.1).key.cmp(heap.get(b.1).key)));
    places.into_iter().map(|(_, place)| place)
}

/// Writes rows and the position that they bring the disk to, atomically.
pub fn write(disk: &dyn Disk, mut stores: Vec<(StoreId, Heap)>, position: Position) -> Result<(), DiskError> {
    stores.sort_unstable_by_key(|(id, _)| *id);
    let mut buckets = BTreeMap::<Vec<u8>, Bucket>::new();
    let rows = stores.iter().flat_map(|(id, heap)| heap.rows().map(|(_, row)| (*id, row)));
    for (id, row) in rows.filter(|(_, row)| row.key.len() >= BUCKET_KEY_BYTES) {
        let key = disk_key(id, row.key);
        if !buckets.contains_key(&key) {
            buckets.insert(key.clone(), decode_bucket(&disk.get(&key)?.unwrap_or_default())?);
        }
        let (bucket, rest) = (buckets.entry(key).or_default(), &row.key[BUCKET_KEY_BYTES..]);
        match row.value {
            Some(value) => bucket.insert(Slice::new(rest), Slice::new(value)),
            None => bucket.remove(rest),
        };
    }

    let mut encoded = vec![VERSION];
    encoded.put_u64(position.index);
    encoded.put_i64(position.offset);
    encoded.put_i64(position.harmless_tombstone);
    let rows = stores.iter().flat_map(|(id, heap)| sorted(heap).map(|place| (*id, heap.get(place))));
    let changes = rows.filter_map(|(id, row)| {
        let key = disk_key(id, row.key);
        let value = match row.key.len() {
            ..BUCKET_KEY_BYTES => row.value.map(Slice::new),
            // The first row of a bucket stands for all of them.
            _ => encode_bucket(&buckets.remove(&key)?),
        };
        Some((Slice::from(key), value))
    });
    disk.write(&mut [(Slice::new(POSITION_KEY), Some(Slice::from(encoded)))].into_iter().chain(changes))
}

fn encode_bucket(bucket: &Bucket) -> Option<Slice> {
    let mut encoded = Vec::new();
    for field in bucket.iter().flat_map(|(rest, value)| [rest, value]) {
        encoded.put_u32(field.len() as u32);
        encoded.put_slice(field);
    }
    (!bucket.is_empty()).then(|| encoded.into())
}

/// Whether the bytes are a bucket of long keys.
#[cfg(feature = "sim")]
pub fn read_bucket(encoded: &[u8]) -> bool {
    decode_bucket(encoded).is_ok()
}

fn decode_bucket(mut encoded: &[u8]) -> Result<Bucket, DiskError> {
    fn field(encoded: &mut &[u8]) -> Option<Slice> {
        let length = encoded.try_get_u32().ok()?;
        encoded.split_off(..length as usize).map(Slice::new)
    }
    let mut bucket = Bucket::new();
    while !encoded.is_empty() {
        let (rest, value) =
            field(&mut encoded).zip(field(&mut encoded)).ok_or_else(|| damaged("long key"))?;
        bucket.insert(rest, value);
    }
    Ok(bucket)
}
