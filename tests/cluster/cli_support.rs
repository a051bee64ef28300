//! Running the `logmill` command as a user would.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use logmill_tests::{Cluster, binary, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// The command with these space-separated arguments, and no cluster to talk to.
pub fn logmill(arguments: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(arguments.split_whitespace()).env("LOGMILL_KAFKA_LISTEN", "127.0.0.1:0");
    command.env("LOGMILL_HTTP_LISTEN", "127.0.0.1:0");
    command
}

/// The same, pointed at a cluster.
pub fn at(cluster: &Cluster, arguments: &str) -> Command {
    let mut command = cluster.command();
    command.args(["--timeout", "120"]).args(arguments.split_whitespace());
    command
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub trait Run {
    /// Runs to the end, with this piped to stdin.
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Ended;

    fn run(&mut self) -> Ended {
        self.feed("")
    }
}

impl Run for Command {
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Ended {
        let mut child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        // A command that fails may stop reading.
        std::thread::spawn(move || drop(stdin.write_all(&input)));
        let output = child.wait_with_output().unwrap();
        Ended {
            code: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ended {
    /// Its stdout, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks the exit code, and that the message has each of these parts.
    #[track_caller]
    pub fn fails(self, code: i32, parts: &[&str]) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        for part in parts {
            assert!(self.stderr.contains(part), "{part:?} is not in: {}", self.stderr);
        }
    }
}

/// A command that goes on while the test reads its output. Dropping it kills it.
pub struct Running {
    pub child: Child,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: File,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone().unwrap())
            .spawn()
            .unwrap();
        Self { stdout: child.stdout.take().map(BufReader::new), child, stderr }
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "the output ended: {}", self.stderr());
        line.trim_end().to_owned()
    }

    pub fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to end, with its stdin still open. What is left of its output must fit in the pipe.
    pub async fn ended(mut self) -> Ended {
        let status =
            eventually("the command ends", async || self.child.try_wait().unwrap().ok_or("it is running"))
                .await;
        let mut stdout = Vec::new();
        if let Some(pipe) = &mut self.stdout {
            pipe.read_to_end(&mut stdout).unwrap();
        }
        Ended { code: status.code(), stdout, stderr: self.stderr() }
    }

    fn stderr(&mut self) -> String {
        self.stderr.rewind().unwrap();
        std::io::read_to_string(&self.stderr).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Waits until nothing listens on any of these addresses.
pub async fn await_closed(addresses: &[String]) {
    let listening = || addresses.iter().find(|address| std::net::TcpStream::connect(address).is_ok());
    eventually("the nodes have ended", async || listening().map_or(Ok(()), Err)).await;
}
