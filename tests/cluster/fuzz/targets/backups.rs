//! A backup, as `backup verify` and a restore read it.

use std::sync::LazyLock;

use logmill_broker::offline::BackupCheck;

const BACKUP: &[u8] = include_bytes!("../../../fixtures/0.1.0.backup");
const HEADER_BYTES: usize = 8;
const CHECKSUM_BYTES: usize = 4;

pub static ITEMS: LazyLock<Vec<&[u8]>> = LazyLock::new(|| {
    let mut rest = &BACKUP[HEADER_BYTES + CHECKSUM_BYTES..];
    let next = || {
        let (length, tail) = rest.split_first_chunk()?;
        let (item, tail) = tail[CHECKSUM_BYTES..].split_at(u32::from_le_bytes(*length) as usize);
        rest = &tail[CHECKSUM_BYTES..];
        Some(item)
    };
    std::iter::from_fn(next).collect()
});

fn sealed(items: &[&[u8]]) -> Vec<u8> {
    let (mut bytes, mut checksum) = (Vec::new(), crc32fast::Hasher::new());
    let mut put = |part: &[u8]| {
        checksum.update(part);
        bytes.extend(part);
        bytes.extend(checksum.clone().finalize().to_le_bytes());
    };
    put(&BACKUP[..HEADER_BYTES]);
    for item in items {
        put(&(item.len() as u32).to_le_bytes());
        put(item);
    }
    bytes
}

fn is_whole(bytes: &[u8], piece_bytes: usize) -> bool {
    let mut check = BackupCheck::default();
    bytes.chunks(piece_bytes).try_for_each(|piece| check.feed(piece)).and_then(|()| check.finish()).is_ok()
}

/// The first byte picks an item, and the rest replaces it. The rest is also tried as a whole file.
pub fn run(input: &[u8]) -> bool {
    let Some((choice, item)) = input.split_first() else { return false };
    is_whole(item, 1 + usize::from(*choice));
    let mut items = ITEMS.clone();
    items[usize::from(*choice) % ITEMS.len()] = item;
    is_whole(&sealed(&items), 1000 + usize::from(*choice))
}

pub fn samples() -> Vec<Vec<u8>> {
    (0..=u8::MAX).zip(ITEMS.iter()).map(|(choice, item)| [&[choice], *item].concat()).collect()
}
