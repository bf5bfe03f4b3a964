//! The HTTP client and Keystone sessions, against fakes.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use plimsoll_remote::http::{Client, Error, Kind, Request, Tls};
use plimsoll_remote::openstack::{Credential, Login, Named, Scope, Session};
use serde_json::json;

use crate::fakes::http::{Response, Server};

async fn failure(request: Request) -> Error {
    Client::new(&Tls::default())
        .unwrap()
        .send(&request)
        .await
        .and_then(|reply| reply.success())
        .err()
        .unwrap()
}

#[tokio::test]
async fn a_token_does_not_follow_a_redirect_to_another_server() {
    let other = Server::start(|_| Response::new(200, ""));
    let location = other.url();
    let first = Server::start(move |_| Response::new(302, "").header("Location", &location));
    assert_eq!(
        failure(Request::get(first.url()).bearer(&"secret".into()))
            .await
            .kind,
        Kind::BadReply
    );
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn an_exchange_is_bounded_and_its_error_hides_the_query() {
    let server = Server::start(|request| match request.path.as_str() {
        "/large" => Response::new(200, vec![b'x'; 2000]),
        "/slow" => {
            std::thread::sleep(Duration::from_secs(2));
            Response::new(200, "")
        }
        _ => Response::hang_up(),
    });
    let get =
        |path| Request::get(format!("{}/{path}", server.url())).query("temp_url_sig", "signature");
    for (request, kind) in [
        (get("large").max_bytes(1000), Kind::BadReply),
        (get("slow").timeout(Duration::from_millis(50)), Kind::Lost),
        (get("gone"), Kind::Lost),
        (get("large").header("accept", "a\r\nb: c"), Kind::Invalid),
    ] {
        let error = failure(request).await;
        assert_eq!(error.kind, kind);
        assert!(
            error.message.contains(&server.url()) && !error.message.contains("signature"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_session_picks_its_region_and_logs_in_again_after_a_401() {
    let logins = AtomicU32::new(0);
    let server = Server::start(move |request| {
        if request.path != "/v3/auth/tokens" {
            return Response::new(
                if request.header("x-auth-token") == Some("1") {
                    200
                } else {
                    401
                },
                "",
            );
        }
        let endpoint = |interface, region| json!({"interface": interface, "region_id": region, "url": format!("{}/{interface}/{region}/", request.origin())});
        let endpoints = [
            endpoint("internal", "b"),
            endpoint("public", "a"),
            endpoint("public", "b"),
        ];
        Response::json(
            201,
            json!({"token": {"catalog": [{"type": "compute", "endpoints": endpoints}]}}),
        )
        .header(
            "X-Subject-Token",
            &logins.fetch_add(1, Ordering::SeqCst).to_string(),
        )
    });
    let trust = Credential::Password {
        user: Named::Id("u".into()),
        password: "p".into(),
        scope: Scope::Trust("t".into()),
    };
    let login = Login {
        region: Some("b".into()),
        ..Login::new(server.url(), trust)
    };
    let session = Session::new(Client::new(&Tls::default()).unwrap(), login);

    let nova = session.endpoint(&["compute"]).await.unwrap();
    assert_eq!(nova, format!("{}/public/b", server.url()));
    assert_eq!(
        session.endpoint(&["network"]).await.unwrap_err().kind,
        Kind::NoEndpoint
    );
    assert_eq!(session.send(Request::get(nova)).await.unwrap().status, 200);
    assert_eq!(
        server.requests()[0].json()["auth"]["scope"],
        json!({"OS-TRUST:trust": {"id": "t"}})
    );
}

#[tokio::test]
async fn a_url_s_login_is_sent_to_its_own_host_alone() {
    let other = Server::start(|_| Response::new(404, ""));
    let location = other.url();
    let first = Server::start(move |_| Response::new(302, "").header("Location", &location));
    assert_eq!(
        failure(Request::get(first.url().replace("//", "//me:a%40b@")))
            .await
            .status(),
        Some(404)
    );
    assert_eq!(
        first.requests()[0].header("authorization"),
        Some("Basic bWU6YUBi")
    );
    assert_eq!(other.requests()[0].header("authorization"), None);
}
