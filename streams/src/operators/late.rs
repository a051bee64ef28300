//! How far out of order records may be, and what becomes of those that are later still.

use std::time::Duration;

use logmill_record::Serde;

use crate::dsl::millis;
use crate::engine::{Cx, Done, Meta, Wiring};

/// How long to wait for records that come out of order. A `Duration` will do wherever a `Grace` is wanted.
///
/// It is measured in event time, against the largest timestamp of the record's own source partition.
/// Records that miss it are counted in `job describe`.
#[derive(Clone, Debug, Default)]
pub struct Grace {
    pub(crate) millis: i64,
    pub(crate) late_topic: Option<String>,
}

impl Grace {
    /// Waits this long. Zero suits only input that is in order in each partition.
    pub fn of(duration: Duration) -> Self {
        Self { millis: millis(duration), late_topic: None }
    }

    /// Writes late records to a topic, with the key and value that they have at this point of the job.
    #[must_use]
    pub fn late_to(mut self, topic: impl Into<String>) -> Self {
        self.late_topic = Some(topic.into());
        self
    }

    pub(crate) fn topics(&self) -> Vec<String> {
        self.late_topic.iter().cloned().collect()
    }

    pub(crate) fn wire(&self, wiring: &Wiring<'_>) -> Late {
        Late(self.late_topic.as_ref().map(|topic| wiring.output(topic)))
    }
}

impl From<Duration> for Grace {
    fn from(duration: Duration) -> Self {
        Self::of(duration)
    }
}

/// The output for late records, if there is one.
#[derive(Clone, Copy)]
pub(crate) struct Late(Option<usize>);

impl Late {
    /// Reports a record that came too late for this many windows.
    pub fn report(
        self,
        cx: &mut Cx<'_>,
        meta: &Meta<'_>,
        key: &impl Serde,
        value: &impl Serde,
        windows: u64,
    ) -> Done {
        if windows == 0 {
            return Ok(());
        }
        cx.host.count_late(windows);
        self.0.map_or(Ok(()), |output| cx.guard(|cx| cx.emit(output, meta, key, value)))
    }
}
