//! Says what someone may have meant by a name that is no member of the group.

use super::Cluster;
use crate::spelling::closest;

const SLIPS_ALLOWED: usize = 2;

impl Cluster {
    /// A hint for `text`, which names no member of `group`.
    pub fn hint_for(&self, group: &str, text: &str) -> Option<String> {
        // Every Heat group has a member 0.
        if text.parse::<u32>().is_ok() {
            return None;
        }
        if text.contains(',') {
            return Some(format!("{text} is a list; give --remove once for each"));
        }

        let host = text.split('.').next().unwrap_or(text);
        for other in &self.groups {
            if other.name != group && other.staying().any(|member| member.answers_to(text)) {
                let name = &other.name;
                return Some(format!("{text} is in {name}; add --nodegroup {name}"));
            }
        }

        let members = self.groups.iter().flat_map(|group| group.staying());
        let mut names = members.map(|member| member.name.as_str());
        let nearest = closest(host, SLIPS_ALLOWED, &mut names, str::to_ascii_lowercase)?;

        let mut groups = self.groups.iter();
        let owner = groups.find(|group| group.staying().any(|member| member.name == nearest))?;
        Some(format!(
            "the nearest name to {text} is {nearest}, in {}",
            owner.name
        ))
    }
}
