//! The functions that a WebAssembly module exports and imports. docs/webassembly.md describes them.

/// Makes the crate, when it is built as a `cdylib` for `wasm32-unknown-unknown`, a module that
/// `logmill job submit --wasm` takes. On other targets it only checks the function's type.
///
/// ```
/// use logmill_streams::{BoxError, JobBuilder, Params};
///
/// pub fn define(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
///     let lines = job.stream::<(), String>(params.require("input")?);
///     lines.map_values(|line| line.to_uppercase()).to(params.require("output")?);
///     Ok(())
/// }
///
/// logmill_streams::export_job!(define);
/// ```
#[macro_export]
macro_rules! export_job {
    ($define:expr) => {
        const _: $crate::sandbox::Define = $define;

        // The names are unique in a module, which holds one job.
        #[cfg(target_family = "wasm")]
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn logmill_version() -> u32 {
                $crate::sandbox::VERSION
            }

            #[unsafe(no_mangle)]
            extern "C" fn logmill_buffer(length: usize) -> *mut u8 {
                $crate::sandbox::module::buffer(length)
            }

            #[unsafe(no_mangle)]
            extern "C" fn logmill_call() -> u64 {
                $crate::sandbox::module::call($define)
            }
        };
    };
}

/// What the exported functions do.
#[cfg(target_family = "wasm")]
pub mod module {
    use std::cell::RefCell;

    use super::super::{
        Define, Guest,
        wire::{Write, command},
    };

    #[link(wasm_import_module = "logmill")]
    unsafe extern "C" {
        fn request(start: *const u8, length: usize) -> usize;
        fn answer(start: *mut u8);
    }

    thread_local! {
        /// The guest, the host's call, and the last answer to one.
        static STATE: RefCell<(Guest, Vec<u8>, Vec<u8>)> = {
            // A panic aborts here, so the hook is the only chance to say why.
            std::panic::set_hook(Box::new(|panic| ask(Vec::new().byte(command::PANIC).bytes(panic.to_string().as_bytes()), &mut Vec::new())));
            RefCell::default()
        };
    }

    fn ask(commands: &[u8], buffer: &mut Vec<u8>) {
        // SAFETY: the host only reads the range that it is given.
        let length = unsafe { request(commands.as_ptr(), commands.len()) };
        buffer.resize(length, 0);
        if length > 0 {
            // SAFETY: the host writes the `length` bytes that it just announced, and the buffer has that many.
            unsafe { answer(buffer.as_mut_ptr()) };
        }
    }

    /// Room for the host to write its next call into.
    pub fn buffer(length: usize) -> *mut u8 {
        STATE.with_borrow_mut(|(_, message, _)| {
            message.resize(length, 0);
            message.as_mut_ptr()
        })
    }

    /// Answers that call, and gives the answer's start in the high half and its length in the low one.
    pub fn call(define: Define) -> u64 {
        STATE.with_borrow_mut(|(guest, message, answer)| {
            *answer = guest.call(define, message, &mut |commands, buffer| {
                ask(commands, buffer);
                Ok(())
            });
            (answer.as_ptr() as u64) << 32 | answer.len() as u64
        })
    }
}
