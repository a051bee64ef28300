//! The process's one wasmtime engine, and the thread whose ticks end calls that run too long.

use std::{sync::OnceLock, time::Duration};

use logmill_streams::runtime::StageError;
use wasmtime::{Config, Engine};

/// The limit counts ticks rather than time, so a pause of the whole process fails no job.
pub const TICK: Duration = Duration::from_millis(250);

pub fn engine() -> Result<&'static Engine, StageError> {
    static ENGINE: OnceLock<Result<Engine, StageError>> = OnceLock::new();
    let start = || {
        let engine = Engine::new(Config::new().epoch_interruption(true).wasm_multi_memory(false))?;
        let ticked = engine.clone();
        std::thread::Builder::new().name("wasm-clock".into()).spawn(move || {
            loop {
                std::thread::sleep(TICK);
                ticked.increment_epoch();
            }
        })?;
        Ok(engine)
    };
    let failed =
        |error: wasmtime::Error| StageError::new(format!("this node cannot run WebAssembly: {error:#}"));
    ENGINE.get_or_init(|| start().map_err(failed)).as_ref().map_err(Clone::clone)
}
