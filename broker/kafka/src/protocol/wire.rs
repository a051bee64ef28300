//! The primitive types of the protocol, in their classic and their compact ("flexible") encodings.

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// What the arrays of one message may cost, by the estimate in `Reader::array`.
const ARRAY_BUDGET_BYTES: usize = 32 << 20;
/// And what they may cost for each of its bytes: a partition's number takes 4, under a name of up to 249.
const BUDGET_PER_BYTE: usize = 128;
const SMALLEST_BUDGET_BYTES: usize = 256 << 10;
const ELEMENT_COST_BYTES: usize = 256;
const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// Shorter payloads are copied, which costs less than a vector of their own in the write.
const SHARE_FROM_BYTES: usize = 1024;

/// Why bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// A length or a field goes past the end.
    #[error("the message ends early")]
    Truncated,
    /// A length is negative, or a string is over 32,767 bytes.
    #[error("a length is out of range")]
    BadLength,
    /// Its arrays would take too much memory.
    #[error("the message has too many elements")]
    TooManyElements,
}

/// A type with an encoding.
pub trait Wire: Sized {
    /// Reads one value.
    fn decode(reader: &mut Reader) -> Result<Self, Malformed>;
    /// Writes one value.
    fn encode(&self, writer: &mut Writer);
}

/// Reads one message.
#[derive(Debug)]
pub struct Reader {
    bytes: Bytes,
    pub(super) version: i16,
    pub(super) flexible: bool,
    budget: usize,
    last_string_bytes: usize,
}

impl Reader {
    pub(super) fn new(bytes: Bytes) -> Self {
        let budget =
            ARRAY_BUDGET_BYTES.min(SMALLEST_BUDGET_BYTES + bytes.len().saturating_mul(BUDGET_PER_BYTE));
        Self { bytes, version: 0, flexible: false, budget, last_string_bytes: 0 }
    }

    /// A response may list every replica of a cluster, and nothing is built for each of its elements.
    pub(super) fn for_response(bytes: Bytes) -> Self {
        Self { budget: 16 * ARRAY_BUDGET_BYTES, ..Self::new(bytes) }
    }

    pub(super) fn remaining(&self) -> usize {
        self.bytes.len()
    }

    /// Skips the tagged fields that end a flexible struct. None of them matters in the versions served.
    pub(super) fn end_struct(&mut self) -> Result<(), Malformed> {
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let _tag = self.varint()?;
            let size = self.varint()?;
            self.take(size as usize)?;
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<Bytes, Malformed> {
        if count > self.bytes.len() { Err(Malformed::Truncated) } else { Ok(self.bytes.split_to(count)) }
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let chunk = *self.bytes.first_chunk().ok_or(Malformed::Truncated)?;
        self.bytes.advance(N);
        Ok(chunk)
    }

    fn varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0u64;
        for shift in (0..35).step_by(7) {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Malformed::BadLength);
            }
        }
        Err(Malformed::BadLength)
    }

    /// A length or count, none for null. Every element takes a byte or more, so it is at most the bytes left.
    fn length<Classic: Wire + Into<i64>>(&mut self) -> Result<Option<usize>, Malformed> {
        match if self.flexible { i64::from(self.varint()?) - 1 } else { Classic::decode(self)?.into() } {
            -1 => Ok(None),
            ..-1 => Err(Malformed::BadLength),
            length if length as u64 > self.bytes.len() as u64 => Err(Malformed::Truncated),
            length => Ok(Some(length as usize)),
        }
    }

    fn array<T: Wire>(&mut self) -> Result<Option<Vec<T>>, Malformed> {
        let Some(count) = self.length::<i32>()? else { return Ok(None) };
        // An element of one byte becomes a struct, an answer and perhaps an error message. Each of those may
        // repeat the name that came before the array, as a partition does its topic's.
        let cost = count.saturating_mul(ELEMENT_COST_BYTES + self.last_string_bytes);
        self.budget = self.budget.checked_sub(cost).ok_or(Malformed::TooManyElements)?;
        (0..count).map(|_| T::decode(self)).collect::<Result<_, _>>().map(Some)
    }
}

/// Writes one frame, as pieces that share the large payloads instead of copying them.
#[derive(Debug)]
pub struct Writer {
    /// The first is kept for the frame's size.
    pieces: Vec<Bytes>,
    buffer: BytesMut,
    pub(super) version: i16,
    pub(super) flexible: bool,
}

impl Writer {
    pub(super) fn new(version: i16) -> Self {
        Self { pieces: vec![Bytes::new()], buffer: BytesMut::with_capacity(256), version, flexible: false }
    }

    pub(super) fn end_struct(&mut self) {
        if self.flexible {
            self.buffer.put_u8(0);
        }
    }

    pub(super) fn finish(mut self) -> Vec<Bytes> {
        self.cut();
        let size = self.pieces.iter().map(Bytes::len).sum::<usize>();
        self.buffer.put_u32(size as u32);
        self.pieces[0] = self.buffer.freeze();
        self.pieces
    }

    fn cut(&mut self) {
        if !self.buffer.is_empty() {
            self.pieces.push(self.buffer.split().freeze());
        }
    }

    fn payload(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARE_FROM_BYTES {
            self.buffer.put_slice(bytes);
        } else {
            self.cut();
            self.pieces.push(bytes.clone());
        }
    }

    fn length(&mut self, length: Option<usize>, classic_width: usize) {
        let length = length.map_or(-1, |length| length as i64);
        if !self.flexible {
            return self.buffer.put_int(length, classic_width);
        }
        let mut rest = (length + 1) as u64;
        while rest >= 0x80 {
            self.buffer.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.buffer.put_u8(rest as u8);
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Wire for $integer {
            fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
                reader.fixed().map(Self::from_be_bytes)
            }

            fn encode(&self, writer: &mut Writer) {
                writer.buffer.put_slice(&self.to_be_bytes());
            }
        }
    )*};
}

// A UUID is a u128.
integers!(i8, i16, i32, i64, u128);

impl Wire for bool {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(i8::decode(reader)? != 0)
    }

    fn encode(&self, writer: &mut Writer) {
        i8::from(*self).encode(writer);
    }
}

// Where null is not allowed it is read as empty, since some clients send it.
impl Wire for String {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Option::<Self>::decode(reader)?.unwrap_or_default())
    }

    fn encode(&self, writer: &mut Writer) {
        let text = &self[..self.floor_char_boundary(MAX_STRING_BYTES)];
        writer.length(Some(text.len()), 2);
        writer.buffer.put_slice(text.as_bytes());
    }
}

impl Wire for Option<String> {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let Some(length) = reader.length::<i16>()? else { return Ok(None) };
        if length > MAX_STRING_BYTES {
            return Err(Malformed::BadLength);
        }
        let text = String::from_utf8_lossy(&reader.take(length)?).into_owned();
        reader.last_string_bytes = text.len();
        Ok(Some(text))
    }

    fn encode(&self, writer: &mut Writer) {
        match self {
            Some(text) => text.encode(writer),
            None => writer.length(None, 2),
        }
    }
}

impl Wire for Bytes {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let length = reader.length::<i32>()?.unwrap_or(0);
        reader.take(length)
    }

    fn encode(&self, writer: &mut Writer) {
        writer.length(Some(self.len()), 4);
        writer.payload(self);
    }
}

/// Record batches, one after the other, in any number of pieces. They are read as one piece, or none for null.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordSet(pub Vec<Bytes>);

impl Wire for RecordSet {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let length = reader.length::<i32>()?;
        Ok(Self(length.map(|length| reader.take(length)).into_iter().collect::<Result<_, _>>()?))
    }

    fn encode(&self, writer: &mut Writer) {
        writer.length(Some(self.0.iter().map(Bytes::len).sum()), 4);
        self.0.iter().for_each(|piece| writer.payload(piece));
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(reader.array()?.unwrap_or_default())
    }

    fn encode(&self, writer: &mut Writer) {
        writer.length(Some(self.len()), 4);
        self.iter().for_each(|element| element.encode(writer));
    }
}

impl<T: Wire> Wire for Option<Vec<T>> {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        reader.array()
    }

    fn encode(&self, writer: &mut Writer) {
        match self {
            Some(elements) => elements.encode(writer),
            None => writer.length(None, 4),
        }
    }
}

/// Defines structs and their encodings. A field is `name: Type [versions] = default`. Without versions it is
/// in all of them. In a version that lacks it, it is not written, and is read as its default.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty $([$versions:expr])? $(= $default:expr)?),* $(,)? })*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: messages!(@default $($default)?),)* }
            }
        }

        impl super::Wire for $name {
            fn decode(reader: &mut super::Reader) -> Result<Self, super::Malformed> {
                let message = Self {$(
                    $field: if messages!(@present reader $($versions)?) {
                        super::Wire::decode(reader)?
                    } else {
                        messages!(@default $($default)?)
                    },
                )*};
                reader.end_struct()?;
                Ok(message)
            }

            fn encode(&self, writer: &mut super::Writer) {
                $(if messages!(@present writer $($versions)?) {
                    super::Wire::encode(&self.$field, writer);
                })*
                writer.end_struct();
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@present $codec:ident) => { true };
    (@present $codec:ident $versions:expr) => { ($versions).contains(&$codec.version) };
}

pub(super) use messages;

#[cfg(test)]
mod tests {
    use super::*;

    fn partitions_under_a_name_of(length: usize) -> Result<usize, Malformed> {
        let mut writer = Writer::new(0);
        "t".repeat(length).encode(&mut writer);
        vec![0i32; 900].encode(&mut writer);
        let mut reader = Reader::new(writer.finish()[1..].concat().into());
        String::decode(&mut reader)?;
        Vec::<i32>::decode(&mut reader).map(|partitions| partitions.len())
    }

    #[test]
    fn a_small_message_cannot_multiply_a_long_name() {
        assert_eq!(partitions_under_a_name_of(249), Ok(900));
        assert_eq!(partitions_under_a_name_of(32_000), Err(Malformed::TooManyElements));
    }
}
