//! An HTTP server on loopback that answers from a closure and remembers what it was asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Still escaped, and without the query.
    pub path: String,
    pub query: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// This server's own URL, for catalogs and redirects.
    pub fn origin(&self) -> String {
        format!("http://{}", self.header("host").unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Response {
    status: u16,
    headers: String,
    body: Vec<u8>,
    framing: Framing,
}

enum Framing {
    Whole,
    /// Announces this length, whatever it sends.
    Announced(usize),
    /// Repeats the body for as long as anyone reads.
    Endless,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: String::new(),
            body: body.into(),
            framing: Framing::Whole,
        }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, body.to_string()).header("Content-Type", "application/json")
    }

    /// Closes the connection without an answer.
    pub fn hang_up() -> Self {
        Self::new(0, "")
    }

    pub fn announcing(self, length: usize) -> Self {
        Self {
            framing: Framing::Announced(length),
            ..self
        }
    }

    /// Hangs up halfway through the body.
    pub fn cut_short(mut self) -> Self {
        let length = self.body.len();
        self.body.truncate(length / 2);
        self.announcing(length)
    }

    pub fn endless(self) -> Self {
        Self {
            framing: Framing::Endless,
            ..self
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

/// Stops listening when dropped.
pub struct Server {
    address: SocketAddr,
    seen: Arc<Mutex<Vec<Request>>>,
    stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start_on("127.0.0.1:0", answer)
    }

    pub fn start_on(
        address: &str,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            seen: Arc::default(),
            stopped: Arc::default(),
        };
        let (answer, seen, stopped) = (
            Arc::new(answer),
            server.seen.clone(),
            server.stopped.clone(),
        );
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !stopped.load(Ordering::SeqCst))
            {
                let (answer, seen) = (answer.clone(), seen.clone());
                thread::spawn(move || {
                    let Some(request) = read(&stream) else { return };
                    seen.lock().unwrap().push(request.clone());
                    write(&stream, &answer(&request));
                });
            }
        });
        server
    }

    /// With no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

pub fn read(stream: impl Read) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let (method, rest) = first.split_once(' ')?;
    let (target, _) = rest.split_once(' ')?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let header = |line: String| {
        line.split_once(':')
            .map(|(name, value)| (name.to_lowercase(), value.trim().into()))
    };
    let headers = lines.filter_map(header).collect();
    let mut request = Request {
        method: method.into(),
        path: path.into(),
        query: query.into(),
        headers,
        body: vec![],
    };
    request.body = vec![
        0;
        request
            .header("content-length")
            .map_or(Some(0), |length| length.parse().ok())?
    ];
    reader.read_exact(&mut request.body).ok()?;
    Some(request)
}

pub fn write(
    mut stream: impl Write,
    Response {
        status,
        headers,
        body,
        framing,
    }: &Response,
) {
    let length = match framing {
        _ if *status == 0 => return,
        Framing::Whole => format!("Content-Length: {}\r\n", body.len()),
        Framing::Announced(length) => format!("Content-Length: {length}\r\n"),
        Framing::Endless => String::new(),
    };
    let head = format!("HTTP/1.1 {status} -\r\n{headers}{length}Connection: close\r\n\r\n");
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
    while matches!(framing, Framing::Endless) && stream.write_all(body).is_ok() {}
}
