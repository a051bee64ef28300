//! Child processes.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::Result;

/// Our allocator turns huge pages off, and a JVM would inherit that. Logmill's processes turn them off again.
pub fn allow_huge_pages() {
    #[cfg(target_os = "linux")]
    {
        const ZERO: libc::c_ulong = 0;
        // SAFETY: this option takes four integers, and touches no memory.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, ZERO, ZERO, ZERO, ZERO) };
    }
}

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts it with its stderr at the end of `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = command.stderr(log).spawn().map_err(|error| cannot_run(command, error))?;
        Ok(Self(child))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn kill(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// Closes its stdin, and waits for it to succeed.
    pub fn finish(&mut self, name: &str) -> Result<()> {
        let status = self.0.wait()?;
        if status.success() { Ok(()) } else { Err(format!("{name} ended with {status}").into()) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a command to its end, and gives its stdout.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| cannot_run(command, error))?;
    if !output.status.success() {
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| last_lines(bytes));
        return Err(format!("{command:?} ended with {}:\n{stdout}\n{stderr}", output.status).into());
    }
    Ok(output.stdout)
}

pub fn last_lines(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}

fn cannot_run(command: &Command, error: std::io::Error) -> String {
    format!("cannot run {}: {error}; is it installed?", command.get_program().display())
}

pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let mut held = Vec::new();
    let mut ports = [0; N];
    for port in &mut ports {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}
