//! Keeps the idle agent small. The kernel maps a program's code 64 KiB or more at a time, so any work leaves
//! nearly all of it mapped, though waiting needs little.

use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use nix::libc::{MADV_DONTNEED, madvise};
use tokio::sync::Notify;

/// Long enough for most work to end, so that its code is not mapped twice.
const DELAY: Duration = Duration::from_millis(500);

static WOKEN: Notify = Notify::const_new();

pub fn note_waking() {
    WOKEN.notify_one();
}

/// The pages stay in the page cache, and those that are used again are mapped again.
#[expect(unsafe_code, reason = "madvise has no safe wrapper")]
pub async fn unmap_code_after_work() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let Some(code) = code_around(note_waking as fn() as usize, &maps) else {
        return;
    };
    loop {
        WOKEN.notified().await;
        tokio::time::sleep(DELAY).await;
        // That sleep's own end is no work.
        WOKEN.notified().now_or_never();
        // SAFETY: the mapping is of this program's file and was never writable, so it reads the same afterwards.
        unsafe { madvise(code.start as *mut _, code.len(), MADV_DONTNEED) };
    }
}

fn code_around(address: usize, maps: &str) -> Option<Range<usize>> {
    let range = |line: &str| {
        let (start, end) = line
            .split_once(" r-xp ")
            .filter(|(_, rest)| rest.contains('/'))?
            .0
            .split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    maps.lines()
        .filter_map(range)
        .find(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_a_file_backs_is_chosen() {
        let maps =
            "1000-2000 r--p 0 fe:00 7 /p\n2000-4000 r-xp 0 fe:00 7 /p\n4000-5000 r-xp 0 00:00 0\n";
        assert_eq!(
            [0x1800, 0x3000, 0x4800].map(|at| code_around(at, maps)),
            [None, Some(0x2000..0x4000), None]
        );
    }
}
