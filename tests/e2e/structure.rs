//! Reads the product's `crate::` and `super::` paths, to keep its modules in layers: no ring among
//! a crate's top-level modules, and no command that is built on another. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const CRATES: [&str; 5] = ["src", "core/src", "host/src", "remote/src", "salt/src"];
const TEST_MODULES: [&str; 4] = ["tests", "fuzzing", "scenarios", "simulation"];

/// The segments of a path, from the crate's root.
type ItemPath = Vec<String>;
/// The paths that each module names.
type Imports = BTreeMap<ItemPath, Vec<ItemPath>>;

fn read_crate(sources: &str) -> Imports {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(sources);
    let mut imports = Imports::new();
    read_directory(&root, &[], &mut imports);

    assert!(imports.len() > 1, "no modules in {sources}");
    imports
}

fn read_directory(directory: &Path, parent: &[String], imports: &mut Imports) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if TEST_MODULES.contains(&name) {
            continue;
        }

        let mut module = parent.to_vec();
        if !["mod", "lib", "main"].contains(&name) {
            module.push(name.to_owned());
        }

        if path.is_dir() {
            read_directory(&path, &module, imports);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let paths = paths_in(&fs::read_to_string(&path).unwrap(), &module);
            imports.insert(module, paths);
        }
    }
}

/// The text without its comments, and without the test module at its end.
fn product_code(source: &str) -> String {
    let mut code = String::new();
    let mut previous = "";
    for line in source.lines() {
        if previous == "#[cfg(test)]" && line.contains("mod ") && line.ends_with('{') {
            break;
        }
        if !line.trim_start().starts_with("//") {
            code.push_str(line);
            code.push('\n');
        }
        previous = line;
    }
    code
}

fn paths_in(source: &str, module: &[String]) -> Vec<ItemPath> {
    let code = product_code(source);
    let mut rest = code.as_str();
    let mut paths = Vec::new();

    loop {
        let starts = ["crate::", "super::", "self::"].map(|start| rest.find(start));
        let Some(start) = starts.into_iter().flatten().min() else {
            return paths;
        };
        rest = read_use_tree(&rest[start..], module.to_vec(), &mut paths);
    }
}

/// Adds each path of `a::{b, c::d}`, and gives the text after it.
fn read_use_tree<'a>(text: &'a str, mut path: ItemPath, paths: &mut Vec<ItemPath>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = read_use_tree(rest, path.clone(), paths);
            let (separator, after) = rest[rest.find([',', '}']).unwrap()..].split_at(1);
            if separator == "}" {
                return after;
            }
            rest = after;
        }
    }

    let rest = text.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    match &text[..text.len() - rest.len()] {
        "crate" => path.clear(),
        "super" => path.truncate(path.len().saturating_sub(1)),
        "self" | "" => {}
        segment => path.push(segment.to_owned()),
    }

    if let Some(rest) = rest.strip_prefix("::") {
        return read_use_tree(rest, path, paths);
    }
    paths.push(path);
    rest
}

/// The top-level module that a path leads into, even by way of a re-export at the crate's root.
fn top_level_module<'a>(path: &'a [String], imports: &'a Imports) -> Option<&'a String> {
    let first = path.first()?;
    if imports.contains_key(&path[..1]) {
        return Some(first);
    }

    let mut at_root = imports.get(&ItemPath::new())?.iter();
    at_root.find(|it| it.last() == Some(first))?.first()
}

/// The imports between top-level modules that are part of a ring.
fn ring_edges(imports: &Imports) -> BTreeSet<(&String, &String)> {
    let mut edges = BTreeSet::new();
    for (module, paths) in imports {
        for path in paths {
            if let Some(from) = module.first()
                && let Some(to) = top_level_module(path, imports)
                && from != to
            {
                edges.insert((from, to));
            }
        }
    }

    // A module that imports nothing, or that nothing imports, is in no ring.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|edge| edge.0 == *to) && before.iter().any(|edge| edge.1 == *from)
        });
        if edges == before {
            return edges;
        }
    }
}

#[test]
fn no_crate_has_a_ring_among_its_top_level_modules() {
    for sources in CRATES {
        let imports = read_crate(sources);
        let ring = ring_edges(&imports);
        assert!(ring.is_empty(), "a ring in agent/{sources}: {ring:?}");
    }
}

#[test]
fn no_command_imports_another() {
    let imports = read_crate("src");
    for (module, paths) in &imports {
        if module.len() < 2 || module[0] != "commands" {
            continue;
        }

        for path in paths.iter().filter_map(|path| path.get(..2)) {
            let is_command = path[0] == "commands" && imports.contains_key(path);
            assert!(
                !is_command || path[1] == module[1],
                "{module:?} imports {path:?}"
            );
        }
    }
}

#[test]
fn a_ring_is_found_however_its_imports_are_written() {
    let files = [
        ("", "pub use self::a::{Other, Thing};"),
        ("a", "use crate::{\n    b::{One, Two},\n    leaf,\n};"),
        ("b", "// crate::a"),
        ("b/inner", "fn f() { super::super::c::g() }"),
        ("c", "use crate::Thing;"),
        ("leaf", "#[cfg(test)]\nmod tests {\n    use crate::a;\n}"),
    ];
    let mut imports = Imports::new();
    for (name, source) in files {
        let module: ItemPath = name.split_terminator('/').map(str::to_owned).collect();
        imports.insert(module.clone(), paths_in(source, &module));
    }

    let ring = format!("{:?}", ring_edges(&imports));
    assert_eq!(ring, r#"{("a", "b"), ("b", "c"), ("c", "a")}"#);
}
