//! Just enough of an HTTP client, which also sends what a proper one would not.

use base64::{Engine, prelude::BASE64_STANDARD};
use logmill_tests::{Cluster, PATIENCE};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Socket for S {}

#[derive(Clone)]
pub struct Request<'a> {
    cluster: &'a Cluster,
    node: u32,
    tls: bool,
    line: String,
    headers: Vec<(String, String)>,
    body: String,
}

/// A request such as `GET /metrics`, for node 1.
pub fn request<'a>(cluster: &'a Cluster, line: &str) -> Request<'a> {
    Request { cluster, node: 1, tls: false, line: line.to_owned(), headers: Vec::new(), body: String::new() }
}

pub async fn get(cluster: &Cluster, target: &str) -> Answer {
    request(cluster, &format!("GET {target}")).send().await
}

impl Request<'_> {
    pub fn at(self, node: u32) -> Self {
        Self { node, ..self }
    }

    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Replaces a header of the same name.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn basic(self, user: &str, password: &str) -> Self {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.header("authorization", format!("Basic {encoded}"))
    }

    pub fn json(self, body: impl ToString) -> Self {
        let body = body.to_string();
        Self { body: body.clone(), ..self }
            .header("content-type", "application/json")
            .header("content-length", body.len())
    }

    /// Reads the answer's head, and leaves its body to be read.
    pub async fn open(self) -> Open {
        let address = self.cluster.http_address(self.node);
        let mut socket: Box<dyn Socket> = match self.tls {
            true => Box::new(self.cluster.authority().connect(address, None).await.unwrap()),
            false => Box::new(TcpStream::connect(address).await.unwrap()),
        };
        let mut text = format!("{} HTTP/1.1\r\nconnection: close\r\n", self.line);
        if !self.headers.iter().any(|(name, _)| name == "host") {
            text += &format!("host: {address}\r\n");
        }
        text.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        // A refusal can come, and the connection close, before all of the request is sent.
        let _ = socket.write_all(format!("{text}\r\n{}", self.body).as_bytes()).await;
        let _ = socket.flush().await;

        let mut open = Open { socket: BufReader::new(socket), answer: Answer::default() };
        let status = open.line().await.unwrap_or_else(|| panic!("{} got no answer", self.line));
        open.answer.status = status.split(' ').nth(1).unwrap().parse().unwrap();
        while let Some((name, value)) = open.line().await.unwrap().split_once(": ") {
            open.answer.headers.push((name.to_owned(), value.to_owned()));
        }
        open
    }

    pub async fn send(self) -> Answer {
        self.open().await.finish().await
    }
}

pub struct Open {
    socket: BufReader<Box<dyn Socket>>,
    pub answer: Answer,
}

impl Open {
    async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        let read = tokio::time::timeout(PATIENCE, self.socket.read_line(&mut line)).await;
        read.expect("the node answers or closes").ok()?;
        Some(line.strip_suffix("\r\n")?.to_owned())
    }

    async fn take(&mut self, length: usize) -> Option<()> {
        let mut bytes = vec![0; length];
        self.socket.read_exact(&mut bytes).await.ok()?;
        self.answer.body += &String::from_utf8(bytes).unwrap();
        Some(())
    }

    /// Adds a chunk to the body, unless that has ended.
    async fn chunk(&mut self) -> Option<()> {
        let length = usize::from_str_radix(&self.line().await?, 16).unwrap();
        self.answer.is_whole = length == 0;
        self.take(length).await?;
        self.line().await.filter(|_| length > 0).map(drop)
    }

    /// Reads a streamed body until it has this text.
    pub async fn wait_for(&mut self, text: &str) {
        while !self.answer.body.contains(text) {
            assert!(self.chunk().await.is_some(), "{text} never came: {:?}", self.answer);
        }
    }

    pub async fn finish(mut self) -> Answer {
        match self.answer.header("content-length").map(|length| length.parse().unwrap()) {
            Some(length) => self.answer.is_whole = self.take(length).await.is_some(),
            None => while self.chunk().await.is_some() {},
        }
        self.answer
    }
}

#[derive(Debug, Default)]
pub struct Answer {
    pub status: u16,
    pub body: String,
    /// Whether the body ended as HTTP says it should.
    pub is_whole: bool,
    headers: Vec<(String, String)>,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// The body, given that the request succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status == 200 && self.is_whole, "{self:?}");
        self.body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks the status and the error's code, and that its message has this part.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str, part: &str) {
        let body: Value = serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("no JSON: {self:?}"));
        assert_eq!((self.status, body["error"]["code"].as_str()), (status, Some(code)), "{self:?}");
        assert!(body["error"]["message"].as_str().unwrap().contains(part), "{part:?} is not in {self:?}");
    }
}
