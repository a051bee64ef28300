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
///
/// The tag has a word to itself. Packed into a byte, it makes each move a chain of overlapping loads that stall.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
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
        let text = text.as_ref();
        // Only this constructor is inlined.
        Self::Text(if text.len() <= SmolStr::INLINE_CAP {
            SmolStr::new_inline(text)
        } else {
            SmolStr::new(text)
        })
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

    /// The same for an array of texts.
    #[inline]
    pub fn texts<'a>(parts: impl Iterator<Item = &'a str>) -> Result<Self, RowError> {
        let mut scales = Scales::default();
        let mut kept = SmallVec::<[&str; 32]>::new();
        for part in parts {
            scales.add(size_of::<Self>() + part.len())?;
            kept.push(part);
        }
        // With its length known, the array is made in place.
        Ok(Self::List(kept.iter().map(Self::text).collect()))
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
    #[inline(always)]
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Json(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::List(values) => list_weight(values),
                _ => 0,
            }
    }
}

#[inline]
pub(crate) fn weight(values: &[Value]) -> usize {
    values.iter().map(Value::weight).sum()
}

/// Ends the recursion, which would keep the rest from being inlined.
#[inline(never)]
fn list_weight(values: &[Value]) -> usize {
    weight(values)
}

/// Adds up the values of one row or array as they are made, and refuses the one that is too much.
#[derive(Default)]
pub(crate) struct Scales(usize);

impl Scales {
    #[inline(always)]
    pub fn weighed(&mut self, value: Value) -> Result<Value, RowError> {
        self.add(value.weight())?;
        Ok(value)
    }

    #[inline]
    fn add(&mut self, bytes: usize) -> Result<(), RowError> {
        self.0 += bytes;
        if self.0 <= MAX_ROW_BYTES { Ok(()) } else { Err(too_heavy()) }
    }
}

#[cold]
fn too_heavy() -> RowError {
    RowError::new(format_args!("a row or array would take over {} MiB", MAX_ROW_BYTES >> 20))
}
