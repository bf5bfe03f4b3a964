//! The part of `user.present` that lives in `/etc/shadow`: the password and its aging.

use plimsoll_core::machine::{Action, Command, Machine};

use crate::error::{Result, bail};
use crate::functions::accounts::read_database;
use crate::states::accounts::account_tool;
use crate::states::plan::PlanBuilder;
use crate::states::{DeclaredState, RunResult};

const PASSWORD_FIELD: usize = 1;

/// Each argument, its flag for `chage`, and its field in `/etc/shadow`.
const AGING: [(&str, &str, usize); 6] = [
    ("date", "-d", 2),
    ("mindays", "-m", 3),
    ("maxdays", "-M", 4),
    ("warndays", "-W", 5),
    ("inactdays", "-I", 6),
    ("expire", "-E", 7),
];

/// What a state asks of its user's row.
pub struct ShadowSettings {
    /// A hash.
    password: Option<String>,
    /// If false, a password that is set is left alone.
    enforce_password: bool,
    lock: Option<bool>,
    aging: Vec<AgingLimit>,
}

struct AgingLimit {
    chage_flag: &'static str,
    field: usize,
    days: String,
}

impl ShadowSettings {
    pub fn read(state: &mut DeclaredState<'_, '_>) -> Result<Self> {
        let params = state.params;
        let password = params.nonempty("password");
        if password
            .as_ref()
            .is_some_and(|hash| hash.contains([':', '\n']))
        {
            bail!("`password` must be a hash as in /etc/shadow");
        }
        let enforce_password = params.flag("enforce_password", true);

        // The earlier rules let `password_lock: False` and `date: 0` pass, and did nothing.
        let lock = params.switch("password_lock");
        let lock = lock.filter(|lock| *lock || state.takes_newer_reading());

        let mut aging = Vec::new();
        for (key, chage_flag, field) in AGING {
            // Salt takes `expire: 0` for no wish at all. To `chage` it closes the account.
            if let Some(days) = params.text(key)
                && (key != "expire" || params.take(key).is_true())
                && (key != "date" || days != "0" || state.takes_newer_reading())
            {
                aging.push(AgingLimit {
                    chage_flag,
                    field,
                    days,
                });
            }
        }
        Ok(Self {
            password,
            enforce_password,
            lock,
            aging,
        })
    }

    /// Reads `/etc/shadow` only if the state asks something of it. `is_new` says that the user is
    /// added earlier in the same plan.
    pub fn plan(
        &self,
        machine: &dyn Machine,
        user: &str,
        is_new: bool,
        plan: &mut PlanBuilder,
    ) -> RunResult<()> {
        if self.password.is_none() && self.lock.is_none() && self.aging.is_empty() {
            return Ok(());
        }

        // For a user without a row, every field differs.
        let rows = read_database(machine, "shadow")?;
        let row = rows
            .into_iter()
            .find(|row| row[0] == user)
            .unwrap_or_default();

        let current = row.get(PASSWORD_FIELD);
        let is_unset = is_new || current.is_none_or(|hash| hash.is_empty() || hash == "!");
        let mut is_locked = is_new || current.is_some_and(|hash| hash.starts_with('!'));

        // A lock that the state asks for does not make it another password.
        let mut found = current.map(String::as_str);
        if self.lock == Some(true) {
            found = found.map(|hash| hash.strip_prefix('!').unwrap_or(hash));
        }
        if let Some(hash) = &self.password
            && found != Some(hash)
            && current != Some(hash)
            && (self.enforce_password || is_unset)
        {
            is_locked = hash.starts_with('!');

            // On standard input, where other users cannot see it.
            let mut chpasswd = Command::new("chpasswd", ["-e"]);
            chpasswd.input = Some(format!("{user}:{hash}\n"));
            plan.add("password", "<hidden>", [Action::Tool(chpasswd)]);
        }

        // With no password there is nothing to unlock, and the account would be left open.
        let has_password = self.password.is_some() || !is_unset;
        match self.lock {
            Some(lock) if lock != is_locked && (lock || has_password) => {
                let flag = if lock { "--lock" } else { "--unlock" };
                let usermod = account_tool("usermod", vec![flag.to_owned()], user);
                plan.add("password_lock", lock, [usermod]);
            }
            _ => {}
        }

        let mut options = Vec::new();
        for limit in self.aging.iter().filter(|limit| !limit.is_set_in(&row)) {
            options.push(limit.chage_flag.to_owned());
            options.push(limit.days.clone());
        }
        if !options.is_empty() {
            let chage = account_tool("chage", options.clone(), user);
            plan.add("aging", options, [chage]);
        }
        Ok(())
    }
}

impl AgingLimit {
    fn is_set_in(&self, row: &[String]) -> bool {
        match row.get(self.field).map(String::as_str) {
            // `chage` stores -1, no limit, as an empty field.
            Some("") => self.days == "-1",
            Some(days) => self.days == days,
            None => false,
        }
    }
}
