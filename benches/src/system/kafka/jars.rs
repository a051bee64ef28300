//! The jars of one Kafka release, and the compiled Java sources of `kafka/src`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Result;
use crate::process::run;

#[derive(Clone)]
pub struct Jars {
    class_path: String,
}

impl Jars {
    pub fn fetch(version: &str, cache: &Path) -> Result<Self> {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("kafka");
        let home = cache.join(format!("kafka-{version}"));
        let (lib, classes) = (home.join("lib"), home.join("classes"));
        let (pom, fetched_pom) = (sources.join("pom.xml"), lib.join("pom.xml"));
        if fs::read(&fetched_pom).ok() != Some(fs::read(&pom)?) {
            eprintln!("Getting Kafka {version} with Maven");
            if home.exists() {
                fs::remove_dir_all(&home)?;
            }
            run(Command::new("mvn")
                .args(["--batch-mode", "--quiet", "--file"])
                .arg(&pom)
                .args(["dependency:copy-dependencies", "-DincludeScope=runtime"])
                .arg(format!("-Dkafka.version={version}"))
                .arg(format!("-DoutputDirectory={}", lib.display())))?;
            fs::copy(pom, fetched_pom)?;
        }
        let class_path = format!("{}/*:{}", lib.display(), classes.display());
        let files =
            fs::read_dir(sources.join("src"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        run(Command::new("javac").args(["-proc:none", "-cp", &class_path, "-d"]).arg(&classes).args(files))?;
        Ok(Self { class_path })
    }

    /// `options` are separated by commas.
    pub fn java(&self, options: &str, main_class: &str) -> Command {
        let mut command = Command::new("java");
        command.args(options.split(','));
        command.args(["-Dfile.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        command.args(["-cp", &self.class_path, main_class]).stdin(Stdio::piped()).stdout(Stdio::null());
        command
    }
}
