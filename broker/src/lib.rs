//! A Logmill node: replication, controller, coordinators and task runtime.
