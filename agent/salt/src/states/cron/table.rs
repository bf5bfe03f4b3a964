//! A user's crontab as Salt keeps it: other people's lines, a marker, and then Salt's.
//!
//! Copies `list_tab` and `_render_tab` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/cron.py>

const MARKER: &str = "# Lines below here are managed by Salt, do not edit";
const IDENTIFIER: &str = "SALT_CRON_IDENTIFIER";
const DISABLED: &str = "#DISABLED#";

/// What `crontab -l` prints.
#[derive(Default)]
pub struct Crontab {
    /// What is above the marker.
    preamble: String,
    /// Each is `NAME=VALUE`.
    pub variables: Vec<String>,
    pub jobs: Vec<Job>,
}

/// A line that runs a command, and the comment above it.
#[derive(Clone, Default)]
pub struct Job {
    /// Five fields, or one such as `@reboot`.
    pub schedule: Vec<String>,
    pub command: String,
    /// Empty if it has none.
    pub identifier: String,
    pub comment: Option<String>,
    pub is_disabled: bool,
}

impl Crontab {
    pub fn parse(text: &str) -> Self {
        let mut table = Self::default();
        let mut lines = text.lines();
        for line in lines.by_ref().take_while(|line| *line != MARKER) {
            table.keep(line);
        }

        let mut job = Job::default();
        for whole in lines.filter(|line| !line.trim().is_empty() && *line != MARKER) {
            let line = whole.strip_prefix(DISABLED).unwrap_or(whole);
            let fields = if line.starts_with('@') { 1 } else { 5 };
            let mut words: Vec<String> = line.splitn(fields + 1, ' ').map(str::to_owned).collect();

            if line.starts_with('#') {
                job.add_comment(line);
            } else if !line.starts_with('@') && words[0].contains('=') {
                table.variables.push(whole.to_owned());
            } else if words.len() > fields {
                job.command = words.remove(fields);
                job.schedule = words;
                job.is_disabled = line != whole;
                table.jobs.push(std::mem::take(&mut job));
            } else {
                // Salt drops a line that it cannot read, such as a job that is parted by tabs.
                table.keep(whole);
            }
        }
        table
    }

    fn keep(&mut self, line: &str) {
        self.preamble += line;
        self.preamble += "\n";
    }

    /// The text for `crontab` to install.
    pub fn write(&self) -> String {
        let mut text = format!("{}{MARKER}\n", self.preamble);
        for variable in &self.variables {
            text += &format!("{variable}\n");
        }
        for special in [false, true] {
            for job in self.jobs.iter().filter(|job| job.is_special() == special) {
                text += &job.write();
            }
        }
        text
    }
}

impl Job {
    /// Whether its schedule is one word, such as `@reboot`.
    pub fn is_special(&self) -> bool {
        self.schedule.len() == 1
    }

    /// Adds a line to its comment, which may end in its identifier.
    pub fn add_comment(&mut self, line: &str) {
        let mut line = line.trim_start_matches(['#', ' ']);
        if let Some((before, after)) = line.split_once(IDENTIFIER) {
            self.identifier = after.strip_prefix(':').unwrap_or(after).to_owned();
            line = before;
        }

        let line = line.trim_end();
        self.comment = Some(match &self.comment {
            Some(above) => format!("{above}\n{line}"),
            None => line.to_owned(),
        });
    }

    /// Its lines in the table.
    pub fn write(&self) -> String {
        let mut text = String::new();
        if let Some(comment) = self.comment.as_ref().filter(|it| !it.is_empty()) {
            text += &format!(" {}", comment.replace('\n', "\n# "));
        }
        if !self.identifier.is_empty() {
            text += &format!(" {IDENTIFIER}:{}", self.identifier);
        }
        if !text.is_empty() {
            text = format!("#{text}\n");
        }

        if self.is_disabled {
            text += DISABLED;
        }
        format!("{text}{} {}\n", self.schedule.join(" "), self.command)
    }
}
