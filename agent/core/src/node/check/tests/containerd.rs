//! containerd's file and its imports, in each layout and release.

use super::{CONTAINERD, SYSTEMD_RUNC, TestNode};

const CRI: &str = "io.containerd.grpc.v1.cri";

/// The codes for this file on this release. The kubelet is one that does not ask for the driver.
fn codes(release: &str, text: &str) -> String {
    TestNode::new()
        .kubelet_version("1.30")
        .containerd_version(release)
        .file(CONTAINERD, text)
        .codes()
}

fn in_layout(layout: u32, tables: &str) -> String {
    format!("version = {layout}\n{tables}")
}

/// A working file of layout 2, with one word replaced.
fn runc_with(old: &str, new: &str) -> String {
    in_layout(2, &SYSTEMD_RUNC.replace(old, new))
}

#[test]
fn the_tables_of_layout_3_need_containerd_2() {
    let tables = SYSTEMD_RUNC.replace(CRI, "io.containerd.cri.v1.runtime");

    for (release, layout, expected) in [
        ("2.0", 3, ""),
        ("2.0", 2, ""),
        ("1.7", 3, "LayoutTooNew CgroupDriverMismatch"),
        ("2.2", 4, "LayoutTooNew"),
        ("2.3", 4, ""),
    ] {
        let found = codes(release, &in_layout(layout, &tables));
        assert_eq!(found, expected, "{layout} on {release}");
    }
}

#[test]
fn the_tables_of_layout_2_in_a_file_of_another_layout() {
    let in_3 = in_layout(3, SYSTEMD_RUNC);
    assert_eq!(codes("1.6", &in_3), "LayoutTooNew?");
    assert_eq!(codes("1.7", &in_3), "LayoutTooNew");
    assert_eq!(codes("2.0", &in_3), "CgroupDriverMismatch MisplacedKey?");

    let in_1 = SYSTEMD_RUNC;
    assert_eq!(codes("1.6", in_1), "CgroupDriverMismatch MisplacedKey?");
    assert_eq!(codes("2.0", in_1), "CgroupDriverMismatch MisplacedKey?");
}

#[test]
fn only_containerd_2_minds_a_byte_order_mark() {
    let marked = format!("\u{feff}{}", in_layout(2, SYSTEMD_RUNC));
    assert_eq!(codes("1.7", &marked), "");
    assert_eq!(codes("2.0", &marked), "MalformedFile");
}

#[test]
fn short_plugin_names_belong_to_layout_1() {
    let layout_1 = SYSTEMD_RUNC.replace(&format!("\"{CRI}\""), "cri");
    assert_eq!(codes("1.6", &layout_1), "");

    let disabled = format!("disabled_plugins = ['cri']\n{layout_1}");
    assert_eq!(codes("1.6", &disabled), "CriDisabled");

    let disabled = format!("version = 2\ndisabled_plugins = ['cri']\n{SYSTEMD_RUNC}");
    assert_eq!(codes("1.6", &disabled), "InvalidPluginName CriDisabled");

    let short_table = format!("version = 2\n{SYSTEMD_RUNC}[plugins.opt]\npath = '/opt'");
    assert_eq!(codes("1.6", &short_table), "InvalidPluginName");
    assert_eq!(codes("2.0", &short_table), "InvalidPluginName?");
}

#[test]
fn the_default_runtime_needs_its_table_its_shim_and_its_driver() {
    let no_table = runc_with(".runc]", ".kata]");
    let expected = "RuntimeUndefined CgroupDriverMismatch";
    assert_eq!(codes("1.6", &no_table), expected);

    let no_shim = runc_with("runtime_type", "#");
    assert_eq!(codes("1.6", &no_shim), "RuntimeTypeMissing");

    let other_case = runc_with("SystemdCgroup", "systemdCgroup");
    assert_eq!(codes("1.6", &other_case), "");

    let misspelt = runc_with("SystemdCgroup", "systemd_cgroup");
    let expected = "CgroupDriverMismatch MisspelledKey?";
    assert_eq!(codes("1.6", &misspelt), expected);

    let quoted = runc_with("true", "'true'");
    assert_eq!(codes("1.6", &quoted), "WrongType CgroupDriverMismatch");

    let obsolete = format!("version = 2\n[plugins.'{CRI}']\nsystemd_cgroup = true\n{SYSTEMD_RUNC}");
    assert_eq!(codes("1.6", &obsolete), "ObsoleteKey");
}

#[test]
fn a_default_runtime_that_is_not_runc_needs_no_systemd_cgroup() {
    for (shim, expected) in [
        ("io.containerd.kata.v2", ""),
        ("io.containerd.runc.v2", "CgroupDriverMismatch"),
    ] {
        let text = format!(
            "version = 2\n\
             [plugins.'{CRI}'.containerd]\n\
             default_runtime_name = 'own'\n\
             runtimes.own.runtime_type = '{shim}'"
        );
        let node = TestNode::new().file("/usr/bin/containerd-shim-kata-v2", "");
        assert_eq!(node.file(CONTAINERD, &text).codes(), expected);
    }
}

#[test]
fn mirrors_and_a_config_path_exclude_each_other() {
    let registry =
        format!("version = 2\n{SYSTEMD_RUNC}[plugins.'{CRI}'.registry]\nconfig_path = '/certs.d'");

    let one_mirror = format!("{registry}\nmirrors.a.endpoint = []");
    assert_eq!(codes("1.7", &one_mirror), "InvalidValue");

    let no_mirror = format!("{registry}\nmirrors = {{}}");
    assert_eq!(codes("1.7", &no_mirror), "");
}

#[test]
fn containerd_must_listen_where_the_kubelet_looks() {
    let moved = format!("version = 2\n[grpc]\naddress = '/run/other.sock'\n{SYSTEMD_RUNC}");
    assert_eq!(codes("1.6", &moved), "SocketNotServed");
}

#[test]
fn an_import_wipes_the_cri_table_on_containerd_1_only() {
    let main = format!("version = 2\nimports = ['conf.d/*.toml']\n{SYSTEMD_RUNC}");
    let mirror = format!(
        "version = 2\n[plugins.\"{CRI}\".registry]\nconfig_path = '/etc/containerd/certs.d'\n"
    );
    let node = TestNode::new()
        .kubelet_version("1.30")
        .file(CONTAINERD, &main)
        .file("/etc/containerd/conf.d/mirror.toml", &mirror);

    let node = node.containerd_version("1.7");
    assert_eq!(node.codes(), "CgroupDriverMismatch ImportReplacesTable?");
    for finding in node.findings() {
        assert!(finding.file.ends_with("mirror.toml"));
    }

    assert_eq!(node.containerd_version("2.0").codes(), "");
}

#[test]
fn an_import_of_a_later_layout() {
    let main = format!("version = 2\nimports = ['more.toml']\n{SYSTEMD_RUNC}");

    for (layout, release, expected) in [
        (3, "2.3", "LayoutTooNew"),
        (2, "2.3", ""),
        // 2.2 starts, but takes the whole for layout 3 and so loses the main file's CRI tables.
        (3, "2.2", "MisplacedKey? CgroupDriverMismatch?"),
    ] {
        let node = TestNode::new()
            .containerd_version(release)
            .file(CONTAINERD, &main)
            .file("/etc/containerd/more.toml", &in_layout(layout, ""));
        assert_eq!(node.codes(), expected, "{layout} on {release}");
    }
}

#[test]
fn up_to_2_2_a_file_with_no_version_loses_its_cri_table() {
    let short = SYSTEMD_RUNC.replace(&format!("\"{CRI}\""), "cri");
    for text in [SYSTEMD_RUNC, &short] {
        assert_eq!(codes("2.1", text), "CgroupDriverMismatch MisplacedKey?");
        assert_eq!(codes("2.3", text), "");

        let node = TestNode::new().file(CONTAINERD, text);
        let fix = node.containerd_version("2.1").first_finding().fix;
        assert!(fix.contains("`version = 2`") && fix.contains(CRI), "{fix}");
    }
}

#[test]
fn new_runtimes_hide_those_of_an_import_in_layout_2() {
    let new_tables = SYSTEMD_RUNC.replace(CRI, "io.containerd.cri.v1.runtime");
    let import = format!(
        "version = 2\n[plugins.'{CRI}'.containerd]\ndefault_runtime_name = 'own'\n\
         runtimes.own.runtime_type = 'io.containerd.runc.v2'\n\
         runtimes.own.options.SystemdCgroup = true"
    );
    let node = TestNode::new()
        .file(
            CONTAINERD,
            &format!("version = 3\nimports = ['own.toml']\n{new_tables}"),
        )
        .file("/etc/containerd/own.toml", &import)
        .containerd_version("2.1");

    assert_eq!(node.codes(), "RuntimeUndefined MisplacedKey?");
    assert_eq!(node.containerd_version("2.3").codes(), "");
}

#[test]
fn what_containerd_2_has_dropped() {
    let old_shim = runc_with("runc.v2", "runc.v1");
    assert_eq!(codes("2.0", &old_shim), "InvalidValue");

    let with_cri = |keys: &str| format!("version = 2\n[plugins.'{CRI}']\n{keys}\n{SYSTEMD_RUNC}");
    let tls = with_cri("registry = { config_path = '/a', configs.b.tls.ca_file = '/c' }");
    assert_eq!(codes("1.7", &tls), "InvalidValue");
    assert_eq!(codes("2.1", &tls), "ObsoleteKey?");
}

#[test]
fn bin_dir_may_stand_only_beside_the_default_list() {
    let beside = |list: &str| {
        let text = format!(
            "version = 3\n\
             [plugins.'io.containerd.cri.v1.runtime']\n\
             containerd.runtimes.runc.options.SystemdCgroup = true\n\
             cni = {{ bin_dir = '/usr/bin', bin_dirs = {list} }}"
        );
        let node = TestNode::new().containerd_version("2.1");
        let mut findings = node.file(CONTAINERD, &text).findings().into_iter();
        let both = findings.find(|it| it.message.contains("with both `bin_dir`"));
        both.map(|it| it.is_error())
    };

    assert_eq!(beside("['/opt/cni/bin']"), None);
    assert_eq!(beside("['/usr/lib/cni', '/opt/cni/bin']"), Some(false));
    assert_eq!(beside("['/other']"), Some(true));
}

#[test]
fn the_advice_says_which_driver_is_in_force() {
    let node = TestNode::new()
        .containerd_version("2.1")
        .file(CONTAINERD, "version = 3");

    let finding = node.first_finding();
    assert!(!finding.is_error());
    assert!(
        finding.message.contains("cgroupfs is in force"),
        "{finding:?}"
    );
    assert!(finding.fix.contains("drained"), "{finding:?}");

    assert_eq!(
        node.containerd_version("").codes(),
        "RulesSkipped? CgroupDriverMismatch?"
    );
}

#[test]
fn the_kubelet_may_reach_containerd_through_the_link_that_its_unit_makes() {
    let unit = "[Service]\nExecStart=/usr/bin/containerd\n\
                ExecStartPre=/bin/ln -fs /run/containerd/containerd.sock /run/old-containerd.sock";
    let endpoint = "containerRuntimeEndpoint: unix:///run/old-containerd.sock";
    let node = TestNode::new().kubelet_keys(&format!("cgroupDriver: systemd\n{endpoint}"));
    assert_eq!(node.codes(), "SocketNotServed");

    let node = node.file("/usr/bin/containerd", "");
    assert_eq!(
        node.file("/lib/systemd/system/containerd.service", unit)
            .codes(),
        ""
    );
}

#[test]
fn the_releases_of_the_kubelet_and_containerd_must_go_together() {
    for (kubelet, containerd, expected) in [
        ("1.34", "1.6", None),
        ("1.35", "1.6", Some(false)),
        ("1.36", "2.1", Some(false)),
        ("1.36", "2.2", None),
        ("1.38", "1.7", Some(false)),
        ("1.26", "1.5", Some(true)),
        ("1.22", "2.0", Some(true)),
    ] {
        let node = TestNode::new()
            .kubelet_flags("--container-runtime-endpoint=unix:///run/containerd/containerd.sock")
            .kubelet_version(kubelet)
            .containerd_version(containerd);
        let skew = node
            .findings()
            .into_iter()
            .find(|it| it.code == crate::Reason::VersionSkew);
        assert_eq!(
            skew.map(|it| it.is_error()),
            expected,
            "{kubelet} with {containerd}"
        );
    }
}
