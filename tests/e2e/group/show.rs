//! `group show`: the members, and the headroom under each service's limits.

use serde_json::{Value, json};

use super::{Site, message};
use crate::fakes::openstack::{
    BUILDING, FAILED, Group, Member, NEVER_STARTED, ORDERED, RUNNING, VANISHED, server_id,
};
use crate::support::json;

/// The headroom, and what limits it.
pub fn room(site: &Site) -> Value {
    let document = site.show();
    json!([document["headroom"], document["limited_by"]])
}

#[test]
fn members_are_joined_with_their_servers() {
    let site = Site::new(&[RUNNING, VANISHED, FAILED, NEVER_STARTED], 2);
    let document = site.show();

    let members = document["members"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["id"], it["server_id"], it["status"]]));
    let expected = json!([
        ["0", server_id(0, 0), "running"],
        ["1", null, "failed"],
        ["2", null, "failed"],
        ["3", null, "failed"]
    ]);
    assert_eq!(Value::from_iter(members), expected);

    assert_eq!(
        json!([document["node_count"], document["min"], document["max"]]),
        json!([4, 1, null])
    );
    assert_eq!(room(&site), json!([2, ["cores", "instances", "ram"]]));
    assert_eq!(
        document["unchecked"],
        json!(["floatingip", "gigabytes", "hardware", "port", "volumes"])
    );
}

#[test]
fn each_limit_is_drawn_with_what_is_ordered_and_kept_spare() {
    let site = Site::new(&[RUNNING, BUILDING, ORDERED], 5);
    site.configure("[group]\nspare = { cores = 3 }");

    let output = site.command("show demo").output().unwrap();

    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap(), @r"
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
    site.cloud
        .world()
        .groups
        .push(Group::new("batch", &[ORDERED; 2]));
    assert_eq!(site.show()["headroom"], 3);
}

/// The room for a bare-metal flavor with a boot volume, in a cloud that gives these replies.
fn room_given(replies: &[(&'static str, Value)]) -> Value {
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
fn every_service_s_limit_can_bind() {
    let ports = json!({"quota": {"port": {"limit": 9, "used": 6, "reserved": "1"}}});
    assert_eq!(room_given(&[("/neutron", ports)]), json!([2, ["port"]]));

    let volumes = json!({"quota_set": {"gigabytes": {"limit": 100, "in_use": 41}}});
    assert_eq!(
        room_given(&[("/cinder", volumes)]),
        json!([1, ["gigabytes"]])
    );

    let free = json!({"resources": {"CUSTOM_GOLD": {"capacity": 1, "used": 0}}});
    let hosts =
        json!({"allocation_requests": [{}, {}], "provider_summaries": {"a": free, "b": free}});
    assert_eq!(
        room_given(&[("candidates", hosts)]),
        json!([2, ["hardware"]])
    );

    let class = "class:CUSTOM_GOLD";
    let registered = json!({"resource_name": class, "default_limit": 0});
    let own = json!({"resource_name": class, "resource_limit": 3, "project_id": "p1"});
    let unified = [
        (
            "/registered_limits",
            json!({"registered_limits": [registered]}),
        ),
        ("/v3/limits", json!({"limits": [own]})),
        ("/usages", json!({"usages": {"CUSTOM_GOLD": 2}})),
    ];
    assert_eq!(room_given(&unified), json!([1, [class]]));
}

#[test]
fn nova_s_limits_serve_where_its_quota_detail_is_closed() {
    let site = Site::new(&[RUNNING], 9);
    let absolute = json!({
        "maxTotalCores": 10,
        "totalCoresUsed": 4,
        "maxTotalInstances": -1,
        "totalInstancesUsed": 2,
    });
    site.cloud.world().canned = vec![
        ("os-quota-sets/p1/detail", 403, json!({})),
        (
            "/nova/limits",
            200,
            json!({"limits": {"absolute": absolute}}),
        ),
    ];
    assert_eq!(room(&site), json!([3, ["cores"]]));
}

#[test]
fn hardware_is_bounded_by_a_declared_pool_or_by_what_nova_could_not_place() {
    let site = Site::new(&[RUNNING, RUNNING], 9);
    site.configure("[group.pools]\nnode = 5");
    assert_eq!(room(&site), json!([3, ["hardware"]]));

    let no_host = Member {
        reason: "ResourceInError: No valid host was found.",
        server: Some("ERROR"),
        ..FAILED
    };
    let site = Site::new(&[RUNNING, RUNNING, no_host], 9);
    assert_eq!(site.resize("--to 2").0, "0 resized Resized 2/2");
    assert_eq!(room(&site), json!([0, ["hardware"]]));
}

#[test]
fn headroom_is_null_when_a_limit_fails_to_read_or_none_applies() {
    let site = Site::new(&[RUNNING], 9);
    site.cloud.world().canned = vec![("/neutron", 503, json!({}))];
    assert_eq!(room(&site), json!([null, []]));

    site.cloud.world().canned.clear();
    site.cloud
        .world()
        .limits
        .values_mut()
        .for_each(|limit| *limit = -1);
    assert_eq!(room(&site), json!([null, []]));
    assert_eq!(site.resize("--to 3").0, "0 resized Resized 3/3");
}

#[test]
fn a_server_that_the_listing_skips_is_not_taken_for_gone() {
    let site = Site::new(&[RUNNING, VANISHED], 0);
    site.cloud.world().canned = vec![("/servers/0000", 500, json!({}))];
    assert_eq!(site.show()["members"][1]["status"], "unknown");
}

/// The exit code and the reason of a command that ends with an error.
fn error_of(site: &Site, words: &str) -> String {
    let (exit, document) = json(&mut site.command(words));
    format!("{exit} {}", document["error"]["reason"].as_str().unwrap())
}

#[test]
fn what_does_not_exist_exits_1_and_what_does_not_answer_exits_2() {
    let site = Site::new(&[RUNNING], 0);
    assert_eq!(error_of(&site, "show other"), "1 UnknownCluster");
    assert_eq!(
        error_of(&site, "show demo --nodegroup gpu"),
        "1 UnknownNodeGroup"
    );
    assert_eq!(
        error_of(&site, "resize demo --nodegroup default-master --to 3"),
        "1 MasterGroup"
    );
    assert_eq!(error_of(&site, "resize demo"), "1 BadUsage");

    site.cloud.world().canned = vec![("/heat", 503, json!({}))];
    assert_eq!(error_of(&site, "resize demo --to 1"), "2 ServerError");

    site.cloud.world().canned = vec![("/tokens", 401, json!({}))];
    assert_eq!(error_of(&site, "show demo"), "2 Unauthorized");
}

#[test]
fn a_refusal_names_every_claim_on_the_limit() {
    let site = Site::new(&[RUNNING], 4);
    site.configure("[group]\nspare = { instances = 1 }");
    let metal = Group::new("metal", &[ORDERED; 2]);
    site.cloud.world().groups.push(metal);

    let (gist, document) = site.resize("--to 3");
    assert_eq!(gist, "2 refused QuotaExceeded 1/3");
    assert_eq!(
        message(&document),
        "cannot resize default-worker to 3: 2 more would exceed instances \
         (room for 1, 2 of 6 used, 2 ordered for metal, 1 spare)"
    );
}

#[test]
fn a_name_in_the_configuration_that_matches_nothing_earns_a_warning() {
    let site = Site::new(&[RUNNING], 3);
    let metal = Group::new("metal", &[]);
    site.cloud.world().groups.push(metal);

    for (setting, advice) in [
        ("spare = { core = 6 }", "did you mean `cores`?"),
        ("spare = { vcpus = 6 }", "did you mean `cores`?"),
        ("spare = { 'class:MEMORY_MB' = 6 }", "did you mean `ram`?"),
        ("pools = { nod = 5 }", "did you mean `node`?"),
        ("nodegroups.metl = {}", "did you mean `metal`?"),
        ("nodegroups.batch = {}", "it has: default-worker, metal"),
    ] {
        site.configure(&format!("[group]\n{setting}"));
        let warnings = site.show()["warnings"].to_string();
        assert!(warnings.contains(advice), "{setting}: {warnings}");

        let resize = site.command("resize demo --to 2 --dry-run").output();
        let log = String::from_utf8(resize.unwrap().stderr).unwrap();
        assert!(log.contains(advice), "{setting}: {log}");
    }

    site.configure("[group]\nspare = { port = 1 }\npools = { f1 = 9 }\nnodegroups.metal = {}");
    assert_eq!(site.show()["warnings"], json!([]));
}

#[test]
fn the_other_groups_are_named_and_so_is_the_command_that_clears_failed_members() {
    let site = Site::new(&[RUNNING, FAILED, FAILED], 0);
    let metal = Group::new("metal", &[]);
    site.cloud.world().groups.push(metal);

    let table = String::from_utf8(site.command("show demo").output().unwrap().stdout).unwrap();
    assert!(table.contains("\n  metal: node_count 0"), "{table}");

    let (_, rest) = table
        .split_once("members: plimsoll group resize demo ")
        .unwrap();
    let flags = rest.lines().next().unwrap();
    assert_eq!(site.resize(flags).0, "0 resized Resized 1/1");
    assert_eq!(site.cloud.running(), [0]);
    assert_eq!(site.show()["clear_failed"], Value::Null);
}

#[test]
fn a_server_group_limit_that_keystone_lacks_is_unchecked() {
    let site = Site::new(&[RUNNING, RUNNING], 3);
    site.cloud.world().limits.insert("server_group_members", 0);
    assert_eq!(room(&site), json!([0, ["server_group_members"]]));

    let servers =
        json!({"registered_limits": [{"resource_name": "servers", "default_limit": 100}]});
    site.cloud.world().canned = vec![("/registered_limits", 200, servers)];
    let document = site.show();
    assert_eq!(document["headroom"], 3);
    assert!(
        document["unchecked"]
            .to_string()
            .contains("server_group_members")
    );
}

#[test]
fn no_quota_is_asked_for_in_the_name_of_no_project() {
    let site = Site::new(&[RUNNING], 9);
    let absolute = json!({"maxTotalInstances": 5, "totalInstancesUsed": 2});
    let mut world = site.cloud.world();
    world.canned = vec![(
        "/nova/limits",
        200,
        json!({"limits": {"absolute": absolute}}),
    )];
    world.front = Some(Box::new(|request, cloud| match &*request.path {
        "/v3/auth/tokens" => cloud(request).edited(|it| it["token"]["project"] = Value::Null),
        _ => cloud(request),
    }));
    drop(world);

    assert_eq!(room(&site), json!([3, ["instances"]]));
    assert_eq!(site.count_requests(|it| it.path.contains("quota")), 0);
}
