//! The protobuf codec of the generated clients and servers.
//!
//! It differs from tonic's own in reserving a message's whole size before encoding it, since growing
//! the buffer step by step copies a message of large batches several times, and in bounding what it decodes.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::{
    Status,
    codec::{DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::v1::{Error, ErrorCode};

/// Encodes messages of type `T` and decodes those of type `U`.
#[doc(hidden)]
#[derive(Debug)]
pub struct Codec<T, U>(PhantomData<fn(T) -> U>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + 'static, U: Message + Default + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T: Message, U> Encoder for Codec<T, U> {
    type Item = T;
    type Error = Status;

    fn encode(&mut self, message: T, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(message.encoded_len());
        message.encode(buffer).map_err(|error| Error::new(ErrorCode::Internal, error.to_string()).into())
    }
}

impl<T, U: Message + Default> Decoder for Codec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode_bounded(buffer)
            .map(Some)
            .map_err(|message| Error::new(ErrorCode::InvalidArgument, message).into())
    }
}

/// Decoding takes at least two steps for each field, and an empty element of two bytes can become a struct of
/// a hundred. So the size of a message alone does not bound its memory.
const MAX_DECODING_STEPS: usize = 4 << 20;

/// Decodes a message, unless that would take too much memory.
#[doc(hidden)]
pub fn decode_bounded<U: Message + Default>(bytes: impl Buf) -> Result<U, String> {
    let mut counted = Counted { bytes, steps: 0 };
    let decoded = U::decode(&mut counted);
    if counted.steps > MAX_DECODING_STEPS {
        return Err("the message has over a million fields; send fewer records or items at a time".to_owned());
    }
    decoded.map_err(|error| format!("{error}; generate the client from this release's .proto files"))
}

/// Bytes that seem to end once they have been read in too many steps.
struct Counted<B> {
    bytes: B,
    steps: usize,
}

impl<B: Buf> Buf for Counted<B> {
    fn remaining(&self) -> usize {
        if self.steps > MAX_DECODING_STEPS { 0 } else { self.bytes.remaining() }
    }

    fn chunk(&self) -> &[u8] {
        if self.steps > MAX_DECODING_STEPS { &[] } else { self.bytes.chunk() }
    }

    fn advance(&mut self, count: usize) {
        self.steps += 1;
        self.bytes.advance(count);
    }

    // Not counted, so that the bytes never end between a check and this read.
    fn get_u8(&mut self) -> u8 {
        self.bytes.get_u8()
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.bytes.copy_to_bytes(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::ProduceBatch;

    #[test]
    fn millions_of_empty_records_are_refused() {
        let records = |count| decode_bounded::<ProduceBatch>(Bytes::from([6 << 3 | 2, 0].repeat(count)));
        assert_eq!(records(1000).unwrap().records.len(), 1000);
        assert!(records(3_000_000).unwrap_err().contains("send fewer records"));
    }
}
