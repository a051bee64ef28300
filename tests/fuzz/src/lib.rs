//! Runs the fuzz targets under libFuzzer.

#[path = "../../cluster/fuzz/targets/mod.rs"]
mod targets;

use std::{fs, path::Path};

fn find(name: &str) -> &'static targets::Target {
    targets::TARGETS.iter().find(|target| target.name == name).expect("each binary has a target")
}

/// Puts a target's samples into its corpus, which libFuzzer reads afterwards.
pub fn plant_samples(name: &str) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&corpus).unwrap();
    for (number, sample) in (find(name).samples)().into_iter().enumerate() {
        fs::write(corpus.join(format!("sample-{number}")), sample).unwrap();
    }
}

pub fn run(name: &str, input: &[u8]) {
    (find(name).run)(input);
}

/// The whole of a binary, which is named after its target.
#[macro_export]
macro_rules! fuzz {
    () => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::plant_samples(env!("CARGO_BIN_NAME")),
            |input: &[u8]| { $crate::run(env!("CARGO_BIN_NAME"), input) }
        );
    };
}
