//! `group replace`, and what `group show` says of faults.

use serde_json::json;

use super::drain::kubeconfig;
use super::{Site, message};
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::{RUNNING, server_id};
use crate::manual::transcript;
use crate::support::{assert_contains, json, json_exiting};

const NOTHING: [&str; 0] = [];

/// The gist as `exit outcome reason`, and the message.
fn replace(site: &Site, words: &str) -> (String, String) {
    let (exit, it) = json(&mut site.command(&format!("replace demo {words}")));
    let gist = format!("{exit} {} {}", it["outcome"], it["reason"]);
    (gist.replace('"', ""), message(&it).to_owned())
}

#[test]
fn the_new_member_comes_first_and_only_if_it_fits() {
    let site = Site::new(&[RUNNING; 3], 0);
    let (gist, said) = replace(&site, "1");
    assert_eq!(gist, "2 refused QuotaExceeded");
    assert_contains(&said, "instances");

    site.cloud.world().leave_room(1);
    assert_eq!(replace(&site, "1 --dry-run").0, "0 replaced DryRun");
    assert_eq!(replace(&site, "7").0, "2 refused NotAMember");
    assert_eq!(site.cloud.resizes(), NOTHING);
    assert!(!site.record_path().exists());

    let (gist, said) = replace(&site, "1");
    assert_eq!(gist, "0 replaced Replaced");
    assert_contains(&said, "nothing is drained");
    assert_eq!(site.cloud.resizes(), ["4 []", "3 [1]"]);
}

#[test]
fn with_no_room_the_old_member_goes_first_only_if_told_to() {
    let site = Site::new(&[RUNNING; 3], 0);
    assert_eq!(replace(&site, "1 --remove-first").0, "0 replaced Replaced");
    assert_eq!(site.cloud.resizes(), ["2 [1]", "3 []"]);
}

#[test]
fn a_run_that_was_cut_short_is_finished_with_no_second_member_however_late() {
    for is_late in [false, true] {
        let site = Site::new(&[RUNNING; 3], 5);
        let mut first = site.command("replace demo 1").spawn().unwrap();
        while site.cloud.resizes().is_empty() {
            assert!(first.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        first.kill().unwrap();
        first.wait().unwrap();

        if is_late {
            site.date_the_record("2020-01-01T00:00:00Z");
        }
        assert_eq!(replace(&site, "1").0, "0 replaced Replaced");
        assert_eq!(site.cloud.resizes(), ["4 []", "3 [1]"]);
    }
}

#[test]
fn a_member_s_faults_are_shown_and_its_local_volume_keeps_it() {
    let site = Site::new(&[RUNNING], 1);
    let fault =
        json!({"kind": "DiskFailing", "part": "sda", "message": "", "effect": "cannot_work"});
    let faults = json!({"format": 1, "faults": [fault]}).to_string();
    let node = json!({
        "metadata": {"name": "w-0", "annotations": {"plimsoll/faults": faults}},
        "spec": {"providerID": format!("openstack:///{}", server_id(0, 0))},
    });
    let terms = json!([{"matchExpressions": [{"key": "a.test/node", "values": ["w-0"]}]}]);
    let volume = json!({
        "metadata": {"name": "data"},
        "spec": {"claimRef": {}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}},
    });

    let server = Server::start(move |request| match request.path.as_str() {
        "/api/v1/nodes" => Response::json(200, json!({"items": [node]})),
        "/api/v1/persistentvolumes" => Response::json(200, json!({"items": [volume]})),
        _ => Response::new(404, ""),
    });
    kubeconfig(&site, json!({"server": server.url()}));

    let shown = json_exiting(0, &mut site.command("show demo --kubeconfig kubeconfig"));
    assert_eq!(shown["members"][0]["faults"], json!([fault]));

    let (gist, said) = replace(&site, "w-0 --kubeconfig kubeconfig");
    assert_eq!(gist, "2 refused LocalVolumes");
    assert_contains(&said, "PersistentVolume data");
    let accepted = "w-0 --kubeconfig kubeconfig --delete-local-volumes --dry-run";
    assert_eq!(replace(&site, accepted).0, "0 replaced DryRun");
    assert!(server.requests().iter().all(|it| it.method == "GET"));
}

#[test]
fn the_readme_s_session_is_what_the_commands_print() {
    let site = Site::new(&[RUNNING; 4], 2);
    let commands = [
        "resize demo --to 7",
        "resize demo --to 7 --partial",
        "replace demo 1",
    ];

    let mut session = String::new();
    for words in commands {
        let printed = site.command(words).output().unwrap().stdout;
        let printed = String::from_utf8(printed).unwrap();
        session += &format!("$ plimsoll group {words}\n{printed}");
    }
    let shown = transcript(&format!("group {}", commands[0]));
    assert_eq!(session.split_once('\n').unwrap().1, shown);
}
