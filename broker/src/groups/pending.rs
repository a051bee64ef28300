//! The offsets that wait for a transaction, as a partition of the groups' topic has them.

use std::collections::{BTreeMap, BTreeSet};

use logmill_proto::v1::Error;
use prost::Message;

use super::records::{Key, PENDING_OFFSET, StoredOffset};
use crate::{coordinator::decode_value, error::unavailable, partition::Partition};

/// Each group, producer id and serial of a transaction that has some. It may wait for the disk.
pub(crate) fn pending_offsets(partition: &Partition) -> Result<BTreeSet<(String, i64, u64)>, Error> {
    let mut pending = BTreeMap::new();
    let replayed = partition.replay(0, |record| {
        let key = Key::decode(record.key.unwrap_or_default()).map_err(|error| error.to_string())?;
        let place = (key.group, key.producer_id, key.topic, key.partition);
        match record.value {
            _ if key.kind != PENDING_OFFSET => None,
            Some(value) => {
                let offset: StoredOffset = decode_value(value).map_err(|error| error.to_string())?;
                pending.insert(place, offset.serial)
            }
            None => pending.remove(&place),
        };
        Ok(())
    });
    replayed.map_err(|error| unavailable(error.to_string()))?;
    Ok(pending.into_iter().map(|((group, producer_id, ..), serial)| (group, producer_id, serial)).collect())
}
