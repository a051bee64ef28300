//! Random writes, commits, checkpoints and restarts, checked against plain maps.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;

use super::{disk::MAX_DISK_KEY_BYTES, *};
use crate::jobs::driver::database::Database;

type Model = BTreeMap<(StoreId, Vec<u8>), Vec<u8>>;
type Change = (StoreId, Vec<u8>, Option<Vec<u8>>);

fn random_key(rng: &mut Rng) -> Vec<u8> {
    let padding = if rng.u8(..16) == 0 { MAX_DISK_KEY_BYTES - rng.usize(5..8) } else { 0 };
    let tail = (0..rng.usize(..4)).map(|_| [0, 1, 7, u8::MAX][rng.usize(..4)]);
    std::iter::repeat_n(u8::MAX, padding).chain(tail).collect()
}

fn replay(store: &mut Store, changelog: &[Change]) {
    for (id, key, value) in &changelog[store.position().index as usize..] {
        store.apply(*id, key, value.as_deref());
    }
    store.advance(Position { index: changelog.len() as u64, ..Position::START });
}

/// Returns how many checkpoints were written.
fn check_against_model(seed: u64, steps: usize, budget: usize, open: impl Fn() -> Arc<dyn Disk>) -> usize {
    let mut rng = Rng::with_seed(seed);
    let (mut store, mut overlay) = (Store::new(open(), &Budget::new(budget)), Overlay::default());
    let (mut model, mut committed) = (Model::new(), Model::new());
    let (mut changelog, mut in_flight) = (Vec::<Change>::new(), false);
    let (mut checkpoint, mut written) = (None::<Checkpoint>, 0);
    for _ in 0..steps {
        let (id, key) = (StoreId(rng.u32(..2) * u32::MAX), random_key(&mut rng));
        match rng.u8(..100) {
            ..35 => {
                let value = vec![rng.u8(..); rng.usize(..40)];
                overlay.set(id, &key, Some(&value));
                model.insert((id, key), value);
            }
            35..50 => {
                overlay.delete(&store, id, &key);
                model.remove(&(id, key));
            }
            50..70 => {
                let found = overlay.get(&store, id, &key).unwrap().map(|value| value.to_vec());
                assert_eq!(found.as_ref(), model.get(&(id, key)), "seed {seed}");
            }
            70..80 => {
                let before = rng.bool().then(|| random_key(&mut rng));
                let range = KeyRange { from: &key, before: before.as_deref(), reverse: rng.bool() };
                let rows = overlay.range(&mut store, id, range).map(Result::unwrap);
                let found: Vec<_> = rows.map(|(key, value)| (key.to_vec(), value.to_vec())).collect();
                let rows = model.iter().filter(|((other, key), _)| *other == id && range.contains(key));
                let mut expected: Vec<_> =
                    rows.map(|((_, key), value)| (key.clone(), value.clone())).collect();
                if range.reverse {
                    expected.reverse();
                }
                assert!(found == expected, "seed {seed}: {} rows for {}", found.len(), expected.len());
            }
            80..92 if in_flight => {
                replay(&mut store, &changelog);
                overlay.release();
                in_flight = false;
            }
            80..92 => {
                let sealed = overlay.seal();
                changelog.extend(sealed.map(|(id, row)| (id, row.key.to_vec(), row.value.map(Vec::from))));
                (committed, in_flight) = (model.clone(), true);
            }
            92..99 => match checkpoint.take() {
                None => checkpoint = store.begin_checkpoint(),
                Some(_) if rng.u8(..4) == 0 => store.finish_checkpoint(false),
                Some(checkpoint) => {
                    checkpoint.run().unwrap();
                    store.finish_checkpoint(true);
                    written += 1;
                }
            },
            _ => {
                drop((store, checkpoint.take()));
                // A restart with room to spare reads the checkpoint into memory.
                store = Store::new(open(), &Budget::new(if rng.bool() { budget } else { 1 << 30 }));
                store.load().unwrap();
                store.pin(if rng.bool() { &[StoreId(0)] } else { &[] }).unwrap();
                replay(&mut store, &changelog);
                (overlay, model, in_flight) = (Overlay::default(), committed.clone(), false);
            }
        }
    }
    written
}

#[test]
fn a_store_behaves_like_a_map_whatever_its_budget() {
    let mut checkpoints = 0;
    for seed in 0..40 {
        let disk = MemoryDisk::default();
        checkpoints += check_against_model(seed, 1500, 1 << (seed % 20), || Arc::new(disk.clone()));
    }
    assert!(checkpoints > 200, "only {checkpoints} checkpoints");
}

#[test]
fn a_store_on_fjall_behaves_like_a_map() {
    let directory = tempfile::tempdir().unwrap();
    let open = || Database::new(directory.path().join("state"), 1 << 20).disk("store".into());
    assert!(check_against_model(1, 1500, 1000, open) > 5);
}

#[test]
fn a_store_that_fits_its_budget_creates_no_database() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("state");
    check_against_model(2, 500, 1 << 30, || Database::new(path.clone(), 1 << 20).disk("store".into()));
    assert!(!path.exists());
}

#[test]
fn a_cleared_store_stays_empty_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let open = || {
        let disk = Database::new(directory.path().join("state"), 1 << 20).disk("store".into());
        let mut store = Store::new(disk, &Budget::new(0));
        store.load().map(|()| store).unwrap()
    };
    let mut store = open();
    replay(&mut store, &[(StoreId(0), b"a".to_vec(), Some(b"1".to_vec()))]);
    store.begin_checkpoint().unwrap().run().unwrap();
    drop(store);

    let mut store = open();
    assert_eq!(store.get(StoreId(0), b"a").unwrap().as_deref(), Some(&b"1"[..]));
    store.clear().unwrap();
    drop(store);
    let store = open();
    assert_eq!((store.position(), store.get(StoreId(0), b"a").unwrap().as_deref()), (Position::START, None));
}

#[test]
fn only_a_row_that_was_never_sealed_goes_without_a_tombstone() {
    let (mut store, id) = (Store::new(Arc::new(MemoryDisk::default()), &Budget::new(1 << 20)), StoreId(0));
    replay(&mut store, &[(id, b"committed".to_vec(), Some(b"1".to_vec()))]);
    let mut overlay = Overlay::default();
    overlay.set(id, b"sealed", Some(b"1"));
    assert_eq!(overlay.seal().count(), 1);
    for key in [&b"committed"[..], b"sealed", b"new"] {
        overlay.set(id, key, Some(b"2"));
        overlay.delete(&store, id, key);
    }
    overlay.release();
    let changes: Vec<_> = overlay.seal().map(|(_, row)| (row.key, row.value)).collect();
    assert_eq!(changes, [(&b"committed"[..], None), (b"sealed", None)]);
}

#[test]
fn a_store_whose_rows_came_and_went_has_room_after_a_checkpoint() {
    let mut store = Store::new(Arc::new(MemoryDisk::default()), &Budget::new(1));
    replay(&mut store, &[Some(b"1".to_vec()), None].map(|value| (StoreId(0), b"a".to_vec(), value)));
    assert!(store.is_full());
    store.begin_checkpoint().unwrap().run().unwrap();
    store.finish_checkpoint(true);
    assert!(!store.is_full());
}

#[test]
fn a_checkpoint_of_an_unknown_format_is_not_read() {
    let disk = MemoryDisk::default();
    disk.write(&mut [([0].into(), Some([9; 25].into()))].into_iter()).unwrap();
    let error = Store::new(Arc::new(disk), &Budget::new(0)).load().unwrap_err();
    assert_eq!(error.0, "it has format 9, and this release reads 1");
}
