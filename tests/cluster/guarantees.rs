//! The manual's table of faults names tests as its evidence, so they must exist.

use std::{fs, path::Path};

use crate::faults::disks::files;

#[test]
fn every_test_that_the_guarantees_cite_exists() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let code: String = ["broker", "storage", "tests/cluster", "tests/simulator"]
        .iter()
        .flat_map(|folder| files(&repository.join(folder)))
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let manual = fs::read_to_string(repository.join("docs/guarantees.md")).unwrap();
    let (_, faults) = manual.split_once("## Each fault and its tests").unwrap();
    let rows = faults.lines().filter(|line| line.starts_with('|'));
    let cited: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    assert!(!cited.is_empty());

    let exists = |name: &str| code.contains(&format!("fn {name}(")) || code.contains(&format!(" {name}: "));
    let missing: Vec<_> = cited.into_iter().filter(|name| !exists(name)).collect();
    assert!(missing.is_empty(), "no test has these names: {missing:?}");
}
