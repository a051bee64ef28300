//! Runs the script on stdin through the test driver. `../drivers.py` describes the script and the answers.

mod jobs;

use std::io::{self, BufWriter, Write};

use logmill_streams::{BoxError, JobBuilder, Params, testing::TestDriver};

use crate::jobs::Text;

const NULL: &str = "null";

fn main() -> Result<(), BoxError> {
    let mut answers = BufWriter::new(io::stdout().lock());
    let mut driver = None;
    for line in io::stdin().lines() {
        let line = line?;
        let words: Vec<_> = line.split(' ').collect();
        match (&words[..], &driver) {
            (["job", settings @ ..], _) => driver = Some(start(settings)?),
            (["send", topic, key, value, timestamp], Some(driver)) => {
                let text = |word: &str| (word != NULL).then(|| word.to_owned());
                driver.topic::<Text, Text>(topic).send_at(text(key), text(value), timestamp.parse()?)?;
                for record in driver.topic::<Text, Text>("out").read_records()? {
                    let [key, value] = [&record.key, &record.value].map(|it| it.as_deref().unwrap_or(NULL));
                    write!(answers, "{key} {value} {};", record.timestamp)?;
                }
                writeln!(answers)?;
            }
            _ => return Err(format!("expected a job, or a record for one, and found {line:?}").into()),
        }
    }
    Ok(answers.flush()?)
}

fn start(settings: &[&str]) -> Result<TestDriver, BoxError> {
    let params: Params = settings.iter().filter_map(|setting| setting.split_once('=')).collect();
    let mut defined = Ok(());
    let driver = TestDriver::start(|job: &JobBuilder| defined = jobs::define(job, &params));
    defined?;
    Ok(driver?)
}
