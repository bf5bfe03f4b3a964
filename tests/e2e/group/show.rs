//! `group show`: the members, and how many more fit.

use serde_json::{Value, json};

use super::{NEVER_STARTED, ORDERED, SERVER_DELETED, Site};
use crate::fakes::openstack::{BUILDING, FAILED, Group, Member, RUNNING, server_id};
use crate::support::{json, stdout, text};

/// `[headroom, limited_by]`.
fn room(site: &Site) -> Value {
    let document = site.show();
    json!([document["headroom"], document["limited_by"]])
}

#[test]
fn members_are_joined_with_their_servers() {
    let site = Site::new(&[RUNNING, SERVER_DELETED, FAILED, NEVER_STARTED], 2);

    let document = site.show();

    let members = document["members"].as_array().unwrap().iter();
    let members: Value = members
        .map(|member| json!([member["id"], member["server_id"], member["status"]]))
        .collect();
    let expected = json!([
        ["0", server_id(0, 0), "running"],
        ["1", null, "failed"],
        ["2", null, "failed"],
        ["3", null, "failed"]
    ]);
    assert_eq!(members, expected);

    assert_eq!(document["node_count"], 4);
    assert_eq!(document["min"], 1);
    assert_eq!(document["max"], Value::Null);

    let unchecked = json!(["floatingip", "gigabytes", "hardware", "port", "volumes"]);
    assert_eq!(room(&site), json!([2, ["cores", "instances", "ram"]]));
    assert_eq!(document["unchecked"], unchecked);
}

#[test]
fn each_limit_is_drawn_with_what_is_ordered_and_kept_spare() {
    let site = Site::new(&[RUNNING, BUILDING, ORDERED], 5);
    site.configure("[group]\nspare = { cores = 3 }");

    insta::assert_snapshot!(stdout(&mut site.command("show demo")), @r"
    demo/default-worker: node_count 3 (min 1, max none), UPDATE_IN_PROGRESS
    Room for 2 more, limited by cores

      instances  [#########+++............]  3 of 8 used, 1 ordered; 1 a node, room for 4
      cores      [#########+++++++........]  6 of 16 used, 2 ordered, 3 spare; 2 a node, room for 2
      ram        [#########+++............]  11250 of 30000 used, 3750 ordered; 3750 a node, room for 4
      unchecked: floatingip, gigabytes, hardware, port, volumes

    ID    NAME            STATUS    SERVER
    0     name-s0-node-0  running   00000000-0000-4000-8000-000000000000
    1     name-s0-node-1  creating  00000000-0000-4000-8000-000000000001
    2     name-s0-node-2  creating
    ");
}

#[test]
fn another_group_s_orders_take_from_the_shared_headroom() {
    let site = Site::new(&[RUNNING], 5);
    let batch = Group::new("batch", &[ORDERED; 2]);
    site.cloud.world().groups.push(batch);

    assert_eq!(site.show()["headroom"], 3);
}

/// The room for bare-metal nodes that boot from a volume, given these replies by a part of their path.
fn room_on_metal(replies: &[(&'static str, Value)]) -> Value {
    let site = Site::new(&[RUNNING, RUNNING], 9);
    {
        let mut world = site.cloud.world();
        world.labels = json!({"boot_volume_size": "30"});
        world.flavor["extra_specs"] = json!({
            "resources:CUSTOM_GOLD": "1",
            "resources:VCPU": "0",
            "resources:MEMORY_MB": "0",
            "resources:DISK_GB": "0",
        });
        for (path, body) in replies {
            world.canned.push((path, 200, body.clone()));
        }
    }
    room(&site)
}

#[test]
fn neutron_s_limit_can_bind() {
    let quota = json!({"quota": {"port": {"limit": 9, "used": 6, "reserved": "1"}}});

    assert_eq!(room_on_metal(&[("/neutron", quota)]), json!([2, ["port"]]));
}

#[test]
fn cinder_s_limit_can_bind() {
    let quota = json!({"quota_set": {"gigabytes": {"limit": 100, "in_use": 41}}});

    assert_eq!(
        room_on_metal(&[("/cinder", quota)]),
        json!([1, ["gigabytes"]])
    );
}

#[test]
fn placement_s_free_machines_can_bind() {
    let free = json!({"resources": {"CUSTOM_GOLD": {"capacity": 1, "used": 0}}});
    let candidates = json!({
        "allocation_requests": [{}, {}],
        "provider_summaries": {"a": free, "b": free},
    });

    let room = room_on_metal(&[("candidates", candidates)]);

    assert_eq!(room, json!([2, ["hardware"]]));
}

#[test]
fn keystone_s_unified_limit_can_bind() {
    let class = "class:CUSTOM_GOLD";
    let default = json!({"resource_name": class, "default_limit": 0});
    let own = json!({"resource_name": class, "resource_limit": 3, "project_id": "p1"});

    let room = room_on_metal(&[
        (
            "/registered_limits",
            json!({"registered_limits": [default]}),
        ),
        ("/v3/limits", json!({"limits": [own]})),
        ("/usages", json!({"usages": {"CUSTOM_GOLD": 2}})),
    ]);

    assert_eq!(room, json!([1, [class]]));
}

#[test]
fn nova_s_limits_serve_where_its_quota_detail_is_closed() {
    let site = Site::new(&[RUNNING], 9);
    let limits = json!({"limits": {"absolute": {
        "maxTotalCores": 10,
        "totalCoresUsed": 4,
        "maxTotalInstances": -1,
        "totalInstancesUsed": 2,
    }}});
    site.cloud.world().canned = vec![
        ("os-quota-sets/p1/detail", 403, json!({})),
        ("/nova/limits", 200, limits),
    ];

    assert_eq!(room(&site), json!([3, ["cores"]]));
}

#[test]
fn hardware_is_bounded_by_a_declared_pool() {
    let site = Site::new(&[RUNNING, RUNNING], 9);
    site.configure("[group.pools]\nnode = 5");

    assert_eq!(room(&site), json!([3, ["hardware"]]));
}

#[test]
fn hardware_is_bounded_by_what_nova_could_not_place() {
    let no_host = Member {
        reason: "ResourceInError: No valid host was found.",
        server: Some("ERROR"),
        ..FAILED
    };
    let site = Site::new(&[RUNNING, RUNNING, no_host], 9);

    assert_eq!(site.resize("--to 2"), "0 resized Resized 2/2");
    assert_eq!(room(&site), json!([0, ["hardware"]]));
}

#[test]
fn headroom_is_null_when_a_limit_fails_to_read_or_none_applies() {
    let site = Site::new(&[RUNNING], 9);
    site.fail_requests("/neutron", 503);
    assert_eq!(room(&site), json!([null, []]));

    site.cloud.world().canned.clear();
    for limit in site.cloud.world().limits.values_mut() {
        *limit = -1;
    }
    assert_eq!(room(&site), json!([null, []]));
    assert_eq!(site.resize("--to 3"), "0 resized Resized 3/3");
}

#[test]
fn a_server_that_the_listing_skips_is_not_taken_for_gone() {
    let site = Site::new(&[RUNNING, SERVER_DELETED], 0);
    site.fail_requests("/servers/0000", 500);

    assert_eq!(site.show()["members"][1]["status"], "running");
}

/// `exit reason` of a command that ends without its own document.
fn error_of(site: &Site, words: &str) -> String {
    let (exit, document) = json(&mut site.command(words));
    format!("{exit} {}", text(&document["error"]["reason"]))
}

#[test]
fn what_does_not_exist_exits_1_and_what_does_not_answer_exits_2() {
    let site = Site::new(&[RUNNING], 0);
    for (words, expected) in [
        ("show other", "1 UnknownCluster"),
        ("show demo --nodegroup gpu", "1 UnknownNodeGroup"),
        (
            "resize demo --nodegroup default-master --to 3",
            "1 MasterGroup",
        ),
        ("resize demo", "1 BadUsage"),
    ] {
        assert_eq!(error_of(&site, words), expected);
    }

    site.fail_requests("/heat", 503);
    assert_eq!(error_of(&site, "resize demo --to 1"), "2 ServerError");

    site.fail_requests("/tokens", 401);
    assert_eq!(error_of(&site, "show demo"), "2 Unauthorized");
}
