//! Damaging, deleting and filling what is on a node's disk.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use fastrand::Rng;

/// No disk is filled that has more room than this.
const MOST_BALLAST: u64 = 1 << 30;

/// Every file under a folder, which may be changing, in order of name.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// A place before the zeros that end the file, most of which are only reserved space.
fn used_place(path: &Path, rng: &mut Rng) -> Option<(u64, u8)> {
    let bytes = fs::read(path).ok()?;
    let place = rng.usize(..=bytes.iter().rposition(|byte| *byte != 0)?);
    Some((place as u64, bytes[place]))
}

/// Flips one bit in place, as a running node can suffer it.
fn flip(path: &Path, rng: &mut Rng) -> Option<String> {
    let (place, byte) = used_place(path, rng)?;
    File::options().write(true).open(path).ok()?.write_all_at(&[byte ^ (1 << rng.u8(..8))], place).ok()?;
    Some(format!("a bit of byte {place} flipped"))
}

fn truncate(path: &Path, rng: &mut Rng) -> Option<String> {
    let (length, _) = used_place(path, rng)?;
    File::options().write(true).open(path).ok()?.set_len(length).ok()?;
    Some(format!("cut to {length} bytes"))
}

/// Harms a few files of a data directory, and says how. Those of a running node only have bits flipped.
pub fn damage(data_dir: &Path, running: bool, rng: &mut Rng) -> String {
    let all = files(data_dir);
    // Logs would otherwise get nearly all of it.
    let others: Vec<_> = all.iter().filter(|path| !path.starts_with(data_dir.join("partitions"))).collect();
    let mut done = Vec::new();
    for _ in 0..rng.u32(3..10) {
        let path = if rng.u8(..8) == 0 { rng.choice(&others).copied() } else { rng.choice(&all) }.unwrap();
        let folder = path.parent().filter(|folder| *folder != data_dir);
        let harm = match if running { 0 } else { rng.u8(..6) } {
            0..3 => flip(path, rng),
            3 => truncate(path, rng),
            4 => fs::remove_file(path).ok().map(|()| "deleted".to_owned()),
            _ => folder
                .and_then(|folder| fs::remove_dir_all(folder).ok())
                .map(|()| "its folder deleted".into()),
        };
        done.extend(harm.map(|harm| format!("{}: {harm}", path.strip_prefix(data_dir).unwrap().display())));
    }
    done.join("; ")
}

/// Whether the folder is a small file system of its own, which can be filled without harm to anything else.
pub fn can_fill(disk: &Path) -> bool {
    let device = |path: &Path| path.metadata().unwrap().dev();
    let size = rustix::fs::statvfs(disk).map(|stats| stats.f_blocks * stats.f_frsize).unwrap();
    device(disk) != device(disk.parent().unwrap()) && size <= MOST_BALLAST
}

/// Takes every free block.
pub fn fill(disk: &Path) {
    assert!(can_fill(disk));
    let mut ballast = File::options().create(true).append(true).open(disk.join("ballast")).unwrap();
    let block = vec![1; 1 << 20];
    let error = std::iter::repeat_with(|| ballast.write_all(&block)).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
}

pub fn make_room(disk: &Path) {
    fs::remove_file(disk.join("ballast")).unwrap();
}
