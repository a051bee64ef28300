//! Keys in addresses. A key is any bytes, which the router's own decoders would refuse or replace.

use axum::http::Uri;
use logmill_proto::v1::{RowKey, TableName, row_key::Form};

/// The table and the key in `/v1/tables/JOB/STORE/KEY`. The key is all the rest, and may be empty.
pub(crate) fn in_path(uri: &Uri) -> (TableName, Vec<u8>) {
    let mut steps = uri.path().splitn(6, '/').skip(3).map(decode);
    let mut name = || String::from_utf8_lossy(&steps.next().unwrap_or_default()).into_owned();
    (TableName { job: name(), store: name() }, steps.next().unwrap_or_default())
}

/// The value of a parameter.
pub(crate) fn in_query(uri: &Uri, parameter: &str) -> Option<Vec<u8>> {
    let mut pairs = uri.query()?.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let (_, value) = pairs.find(|(name, _)| decode(name) == parameter.as_bytes())?;
    Some(decode(&value.replace('+', " ")))
}

/// Text is for the store's serde to encode. Other bytes can only be meant as they are.
pub(crate) fn typed(key: Vec<u8>) -> RowKey {
    let form =
        String::from_utf8(key).map_or_else(|other| Form::Encoded(other.into_bytes().into()), Form::Text);
    RowKey { form: Some(form) }
}

/// A `%` without two hex digits after it stands for itself.
fn decode(text: &str) -> Vec<u8> {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces.map(str::as_bytes) {
        let digit = |index: usize| char::from(*piece.get(index)?).to_digit(16);
        let (byte, used) =
            digit(0).zip(digit(1)).map_or((b'%', 0), |(high, low)| ((high * 16 + low) as u8, 2));
        bytes.push(byte);
        bytes.extend(&piece[used..]);
    }
    bytes
}
