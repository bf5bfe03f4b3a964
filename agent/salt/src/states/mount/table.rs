//! The format of fstab, `/proc/self/mounts` and `/proc/swaps`, and what the kernel shows there.

use std::path::Path;

use plimsoll_core::machine::Machine;
use plimsoll_core::{Failure, Reason};

use crate::python::has_word;
use crate::states::RunResult;

pub const DEVICE_FIELD: usize = 0;
pub const MOUNT_POINT_FIELD: usize = 1;
pub const OPTIONS_FIELD: usize = 3;

const MOUNTS: &str = "/proc/self/mounts";

/// Options that the kernel shows, so that their absence is known to need a remount.
const VISIBLE_OPTIONS: [&str; 9] = [
    "ro",
    "rw",
    "nosuid",
    "nodev",
    "noexec",
    "noatime",
    "nodiratime",
    "sync",
    "dirsync",
];

/// Options that only say when and by whom it is mounted. So do those that begin with `x-`.
const BOOT_OPTIONS: &str =
    "defaults auto noauto nofail nobootwait _netdev user users nouser comment bind rbind loop";

/// The kernel rounds a size up to whole pages, and none of those is larger than this.
const LARGEST_PAGE_KIB: u64 = 64;

/// A row of the kernel's list.
pub struct ActiveMount {
    pub device: String,
    pub fs_type: String,
    pub options: String,
}

impl ActiveMount {
    /// What is mounted there now. Of several, the last hides the others.
    pub fn at(machine: &dyn Machine, path: &Path) -> RunResult<Option<Self>> {
        let Some(table) = machine.read_text(Path::new(MOUNTS))? else {
            return Err(Failure::cannot(
                Reason::ReadFailed,
                "read",
                MOUNTS,
                "there is no such file; mount /proc",
            ));
        };
        let wanted = escaped(&machine.resolve(path)?.to_string_lossy());

        for line in table.lines().rev() {
            if let [device, point, fs_type, options, ..] = fields(line)[..]
                && point == wanted
            {
                return Ok(Some(Self {
                    device: device.to_owned(),
                    fs_type: fs_type.to_owned(),
                    options: options.to_owned(),
                }));
            }
        }
        Ok(None)
    }

    /// Whether the kernel's list shows that the mount lacks this option.
    pub fn lacks(&self, option: &str) -> bool {
        if let Some(wanted) = size_in_pages(option)
            && let Some(found) = self.options.split(',').find_map(size_in_pages)
        {
            return wanted != found;
        }
        VISIBLE_OPTIONS.contains(&option) && !self.options.split(',').any(|other| other == option)
    }
}

/// Those of the options that make a difference to a file system that is mounted, sorted.
pub fn kernel_options(options: &str) -> Vec<&str> {
    let mut kept: Vec<&str> = options.split(',').collect();
    kept.retain(|option| {
        let key = option.split('=').next().unwrap_or(option);
        !has_word(BOOT_OPTIONS, key) && !key.starts_with("x-")
    });
    kept.sort();
    kept
}

/// From `size=2m`. `None` for any other option, and for a size without one of these units.
fn size_in_pages(option: &str) -> Option<u64> {
    let size = option.strip_prefix("size=")?.to_lowercase();
    let (number, unit) = size.split_at_checked(size.len().checked_sub(1)?)?;
    let unit_kib = match unit {
        "k" => 1,
        "m" => 1 << 10,
        "g" => 1 << 20,
        _ => return None,
    };

    let kib = number.parse::<u64>().ok()?.checked_mul(unit_kib)?;
    Some(kib.div_ceil(LARGEST_PAGE_KIB))
}

/// Whether the kernel swaps to this file or device.
pub fn is_active_swap(machine: &dyn Machine, path: &Path) -> RunResult<bool> {
    // A kernel without this file has no swap at all.
    let Some(table) = machine.read_text(Path::new("/proc/swaps"))? else {
        return Ok(false);
    };

    let wanted = escaped(&path.to_string_lossy());
    Ok(table
        .lines()
        .any(|line| fields(line).first() == Some(&&*wanted)))
}

/// A field as these files write it, with octal for what would end it or start a comment.
pub fn escaped(text: &str) -> String {
    let mut field = String::new();
    for c in text.chars() {
        if matches!(c, '\\' | ' ' | '\t' | '\n' | '\r') || (c == '#' && field.is_empty()) {
            field += &format!("\\{:03o}", u32::from(c));
        } else {
            field.push(c);
        }
    }
    field
}

/// Still escaped. A comment has none.
pub fn fields(line: &str) -> Vec<&str> {
    if line.trim_start().starts_with('#') {
        Vec::new()
    } else {
        line.split_whitespace().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_option_that_the_kernel_would_show_calls_for_a_remount() {
        let active = ActiveMount {
            device: "tmpfs".into(),
            fs_type: "tmpfs".into(),
            options: "rw,nosuid,size=1024k".into(),
        };

        for option in ["ro", "nodev", "size=2m"] {
            assert!(active.lacks(option), "{option}");
        }
        for option in ["nosuid", "nofail", "size=1M", "size=1023k", "size=50%"] {
            assert!(!active.lacks(option), "{option}");
        }
    }

    #[test]
    fn a_field_is_escaped_so_that_it_stays_one_field() {
        assert_eq!(escaped("#a b\\c#\n"), r"\043a\040b\134c#\012");
    }
}
