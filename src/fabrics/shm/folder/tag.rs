//! The TTL that tells one network namespace's SYNs from every other's.
//!
//! A namespace holds its tag by a lock on one byte of the folder itself, at an offset made of the
//! tag and the namespace. That needs no file, and ends with the namespace's last process.

use std::os::fd::AsFd;

use rustix::io::Errno;

use crate::sys::{self, ByteLock};

const OFFSETS_PER_TAG: i64 = 1 << 48;

/// A TTL of the form 4n + 3, so that it survives three routers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag(u8);

impl Tag {
    /// All but those that 64, 128 and 255, the usual defaults, would pass for.
    fn all() -> impl Iterator<Item = Self> + Clone {
        (71..=251).step_by(4).filter(|ttl| !matches!(ttl, 127 | 131)).map(Self)
    }

    pub(super) fn from_ttl(ttl: u8) -> Option<Self> {
        Self::all().find(|tag| tag.0 == ttl | 3)
    }

    pub(super) fn ttl(self) -> u8 {
        self.0
    }

    pub(super) fn name(self, client_port: u16) -> String {
        format!("{}-{client_port}", self.0)
    }
}

/// A number that the kernel gives to no other network namespace until it restarts. Needs Linux 5.14.
pub fn namespace_of(socket: impl AsFd) -> Result<u64, Errno> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let mut cookie = [0; 8];
    sys::option(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, &mut cookie)?;
    Ok(u64::from_ne_bytes(cookie))
}

/// Locks first and looks second, so of two rivals at least one sees the other. The processes of
/// one namespace try the tags in one order, and so come to share a tag.
pub(super) fn lease(folder: impl AsFd, namespace: u64) -> Result<Tag, Errno> {
    let count = Tag::all().count();
    for tag in Tag::all().cycle().skip(namespace as usize % count).take(count) {
        let first = i64::from(tag.0) * OFFSETS_PER_TAG;
        let own = first + 1 + (namespace % (OFFSETS_PER_TAG as u64 - 2)) as i64;
        sys::lock_bytes(&folder, ByteLock::Share, own..own + 1)?;
        let is_taken = |bytes| sys::lock_bytes(&folder, ByteLock::Test, bytes);
        if !is_taken(first..own)? && !is_taken(own + 1..first + OFFSETS_PER_TAG)? {
            return Ok(tag);
        }
        sys::lock_bytes(&folder, ByteLock::Release, own..own + 1)?;
    }
    Err(Errno::USERS)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn no_two_namespaces_hold_one_tag() {
        let folder = tempfile::tempdir().unwrap();
        let take = |namespace| {
            let lock = File::open(&folder).unwrap();
            lease(&lock, namespace).map(|tag| (tag, lock))
        };
        // All of them would like the same one.
        let mut held: Vec<_> = (0..44).map(|n| take(44 * n).unwrap()).collect();
        assert!(held.iter().map(|(tag, _)| *tag).eq(Tag::all()));
        assert_eq!(take(44 * 7).unwrap().0, held[7].0);
        assert_eq!(take(1).unwrap_err(), Errno::USERS);
        let (freed, _) = held.remove(20);
        drop(held.remove(0));
        assert_eq!(take(1).unwrap().0, freed);
    }

    #[test]
    fn a_default_ttl_is_no_tag() {
        for default in [64, 128, 255] {
            assert!((default - 3..=default).all(|ttl| Tag::from_ttl(ttl).is_none()));
        }
    }
}
