//! What travels with a record, and how errors in user code are contained.

use std::any::Any;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};

use logmill_record::{Headers, Serde, SerdeError};

use crate::codec::Malformed;
use crate::runtime::{EmitError, Host, MAX_KEY_BYTES, OutputRecord, Rejected, StageError};
use crate::{BoxError, Place};

/// The longest key that an operator keeps state for. Escaping can double it, and two can be joined.
const MAX_STATE_KEY_BYTES: usize = MAX_KEY_BYTES / 4 - 64;

/// How many items an operator handles for one move of the clock before it yields.
const WORK_PER_TURN: usize = 1024;

#[derive(Debug)]
pub(crate) enum Fault {
    /// The record cannot be processed. The job's error policy applies.
    Record(Box<str>),
    Fatal(StageError),
}

pub(crate) type Done<T = ()> = Result<T, Fault>;

impl Fault {
    #[cold]
    pub fn record(reason: impl ToString) -> Self {
        Self::Record(reason.to_string().into())
    }

    #[cold]
    pub fn fatal(reason: impl ToString) -> Self {
        Self::Fatal(StageError::new(reason))
    }
}

impl From<Fault> for BoxError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Record(reason) => String::from(reason).into(),
            Fault::Fatal(error) => Box::new(error),
        }
    }
}

impl From<StageError> for Fault {
    fn from(error: StageError) -> Self {
        Self::Fatal(error)
    }
}

impl From<SerdeError> for Fault {
    fn from(error: SerdeError) -> Self {
        Self::record(error)
    }
}

impl From<BoxError> for Fault {
    fn from(error: BoxError) -> Self {
        // A processor passes on the errors of its context with `?`.
        error.downcast::<StageError>().map_or_else(Self::record, |fatal| Self::Fatal(*fatal))
    }
}

impl From<Malformed> for Fault {
    fn from(Malformed: Malformed) -> Self {
        Self::Fatal(StageError::new("the job's state is damaged, or was written by a newer version"))
    }
}

/// Decodes something that the job itself stored. A failure is no fault of the record at hand.
pub(crate) fn stored<T: Serde>(bytes: Option<&[u8]>) -> Done<T> {
    T::decode(bytes).map_err(|error| {
        Fault::Fatal(StageError::new(format!(
            "a store holds something that is no {}: {error}; go back to the type that wrote it, or rename the store",
            std::any::type_name::<T>()
        )))
    })
}

/// The bytes by which a key is stored. Null is stored as empty.
#[inline]
pub(crate) fn key_bytes<'a, K: Serde>(key: &'a K, scratch: &'a mut Vec<u8>) -> Done<&'a [u8]> {
    match key.encoded(scratch)?.unwrap_or_default() {
        bytes if bytes.len() <= MAX_STATE_KEY_BYTES => Ok(bytes),
        bytes => Err(Fault::record(format_args!(
            "a key of {} bytes is over the limit of {MAX_STATE_KEY_BYTES} for state; key by a hash of it",
            bytes.len()
        ))),
    }
}

/// Runs user code, and turns its panic into an error.
#[inline]
pub(crate) fn catch<T>(code: impl FnOnce() -> Done<T>) -> Done<T> {
    panic::catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| Err(panicked(&*payload)))
}

#[cold]
fn panicked(payload: &(dyn Any + Send)) -> Fault {
    let message =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Fault::record(format_args!("the job's code panicked: {}", message.unwrap_or("no message")))
}

/// Everything about a record but its key and value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Meta<'a> {
    pub timestamp: i64,
    pub stamp: i64,
    pub headers: Headers<'a>,
    pub place: Option<Place<'a>>,
}

impl Meta<'static> {
    /// For a record that an operator makes.
    pub fn at(timestamp: i64, stamp: i64) -> Self {
        Self { timestamp, stamp, headers: Headers::NONE, place: None }
    }
}

/// What the operators of a task share.
#[derive(Debug, Default)]
pub(crate) struct Common {
    /// The earliest event time at which an operator must see the clock before it sees more records.
    pub alarm: i64,
    /// Whether an operator has put off work, which must be done before more records come.
    pub put_off: bool,
    /// How much memory each cache may take.
    pub cache_bytes: usize,
    pub work: usize,
    /// The first thing that went wrong downstream of the record that is being pushed.
    failure: Option<Box<str>>,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// An operator's way to its task.
pub(crate) struct Cx<'a> {
    pub host: &'a mut dyn Host,
    pub common: &'a mut Common,
}

impl Cx<'_> {
    /// Runs `code`. If it fails for a reason that the error policy covers, that is kept for whoever set the
    /// record going, and the caller carries on, so that its own state stays whole.
    #[inline]
    pub fn guard(&mut self, code: impl FnOnce(&mut Self) -> Done) -> Done {
        match catch(|| code(self)) {
            Err(Fault::Record(reason)) => {
                self.common.failure.get_or_insert(reason);
                Ok(())
            }
            other => other,
        }
    }

    #[inline]
    pub fn take_failure(&mut self) -> Option<Box<str>> {
        self.common.failure.take()
    }

    #[inline]
    pub fn has_failure(&self) -> bool {
        self.common.failure.is_some()
    }

    /// Applies the error policy if something went wrong with a row that `operator` sent on by itself.
    pub fn settle(
        &mut self,
        operator: &str,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Done {
        match self.take_failure() {
            Some(reason) => {
                Ok(self.host.reject(Rejected::Row { operator, timestamp, key, value }, &reason)?)
            }
            None => Ok(()),
        }
    }

    /// Like [`settle`](Self::settle), encoding the row only if there is a need.
    #[inline]
    pub fn settle_row(
        &mut self,
        operator: &str,
        timestamp: i64,
        key: &impl Serde,
        value: Option<&impl Serde>,
    ) -> Done {
        if !self.has_failure() {
            return Ok(());
        }
        let key = catch(|| Ok(key.to_bytes()?)).ok().flatten();
        let value = value.and_then(|value| catch(|| Ok(value.to_bytes()?)).ok().flatten());
        self.settle(operator, timestamp, key.as_deref(), value.as_deref())
    }

    /// Counts one item of clock-driven work, or one of the rows or results that a record fans out to.
    #[inline]
    pub fn work(&mut self) {
        self.common.work += 1;
    }

    /// Whether the operator has had its turn.
    pub fn must_yield(&self) -> bool {
        self.common.work >= WORK_PER_TURN
    }

    /// Writes a record to a user's topic.
    #[inline]
    pub fn emit<K: Serde>(&mut self, output: usize, meta: &Meta<'_>, key: &K, value: &impl Serde) -> Done {
        self.emit_routed(output, meta, key, value, Route::ByKey)
    }

    #[inline]
    pub fn emit_routed<K: Serde>(
        &mut self,
        output: usize,
        meta: &Meta<'_>,
        key: &K,
        value: &impl Serde,
        route: Route,
    ) -> Done {
        let key_bytes = key.encoded(&mut self.common.key)?;
        let value = value.encoded(&mut self.common.value)?;
        let hashed = key_bytes.or((route == Route::ByState && !key.is_none()).then_some(&[]));
        let record = OutputRecord {
            timestamp: meta.timestamp,
            stamp: meta.stamp,
            key: key_bytes,
            value,
            headers: meta.headers,
            partition_by: hashed.map(|key| &key[..key.len().saturating_sub(K::UNHASHED_SUFFIX)]),
            keep_partition: route == Route::SamePartition,
        };
        emit(self.host, output, &record)
    }

    /// Writes a record whose key and value are bytes already.
    pub fn emit_raw(&mut self, output: usize, record: &OutputRecord<'_>) -> Done {
        emit(self.host, output, record)
    }

    /// Visits a range of a store until `visit` says to stop or fails.
    pub fn scan(
        &mut self,
        store: usize,
        from: &[u8],
        to: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Done<ControlFlow<()>>,
    ) -> Done {
        let mut result = Ok(());
        // A panic must not unwind through the host.
        self.host.range(store, from, to, &mut |key, value| {
            catch(|| visit(key, value)).unwrap_or_else(|fault| {
                result = Err(fault);
                ControlFlow::Break(())
            })
        })?;
        result
    }

    /// The first key of a range.
    pub fn first_key(&mut self, store: usize, from: &[u8], to: Option<&[u8]>) -> Done<Option<Vec<u8>>> {
        let mut first = None;
        self.scan(store, from, to, |key, _| {
            first = Some(key.to_vec());
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }
}

#[inline]
fn emit(host: &mut dyn Host, output: usize, record: &OutputRecord<'_>) -> Done {
    host.emit(output, record).map_err(|error| match error {
        EmitError::Refused(reason) => Fault::Record(reason.into()),
        EmitError::Fatal(error) => Fault::Fatal(error),
    })
}

/// How an output's partition is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// By the key, unless that is null.
    ByKey,
    /// Where the key's state is. The key `()` is null on the wire, and yet one key.
    ByState,
    /// The task's own, if the topic has as many as the stage.
    SamePartition,
}

type Receiver<K, V> = dyn FnMut(&mut Cx<'_>, &Meta<'_>, K, V) -> Done;

/// What comes after an operator. Pushing to it fails only if the task must end.
pub(crate) struct Next<K, V>(Box<Receiver<K, V>>);

impl<K, V> Next<K, V> {
    pub fn new(receiver: impl FnMut(&mut Cx<'_>, &Meta<'_>, K, V) -> Done + 'static) -> Self {
        Self(Box::new(receiver))
    }

    #[inline]
    pub fn push(&mut self, cx: &mut Cx<'_>, meta: &Meta<'_>, key: K, value: V) -> Done {
        cx.guard(|cx| (self.0)(cx, meta, key, value))
    }
}
