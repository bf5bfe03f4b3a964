//! Carries a file's extended attributes over to its replacement. Its ACL and its SELinux label are
//! among them.
//!
//! See <https://man7.org/linux/man-pages/man7/xattr.7.html>.

use std::fs::File;
use std::io;

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

const ACL: &[u8] = b"system.posix_acl_access";
/// These vouch for the old contents, or give them rights. The kernel too drops or renews them when
/// a file is written.
const OF_THE_CONTENTS: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];
/// The kernel's limit on one value, and on the list of names.
const MAX_BYTES: usize = 64 << 10;

/// The tags of an ACL's entries that `chmod` sets from a mode's bits for the group and for others.
const ACL_MASK: u8 = 0x10;
const ACL_OTHER: u8 = 0x20;

/// The new file stays closed to all but its owner until its mode is set, which must come next.
pub(crate) fn carry_over(old: &File, new: &File) -> io::Result<()> {
    let mut names = vec![0; MAX_BYTES];
    let length = match flistxattr(old, &mut names[..]) {
        Err(Errno::NOTSUP) => return Ok(()),
        listed => listed?,
    };

    for name in names[..length].split(|byte| *byte == 0) {
        if !name.is_empty()
            && name != ACL
            && !OF_THE_CONTENTS.contains(&name)
            && let Some(value) = value_of(old, name)?
        {
            set(new, name, &value)?;
        }
    }

    // It goes last, since it may forbid even the owner to write the others.
    match value_of(old, ACL)? {
        Some(acl) => set(new, ACL, &closed(acl)),
        // It came from the directory's default.
        None if value_of(new, ACL)?.is_some() => Ok(fremovexattr(new, ACL)?),
        None => Ok(()),
    }
}

fn value_of(file: &File, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut value = vec![0; MAX_BYTES];
    match fgetxattr(file, name, &mut value[..]) {
        Ok(length) => {
            value.truncate(length);
            Ok(Some(value))
        }
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn set(file: &File, name: &[u8], value: &[u8]) -> io::Result<()> {
    // A policy may forbid setting a label, even to the one that the file has.
    if value_of(file, name)?.as_deref() == Some(value) {
        return Ok(());
    }

    fsetxattr(file, name, value, XattrFlags::empty()).map_err(|error| {
        let name = String::from_utf8_lossy(name);
        io::Error::other(format!("its attribute {name} cannot be kept: {error}"))
    })
}

/// The ACL as `chmod go=` would leave it. After a version of 4 bytes, each entry is a tag of 2, the
/// rights in 2 and an ID of 4, all little-endian.
fn closed(mut acl: Vec<u8>) -> Vec<u8> {
    let entries = acl.get_mut(4..).unwrap_or_default();
    for entry in entries.chunks_exact_mut(8) {
        if matches!(entry[0], ACL_MASK | ACL_OTHER) {
            entry[2] = 0;
        }
    }
    acl
}
