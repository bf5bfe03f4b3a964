//! What the packages hold beside the binary, written from the same types that parse the command
//! line and the configuration.

use std::path::Path;
use std::{fs, io};

use clap::Command;
use clap_complete::Shell;
use plimsoll_core::{Failure, Reason};
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde_json::Value;
use toml_edit::ser::ValueSerializer;

use crate::config::Config;
use crate::exit::{CommandError, Exit};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/plimsoll"),
    (Shell::Fish, "fish/vendor_completions.d/plimsoll.fish"),
    (Shell::Zsh, "zsh/site-functions/_plimsoll"),
];
const EXAMPLE_HEAD: &str = "#:schema /usr/share/plimsoll/plimsoll.schema.json\n\
    ## Every key of /etc/plimsoll/plimsoll.toml. All are optional, and the values are only examples.\n";

/// `share` is laid out as `/usr/share`, and `command_line` describes the whole program.
pub fn run(share: &Path, command_line: &Command) -> Result<Exit, CommandError> {
    write_all(share, &shipped(command_line))
        .map_err(|error| {
            Failure::cannot(
                Reason::WriteFailed,
                "write the manual in",
                share.display(),
                error,
            )
        })
        .map_err(CommandError::failed)?;
    Ok(Exit::Holds)
}

fn write_all(share: &Path, command: &Command) -> io::Result<()> {
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command.clone(), "plimsoll", &mut script);
        write(&share.join(name), &script)?;
    }

    let schema = schema();
    write(
        &share.join("plimsoll/plimsoll.schema.json"),
        format!("{schema:#}\n").as_bytes(),
    )?;
    write(
        &share.join("plimsoll/plimsoll.example.toml"),
        example(&schema).as_bytes(),
    )?;

    let man_pages = share.join("man/man1");
    fs::create_dir_all(&man_pages)?;
    clap_mangen::generate_to(command.clone(), man_pages)
}

fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    fs::write(path, contents)
}

/// Completions would offer a hidden command too.
fn shipped(all: &Command) -> Command {
    let shown = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    Command::new("plimsoll")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .args(all.get_arguments())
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
    let mut keys = String::new();
    let mut tables = String::new();

    for (name, key) in schema["properties"].as_object().into_iter().flatten() {
        let meaning = key["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', "\n## ");
        if let Ok(value) = key["examples"][0].serialize(ValueSerializer::new()) {
            keys += &format!("\n## {meaning}\n# {name} = {value}\n");
        } else if let Some(entry) = key.get("additionalProperties").filter(|it| it.is_object()) {
            // The user names these tables, so the header is only an example too.
            let contents = table(entry, "");
            tables += &format!("\n## {meaning}\n# [{prefix}{name}.\"host.example\"]\n{contents}");
        } else {
            let contents = table(key, &format!("{prefix}{name}."));
            tables += &format!("\n## {meaning}\n[{prefix}{name}]\n{contents}");
        }
    }
    keys + &tables
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse_toml;

    fn parse(text: &str) -> Config {
        parse_toml(Path::new("example"), text).unwrap()
    }

    #[test]
    fn the_example_explains_every_key_and_parses_with_all_of_them_or_none() {
        let text = example(&schema());

        assert!(!text.contains("## \n"), "{text}");
        assert!(!parse(&text).manage);
        assert!(parse(&text.replace("\n# ", "\n")).manage);
    }
}
