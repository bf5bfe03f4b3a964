//! The HTTP client and the clients built on it, called directly against fakes.

mod docker;
mod kube;
mod openstack;

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use plimsoll_remote::http::{Client, ErrorKind, HttpError, Reply, Request, TlsOptions};

use crate::fakes::http::{self as fake, Response, Server};

fn client() -> Client {
    Client::new(&TlsOptions::default()).unwrap()
}

/// Sends a request that must not succeed.
async fn failure(request: Request) -> HttpError {
    let answer = client().send(&request).await;
    answer.and_then(Reply::success).err().unwrap()
}

fn redirecting_to(other: &Server) -> Server {
    let location = other.url();
    Server::start(move |_| Response::new(302, "").header("Location", &location))
}

#[tokio::test]
async fn a_token_does_not_follow_a_redirect_to_another_server() {
    let other = Server::start(|_| Response::new(200, ""));
    let first = redirecting_to(&other);

    let error = failure(Request::get(first.url()).bearer(&"secret".into())).await;

    assert_eq!(error.kind, ErrorKind::BadReply);
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn a_url_s_login_is_sent_to_its_own_host_alone() {
    let other = Server::start(|_| Response::new(404, ""));
    let first = redirecting_to(&other);

    let error = failure(Request::get(first.url().replace("//", "//me:a%40b@"))).await;

    assert_eq!(error.status(), Some(404));
    assert_eq!(
        first.requests()[0].header("authorization"),
        Some("Basic bWU6YUBi")
    );
    assert_eq!(other.requests()[0].header("authorization"), None);
}

fn misbehave(request: &fake::Request) -> Response {
    match request.path.as_str() {
        "/large" => Response::new(200, vec![b'x'; 2000]),
        "/slow" => {
            std::thread::sleep(Duration::from_secs(2));
            Response::new(200, "")
        }
        _ => Response::hang_up(),
    }
}

fn signed(server: &Server, path: &str) -> Request {
    Request::get(server.url() + path).query("temp_url_sig", "signature")
}

#[tokio::test]
async fn an_exchange_is_bounded_and_its_error_hides_the_query() {
    let server = Server::start(misbehave);

    for (request, kind) in [
        (
            signed(&server, "/large").max_bytes(1000),
            ErrorKind::BadReply,
        ),
        (
            signed(&server, "/slow").timeout(Duration::from_millis(50)),
            ErrorKind::Lost,
        ),
        (signed(&server, "/gone"), ErrorKind::Lost),
        (
            signed(&server, "/large").header("accept", "a\r\nb: c"),
            ErrorKind::Invalid,
        ),
    ] {
        let error = failure(request).await;

        assert_eq!(error.kind, kind);
        assert!(error.message.contains(&server.url()), "{error}");
        assert!(!error.message.contains("signature"), "{error}");
    }
}

#[tokio::test]
async fn a_peer_that_stalls_before_or_within_its_reply_is_given_up() {
    for sent in ["", "HTTP/1.1 200 -\r\nContent-Length: 9\r\n\r\nhalf"] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());

        // The connection stays open until the thread is joined.
        let peer = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            fake::read(&stream);
            stream.write_all(sent.as_bytes()).map(|()| stream)
        });
        let error = failure(Request::get(url).max_silence(Duration::from_millis(500))).await;

        assert!(error.message.contains("it sent nothing for"), "{error}");
        drop(peer.join());
    }
}
