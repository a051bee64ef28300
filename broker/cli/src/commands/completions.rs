//! `logmill completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::error::Result;
use crate::output::print;

#[derive(clap::Args, Debug)]
#[command(after_help = "For this session of bash or zsh: source <(logmill completions bash)")]
pub(crate) struct Completions {
    /// The shell to write it for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result {
        // The generator panics if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), program_name(), &mut script);
        print(String::from_utf8_lossy(&script).trim_end())
    }
}

/// A binary with its own jobs has its own name. It goes into a script, so an odd one is not used.
fn program_name() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    path.file_name().and_then(|name| name.to_str()).filter(is_plain).unwrap_or("logmill").to_owned()
}
