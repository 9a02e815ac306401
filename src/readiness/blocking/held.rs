//! The pipes and files of the splices and sendfiles that are under way.
//!
//! The kernel's call holds a file and not its number. Ours gets a copy when another thread closes
//! the number. One made sooner would cost the program its record locks when we closed it.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Errno, Mutex, Os, Result};
use rsrust_socket::SocketId;

use crate::registry::Registry;
use crate::table::Entry;

pub struct HeldFiles<O: Os>(Mutex<O, Vec<Option<Held<O>>>>);

impl<O: Os> Default for HeldFiles<O> {
    fn default() -> Self {
        Self(Default::default())
    }
}

struct Held<O: Os> {
    socket: SocketId,
    /// `None` once the program has closed it.
    number: Option<RawFd>,
    copy: Option<O::Hidden>,
    /// The call has taken bytes from its pipe, and has yet to send them.
    has_bytes: bool,
}

impl<O: Os> Held<O> {
    fn make_copy(&mut self) {
        if let (Some(number), None) = (self.number, &self.copy) {
            self.copy = O::hide(number).ok();
        }
    }
}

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
        all[index] = Some(Held { socket, number: Some(fd), copy: None, has_bytes: false });
        Self(index)
    }

    pub fn end<O: Os>(self, registry: &Registry<O>) {
        let held = registry.held_files.0.lock()[self.0].take();
        drop(held);
    }

    fn with<O: Os, T>(self, registry: &Registry<O>, work: impl FnOnce(&mut Held<O>) -> T) -> T {
        work(registry.held_files.0.lock()[self.0].as_mut().expect("the call has not ended"))
    }

    /// Fails if the file was closed with no descriptor to spare.
    pub fn fd<O: Os>(self, registry: &Registry<O>) -> Result<RawFd> {
        self.with(registry, |held| held.copy.as_ref().map(AsRawFd::as_raw_fd).or(held.number))
            .ok_or(Errno::BADF)
    }

    /// Call before a poll of a pipe, which looks the number up again each time that it wakes.
    pub fn make_copy<O: Os>(self, registry: &Registry<O>) {
        O::on_spare_stack(|| self.with(registry, Held::make_copy));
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
