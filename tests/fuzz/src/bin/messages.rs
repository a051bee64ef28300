#![no_main]

logmill_fuzz::fuzz!();
