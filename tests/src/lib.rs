//! Cluster tests, the simulator and interop suites.
