//! An HTTP server on loopback that answers from a closure and remembers what it was asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

/// A request, as the server received it.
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
    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// A value from the query, still escaped.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// This server's own URL, for catalogs and redirects.
    pub fn origin(&self) -> String {
        format!("http://{}", self.header("host").unwrap())
    }

    /// The body, which must be JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// What to answer, which need not be well formed.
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
    /// Sends nothing at all.
    HangUp,
}

impl Response {
    /// A whole answer, with no content type.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: String::new(),
            body: body.into(),
            framing: Framing::Whole,
        }
    }

    /// A whole answer in JSON.
    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, body.to_string()).header("Content-Type", "application/json")
    }

    /// Changes the JSON of its body.
    pub fn edited(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut body = serde_json::from_slice(&self.body).unwrap();
        edit(&mut body);
        self.body = body.to_string().into();
        self
    }

    /// Closes the connection without an answer.
    pub fn hang_up() -> Self {
        Self {
            framing: Framing::HangUp,
            ..Self::new(0, "")
        }
    }

    /// Gives this `Content-Length`, whatever the body is.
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

    /// Repeats the body until the client hangs up.
    pub fn endless(self) -> Self {
        Self {
            framing: Framing::Endless,
            ..self
        }
    }

    /// Adds a header, unchecked.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

/// Answers each connection once, on a thread of its own. Stops listening when dropped.
pub struct Server {
    address: SocketAddr,
    state: Arc<ServerState>,
}

struct ServerState {
    answer: Box<dyn Fn(&Request) -> Response + Send + Sync>,
    seen: Mutex<Vec<Request>>,
    is_stopped: AtomicBool,
}

impl Server {
    /// Listens on a free port of 127.0.0.1.
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start_on("127.0.0.1:0", answer)
    }

    /// Port 0 takes a free one.
    pub fn start_on(
        address: &str,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(ServerState {
            answer: Box::new(answer),
            seen: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        });

        let shared = state.clone();
        thread::spawn(move || accept_until_stopped(&listener, &shared));

        Self { address, state }
    }

    /// With no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state.seen.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Ordering::SeqCst);

        // Wakes the thread that waits for a connection.
        let _ = TcpStream::connect(self.address);
    }
}

fn accept_until_stopped(listener: &TcpListener, state: &Arc<ServerState>) {
    for stream in listener.incoming().flatten() {
        if state.is_stopped.load(Ordering::SeqCst) {
            return;
        }

        let state = state.clone();
        thread::spawn(move || answer_once(&stream, &state));
    }
}

fn answer_once(stream: &TcpStream, state: &ServerState) {
    let Some(request) = read(stream) else {
        return;
    };

    state.seen.lock().unwrap().push(request.clone());
    write(stream, &(state.answer)(&request));
}

/// Reads one request. `None` if the client hangs up first, or does not speak HTTP.
pub fn read(stream: impl Read) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut head = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());

    let request_line = head.next()?;
    let (method, rest) = request_line.split_once(' ')?;
    let (target, _version) = rest.split_once(' ')?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));

    let mut request = Request {
        method: method.into(),
        path: path.into(),
        query: query.into(),
        headers: head.filter_map(|line| parse_header(&line)).collect(),
        body: Vec::new(),
    };

    let length = request.header("content-length").unwrap_or("0");
    request.body = vec![0; length.parse().ok()?];
    reader.read_exact(&mut request.body).ok()?;
    Some(request)
}

fn parse_header(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once(':')?;
    Some((name.to_lowercase(), value.trim().to_owned()))
}

/// Sends a response. It is no error if the client has gone.
pub fn write(mut stream: impl Write, response: &Response) {
    let length = match response.framing {
        Framing::Whole => format!("Content-Length: {}\r\n", response.body.len()),
        Framing::Announced(length) => format!("Content-Length: {length}\r\n"),
        Framing::Endless => String::new(),
        Framing::HangUp => return,
    };

    let head = format!(
        "HTTP/1.1 {} -\r\n{}{length}Connection: close\r\n\r\n",
        response.status, response.headers
    );
    let _ = stream.write_all(&[head.as_bytes(), &response.body].concat());

    if matches!(response.framing, Framing::Endless) {
        while stream.write_all(&response.body).is_ok() {}
    }
}
