//! The limit `hardware`: from Placement, from Ironic, and for a credential that may read neither.

use serde_json::{Value, json};

use super::Site;
use super::caller::{Autoscaler, WORKERS, provider_id};
use super::show::room;
use crate::fakes::hardware::{Hardware, deleted_server, ironic_nodes};
use crate::fakes::openstack::{FAILED, Member, RUNNING};

const ZEROS: &str = "resources:VCPU=0 resources:MEMORY_MB=0 resources:DISK_GB=0";

fn extra_specs(pairs: &str) -> Value {
    let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.collect()
}

fn silver(more: &str) -> String {
    format!("{ZEROS} resources:CUSTOM_SILVER=1 {more}")
}

/// A group of a flavor with these extra specs, with quota for 9 more.
fn site_with(specs: &str, members: &[Member]) -> Site {
    let site = Site::new(members, 9);
    site.cloud.world().flavor["extra_specs"] = extra_specs(specs);
    site
}

fn open_placement(newest: u32) -> Hardware {
    Hardware {
        placement: Some(newest),
        ..Hardware::default()
    }
}

fn assert_hardware(site: &Site, expected: u32) {
    let document = site.show();
    let room = json!([document["headroom"], document["limited_by"]]);
    assert_eq!(room, json!([expected, ["hardware"]]), "{document}");
}

/// Of four machines, one is cleaning, one has the trait and one is on a disabled host.
#[test]
fn placement_is_asked_what_nova_asks_it() {
    for newest in [39, 31, 17] {
        for (specs, expected) in [
            (silver(""), 2),
            (silver("trait:CUSTOM_RESERVED_A=forbidden"), 1),
            (format!("{ZEROS} resources_metal:CUSTOM_SILVER=1"), 2),
        ] {
            let site = site_with(&specs, &[RUNNING]);
            open_placement(newest).install(&site.cloud);
            assert_hardware(&site, expected);
        }
    }
}

#[test]
fn a_device_on_a_child_provider_counts_with_its_host() {
    for newest in [39, 31] {
        let site = site_with("resources:VGPU=1", &[RUNNING]);
        open_placement(newest).install(&site.cloud);
        assert_hardware(&site, 4);
    }
}

#[test]
fn the_image_and_the_zone_narrow_the_hosts() {
    let site = site_with(&silver(""), &[RUNNING]);
    let hardware = open_placement(39).install(&site.cloud);

    hardware.lock().unwrap().image = Some(json!({"trait:CUSTOM_RESERVED_A": "required"}));
    assert_hardware(&site, 1);

    hardware.lock().unwrap().image = None;
    site.cloud.world().labels = json!({"availability_zone": "east"});
    assert_hardware(&site, 1);

    site.cloud.world().labels = json!({"availability_zone": "nova"});
    assert_hardware(&site, 2);

    // A reply that is no image.
    hardware.lock().unwrap().image = Some(json!([]));
    assert_eq!(room(&site), json!([null, []]));
}

#[test]
fn extra_specs_that_cannot_be_read_are_not_taken_for_none() {
    let site = site_with("", &[RUNNING]);
    open_placement(39).install(&site.cloud);
    site.cloud.world().flavor["extra_specs"] = Value::Null;
    site.cloud.world().canned = vec![("/os-extra_specs", 403, json!({}))];

    let document = site.show();
    assert!(document["unchecked"].to_string().contains("hardware"));
    assert!(document["warnings"].to_string().contains("extra specs"));
    assert_eq!(site.count_requests(|it| it.path.contains("candidates")), 0);
}

fn open_ironic() -> Hardware {
    Hardware {
        nodes: ironic_nodes(),
        ..Hardware::default()
    }
}

#[test]
fn ironic_counts_the_machines_where_placement_is_closed() {
    let site = site_with(&silver(""), &[RUNNING]);
    site.cloud.world().labels = json!({"availability_zone": "east"});
    let hardware = open_ironic().install(&site.cloud);
    assert_hardware(&site, 1);
    assert_eq!(site.resize("--to 3").0, "2 refused QuotaExceeded 1/3");

    hardware.lock().unwrap().disabled_zone = Some("east");
    assert_hardware(&site, 0);
}

#[test]
fn a_failure_overrules_ironic_which_knows_of_no_disabled_host() {
    let no_host = Member {
        reason: "ResourceInError: No valid host was found.",
        server: Some("ERROR"),
        ..FAILED
    };
    let site = site_with(&silver(""), &[RUNNING, no_host]);
    open_ironic().install(&site.cloud);

    assert_eq!(site.resize("--to 1").0, "0 resized Resized 1/1");
    assert_hardware(&site, 0);
}

#[test]
fn a_lease_that_comes_with_each_server_does_not_stop_growth() {
    let site = site_with(&silver(""), &[RUNNING]);
    let mut hardware = open_ironic();
    hardware.nodes.truncate(1);
    hardware.nodes[0]["lessee"] = "p1".into();
    hardware.nodes[0]["owner"] = Value::Null;
    hardware.install(&site.cloud);

    assert_eq!(site.show()["headroom"], 9);
}

#[test]
fn a_member_is_not_offered_the_place_that_a_shrink_has_just_freed() {
    for (pools, before) in [
        ("pools = { CUSTOM_SILVER = 4 }", 1),
        ("pools = { node = 4 }", 1),
        ("", 9),
    ] {
        let site = site_with(&silver(""), &[RUNNING; 3]);
        site.configure(&format!("[group]\n{pools}"));
        assert_eq!(site.resize("--to 2").0, "0 resized Resized 2/2");
        assert_eq!(site.show()["headroom"], before, "{pools}");

        let (gist, document) = site.resize(&format!("--to {}", 3 + before));
        assert!(gist.starts_with("2 refused QuotaExceeded"), "{gist}");
        assert!(super::message(&document).contains("1 held for cleaning"));

        site.date_the_record("2001-01-01T00:00:00Z");
        assert_eq!(site.show()["headroom"], before + 1, "{pools}");
    }
}

#[test]
fn a_virtual_machine_s_place_is_free_at_once() {
    let site = site_with("", &[RUNNING; 3]);
    assert_eq!(site.resize("--to 2").0, "0 resized Resized 2/2");
    assert_eq!(site.show()["headroom"], 10);
}

#[tokio::test]
async fn the_controller_holds_a_freed_place_across_a_restart() {
    let site = site_with(&silver(""), &[RUNNING; 3]);
    site.configure("[group.pools]\nCUSTOM_SILVER = 3");

    let mut autoscaler = Autoscaler::start(&site).await;
    autoscaler.delete(&[provider_id(2)]).await.unwrap();
    autoscaler.sent(&["2 [2]"]).await;
    drop(autoscaler);

    let mut autoscaler = Autoscaler::start(&site).await;
    assert_eq!(autoscaler.group(WORKERS).await.max_size, 2);
    assert!(autoscaler.change(WORKERS, 1).await.is_err());
}

#[test]
fn a_server_that_someone_else_deleted_is_held_too_whatever_its_flavor_of_the_class() {
    let site = site_with(&silver(""), &[RUNNING]);
    let other = json!({"id": "f2", "name": "other", "vcpus": 1, "ram": 1, "disk": 1});
    site.cloud.world().canned = vec![
        (
            "/f2/os-extra_specs",
            200,
            json!({"extra_specs": extra_specs(&silver(""))}),
        ),
        ("/flavors/f2", 200, json!({"flavor": other})),
    ];

    let mut never_placed = deleted_server("d", "f1", 1);
    never_placed["hostId"] = "".into();
    let hardware = Hardware {
        deleted: vec![
            deleted_server("a", "f2", 5),
            deleted_server("b", "f1", 40),
            deleted_server("c", "retired", 1),
            never_placed,
        ],
        ..Hardware::default()
    };
    hardware.install(&site.cloud);

    for (minutes, expected) in [(0, 4), (20, 3), (60, 2)] {
        site.configure(&format!(
            "[group]\npools = {{ node = 5 }}\ncleaning_minutes = {minutes}"
        ));
        assert_hardware(&site, expected);
    }
}
