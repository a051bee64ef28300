//! The options in `WITH (...)`.

use logmill_streams::runtime::ErrorPolicy;

use crate::{
    error::SqlError,
    syntax::Name,
    time::Interval,
    types::{Column, same_name},
};

pub(crate) const OF_STREAM: &[&str] = &["topic", "partitions", "format", "delimiter", "timestamp", "grace"];
pub(crate) const OF_TABLE: &[&str] =
    &["topic", "partitions", "format", "delimiter", "timestamp", "global", "history"];
pub(crate) const OF_JOB: &[&str] = &[
    "topic",
    "partitions",
    "key",
    "grace",
    "close_when_quiet",
    "idle_timeout",
    "late_topic",
    "ttl",
    "every_update",
    "on_error",
    "start",
];

/// Options whose names are known to be right.
pub(crate) struct Options<'a>(&'a [(Name, Name)]);

impl<'a> Options<'a> {
    pub fn check(written: &'a [(Name, Name)], known: &[&str]) -> Result<Self, SqlError> {
        for (index, (name, _)) in written.iter().enumerate() {
            if !known.iter().any(|known| same_name(known, &name.text)) {
                return Err(name.at.unknown("option", &name.text, known.iter().copied()));
            }
            if written[..index].iter().any(|(earlier, _)| same_name(&earlier.text, &name.text)) {
                return Err(name.at.error(format!("option {} is given twice", name.text)));
            }
        }
        Ok(Self(written))
    }

    pub fn get(&self, name: &str) -> Option<&'a Name> {
        self.0.iter().find(|(written, _)| same_name(&written.text, name)).map(|(_, value)| value)
    }

    fn read<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, SqlError> {
        let checked = |value: &Name| {
            read(&value.text).ok_or_else(|| value.at.error(format!("{name} takes {expected}")))
        };
        self.get(name).map(checked).transpose()
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, SqlError> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let find =
            |text: &str| choices.iter().find(|(word, _)| same_name(word, text)).map(|(_, choice)| *choice);
        self.read(name, &words.join(" or "), find)
    }

    pub fn flag(&self, name: &str) -> Result<bool, SqlError> {
        Ok(self.choice(name, &[("true", true), ("false", false)])?.unwrap_or(false))
    }

    pub fn millis(&self, name: &str) -> Result<Option<i64>, SqlError> {
        self.read(name, "a length of time without months, such as '90 seconds'", |text| {
            Interval::parse(text)?.fixed()
        })
    }

    pub fn partitions(&self) -> Result<Option<u32>, SqlError> {
        self.read("partitions", "a number above 0", |text| text.parse().ok().filter(|&count| count > 0))
    }

    pub fn delimiter(&self) -> Result<Option<char>, SqlError> {
        let read = |text: &str| {
            if text == "\\t" { Some('\t') } else { text.parse().ok().filter(|&char| char != '"') }
        };
        self.read("delimiter", "one character, or \\t", read)
    }

    pub fn topic(&self, name: &str) -> Result<Option<String>, SqlError> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let read = |text: &str| {
            ((1..=249).contains(&text.len()) && text.bytes().all(legal)).then(|| text.to_owned())
        };
        self.read(name, "1 to 249 letters, digits, '.', '_' and '-'", read)
    }

    pub fn column(&self, name: &str, columns: &[Column]) -> Result<Option<usize>, SqlError> {
        self.get(name).map(|value| find_column(value, columns)).transpose()
    }

    pub fn of_job(&self, emit_final: bool) -> Result<JobOptions, SqlError> {
        let policies = [
            ("fail", ErrorPolicy::Fail),
            ("skip", ErrorPolicy::Skip),
            ("dead-letter", ErrorPolicy::DeadLetter),
        ];
        Ok(JobOptions {
            emit_final,
            grace: self.millis("grace")?,
            close_when_quiet: self.flag("close_when_quiet")?,
            idle_timeout: self.millis("idle_timeout")?,
            late_topic: self.topic("late_topic")?,
            ttl: self.millis("ttl")?,
            every_update: self.flag("every_update")?,
            on_error: self.choice("on_error", &policies)?,
            from_end: self.choice("start", &[("beginning", false), ("end", true)])?,
        })
    }
}

pub(crate) fn find_column(name: &Name, columns: &[Column]) -> Result<usize, SqlError> {
    let found = columns.iter().position(|column| same_name(&column.name, &name.text));
    found.ok_or_else(|| name.at.unknown("column", &name.text, columns.iter().map(Column::name)))
}

/// Lengths of time are in milliseconds.
#[derive(Clone, Debug)]
pub(crate) struct JobOptions {
    pub emit_final: bool,
    pub grace: Option<i64>,
    pub close_when_quiet: bool,
    pub idle_timeout: Option<i64>,
    pub late_topic: Option<String>,
    pub ttl: Option<i64>,
    pub every_update: bool,
    pub on_error: Option<ErrorPolicy>,
    pub from_end: Option<bool>,
}
