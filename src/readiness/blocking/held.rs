//! How a splice or a sendfile keeps its pipe or file when another thread closes the number.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Errno, Os, Result};
use rsrust_registry::{Entry, HeldFile, Registry};
use rsrust_socket::SocketId;

/// One call's place among the held files.
#[derive(Clone, Copy)]
pub struct Hold(usize);

impl Hold {
    pub fn begin<O: Os>(registry: &Registry<O>, socket: SocketId, fd: RawFd) -> Self {
        if !registry.table().is_tracked(fd) {
            registry.table().insert(fd, Entry::Watched);
        }
        let mut all = registry.held_files.0.lock();
        let index = all.iter().position(Option::is_none).unwrap_or(all.len());
        if index == all.len() {
            all.push(None);
        }
        all[index] = Some(HeldFile { socket, number: Some(fd), copy: None, has_bytes: false });
        Self(index)
    }

    pub fn end<O: Os>(self, registry: &Registry<O>) {
        let held = registry.held_files.0.lock()[self.0].take();
        drop(held);
    }

    fn with<O: Os, T>(self, registry: &Registry<O>, work: impl FnOnce(&mut HeldFile<O>) -> T) -> T {
        work(registry.held_files.0.lock()[self.0].as_mut().expect("the call has not ended"))
    }

    /// Fails if the file was closed with no descriptor to spare.
    pub fn fd<O: Os>(self, registry: &Registry<O>) -> Result<RawFd> {
        self.with(registry, |held| held.copy.as_ref().map(AsRawFd::as_raw_fd).or(held.number))
            .ok_or(Errno::BADF)
    }

    /// Call before a poll of a pipe, which looks the number up again each time that it wakes.
    pub fn make_copy<O: Os>(self, registry: &Registry<O>) {
        O::on_spare_stack(|| self.with(registry, HeldFile::make_copy));
    }

    pub fn set_has_bytes<O: Os>(self, registry: &Registry<O>, has_bytes: bool) {
        self.with(registry, |held| held.has_bytes = has_bytes);
    }

    /// Whether another splice into the socket has bytes that must be sent before this one's.
    pub fn is_behind_another<O: Os>(self, registry: &Registry<O>) -> bool {
        let socket = self.with(registry, |held| held.socket);
        let all = registry.held_files.0.lock();
        all.iter().flatten().any(|other| other.socket == socket && other.has_bytes)
    }
}

/// Call while `fd` still names its file, with no lock held.
pub fn before_close<O: Os>(registry: &Registry<O>, fd: RawFd) {
    let files = &registry.held_files.0;
    let next_user = || {
        let all = files.lock();
        all.iter().flatten().find(|held| held.number == Some(fd)).map(|held| held.socket)
    };
    while let Some(socket) = next_user() {
        // A step that has the connection's lock may be about to use the number.
        let _conn = registry.find(socket);
        for held in files.lock().iter_mut().flatten() {
            if held.socket == socket && held.number == Some(fd) {
                held.make_copy();
                held.number = None;
            }
        }
    }
}
