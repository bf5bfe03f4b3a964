//! Lists, drains and the Lease, against a fake API server.

use std::sync::{Arc, Mutex};

use plimsoll_core::Reason;
use plimsoll_remote::kube::{Drain, Kube, Lease};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fakes::http::{Request, Response, Server};
use crate::support::{text, write};

struct FakeApi {
    kube: Kube,
    server: Server,
    _kubeconfig: TempDir,
}

impl FakeApi {
    fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let server = Server::start(answer);
        let config = json!({
            "clusters": [{"name": "c", "cluster": {"server": server.url()}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        });

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("config");
        write(&path, config.to_string());

        Self {
            kube: Kube::from_environment(Some(&path)).unwrap(),
            server,
            _kubeconfig: directory,
        }
    }
}

#[tokio::test]
async fn a_reply_without_its_list_of_pods_is_not_an_empty_node() {
    for (pods, expected) in [
        (json!({"items": []}), Ok(0)),
        (json!({"items": null}), Ok(0)),
        (json!({}), Err(Reason::BadReply)),
        (json!({"items": [{"metadata": {}}]}), Err(Reason::BadReply)),
    ] {
        let api = FakeApi::start(move |request| match request.path.as_str() {
            "/api/v1/pods" => Response::json(200, pods.clone()),
            _ => Response::json(200, json!({"metadata": {"name": "w"}})),
        });

        let obstacles = Drain::new(&api.kube).round(&["w"]).await;

        let outcome = obstacles.map(|it| it.len()).map_err(|it| it.reason);
        assert_eq!(outcome, expected);
    }
}

/// Stores one Lease, and refuses a write that was not made from the stored version.
fn lease_store(stored: &mut Value, request: &Request) -> Response {
    if request.method == "GET" {
        let status = if stored.is_null() { 404 } else { 200 };
        return Response::json(status, stored.clone());
    }

    let mut lease = request.json();
    let version = &stored["metadata"]["resourceVersion"];
    if lease["metadata"]["resourceVersion"] != *version {
        return Response::new(409, "");
    }

    let next_version = format!("{}1", version.as_str().unwrap_or_default());
    lease["metadata"]["resourceVersion"] = next_version.into();
    *stored = lease.clone();
    Response::json(200, lease)
}

#[tokio::test]
async fn a_lease_changes_hands_only_when_it_is_released_or_has_expired() {
    let stored = Arc::new(Mutex::new(Value::Null));
    let shared = stored.clone();
    let api = FakeApi::start(move |request| lease_store(&mut shared.lock().unwrap(), request));
    let mut first = Lease::new("ops", "leader", "first".into());
    let mut second = Lease::new("ops", "leader", "second".into());

    assert_eq!(first.claim(&api.kube).await, Ok(true));
    let acquired = stored.lock().unwrap()["spec"]["acquireTime"].clone();
    assert_eq!(first.claim(&api.kube).await, Ok(true));
    assert_eq!(stored.lock().unwrap()["spec"]["acquireTime"], acquired);

    // Only its holder can release it.
    second.release(&api.kube).await.unwrap();
    assert_eq!(second.claim(&api.kube).await, Ok(false));
    first.release(&api.kube).await.unwrap();
    assert_eq!(second.claim(&api.kube).await, Ok(true));

    // A Lease with no duration has expired as soon as it is seen.
    stored.lock().unwrap()["spec"]["leaseDurationSeconds"] = 0.into();
    assert_eq!(first.claim(&api.kube).await, Ok(true));
    assert_eq!(stored.lock().unwrap()["spec"]["leaseTransitions"], 2);
}

#[tokio::test]
async fn a_conflict_ends_a_claim_only_if_another_holds_the_lease() {
    for (holder, expected) in [("first", true), ("second", false)] {
        let stored = Mutex::new(Value::Null);
        let api = FakeApi::start(move |request| {
            let mut stored = stored.lock().unwrap();

            // Someone writes between the first renewal's read and its write.
            if request.method == "PUT" && stored["metadata"]["resourceVersion"] == "1" {
                stored["metadata"]["resourceVersion"] = "2".into();
                stored["spec"]["holderIdentity"] = holder.into();
            }
            lease_store(&mut stored, request)
        });
        let mut lease = Lease::new("ops", "leader", "first".into());

        assert_eq!(lease.claim(&api.kube).await, Ok(true));
        assert_eq!(lease.claim(&api.kube).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_list_that_expires_starts_again_and_gives_each_object_once() {
    fn page(names: &[&str], next: &str) -> Response {
        let items = names.iter().map(|name| json!({"metadata": {"name": name}}));
        let items: Vec<_> = items.collect();
        Response::json(200, json!({"items": items, "metadata": {"continue": next}}))
    }

    for (second_token, expected) in [("fresh", Ok("a c b d".to_owned())), ("old", Err(Some(410)))] {
        let has_expired = Mutex::new(false);
        let api = FakeApi::start(move |request| {
            let mut has_expired = has_expired.lock().unwrap();
            match request.parameter("continue") {
                None if *has_expired => page(&["a", "b"], second_token),
                None => page(&["a", "c"], "old"),
                Some("fresh") => page(&["c", "d"], ""),
                Some(_) => {
                    *has_expired = true;
                    Response::json(410, json!({"kind": "Status", "reason": "Expired"}))
                }
            }
        });

        let mut names = Vec::new();
        let mut visit = |node: Value| names.push(text(&node["metadata"]["name"]).to_owned());
        let listed = api.kube.for_each("/api/v1/nodes", &[], &mut visit).await;

        let outcome = listed.map(|()| names.join(" ")).map_err(|it| it.status());
        assert_eq!(outcome, expected);
    }
}

#[tokio::test]
async fn throttling_is_told_from_a_budget_and_ends_the_round_s_evictions() {
    let budget = json!({"details": {"causes": [{"reason": "DisruptionBudget"}]}});

    for (refusal, expected, evictions) in [
        (budget.to_string(), "disruption budget", 2),
        (
            "Too many requests, please try again later.".into(),
            "throttling",
            1,
        ),
    ] {
        let pods = json!({"items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]});
        let api = FakeApi::start(move |request| match request.path.as_str() {
            "/api/v1/pods" => Response::json(200, pods.clone()),
            "/api/v1/nodes/w" => Response::json(200, json!({"metadata": {"name": "w"}})),
            _ => Response::new(429, refusal.clone()),
        });

        let obstacles = Drain::new(&api.kube).round(&["w"]).await.unwrap();

        assert_eq!(obstacles.len(), 2);
        assert!(
            obstacles.iter().all(|it| it.contains(expected)),
            "{obstacles:?}"
        );
        let requests = api.server.requests();
        assert_eq!(
            requests.iter().filter(|it| it.method == "POST").count(),
            evictions
        );
    }
}
