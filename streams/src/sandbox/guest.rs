//! The inside of a sandbox: it turns calls into work on a topology, and that work's effects into requests.

use bytes::Bytes;
use logmill_record::BatchBuilder;

use super::wire::{FAILED, OK, Reader, Write, call, command, garbage};
use crate::{
    BoxError, JobBuilder, Params, Registry, Topology,
    runtime::{
        Clock, Destination, EmitError, EventTime, Host, JobCode, OutputRecord, PartitionCounts, Plan,
        Rejected, StageCode, StageError, Visit,
    },
};

/// Gathered commands are sent once they are this large.
const REQUEST_BYTES: usize = 256 << 10;
/// Most visits of a range stop after a few rows, so pages start small and double.
const FIRST_PAGE_ROWS: usize = 4;

/// A function that describes a job.
pub type Define = fn(&JobBuilder, &Params) -> Result<(), BoxError>;

/// Sends a request to the host, and fills the buffer with its answer.
type Ask<'a> = &'a mut dyn FnMut(&[u8], &mut Vec<u8>) -> Result<(), StageError>;

/// The state of one sandbox: a topology, and at most one task's code.
#[derive(Default)]
pub struct Guest {
    topology: Option<Topology>,
    stage: Option<Box<dyn StageCode>>,
    limits: Vec<Destination>,
    commands: Vec<u8>,
}

impl std::fmt::Debug for Guest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Guest").field("topology", &self.topology).finish_non_exhaustive()
    }
}

impl Guest {
    /// Answers one of the host's calls. `ask` sends the host a request, and fills a buffer with its answer.
    pub fn call(&mut self, define: Define, message: &[u8], ask: Ask<'_>) -> Vec<u8> {
        let mut answer = vec![OK];
        if let Err(error) = self.answer(define, Reader(message), ask, &mut answer) {
            answer = vec![FAILED];
            answer.bytes(error.to_string().as_bytes());
        }
        answer
    }

    fn answer(
        &mut self,
        define: Define,
        mut message: Reader<'_>,
        ask: Ask<'_>,
        answer: &mut Vec<u8>,
    ) -> Result<(), StageError> {
        match (message.byte()?, &self.topology) {
            (call::DEFINE, _) => {
                let params = message.json::<Vec<(String, String)>>()?.into_iter().collect();
                let mut registry = Registry::default();
                registry.register("job", define);
                let topology = registry.build("job", &params).map_err(StageError::new)?;
                answer.json(&self.topology.insert(topology).source_topics());
            }
            (call::PLAN, Some(topology)) => {
                let (job, counts) = (message.text()?, message.json::<PartitionCounts>()?);
                answer.json(&topology.plan(job, &counts).map_err(StageError::new)?);
            }
            (call::STAGE, Some(topology)) => {
                self.stage =
                    Some(topology.stage(&message.json::<Plan>()?, message.json()?).map_err(StageError::new)?);
            }
            (kind, _) => self.run_stage(kind, message, ask, answer)?,
        }
        Ok(())
    }

    fn run_stage(
        &mut self,
        kind: u8,
        mut message: Reader<'_>,
        ask: Ask<'_>,
        answer: &mut Vec<u8>,
    ) -> Result<(), StageError> {
        let (stage, now) = (self.stage.as_mut().ok_or_else(garbage)?, message.long()?);
        if kind == call::OPEN {
            self.limits = message.list(|reader| {
                Ok(Destination {
                    partitions: reader.count()? as u32,
                    max_batch_bytes: reader.count()?,
                    keys_required: reader.flag()?,
                })
            })?;
        }
        let mut host =
            Outside { now, limits: &self.limits, commands: &mut self.commands, answer: Vec::new(), ask };
        match kind {
            call::OPEN => {
                stage.open(&mut host, message.count()? as u32, message.count()?, message.bytes()?)?
            }
            call::EVENT_TIMES => {
                let input = message.count()?;
                let times = message.with_records(|records| stage.event_times(input, records))?;
                answer.count(times.len());
                for time in times {
                    match time {
                        EventTime::At(time) => answer.byte(0).long(time),
                        EventTime::Current => answer.byte(1),
                        EventTime::Bad(reason) => answer.byte(2).bytes(reason.as_bytes()),
                    };
                }
            }
            call::PROCESS => {
                let input = message.count()?;
                answer.count(message.with_records(|records| stage.process(&mut host, input, records))?);
            }
            call::ADVANCE_CLOCK => {
                _ = answer.outlook(stage.advance_clock(&mut host, &message.list(Reader::clock)?)?)
            }
            call::FLUSH => _ = answer.outlook(stage.flush(&mut host)?),
            call::SAVE => _ = answer.bytes(&stage.save()?),
            call::CLOSE => stage.close(),
            _ => return Err(garbage()),
        }
        if host.commands.is_empty() { Ok(()) } else { host.send().map(drop) }
    }
}

/// The host, as the guest's stage code sees it. An error in a gathered command ends the whole call later.
struct Outside<'a, 'b> {
    now: i64,
    limits: &'a [Destination],
    commands: &'a mut Vec<u8>,
    answer: Vec<u8>,
    ask: Ask<'b>,
}

impl Outside<'_, '_> {
    fn send(&mut self) -> Result<Reader<'_>, StageError> {
        let sent = (self.ask)(self.commands, &mut self.answer);
        self.commands.clear();
        sent.map(|()| Reader(&self.answer))
    }

    #[inline]
    fn send_if_many(&mut self) -> Result<(), StageError> {
        if self.commands.len() < REQUEST_BYTES { Ok(()) } else { self.send().map(drop) }
    }

    fn look_up(&mut self, command: u8, place: usize, key: &[u8]) -> Result<Option<Bytes>, StageError> {
        self.commands.byte(command).count(place).bytes(key);
        Ok(self.send()?.nullable()?.map(Bytes::copy_from_slice))
    }
}

impl Host for Outside<'_, '_> {
    fn now(&self) -> i64 {
        self.now
    }

    fn limits(&self, output: usize) -> Option<Destination> {
        self.limits.get(output).copied()
    }

    fn get(&mut self, store: usize, key: &[u8]) -> Result<Option<Bytes>, StageError> {
        self.look_up(command::GET, store, key)
    }

    fn get_global(&mut self, table: usize, key: &[u8]) -> Result<Option<Bytes>, StageError> {
        self.look_up(command::GET_GLOBAL, table, key)
    }

    fn range(
        &mut self,
        store: usize,
        from: &[u8],
        to: Option<&[u8]>,
        visit: Visit<'_>,
    ) -> Result<(), StageError> {
        let (mut from, mut rows) = (from.to_vec(), FIRST_PAGE_ROWS);
        loop {
            self.commands.byte(command::RANGE).count(store).bytes(&from).nullable(to).count(rows);
            let mut page = self.send()?;
            let mut last = &[][..];
            while let Some(key) = page.nullable()? {
                if visit(key, page.bytes()?).is_break() {
                    return Ok(());
                }
                last = key;
            }
            if !page.flag()? {
                return Ok(());
            }
            (from, rows) = ([last, &[0]].concat(), rows.saturating_mul(2));
        }
    }

    fn put(&mut self, store: usize, key: &[u8], value: &[u8]) -> Result<(), StageError> {
        self.commands.byte(command::PUT).count(store).bytes(key).bytes(value);
        self.send_if_many()
    }

    fn delete(&mut self, store: usize, key: &[u8]) -> Result<(), StageError> {
        self.commands.byte(command::DELETE).count(store).bytes(key);
        self.send_if_many()
    }

    fn emit(&mut self, output: usize, record: &OutputRecord<'_>) -> Result<(), EmitError> {
        let fits = self.limits(output).is_some_and(|limits| {
            (record.key.is_some() || !limits.keys_required)
                && BatchBuilder::size_alone(record.key, record.value, record.headers)
                    <= limits.max_batch_bytes
        });
        self.commands.byte(if fits { command::EMIT } else { command::TRY_EMIT }).count(output);
        self.commands.long(record.timestamp).long(record.stamp).nullable(record.key).nullable(record.value);
        self.commands
            .nullable(record.partition_by)
            .byte(record.keep_partition.into())
            .headers(record.headers);
        if fits {
            return self.send_if_many().map_err(EmitError::Fatal);
        }
        match self.send().and_then(|mut answer| answer.nullable()).map_err(EmitError::Fatal)? {
            Some(reason) => Err(EmitError::Refused(String::from_utf8_lossy(reason).into_owned())),
            None => Ok(()),
        }
    }

    fn set_clock(&mut self, output: usize, clock: Clock) -> Result<(), StageError> {
        self.commands.byte(command::SET_CLOCK).count(output).clock(clock);
        self.send_if_many()
    }

    /// Sent at once, so that under the policy `fail` no user code runs past the bad record.
    fn reject(&mut self, what: Rejected<'_>, reason: &str) -> Result<(), StageError> {
        match what {
            Rejected::Input(index) => self.commands.byte(command::REJECT_INPUT).count(index),
            Rejected::Row { operator, timestamp, key, value } => self
                .commands
                .byte(command::REJECT_ROW)
                .bytes(operator.as_bytes())
                .long(timestamp)
                .nullable(key)
                .nullable(value),
        };
        self.commands.bytes(reason.as_bytes());
        self.send().map(drop)
    }

    fn count_late(&mut self, records: u64) {
        self.commands.byte(command::COUNT_LATE).long(records as i64);
    }
}
