//! Runs Logmill jobs that are compiled to WebAssembly, with wasmtime.
//!
//! This crate is internal to Logmill, and may change in any release.
//!
//! A module can import only the two functions through which it reaches its task, so it has no files, network
//! or clock. Its memory and the time of each call are limited.

mod engine;
mod instance;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use logmill_broker::ModuleLoader;
use logmill_streams::{
    runtime::{JobCode, StageError},
    sandbox::{Sandbox, SandboxedJob},
};
use parking_lot::Mutex;

use self::instance::{Compiled, Instance};

/// Submitting a job and then running it load the same module, and so do jobs that differ only in parameters.
const REMEMBERED_MODULES: usize = 4;

/// Loads modules for a node. Set it as [`NodeConfig::wasm`](logmill_broker::NodeConfig::wasm).
#[derive(Default)]
pub struct WasmRuntime {
    recent: Mutex<VecDeque<Arc<Module>>>,
}

/// A module that is compiled on first use.
struct Module {
    bytes: Bytes,
    compiled: OnceLock<Result<Compiled, StageError>>,
}

impl Module {
    fn compiled(&self) -> Result<&Compiled, StageError> {
        self.compiled.get_or_init(|| Compiled::new(&self.bytes)).as_ref().map_err(Clone::clone)
    }
}

impl WasmRuntime {
    fn module(&self, bytes: Bytes) -> Arc<Module> {
        let mut recent = self.recent.lock();
        if let Some(known) = recent.iter().find(|known| known.bytes == bytes) {
            return known.clone();
        }
        let module = Arc::new(Module { bytes, compiled: OnceLock::new() });
        recent.push_front(module.clone());
        recent.truncate(REMEMBERED_MODULES);
        // A standby should not begin compiling only when it takes over. Without a thread, it does.
        let early = module.clone();
        let _ = std::thread::Builder::new().name("wasm-compile".into()).spawn(move || _ = early.compiled());
        module
    }
}

impl ModuleLoader for WasmRuntime {
    fn load(&self, module: Bytes, params: &BTreeMap<String, String>) -> Arc<dyn JobCode> {
        let module = self.module(module);
        let spawn = move || Ok(Box::new(Instance::new(module.compiled()?)?) as Box<dyn Sandbox>);
        Arc::new(SandboxedJob::new(spawn, params.clone()))
    }
}

impl std::fmt::Debug for WasmRuntime {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("WasmRuntime")
    }
}
