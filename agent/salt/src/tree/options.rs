//! The minion's options, as `opts` and `config.get` show them, and which of them plimsoll follows.
//!
//! The defaults are what `salt-call --local` has, from `DEFAULT_MINION_OPTS` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/config/__init__.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::minion_config::MinionConfig;
use super::{TreeInput, TreeNotes};
use crate::python::{Dict, Value, has_word, string_list, yaml};

const USUAL_PILLAR_TOP: &str = "/srv/pillar/top.sls";

/// Each default as YAML, and the options that have it.
const DEFAULTS: &[(&str, &str)] = &[
    (
        "true",
        "auto_accept autoload_dynamic_modules caller clean_dynamic_modules cmd_safe \
         enable_fqdns_grains enable_gpu_grains fileserver_followsymlinks local mine_enabled \
         minion_id_caching multiprocessing state_auto_order state_verbose verify_env",
    ),
    (
        "false",
        "cache_jobs failhard fileserver_ignoresymlinks fips_mode grains_cache grains_deep_merge \
         jinja_lstrip_blocks jinja_trim_blocks lock_saltenv minion_id_lowercase \
         minion_id_remove_domain open_mode pillar_cache pillar_includes_override_sls \
         pillar_merge_lists pillar_opts pillarenv_from_saltenv skip_grains state_aggregate \
         state_events state_queue use_master_when_local",
    ),
    (
        "[]",
        "decrypt_pillar disable_modules disabled_requisites engines env_order file_ignore_glob \
         file_ignore_regex gitfs_remotes grains_blacklist grains_dirs module_dirs render_dirs \
         sls_list states_dirs whitelist_modules",
    ),
    (
        "{}",
        "beacons features id_function jinja_env jinja_sls_env nodegroups providers resources \
         schedule",
    ),
    (
        "''",
        "backup_mode master_finger proxy_host proxy_password proxy_username source_address \
         startup_states sudo_user top_file",
    ),
    ("null", "global_state_conditions ipv6 password ssl username"),
    ("0", "proxy_port"),
    ("60", "mine_interval"),
    ("4506", "master_port"),
    ("/", "root_dir"),
    ("/etc/salt", "config_dir"),
    ("/etc/salt/minion", "conf_file"),
    ("/etc/salt/pki/minion", "pki_dir"),
    ("/var/cache/salt/minion", "cachedir"),
    ("/var/cache/salt/minion/extmods", "extension_modules"),
    ("/var/log/salt/minion", "log_file"),
    ("/var/run/salt/minion", "sock_dir"),
    ("/var/run/salt-minion.pid", "pidfile"),
    ("[roots]", "fileserver_backend"),
    ("0.0.0.0", "interface"),
    ("base", "default_top"),
    ("full", "state_output"),
    ("jinja|yaml", "renderer"),
    ("localfs", "cache"),
    ("merge", "top_file_merging_strategy"),
    ("minion", "__role"),
    ("minion.d/*.conf", "default_include"),
    ("root", "user"),
    ("salt", "master"),
    ("sha256", "hash_type"),
    ("smart", "pillar_source_merging_strategy"),
    ("str", "master_type"),
    ("warning", "log_level"),
    ("zeromq", "transport"),
];

/// Salt's other options, which have no value here. Most are about a master or about Salt's own
/// process.
const WITHOUT_VALUE: &str = "\
    acceptance_wait_time acceptance_wait_time_max always_verify_signature \
    append_minionid_config_dirs auth_retries auth_safemode auth_timeout auth_tries \
    autosign_timeout beacons_before_connect cache_sreqs cluster_mode cython_enable \
    decrypt_pillar_default decrypt_pillar_delimiter decrypt_pillar_renderers \
    disable_aes_with_tls disable_returners discovery enable_legacy_startup_events \
    enable_zip_modules encryption_algorithm event_match_type ext_job_cache extmod_blacklist \
    extmod_whitelist file_buffer_size file_recv file_recv_max_size git_pillar_ gitfs_ gpg_cache \
    gpg_cache_ gpg_decrypt_must_succeed grains_cache_expiration grains_refresh_every \
    hgfs_update_interval http_connect_timeout http_max_body http_request_timeout ipc_mode \
    ipc_write_buffer keys.cache_driver keysize log_datefmt log_datefmt_ log_fmt_ \
    log_granular_levels log_level_logfile log_rotate_ loop_interval master_alive_interval \
    master_failback master_failback_interval master_shuffle master_sign_key_name \
    master_tops_first master_tries master_uri_format max_event_size metrics mine_return_job \
    minion_jid_queue_hwm minion_restart_command minion_sign_messages minionfs_update_interval \
    modules_max_memory multifunc_ordered on_demand_ext_pillar optimization_order outputter_dirs \
    permissive_pki_access pillar pillar.cache_driver pillar_cache_backend pillar_cache_ttl \
    pillar_mask_output ping_interval process_count_max pub_ret publisher_acl \
    publisher_acl_blacklist random_master random_reauth_delay random_startup_delay range_server \
    reactor_ recon_ rejected_retry renderer_blacklist renderer_whitelist request_channel_timeout \
    request_channel_tries resolve_dns_fallback resource_pillar_key restart_on_error retry_dns \
    retry_dns_count return_retry_ returner_dirs roots_update_interval s3fs_update_interval \
    salt_cp_chunk_size saltpip_ scheduler_before_connect sign_pub_messages signing_algorithm \
    snapper_states snapper_states_config sock_pool_size source_interface_name \
    source_publish_port source_ret_port ssh_merge_pillar start_event_grains state_max_parallel \
    state_output_diff state_output_profile state_top state_top_saltenv svnfs_update_interval \
    syndic_finger syndic_retries tcp_authentication_retries tcp_keepalive tcp_keepalive_ \
    tcp_pub_port tcp_pull_port tcp_reconnect_backoff thorium_ thoriumenv tracing unique_jid \
    update_restart_services update_url use_os_truststore utils_dirs verify_master_pubkey_sign \
    whitelist_state_modules winrepo_ zmq_filtering zmq_monitor";

/// Each of these changes what Salt does with a tree, and is not followed here.
const NOT_FOLLOWED: &str = "allow_undefined backup_mode cmd_blacklist_glob cmd_whitelist_glob \
    decrypt_pillar disable_grains disable_modules disabled_requisites environment ext_pillar \
    file_ignore_glob file_ignore_regex fileserver_backend fileserver_followsymlinks \
    fileserver_ignoresymlinks gitfs_remotes global_state_conditions grains_blacklist \
    grains_deep_merge grains_dirs id_function jinja_env jinja_lstrip_blocks jinja_sls_env \
    jinja_trim_blocks master_tops module_dirs pillar pillar_opts pillarenv providers proxy_host \
    render_dirs renderer root_dir saltenv skip_grains state_auto_order state_top states_dirs test \
    use_master_when_local whitelist_modules";

/// The options of one run. `grains` are among them, as in Salt.
pub fn build(
    input: &TreeInput,
    id: &str,
    grains: &Dict,
    config: &Rc<MinionConfig>,
    notes: &Rc<TreeNotes>,
) -> Dict {
    let options = Dict::from_iter([("id", id), ("file_client", "local"), ("__cli", "salt-call")]);
    options.set("saltenv", Value::None);
    options.set("pillarenv", Value::None);
    options.set("test", input.dry_run);
    for (option, roots) in roots_in_use(input) {
        let base: Value = roots.iter().map(|top| top.display().to_string()).collect();
        options.set(option, Dict::from_iter([("base", base)]));
    }

    let rest = OtherOptions {
        grains: grains.clone(),
        config: config.clone(),
        notes: notes.clone(),
    };
    options.on_demand(move |options, key| match key {
        Some(key) => rest.supply(options, key),
        None => rest.supply_all(options),
    })
}

fn roots_in_use(input: &TreeInput) -> [(&'static str, &[PathBuf]); 2] {
    [
        ("file_roots", &input.file_roots),
        ("pillar_roots", &input.pillar_roots),
    ]
}

fn default_of(option: &str) -> Option<Value> {
    let (value, _) = DEFAULTS.iter().find(|(_, names)| has_word(names, option))?;
    yaml::load(value).ok()
}

/// The options that are looked for only when a tree asks.
struct OtherOptions {
    grains: Dict,
    config: Rc<MinionConfig>,
    notes: Rc<TreeNotes>,
}

impl OtherOptions {
    fn supply(&self, options: &Dict, key: &str) {
        let value = match key {
            "grains" => Some(self.grains.clone().into()),
            _ => self.config.options.get(key).or_else(|| default_of(key)),
        };

        match value {
            Some(value) if self.notes.allows_newer_rule() => options.set(key, value),
            None if is_without_value(key) => self.notes.warn(format!(
                "Salt has the option `{key}`, and plimsoll does not; set it in /etc/salt/minion.d"
            )),
            _ => {}
        }
    }

    fn supply_all(&self, options: &Dict) {
        self.notes
            .warn("this reads all the options, and Salt has more than plimsoll".into());

        let defaults = DEFAULTS.iter().flat_map(|(_, names)| names.split(' '));
        for key in defaults.chain(self.config.origins.keys().map(String::as_str)) {
            if options.get(key).is_none() {
                self.supply(options, key);
            }
        }
    }
}

/// A name that ends in `_` stands for a whole family.
fn is_without_value(option: &str) -> bool {
    WITHOUT_VALUE
        .split(' ')
        .any(|name| name == option || (name.ends_with('_') && option.starts_with(name)))
}

/// Whether it sets the ID, grains, how the pillar is merged, or an option of the site's own.
pub fn shapes_templates(config: &MinionConfig) -> bool {
    config.origins.keys().any(|option| {
        let is_salts = default_of(option).is_some()
            || is_without_value(option)
            || has_word("file_client file_roots pillar_roots", option);
        let is_followed = option.starts_with("minion_id_") || option.starts_with("pillar_");
        !is_salts || (is_followed && option != "pillar_roots")
    })
}

/// Warns of each setting that Salt would act on and plimsoll does not.
pub fn warn_of_unfollowed(config: &MinionConfig, input: &TreeInput, notes: &TreeNotes) {
    for (option, origin) in &config.origins {
        let value = config.options.get(option).unwrap_or_default();
        if has_word(NOT_FOLLOWED, option) && !is_as_plimsoll_works(option, &value) {
            let message = format!("Salt acts on the option `{option}`, and plimsoll does not");
            notes.report(&origin.error(message));
        }
    }

    let has_usual_pillar = || matches!(input.inside.exists(Path::new(USUAL_PILLAR_TOP)), Ok(true));
    let names_pillar = !input.pillar_roots.is_empty() || config.is_on("pillar_roots");
    if !names_pillar && has_usual_pillar() {
        let message = "Salt reads this pillar unasked; to use it here, give --pillar-root";
        notes.report(&format!("{USUAL_PILLAR_TOP}:1: {message}").into());
    }

    for (option, in_use) in roots_in_use(input) {
        let Some(origin) = config.origins.get(option) else {
            continue;
        };

        // Salt reads the top file of every environment, and not only that of `base`.
        let mut unused = Vec::new();
        if let Some(Value::Dict(environments)) = config.get(option) {
            for (_, roots) in environments.entries() {
                unused.extend(string_list(&roots));
            }
        }
        unused.retain(|root| !in_use.contains(&root.into()));
        if !unused.is_empty() {
            notes.report(&origin.error(format!(
                "`{option}` names {}, which is not in use; plimsoll takes its roots from its \
                 flags, its `[salt]` section or a bundle",
                unused.join(" and ")
            )));
        }
    }
}

fn is_as_plimsoll_works(option: &str, value: &Value) -> bool {
    let is_one_of = |texts: &str| value.as_str().is_some_and(|text| has_word(texts, text));
    match option {
        "saltenv" | "pillarenv" | "environment" if is_one_of("base") => true,
        "state_top" => is_one_of("top.sls salt://top.sls"),
        "renderer" => is_one_of("jinja|yaml yaml_jinja"),
        _ => match default_of(option) {
            Some(default) if default.is_true() => *value == default,
            _ => !value.is_true(),
        },
    }
}
