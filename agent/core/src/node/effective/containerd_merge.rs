//! Which keys of containerd's files are in force. Each line of releases has rules of its own:
//!
//! | Release | Rule |
//! |---|---|
//! | 1.x | An import replaces a plugin's whole table. The last `version` says what CRI's is called |
//! | 2.0 to 2.2 | The files merge as they are. The old CRI table counts only if the last `version` is 2 |
//! | From 2.3 | Each file below layout 4 is migrated by itself, and then they merge |
//!
//! See `LoadConfig` in `services/server/config/config.go` of
//! <https://github.com/containerd/containerd/tree/v1.7.27>, and in
//! `cmd/containerd/server/config/config.go` of <https://github.com/containerd/containerd/tree/v2.1.4>
//! and <https://github.com/containerd/containerd/tree/v2.3.0>.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};

use super::containerd::{
    CRI_PLUGIN, IMAGE_SETTINGS, Layout, SNAPSHOT_SETTINGS, cri_path, is_server_setting, server_key,
};
use crate::node::document::Document;
use crate::node::key::leaves;
use crate::node::{Key, Version};

const MIGRATES_EACH_FILE: Version = Version(2, 3);
/// From this release, CNI's `bin_dir` is migrated to the list `bin_dirs`.
pub(in crate::node) const HAS_BIN_DIRS: Version = Version(2, 1);
const DROPS_BIN_DIR: Version = Version(2, 4);

/// One key of one file.
pub(in crate::node) struct Assignment<'a> {
    /// The file's place in the order of reading.
    pub file: usize,
    pub written: Key,
    pub value: &'a Value,
    pub fate: Fate,
}

/// What containerd makes of an assignment. `by` is the index of another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::node) enum Fate {
    /// Unless a later file sets the same key.
    InForce,
    /// Outside the plugins' tables, an import's 0, false or empty text replaces nothing.
    Empty,
    /// On 1.x, a later file has a table for the same plugin.
    TableReplaced {
        by: usize,
    },
    /// The migration prefers the other layout's spelling of this key, or of a table above it.
    Hidden {
        by: usize,
    },
    NotRead(WhyNotRead),
}

/// Why containerd does not look for a key where a file has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::node) enum WhyNotRead {
    /// The key is spelt for another layout than this one, which containerd takes the file for.
    OtherLayout(Layout),
    /// It belongs to the other of the two plugins that 2.0 split CRI into.
    OtherPlugin,
    /// The migration stops before the snapshot settings if the old table has no `runtimes`.
    NoRuntimes,
    /// This release no longer has the key.
    Removed,
}

/// Every key of a main file and its imports, in the order of reading.
pub(in crate::node) struct MergedFiles<'a> {
    pub assignments: Vec<Assignment<'a>>,
    /// The layout in which to spell the result.
    pub layout: Layout,
}

/// The release whose rules apply. If that is unknown, a layout that 1.x cannot read stands for the
/// usual release that can.
pub(in crate::node) fn assumed_release(
    files: &[&Value],
    version: Option<Version>,
) -> Option<Version> {
    let newest = files.iter().map(|file| Layout::of(file)).max();
    version.or(match newest? {
        Layout(..=2) => None,
        Layout(3) => Some(HAS_BIN_DIRS),
        Layout(_) => Some(MIGRATES_EACH_FILE),
    })
}

/// The `version` that a file states; 0 is the same as none.
pub(in crate::node) fn stated_layout(file: &Value) -> Option<Layout> {
    let number = file["version"].as_u64()?;
    (number > 0).then_some(Layout(number))
}

impl<'a> MergedFiles<'a> {
    /// [`Self::new`], for files that have been read.
    pub fn of_documents(documents: &'a [Document], version: Option<Version>) -> Self {
        let files: Vec<&Value> = documents.iter().map(|document| &document.value).collect();
        Self::new(&files, version)
    }

    /// If no release can be assumed, CRI's table is named as on 1.x, and merges by key as on 2.x.
    pub fn new(files: &[&'a Value], version: Option<Version>) -> Self {
        let newest = files.iter().map(|file| Layout::of(file)).max();
        let mut merged = Self {
            assignments: Vec::new(),
            layout: newest.unwrap_or(Layout(1)),
        };
        let mut by_file = Vec::new();
        for (number, file) in files.iter().enumerate() {
            by_file.push(merged.add_file(number, file));
        }

        match assumed_release(files, version) {
            None => merged.read_one_cri_table(),
            Some(Version(..2, _)) => {
                let last = files.iter().rev().find_map(|file| stated_layout(file));
                merged.layout = last.map_or(Layout(1), |last| last.min(Layout(2)));
                merged.replace_plugin_tables();
                merged.read_one_cri_table();
            }
            Some(release) => merged.apply_rules_of_2x(files, by_file, release),
        }
        merged
    }

    /// The settings in force, in [`Self::layout`]. Lists that add up across files do not here.
    pub fn value(&self) -> Value {
        let mut config = json!({});
        for assignment in self.assignments.iter().filter(|it| it.is_in_force()) {
            let key = self.layout.spell(&assignment.written);
            if !assignment.value.is_object() || key.find(&config).is_none() {
                key.set(&mut config, assignment.value.clone());
            }
        }
        config["version"] = self.layout.0.into();
        config
    }

    /// Gives the indices of its assignments.
    fn add_file(&mut self, number: usize, file: &'a Value) -> Range<usize> {
        let start = self.assignments.len();

        for (written, value) in leaves(file) {
            let is_in_map = matches!(
                written.first(),
                "plugins" | "proxy_plugins" | "stream_processors" | "timeouts"
            );
            let replaces_nothing = number > 0 && !is_in_map && is_zero(value);
            self.assignments.push(Assignment {
                file: number,
                written,
                value,
                fate: if replaces_nothing {
                    Fate::Empty
                } else {
                    Fate::InForce
                },
            });
        }
        start..self.assignments.len()
    }

    fn replace_plugin_tables(&mut self) {
        // For each plugin, the last file that has a table for it, and that table's first key.
        let mut last_tables: BTreeMap<Key, (usize, usize)> = BTreeMap::new();

        for (index, assignment) in self.assignments.iter_mut().enumerate().rev() {
            if assignment.plugin().is_none() {
                continue;
            }
            let table = assignment.written.prefix(2);
            let (file, by) = last_tables.entry(table).or_insert((assignment.file, index));
            if *file == assignment.file {
                *by = index;
            } else {
                assignment.fate = Fate::TableReplaced { by: *by };
            }
        }
    }

    fn read_one_cri_table(&mut self) {
        let layout = self.layout;
        for assignment in &mut self.assignments {
            let is_elsewhere = layout.spell(&assignment.written) != assignment.written;
            if is_elsewhere || assignment.is_server_plugin() {
                assignment.fate = Fate::NotRead(WhyNotRead::OtherLayout(layout));
            }
        }
    }

    fn apply_rules_of_2x(
        &mut self,
        files: &[&Value],
        by_file: Vec<Range<usize>>,
        release: Version,
    ) {
        for assignment in &mut self.assignments {
            let layout = Layout::of(files[assignment.file]);
            if let Some(why) = assignment.why_2x_skips(layout, release) {
                assignment.fate = Fate::NotRead(why);
            }
        }

        if release >= MIGRATES_EACH_FILE {
            for (file, range) in files.iter().zip(by_file) {
                match Layout::of(file) {
                    Layout(..4) => self.migrate(range, release),
                    layout => self.ignore_old_table(range, layout),
                }
            }
            self.keep_last_bin_dirs();
            return;
        }

        // Only the main file's layout is held against the release. An import's may be any.
        self.layout = self.layout.min(Layout(3));

        // A file of layout 1 is given the layout so far, which is 3 at first.
        let all = 0..self.assignments.len();
        let mut layouts = files.iter().map(|file| Layout::of(file));
        match layouts.rfind(|layout| *layout > Layout(1)) {
            Some(Layout(2)) => self.migrate(all, release),
            last => self.ignore_old_table(all, last.unwrap_or(Layout(3))),
        }
    }

    fn ignore_old_table(&mut self, range: Range<usize>, layout: Layout) {
        for assignment in &mut self.assignments[range] {
            if assignment.is_in_force() && assignment.is_in_old_table() {
                assignment.fate = Fate::NotRead(WhyNotRead::OtherLayout(layout));
            }
        }
    }

    /// Moves the old CRI table into the two new ones: see `migrateConfig` in
    /// <https://github.com/containerd/containerd/blob/v2.1.4/plugins/cri/runtime/plugin.go> and
    /// <https://github.com/containerd/containerd/blob/v2.1.4/plugins/cri/images/plugin.go>.
    fn migrate(&mut self, range: Range<usize>, release: Version) {
        let mut units: BTreeMap<Key, MigrationUnit> = BTreeMap::new();
        for index in range {
            let assignment = &self.assignments[index];
            let Some(path) = cri_path(&assignment.written).filter(|_| assignment.is_in_force())
            else {
                continue;
            };
            let Some(key) = unit_of(&path, release) else {
                continue;
            };

            let unit = units.entry(key).or_default();
            if assignment.is_in_old_table() {
                unit.old.push(index);
            } else {
                unit.new.push(index);
            }
        }

        let runtimes = units.get(&Key::of(&["containerd", "runtimes"]));
        let has_runtimes = runtimes.is_some_and(|unit| !unit.old.is_empty());
        let mut bin_dir = None;
        for (key, unit) in &units {
            let is_snapshot_setting = SNAPSHOT_SETTINGS.contains(&key.last());
            let is_for_images =
                key.first() == "sandbox_image" || IMAGE_SETTINGS.contains(&key.first());

            if is_snapshot_setting && !has_runtimes {
                self.set_fate(&unit.old, Fate::NotRead(WhyNotRead::NoRuntimes));
            } else if is_snapshot_setting || is_for_images {
                self.hide(&unit.new, unit.old.last());
            } else if key.last() == "bin_dir" {
                bin_dir = unit.old.last();
            } else if key.last() == "bin_dirs" && bin_dir.is_some() {
                self.hide(&unit.old, bin_dir);
                self.hide(&unit.new, bin_dir);
            } else {
                self.hide(&unit.old, unit.new.last());
            }
        }
    }

    /// Once migrated, one file's `bin_dir` and another's `bin_dirs` are the same key.
    fn keep_last_bin_dirs(&mut self) {
        let all = 0..self.assignments.len();
        let mut setters: Vec<usize> = all
            .filter(|at| self.assignments[*at].sets_bin_dirs())
            .collect();
        let last = setters.pop();
        self.hide(&setters, last.as_ref());
    }

    fn hide(&mut self, losers: &[usize], winner: Option<&usize>) {
        if let Some(&by) = winner {
            self.set_fate(losers, Fate::Hidden { by });
        }
    }

    fn set_fate(&mut self, indices: &[usize], fate: Fate) {
        for &index in indices {
            self.assignments[index].fate = fate;
        }
    }
}

/// The assignments to one key that the migration moves whole, in the old table and in the new.
#[derive(Default)]
struct MigrationUnit {
    old: Vec<usize>,
    new: Vec<usize>,
}

/// The key that moves whole, and takes the setting at `path` along. `None` for an empty table that
/// the migration looks into.
fn unit_of(path: &[&str], release: Version) -> Option<Key> {
    let length = match *path.first()? {
        "containerd" => 2,
        "cni" if release >= HAS_BIN_DIRS => 2,
        _ => 1,
    };
    path.get(..length).map(Key::of)
}

/// Go's zero value, which stands for "not set" in a struct.
pub(in crate::node) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(table) => table.is_empty(),
        _ => *value == false || *value == 0 || *value == "",
    }
}

impl Assignment<'_> {
    /// A later file may still set the same key.
    pub fn is_in_force(&self) -> bool {
        self.fate == Fate::InForce
    }

    /// The plugin in whose table it is written.
    pub fn plugin(&self) -> Option<&str> {
        match self.written.0.as_slice() {
            [plugins, name, ..] if plugins == "plugins" => Some(name),
            _ => None,
        }
    }

    /// Whether containerd 2 reads it only by migrating it.
    pub fn is_in_old_table(&self) -> bool {
        let name = self.written.0.get(2);
        matches!(self.plugin(), Some("cri" | CRI_PLUGIN))
            && !name.is_some_and(|name| is_server_setting(name))
    }

    /// Whether it ends up as the list `bin_dirs`, on a release that has that.
    pub fn sets_bin_dirs(&self) -> bool {
        self.is_in_force()
            && match cri_path(&self.written).as_deref() {
                Some(["cni", "bin_dir"]) => self.is_in_old_table(),
                Some(["cni", "bin_dirs"]) => true,
                _ => false,
            }
    }

    fn is_server_plugin(&self) -> bool {
        let plugin = self.plugin().unwrap_or_default();
        plugin.starts_with("io.containerd.server.v1.")
    }

    /// What can be told from the key and its own file's layout.
    fn why_2x_skips(&self, layout: Layout, release: Version) -> Option<WhyNotRead> {
        let has_server_plugins = release >= MIGRATES_EACH_FILE;
        let is_for_other_layout = (self.plugin() == Some("cri") && layout > Layout(1))
            || (self.is_server_plugin() && !has_server_plugins)
            || (layout >= Layout(4) && has_server_plugins && server_key(&self.written).is_some());
        if is_for_other_layout {
            return Some(WhyNotRead::OtherLayout(layout));
        }

        let path = cri_path(&self.written)?;
        if matches!(self.plugin(), Some("cri" | CRI_PLUGIN)) {
            None
        } else if Layout(3).cri_key(&path) != self.written {
            Some(WhyNotRead::OtherPlugin)
        } else {
            (path == ["cni", "bin_dir"] && release >= DROPS_BIN_DIR).then_some(WhyNotRead::Removed)
        }
    }
}
