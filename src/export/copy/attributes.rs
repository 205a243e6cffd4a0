//! Extended attributes, of which ACLs are some.

use std::{collections::BTreeMap, ffi::OsStr, os::unix::ffi::OsStrExt};

use nix::errno::Errno;
use rustix::{
    buffer::{SpareCapacity, spare_capacity},
    fs::{fgetxattr, flistxattr},
};

use crate::export::dir::{Handle, errno};

const NFS4_ACL: &[u8] = b"system.nfs4_acl";
/// The others, such as SELinux labels, belong to the node and not to the data.
const KEPT: [&[u8]; 3] = [b"user.", b"system.posix_acl_", NFS4_ACL];
const INHERITANCE_FLAGS: u32 = 0b1011;
/// Linux allows no more for a value, or for the list of names.
const MOST_BYTES: usize = 64 << 10;

pub type Attributes = BTreeMap<Vec<u8>, Vec<u8>>;

/// Whether an NFSv4 ACL says more than a mode can. Servers make one up for every file.
fn says_more_than_a_mode(acl: &[u8]) -> bool {
    let word = |bytes: &[u8], index: usize| Some(u32::from_be_bytes(*bytes.get(index * 4..)?.first_chunk()?));
    let is_plain = || {
        let mut rest = acl.get(4..)?;
        for _ in 0..word(acl, 0)? {
            // An entry has a type, flags, a mask, and a name with its length.
            let length = usize::try_from(word(rest, 3)?).ok()?;
            let who = rest.get(16..)?.get(..length)?;
            let is_of_mode = [&b"OWNER@"[..], b"GROUP@", b"EVERYONE@"].contains(&who);
            (is_of_mode && word(rest, 1)? & INHERITANCE_FLAGS == 0).then_some(())?;
            rest = rest.get(16 + length.next_multiple_of(4)..)?;
        }
        Some(())
    };
    is_plain().is_none()
}

fn filled(read: impl FnOnce(SpareCapacity<u8>) -> rustix::io::Result<usize>) -> nix::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(MOST_BYTES);
    read(spare_capacity(&mut bytes)).map_err(errno)?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

pub fn read(handle: &Handle) -> nix::Result<Attributes> {
    let names = match handle.call(|| filled(|buffer| flistxattr(handle.file(), buffer))) {
        Err(Errno::EOPNOTSUPP) => Vec::new(),
        names => names?,
    };
    let mut attributes = Attributes::new();
    for name in names.split(|byte| *byte == 0).filter(|name| KEPT.iter().any(|kept| name.starts_with(kept))) {
        match handle.call(|| filled(|buffer| fgetxattr(handle.file(), OsStr::from_bytes(name), buffer))) {
            Err(Errno::ENODATA | Errno::EOPNOTSUPP) => {}
            Ok(acl) if name == NFS4_ACL && !says_more_than_a_mode(&acl) => {}
            value => drop(attributes.insert(name.into(), value?)),
        }
    }
    Ok(attributes)
}

/// Returns false if a server does not allow one of them. `may_have_others`: the copy is not new, or may have inherited.
pub fn copy(source: &Handle, copy: &Handle, may_have_others: bool) -> nix::Result<bool> {
    let mut is_whole = true;
    let mut tolerate = |errno| {
        use Errno::{E2BIG, EACCES, EINVAL, EOPNOTSUPP, EPERM, ERANGE};
        is_whole = false;
        if matches!(errno, E2BIG | EACCES | EINVAL | EOPNOTSUPP | EPERM | ERANGE) { Ok(()) } else { Err(errno) }
    };
    let mut read = |handle| read(handle).or_else(|errno| tolerate(errno).map(|()| Attributes::new()));
    let wanted = read(source)?;
    let present = if may_have_others { read(copy)? } else { Attributes::new() };
    // An NFSv4 ACL cannot be removed, and one that a share hands down may be what lets pods write.
    let extra = present.keys().filter(|name| !wanted.contains_key(*name) && *name != NFS4_ACL).map(|name| (name, None));
    // In this order an ACL comes last, since it may take away the right to set the others.
    let lacking = wanted.iter().rev().filter(|(name, value)| present.get(*name) != Some(value));
    for (name, value) in extra.chain(lacking.map(|(name, value)| (name, Some(&**value)))) {
        copy.set_attribute(OsStr::from_bytes(name), value).or_else(&mut tolerate)?;
    }
    Ok(is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acl(entries: &[(u32, &str)]) -> Vec<u8> {
        let mut bytes = Vec::from((entries.len() as u32).to_be_bytes());
        for (flags, who) in entries {
            bytes.extend([0, *flags, 0xff, who.len() as u32].iter().flat_map(|word| word.to_be_bytes()));
            bytes.extend(who.bytes());
            bytes.resize(bytes.len().next_multiple_of(4), 0);
        }
        bytes
    }

    #[test]
    fn only_an_acl_that_names_somebody_or_is_inherited_is_worth_keeping() {
        let plain = acl(&[(0, "OWNER@"), (0x40, "GROUP@"), (0, "EVERYONE@")]);
        assert!(!says_more_than_a_mode(&plain));
        assert!(says_more_than_a_mode(&acl(&[(0, "OWNER@"), (0, "1000")])));
        assert!(says_more_than_a_mode(&acl(&[(1, "OWNER@")])));
        assert!((0..plain.len()).all(|length| says_more_than_a_mode(&plain[..length])));
    }
}
