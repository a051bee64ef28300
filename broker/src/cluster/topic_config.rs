//! A topic's settings, under Kafka's names.

use std::collections::BTreeMap;

use logmill_proto::v1::{Error, ErrorCode, TopicSetting};
use logmill_storage::LogConfig;
use serde::{Deserialize, Serialize};

const UNLIMITED: &str = "9223372036854775807";

/// Every setting, with its default.
const DEFAULTS: [(&str, &str); 16] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("delete.retention.ms", "86400000"),
    ("max.compaction.lag.ms", UNLIMITED),
    ("max.message.bytes", "1048588"),
    ("message.timestamp.after.max.ms", UNLIMITED),
    ("message.timestamp.before.max.ms", UNLIMITED),
    ("message.timestamp.type", "CreateTime"),
    ("min.cleanable.dirty.ratio", "0.5"),
    ("min.compaction.lag.ms", "0"),
    ("min.insync.replicas", "1"),
    ("retention.bytes", "-1"),
    ("retention.ms", "604800000"),
    ("segment.bytes", "268435456"),
    ("segment.ms", "604800000"),
    ("unclean.leader.election.enable", "false"),
];

/// The settings in force. Only those that were set are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub(crate) struct TopicConfig {
    pub overrides: BTreeMap<String, String>,
    pub compact: bool,
    /// Absent if records never expire, as when the policy has no `delete`.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub deletes: bool,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_dirty_ratio: f64,
    pub max_message_bytes: usize,
    pub use_append_time: bool,
    pub max_timestamp_ahead_ms: i64,
    pub max_timestamp_behind_ms: i64,
}

impl TopicConfig {
    /// The settings of the controller's log: compacted often, since every node reads it at start.
    pub fn controller() -> Self {
        Self::from_pairs(&[("cleanup.policy", "compact"), ("segment.bytes", "4194304")])
    }

    /// Settings that our own code chose.
    pub fn from_pairs(pairs: &[(&str, &str)]) -> Self {
        let overrides: BTreeMap<_, _> =
            pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        overrides.try_into().expect("built-in settings are valid")
    }

    pub fn log_config(&self) -> LogConfig {
        LogConfig { segment_bytes: self.segment_bytes }
    }

    pub fn settings(&self) -> Vec<TopicSetting> {
        let setting = |(name, default): &(&str, &str)| {
            let set = self.overrides.get(*name);
            let value = set.map_or(*default, String::as_str).to_owned();
            TopicSetting { name: (*name).to_owned(), value, is_default: set.is_none() }
        };
        DEFAULTS.iter().map(setting).collect()
    }

    pub fn check_known(name: &str) -> Result<(), Error> {
        if DEFAULTS.iter().any(|(known, _)| *known == name) {
            return Ok(());
        }
        let known = DEFAULTS.map(|(name, _)| name).join(", ");
        let name = &name[..name.floor_char_boundary(100)];
        Err(Error::new(
            ErrorCode::InvalidConfig,
            format!("there is no topic setting {name:?}; the settings are {known}"),
        ))
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::from_pairs(&[])
    }
}

impl From<TopicConfig> for BTreeMap<String, String> {
    fn from(config: TopicConfig) -> Self {
        config.overrides
    }
}

impl TryFrom<BTreeMap<String, String>> for TopicConfig {
    type Error = Error;

    fn try_from(overrides: BTreeMap<String, String>) -> Result<Self, Error> {
        overrides.keys().try_for_each(|name| Self::check_known(name))?;
        let values = Values(&overrides);
        let policies: Vec<_> = values.text("cleanup.policy").split(',').map(str::trim).collect();
        if policies.len() > 2 || policies.iter().any(|policy| !["compact", "delete"].contains(policy)) {
            return Err(values.wrong("cleanup.policy", "delete, compact, or compact,delete"));
        }
        let deletes = policies.contains(&"delete");
        let ratio =
            values.text("min.cleanable.dirty.ratio").parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        // These three are taken for the sake of Kafka's tools, and change nothing.
        values.choice("compression.type", &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])?;
        values.choice("unclean.leader.election.enable", &["false", "true"])?;
        values.number("min.insync.replicas", 1, i32::MAX.into())?;
        let config = Self {
            compact: policies.contains(&"compact"),
            deletes,
            retention_ms: Some(values.number("retention.ms", -1, i64::MAX)?).filter(|ms| deletes && *ms >= 0),
            retention_bytes: values
                .number("retention.bytes", -1, i64::MAX)?
                .try_into()
                .ok()
                .filter(|_| deletes),
            segment_bytes: values.number("segment.bytes", 1024, i32::MAX.into())? as u64,
            segment_ms: values.number("segment.ms", 1, i64::MAX)?,
            delete_retention_ms: values.number("delete.retention.ms", 0, i64::MAX)?,
            min_compaction_lag_ms: values.number("min.compaction.lag.ms", 0, i64::MAX)?,
            max_compaction_lag_ms: values.number("max.compaction.lag.ms", 1, i64::MAX)?,
            min_dirty_ratio: ratio
                .ok_or_else(|| values.wrong("min.cleanable.dirty.ratio", "a number from 0 to 1"))?,
            max_message_bytes: values.number("max.message.bytes", 100, 16 << 20)? as usize,
            use_append_time: values.choice("message.timestamp.type", &["CreateTime", "LogAppendTime"])? == 1,
            max_timestamp_ahead_ms: values.number("message.timestamp.after.max.ms", 0, i64::MAX)?,
            max_timestamp_behind_ms: values.number("message.timestamp.before.max.ms", 0, i64::MAX)?,
            overrides: BTreeMap::new(),
        };
        if config.max_compaction_lag_ms < config.min_compaction_lag_ms {
            return Err(values.wrong("max.compaction.lag.ms", "at least min.compaction.lag.ms"));
        }
        Ok(Self { overrides, ..config })
    }
}

struct Values<'a>(&'a BTreeMap<String, String>);

impl Values<'_> {
    fn text(&self, name: &str) -> &str {
        let default = || DEFAULTS.iter().find(|(known, _)| *known == name).map_or("", |(_, default)| default);
        self.0
            .get(name)
            .map_or_else(default, |value| if value.len() > 100 { "(a long text)" } else { value.trim() })
    }

    fn number(&self, name: &str, min: i64, max: i64) -> Result<i64, Error> {
        self.text(name).parse().ok().filter(|number| (min..=max).contains(number)).ok_or_else(|| match max {
            i64::MAX => self.wrong(name, &format!("a whole number, {min} or more")),
            _ => self.wrong(name, &format!("a whole number from {min} to {max}")),
        })
    }

    fn choice(&self, name: &str, choices: &[&str]) -> Result<usize, Error> {
        let found = choices.iter().position(|choice| choice.eq_ignore_ascii_case(self.text(name)));
        found.ok_or_else(|| self.wrong(name, &format!("one of {}", choices.join(", "))))
    }

    fn wrong(&self, name: &str, expected: &str) -> Error {
        Error::new(
            ErrorCode::InvalidConfig,
            format!("{name} cannot be {:?}; give {expected}", self.text(name)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(name: &str, value: &str) -> String {
        TopicConfig::try_from(BTreeMap::from([(name.to_owned(), value.to_owned())])).unwrap_err().message
    }

    #[test]
    fn retention_applies_only_with_the_delete_policy() {
        assert_eq!(TopicConfig::default().retention_ms, Some(604_800_000));
        assert_eq!(TopicConfig::from_pairs(&[("cleanup.policy", "compact")]).retention_ms, None);
        let both =
            TopicConfig::from_pairs(&[("cleanup.policy", "compact, delete"), ("retention.bytes", "5")]);
        assert_eq!((both.compact, both.retention_bytes), (true, Some(5)));
    }

    #[test]
    fn a_wrong_setting_says_what_would_do() {
        assert_eq!(
            error("retention.ms", "7d"),
            "retention.ms cannot be \"7d\"; give a whole number, -1 or more"
        );
        assert!(error("retention", "1").contains("retention.bytes, retention.ms"));
        assert!(error("min.cleanable.dirty.ratio", "NaN").ends_with("a number from 0 to 1"));
    }
}
