//! Keystone sessions, and what a reading of a cluster makes of odd replies.

use std::sync::atomic::{AtomicU32, Ordering};

use plimsoll_core::group::Group;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::http::{ErrorKind, Request};
use plimsoll_remote::openstack::{Credential, IdOrName, Login, MagnumCluster, Session, TokenScope};
use serde_json::{Value, json};

use super::client;
use crate::fakes::http::{self as fake, Response, Server};
use crate::fakes::openstack::{Cloud, RUNNING};

fn trust_login(keystone: &Server) -> Login {
    let credential = Credential::Password {
        user: IdOrName::Id("u".into()),
        password: "p".into(),
        scope: TokenScope::Trust("t".into()),
    };
    Login::new(keystone.url(), credential)
}

/// Has Nova in two regions. Its tokens are numbered from 0, and only the second is accepted.
fn two_regions(logins: &AtomicU32, request: &fake::Request) -> Response {
    if request.path != "/v3/auth/tokens" {
        let is_accepted = request.header("x-auth-token") == Some("1");
        return Response::new(if is_accepted { 200 } else { 401 }, "");
    }

    let mut endpoints = Vec::new();
    for (interface, region) in [("internal", "b"), ("public", "a"), ("public", "b")] {
        let url = format!("{}/{interface}/{region}/", request.origin());
        endpoints.push(json!({"interface": interface, "region_id": region, "url": url}));
    }

    let body = json!({"token": {"catalog": [{"type": "compute", "endpoints": endpoints}]}});
    let token = logins.fetch_add(1, Ordering::SeqCst).to_string();
    Response::json(201, body).header("X-Subject-Token", &token)
}

#[tokio::test]
async fn a_session_picks_its_region_and_logs_in_again_after_a_401() {
    let logins = AtomicU32::new(0);
    let server = Server::start(move |request| two_regions(&logins, request));
    let login = Login {
        region: Some("b".into()),
        ..trust_login(&server)
    };
    let session = Session::new(client(), login);

    let nova = session.endpoint(&["compute"]).await.unwrap();
    assert_eq!(nova, format!("{}/public/b", server.url()));

    let missing = session.endpoint(&["network"]).await.unwrap_err();
    assert_eq!(missing.kind, ErrorKind::NoEndpoint);

    assert_eq!(session.send(Request::get(nova)).await.unwrap().status, 200);
    assert_eq!(
        server.requests()[0].json()["auth"]["scope"],
        json!({"OS-TRUST:trust": {"id": "t"}})
    );
}

/// Reads the one group of a cloud that gives `body` for every path that holds `part`.
async fn read_group(part: &'static str, body: Value) -> Result<Group, Failure> {
    let cloud = Cloud::start(&[RUNNING], 5);
    cloud.world().canned = vec![(part, 200, body)];

    let session = Session::new(client(), trust_login(&cloud.server));
    let cluster = MagnumCluster::open(session, "demo").await?;
    Ok(cluster.read(None, None).await?.cluster.groups.remove(0))
}

#[tokio::test]
async fn a_reply_that_lacks_what_is_needed_is_never_taken_for_empty() {
    let no_disk = json!({"flavors": [{"id": "f1", "name": "node", "vcpus": 2, "ram": 1}]});

    for (part, body) in [
        ("/clusters/demo", json!({})),
        ("/nodegroups", json!({})),
        ("/nodegroups", json!({"nodegroups": [{"name": "sizeless"}]})),
        ("/nodegroups/default-worker", json!({"name": "sizeless"})),
        ("/stacks/name-s0/s0", json!({})),
        ("/kube_minions", json!({})),
        ("/n0/resources", json!({})),
        ("/flavors/detail", no_disk),
        ("/os-extra_specs", json!({})),
        (
            "/os-quota-sets/p1/detail",
            json!({"quota_set": {"id": "p1"}}),
        ),
        ("/neutron", json!({"quota": null})),
        ("/registered_limits", json!({})),
        (
            "/v3/limits",
            json!({"limits": [{"resource_name": "servers"}]}),
        ),
        ("/allocation_candidates", json!({})),
    ] {
        let failure = match read_group(part, body).await {
            Ok(mut group) => group.unread.or(group.quota.unread.pop()),
            Err(failure) => Some(failure),
        };

        assert_eq!(
            failure.map(|it| it.reason),
            Some(Reason::BadReply),
            "{part}"
        );
    }
}

#[tokio::test]
async fn nulls_unknown_fields_and_numbers_in_quotes_are_read() {
    let detail = json!({
        "name": "default-worker", "node_count": "1", "min_node_count": null, "max_node_count": "4",
        "labels": null, "status": null, "flavor_id": "node", "stack_id": "s0", "links": [{}],
    });
    let group = read_group("/nodegroups/default-worker", detail)
        .await
        .unwrap();
    assert_eq!(group.unread, None);
    assert_eq!(group.node_count, 1);
    assert_eq!(group.min, 0);
    assert_eq!(group.max, Some(4));

    let flavors = json!({"flavors": [{
        "id": "f1", "name": "node", "vcpus": "2", "ram": 1, "disk": 0,
        "swap": "", "OS-FLV-EXT-DATA:ephemeral": 3,
    }]});
    let group = read_group("/flavors/detail", flavors).await.unwrap();
    let flavor = group.flavor.unwrap();
    assert_eq!(flavor.vcpus, 2);
    assert_eq!(flavor.scratch_gib, 3);
}
