//! Errors in statements, which point at a place, and errors in rows, which follow a job's error policy.

use std::fmt;

use sqlparser::tokenizer::{Location, Span};

/// How many characters of a statement's line are shown on each side of an error.
const CONTEXT_CHARS: usize = 60;

/// A place in a script. Both numbers count from 1, and line 0 means nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub line: usize,
    pub column: usize,
}

impl From<Location> for Place {
    fn from(location: Location) -> Self {
        Self { line: location.line as usize, column: location.column as usize }
    }
}

impl From<Span> for Place {
    fn from(span: Span) -> Self {
        span.start.into()
    }
}

impl Place {
    pub fn error(self, message: impl Into<String>) -> SqlError {
        SqlError { message: message.into(), place: self, excerpt: String::new() }
    }

    pub fn unsupported(self, what: impl fmt::Display) -> SqlError {
        self.error(format!("{what} is not supported"))
    }

    /// An error for a name that is none of the `known` ones, suggesting the nearest.
    pub fn unknown<'a>(self, what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> SqlError {
        self.error(unknown(what, name, known))
    }

    /// Refuses the first of these features that is present.
    pub fn refuse(self, features: &[(bool, &str)]) -> Result<(), SqlError> {
        features.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, what)| Err(self.unsupported(what)))
    }
}

pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let lower = brief(name).to_lowercase();
    let mut known: Vec<_> = known.into_iter().collect();
    known.dedup();
    let distances = known.iter().map(|known| (strsim::osa_distance(&lower, &known.to_lowercase()), *known));
    let advice = match distances.min() {
        Some((distance, near)) if distance <= (lower.len() / 3).max(1) => format!("; did you mean {near}?"),
        Some(_) if known.len() <= 12 => format!("; the choices are {}", known.join(", ")),
        _ => String::new(),
    };
    format!("there is no {what} {:?}{advice}", brief(name))
}

/// The start of a user's text, for a message.
pub(crate) fn brief(text: &str) -> &str {
    &text[..text.floor_char_boundary(80)]
}

/// Why a statement is refused. It displays the reason, then the line with a mark under the place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    message: String,
    place: Place,
    excerpt: String,
}

impl SqlError {
    /// The reason alone.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line and column in the script, both from 1.
    pub fn position(&self) -> Option<(usize, usize)> {
        (self.place.line > 0).then_some((self.place.line, self.place.column))
    }

    /// Gives the error a place if it has none.
    pub(crate) fn or_at(mut self, place: Place) -> Self {
        if self.place.line == 0 {
            self.place = place;
        }
        self
    }

    /// Copies the line that the error is on from the script.
    pub(crate) fn quoting(mut self, script: &str) -> Self {
        if let Some(line) = self.place.line.checked_sub(1).and_then(|index| script.lines().nth(index)) {
            let before = self.place.column.saturating_sub(1);
            let skipped = before.saturating_sub(CONTEXT_CHARS);
            let shown = line.chars().skip(skipped).take(2 * CONTEXT_CHARS);
            let shown: String = shown.map(|char| if char.is_control() { ' ' } else { char }).collect();
            self.excerpt = format!("\n  {shown}\n  {}^", " ".repeat(before - skipped));
        }
        self
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((line, column)) = self.position() {
            write!(formatter, "line {line}, column {column}: ")?;
        }
        write!(formatter, "{}{}", self.message, self.excerpt)
    }
}

impl std::error::Error for SqlError {}

/// Why a row cannot be read or computed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RowError(Box<str>);

impl RowError {
    #[cold]
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string().into())
    }

    #[cold]
    pub(crate) fn overflow(what: impl fmt::Display) -> Self {
        Self::new(format_args!("overflow: the result does not fit {what}"))
    }

    #[cold]
    pub(crate) fn within(self, column: &str) -> Self {
        Self::new(format_args!("column {column}: {self}"))
    }
}
