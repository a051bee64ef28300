//! The protocol, with the guest in this process. `tests/interop/wasm` runs it in real modules.

use std::sync::Arc;

use super::{
    Define, Guest, Sandbox, SandboxedJob, Serve,
    wire::{OK, Write},
};
use crate::{
    BoxError, Header, JobBuilder, Params, Record, Registry,
    runtime::{ErrorPolicy, JobCode, Outlook, StageError},
    stock,
    testing::{TestDriver, TestError},
};

/// Changes a message on its way from the guest.
type Tamper = Arc<dyn Fn(&mut Vec<u8>) + Send + Sync>;

struct InProcess {
    guest: Guest,
    define: Define,
    tamper: Tamper,
    answer: Vec<u8>,
}

impl Sandbox for InProcess {
    fn call(&mut self, message: &[u8], serve: Serve<'_>) -> Result<&[u8], StageError> {
        let mut failure = None;
        self.answer = self.guest.call(self.define, message, &mut |request, answer| {
            let mut request = request.to_vec();
            (self.tamper)(&mut request);
            serve(&request, answer).inspect_err(|error| failure = Some(error.clone()))
        });
        (self.tamper)(&mut self.answer);
        failure.map_or(Ok(&self.answer), Err)
    }
}

const PARAMS: [(&str, &str); 2] = [("input", "in"), ("output", "out")];

fn sandboxed(define: Define, tamper: Tamper) -> Arc<dyn JobCode> {
    let spawn =
        move || {
            Ok(Box::new(InProcess {
                guest: Guest::default(),
                define,
                tamper: tamper.clone(),
                answer: Vec::new(),
            }) as _)
        };
    Arc::new(SandboxedJob::new(spawn, PARAMS.map(|(name, value)| (name.to_owned(), value.to_owned()))))
}

/// Runs a job natively and in a sandbox, and gives what both gave.
fn both_ways<T: PartialEq + std::fmt::Debug>(
    define: Define,
    policy: ErrorPolicy,
    run: impl Fn(&TestDriver) -> Result<T, TestError>,
) -> T {
    let mut registry = Registry::default();
    registry.register("job", define);
    let native: Arc<dyn JobCode> = Arc::new(registry.build("job", &Params::from_iter(PARAMS)).unwrap());
    let [native, sandboxed] = [native, sandboxed(define, Arc::new(|_| {}))].map(|code| {
        let driver = TestDriver::builder().partitions(3).on_error(policy).max_batch_bytes(2000).build();
        driver.submit("job", code).unwrap();
        run(&driver).unwrap()
    });
    assert_eq!(native, sandboxed);
    native
}

#[test]
fn state_survives_a_crash() {
    let counts = both_ways(stock::word_count, ErrorPolicy::Fail, |driver| {
        for line in ["to be or", "not to be"] {
            driver.topic::<(), String>("in").send((), line)?;
            driver.crash();
        }
        Ok((driver.table::<String, i64>("counts").rows()?, driver.topic::<String, i64>("out").read()?.len()))
    });
    assert_eq!(
        counts,
        (
            [("be", 2), ("not", 1), ("or", 1), ("to", 2)]
                .map(|(word, count)| (word.to_owned(), count))
                .to_vec(),
            6
        )
    );
}

#[test]
fn headers_and_nulls_cross_unchanged() {
    let mut record = Record::<Option<String>, Option<String>>::new(None, Some(String::new()), 7);
    record.headers = vec![Header::new("a", "1"), Header { key: "a".into(), value: None }];
    let copied = both_ways(stock::copy, ErrorPolicy::Fail, |driver| {
        driver.topic("in").append([record.clone()])?;
        driver.run()?;
        driver.topic::<Option<String>, Option<String>>("out").read_records()
    });
    assert_eq!(copied, [record]);
}

#[test]
fn an_output_that_is_too_large_follows_the_error_policy() {
    fn repeat(job: &JobBuilder, _: &Params) -> Result<(), BoxError> {
        job.stream::<String, i64>("in").map_values(|count| "x".repeat(count as usize)).to("out");
        Ok(())
    }
    let (written, dead) = both_ways(repeat, ErrorPolicy::DeadLetter, |driver| {
        [1, 5000, 2]
            .into_iter()
            .try_for_each(|count: i64| driver.topic::<String, i64>("in").send("k", count))?;
        Ok((
            driver.topic::<String, String>("out").read()?,
            driver.topic::<String, i64>("job-dead-letters").read()?,
        ))
    });
    assert_eq!(written, [("k".into(), "x".into()), ("k".into(), "xx".into())]);
    assert_eq!(dead, [("k".into(), 5000)]);
}

#[test]
fn a_plan_for_another_jobs_topics_is_refused() {
    let rename: Tamper = Arc::new(|bytes| {
        if let Some(at) = bytes.windows(17).position(|text| text == b"\"changelog\":\"job-") {
            bytes[at + 13] = b'm';
        }
    });
    let error =
        TestDriver::builder().build().submit("job", sandboxed(stock::word_count, rename)).unwrap_err();
    assert!(error.to_string().contains("cannot be read"), "{error}");
}

#[test]
fn a_damaged_message_never_panics_the_host() {
    let mut failures = 0;
    for seed in 0..300 {
        let random = std::sync::Mutex::new(fastrand::Rng::with_seed(seed));
        let damage: Tamper = Arc::new(move |bytes| {
            let mut random = random.lock().unwrap();
            let at = random.usize(..bytes.len());
            match random.u8(..60) {
                0 => bytes.truncate(at),
                1 => bytes[at] = random.u8(..),
                2 => bytes[at..].fill(0xff),
                _ => {}
            }
        });
        let driver = TestDriver::builder().partitions(2).build();
        let run = driver.submit("job", sandboxed(stock::word_count, damage));
        failures += usize::from(
            run.and_then(|()| driver.topic::<(), String>("in").send((), "to be or not to be")).is_err(),
        );
    }
    assert!(failures > 50, "only {failures} runs were damaged enough to fail");
}

#[test]
fn a_flush_that_never_ends_fails_the_job() {
    let answer = |unflushed_bytes| {
        let mut bytes = vec![OK];
        bytes.outlook(Outlook { unflushed_bytes, ..Outlook::default() });
        bytes
    };
    let never_done: Tamper = Arc::new(move |bytes| {
        if *bytes == answer(0) {
            *bytes = answer(1);
        }
    });
    let driver = TestDriver::builder().build();
    let run = driver.submit("job", sandboxed(stock::word_count, never_done));
    let error = run.and_then(|()| driver.topic::<(), String>("in").send((), "word")).unwrap_err();
    assert!(error.to_string().contains("after 16 flushes"), "{error}");
}

#[test]
fn writing_over_256_mib_in_one_call_fails_the_job() {
    fn multiply(job: &JobBuilder, _: &Params) -> Result<(), BoxError> {
        let half_a_mib = |_| "x".repeat(512 << 10);
        job.stream::<String, i64>("in").flat_map_values(move |count| (0..count).map(half_a_mib)).to("out");
        Ok(())
    }
    let driver = TestDriver::builder().build();
    driver.submit("job", sandboxed(multiply, Arc::new(|_| {}))).unwrap();
    let error = driver.topic::<String, i64>("in").send("k", 520_i64).unwrap_err();
    assert!(error.to_string().contains("wrote over 256 MiB"), "{error}");
}
