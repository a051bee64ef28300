//! All that a module says to its host during a job, replayed whatever the host asks.
//!
//! The input is messages with a separator between them. One that starts with `?` is a request, and any other
//! is the answer to the host's call.

use std::sync::{Arc, Mutex};

use logmill_streams::{
    BoxError, Grace, JobBuilder, Params, Windows,
    runtime::StageError,
    sandbox::{Define, Guest, Sandbox, SandboxedJob, Serve},
    stock,
    testing::TestDriver,
};

const SEPARATOR: u8 = 0xf5;

type Messages = Arc<Mutex<Vec<Vec<u8>>>>;

/// Takes messages from the end.
struct Replay(Messages, Vec<u8>);

impl Sandbox for Replay {
    fn call(&mut self, _: &[u8], serve: Serve<'_>) -> Result<&[u8], StageError> {
        loop {
            self.1 = self.0.lock().unwrap().pop().ok_or_else(|| StageError::new("the module is silent"))?;
            match self.1.strip_prefix(b"?") {
                Some(request) => serve(request, &mut Vec::new())?,
                None => return Ok(&self.1),
            }
        }
    }
}

struct Recorder(Messages, Vec<u8>, Guest, Define);

impl Sandbox for Recorder {
    fn call(&mut self, message: &[u8], serve: Serve<'_>) -> Result<&[u8], StageError> {
        let Self(messages, answer, guest, define) = self;
        *answer = guest.call(*define, message, &mut |request, answer| {
            messages.lock().unwrap().push([b"?", request].concat());
            serve(request, answer)
        });
        messages.lock().unwrap().push(answer.clone());
        Ok(answer)
    }
}

fn run_job(spawn: impl Fn() -> Box<dyn Sandbox> + Send + Sync + 'static) -> bool {
    let params = [("input", "in"), ("output", "out")].map(|(name, value)| (name.into(), value.into()));
    let driver = TestDriver::builder().partitions(1).wall_clock(5000).build();
    let send = |line| driver.topic::<(), String>("in").send((), line);
    let submitted = driver.submit("job", Arc::new(SandboxedJob::new(move || Ok(spawn()), params)));
    submitted.and_then(|()| ["to be", "be"].into_iter().try_for_each(send)).is_ok()
}

pub fn run(input: &[u8]) -> bool {
    let messages = Arc::new(Mutex::new(input.rsplit(|byte| *byte == SEPARATOR).map(Vec::from).collect()));
    run_job(move || Box::new(Replay(Arc::clone(&messages), Vec::new())))
}

fn windows(job: &JobBuilder, _: &Params) -> Result<(), BoxError> {
    let second = Windows::tumbling(std::time::Duration::from_secs(1));
    let lines = job.stream::<(), String>("in").group_by(|_, line| line.clone());
    lines.windowed_by(second, Grace::of(std::time::Duration::ZERO)).final_results().count("counts");
    Ok(())
}

pub fn samples() -> Vec<Vec<u8>> {
    let record = |define: Define| {
        let messages = Messages::default();
        let shared = messages.clone();
        assert!(run_job(move || Box::new(Recorder(shared.clone(), Vec::new(), Guest::default(), define))));
        messages.lock().unwrap().join(&SEPARATOR)
    };
    vec![record(stock::copy), record(stock::word_count), record(windows)]
}
