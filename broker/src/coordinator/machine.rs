//! What the group and transaction coordinators have in common as state machines.
//!
//! A machine changes its memory at once, and queues the records that say so. Its driver lets no answer or
//! action out until those records are committed, and throws the machine away if they cannot be. Records may
//! be cut into batches anywhere, so a machine orders them such that every prefix is a valid state.

use bytes::Bytes;
use logmill_proto::v1::{Error, ErrorCode};
use prost::Message;

/// Milliseconds since the Unix epoch, from a clock that does not jump while a machine lives.
pub(crate) type Millis = i64;

pub(crate) const MINUTE: Millis = 60_000;
pub(crate) const DAY: Millis = 24 * 60 * MINUTE;

/// The first byte of each stored value.
const FORMAT_VERSION: u8 = 1;

const MAX_NAME_BYTES: usize = 1024;

/// The state behind one partition of a coordinator's topic.
pub(crate) trait Machine: Send + Sized + 'static {
    /// Something to do once the records queued before it are committed.
    type Action: Send;

    fn new(seed: u64) -> Self;
    /// Takes the stored records, in order, before anything else.
    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError>;
    /// Says when the records were restored from a backup, or 0. Time before that does not count towards expiry.
    fn set_restored_at(&mut self, _time: Millis) {}
    /// Resumes the work that the loaded records left unfinished.
    fn start(&mut self, now: Millis);
    fn handle_timeout(&mut self, now: Millis);
    fn poll_timeout(&self) -> Millis;
    /// The size of the records that wait for `take_output`.
    fn queued_bytes(&self) -> usize;
    fn take_output(&mut self) -> Output<Self::Action>;
}

/// A record of a coordinator's topic. Without a value it deletes its key.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// Records to write, and what to do after that.
#[derive(Debug)]
pub(crate) struct Output<A> {
    pub changes: Vec<Change>,
    pub actions: Vec<A>,
    pub bytes: usize,
}

impl<A> Default for Output<A> {
    fn default() -> Self {
        Self { changes: Vec::new(), actions: Vec::new(), bytes: 0 }
    }
}

impl<A> Output<A> {
    pub fn put(&mut self, key: &impl Message, value: &impl Message) {
        let mut encoded = Vec::with_capacity(1 + value.encoded_len());
        encoded.push(FORMAT_VERSION);
        value.encode(&mut encoded).expect("a vector has room");
        self.bytes += key.encoded_len() + encoded.len();
        self.changes.push(Change { key: key.encode_to_vec().into(), value: Some(encoded.into()) });
    }

    pub fn delete(&mut self, key: &impl Message) {
        self.bytes += key.encoded_len();
        self.changes.push(Change { key: key.encode_to_vec().into(), value: None });
    }
}

/// A stored record that this release cannot read. The partition is left as it is, and not served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FormatError {
    #[error("a record has format version {0}, which this release does not know; run a newer release")]
    UnknownVersion(u8),
    #[error("a record is of kind {0}, which this release does not know; run a newer release")]
    UnknownKind(u32),
    #[error("a record has an empty value")]
    Empty,
    #[error("a record cannot be parsed: {0}")]
    Malformed(#[from] prost::DecodeError),
}

/// Reads a value that `Output::put` wrote.
pub(crate) fn decode_value<T: Message + Default>(value: &[u8]) -> Result<T, FormatError> {
    match value.split_first() {
        Some((&FORMAT_VERSION, message)) => Ok(T::decode(message)?),
        Some((&version, _)) => Err(FormatError::UnknownVersion(version)),
        None => Err(FormatError::Empty),
    }
}

/// Checks the length of a group's name or a transactional id.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let message = format!("the {what} has {} bytes; give one of 1 to {MAX_NAME_BYTES}", name.len());
    Err(Error::new(ErrorCode::InvalidName, message))
}

/// A machine with its log, for tests.
#[cfg(test)]
pub(crate) struct Rig<M> {
    pub machine: M,
    pub log: Vec<Change>,
    pub now: Millis,
}

#[cfg(test)]
impl<M: Machine> Rig<M> {
    pub fn new() -> Self {
        let mut machine = M::new(0);
        machine.start(DAY);
        Self { machine, log: Vec::new(), now: DAY }
    }

    /// Commits the queued records, and gives the actions that waited for them.
    pub fn commit(&mut self) -> Vec<M::Action> {
        let output = self.machine.take_output();
        self.log.extend(output.changes);
        output.actions
    }

    /// Lets time pass, with each timer firing when it is due.
    pub fn wait(&mut self, time: Millis) {
        let end = self.now + time;
        while self.machine.poll_timeout() <= end {
            self.now = self.now.max(self.machine.poll_timeout());
            self.machine.handle_timeout(self.now);
        }
        self.now = end;
    }

    /// Replaces the machine with one that knows only the committed records.
    pub fn fail_over(&mut self) {
        self.machine = M::new(self.log.len() as u64 + 1);
        for change in &self.log {
            self.machine.load(&change.key, change.value.as_deref()).unwrap();
        }
        self.machine.start(self.now);
    }

    /// How many keys compaction would leave.
    pub fn live_keys(&self) -> usize {
        let newest: std::collections::BTreeMap<_, _> =
            self.log.iter().map(|change| (&change.key, &change.value)).collect();
        newest.values().filter(|value| value.is_some()).count()
    }
}
