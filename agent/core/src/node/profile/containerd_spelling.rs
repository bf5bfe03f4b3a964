//! Spells each CRI setting so that containerd honours it, and loses no other.
//!
//! On containerd 2 that depends on every file's layout, so each spelling is tried against the
//! release's rules of merging. If the release is unknown, as in an image, it is tried against all
//! that can read the files.

use serde_json::{Value, json};

use crate::Reason;
use crate::node::effective::Program;
use crate::node::effective::containerd::{Layout, RUNC_SHIM, cri_path};
use crate::node::effective::containerd_merge::{MergedFiles, assumed_release};
use crate::node::key::leaves;
use crate::node::{Finding, Key, Version};

pub(super) type KeyValue = (Key, Value);

/// One release for each set of rules that an unknown one may have, and the last layout it reads.
const RELEASES: [(Version, Layout); 3] = [
    (Version(1, 7), Layout(2)),
    (Version(2, 1), Layout(3)),
    (Version(2, 4), Layout(4)),
];

/// containerd's files without plimsoll's keys. Only the main one is ever edited.
pub(super) struct ContainerdFiles<'a> {
    program: &'a Program,
    version: Option<Version>,
    main: Value,
    imports: Vec<&'a Value>,
}

/// What the main file is to gain.
#[derive(Default)]
pub(super) struct SpeltKeys {
    pub keys: Vec<KeyValue>,
    pub findings: Vec<Finding>,
}

/// Why a spelling does not do for some release.
enum Flaw {
    NotInForce,
    /// It takes this other key out of force.
    Hides(Key),
}

impl<'a> ContainerdFiles<'a> {
    pub fn of(program: &'a Program, version: Option<Version>) -> Self {
        let main = program.main_document();
        let imports = program.documents.iter().skip(usize::from(main.is_some()));
        Self {
            program,
            version,
            main: main.map_or(json!({}), |main| main.value.clone()),
            imports: imports.map(|import| &import.value).collect(),
        }
    }

    /// Gives the main file this `version`, which changes how all of the files are read.
    pub fn set_version(&mut self, number: &Value) {
        self.main["version"] = number.clone();
    }

    /// The release whose rules apply, if one can be assumed.
    pub fn release(&self) -> Option<Version> {
        assumed_release(&self.with_main(&self.main), self.version)
    }

    /// The merged settings.
    pub fn in_force(&self) -> Value {
        self.merged(&[], self.version)
    }

    /// Every value that some file gives the key in some spelling, once the main one has `added`.
    pub fn values_written(&self, key: &Key, added: &[KeyValue]) -> Vec<Value> {
        let main = self.main_with(added);
        let newest = Layout(4);
        let key = newest.spell(key);

        let all = self.with_main(&main).into_iter().flat_map(leaves);
        all.filter(|(written, _)| newest.spell(written) == key)
            .map(|(_, value)| value.clone())
            .collect()
    }

    /// `wanted` is spelt in the layout of the merged settings. A CRI setting that is in force
    /// already is left out.
    pub fn spell(&self, wanted: &[KeyValue]) -> SpeltKeys {
        let releases = self.releases();
        let before = self.merged_by_each(&[], &releases);

        let mut missing = wanted.to_vec();
        missing.retain(|(key, value)| {
            cri_path(key).is_none() || !before.iter().all(|config| holds(config, key, value))
        });

        // Nearly always, the files' own spelling does for every key.
        let after = self.merged_by_each(&missing, &releases);
        if flaws(&before, &after, &missing).iter().all(Option::is_none) {
            return SpeltKeys {
                keys: missing,
                findings: Vec::new(),
            };
        }

        let mut spelt = SpeltKeys::default();
        for setting in missing {
            match cri_path(&setting.0) {
                Some(path) => self.add_best_spelling(&mut spelt, &setting, &path, &releases),
                None => spelt.keys.push(setting),
            }
        }
        spelt
    }

    /// The given version first, known or not: the plan is checked by that one's rules.
    fn releases(&self) -> Vec<Option<Version>> {
        let mut releases = vec![self.version];
        if self.version.is_none() {
            let layout = Layout::of(&self.in_force());
            let readers = RELEASES.iter().filter(|(_, newest)| layout <= *newest);
            releases.extend(readers.map(|(release, _)| Some(*release)));
        }
        releases
    }

    fn add_best_spelling(
        &self,
        spelt: &mut SpeltKeys,
        setting: &KeyValue,
        path: &[&str],
        releases: &[Option<Version>],
    ) {
        let before = self.merged_by_each(&spelt.keys, releases);

        let mut trials = Vec::new();
        for spelling in spellings(setting, path) {
            let keys = [spelt.keys.as_slice(), &spelling].concat();
            let after = self.merged_by_each(&keys, releases);
            trials.push((
                spelling,
                flaws(&before, &after, std::slice::from_ref(setting)),
            ));
        }

        // If none does for the given version, the plainest makes for the clearest refusal.
        let rank = |flaws: &[Option<Flaw>]| match flaws.first() {
            Some(None) => flaws.iter().flatten().count(),
            _ => usize::MAX,
        };
        let Some((spelling, flaws)) = trials.into_iter().min_by_key(|(_, flaws)| rank(flaws))
        else {
            return;
        };

        for (key, value) in spelling {
            spelt.keys.retain(|(earlier, _)| *earlier != key);
            spelt.keys.push((key, value));
        }
        let mut flawed = releases.iter().zip(flaws);
        let first = flawed.find_map(|(release, flaw)| Some((*release, flaw?)));
        spelt
            .findings
            .extend(first.and_then(|(release, flaw)| self.finding(&setting.0, release, flaw)));
    }

    /// A key that the given version would not have in force is for `overrides` to report.
    fn finding(&self, key: &Key, release: Option<Version>, flaw: Flaw) -> Option<Finding> {
        let fix = "write all of containerd's files in one layout; \
                   `containerd config migrate` prints the newest";

        if let Some(release) = release.filter(|_| self.version.is_none()) {
            let at = self.program.place(key);
            let message = format!(
                "containerd's version is unknown, and with these files \
                 {release} would not take `{key}` as the others do"
            );
            return Some(Finding::warning(Reason::MisplacedKey, &at, message, fix));
        }

        let Flaw::Hides(other) = flaw else {
            return None;
        };
        let at = self.program.place(&other);
        let message = format!("setting `{key}` would make containerd ignore `{other}`");
        Some(Finding::error(Reason::Overridden, &at, message, fix))
    }

    fn merged_by_each(&self, added: &[KeyValue], releases: &[Option<Version>]) -> Vec<Value> {
        releases.iter().map(|it| self.merged(added, *it)).collect()
    }

    fn merged(&self, added: &[KeyValue], version: Option<Version>) -> Value {
        let main = self.main_with(added);
        MergedFiles::new(&self.with_main(&main), version).value()
    }

    fn main_with(&self, added: &[KeyValue]) -> Value {
        let mut main = self.main.clone();
        for (key, value) in added {
            key.set(&mut main, value.clone());
        }
        main
    }

    fn with_main<'b>(&'b self, main: &'b Value) -> Vec<&'b Value> {
        [&[main], self.imports.as_slice()].concat()
    }
}

/// The ways to write one setting, plainest first.
fn spellings((key, value): &KeyValue, path: &[&str]) -> [Vec<KeyValue>; 5] {
    let own = (key.clone(), value.clone());
    let old = (Layout(2).cri_key(path), value.clone());
    let new = (Layout(3).cri_key(path), value.clone());

    // The snapshot settings are migrated only from a table that has `runtimes` too.
    let runc = key
        .prefix(2)
        .join(&["containerd", "runtimes", "runc", "runtime_type"]);
    let beside_runtimes = vec![own.clone(), (runc, RUNC_SHIM.into())];

    [
        vec![own.clone()],
        beside_runtimes,
        vec![new.clone()],
        vec![old],
        vec![own, new],
    ]
}

/// Any table satisfies an empty one.
fn holds(config: &Value, key: &Key, value: &Value) -> bool {
    let found = Layout::of(config).spell(key).find(config);
    found.is_some_and(|found| found == value || (found.is_object() && value.is_object()))
}

/// For each release, what is wrong with the step from `before` to `after`.
fn flaws(before: &[Value], after: &[Value], wanted: &[KeyValue]) -> Vec<Option<Flaw>> {
    let pairs = before.iter().zip(after);
    pairs
        .map(|(before, after)| flaw(before, after, wanted))
        .collect()
}

fn flaw(before: &Value, after: &Value, wanted: &[KeyValue]) -> Option<Flaw> {
    let mut settings = wanted.iter().filter(|(key, _)| cri_path(key).is_some());
    if !settings.all(|(key, value)| holds(after, key, value)) {
        return Some(Flaw::NotInForce);
    }

    let layout = Layout::of(before);
    let replaces = |lost: &Key, key: &Key| {
        let are_bin_dirs = lost.last().starts_with("bin_dir") && key.last().starts_with("bin_dir");
        are_bin_dirs || lost.overlaps(&layout.spell(key))
    };
    let (lost, _) = leaves(before).into_iter().find(|(lost, value)| {
        cri_path(lost).is_some()
            && !value.is_object()
            && !holds(after, lost, value)
            && !wanted.iter().any(|(key, _)| replaces(lost, key))
    })?;
    Some(Flaw::Hides(lost))
}
