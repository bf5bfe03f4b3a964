//! Functions whose answer depends only on the tree, the grains and the pillar.

use std::path::PathBuf;

use plimsoll_core::digest::Algorithm;

use super::{
    RenderSession, files, fileserver, matchers, merging, minion_data, network, package_version,
    random, slsutil,
};
use crate::error::Result;
use crate::jinja;
use crate::python::{CallArgs, Value, os_path};

/// Parted by spaces. Of two that are as close to a misspelt name, the order picks the hint.
pub const NAMES: &str = "pillar.get pillar.fetch pillar.item pillar.items pillar.data pillar.raw pillar.keys pillar.ls \
    pillar.filter_by grains.get grains.fetch grains.item grains.items grains.ls grains.has_value grains.equals \
    grains.filter_by config.get config.option defaults.merge defaults.update defaults.deepcopy slsutil.merge \
    slsutil.merge_all slsutil.update slsutil.serialize slsutil.deserialize slsutil.renderer slsutil.boolstr \
    slsutil.file_exists slsutil.dir_exists slsutil.path_exists cp.list_master cp.list_master_dirs cp.get_file_str \
    hashutil.base64_b64encode hashutil.base64_b64decode hashutil.base64_encodestring hashutil.base64_decodestring \
    hashutil.digest hashutil.md5_digest hashutil.sha256_digest hashutil.sha512_digest file.dirname file.basename \
    file.join file.normpath pkg.version_cmp match.glob match.pcre match.list match.grain match.grain_pcre match.pillar \
    match.pillar_pcre match.ipcidr match.compound network.ip_addrs network.ipaddrs network.ip_addrs6 network.ipaddrs6 \
    network.interface_ip network.hw_addr network.get_hostname network.get_fqdn network.in_subnet network.ip_in_subnet \
    defaults.get slsutil.banner match.filter_by log.debug log.info log.warning log.error log.critical test.ping test.true test.false test.echo \
    random.seed random.rand_int random.sample random.shuffle";

/// Calls one of [`NAMES`].
pub fn call(session: &mut RenderSession<'_>, name: &str, args: &CallArgs) -> Result<Value> {
    let (module, function) = name.split_once('.').unwrap_or_default();
    let tree = session.tree;

    Ok(match (module, function) {
        ("pillar", "get" | "fetch") => minion_data::pillar_get(tree, args)?,
        ("pillar", _) => minion_data::call(tree.read_pillar(), "pillar", function, args)?,
        ("grains", _) => minion_data::call(tree.grains(), "grain", function, args)?,
        ("config", _) => minion_data::config(tree, function == "get", args)?,
        ("defaults", "get") => fileserver::defaults_get(tree, args)?,
        ("defaults", _) | ("slsutil", "merge" | "merge_all" | "update") => {
            merging::call(name, args)?
        }
        ("slsutil", "banner") => slsutil::banner(args)?.into(),
        ("slsutil", "serialize" | "deserialize") => slsutil::serialize(function, args)?,
        ("slsutil", "boolstr") => slsutil::boolstr(args)?,
        ("slsutil", "renderer") => slsutil::renderer(session, args)?,
        ("slsutil" | "cp", _) => fileserver::call(tree, function, args)?,
        ("hashutil", _) => hashutil(function, &first_argument(args), args)?,
        ("file", "dirname") => os_path::dirname(first_argument(args).str()?).into(),
        ("file", "basename") => os_path::basename(first_argument(args).str()?).into(),
        ("file", "normpath") => os_path::normalize(first_argument(args).str()?).into(),
        ("file", _) => join_paths(&args.positional)?.into(),
        ("pkg", _) => version_cmp(args)?,
        ("match", _) => matchers::call(tree, function, args)?,
        ("network", _) => network::call(tree.grains(), function, args)?,
        ("random", _) => random::call(session, name, args)?,
        ("test", "echo") => first_argument(args),
        // The rest of `test`, and `log`, which writes nothing.
        _ => (function != "false").into(),
    })
}

/// Whether it was given by place or by name.
fn first_argument(args: &CallArgs) -> Value {
    if let Some(first) = args.positional.first() {
        return first.clone();
    }

    match args.named.entries().first() {
        Some((_, first)) => first.clone(),
        None => Value::default(),
    }
}

fn join_paths(parts: &[Value]) -> Result<String> {
    let mut path = PathBuf::new();
    for part in parts {
        path.push(part.str()?);
    }
    Ok(path.display().to_string())
}

fn version_cmp(args: &CallArgs) -> Result<Value> {
    let [ours, theirs, ignore_epoch] = args.bind(["pkg1", "pkg2", "ignore_epoch"])?;
    let ours = ours.text()?;
    let theirs = theirs.text()?;

    let compared_part = if ignore_epoch.is_true() {
        package_version::without_epoch
    } else {
        str::trim
    };
    let order = package_version::compare(compared_part(&ours), compared_part(&theirs));
    Ok(Value::Int(order as i64))
}

/// <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/hashutil.py>
fn hashutil(function: &str, text: &Value, args: &CallArgs) -> Result<Value> {
    let filter = match function {
        "base64_encodestring" => return Ok(files::mime_base64(text.str()?.as_bytes()).into()),
        "digest" => {
            let [_, checksum] = args.bind(["instr", "checksum"])?;
            let algorithm = Algorithm::named(checksum.or("md5").str()?)?;
            return Ok(algorithm.hex(text.str()?.as_bytes()).into());
        }
        "base64_b64encode" => "base64_encode",
        "base64_b64decode" | "base64_decodestring" => "base64_decode",
        _ => function.trim_end_matches("_digest"),
    };
    jinja::salt_filter(filter, text, &CallArgs::default())
}
