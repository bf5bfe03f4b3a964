//! dockerd's `daemon.json`.

use serde_json::json;

use super::{DAEMON, DOCKER_UNIT, TestNode};

/// A node with Docker's own unit, and this file.
fn with_daemon_json(text: &str) -> TestNode {
    let unit = "[Service]\n\
                ExecStart=/usr/bin/dockerd -H fd:// --containerd=/run/containerd/containerd.sock\n";
    TestNode::new().file(DOCKER_UNIT, unit).file(DAEMON, text)
}

#[test]
fn keys_and_their_types() {
    let good = r#"{
        "log-opts": {"max-size": "10m"}, "live-restore": true, "features": {"buildkit": true}
    }"#;
    let flags_name = r#"{"registry-mirror": ["https://mirror.test"]}"#;

    for (text, codes) in [
        (good, ""),
        (r#"{"debug": true,}"#, "MalformedFile"),
        (r#"{"live_restore": true}"#, "MisspelledKey"),
        (r#"{"log-opts": {"max-file": 3}}"#, "WrongType"),
        (flags_name, "MisspelledKey?"),
        (r#"{"graph": "/data"}"#, "ObsoleteKey"),
    ] {
        assert_eq!(with_daemon_json(text).codes(), codes, "{text}");
    }
}

#[test]
fn a_key_and_a_flag_that_dockerd_has_dropped_are_two_errors() {
    let node = with_daemon_json(r#"{"oom-score-adjust": -500}"#)
        .file(
            DOCKER_UNIT,
            "[Service]\nExecStart=/usr/bin/dockerd --graph=/srv\n",
        )
        .docker_version("28.5");

    let errors = node.findings().into_iter().filter(|it| it.is_error());
    assert_eq!(errors.count(), 2, "{}", node.codes());
}

#[test]
fn only_an_old_dockerd_minds_a_byte_order_mark() {
    let node = with_daemon_json("\u{feff}{}");
    assert_eq!(node.codes(), "");
    assert_eq!(node.docker_version("20.10").codes(), "MalformedFile");
}

#[test]
fn an_option_that_is_also_a_flag_names_both() {
    let node = with_daemon_json(r#"{"hosts": ["unix:///run/docker.sock"]}"#);
    assert_eq!(node.codes(), "OptionSetTwice");

    let message = with_daemon_json(r#"{"hosts": []}"#).first_finding().message;
    for named in ["`hosts`", "-H", DOCKER_UNIT] {
        assert!(message.contains(named), "{message}");
    }
}

#[test]
fn another_data_root_hides_the_images() {
    let image = "/var/lib/docker/image/overlay2/imagedb/content/sha256/ab";
    let node = with_daemon_json(r#"{"data-root": "/data"}"#).file(image, "");
    assert_eq!(node.codes(), "ImagesHidden?");
}

fn with_log_driver(name: &str) -> TestNode {
    TestNode::new().file(DAEMON, &json!({"log-driver": name}).to_string())
}

#[test]
fn a_log_driver_must_be_built_in_or_installed() {
    assert_eq!(with_log_driver("journald").codes(), "");

    let slip = with_log_driver("json_file").first_finding();
    assert_eq!(slip.fix, "write `json-file`");

    let node = with_log_driver("loki");
    assert_eq!(node.codes(), "LogDriverMissing");

    let plugin = r#"{"plugin":{"Name":"loki:latest"}}"#;
    let node = node.file("/var/lib/docker/plugins/9f2c/config.json", plugin);
    assert_eq!(node.codes(), "");
}

#[test]
fn another_image_store_hides_the_images() {
    let image = "/var/lib/docker/image/overlay2/imagedb/content/sha256/ab";
    let feature = r#"{"features": {"containerd-snapshotter": true}}"#;
    assert_eq!(with_daemon_json(feature).codes(), "");
    assert_eq!(
        with_daemon_json(feature).file(image, "").codes(),
        "ImagesHidden?"
    );

    let layer = "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256/ab";
    let node = with_daemon_json(r#"{"storage-driver": "overlay2"}"#).file(layer, "");
    assert_eq!(node.codes(), "");
    assert_eq!(node.docker_version("29.0").codes(), "ImagesHidden?");
}

#[test]
fn drivers_that_are_gone_although_the_validator_passes_them() {
    for (text, code) in [
        (r#"{"storage-driver": "devicemapper"}"#, "InvalidValue"),
        (
            r#"{"storage-opts": ["overlay2.override_kernel_check=true"]}"#,
            "InvalidValue",
        ),
        (r#"{"log-driver": "logentries"}"#, "LogDriverMissing"),
    ] {
        let node = with_daemon_json(text);
        assert_eq!(node.codes(), code);
        assert_eq!(node.docker_version("20.10").codes(), format!("{code}?"));
    }
}
