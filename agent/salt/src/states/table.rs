//! Every supported state function, and the arguments that Salt gives it and plimsoll refuses.

use super::{
    BuildResult, DeclaredState, alternatives, archive, cmd, cron, file, git, group, host, ini,
    iptables, kmod, locale, lvm, module, mount, node, pkg, pkgrepo, service, ssh_auth,
    ssh_known_hosts, sysctl, sysfs, test, timezone, user,
};
use crate::error::{Error, Result};
use crate::functions::SALT_STATES;
use crate::python::has_word;

type Builder = fn(&mut DeclaredState<'_, '_>) -> BuildResult;

/// One row of the table.
pub struct StateFunction {
    /// `module.function`, or several that share a builder.
    names: &'static str,
    pub build: Builder,
    /// Salt's function takes `**kwargs`, and ignores what it does not know.
    pub takes_kwargs: bool,
    /// Each is accepted only if it is false or empty.
    pub refuses: &'static str,
}

/// For a function whose signature in Salt ends in `**kwargs`.
const fn with_kwargs(names: &'static str, build: Builder, refuses: &'static str) -> StateFunction {
    StateFunction {
        names,
        build,
        takes_kwargs: true,
        refuses,
    }
}

/// For a function that Salt fails if it is given an argument that it does not know.
const fn strict(names: &'static str, build: Builder, refuses: &'static str) -> StateFunction {
    StateFunction {
        names,
        build,
        takes_kwargs: false,
        refuses,
    }
}

const REFUSED_BY_FILE: &str = "attrs selinux use_etag signature source_hash_sig signed_by_any \
    signed_by_all keyring gnupghome ignore_ordering ignore_whitespace ignore_comment_characters";
const REFUSED_BY_CMD: &str = "root password bg group clean_env stdin_raw_newlines redirect_stderr";
const REFUSED_BY_PKG: &str =
    "pkg_verify reinstall downloadonly only_upgrade diff_attr resolve_capabilities debconf setopt";
const REFUSED_BY_LVM: &str = "snapshot thinvolume thinpool thin poolmetadatasize virtualsize \
    nosync noudevsync ignoremonitoring";

const FUNCTIONS: &[StateFunction] = &[
    with_kwargs("file.managed", file::managed, REFUSED_BY_FILE),
    with_kwargs("file.serialize", file::serialize, "deserializer_opts"),
    with_kwargs("file.recurse", file::recurse, ""),
    with_kwargs("file.directory", file::directory, ""),
    with_kwargs("file.absent", file::absent, ""),
    with_kwargs("file.exists file.missing", file::exists_or_missing, ""),
    with_kwargs("file.symlink", file::symlink, ""),
    with_kwargs("file.copy", file::copy, ""),
    with_kwargs("file.rename", file::rename, ""),
    strict("file.touch", file::touch, ""),
    strict(
        "file.append file.prepend",
        file::append_or_prepend,
        "source_hashes",
    ),
    strict("file.replace", file::replace, ""),
    strict("file.comment file.uncomment", file::comment, ""),
    strict("file.blockreplace", file::blockreplace, "source_hashes"),
    strict("file.line", file::line, "backup"),
    strict("file.keyvalue", file::keyvalue, ""),
    strict(
        "ini.options_present ini.options_absent ini.sections_present ini.sections_absent",
        ini::edit,
        "",
    ),
    with_kwargs(
        "archive.extracted",
        archive::extracted,
        "password list_options use_etag signature source_hash_sig signed_by_any signed_by_all \
         keyring gnupghome",
    ),
    with_kwargs(
        "cmd.run cmd.wait cmd.watch cmd.script cmd.wait_script",
        cmd::run,
        REFUSED_BY_CMD,
    ),
    with_kwargs(
        "service.running service.dead service.enabled service.disabled",
        service::running,
        "sig no_block unmask_runtime",
    ),
    strict(
        "service.masked service.unmasked",
        service::masked,
        "runtime",
    ),
    with_kwargs("pkg.installed pkg.latest", pkg::installed, REFUSED_BY_PKG),
    with_kwargs("pkg.removed pkg.purged", pkg::removed, ""),
    with_kwargs("pkg.held pkg.unheld", pkg::held, "replace all version"),
    with_kwargs(
        "pkgrepo.managed",
        pkgrepo::managed_or_absent,
        "ppa copr keyid_ppa consolidate",
    ),
    with_kwargs(
        "pkgrepo.absent",
        pkgrepo::managed_or_absent,
        "ppa copr keyid keyserver keyid_ppa consolidate",
    ),
    strict(
        "kubelet.configured docker.configured containerd.configured",
        node::configured,
        "",
    ),
    strict(
        "user.present",
        user::present,
        "hash_password empty_password loginclass persist_home",
    ),
    strict("group.present", group::present, ""),
    strict("user.absent", user::absent, ""),
    strict("group.absent", group::absent, ""),
    strict("sysctl.present", sysctl::present, ""),
    strict("kmod.present kmod.absent", kmod::present_or_absent, ""),
    with_kwargs(
        "mount.mounted",
        mount::mounted,
        "user device_name_regex extra_mount_translate_options",
    ),
    with_kwargs("mount.unmounted", mount::unmounted, "user"),
    strict("mount.swap", mount::swap, ""),
    strict("timezone.system", timezone::system, ""),
    strict("locale.system", locale::system, ""),
    strict("locale.present", locale::present, ""),
    strict("host.present", host::present, ""),
    strict("host.absent", host::absent, ""),
    strict("host.only", host::only, ""),
    strict("cron.present", cron::present, ""),
    with_kwargs("cron.absent", cron::absent, ""),
    strict("cron.env_present cron.env_absent", cron::variable, ""),
    with_kwargs("ssh_auth.present", ssh_auth::keys, ""),
    with_kwargs("ssh_auth.manage", ssh_auth::keys, "source"),
    strict("ssh_auth.absent", ssh_auth::keys, ""),
    strict(
        "ssh_known_hosts.present ssh_known_hosts.absent",
        ssh_known_hosts::present_or_absent,
        "",
    ),
    strict("git.config_set", git::config_set, ""),
    strict("git.config_unset", git::config_unset, ""),
    strict("sysfs.present", sysfs::present, ""),
    strict("alternatives.install", alternatives::install, ""),
    strict("alternatives.remove", alternatives::remove, ""),
    strict("alternatives.set", alternatives::set, ""),
    strict("alternatives.auto", alternatives::auto, ""),
    with_kwargs(
        "lvm.pv_present",
        lvm::pv_present,
        "restorefile norestorefile",
    ),
    with_kwargs("lvm.vg_present", lvm::vg_present, ""),
    with_kwargs("lvm.lv_present", lvm::lv_present, REFUSED_BY_LVM),
    strict("lvm.pv_absent lvm.vg_absent lvm.lv_absent", lvm::absent, ""),
    with_kwargs(
        "iptables.append iptables.insert iptables.delete iptables.set_policy iptables.flush",
        iptables::build,
        "rules state",
    ),
    strict(
        "iptables.chain_present iptables.chain_absent",
        iptables::build,
        "",
    ),
    with_kwargs(
        "module.run module.wait module.watch",
        module::run,
        "returner",
    ),
    with_kwargs(
        "test.nop test.succeed_without_changes test.succeed_with_changes \
         test.fail_without_changes test.fail_with_changes test.show_notification",
        test::pretend,
        "",
    ),
    strict("test.configurable_test_state", test::pretend, ""),
    strict("test.check_pillar", test::check_pillar, ""),
];

fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS
        .iter()
        .flat_map(|function| function.names.split(' '))
}

/// The row for `module.function`. The error is "unsupported", and says what to write instead.
pub fn find(state: &str) -> Result<&'static StateFunction> {
    if let Some(row) = FUNCTIONS.iter().find(|row| has_word(row.names, state)) {
        return Ok(row);
    }

    let mut hint = SALT_STATES.hint(state, &names().collect::<Vec<_>>());
    if hint.is_empty() {
        hint = format!("; {}", alternative_to(state));
    }
    Err(Error::unsupported(format!(
        "the state `{state}` is not supported{hint}"
    )))
}

/// What to do in place of one of Salt's other states.
fn alternative_to(state: &str) -> &'static str {
    match state.split('.').next().unwrap_or(state) {
        "git" => "use a package, or `archive.extracted` with a `source_hash`",
        "cron" => "write a file under /etc/cron.d with `file.managed`",
        "grains" => "set the grain in /etc/salt/grains or under `[salt] grains`",
        "network" | "logrotate" | "alias" => "write its file with `file.managed`",
        _ => "use `cmd.run` with an `unless`, or write the file with `file.managed`",
    }
}
