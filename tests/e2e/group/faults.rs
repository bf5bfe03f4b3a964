//! Clouds that are busy, broken or oddly set up. Each case ends with the right members, or with
//! nothing sent.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Site, message};
use crate::fakes::http::{Request, Response, Server};
use crate::fakes::openstack::{Cloud, FAILED, Member, RUNNING};
use crate::support::{json, read_json};
use crate::ulimit::capped;

/// Has the cloud itself answer a request.
pub type Behind<'a> = &'a mut dyn FnMut(&Request) -> Response;

/// Four members, room for two more, and this in front of the cloud.
pub fn site(front: impl FnMut(&Request, Behind<'_>) -> Response + Send + 'static) -> Site {
    let site = Site::new(&[RUNNING; 4], 2);
    site.cloud.world().front = Some(Box::new(front));
    site
}

fn is_resize(request: &Request) -> bool {
    request.path.ends_with("/resize")
}

fn removes_one(site: &Site) {
    assert_eq!(site.resize("--remove 1").0, "0 resized Resized 3/3");
    assert_eq!(site.cloud.resizes(), ["3 [1]"]);
    assert_eq!(site.cloud.running(), [0, 2, 3]);
}

/// Why one more member is refused.
fn refusal(site: &Site) -> String {
    let (exit, document) = json(&mut capped(&site.command("resize demo --to 5")));
    assert_eq!(exit, 2, "{document}");
    assert!(site.cloud.resizes().is_empty(), "{document}");
    message(&document).to_owned()
}

#[test]
fn a_token_may_expire_at_any_request() {
    let mut refused = HashSet::new();
    removes_one(&site(move |request, cloud| {
        let is_first_try =
            request.header("x-auth-token").is_some() && refused.insert(request.path.clone());
        if is_first_try {
            Response::new(401, "")
        } else {
            cloud(request)
        }
    }));
}

#[test]
fn a_resize_that_never_reached_magnum_is_not_left_on_record() {
    let mut has_expired = false;
    let site = site(move |request, cloud| {
        has_expired |= is_resize(request);
        match has_expired {
            false => cloud(request),
            true if is_resize(request) => Response::new(401, ""),
            true => Response::hang_up(),
        }
    });

    let (exit, document) = json(&mut site.command("resize demo --remove 1"));

    assert_eq!(exit, 2, "{document}");
    assert!(document["error"].is_object(), "{document}");
    assert!(site.cloud.resizes().is_empty());
    assert_eq!(
        read_json(site.record_path())["record"]["intent"],
        Value::Null
    );
}

#[test]
fn each_read_and_the_login_may_fail_once_in_any_way() {
    let mut failed = HashSet::new();
    let site = site(move |request, cloud| {
        if !failed.insert(request.path.clone()) {
            return cloud(request);
        }

        match failed.len() % 4 {
            0 => Response::new(502, "<html>"),
            1 => Response::hang_up(),
            2 => Response::new(429, ""),
            _ => Response::json(200, json!({"servers": [], "resources": []})).cut_short(),
        }
    });

    let shown = site.show();

    assert_eq!(shown["headroom"], 2);
    assert_eq!(shown["members"].as_array().unwrap().len(), 4);
}

#[test]
fn a_resize_whose_answer_is_lost_is_followed_and_not_sent_again() {
    let answers: [fn(Response) -> Response; 3] = [
        Response::cut_short,
        |_| Response::hang_up(),
        |_| Response::new(504, ""),
    ];
    for spoil in answers {
        removes_one(&site(move |request, cloud| {
            if is_resize(request) {
                spoil(cloud(request))
            } else {
                cloud(request)
            }
        }));
    }
}

#[test]
fn retry_after_is_waited_out_before_a_read_or_a_write_is_sent_again() {
    for (path, asked) in [
        ("/resize", "1"),
        ("/tokens", "1"),
        ("/nodegroups", "Thu, 01 Jan 1970 00:00:01 GMT"),
    ] {
        let mut closed_at = None;
        removes_one(&site(move |request, cloud| {
            if !request.path.ends_with(path) {
                return cloud(request);
            }

            match closed_at.map(|at: Instant| at.elapsed() >= Duration::from_secs(1)) {
                None => {
                    closed_at = Some(Instant::now());
                    Response::new(429, "")
                        .header("Retry-After", asked)
                        .header("Date", "Thu, 01 Jan 1970 00:00:00 GMT")
                }
                Some(false) => Response::new(400, "too soon"),
                Some(true) => cloud(request),
            }
        }));
    }
}

#[test]
fn a_service_that_asks_for_a_long_pause_is_left_alone_and_stops_only_growth() {
    let site = site(|request, cloud| match request.path.starts_with("/nova") {
        true => Response::new(429, "").header("Retry-After", "3600"),
        false => cloud(request),
    });

    assert_eq!(site.resize("--to 5").0, "2 refused QuotaUnknown 4/5");
    assert_eq!(site.count_requests(|it| it.path.starts_with("/nova")), 1);
    removes_one(&site);
}

#[test]
fn a_resize_that_is_always_turned_away_is_refused_and_holds_up_no_other() {
    let site = site(|request, cloud| {
        if is_resize(request) {
            Response::new(429, "")
        } else {
            cloud(request)
        }
    });
    assert_eq!(site.resize("--to 5").0, "2 refused RateLimited 4/5");

    site.cloud.world().front = None;
    removes_one(&site);
}

#[test]
fn a_refused_login_is_not_taken_for_a_missing_quota() {
    let mut is_revoked = false;
    let site = site(move |request, cloud| {
        is_revoked |= request.path.contains("quota");
        if !is_revoked {
            cloud(request)
        } else if request.path.ends_with("/tokens") {
            Response::new(403, "")
        } else {
            Response::new(401, "")
        }
    });

    let (_, document) = site.resize("--to 9 --dry-run");

    assert_eq!(document["reason"], "QuotaUnknown");
}

#[test]
fn links_to_another_host_are_read_but_never_followed() {
    let other = Server::start(|_| Response::new(500, ""));
    let elsewhere = other.url();
    let site = site(move |request, cloud| {
        let path: Vec<_> = request.path.split('/').skip(1).collect();
        match path[..] {
            ["heat", "stacks", id] => {
                let location = format!("{elsewhere}/stacks/name-{id}/{id}");
                Response::new(302, "").header("Location", &location)
            }
            ["nova", "servers", "detail"] if request.query.is_empty() => {
                let next = json!({"rel": "next", "href": format!("{elsewhere}/?marker=0")});
                Response::json(200, json!({"servers": [], "servers_links": [next]}))
            }
            ["neutron", ..] => Response::new(307, "").header("Location", &elsewhere),
            _ => cloud(request),
        }
    });

    assert!(refusal(&site).contains("refused to take credentials"));
    removes_one(&site);
    assert!(other.requests().is_empty());
}

/// Nova and Cinder answer only under their versions, which the catalog leaves out.
fn versioned_services(request: &Request, cloud: Behind<'_>) -> Response {
    match request.path.as_str() {
        "/nova/" => Response::json(200, json!({"versions": [{"id": "v2.0"}, {"id": "v2.1"}]})),
        path if path.starts_with("/nova/v2.1/") => cloud(&Request {
            path: path.replace("/v2.1", ""),
            ..request.clone()
        }),
        path if path.starts_with("/nova/") => Response::json(300, json!({"choices": []})),
        "/cinder/" => Response::json(300, json!({"versions": [{"id": "v3.0"}]})),
        path if path.starts_with("/cinder/v3/") => {
            let volumes = json!({"limit": 6, "in_use": 4});
            Response::json(200, json!({"quota_set": {"volumes": volumes}}))
        }
        _ => cloud(request),
    }
}

#[test]
fn a_catalog_entry_without_its_version_still_gives_the_quota() {
    let site = site(versioned_services);
    site.cloud.world().labels = json!({"boot_volume_size": "30"});
    assert_eq!(
        site.show()["limited_by"],
        json!(["cores", "instances", "ram", "volumes"])
    );
}

#[test]
fn limits_that_keystone_cut_short_are_unknown() {
    let site = Site::new(&[RUNNING], 9);
    site.cloud.world().canned = vec![("/v3/limits", 200, json!({"limits": [], "truncated": true}))];
    assert!(refusal(&site).contains("list_limit"));
}

#[test]
fn a_reply_or_a_listing_past_its_limit_is_refused_by_name() {
    fn page(marker: usize) -> Response {
        Response::json(
            200,
            json!({"nodegroups": [], "next": format!("?marker={marker}")}),
        )
    }

    type Answer = fn(usize) -> Response;
    let cases: [(Answer, &str); 5] = [
        (
            |_| Response::new(200, vec![b' '; 1 << 16]).endless(),
            "limit of 16777216 bytes",
        ),
        (
            |_| Response::new(200, "").announcing(1 << 40),
            "limit of 16777216 bytes",
        ),
        (
            |_| Response::new(302, "").header("Location", "nodegroups"),
            "limit of 5 redirects",
        ),
        (page, "limit of 200 pages"),
        (|_| page(0), "this page again"),
    ];

    for (answer, expected) in cases {
        let mut count = 0;
        let site = site(move |request, cloud| {
            count += 1;
            if request.path.ends_with("/nodegroups") {
                answer(count)
            } else {
                cloud(request)
            }
        });

        let said = refusal(&site);
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_record_from_a_wrong_clock_neither_holds_the_cluster_nor_removes_twice() {
    for time in ["1970-01-01T00:00:30Z", "2999-01-01T00:00:00Z"] {
        let site = Site::new(&[RUNNING; 4], 0);
        site.cloud.world().stalled = true;
        assert_eq!(
            site.resize("--remove 1 --wait 1").0,
            "3 progressing Progressing 3/3"
        );

        site.date_the_record(time);
        site.cloud.world().stalled = false;
        assert_eq!(site.resize("--remove 1").0, "0 resized Resized 3/3");
        assert_eq!(site.cloud.running(), [0, 2, 3]);
    }
}

#[test]
fn endpoints_may_be_ipv6_addresses() {
    removes_one(&Site {
        cloud: Cloud::start_on("[::1]:0", &[RUNNING; 4], 0),
        ..Site::new(&[], 0)
    });
}

#[test]
fn names_and_messages_stay_text_and_a_repeated_secret_is_hidden() {
    let site = Site::new(
        &[Member {
            reason: "\u{1b}]0;title\u{7}\u{9b}2J",
            ..FAILED
        }],
        0,
    );
    let table = String::from_utf8(site.command("show demo").output().unwrap().stdout).unwrap();
    assert!(
        table.contains("]0;title") && !table.contains(['\u{1b}', '\u{7}', '\u{9b}']),
        "{table}"
    );

    assert_eq!(json(&mut site.command("show ../demo?a#b")).0, 1);
    assert_eq!(
        site.cloud.server.requests().pop().unwrap().path,
        "/magnum/v1/clusters/..%2Fdemo%3Fa%23b"
    );

    site.cloud.world().front = Some(Box::new(|request, _| {
        Response::json(400, json!({"message": request.json().to_string()}))
    }));
    let output = site
        .command("show demo")
        .env("OS_PASSWORD", "hunter2")
        .env("PLIMSOLL_LOG", "debug")
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        said.contains(&Value::from("<hidden>").to_string()) && !said.contains("hunter2"),
        "{said}"
    );
}
