//! Arithmetic. Nothing wraps round or becomes infinite: that is an error.

use rust_decimal::Decimal;

use super::{Arguments, Function, Outcome, function};
use crate::{cast, error::RowError, expr::Expr, value::Value};

fn whole(result: Option<i64>) -> Outcome {
    result.map(Value::Int).ok_or_else(|| RowError::overflow("BIGINT"))
}

fn exact(a: Arguments<'_>, compute: fn(Decimal, Decimal) -> Option<Decimal>) -> Outcome {
    cast::decimal(compute(a[0].as_decimal(), a[a.len() - 1].as_decimal()), &a.call.ty)
}

fn real(a: Arguments<'_>, compute: fn(f64, f64) -> f64) -> Outcome {
    Value::double(compute(a[0].as_double(), a[a.len() - 1].as_double()))
}

fn nonzero(a: Arguments<'_>) -> Result<Arguments<'_>, RowError> {
    let zero = a[1].as_double() == 0.0 && a[1].as_decimal().is_zero();
    if zero { Err(RowError::new("division by zero")) } else { Ok(a) }
}

fn logarithm(a: Arguments<'_>, compute: fn(f64) -> f64) -> Outcome {
    match a[0].as_double() {
        number if number > 0.0 => Value::double(compute(number)),
        number => Err(RowError::new(format_args!("{number} has no logarithm"))),
    }
}

fn round_double(a: Arguments<'_>) -> Outcome {
    let (number, factor) = (a[0].as_double(), 10_f64.powi(a.int(1).clamp(-308, 308) as i32));
    Value::double(if (number * factor).is_finite() { (number * factor).round() / factor } else { number })
}

fn round_exact(number: Decimal, digits: i64) -> Option<Decimal> {
    if digits >= 0 {
        return Some(cast::round(number, digits.min(28) as u32));
    }
    let step = Decimal::from_i128_with_scale(10_i128.pow(digits.unsigned_abs().min(28) as u32), 0);
    cast::round(number.checked_div(step)?, 0).checked_mul(step)
}

fn rounded_scale(args: &[Expr]) -> u8 {
    let digits = args.get(1).map_or(Some(0), |digits| digits.as_literal().map(Value::as_int));
    digits.unwrap_or(i64::MAX).clamp(0, args[0].ty.scale().into()) as u8
}

pub(super) static FUNCTIONS: &[Function] = &[
    function("+(bigint, bigint) -> bigint", |a| whole(a.int(0).checked_add(a.int(1)))),
    function("+(decimal, decimal) -> decimal", |a| exact(a, Decimal::checked_add)),
    function("+(double, double) -> double", |a| real(a, |x, y| x + y)),
    function("-(bigint, bigint) -> bigint", |a| whole(a.int(0).checked_sub(a.int(1)))),
    function("-(decimal, decimal) -> decimal", |a| exact(a, Decimal::checked_sub)),
    function("-(double, double) -> double", |a| real(a, |x, y| x - y)),
    function("-(bigint) -> bigint", |a| whole(a.int(0).checked_neg())),
    function("-(decimal) -> first", |a| exact(a, |x, _| Some(-x))),
    function("-(double) -> double", |a| real(a, |x, _| -x)),
    function("*(bigint, bigint) -> bigint", |a| whole(a.int(0).checked_mul(a.int(1)))),
    function("*(decimal, decimal) -> decimal", |a| exact(a, Decimal::checked_mul))
        .scaled(|args| args[0].ty.scale() + args[1].ty.scale()),
    function("*(double, double) -> double", |a| real(a, |x, y| x * y)),
    function("/(double, double) -> double", |a| real(nonzero(a)?, |x, y| x / y)),
    function("//(bigint, bigint) -> bigint", |a| whole(nonzero(a)?.int(0).checked_div(a.int(1)))),
    function("%(bigint, bigint) -> bigint", |a| whole(Some(nonzero(a)?.int(0).wrapping_rem(a.int(1))))),
    function("%(decimal, decimal) -> decimal", |a| exact(nonzero(a)?, Decimal::checked_rem)),
    function("%(double, double) -> double", |a| real(nonzero(a)?, |x, y| x % y)),
    function("abs(bigint) -> bigint", |a| whole(a.int(0).checked_abs())),
    function("abs(decimal) -> first", |a| exact(a, |x, _| Some(x.abs()))),
    function("abs(double) -> double", |a| real(a, |x, _| x.abs())),
    function("sign(double) -> bigint", |a| {
        whole(Some(i64::from(a[0].as_double() > 0.0) - i64::from(a[0].as_double() < 0.0)))
    }),
    function("round(bigint, bigint?) -> bigint", |a| {
        whole(round_exact(a[0].as_decimal(), a.int(1)).and_then(|x| x.trunc().mantissa().try_into().ok()))
    }),
    function("round(decimal, bigint?) -> decimal", |a| {
        cast::decimal(round_exact(a[0].as_decimal(), a.int(1)), &a.call.ty)
    })
    .scaled(rounded_scale),
    function("round(double, bigint?) -> double", round_double),
    function("floor(decimal) -> decimal", |a| exact(a, |x, _| Some(x.floor()))).scaled(|_| 0),
    function("floor(double) -> double", |a| real(a, |x, _| x.floor())),
    function("ceil(decimal) -> decimal", |a| exact(a, |x, _| Some(x.ceil()))).scaled(|_| 0),
    function("ceil(double) -> double", |a| real(a, |x, _| x.ceil())),
    function("trunc(decimal) -> decimal", |a| exact(a, |x, _| Some(x.trunc()))).scaled(|_| 0),
    function("trunc(double) -> double", |a| real(a, |x, _| x.trunc())),
    function("sqrt(double) -> double", |a| real(a, |x, _| x.sqrt())),
    function("power(double, double) -> double", |a| real(a, f64::powf)),
    function("exp(double) -> double", |a| real(a, |x, _| x.exp())),
    function("ln(double) -> double", |a| logarithm(a, f64::ln)),
    function("log10(double) -> double", |a| logarithm(a, f64::log10)),
    function("log2(double) -> double", |a| logarithm(a, f64::log2)),
    function("pi() -> double", |_| Value::double(std::f64::consts::PI)),
    function("sin(double) -> double", |a| real(a, |x, _| x.sin())),
    function("cos(double) -> double", |a| real(a, |x, _| x.cos())),
    function("tan(double) -> double", |a| real(a, |x, _| x.tan())),
    function("asin(double) -> double", |a| real(a, |x, _| x.asin())),
    function("acos(double) -> double", |a| real(a, |x, _| x.acos())),
    function("atan(double) -> double", |a| real(a, |x, _| x.atan())),
    function("atan2(double, double) -> double", |a| real(a, f64::atan2)),
    function("radians(double) -> double", |a| real(a, |x, _| x.to_radians())),
    function("degrees(double) -> double", |a| real(a, |x, _| x.to_degrees())),
];
