//! One instance of a module: the sandbox of one task.

use std::{ptr::NonNull, time::Duration};

use logmill_streams::{
    runtime::StageError,
    sandbox::{Sandbox, Serve, VERSION},
};
use wasmtime::{Caller, InstancePre, Linker, Memory, Module, ResourceLimiter, Store, Trap, TypedFunc};

use crate::engine::{TICK, engine};

const MAX_MEMORY_BYTES: usize = 512 << 20;
const MAX_TABLE_ELEMENTS: usize = 1 << 20;
const MAX_CALL_TIME: Duration = Duration::from_secs(10);
const HOW_TO_BUILD: &str = "build a crate from `logmill job new` for wasm32-unknown-unknown";

/// A module that is compiled and linked.
pub struct Compiled(InstancePre<Context>);

pub struct Instance {
    store: Store<Context>,
    memory: Memory,
    buffer: TypedFunc<u32, u32>,
    call: TypedFunc<(), u64>,
}

/// What the imported functions can reach.
#[derive(Default)]
struct Context {
    memory: Option<Memory>,
    /// Set only while [`Instance::call`] runs the guest.
    server: Option<Server>,
    /// The answer to the last request.
    answer: Vec<u8>,
    limits: Limits,
}

#[derive(Default)]
struct Limits;

/// A [`Serve`] without its lifetime, since wasmtime wants a store's data to be `'static`.
struct Server(NonNull<Serve<'static>>);

impl Compiled {
    pub fn new(bytes: &[u8]) -> Result<Self, StageError> {
        if !bytes.starts_with(b"\0asm") {
            return Err(StageError::new(format!("the file is not a WebAssembly module; {HOW_TO_BUILD}")));
        }
        let engine = engine()?;
        let unusable = |error: wasmtime::Error| {
            StageError::new(format!("the module cannot be used: {error:#}; {HOW_TO_BUILD}"))
        };
        let module = Module::from_binary(engine, bytes).map_err(unusable)?;
        if let Some(import) = module.imports().find(|import| import.module() != "logmill") {
            let name = format!("{}::{}", import.module(), import.name());
            return Err(StageError::new(format!(
                "the module imports {name:.100?}, but a job gets no files, network or clock; {HOW_TO_BUILD}"
            )));
        }
        let mut linker = Linker::new(engine);
        linker.func_wrap("logmill", "request", request).map_err(unusable)?;
        linker.func_wrap("logmill", "answer", answer).map_err(unusable)?;
        linker.instantiate_pre(&module).map(Self).map_err(unusable)
    }
}

impl Instance {
    pub fn new(compiled: &Compiled) -> Result<Self, StageError> {
        let mut store = Store::new(engine()?, Context::default());
        store.limiter(|context| &mut context.limits);
        start_clock(&mut store);
        let instance = compiled.0.instantiate(&mut store).map_err(explain)?;
        let no_job = || {
            StageError::new(format!(
                "the module holds no job; call logmill_streams::export_job! in it, or {HOW_TO_BUILD}"
            ))
        };
        let version =
            instance.get_typed_func::<(), u32>(&mut store, "logmill_version").map_err(|_| no_job())?;
        match version.call(&mut store, ()).map_err(explain)? {
            VERSION => {}
            other => {
                let message = format!(
                    "the module has interface version {other}, and this node runs version {VERSION}; upgrade the cluster"
                );
                return Err(StageError::new(message));
            }
        }
        let memory = instance.get_memory(&mut store, "memory").ok_or_else(no_job)?;
        let buffer = instance.get_typed_func(&mut store, "logmill_buffer").map_err(|_| no_job())?;
        let call = instance.get_typed_func(&mut store, "logmill_call").map_err(|_| no_job())?;
        store.data_mut().memory = Some(memory);
        Ok(Self { store, memory, buffer, call })
    }
}

impl Sandbox for Instance {
    fn call(&mut self, message: &[u8], mut serve: Serve<'_>) -> Result<&[u8], StageError> {
        // A panic in the last call would have left its server behind.
        self.store.data_mut().server = None;
        start_clock(&mut self.store);
        let length = u32::try_from(message.len()).map_err(|_| out_of_bounds())?;
        let start = self.buffer.call(&mut self.store, length).map_err(explain)?;
        self.memory.write(&mut self.store, start as usize, message).map_err(|_| out_of_bounds())?;

        self.store.data_mut().server = Some(Server(NonNull::from(&mut serve).cast()));
        let answer = self.call.call(&mut self.store, ());
        self.store.data_mut().server = None;
        let answer = answer.map_err(explain)?;
        slice(self.memory.data(&self.store), (answer >> 32) as u32, answer as u32)
    }
}

fn request(mut caller: Caller<'_, Context>, start: u32, length: u32) -> wasmtime::Result<u32> {
    let (memory, context) = caller.data().memory.ok_or_else(out_of_turn)?.data_and_store_mut(&mut caller);
    let mut server = context.server.as_ref().ok_or_else(out_of_turn)?.0;
    // SAFETY: the pointer is set only for the length of the guest's call in `Instance::call`, whose frame
    // owns the reference behind it and does not touch it meanwhile. This runs inside that call, on its
    // thread, and never calls back into the guest, so no second reference exists.
    let serve = unsafe { server.as_mut() };
    serve(slice(memory, start, length)?, &mut context.answer)?;
    Ok(context.answer.len().try_into()?)
}

fn answer(mut caller: Caller<'_, Context>, start: u32) -> wasmtime::Result<()> {
    let (memory, context) = caller.data().memory.ok_or_else(out_of_turn)?.data_and_store_mut(&mut caller);
    let room = memory.get_mut(start as usize..).and_then(|rest| rest.get_mut(..context.answer.len()));
    room.ok_or_else(out_of_bounds)?.copy_from_slice(&context.answer);
    Ok(())
}

impl ResourceLimiter for Limits {
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        if desired <= MAX_MEMORY_BYTES {
            return Ok(true);
        }
        let limit = MAX_MEMORY_BYTES >> 20;
        Err(StageError::new(format!(
            "the module wants more than its {limit} MiB of memory; keep large state in stores"
        ))
        .into())
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE_ELEMENTS)
    }

    fn tables(&self) -> usize {
        1
    }
}

fn start_clock(store: &mut Store<Context>) {
    store.set_epoch_deadline(MAX_CALL_TIME.div_duration_f64(TICK) as u64);
}

fn slice(memory: &[u8], start: u32, length: u32) -> Result<&[u8], StageError> {
    memory.get(start as usize..).and_then(|rest| rest.get(..length as usize)).ok_or_else(out_of_bounds)
}

fn out_of_bounds() -> StageError {
    StageError::new(format!("the module pointed outside its memory; {HOW_TO_BUILD}"))
}

fn out_of_turn() -> StageError {
    StageError::new(format!("the module called its host out of turn; {HOW_TO_BUILD}"))
}

fn explain(error: wasmtime::Error) -> StageError {
    if let Some(error) = error.downcast_ref::<StageError>() {
        return error.clone();
    }
    StageError::new(match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => format!(
            "the module ran for over {} s on one call; look for an endless loop",
            MAX_CALL_TIME.as_secs()
        ),
        Some(trap) => {
            format!("the module stopped with a {trap}; run the same code in the test driver to see where")
        }
        None => format!("the module failed: {}", error.root_cause()),
    })
}
