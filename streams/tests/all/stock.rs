//! The topologies of the stock binary.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_streams::testing::{TestDriver, TestDriverBuilder};
use logmill_streams::{Header, Params, Record, Registry};

use crate::Outcome;

type Raw = Option<Vec<u8>>;

fn start(builder: TestDriverBuilder, name: &str) -> Outcome<TestDriver> {
    let driver = builder.build();
    let params = Params::from_iter([("input", "in"), ("output", "out")]);
    driver.submit("job", Arc::new(Registry::stock().build(name, &params)?))?;
    Ok(driver)
}

#[test]
fn word_counts_are_exact_and_rising_through_crashes() -> Outcome {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let driver = start(TestDriver::builder().partitions(3).chaos(seed), "wordcount")?;
        let mut expected = BTreeMap::new();
        for _ in 0..60 {
            let words: Vec<_> = (0..rng.usize(0..8)).map(|_| format!("w{}", rng.u8(0..30))).collect();
            words.iter().for_each(|word| *expected.entry(word.clone()).or_default() += 1);
            driver.topic::<(), String>("in").append([Record::new((), words.join(", ").to_uppercase(), 0)])?;
        }
        driver.run()?;

        assert_eq!(
            BTreeMap::from_iter(driver.table::<String, i64>("counts").rows()?),
            expected,
            "seed {seed}"
        );
        let mut latest = BTreeMap::new();
        for (word, count) in driver.topic::<String, i64>("out").read()? {
            assert!(latest.insert(word, count) < Some(count), "seed {seed}");
        }
        assert_eq!(latest, expected, "seed {seed}");
    }
    Ok(())
}

#[test]
fn invalid_utf8_separates_words_and_a_null_line_has_none() -> Outcome {
    let driver = start(TestDriver::builder(), "wordcount")?;
    driver.topic::<(), Raw>("in").send((), b"caf\xe9 Caf\xc3\x89x\xffy".to_vec())?;
    driver.topic::<(), Raw>("in").send((), None)?;
    let words: Vec<_> =
        driver.table::<String, i64>("counts").rows()?.into_iter().map(|(word, _)| word).collect();
    assert_eq!(words, ["caf", "caféx", "y"]);
    Ok(())
}

#[test]
fn a_hot_word_crosses_the_repartition_once_for_each_commit() -> Outcome {
    let driver = start(TestDriver::builder().partitions(2), "wordcount")?;
    driver.topic::<(), String>("in").append((0..5000).map(|_| Record::new((), "the the".into(), 0)))?;
    driver.run()?;
    assert_eq!(driver.table::<String, i64>("counts").get("the")?, Some(10_000));
    assert_eq!(driver.figures("job")?.shuffled, 2);
    Ok(())
}

#[test]
fn sum_by_key_needs_no_shuffle_and_names_a_bad_number() -> Outcome {
    let driver = start(TestDriver::builder().partitions(2), "sum-by-key")?;
    assert_eq!(driver.plan("job")?.repartition_topics().count(), 0);
    let input = driver.topic::<String, String>("in");
    input.send("a", "40")?;
    input.send("a", " -2\r")?;
    input.delete_at("a", 0)?;
    driver.topic::<(), String>("in").send((), "no key")?;
    assert_eq!(driver.table::<String, i64>("sums").rows()?, [("a".into(), 38)]);

    let error = input.send("a", "4x").unwrap_err().to_string();
    assert!(error.contains("topic in, partition 0, offset 3") && error.contains("\"4x\""), "{error}");
    driver.skip()?;
    let error = input.send("a", i64::MAX.to_string()).unwrap_err().to_string();
    assert!(error.contains("overflows"), "{error}");
    Ok(())
}

#[test]
fn copy_keeps_every_part_of_a_record_and_each_partition() -> Outcome {
    let driver = start(TestDriver::builder().partitions(3).chaos(1), "copy")?;
    let (input, output) = (driver.topic::<Raw, Raw>("in"), driver.topic::<Raw, Raw>("out"));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut bytes = || rng.bool().then(|| vec![rng.u8(..); rng.usize(0..3)]);
        let record = Record::new(bytes(), bytes(), [-1, 5, i64::MAX][rng.usize(0..3)]);
        input.partition(rng.u32(0..3)).append([record.with_header(Header::new("h", vec![rng.u8(..)]))])?;
    }
    driver.run()?;
    for partition in 0..3 {
        assert_eq!(output.partition(partition).all()?, input.partition(partition).all()?);
    }
    Ok(())
}

#[test]
fn a_missing_parameter_or_topology_says_what_to_do() {
    let error = |name| Registry::stock().build(name, &Params::default()).unwrap_err().to_string();
    assert_eq!(error("copy"), "parameter \"input\" is missing; add --param input=VALUE");
    assert_eq!(error("cp"), "this binary has no topology \"cp\"; it has: copy, sum-by-key, wordcount");
}

#[test]
fn a_misspelt_parameter_is_not_passed_over() {
    let mut registry = Registry::default();
    registry.register("large", |job, params| {
        let least = params.parse_or("threshold", 10)?;
        job.stream::<(), i64>("in").filter(move |_, &value| value >= least).to("out");
        Ok(())
    });
    let build =
        |name| registry.build("large", &Params::from_iter([(name, "5")])).map_err(|error| error.to_string());
    let message = "the job has no parameter \"treshold\"; did you mean \"threshold\"?";
    assert_eq!(build("treshold").unwrap_err(), message);
    assert!(build("threshold").is_ok() && build("team").is_ok());
}
