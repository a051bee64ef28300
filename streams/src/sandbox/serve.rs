//! Carries out a guest's requests on the real host, within limits.

use std::ops::ControlFlow;

use super::wire::{Reader, Write, command, garbage};
use crate::runtime::{EmitError, Host, OutputRecord, Rejected, StageError};

/// What a guest may write and emit in one call. It all waits in the host's memory for the next commit.
const MAX_CALL_BYTES: usize = 256 << 20;
const MAX_REQUEST_BYTES: usize = 64 << 20;
/// What the host is taken to spend on a command beyond its bytes.
const COMMAND_OVERHEAD_BYTES: usize = 64;
const MAX_PAGE_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 1000;

/// Serves the requests of one call. Calls that have no host, such as planning, may only report a panic.
pub(super) struct Server<'a> {
    pub host: Option<&'a mut dyn Host>,
    pub used_bytes: usize,
}

pub(super) fn shorten(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

impl Server<'_> {
    pub fn serve(&mut self, request: &[u8], answer: &mut Vec<u8>) -> Result<(), StageError> {
        if request.len() > MAX_REQUEST_BYTES {
            return Err(StageError::new(format!(
                "the module wrote a record or row of over {MAX_REQUEST_BYTES} bytes"
            )));
        }
        answer.clear();
        let mut request = Reader(request);
        while !request.0.is_empty() && answer.is_empty() {
            let (before, command) = (request.0.len(), request.byte()?);
            self.carry_out(command, &mut request, answer)?;
            if answer.is_empty() || command == command::TRY_EMIT {
                self.used_bytes += before - request.0.len() + COMMAND_OVERHEAD_BYTES;
            }
            if self.used_bytes > MAX_CALL_BYTES {
                let limit = MAX_CALL_BYTES >> 20;
                return Err(StageError::new(format!(
                    "the module wrote over {limit} MiB for one batch of records; make less of each"
                )));
            }
        }
        if request.0.is_empty() { Ok(()) } else { Err(garbage()) }
    }

    fn carry_out(
        &mut self,
        command: u8,
        request: &mut Reader<'_>,
        answer: &mut Vec<u8>,
    ) -> Result<(), StageError> {
        if command == command::PANIC {
            return Err(StageError::new(format!("the job's code {}", shorten(request.text()?))));
        }
        let host = self.host.as_deref_mut().ok_or_else(garbage)?;
        match command {
            command::PUT => host.put(request.count()?, request.bytes()?, request.bytes()?)?,
            command::DELETE => host.delete(request.count()?, request.bytes()?)?,
            command::EMIT | command::TRY_EMIT => match (emit(host, request)?, command) {
                (refusal, command::TRY_EMIT) => _ = answer.nullable(refusal.as_deref().map(str::as_bytes)),
                (Some(refusal), _) => return Err(StageError::new(refusal)),
                (None, _) => {}
            },
            command::SET_CLOCK => host.set_clock(request.count()?, request.clock()?)?,
            command::REJECT_INPUT => host.reject(Rejected::Input(request.count()?), request.text()?)?,
            command::REJECT_ROW => {
                let (operator, timestamp) = (request.text()?, request.long()?);
                let row = Rejected::Row {
                    operator,
                    timestamp,
                    key: request.nullable()?,
                    value: request.nullable()?,
                };
                host.reject(row, request.text()?)?;
            }
            command::COUNT_LATE => host.count_late(request.long()? as u64),
            command::GET => _ = answer.nullable(host.get(request.count()?, request.bytes()?)?.as_deref()),
            command::GET_GLOBAL => {
                _ = answer.nullable(host.get_global(request.count()?, request.bytes()?)?.as_deref())
            }
            command::RANGE => range(host, request, answer)?,
            _ => return Err(garbage()),
        }
        Ok(())
    }
}

/// The reason, if the record is refused.
fn emit(host: &mut dyn Host, request: &mut Reader<'_>) -> Result<Option<String>, StageError> {
    let (output, timestamp, stamp) = (request.count()?, request.long()?, request.long()?);
    let (key, value, partition_by) = (request.nullable()?, request.nullable()?, request.nullable()?);
    let (keep_partition, headers) = (request.flag()?, request.headers()?);
    let headers = headers.as_slice().into();
    match host
        .emit(output, &OutputRecord { timestamp, stamp, key, value, headers, partition_by, keep_partition })
    {
        Ok(()) => Ok(None),
        Err(EmitError::Refused(reason)) => Ok(Some(reason)),
        Err(EmitError::Fatal(error)) => Err(error),
    }
}

/// A page is rows, a null, and whether more may follow.
fn range(host: &mut dyn Host, request: &mut Reader<'_>, page: &mut Vec<u8>) -> Result<(), StageError> {
    let (store, from, to, mut rows) =
        (request.count()?, request.bytes()?, request.nullable()?, request.count()?);
    let mut cut_short = false;
    host.range(store, from, to, &mut |key, value| {
        page.bytes(key).bytes(value);
        rows = rows.saturating_sub(1);
        cut_short = rows == 0 || page.len() >= MAX_PAGE_BYTES;
        if cut_short { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    page.nullable(None).byte(cut_short.into());
    Ok(())
}
