//! Units and environment files are read as systemd reads them.

use super::{KUBELET_ENVIRONMENT, TestNode};
use crate::machine::Overlay;
use crate::node::KubeletSetup;

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/a.conf";
const DRIVER_FLAG: &str = "KUBELET_EXTRA_ARGS=--cgroup-driver=systemd";

/// A node that works only if `DRIVER_FLAG` reaches its kubelet.
fn needs_flag() -> TestNode {
    TestNode::new().kubelet_keys("")
}

#[test]
fn line_ends_and_byte_order_marks_in_an_environment_file() {
    for (text, codes) in [
        (format!("# note\r{DRIVER_FLAG}\r"), ""),
        (format!("\u{feff}# a=b\n{DRIVER_FLAG}"), ""),
        (
            format!("\u{feff}{DRIVER_FLAG}"),
            "CgroupDriverMismatch MalformedFile?",
        ),
    ] {
        let node = needs_flag().file(KUBELET_ENVIRONMENT, &text);
        assert_eq!(node.codes(), codes, "{text:?}");
    }
}

#[test]
fn an_environment_file_may_be_a_pattern_or_optional() {
    let pattern = needs_flag()
        .file("/env/k1", DRIVER_FLAG)
        .file(DROP_IN, "[Service]\nEnvironmentFile=/env/k*");
    assert_eq!(pattern.codes(), "");

    let optional = TestNode::new().file(DROP_IN, "[Service]\nEnvironmentFile=\"-/none\"");
    assert_eq!(optional.codes(), "");
}

#[test]
fn an_image_need_not_have_an_environment_file_that_its_boot_writes() {
    for (path, live, is_error) in [
        ("/run/metadata/node", false, false),
        ("/run/metadata/node", true, true),
        ("/etc/metadata/node", false, true),
    ] {
        let node = TestNode::new().file(DROP_IN, &format!("[Service]\nEnvironmentFile={path}"));
        let findings = node.findings_if(live);
        let missing = findings.iter().find(|it| it.message.contains(path));
        assert_eq!(missing.map(|it| it.is_error()), Some(is_error), "{path}");
    }
}

#[test]
fn a_second_exec_start_is_an_error() {
    let again = "[Service]\nExecStart=/usr/bin/kubelet --cgroup-driver=systemd";
    let node = TestNode::new().file(DROP_IN, again);
    assert_eq!(node.codes(), "MalformedFile");
}

#[test]
fn a_comment_need_not_be_utf_8() {
    let comment: &[u8] = b"# gr\xf6\xdfer\n";
    let environment = [comment, DRIVER_FLAG.as_bytes()].concat();

    let node = needs_flag();
    let mut files = Overlay::new(&node.machine);
    files.put(DROP_IN.as_ref(), Some(comment)).unwrap();
    files
        .put(KUBELET_ENVIRONMENT.as_ref(), Some(&environment))
        .unwrap();

    let config = KubeletSetup::read(&files).unwrap().config;
    assert_eq!(config["cgroupDriver"], "systemd");
}
