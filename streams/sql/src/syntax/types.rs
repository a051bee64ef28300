//! The names of types.

use sqlparser::ast::{ArrayElemTypeDef, DataType, ExactNumberInfo};

use crate::{
    error::{Place, SqlError},
    limits::MAX_BRACKETS,
    types::{Column, MAX_PRECISION, Type, same_name},
};

const NAMES: [&str; 13] = [
    "BOOLEAN",
    "INT",
    "BIGINT",
    "DOUBLE",
    "DECIMAL",
    "TEXT",
    "BYTES",
    "TIMESTAMP",
    "DATE",
    "INTERVAL",
    "JSON",
    "ARRAY",
    "STRUCT",
];

pub(crate) fn bind_type(written: &DataType, at: Place) -> Result<Type, SqlError> {
    nested(written, at, 0)
}

fn nested(written: &DataType, at: Place, depth: usize) -> Result<Type, SqlError> {
    use DataType as D;
    if depth > MAX_BRACKETS {
        return Err(at.error(format!("the type is nested more than {MAX_BRACKETS} deep")));
    }
    Ok(match written {
        D::Bool | D::Boolean => Type::Boolean,
        D::Int(None) | D::Integer(None) | D::SmallInt(None) => Type::Int,
        D::BigInt(None) => Type::BigInt,
        D::Double(ExactNumberInfo::None) | D::DoublePrecision | D::Float(ExactNumberInfo::None) | D::Real => {
            Type::Double
        }
        D::Decimal(size) | D::Numeric(size) => decimal(size, at)?,
        D::Text | D::Varchar(_) | D::String(None) => Type::Text,
        D::Bytes(None) | D::Blob(None) | D::Bytea => Type::Bytes,
        D::Timestamp(None | Some(3), _) => Type::Timestamp,
        D::Date => Type::Date,
        D::Interval { fields: None, precision: None } => Type::Interval,
        D::JSON | D::JSONB => Type::Json,
        D::Array(
            ArrayElemTypeDef::AngleBracket(element) | ArrayElemTypeDef::SquareBracket(element, None),
        ) => Type::Array(Box::new(nested(element, at, depth + 1)?)),
        D::Struct(fields, _) if !fields.is_empty() => {
            let mut columns: Vec<Column> = Vec::new();
            for field in fields {
                let name = field
                    .field_name
                    .as_ref()
                    .ok_or_else(|| at.error("each field of a STRUCT needs a name"))?;
                if columns.iter().any(|other| same_name(&other.name, &name.value)) {
                    return Err(Place::from(name.span).error(format!("two fields are named {}", name.value)));
                }
                columns.push(Column::new(&name.value, nested(&field.field_type, at, depth + 1)?));
            }
            Type::Struct(columns.into())
        }
        D::Array(_) | D::Struct(..) => return Err(at.error("write ARRAY<type>, or STRUCT<name type, ...>")),
        D::Custom(name, _) => return Err(at.unknown("type", &name.to_string(), NAMES)),
        D::Map(..) => return Err(at.error("MAP is not supported; use JSON")),
        D::Time(..) => return Err(at.unsupported("TIME")),
        D::Uuid => return Err(at.error("UUID is not supported; use TEXT")),
        _ => return Err(at.error(format!("this type is not supported; the types are {}", NAMES.join(", ")))),
    })
}

fn decimal(size: &ExactNumberInfo, at: Place) -> Result<Type, SqlError> {
    let (precision, scale) = match *size {
        ExactNumberInfo::None => (18, 3),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=MAX_PRECISION.into()).contains(&precision) || !(0..=precision as i64).contains(&scale) {
        return Err(at.error(format!(
            "a DECIMAL has 1 to {MAX_PRECISION} digits, and no more than that after the point"
        )));
    }
    Ok(Type::Decimal { precision: precision as u8, scale: scale as u8 })
}
