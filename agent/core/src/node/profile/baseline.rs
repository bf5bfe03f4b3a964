//! Views of the node's files as they were at other times. Nothing on disk changes.

use super::owned::{OwnedFile, OwnedSettings};
use super::spec::ProfileScope;
use super::units;
use super::wrapped::flag_variable;
use crate::Failure;
use crate::machine::{Files, Overlay};
use crate::node::Component;
use crate::node::effective::Program;
use crate::systemd::without_added_words;

/// The node with none of plimsoll's units, drop-ins or keys. Every plan starts from this, so a key
/// that is dropped from the profile goes back to what it was.
pub(in crate::node) fn without_plimsoll<'a>(
    files: &'a dyn Files,
    scope: ProfileScope,
    owned: &OwnedSettings,
) -> Result<Overlay<'a>, Failure> {
    let mut baseline = Overlay::new(files);

    for component in Component::ALL {
        let unit = units::unit_path(component);
        if scope == ProfileScope::Node && units::is_ours(files, &unit)? {
            baseline.put(&unit, None)?;
        }
        if scope == ProfileScope::Node || scope == ProfileScope::Only(component) {
            baseline.put(&units::drop_in_path(component), None)?;
        }
    }

    if scope == ProfileScope::Node || scope == ProfileScope::Only(Component::Kubelet) {
        take_out_added_flags(files, &mut baseline)?;
    }

    for (path, file) in &owned.whole_files {
        baseline.put(path, file.original.as_deref().map(str::as_bytes))?;
    }
    for (path, file) in &owned.files {
        let current = file.current(files, path)?;
        let text = current.rewritten(&file.reverted(&current.value))?;
        baseline.put(path, Some(text.as_bytes()))?;
    }
    Ok(baseline)
}

/// Those that a kubelet in a container has been given through its environment file.
fn take_out_added_flags(files: &dyn Files, baseline: &mut Overlay<'_>) -> Result<(), Failure> {
    let kubelet = Program::read(files, Component::Kubelet)?;
    let Some(variable) = flag_variable(&kubelet) else {
        return Ok(());
    };

    let bytes = files.read(&variable.file)?.unwrap_or_default();
    let text = String::from_utf8(bytes).unwrap_or_default();
    match without_added_words(&text, &variable.name) {
        Some(original) => baseline.put(&variable.file, Some(original.as_bytes())),
        None => Ok(()),
    }
}

/// Whether plimsoll has set any of the kubelet's keys, or has given it a fresh node's drop-in.
pub(in crate::node) fn has_set_up_kubelet(
    files: &dyn Files,
    owned: &OwnedSettings,
) -> Result<bool, Failure> {
    let has_keys = owned.files.values().any(OwnedFile::is_kubelets);
    let drop_in = files.read_text(&units::drop_in_path(Component::Kubelet))?;
    Ok(has_keys || drop_in.is_some_and(|text| text.contains("\nWants=")))
}

/// The files that the programs were last started with, as far as plimsoll knows: an edit by hand is
/// not in force yet.
pub(in crate::node) fn as_last_written<'a>(
    files: &'a dyn Files,
    owned: &OwnedSettings,
) -> Result<Overlay<'a>, Failure> {
    let mut last = Overlay::new(files);
    for (path, file) in &owned.files {
        last.put(path, Some(file.text.as_bytes()))?;
    }
    Ok(last)
}
