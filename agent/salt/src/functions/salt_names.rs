//! The names that Salt 3008 has, so that one which plimsoll lacks is not taken for a typing error.
//!
//! From <https://github.com/saltstack/salt/tree/v3008.4/salt/modules> and
//! <https://github.com/saltstack/salt/tree/v3008.4/salt/states>, less those for other systems.

use plimsoll_core::spelling;

use crate::error::did_you_mean;
use crate::python::has_word;

/// The execution functions, or the states.
pub struct SaltNames {
    /// The modules that plimsoll has a part of, each with its other functions.
    partial: &'static [(&'static str, &'static str)],
    other_modules: &'static str,
}

/// What templates, guards and `module.run` can call.
pub const SALT_FUNCTIONS: SaltNames = SaltNames {
    partial: &[
        (
            "cmd",
            "exec_code exec_code_all powershell powershell_all run_bg run_chroot script \
             script_retcode shell_info shells tty",
        ),
        (
            "config",
            "backup_mode dot_vals gather_bootstrap_script items manage_mode merge valid_fileproto",
        ),
        (
            "cp",
            "cache_dest cache_dir cache_file cache_file_ssh cache_files cache_local_file \
             cache_master envs get_dir get_file get_template get_url hash_file hash_file_ssh \
             is_cached list_master_symlinks list_minion list_states push push_dir recv \
             recv_chunked stat_file",
        ),
        ("defaults", ""),
        ("environ", "item items setenv setval"),
        (
            "file",
            "access append apply_template_on_contents blockreplace chattr check_file_meta \
             check_hash check_managed check_managed_changes check_perms chgrp chown comment \
             comment_line contains_glob contains_regex copy delete_backup diskusage extract_hash \
             find get_devmm get_diff get_managed get_selinux_context get_source_sum get_sum \
             gid_to_group grep is_blkdev is_chrdev is_fifo is_hardlink lchown line link \
             list_backup list_backups list_backups_dir lsattr lstat makedirs makedirs_perms \
             manage_file mkdir mknod mknod_blkdev mknod_chrdev mknod_fifo move open_files pardir \
             patch path_exists_glob prepend psed remove remove_backup rename replace \
             restore_backup restorecon rmdir sed sed_contains seek_read seek_write set_mode \
             set_selinux_context source_list stats statvfs symlink touch truncate uid_to_user \
             uncomment write",
        ),
        ("grains", "append delkey delval remove set setval setvals"),
        ("group", "add adduser chgid delete deluser getent members"),
        (
            "hashutil",
            "base64_decodefile github_signature hmac_compute hmac_signature",
        ),
        (
            "kmod",
            "available check_available load lsmod mod_list remove",
        ),
        ("log", "exception"),
        ("match", "data ifelse search_by"),
        (
            "mount",
            "active automaster delete_mount_cache filesystems fstab get_device_from_path \
             get_mount_from_path is_fuse_exec mount read_mount_cache remount rm_automaster \
             rm_filesystems rm_fstab rm_vfstab set_automaster set_filesystems set_fstab \
             set_vfstab swapoff swapon swaps umount vfstab write_mount_cache",
        ),
        (
            "network",
            "active_tcp arp calc_net connect convert_cidr default_route dig fqdns get_bufsize \
             get_route hwaddr ifacestartswith interface interfaces ip_neighs ip_neighs6 \
             ip_networks ip_networks6 iphexval ipneighs ipneighs6 is_loopback is_private \
             mod_bufsize mod_hostname netstat ping reverse_ip routes subnets subnets6 traceroute \
             wol",
        ),
        ("pillar", "ext file_exists obfuscate"),
        (
            "pkg",
            "add_repo_key autoremove available_version clean_metadata del_repo del_repo_key diff \
             download file_dict file_list get_locked_packages get_repo get_repo_keys \
             get_selections group_diff group_info group_install group_list groupinstall hold \
             info_installed install latest_version list_downloaded list_holds \
             list_installed_patches list_patches list_repo_pkgs list_repos list_updates \
             list_upgrades mod_repo modified normalize_name owner parse_arch purge refresh_db \
             remove services_need_restart set_selections show unhold update upgrade \
             upgrade_available verify which",
        ),
        ("random", "get_str hash shadow_hash str_encode"),
        (
            "service",
            "disable enable execs firstboot force_reload get_all get_disabled get_enabled \
             get_running get_static mask masked offline reload restart show start stop \
             systemctl_reload unmask",
        ),
        ("slsutil", "findup"),
        ("sysctl", "assign default_config persist show"),
        (
            "test",
            "arg arg_clean arg_repr arg_type assertion attr_call collatz conf_test cross_test \
             deprecation_warning exception fib get_opts kwarg missing_func module_report \
             not_loaded opts_pkg outputter provider providers raise_exception rand_sleep rand_str \
             random_hash retcode sleep stack try tty version versions versions_information \
             versions_report",
        ),
        (
            "user",
            "add chfullname chgid chgroups chhome chhomephone chloginclass chother chroomnumber \
             chshell chuid chworkphone delete get_loginclass getent rename",
        ),
    ],
    other_modules: "\
        acl aliases alternatives ansible apache apf archive artifactory asymmetric at baredoc \
        bcache beacons bridge cassandra_cql celery chef chronos chroot cloud cron cryptdev data \
        debconf devinfo devmap dig disk dnsutil docker etcd ethtool event extfs firewalld git gpg \
        highstate_doc hosts http idem incron ini iosconfig ip ipset iptables iwtools jinja junos \
        kernelpkg key keyboard locale locate logrotate lowpkg lvm mine minion mysql nacl \
        netaddress nfs3 nftables npm oracle osquery out pam partition pip pkg_resource pkgbuild \
        postgres proxy ps publish puppet pyeapi pyenv quota rabbitmq raid restartcheck ret rsync \
        salt_proxy salt_version saltcheck saltcloud saltutil schedule scp scsi sdb seed selinux \
        shadow slack smbios snapper sqlite3 ssh ssh_pki state status supervisord sys sysfs \
        syslog_ng system temp textfsm timezone tls udev vagrant vault virtualenv vsphere webutil \
        x509 xfs xml yaml zk_concurrency",
};

/// What an SLS file can declare.
pub const SALT_STATES: SaltNames = SaltNames {
    partial: &[
        ("archive", ""),
        ("cmd", "call wait_call"),
        ("cron", "file"),
        (
            "file",
            "accumulated cached decode hardlink mknod not_cached patch pruned retention_schedule \
             shortcut tidied",
        ),
        ("git", "cloned detached latest present"),
        ("group", ""),
        ("ini", ""),
        ("kmod", ""),
        ("module", ""),
        ("mount", "fstab_absent fstab_present"),
        (
            "pkg",
            "downloaded group_installed patch_downloaded patch_installed uptodate",
        ),
        ("pkgrepo", ""),
        ("service", ""),
        ("sysctl", ""),
        ("test", ""),
        ("user", ""),
    ],
    other_modules: "\
        acl alias ansible apache apache_conf apache_module apache_site at beacon \
        blockdev cloud debconf disk docker_container docker_image docker_network \
        docker_volume environ etcd event firewall firewalld gpg grains highstate_doc http \
        idem ipset keyboard logrotate loop makeconf netacl netconfig netntp \
        netsnmp netusers network nftables ntp pip pkgbuild pkgin postgres_cluster \
        postgres_database postgres_extension postgres_group postgres_initdb postgres_language \
        postgres_privileges postgres_schema postgres_tablespace postgres_user process proxy pyenv \
        quota rabbitmq_cluster rabbitmq_plugin rabbitmq_policy rabbitmq_upstream rabbitmq_user \
        rabbitmq_vhost raid salt salt_proxy saltutil schedule selinux \
        ssh_pki stateconf status syslog_ng tls uptime virtualenv x509",
};

impl SaltNames {
    /// Whether Salt has this module, on some machine.
    pub fn has_module(&self, module: &str) -> bool {
        self.rest_of(module).is_some() || has_word(self.other_modules, module)
    }

    /// Whether every Salt has this `module.function`, which plimsoll lacks.
    pub fn has_everywhere(&self, name: &str) -> bool {
        let (module, function) = name.split_once('.').unwrap_or((name, ""));
        self.rest_of(module)
            .is_some_and(|rest| has_word(rest, function))
    }

    /// Whether it is of a module that plimsoll has no part of. Salt loads many of those only where
    /// their programs are installed.
    pub fn may_have(&self, name: &str) -> bool {
        has_word(self.other_modules, name.split('.').next().unwrap_or(name))
    }

    fn rest_of(&self, module: &str) -> Option<&'static str> {
        let (_, rest) = self.partial.iter().find(|(known, _)| *known == module)?;
        Some(rest)
    }

    /// "; did you mean `x`?" if the name is not Salt's, and is a slip away from one of `supported`.
    pub fn hint(&self, name: &str, supported: &[&str]) -> String {
        if self.has_everywhere(name) || self.may_have(name) {
            return String::new();
        }

        // Salt's extensions have many more modules, so only a very near one is suggested.
        let (module, function) = name.split_once('.').unwrap_or((name, ""));
        let mut modules = supported.iter().filter_map(|name| name.split('.').next());
        let Some(meant) = spelling::closest(module, 1, &mut modules, str::to_owned) else {
            return String::new();
        };

        let prefix = format!("{meant}.");
        let siblings = supported.iter().filter(|name| name.starts_with(&prefix));
        did_you_mean(&format!("{prefix}{function}"), siblings.copied())
    }
}
