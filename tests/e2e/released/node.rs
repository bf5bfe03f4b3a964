//! The records in a node's state directory.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{KUBELET_CONFIG, Upgraded, copy_tree, fixture, record_path};
use crate::fakes::heat::Heat;
use crate::fakes::http::{Response, Server};
use crate::support::{
    assert_contains, assert_lacks, json_exiting, read, read_json, set_times, text, write,
};
use crate::system::apply_with_stand_ins;
use crate::tree::{Tree, let_files_settle};

const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

impl Upgraded {
    fn run_once(&self, exit: i32) -> Value {
        json_exiting(exit, &mut self.command(&["run", "--once"]))
    }

    /// Applies one SLS file that no bundle brought.
    fn apply(&self, sls: &str) -> Value {
        write(self.node.beside("states/main.sls"), sls);
        let mut command = self.command(&["apply", "main"]);
        command.arg("--file-root").arg(self.node.beside("states"));
        json_exiting(0, &mut command)
    }

    /// Puts the pause or the leave back, with five minutes still to run. Gives its end.
    fn restore_hold(&self, name: &str) -> String {
        let until = format!("{:.0}", Timestamp::now() + SignedDuration::from_mins(5));
        let mut record = self.original_record(name);
        set_times(&mut record, &until);
        self.save_record(name, &record);
        until
    }

    #[track_caller]
    fn assert_unchanged(&self, path: &str) {
        let now = read(self.node.path(path));
        assert_eq!(now, read(self.original(path)), "{path}");
    }
}

#[test]
fn history_lists_what_the_release_listed() {
    let upgraded = Upgraded::at("waiting");
    let history = json_exiting(0, &mut upgraded.node.command(&["history"]));

    assert_eq!(history, read_json(fixture("node/history.json")));
    assert_eq!(history["generations"][0]["verdict"], "good");
    assert_eq!(history["generations"][1]["verdict"], "rolled_back");
}

#[test]
fn the_active_bundle_and_heat_s_inputs_give_the_same_generation_and_the_same_files() {
    let upgraded = Upgraded::at("waiting");
    let written_whole = [
        "/etc/modules-load.d/plimsoll.conf",
        "/etc/motd",
        "/etc/sysctl.d/99-zz-plimsoll.conf",
        "/etc/systemd/system/containerd.service",
        "/etc/systemd/system/kubelet.service",
        "/etc/systemd/system/kubelet.service.d/90-plimsoll.conf",
    ];
    for path in written_whole {
        fs::remove_file(upgraded.node.path(path)).unwrap();
    }
    // The runtime gets a unit only where it is installed.
    write(upgraded.node.path("/usr/bin/containerd"), "");

    let pass = upgraded.run_once(0);

    let held = upgraded.original_record("held-generation");
    assert_eq!(pass["generation"], held);
    assert_eq!(pass["capacity"]["capacity"]["pods"], 103);
    for path in written_whole {
        upgraded.assert_unchanged(path);
    }
    upgraded.assert_unchanged(KUBELET_CONFIG);
    upgraded.assert_unchanged(CONTAINERD_CONFIG);

    // Every pass saves the node's record, so a field that was not read would now be gone.
    for name in ["node", "bundle", "inputs"] {
        assert_eq!(upgraded.record(name), upgraded.original_record(name));
    }
}

#[test]
fn a_rollback_finds_the_profile_of_an_old_generation() {
    let upgraded = Upgraded::at("waiting");

    json_exiting(0, &mut upgraded.command(&["rollback", "1"]));

    let first = fixture(&format!("node/rolled-back{KUBELET_CONFIG}"));
    assert_eq!(read(upgraded.node.path(KUBELET_CONFIG)), read(first));
}

#[test]
fn a_profile_that_was_rolled_back_is_not_tried_again() {
    let upgraded = Upgraded::at("rolled-back");
    let original = upgraded.original_record("node");

    let pass = upgraded.run_once(2);

    assert_contains(&pass["states"], text(&original["hold"]["why"]["message"]));
    upgraded.assert_unchanged(KUBELET_CONFIG);
    assert_eq!(upgraded.record("node"), original);
}

#[test]
fn an_interrupted_change_can_be_undone_from_its_saved_file() {
    let upgraded = Upgraded::at("interrupted");
    let mut record = upgraded.original_record("node");
    record["pending"]["undoing"] = true.into();
    // An offline root has no program to probe, and only root can give a file to root.
    record["pending"]["passed"] = json!({});
    let attributes = &mut record["pending"]["files"][KUBELET_CONFIG]["attributes"];
    attributes["uid"] = nix::unistd::geteuid().as_raw().into();
    attributes["gid"] = nix::unistd::getegid().as_raw().into();
    upgraded.save_record("node", &record);
    fs::remove_file(upgraded.node.path(KUBELET_CONFIG)).unwrap();

    upgraded.run_once(0);

    // No profile sets this key, so only the saved file can have brought it back.
    assert_contains(read(upgraded.node.path(KUBELET_CONFIG)), "healthzPort");
    assert_eq!(upgraded.record("node")["pending"], Value::Null);
}

#[test]
fn an_owed_restart_is_made_once() {
    let tree = Tree::of("app: service.running");
    let state = fixture("node/waiting/var/lib/plimsoll");
    copy_tree(&state, &tree.path("state"));

    let restart = "systemctl restart app.service\n";
    assert_contains(apply_with_stand_ins(&tree).calls, restart);
    assert_lacks(apply_with_stand_ins(&tree).calls, restart);
}

#[test]
fn heat_gets_the_answers_that_it_was_owed_and_no_deployment_runs_again() {
    let mut upgraded = Upgraded::at("waiting");
    let heat = Heat::start(&upgraded.node.root());
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
    heat.deploy("2", "plimsoll", "CREATE", "tune", &[]);
    heat.deploy("3", "plimsoll", "DELETE", "leave", &[]);
    let mut ledger = upgraded.original_record("deployments");
    let owed = [
        ("tune".to_owned(), ledger["finished"][1]["owed"].take()),
        ("leave".to_owned(), ledger["finished"][2]["owed"].take()),
    ];

    upgraded.start_agent();
    let has_paid = || (upgraded.record("deployments") == ledger).then_some(());
    upgraded.node.eventually(has_paid);

    assert_eq!(heat.signals(), owed);
    // Running a join again would have stored its inputs, and the leave its record.
    let inputs = upgraded.original_record("inputs");
    assert_eq!(upgraded.record("inputs"), inputs);
    assert!(!upgraded.node.path(record_path("leaving")).exists());
}

#[test]
fn a_pause_and_a_leave_still_hold() {
    for (name, condition, reason) in [("pause", 1, "Paused"), ("leaving", 0, "Leaving")] {
        let mut upgraded = Upgraded::at("waiting");
        let until = upgraded.restore_hold(name);
        fs::remove_file(upgraded.node.path(KUBELET_CONFIG)).unwrap();

        upgraded.start_agent();
        let status = upgraded.node.eventually(|| {
            let (_, status) = upgraded.node.status();
            (status["conditions"][condition]["reason"] == reason).then_some(status)
        });

        assert_contains(&status, &until);
        assert!(!upgraded.node.path(KUBELET_CONFIG).exists());
    }
}

#[test]
fn hardware_is_compared_with_the_first_boot_and_with_heat_s_inputs() {
    let upgraded = Upgraded::at("waiting");
    let sysroot = upgraded.node.beside("sysroot");
    let first_boot = upgraded.original_record("first-boot");
    let machine = text(&first_boot["machine"]);
    write(sysroot.join("sys/class/dmi/id/product_uuid"), machine);
    write(sysroot.join("sys/devices/system/cpu/online"), "0-2");
    write(sysroot.join("proc/meminfo"), "MemTotal: 8388608 kB");

    let report = json_exiting(0, &mut upgraded.command(&["capacity"]));

    assert_eq!(
        report["findings"][0]["message"],
        "hardware is missing: cpus 3 of 4 in the deployment; memory 8 GiB of 16 GiB at first boot"
    );
}

#[test]
fn a_key_that_a_tree_had_set_is_taken_back() {
    let upgraded = Upgraded::at("waiting");
    assert_contains(read(upgraded.node.path(CONTAINERD_CONFIG)), "oom_score");

    upgraded.apply("runtime: {containerd.configured: [config: {}]}");

    assert_lacks(read(upgraded.node.path(CONTAINERD_CONFIG)), "oom_score");
}

#[test]
fn an_archive_is_not_extracted_again() {
    let upgraded = Upgraded::at("waiting");
    let archives = upgraded.original_record("archives");
    let server = Server::start(|_| Response::new(404, ""));

    let pass = upgraded.apply(&format!(
        "/opt:
          archive.extracted:
            - source: {url}/app.tar.gz
            - source_hash: {hash}
            - source_hash_update: True
            - skip_files_list_verify: True",
        url = server.url(),
        hash = text(&archives["/opt"]),
    ));

    assert_contains(pass, "this archive was the last extracted into /opt");
    assert!(server.requests().is_empty());
}

#[test]
fn what_is_known_of_a_large_file_outlasts_the_next_save() {
    let tree = Tree::of("OUT/big: {file.managed: [source: 'salt://big']}");
    write(tree.path("states/big"), vec![b'a'; 1 << 20]);
    // A stamp is kept only while its file exists.
    let existing = tree.path("states/main.sls").display().to_string();
    let stamps = read(fixture("node/waiting/var/lib/plimsoll/stamps.json"));
    let path = tree.path("state/stamps.json");
    write(&path, stamps.replace("/opt/large", &existing));
    let before = read_json(&path);
    let_files_settle();

    tree.changed(&[]);

    let after = read_json(&path);
    assert_ne!(after, before);
    assert_eq!(after["record"][&existing], before["record"][&existing]);
}
