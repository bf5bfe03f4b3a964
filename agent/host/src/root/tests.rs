use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use super::*;

/// An empty root, and beside it a directory that nothing may reach.
struct Fixture {
    root: Root,
    inside: PathBuf,
    outside: PathBuf,
    _temp: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let temp = tempfile::tempdir().unwrap();
        let inside = temp.path().join("root");
        let outside = temp.path().join("outside");
        fs::create_dir(&inside).unwrap();
        fs::create_dir(&outside).unwrap();

        Self {
            root: Root::new(inside.clone()),
            inside,
            outside,
            _temp: temp,
        }
    }

    fn write(&self, path: &str, contents: &[u8]) -> Result<(), Failure> {
        self.root
            .write(Path::new(path), contents, Attributes::default())
    }

    fn files_outside(&self) -> usize {
        fs::read_dir(&self.outside).unwrap().count()
    }

    /// Makes `/etc` now the directory `/real` and now the link `/link`.
    fn swap_etc_until(&self, done: &AtomicBool) {
        let active = self.inside.join("etc");
        while !done.load(Ordering::Relaxed) {
            for name in ["real", "link"] {
                let resting = self.inside.join(name);
                fs::rename(&resting, &active).unwrap();
                fs::rename(&active, &resting).unwrap();
            }
        }
    }
}

#[test]
fn a_directory_that_keeps_turning_into_a_link_never_leads_out() {
    let fixture = Fixture::new();
    let theirs = fixture.outside.join("file");
    fs::write(&theirs, "theirs").unwrap();
    fs::create_dir(fixture.inside.join("real")).unwrap();
    symlink(&fixture.outside, fixture.inside.join("link")).unwrap();

    let path = Path::new("/etc/file");
    let done = AtomicBool::new(false);
    let mut leaked = false;
    std::thread::scope(|scope| {
        scope.spawn(|| fixture.swap_etc_until(&done));
        for _ in 0..500 {
            leaked |= fixture.root.read(path) == Ok(Some(b"theirs".into()));
            let _ = fixture.write("/etc/file", b"ours");
            let _ = fixture.root.remove(path);
        }
        done.store(true, Ordering::Relaxed);
    });

    assert!(!leaked);
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
}

#[test]
fn a_link_swapped_in_while_a_file_is_written_does_not_redirect_it() {
    let fixture = Fixture::new();
    let etc = fixture.inside.join("etc");
    fs::create_dir(&etc).unwrap();

    let written =
        fixture
            .root
            .write_with(Path::new("/etc/a"), Attributes::default(), &mut |file| {
                assert_eq!(file.metadata()?.mode() & 0o077, 0, "a draft is private");
                fs::rename(&etc, fixture.inside.join("moved"))?;
                symlink(&fixture.outside, &etc)
            });

    assert_eq!(written, Ok(()));
    assert!(fixture.inside.join("moved/a").exists());
    assert_eq!(fixture.files_outside(), 0);
}

#[test]
fn no_link_or_dot_dot_leads_out_of_the_root() {
    let fixture = Fixture::new();
    symlink(&fixture.outside, fixture.inside.join("absolute")).unwrap();
    symlink("../outside", fixture.inside.join("relative")).unwrap();
    fs::create_dir(fixture.inside.join("outside")).unwrap();

    assert!(fixture.write("/absolute/a", b"").is_err());
    fixture.write("/relative/b", b"").unwrap();
    fixture.write("/../outside/c", b"").unwrap();

    let written = fixture.root.list(Path::new("/outside")).unwrap();
    assert_eq!(written, ["b", "c"]);
    assert_eq!(fixture.files_outside(), 0);
    assert!(fixture.root.remove(Path::new("/outside/..")).is_err());
}

#[test]
fn a_replaced_file_keeps_its_mode() {
    let fixture = Fixture::new();
    let root = &fixture.root;
    let path = Path::new("/secret");

    root.write(path, b"old", Attributes::mode(0o600)).unwrap();
    root.write(path, b"new", Attributes::default()).unwrap();

    assert_eq!(root.inspect(path).unwrap().unwrap().mode, 0o600);
    assert_eq!(root.read(path).unwrap().unwrap(), b"new");
    assert_eq!(root.list(Path::new("/")).unwrap(), ["secret"]);
}

#[test]
fn a_name_that_cannot_be_looked_at_does_not_pass_for_no_link() {
    let fixture = Fixture::new();
    let too_long = PathBuf::from("a".repeat(300));

    let failure = fixture.root.resolve(&too_long).unwrap_err();

    assert_eq!(failure.reason, Reason::ReadFailed);
}
