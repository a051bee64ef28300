//! Producer, consumer and admin client for Logmill.
