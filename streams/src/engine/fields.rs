//! Typed fields inside the values that operators store or send to each other.

use logmill_record::{Header, Headers, Serde, SerdeError};

use crate::codec::{self, Malformed, Reader};

impl From<Malformed> for SerdeError {
    fn from(Malformed: Malformed) -> Self {
        Self::new("it is cut short or damaged")
    }
}

pub(crate) fn put_field(out: &mut Vec<u8>, value: &impl Serde) -> Result<(), SerdeError> {
    codec::put_nullable(out, value.encoded(&mut Vec::new())?);
    Ok(())
}

/// Unlike the serde of `Option`, this tells `None` from a value that is encoded as null.
pub(crate) fn put_optional(out: &mut Vec<u8>, value: Option<&impl Serde>) -> Result<(), SerdeError> {
    out.push(value.is_some().into());
    value.map_or(Ok(()), |value| put_field(out, value))
}

pub(crate) fn put_headers(out: &mut Vec<u8>, headers: Headers<'_>) {
    codec::put_varint(out, headers.len() as u64);
    for header in headers.iter() {
        codec::put_bytes(out, header.key.as_bytes());
        codec::put_nullable(out, header.value);
    }
}

impl Reader<'_> {
    pub fn field<T: Serde>(&mut self) -> Result<T, SerdeError> {
        T::decode(self.nullable()?)
    }

    pub fn optional<T: Serde>(&mut self) -> Result<Option<T>, SerdeError> {
        (self.byte()? != 0).then(|| self.field()).transpose()
    }

    pub fn headers(&mut self) -> Result<Vec<Header>, Malformed> {
        let count = self.varint()?;
        let header = |_| {
            let key = self.text()?.to_owned();
            Ok(Header { key, value: self.nullable()?.map(bytes::Bytes::copy_from_slice) })
        };
        (0..count).map(header).collect()
    }
}
