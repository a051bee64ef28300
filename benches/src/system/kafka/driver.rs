//! A JVM that runs Kafka's clients on request. It stays up, and so warm.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Stdio};

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::jars::Jars;
use super::settings::Settings;
use crate::Result;
use crate::process::{Process, last_lines};

pub struct Driver {
    pub process: Process,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    log: PathBuf,
}

impl Driver {
    /// Kafka Streams keeps its state in `home`, and the log goes beside that.
    pub fn start(jars: &Jars, brokers: &str, home: &Path, settings: &Settings) -> Result<Self> {
        let log = home.with_extension("log");
        let mut command = jars.java(settings.get("jvm.client")?, "Driver");
        let mut process = Process::spawn(command.arg(brokers).arg(home).stdout(Stdio::piped()), &log)?;
        let requests = process.0.stdin.take().ok_or("the driver has no stdin")?;
        let answers = BufReader::new(process.0.stdout.take().ok_or("the driver has no stdout")?);
        let mut driver = Self { process, requests, answers, log };
        driver.tune(settings)?;
        Ok(driver)
    }

    pub fn tune(&mut self, settings: &Settings) -> Result<()> {
        self.tell(&json!({ "op": "tune", "settings": settings }))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        writeln!(self.requests, "{}", serde_json::to_string(request)?)?;
        let mut answer = String::new();
        if self.answers.read_line(&mut answer)? == 0 {
            return Err(format!("Kafka's client failed:\n{}", last_lines(&fs::read(&self.log)?)).into());
        }
        Ok(serde_json::from_str(&answer)?)
    }

    pub fn tell(&mut self, request: &impl Serialize) -> Result<()> {
        self.ask::<IgnoredAny>(request).map(drop)
    }
}
