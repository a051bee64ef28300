//! A quick slice of each fuzz target: its samples, its past findings, and seeded mutations of the samples.
//!
//! `FUZZ_SECONDS` mutates for that long, `FUZZ_SEED` picks other mutations, and `FUZZ_TARGET` one target.

mod mutation;
mod targets;

use std::{
    collections::BTreeMap,
    fs,
    panic::catch_unwind,
    path::Path,
    time::{Duration, Instant},
};

use fastrand::Rng;
use logmill_kafka::protocol::ApiVersionsRequest;

use self::{
    mutation::mutate,
    targets::{TARGETS, Target},
};
use crate::{faults::disks::files, kafka_client::batch, kafka_cluster::Kafka};

const QUICK_INPUTS: usize = 400;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

fn mutations(samples: &[Vec<u8>]) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = Rng::with_seed(variable("FUZZ_SEED").unwrap_or(0));
    let end = variable("FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let wanted = move |count: &usize| end.map_or(*count < QUICK_INPUTS, |end| Instant::now() < end);
    (0..).take_while(wanted).map(move |_| mutate(samples, &mut rng))
}

/// Gives the shortest input for each kind of panic.
fn fuzz(target: &Target) -> BTreeMap<String, Vec<u8>> {
    let samples = (target.samples)();
    for sample in &samples {
        assert!((target.run)(sample), "{} refuses its sample {}", target.name, sample.escape_ascii());
    }
    let past = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/findings").join(target.name));
    let (mut accepted, mut refused, mut panics) = (0, 0, BTreeMap::<_, Vec<_>>::new());
    for input in past.iter().map(|path| fs::read(path).unwrap()).chain(mutations(&samples)) {
        match catch_unwind(|| (target.run)(&input)) {
            Ok(true) => accepted += 1,
            Ok(false) => refused += 1,
            Err(panic) => {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                let kind: String = message.chars().filter(|symbol| !symbol.is_numeric()).take(60).collect();
                if panics.get(&kind).is_none_or(|known| input.len() < known.len()) {
                    panics.insert(kind, input);
                }
            }
        }
    }
    println!("{}: {accepted} inputs accepted and {refused} refused", target.name);
    assert!(accepted > 0 && refused > 0, "the mutations of {} all go one way", target.name);
    panics
}

#[test]
fn no_input_panics_a_parser() {
    let (only, mut findings) = (std::env::var("FUZZ_TARGET").ok(), Vec::new());
    let chosen: Vec<_> =
        TARGETS.iter().filter(|target| only.as_ref().is_none_or(|name| name == target.name)).collect();
    assert!(!chosen.is_empty(), "there is no target {only:?}");
    for target in chosen {
        for (panic, input) in fuzz(target) {
            let path = std::env::temp_dir().join(format!("{}-{:08x}", target.name, crc32fast::hash(&input)));
            fs::write(&path, input).unwrap();
            findings.push((path, panic));
        }
    }
    assert!(findings.is_empty(), "once fixed, keep these in tests/fuzz/findings: {findings:#?}");
}

#[test]
fn a_panic_behind_a_rare_input_is_found() {
    let run = |input: &[u8]| {
        assert_ne!(input.get(..2), Some(&[0xff, 0xff][..]), "a planted bug");
        input.len() == 4
    };
    let panics = fuzz(&Target { name: "planted", run, samples: || vec![vec![0; 4]] });
    assert!(panics.keys().any(|panic| panic.contains("a planted bug")), "{panics:?}");
}

/// The handlers behind the parser. The cluster fails the test if its node has panicked.
#[tokio::test]
async fn no_kafka_request_panics_a_node() {
    let (kafka, mut client) = Kafka::with_topic("t").await;
    client.produce("t", &batch(&["a:1"])).await.unwrap();
    let samples = targets::kafka::samples();
    for frame in
        samples.clone().into_iter().chain(mutations(&samples).filter(|frame| targets::kafka::run(frame)))
    {
        let mut client = kafka.any().await;
        client.send_bytes(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await;
        // Some requests rightly wait, and some have no answer.
        let _ = tokio::time::timeout(Duration::from_millis(20), client.next_frame()).await;
    }
    assert!(!kafka.any().await.call(&ApiVersionsRequest::default()).await.apis.is_empty());
}
