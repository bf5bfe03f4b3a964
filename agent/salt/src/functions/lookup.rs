//! Functions whose answer depends only on the tree, the grains and the pillar.

use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::FileKind;

use super::renderers::render_text;
use super::{RenderSession, Serializer, matches_target, package_version};
use crate::error::{Error, Result, bail};
use crate::jinja;
use crate::python::textwrap::wrap;
use crate::python::{CallArgs, Dict, Value, checked_width, methods, nested, os_path};
use crate::tree::{RootKind, salt_url_path};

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
    defaults.get slsutil.banner match.filter_by log.debug log.info log.warning log.error log.critical test.ping test.true test.false test.echo";

pub fn call(session: &mut RenderSession<'_>, name: &str, args: &CallArgs) -> Result<Value> {
    let (module, function) = name.split_once('.').unwrap_or_default();
    let tree = session.tree;
    let first = || {
        args.positional
            .first()
            .cloned()
            .or_else(|| Some(args.named.entries().first()?.1.clone()))
            .unwrap_or_default()
    };
    Ok(match (module, function) {
        ("pillar", _) => read_data(tree.read_pillar(), "pillar", function, args)?,
        ("grains", _) => read_data(tree.grains(), "grain", function, args)?,
        ("config", _) => configured(session, function == "get", args)?,
        ("defaults", "get") => {
            let [path, default] = args.bind(["key", "default"])?;
            let (folder, key) = path.str()?.split_once(':').unwrap_or((path.str()?, ""));
            let mut all = Value::None;
            for format in ["json", "yaml"] {
                if let Some(place) = tree.locate(
                    RootKind::States,
                    &format!("{folder}/defaults.{format}"),
                    &FileKind::File,
                )? {
                    all = Serializer::named(format)?.read(&tree.read(&place)?)?;
                }
            }
            if key.is_empty() {
                all
            } else {
                nested::traverse(&all, &key.into(), ":").unwrap_or_else(|| default.or(""))
            }
        }
        ("slsutil", "banner") => banner(args)?.into(),
        ("match", "filter_by") => {
            let [table, matcher, default] = args.bind(["lookup", "tgt_type", "default"])?;
            for (target, value) in table.dict()?.entries() {
                if matches_target(tree, matcher.clone().or("compound").str()?, &target)? {
                    return Ok(value);
                }
            }
            table.dict()?.lookup(&default.or("default")).into()
        }
        ("defaults", _) | ("slsutil", "merge" | "merge_all" | "update") => {
            super::merging::call(name, args)?
        }
        ("slsutil" | "cp", _) => use_tree(session, function, args)?,
        ("hashutil", _) => hash(function, &first(), args)?,
        ("file", "dirname") => os_path::dirname(first().str()?).into(),
        ("file", "basename") => os_path::basename(first().str()?).into(),
        ("file", "normpath") => os_path::normalize(first().str()?).into(),
        ("file", _) => args
            .positional
            .iter()
            .map(Value::str)
            .collect::<Result<std::path::PathBuf>>()?
            .display()
            .to_string()
            .into(),
        ("pkg", _) => {
            let [ours, theirs, ignore_epoch] = args.bind(["pkg1", "pkg2", "ignore_epoch"])?;
            let [ours, theirs] = [ours.text()?, theirs.text()?];
            let cut = if ignore_epoch.is_true() {
                package_version::without_epoch
            } else {
                str::trim
            };
            Value::Int(package_version::compare(cut(&ours), cut(&theirs)) as i64)
        }
        ("match", _) => matches_target(tree, function, &args.bind(["tgt"])?[0])?.into(),
        ("network", _) => super::network::call(tree.grains(), function, args)?,
        ("test", "echo") => first(),
        _ => (function != "false").into(),
    })
}

fn read_data(all: &Dict, noun: &'static str, function: &str, args: &CallArgs) -> Result<Value> {
    let find = |key: &Value, delimiter: Value| {
        Ok::<_, Error>(nested::traverse(
            &all.clone().into(),
            key.defined()?,
            delimiter.or(":").str()?,
        ))
    };
    Ok(match function {
        "get" | "fetch" if noun == "grain" => {
            let [key, default, delimiter, _] =
                args.bind(["key", "default", "delimiter", "ordered"])?;
            find(&key, delimiter)?.unwrap_or_else(|| default.or(""))
        }
        "get" | "fetch" => {
            let [key, default, merge, join_lists, delimiter, ..] = args.bind([
                "key",
                "default",
                "merge",
                "merge_nested_lists",
                "delimiter",
                "pillarenv",
                "saltenv",
                "unmask",
            ])?;
            match (find(&key, delimiter)?, default.or("")) {
                (Some(Value::Dict(found)), Value::Dict(default)) if merge.is_true() => {
                    let merged = default.deep_copy();
                    nested::merge(&merged, &found, join_lists.is_true()).map(|()| merged.into())?
                }
                (Some(found @ Value::List(_)), default @ Value::List(_)) if merge.is_true() => {
                    nested::union(&default, &found)?
                }
                (None, default) if merge.is_true() => default.deep_copy(),
                (found, default) => found.unwrap_or(default),
            }
        }
        "filter_by" => {
            let [table, key, overrides, default, base] =
                args.bind(["lookup_dict", noun, "merge", "default", "base"])?;
            nested::filter_by(
                table.dict()?,
                find(&key.or("os_family"), ":".into())?,
                &overrides,
                &default.or("default"),
                &base,
            )?
        }
        "has_value" => find(&args.bind(["key", "value"])?[0], ":".into())?
            .is_some()
            .into(),
        "equals" => {
            let [key, wanted] = args.bind(["key", "value"])?;
            (find(&key, ":".into())?.unwrap_or("".into()).to_string() == wanted.to_string()).into()
        }
        "keys" => find(&args.bind(["key"])?[0], ":".into())?
            .ok_or("there is no such key")?
            .dict()?
            .keys()
            .into(),
        "ls" => all.keys().into(),
        "raw" if !args.positional.is_empty() => all
            .lookup(&args.positional[0])
            .unwrap_or_else(|| Dict::default().into()),
        _ if args.positional.is_empty() => all.clone().into(),
        _ => {
            let default = args.named.get("default").unwrap_or("".into());
            let entry = |key: &Value| {
                Ok((
                    key.clone(),
                    find(key, ":".into())?.unwrap_or_else(|| default.clone()),
                ))
            };
            args.positional
                .iter()
                .map(entry)
                .collect::<Result<Dict>>()?
                .into()
        }
    })
}

/// The first of the options, the grains and the pillar to have the key, or all three merged.
fn configured(session: &RenderSession<'_>, follows_path: bool, args: &CallArgs) -> Result<Value> {
    let [
        key,
        default,
        delimiter,
        merge,
        no_options,
        no_pillar,
        _,
        no_grains,
    ] = args.bind([
        "key",
        "default",
        "delimiter",
        "merge",
        "omit_opts",
        "omit_pillar",
        "omit_master",
        "omit_grains",
    ])?;
    let (tree, delimiter) = (session.tree, delimiter.or(":").text()?);
    let layers = [
        (tree.options(), no_options),
        (tree.grains().clone(), no_grains),
        (tree.read_pillar().clone(), no_pillar),
    ];
    let layers = layers
        .into_iter()
        .filter(|(_, omitted)| merge.is_true() || !omitted.is_true());
    let mut found = layers.filter_map(|(layer, _)| {
        if follows_path {
            nested::traverse(&layer.into(), &key, &delimiter)
        } else {
            layer.lookup(&key)
        }
    });
    let Some(top) = found.next() else {
        return key.defined().map(|_| default.or(""));
    };
    found
        .filter(|_| merge.is_true())
        .try_fold(top, |above, below| match (&above, below.deep_copy()) {
            (Value::Dict(above), Value::Dict(below)) => {
                nested::merge(&below, above, false).map(|()| below.into())
            }
            _ => Ok(above),
        })
}

fn use_tree(session: &mut RenderSession<'_>, function: &str, args: &CallArgs) -> Result<Value> {
    let tree = session.tree;
    let read = |address: &Value| {
        let place = tree.locate(
            RootKind::States,
            salt_url_path(address.str()?)?.ok_or("only salt:// paths are supported")?,
            &FileKind::File,
        )?;
        place.map(|place| tree.read(&place)).transpose()
    };
    Ok(match function {
        "serialize" | "deserialize" => {
            let [format, subject] =
                CallArgs::of(args.positional.clone()).bind(["serializer", "obj"])?;
            let format = Serializer::named(format.str()?)?;
            if function == "serialize" {
                format.write(&subject, &args.named)?.into()
            } else {
                format.read(subject.str()?)?
            }
        }
        "boolstr" => {
            let [value, yes, no] = args.bind(["value", "true", "false"])?;
            if value.is_true() {
                yes.or("true")
            } else {
                no.or("false")
            }
        }
        "renderer" => {
            let variables = args.named.copy();
            let [path, text, pipeline] =
                ["path", "string", "default_renderer"].map(|key| variables.remove(&key.into()));
            let text = match args.positional.first().or(path.as_ref()) {
                Some(path) => read(path)?.ok_or_else(|| format!("there is no file `{path}`"))?,
                None => text.ok_or("give a path or a string")?.text()?,
            };
            render_text(
                session,
                &text,
                &pipeline.map_or("jinja|yaml".into(), |named| named.to_string()),
                variables,
            )?
        }
        "get_file_str" => {
            read(&args.bind(["path", "saltenv"])?[0])?.map_or(Value::Bool(false), Value::from)
        }
        "list_master" | "list_master_dirs" => {
            let prefix = args.bind(["saltenv", "prefix"])?[1].clone().or("").text()?;
            let wanted = |(path, is_folder): &(String, bool)| {
                path.starts_with(prefix.trim_matches('/'))
                    && *is_folder == function.ends_with("dirs")
            };
            tree.walk(RootKind::States, "")?
                .into_iter()
                .filter(wanted)
                .map(|(path, _)| path)
                .collect()
        }
        _ => {
            let [path, _] = args.bind(["path", "saltenv"])?;
            let is = |kind| {
                tree.locate(RootKind::States, path.str()?, &kind)
                    .map(|place| place.is_some())
            };
            ((function != "dir_exists" && is(FileKind::File)?)
                || (function != "file_exists" && is(FileKind::Directory)?))
            .into()
        }
    })
}

fn banner(args: &CallArgs) -> Result<String> {
    let [columns, mark, border, start, end, title, text, newline] = args.bind([
        "width",
        "commentchar",
        "borderchar",
        "blockstart",
        "blockend",
        "title",
        "text",
        "newline",
    ])?;
    let (columns, mark) = (
        checked_width(columns.or(72_i64).int()?)?.min(1000),
        mark.or("#").text()?,
    );
    let (left, right) = (mark.trim_end(), mark.trim());
    let Some(room) = columns
        .checked_sub(left.len() + right.len() + 2)
        .filter(|room| *room > 0)
    else {
        bail!("the banner is too narrow");
    };
    let border: String = border.or("#").str()?.chars().take(1).collect();
    let border = format!("{mark}{}{right}", border.repeat(room + 2));
    let spacer = format!(
        "{mark}{}{mark}",
        " ".repeat(columns.saturating_sub(2 * mark.len()))
    );
    let paragraph = |given: &Value, usual: &str, alignment: &str| {
        let text = given
            .given()
            .map_or(Ok(usual.to_owned()), Value::text)?
            .replace('\n', " ");
        let line = |line: String| {
            Ok(format!(
                "{left} {} {right}\n",
                methods::call(&line.into(), alignment, &CallArgs::of(vec![room.into()]))?
            ))
        };
        wrap(&text[..text.floor_char_boundary(100_000)], room, true, true)
            .into_iter()
            .map(line)
            .collect::<Result<String>>()
    };
    // Salt's own words, so that a file that it wrote is not written again.
    let title = paragraph(
        &title,
        "THIS FILE IS MANAGED BY SALT - DO NOT EDIT",
        "center",
    )?;
    let usual = "The contents of this file are managed by Salt. Any changes to this file may be overwritten automatically and without warning.";
    let body = format!(
        "{border}\n{spacer}\n{title}{spacer}\n{}{border}",
        paragraph(&text, usual, "ljust")?
    );
    let parts = [
        start.given().map(Value::to_string),
        Some(body),
        end.given().map(Value::to_string),
        newline.is_true().then(String::new),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

fn hash(function: &str, text: &Value, args: &CallArgs) -> Result<Value> {
    let filter = |name| jinja::salt_filter(name, text, &CallArgs::default());
    match function {
        "base64_b64encode" => filter("base64_encode"),
        "base64_encodestring" => Ok(super::system::mime_base64(text.str()?.as_bytes()).into()),
        "base64_b64decode" | "base64_decodestring" => filter("base64_decode"),
        "digest" => Ok(Algorithm::named(
            args.bind(["instr", "checksum"])?[1]
                .clone()
                .or("md5")
                .str()?,
        )?
        .hex(text.str()?.as_bytes())
        .into()),
        _ => filter(function.trim_end_matches("_digest")),
    }
}
