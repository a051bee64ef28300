//! SQL types, and the conversions that happen without being asked for.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// The most digits of a decimal.
pub(crate) const MAX_PRECISION: u8 = 28;

/// The type of a column or expression. The variants' names are a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Type {
    /// Of a bare `NULL`, which fits anywhere.
    Null,
    Boolean,
    Int,
    BigInt,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Text,
    Bytes,
    Timestamp,
    Date,
    Interval,
    Json,
    Array(Box<Type>),
    Struct(Arc<[Column]>),
}

/// A column, or a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) ty: Type,
}

impl Column {
    pub(crate) fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }

    /// Its name, as it was written.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type, as SQL.
    pub fn type_name(&self) -> String {
        self.ty.to_string()
    }
}

/// Names match whatever their case.
#[inline(always)]
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    // Each field of each record is tried against each column, and nearly all differ at once or are equal.
    match (a.bytes().next(), b.bytes().next()) {
        (Some(a @ ..0x80), Some(b @ ..0x80)) if !a.eq_ignore_ascii_case(&b) => false,
        _ => a == b || same_but_for_case(a, b),
    }
}

fn same_but_for_case(a: &str, b: &str) -> bool {
    let lower = |name| str::chars(name).flat_map(char::to_lowercase);
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && !b.is_ascii() && lower(a).eq(lower(b)))
}

/// The columns, with a number after each name that an earlier one has.
pub(crate) fn with_unique_names(columns: &[Column]) -> Vec<Column> {
    let mut taken = std::collections::HashSet::new();
    let rename = |column: &Column| {
        let numbered = (2..).map(|number| format!("{}_{number}", column.name));
        let name =
            [column.name.clone()].into_iter().chain(numbered).find(|name| taken.insert(name.to_lowercase()));
        Column::new(name.unwrap_or_default(), column.ty.clone())
    };
    columns.iter().map(rename).collect()
}

impl Type {
    pub fn decimal(scale: u8) -> Self {
        Self::Decimal { precision: MAX_PRECISION, scale: scale.min(MAX_PRECISION) }
    }

    pub fn is_sound(&self) -> bool {
        match self {
            Self::Decimal { precision, scale } => *precision.max(scale) <= MAX_PRECISION,
            Self::Array(element) => element.is_sound(),
            Self::Struct(fields) => fields.iter().all(|field| field.ty.is_sound()),
            _ => true,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int | Self::BigInt)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::BigInt | Self::Double | Self::Decimal { .. })
    }

    /// The digits after the point.
    pub fn scale(&self) -> u8 {
        if let Self::Decimal { scale, .. } = self { *scale } else { 0 }
    }

    /// How many types it is made of.
    pub fn size(&self) -> usize {
        match self {
            Self::Array(element) => 1 + element.size(),
            Self::Struct(fields) => 1 + fields.iter().map(|field| field.ty.size()).sum::<usize>(),
            _ => 1,
        }
    }

    /// How many arrays and structs its innermost part is in.
    pub fn depth(&self) -> usize {
        match self {
            Self::Array(element) => 1 + element.depth(),
            Self::Struct(fields) => 1 + fields.iter().map(|field| field.ty.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// The type that both widen to.
    pub fn common(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (a, b) if a == b => a.clone(),
            (Self::Null, known) | (known, Self::Null) => known.clone(),
            (a, b) if a.is_integer() && b.is_integer() => Self::BigInt,
            (Self::Double, number) | (number, Self::Double) if number.is_number() => Self::Double,
            (a, b) if a.is_number() && b.is_number() => Self::decimal(a.scale().max(b.scale())),
            (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date) => Self::Timestamp,
            (Self::Array(a), Self::Array(b)) => Self::Array(Box::new(a.common(b)?)),
            (Self::Struct(a), Self::Struct(b)) if a.len() == b.len() => {
                let field = |(a, b): (&Column, &Column)| {
                    Some(Column::new(&a.name, a.ty.common(&b.ty).filter(|_| same_name(&a.name, &b.name))?))
                };
                Self::Struct(a.iter().zip(&**b).map(field).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    /// Whether `CAST` can work for some value.
    pub fn casts_to(&self, to: &Self) -> bool {
        match (self, to) {
            (Self::Null | Self::Text | Self::Json, _) | (_, Self::Text | Self::Json) => true,
            (Self::Array(a), Self::Array(b)) => a.casts_to(b),
            (Self::Struct(a), Self::Struct(b)) => {
                a.len() == b.len()
                    && a.iter().zip(&**b).all(|(a, b)| same_name(&a.name, &b.name) && a.ty.casts_to(&b.ty))
            }
            (Self::Boolean, number) | (number, Self::Boolean) if number.is_integer() => true,
            _ => self.common(to).is_some(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Null => "NULL",
            Self::Boolean => "BOOLEAN",
            Self::Int => "INT",
            Self::BigInt => "BIGINT",
            Self::Double => "DOUBLE",
            Self::Text => "TEXT",
            Self::Bytes => "BYTES",
            Self::Timestamp => "TIMESTAMP",
            Self::Date => "DATE",
            Self::Interval => "INTERVAL",
            Self::Json => "JSON",
            Self::Decimal { precision, scale } => return write!(formatter, "DECIMAL({precision}, {scale})"),
            Self::Array(element) => return write!(formatter, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect();
                return write!(formatter, "STRUCT<{}>", fields.join(", "));
            }
        })
    }
}
