//! A WebAssembly job's module. It is part of the job's record, so every node has it before it is needed.

use std::{collections::BTreeMap, fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use logmill_proto::v1::Error;
use logmill_streams::runtime::JobCode;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::invalid;

const MAX_MODULE_BYTES: usize = 8 << 20;

/// Makes job code of WebAssembly modules.
pub trait ModuleLoader: Send + Sync + fmt::Debug {
    /// The job that the module defines with these parameters. This must return at once: a module is compiled,
    /// and a bad one reported, when the job is planned or run.
    fn load(&self, module: Bytes, params: &BTreeMap<String, String>) -> Arc<dyn JobCode>;
}

/// Stored as Base64.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Module(pub Bytes);

impl Module {
    pub fn new(bytes: Bytes) -> Result<Self, Error> {
        match bytes.len() {
            size if size <= MAX_MODULE_BYTES => Ok(Self(bytes)),
            size => Err(invalid(format!(
                "the module has {size} bytes and the limit is {MAX_MODULE_BYTES}; build it with --release"
            ))),
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes, CRC-32 {:08x}", self.0.len(), crc32fast::hash(&self.0))
    }
}

impl Serialize for Module {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Module {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map(|bytes| Self(bytes.into()))
            .map_err(de::Error::custom)
    }
}
