//! Paths as text, the way [`os.path`](<https://docs.python.org/3/library/os.path.html>) treats
//! them.

/// `normpath`: resolves `.` and `..` without looking at the disk.
pub fn normalize(path: &str) -> String {
    let absolute = path.starts_with('/');
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if absolute => {}
            _ => parts.push(part),
        }
    }

    match (absolute, parts.join("/")) {
        (true, joined) => format!("/{joined}"),
        (false, joined) if joined.is_empty() => ".".to_owned(),
        (false, joined) => joined,
    }
}

/// All before the last slash; empty if there is none.
pub fn dirname(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((folder, _)) if folder.trim_end_matches('/').is_empty() => &path[..=folder.len()],
        Some((folder, _)) => folder.trim_end_matches('/'),
        None => "",
    }
}

/// All after the last slash; empty if the path ends in one.
pub fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
