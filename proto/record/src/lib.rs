//! Record batches, serdes and the partitioner of Logmill.
