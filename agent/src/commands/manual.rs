//! What the packages hold beside the binary, written from the same types that parse the command line
//! and the configuration.

use std::path::Path;
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;
use plimsoll_core::{Failure, Reason};
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde_json::Value;
use toml_edit::ser::ValueSerializer;

use crate::Arguments;
use crate::config::Config;
use crate::exit::{CommandError, Exit};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/plimsoll"),
    (Shell::Fish, "fish/vendor_completions.d/plimsoll.fish"),
    (Shell::Zsh, "zsh/site-functions/_plimsoll"),
];
const EXAMPLE_HEAD: &str = "#:schema /usr/share/plimsoll/plimsoll.schema.json\n\
    ## Every key of /etc/plimsoll/plimsoll.toml. All are optional, and the values are only examples.\n";

pub fn write(share: &Path) -> Result<Exit, CommandError> {
    let failed = |error| {
        CommandError::failed(Failure::cannot(
            Reason::WriteFailed,
            "write the manual in",
            share.display(),
            error,
        ))
    };
    write_all(share).map(|()| Exit::Holds).map_err(failed)
}

fn write_all(share: &Path) -> io::Result<()> {
    let put = |name: &str, contents: &[u8]| {
        let path = share.join(name);
        fs::create_dir_all(path.parent().unwrap_or(share)).and_then(|()| fs::write(&path, contents))
    };
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut shipped_command(), "plimsoll", &mut script);
        put(name, &script)?;
    }
    let schema = schema();
    put(
        "plimsoll/plimsoll.schema.json",
        format!("{schema:#}\n").as_bytes(),
    )?;
    put(
        "plimsoll/plimsoll.example.toml",
        example(&schema).as_bytes(),
    )?;
    fs::create_dir_all(share.join("man/man1"))?;
    clap_mangen::generate_to(shipped_command(), share.join("man/man1"))
}

/// Completions would offer a hidden command too.
fn shipped_command() -> clap::Command {
    let all = Arguments::command();
    let shown = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    let top = clap::Command::new("plimsoll")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"));
    top.args(all.get_arguments())
        .subcommands(shown)
        .subcommand_required(true)
}

fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<Config>()
        .to_value();
    schema["title"] = "plimsoll.toml".into();
    schema
}

fn example(schema: &Value) -> String {
    EXAMPLE_HEAD.to_owned() + &table(schema, "")
}

/// A key that has no example of its own is a table, and TOML wants those last.
fn table(schema: &Value, prefix: &str) -> String {
    let (mut keys, mut tables) = (String::new(), String::new());
    for (name, key) in schema["properties"].as_object().into_iter().flatten() {
        let meaning = key["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', "\n## ");
        match key["examples"][0].serialize(ValueSerializer::new()) {
            Ok(value) => keys += &format!("\n## {meaning}\n# {name} = {value}\n"),
            Err(_) => {
                tables += &format!(
                    "\n## {meaning}\n[{prefix}{name}]\n{}",
                    table(key, &format!("{prefix}{name}."))
                )
            }
        }
    }
    keys + &tables
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse_toml;

    #[test]
    fn the_example_explains_every_key_and_parses_with_all_of_them_or_none() {
        let text = example(&schema());
        let parse = |text: &str| parse_toml::<Config>(Path::new("example"), text).unwrap();
        assert!(!text.contains("## \n"), "{text}");
        assert!(!parse(&text).manage && parse(&text.replace("\n# ", "\n")).manage);
    }
}
