//! Clouds that are busy, broken or oddly set up. Each case ends with the right members, or with
//! nothing sent.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::json;

use super::autoscaler::NOTHING;
use super::{Site, Upstream};
use crate::fakes::http::{Request, Response, Server};
use crate::fakes::openstack::{Cloud, FAILED, Member, RUNNING};
use crate::support::{assert_contains, assert_lacks, json_exiting, stdout, text};
use crate::ulimit::capped;

fn is_resize(request: &Request) -> bool {
    request.path.ends_with("/resize")
}

/// Of four members, the right one goes, and Magnum accepts one request.
#[track_caller]
fn assert_removes_one(site: &Site) {
    assert_eq!(site.resize("--remove 1"), "0 resized Resized 3/3");
    assert_eq!(site.cloud.resizes(), ["3 [1]"]);
    assert_eq!(site.cloud.running(), [0, 2, 3]);
}

#[track_caller]
fn assert_refuses_to_grow(site: &Site, cause: &str) {
    let document = json_exiting(2, &mut capped(&site.command("resize demo --to 5")));

    let refusal = document.get("error").unwrap_or(&document);
    assert_contains(text(&refusal["message"]), cause);
    assert_eq!(site.cloud.resizes(), NOTHING);
}

#[test]
fn a_token_may_expire_at_any_request() {
    let mut refused_paths = HashSet::new();
    let site = Site::behind(move |request, cloud| {
        let has_token = request.header("x-auth-token").is_some();
        if has_token && refused_paths.insert(request.path.clone()) {
            return Response::new(401, "");
        }
        cloud(request)
    });

    assert_removes_one(&site);
}

#[test]
fn each_read_and_the_login_may_fail_once_in_any_way() {
    let mut failed_paths = HashSet::new();
    let site = Site::behind(move |request, cloud| {
        if !failed_paths.insert(request.path.clone()) {
            return cloud(request);
        }
        match failed_paths.len() % 4 {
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
    let ways_to_lose_it: [fn(Response) -> Response; 3] = [
        Response::cut_short,
        |_| Response::hang_up(),
        |_| Response::new(504, ""),
    ];

    for lose in ways_to_lose_it {
        let site = Site::behind(move |request, cloud| {
            let answer = cloud(request);
            if is_resize(request) {
                lose(answer)
            } else {
                answer
            }
        });
        assert_removes_one(&site);
    }
}

#[test]
fn retry_after_is_waited_out_before_a_read_or_a_write_is_sent_again() {
    for (path, retry_after) in [
        ("/resize", "1"),
        ("/tokens", "1"),
        ("/nodegroups", "Thu, 01 Jan 1970 00:00:01 GMT"),
    ] {
        let mut closed_at: Option<Instant> = None;
        let site = Site::behind(move |request, cloud| match closed_at {
            _ if !request.path.ends_with(path) => cloud(request),
            None => {
                closed_at = Some(Instant::now());
                Response::new(429, "")
                    .header("Retry-After", retry_after)
                    .header("Date", "Thu, 01 Jan 1970 00:00:00 GMT")
            }
            Some(at) if at.elapsed() < Duration::from_secs(1) => Response::new(400, "too soon"),
            Some(_) => cloud(request),
        });

        assert_removes_one(&site);
    }
}

#[test]
fn a_service_that_asks_for_a_long_pause_is_left_alone_and_stops_only_growth() {
    fn is_for_nova(request: &Request) -> bool {
        request.path.starts_with("/nova")
    }
    let site = Site::behind(|request, cloud| {
        if is_for_nova(request) {
            return Response::new(429, "").header("Retry-After", "3600");
        }
        cloud(request)
    });

    assert_eq!(site.resize("--to 5"), "2 refused QuotaUnknown 4/5");
    assert_eq!(site.count_requests(is_for_nova), 1);

    assert_removes_one(&site);
}

#[test]
fn a_resize_that_is_always_turned_away_is_refused_and_holds_up_no_other() {
    let site = Site::behind(|request, cloud| {
        if is_resize(request) {
            return Response::new(429, "");
        }
        cloud(request)
    });
    assert_eq!(site.resize("--to 5"), "2 refused RateLimited 4/5");

    site.cloud.world().front = None;
    assert_removes_one(&site);
}

#[test]
fn a_refused_login_is_not_taken_for_a_missing_quota() {
    let mut is_revoked = false;
    let site = Site::behind(move |request, cloud| {
        is_revoked |= request.path.contains("quota");
        if !is_revoked {
            cloud(request)
        } else if request.path.ends_with("/tokens") {
            Response::new(403, "")
        } else {
            Response::new(401, "")
        }
    });

    let (_, document) = site.resize_in_full("--to 9 --dry-run");

    assert_eq!(document["reason"], "QuotaUnknown");
}

/// Heat's redirect, Nova's next page and all of Neutron point at another host.
fn link_to(elsewhere: &str, request: &Request, cloud: Upstream<'_>) -> Response {
    let segments: Vec<_> = request.path.split('/').skip(1).collect();
    match segments[..] {
        ["heat", "stacks", id] => {
            let location = format!("{elsewhere}/stacks/name-{id}/{id}");
            Response::new(302, "").header("Location", &location)
        }
        ["nova", "servers", "detail"] if request.query.is_empty() => {
            let next = json!({"rel": "next", "href": format!("{elsewhere}/?marker=0")});
            Response::json(200, json!({"servers": [], "servers_links": [next]}))
        }
        ["neutron", ..] => Response::new(307, "").header("Location", elsewhere),
        _ => cloud(request),
    }
}

#[test]
fn links_to_another_host_are_read_but_never_followed() {
    let other = Server::start(|_| Response::new(500, ""));
    let elsewhere = other.url();
    let site = Site::behind(move |request, cloud| link_to(&elsewhere, request, cloud));

    assert_refuses_to_grow(&site, "refused to take credentials");
    assert_removes_one(&site);

    assert!(other.requests().is_empty());
}

/// Nova and Cinder answer only under a version, which the catalog leaves out.
fn demand_versions(request: &Request, cloud: Upstream<'_>) -> Response {
    let segments: Vec<_> = request.path.split('/').skip(1).collect();
    match segments[..] {
        ["nova", ""] => Response::json(200, json!({"versions": [{"id": "v2.0"}, {"id": "v2.1"}]})),
        ["nova", "v2.1", _, ..] => cloud(&Request {
            path: request.path.replace("/v2.1", ""),
            ..request.clone()
        }),
        ["nova", _, ..] => Response::json(300, json!({"choices": []})),
        ["cinder", ""] => Response::json(300, json!({"versions": [{"id": "v3.0"}]})),
        ["cinder", "v3", _, ..] => {
            let quota = json!({"quota_set": {"volumes": {"limit": 6, "in_use": 4}}});
            Response::json(200, quota)
        }
        _ => cloud(request),
    }
}

#[test]
fn a_catalog_entry_without_its_version_still_gives_the_quota() {
    let site = Site::behind(demand_versions);
    site.cloud.world().labels = json!({"boot_volume_size": "30"});

    let expected = json!(["cores", "instances", "ram", "volumes"]);
    assert_eq!(site.show()["limited_by"], expected);
}

#[test]
fn limits_that_keystone_cut_short_are_unknown() {
    let site = Site::new(&[RUNNING], 9);
    let truncated = json!({"limits": [], "truncated": true});
    site.cloud.world().canned = vec![("/v3/limits", 200, truncated)];

    assert_refuses_to_grow(&site, "list_limit");
}

/// Magnum's list of node groups is answered by `answer`, which is given the count of requests so far.
fn site_listing_groups(answer: fn(usize) -> Response) -> Site {
    let mut count = 0;
    Site::behind(move |request, cloud| {
        count += 1;
        if request.path.ends_with("/nodegroups") {
            return answer(count);
        }
        cloud(request)
    })
}

fn empty_page_before(marker: usize) -> Response {
    let next = format!("?marker={marker}");
    Response::json(200, json!({"nodegroups": [], "next": next}))
}

#[test]
fn a_reply_or_a_listing_past_its_limit_is_refused_by_name() {
    let endless = site_listing_groups(|_| Response::new(200, vec![b' '; 1 << 16]).endless());
    assert_refuses_to_grow(&endless, "limit of 16777216 bytes");

    let huge = site_listing_groups(|_| Response::new(200, "").announcing(1 << 40));
    assert_refuses_to_grow(&huge, "limit of 16777216 bytes");

    let circling = site_listing_groups(|_| Response::new(302, "").header("Location", "nodegroups"));
    assert_refuses_to_grow(&circling, "limit of 5 redirects");

    let never_last = site_listing_groups(empty_page_before);
    assert_refuses_to_grow(&never_last, "limit of 200 pages");

    let stuck = site_listing_groups(|_| empty_page_before(0));
    assert_refuses_to_grow(&stuck, "this page again");
}

#[test]
fn a_record_from_a_wrong_clock_neither_holds_the_cluster_nor_removes_twice() {
    for time in ["1970-01-01T00:00:30Z", "2999-01-01T00:00:00Z"] {
        let site = Site::new(&[RUNNING; 4], 0);
        site.cloud.world().stalled = true;
        let summary = site.resize("--remove 1 --wait 1");
        assert_eq!(summary, "3 progressing Progressing 3/3");

        site.date_the_record(time);
        site.cloud.world().stalled = false;

        assert_eq!(site.resize("--remove 1"), "0 resized Resized 3/3");
        assert_eq!(site.cloud.running(), [0, 2, 3]);
    }
}

#[test]
fn endpoints_may_be_ipv6_addresses() {
    assert_removes_one(&Site {
        cloud: Cloud::start_on("[::1]:0", &[RUNNING; 4], 0),
        ..Site::new(&[], 0)
    });
}

#[test]
fn names_and_messages_stay_text() {
    let with_escapes = Member {
        reason: "\u{1b}]0;title\u{7}\u{9b}2J",
        ..FAILED
    };
    let site = Site::new(&[with_escapes], 0);

    let table = stdout(&mut site.command("show demo"));
    assert_contains(&table, "]0;title");
    assert!(!table.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{table}");

    json_exiting(1, &mut site.command("show ../demo?a#b"));
    let last = site.cloud.server.requests().pop().unwrap();
    assert_eq!(last.path, "/magnum/v1/clusters/..%2Fdemo%3Fa%23b");
}

#[test]
fn a_secret_that_the_cloud_repeats_is_hidden() {
    let site = Site::behind(|request, _| {
        Response::json(400, json!({"message": request.json().to_string()}))
    });
    let mut command = site.command("show demo");
    command
        .env("OS_PASSWORD", "hunter2")
        .env("PLIMSOLL_LOG", "debug");

    let log = String::from_utf8(command.output().unwrap().stderr).unwrap();

    assert_contains(&log, r#""<hidden>""#);
    assert_lacks(&log, "hunter2");
}
