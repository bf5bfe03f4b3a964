//! Writes one of OpenSSH's files of keys, which may be in a user's home.

use std::path::Path;

use plimsoll_core::Reason;
use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Attributes, missing_parents};

use super::file::{OriginalFile, SaveOptions};
use super::{PlanResult, RunResult};
use crate::functions::accounts::User;

/// A file of keys, and whose it is.
pub struct SshFile<'a> {
    /// As it was named, before links were followed.
    path: &'a Path,
    /// `None` for a file of the whole system.
    user: Option<&'a User>,
    file: OriginalFile,
}

impl<'a> SshFile<'a> {
    /// A file that is absent opens as empty.
    pub fn open(
        context: &PlanContext<'_>,
        path: &'a Path,
        user: Option<&'a User>,
    ) -> RunResult<Self> {
        let file = OriginalFile::open(context, path)?;
        Ok(Self { path, user, file })
    }

    /// What it holds now.
    pub fn text(&self) -> &str {
        &self.file.text
    }

    /// A new file is private, and is the user's if this process may give it away.
    pub fn save(&self, context: &PlanContext<'_>, new: String, is_privileged: bool) -> PlanResult {
        let file = &self.file;
        if new == file.text {
            return Ok(file.unchanged());
        }

        let owner = self.user.filter(|_| is_privileged);
        let owned = |mode| Attributes {
            mode: Some(mode),
            uid: owner.map(|user| user.uid),
            gid: owner.map(|user| user.gid),
        };
        let mut options = SaveOptions {
            make_parents: true,
            ..SaveOptions::default()
        };
        if !file.exists() {
            options.attributes = owned(0o600);
        }

        let Some(user) = self.user else {
            return file.rewrite(context, new, &options);
        };
        self.check_place(context, user)?;
        let mut plan = file.rewrite(context, new, &options)?;

        // Only the directory that holds the file is the user's, and private.
        let missing = missing_parents(context.machine, &file.path, owned(0o700))?;
        if let (ResourcePlan::Change(change), Some(innermost)) = (&mut plan, missing.last()) {
            for action in &mut change.actions {
                if action.path() == innermost.path() {
                    *action = innermost.clone();
                }
            }
        }
        Ok(plan)
    }

    /// A user can put links in their own home, and must not have root write elsewhere through one.
    fn check_place(&self, context: &PlanContext<'_>, user: &User) -> RunResult<()> {
        let file = &self.file;
        let home = Path::new(&user.home);
        if !self.path.starts_with(home) {
            return Ok(());
        }
        if !context.machine.exists(home)? {
            return Err(file.failure(Reason::FileNotFound, "the user has no home directory"));
        }

        let stays_home = file.path.starts_with(context.machine.resolve(home)?);
        let is_own = file.found.as_ref().is_some_and(|it| it.uid == user.uid);
        if stays_home || is_own || user.uid == 0 {
            return Ok(());
        }
        let cause =
            "a link leads there from the user's home, and it is not theirs; name it in `config`";
        Err(file.failure(Reason::WrongFileType, cause))
    }
}
