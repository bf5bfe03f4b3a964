//! Every supported state function, and the arguments that Salt gives it and plimsoll refuses.

use super::file::{self, edit};
use super::{
    BuildResult, DeclaredState, account, archive, command, group, ini, kernel, module, mount, node,
    package, repository, service, test,
};
use crate::error::{Error, Result, did_you_mean};
use crate::python::list_contains;

pub(super) struct StateFunction {
    /// `module.function`, or several that share a builder.
    names: &'static str,
    pub build: fn(&mut DeclaredState<'_, '_>) -> BuildResult,
    /// Salt's function takes `**kwargs`, and ignores what it does not know.
    pub swallows_extras: bool,
    /// Each is accepted only if it is false or empty.
    pub refuses: &'static str,
}

const fn open(
    names: &'static str,
    build: fn(&mut DeclaredState<'_, '_>) -> BuildResult,
    refuses: &'static str,
) -> StateFunction {
    StateFunction {
        names,
        build,
        swallows_extras: true,
        refuses,
    }
}

const fn closed(
    names: &'static str,
    build: fn(&mut DeclaredState<'_, '_>) -> BuildResult,
    refuses: &'static str,
) -> StateFunction {
    StateFunction {
        names,
        build,
        swallows_extras: false,
        refuses,
    }
}

const FILE_CONTENTS: &str = "attrs selinux use_etag signature source_hash_sig signed_by_any signed_by_all keyring \
    gnupghome ignore_ordering ignore_whitespace ignore_comment_characters";
const COMMAND: &str = "root password bg group clean_env stdin_raw_newlines redirect_stderr";
const PACKAGE: &str =
    "pkg_verify reinstall downloadonly only_upgrade diff_attr resolve_capabilities debconf setopt";

const FUNCTIONS: &[StateFunction] = &[
    open("file.managed", file::managed, FILE_CONTENTS),
    open("file.serialize", file::serialize, "deserializer_opts"),
    open("file.recurse", file::recurse, ""),
    open("file.directory", file::directory, ""),
    open("file.absent", file::absent, ""),
    open("file.exists file.missing", file::presence, ""),
    open("file.symlink", file::symlink, ""),
    open("file.copy", file::copy, ""),
    open("file.rename", file::rename, ""),
    closed("file.touch", file::touch, ""),
    closed("file.append file.prepend", edit::add_text, "source_hashes"),
    closed("file.replace", edit::replace, ""),
    closed("file.comment file.uncomment", edit::comment, ""),
    closed("file.blockreplace", file::blockreplace, "source_hashes"),
    closed("file.line", file::line, "backup"),
    closed("file.keyvalue", file::keyvalue, ""),
    closed(
        "ini.options_present ini.options_absent ini.sections_present ini.sections_absent",
        ini::build,
        "",
    ),
    open(
        "archive.extracted",
        archive::extracted,
        "password list_options use_etag signature source_hash_sig signed_by_any signed_by_all keyring gnupghome",
    ),
    open(
        "cmd.run cmd.wait cmd.watch cmd.script cmd.wait_script",
        command::build,
        COMMAND,
    ),
    open(
        "service.running service.dead service.enabled service.disabled",
        service::build,
        "sig no_block unmask_runtime",
    ),
    closed("service.masked service.unmasked", service::mask, "runtime"),
    open("pkg.installed pkg.latest", package::installed, PACKAGE),
    open("pkg.removed pkg.purged", package::removed, ""),
    open("pkg.held pkg.unheld", package::held, "replace all version"),
    open(
        "pkgrepo.managed pkgrepo.absent",
        repository::build,
        "ppa copr keyid keyserver keyid_ppa consolidate",
    ),
    closed(
        "kubelet.configured docker.configured containerd.configured",
        node::configured,
        "",
    ),
    closed(
        "user.present",
        account::user,
        "hash_password empty_password loginclass date roomnumber workphone homephone other password_lock persist_home",
    ),
    closed("group.present", group::present, ""),
    closed("user.absent group.absent", account::absent, ""),
    closed("sysctl.present", kernel::sysctl, ""),
    closed("kmod.present kmod.absent", kernel::modules, ""),
    open(
        "mount.mounted",
        mount::mounted,
        "user device_name_regex extra_mount_translate_options",
    ),
    open("mount.unmounted", mount::unmounted, "user"),
    closed("mount.swap", mount::swap, ""),
    open(
        "module.run module.wait module.watch",
        module::build,
        "returner",
    ),
    open(
        "test.nop test.succeed_without_changes test.succeed_with_changes test.fail_without_changes test.fail_with_changes test.show_notification",
        test::pretend,
        "",
    ),
    closed("test.configurable_test_state", test::pretend, ""),
    closed("test.check_pillar", test::check_pillar, ""),
];

fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS
        .iter()
        .flat_map(|function| function.names.split(' '))
}

pub(super) fn find(state: &str) -> Result<&'static StateFunction> {
    let found = FUNCTIONS
        .iter()
        .find(|function| list_contains(function.names, state));
    found.ok_or_else(|| {
        Error::unsupported(format!(
            "the state `{state}` is not supported{}",
            did_you_mean(state, names())
        ))
    })
}
