//! Jobs, run in the test driver.

mod stock;

use std::error::Error;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;
