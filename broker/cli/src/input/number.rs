//! Numbers as spreadsheets write them.

use std::io::Write;

use clap::ValueEnum;

/// Digits that survive a trip through an `f64`.
const EXACT_DIGITS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

impl DecimalMark {
    pub fn symbol(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    fn groups_with(self, symbol: char) -> bool {
        symbol != self.symbol()
            && matches!(symbol, '.' | ',' | ' ' | '\'' | '’' | '\u{a0}' | '\u{202f}' | '\u{2009}')
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Number {
    Whole(i64),
    Fraction(f64),
    /// Too many digits for an `f64`, kept in JSON's spelling.
    Long(String),
}

impl Number {
    /// Refuses what is more likely a code than a quantity: `007`, `+15550100123`, twenty digits.
    pub fn parse(text: &str, mark: DecimalMark) -> Option<Self> {
        if text.contains(is_full_width) {
            let narrow = |symbol| {
                char::from_u32(u32::from(symbol).wrapping_sub(0xfee0)).filter(|_| is_full_width(symbol))
            };
            return Self::parse(
                &text.chars().map(|symbol| narrow(symbol).unwrap_or(symbol)).collect::<String>(),
                mark,
            );
        }
        let (negative, unsigned) = split_sign(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i16>().ok()?)),
            None => (unsigned, None),
        };
        let (whole, fraction) = match mantissa.split_once(mark.symbol()) {
            Some((_, "")) => return None,
            Some(parts) => parts,
            None => (mantissa, ""),
        };
        if mantissa.is_empty() || !is_digits(fraction) || (whole.starts_with('0') && whole.len() > 1) {
            return None;
        }
        let ungrouped;
        let whole = if is_digits(whole) {
            whole
        } else {
            ungrouped = ungroup(whole, mark)?;
            &ungrouped
        };
        let sign = if negative { "-" } else { "" };
        let whole = if whole.is_empty() { "0" } else { whole };
        let significant = fraction.trim_end_matches('0');
        if exponent.is_none() && significant.is_empty() {
            let is_phone_number = text.starts_with('+') && fraction.is_empty() && whole.len() > 7;
            let magnitude = whole.parse::<i64>().ok().filter(|_| !is_phone_number)?;
            return Some(Self::Whole(if negative { -magnitude } else { magnitude }));
        }
        if exponent.is_none() && whole.len() + significant.len() > EXACT_DIGITS {
            return Some(Self::Long(format!("{sign}{whole}.{significant}")));
        }
        let value: f64 = format!("{sign}{whole}.{fraction}0e{}", exponent.unwrap_or(0)).parse().ok()?;
        if value.fract() == 0.0 && value.abs() < 1e15 {
            Some(Self::Whole(value as i64))
        } else {
            value.is_finite().then_some(Self::Fraction(value))
        }
    }

    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Whole(value) => *value as f64,
            Self::Fraction(value) => *value,
            Self::Long(digits) => digits.parse().unwrap_or(f64::NAN),
        }
    }

    /// With `as_fraction`, 12 is written as 12.0, so that readers see one type in a column.
    pub fn write_json(&self, as_fraction: bool, json: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Whole(value) if as_fraction => write!(json, "{value}.0"),
            Self::Whole(value) => write!(json, "{value}"),
            Self::Fraction(value) => write!(json, "{value:?}"),
            Self::Long(digits) => json.write_all(digits.as_bytes()),
        }
    }
}

/// The digits and signs that East Asian keyboards type, each a fixed distance above its ASCII form.
fn is_full_width(symbol: char) -> bool {
    ('＋'..='９').contains(&symbol)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Knows the typographic minus, and accountants' `(30)` and `30-`.
fn split_sign(text: &str) -> (bool, &str) {
    let negated = text
        .strip_prefix(['-', '−'])
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'))
        .or_else(|| text.strip_suffix('-'));
    match negated {
        Some(unsigned) => (true, unsigned),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Removes one kind of separator from between groups of three digits.
fn ungroup(whole: &str, mark: DecimalMark) -> Option<String> {
    let separator =
        whole.chars().find(|symbol| !symbol.is_ascii_digit()).filter(|&symbol| mark.groups_with(symbol))?;
    let mut groups = whole.split(separator);
    let first = groups.next()?;
    let regular = (1..=3).contains(&first.len()) && groups.all(|group| group.len() == 3 && is_digits(group));
    regular.then(|| whole.replace(separator, ""))
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, mark, expected) in [
            ("12", Point, Number::Whole(12)),
            ("12.0", Point, Number::Whole(12)),
            ("1.2e3", Point, Number::Whole(1200)),
            ("−30", Point, Number::Whole(-30)),
            ("(1,200)", Point, Number::Whole(-1200)),
            ("30-", Comma, Number::Whole(-30)),
            ("１２．５", Point, Number::Fraction(12.5)),
            (".5", Point, Number::Fraction(0.5)),
            ("1'234.5", Point, Number::Fraction(1234.5)),
            ("1.234,5", Comma, Number::Fraction(1234.5)),
            ("1\u{a0}234,50", Comma, Number::Fraction(1234.5)),
            ("9007199254740993", Point, Number::Whole(9_007_199_254_740_993)),
            ("0.12345678901234567890", Point, Number::Long("0.1234567890123456789".into())),
        ] {
            assert_eq!(Number::parse(text, mark), Some(expected), "{text}");
        }
    }

    #[test]
    fn codes_are_not_numbers() {
        for text in [
            "",
            "-",
            ".",
            "e5",
            "007",
            "1.",
            "1,23",
            "1.2.3",
            "10.0.0.1",
            "+15550100123",
            "1e999",
            "NaN",
            "inf",
            "0x10",
            "12345678901234567890",
            "2024-03-15",
            "$5",
            "--5",
        ] {
            assert_eq!(Number::parse(text, Point), None, "{text}");
        }
    }
}
