//! The gRPC API of Logmill.
