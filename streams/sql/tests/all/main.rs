//! SQL on the streams test driver, in one binary so that the suite links once.

mod composed;
mod definitions;
mod harness;
mod limits;
mod odd_input;
mod scripts;
