//! Values and rows. A value is copied without allocating, and short text needs no allocation at all.

use std::{cmp::Ordering, sync::Arc};

use rust_decimal::Decimal;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::{
    error::RowError,
    limits::{MAX_ROW_BYTES, MAX_TEXT_BYTES},
    time::Interval,
};

/// The values of a row, by position.
pub(crate) type Values = SmallVec<[Value; 2]>;

/// A value. The binder sees to it that only those of one type meet, or null, which sorts last.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    Boolean(bool),
    /// An `INT` or `BIGINT`.
    Int(i64),
    Double(Finite),
    /// Always has its type's scale.
    Decimal(Decimal),
    Text(SmolStr),
    Bytes(Arc<[u8]>),
    /// Milliseconds since the Unix epoch.
    Timestamp(i64),
    /// Midnight UTC, in milliseconds since the Unix epoch.
    Date(i64),
    Interval(Interval),
    /// Valid JSON with no white space.
    Json(Arc<str>),
    /// An array's elements or a struct's fields.
    List(Arc<[Value]>),
    #[default]
    Null,
}

/// A double that is neither infinite, NaN nor negative zero, and so has a total order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Finite(pub f64);

impl Eq for Finite {}

impl PartialOrd for Finite {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Finite {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl Value {
    pub fn double(number: f64) -> Result<Self, RowError> {
        match number {
            _ if number.is_finite() => Ok(Self::Double(Finite(number + 0.0))),
            _ if number.is_nan() => Err(RowError::new("the result is not a number")),
            _ => Err(RowError::overflow("DOUBLE")),
        }
    }

    #[inline]
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(SmolStr::new(text))
    }

    /// An array or struct, unless it is too large.
    #[inline]
    pub fn list(values: impl Iterator<Item = Result<Self, RowError>>) -> Result<Self, RowError> {
        let (mut list, mut scales) = (Vec::with_capacity(16), Scales::default());
        for value in values {
            list.push(scales.weighed(value?)?);
        }
        Ok(Self::List(list.into()))
    }

    /// Refuses to make a text of this length if it is too long.
    pub fn check_length(bytes: usize) -> Result<(), RowError> {
        if bytes > MAX_TEXT_BYTES {
            return Err(RowError::new(format_args!(
                "the text would be over {} MiB long",
                MAX_TEXT_BYTES >> 20
            )));
        }
        Ok(())
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        matches!(self, Self::Boolean(true))
    }

    /// The text of a `TEXT` or `JSON`.
    #[inline]
    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Json(text) => text,
            _ => "",
        }
    }

    /// The number of an integer, or the milliseconds of a `TIMESTAMP` or `DATE`.
    #[inline]
    pub fn as_int(&self) -> i64 {
        if let Self::Int(number) | Self::Timestamp(number) | Self::Date(number) = self { *number } else { 0 }
    }

    pub fn as_double(&self) -> f64 {
        if let Self::Double(number) = self { number.0 } else { 0.0 }
    }

    pub fn as_decimal(&self) -> Decimal {
        if let Self::Decimal(number) = self { *number } else { self.as_int().into() }
    }

    pub fn as_interval(&self) -> Interval {
        if let Self::Interval(interval) = self { *interval } else { Interval::default() }
    }

    pub fn as_bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { self.as_str().as_bytes() }
    }

    #[inline]
    pub fn as_list(&self) -> &[Value] {
        if let Self::List(values) = self { values } else { &[] }
    }

    /// About how much memory it would take if it shared nothing, as when it is written out.
    #[inline]
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Json(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::List(values) => weight(values),
                _ => 0,
            }
    }
}

#[inline]
pub(crate) fn weight(values: &[Value]) -> usize {
    values.iter().map(Value::weight).sum()
}

/// Adds up the values of one row or array as they are made, and refuses the one that is too much.
#[derive(Default)]
pub(crate) struct Scales(usize);

impl Scales {
    #[inline]
    pub fn weighed(&mut self, value: Value) -> Result<Value, RowError> {
        self.0 += value.weight();
        if self.0 <= MAX_ROW_BYTES { Ok(value) } else { Err(too_heavy()) }
    }
}

#[cold]
fn too_heavy() -> RowError {
    RowError::new(format_args!("a row or array would take over {} MiB", MAX_ROW_BYTES >> 20))
}
