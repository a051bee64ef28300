//! Tests of the record codec through its public interface.

#[cfg(feature = "compression")]
mod compression;
mod hostile;
mod round_trip;
mod serdes;
mod support;
mod validation;
