//! `logmill job new`: a crate with a job, its test, and builds for native and WebAssembly.

use std::{fs, path::Path};

use crate::error::{Context, Failure, Result};
use crate::output::print;

const FILES: [(&str, &str); 5] = [
    ("Cargo.toml", include_str!("../../template/Cargo.toml.in")),
    ("README.md", include_str!("../../template/README.md.in")),
    ("src/lib.rs", include_str!("../../template/lib.rs.in")),
    ("src/main.rs", include_str!("../../template/main.rs.in")),
    (".gitignore", "/target\n/logmill-data\n"),
];

pub(super) fn run(dir: &Path, source: Option<&Path>) -> Result {
    let shown = dir.display();
    let absolute = std::path::absolute(dir).context(format_args!("cannot find {shown}"))?;
    let name = absolute.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let legal = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(legal)
        || name.starts_with("logmill")
    {
        return Err(Failure::usage(format_args!(
            "{name:?} cannot name a crate; use a letter and then letters, digits, '-' and '_', not starting with \"logmill\""
        )));
    }
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::new(format_args!("{shown} is not empty; choose another directory")));
    }

    let built_from = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    let [streams, command] = dependencies(source, built_from)?;
    fs::create_dir_all(dir.join("src")).context(format_args!("cannot create {shown}"))?;
    for (path, template) in FILES {
        let text = template.replace("@NAME@", name).replace("@CRATE@", &name.replace('-', "_"));
        let text = text.replace("@STREAMS@", &streams).replace("@LOGMILL@", &command);
        fs::write(dir.join(path), text).context(format_args!("cannot write {path} in {shown}"))?;
    }
    print(format_args!("Created {shown}. Its README.md says how to test, build and submit the job."))
}

/// Where the new crate gets `logmill-streams` and `logmill`. Never by version: they are in no registry, so that
/// would fail to build, or build a stranger's crate.
fn dependencies(source: Option<&Path>, built_from: Option<&Path>) -> Result<[String; 2]> {
    let is_checkout = |root: &&Path| {
        root.join("streams/Cargo.toml").exists() && root.join("broker/cli/Cargo.toml").exists()
    };
    let root = source.or(built_from).filter(is_checkout).ok_or_else(|| match source {
        Some(given) => {
            Failure::usage(format_args!("{} is not a checkout of Logmill; check --source", given.display()))
        }
        None => Failure::usage("a job is built against a checkout of Logmill; give its path with --source"),
    })?;
    let root = std::path::absolute(root).context("cannot find the checkout")?;
    Ok(["streams", "broker/cli"]
        .map(|folder| format!("path = {}", toml::Value::from(root.join(folder).to_string_lossy().as_ref()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_whose_checkout_is_gone_asks_for_one() {
        let outcome = dependencies(None, Some(Path::new("/no/such/checkout")));
        assert!(
            matches!(&outcome, Err(Failure::Usage(message)) if message.contains("--source")),
            "{outcome:?}"
        );
    }
}
