//! Descriptors of any kind.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Descriptors, Doorbells, Errno, Result};
use rustix::fs::OFlags;

use super::Sim;
use crate::kernel::{Descriptor, FileId, Kernel, Kind, Pid};
use crate::machine::{self, kernel, syscall};

pub(super) const FIRST_HIDDEN: RawFd = 1024;
pub(super) const FIRST_TRANSIENT: RawFd = 3;

thread_local! {
    /// The files that the library itself has put under its own descriptors, as for a relay.
    static REPLACED: RefCell<BTreeMap<(Pid, RawFd), FileId>> = RefCell::default();
}

/// A killed process leaves its entries behind, and the next run uses the same numbers.
pub fn forget_descriptors() {
    REPLACED.take();
}

/// A descriptor of the library's.
#[derive(Debug)]
pub struct Owned {
    fd: RawFd,
    process: Pid,
    file: FileId,
}

impl Owned {
    pub(super) fn open(
        kernel: &mut Kernel,
        process: Pid,
        lowest: RawFd,
        file: FileId,
    ) -> Result<Self> {
        let fd = kernel.open(process, lowest, file.for_the_library())?;
        REPLACED.with_borrow_mut(|all| all.remove(&(process, fd)));
        Ok(Self { fd, process, file })
    }

    pub(super) fn file(&self) -> FileId {
        self.file
    }

    pub(super) fn inherited_by(&self, process: Pid) -> Self {
        Self { process, ..*self }
    }
}

impl AsRawFd for Owned {
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let Self { fd, process: owner, file } = *self;
        syscall(format_args!("close({fd})"), |kernel, process| {
            assert_eq!(process, owner, "a child drops a descriptor of its parent's");
            let file = REPLACED.with_borrow_mut(|all| all.remove(&(process, fd))).unwrap_or(file);
            assert_eq!(kernel.file(process, fd), Ok(file), "descriptor {fd} is no longer ours");
            kernel.close(process, fd).expect("it is open")
        });
    }
}

/// A step on the file that `fd` names.
pub(super) fn on_file<T: std::fmt::Debug>(
    name: &str,
    fd: RawFd,
    work: impl FnOnce(&mut Kernel, FileId) -> Result<T>,
) -> Result<T> {
    syscall(format_args!("{name}({fd})"), |kernel, process| {
        let file = kernel.file(process, fd)?;
        work(kernel, file)
    })
}

/// As `Hidden::make` does on Linux.
fn refuse_in_borrowed_memory(kernel: &mut Kernel, process: Pid) -> Result<()> {
    if kernel.process(process).memory == process { Ok(()) } else { Err(Errno::PERM) }
}

pub(super) fn counter(initial: u32) -> Result<Owned> {
    syscall(format_args!("eventfd"), |kernel, process| {
        refuse_in_borrowed_memory(kernel, process)?;
        let file = kernel.create(Kind::Counter(initial.into()));
        Owned::open(kernel, process, FIRST_HIDDEN, file)
    })
}

pub(super) fn kept(lowest: RawFd) -> Result<Owned> {
    syscall(format_args!("open"), |kernel, process| {
        let file = kernel.create(Kind::Kept);
        Owned::open(kernel, process, lowest, file)
    })
}

impl Descriptors for Sim {
    type Hidden = Owned;
    type Transient = Owned;

    fn try_making_descriptors<T>(work: impl FnOnce() -> T) -> Option<T> {
        Some(work())
    }

    fn first_number(file: &Owned) -> RawFd {
        file.as_raw_fd()
    }

    fn hide(fd: RawFd) -> Result<Owned> {
        let process = machine::current_process();
        on_file("hide", fd, |kernel, file| Owned::open(kernel, process, FIRST_HIDDEN, file))
    }

    fn hidden_count() -> usize {
        let process = machine::current_process();
        kernel(|kernel| kernel.process(process).descriptors.range(FIRST_HIDDEN..).count())
    }

    fn descriptor_limit() -> u64 {
        2048
    }

    fn is_close_on_exec(fd: RawFd) -> Result<bool> {
        syscall(format_args!("is_close_on_exec({fd})"), |kernel, process| {
            Ok(kernel.descriptor(process, fd)?.closes_on_exec)
        })
    }

    fn inode(fd: RawFd) -> Result<u64> {
        on_file("inode", fd, |_, file| Ok(file.0 as u64))
    }

    fn status_flags(fd: RawFd) -> OFlags {
        match on_file("is_nonblocking", fd, |kernel, file| Ok(*kernel.is_nonblocking(file))) {
            Ok(true) => OFlags::RDWR | OFlags::NONBLOCK,
            Ok(false) => OFlags::RDWR,
            Err(_) => OFlags::empty(),
        }
    }

    fn replace(source: RawFd, target: RawFd, closes_on_exec: bool) -> Result<()> {
        // In mid-swap a socket is in no epoll set. That is too brief for a relative to meet by chance.
        let turns = kernel(|kernel| if kernel.rng.bool() { kernel.rng.u32(..20) } else { 0 });
        (0..turns).for_each(|_| machine::yield_now());
        syscall(format_args!("dup3({source}, {target})"), |kernel, process| {
            let file = kernel.file(process, source)?;
            let is_ours = kernel.descriptor(process, target).is_ok_and(|it| it.is_ours);
            if is_ours {
                REPLACED.with_borrow_mut(|all| all.insert((process, target), file));
            }
            kernel.open_at(process, target, Descriptor { file, closes_on_exec, is_ours });
            Ok(())
        })
    }

    fn eventfd(initial: u32) -> Result<Owned> {
        counter(initial)
    }

    fn epoll() -> Result<Owned> {
        syscall(format_args!("epoll_create"), |kernel, process| {
            refuse_in_borrowed_memory(kernel, process)?;
            let file = kernel.create(Kind::Epoll(Default::default()));
            Owned::open(kernel, process, FIRST_HIDDEN, file)
        })
    }

    fn notify(eventfd: RawFd) {
        let file = on_file("notify", eventfd, |_, file| Ok(file)).expect("an eventfd");
        kernel(|kernel| kernel.count_up(file));
    }

    fn drain(eventfd: RawFd) {
        on_file("drain", eventfd, |kernel, file| Ok(kernel.take_count(file))).expect("an eventfd");
    }

    fn socket_pair() -> Result<[Owned; 2]> {
        syscall(format_args!("socketpair"), |kernel, process| {
            // Both are opened in one step, so if the first succeeds the second does.
            let ends = kernel.create_unix_pair();
            let [one, other] = ends.map(|end| Owned::open(kernel, process, FIRST_HIDDEN, end));
            Ok([one?, other?])
        })
    }

    fn send_descriptor(socket: RawFd, label: u64, content: RawFd) -> Result<()> {
        syscall(format_args!("send_descriptor({socket}, {label}, {content})"), |kernel, process| {
            let (socket, content) = (kernel.file(process, socket)?, kernel.file(process, content)?);
            kernel.send_file(socket, label, content)
        })
    }

    fn receive_descriptor(socket: RawFd, peek: bool) -> Result<(u64, Owned)> {
        let process = machine::current_process();
        on_file("receive_descriptor", socket, |kernel, socket| {
            let (label, file) = kernel.receive_file(socket, peek)?;
            let received = Owned::open(kernel, process, FIRST_TRANSIENT, file);
            kernel.release(file);
            Ok((label, received.map_err(|_| Errno::BADMSG)?))
        })
    }
}

impl Doorbells for Sim {
    fn create_doorbell() -> Result<Owned> {
        syscall(format_args!("create_doorbell"), |kernel, process| {
            let file = kernel.create(Kind::Counter(1 << 62));
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        })
    }

    fn ring_doorbell(doorbell: RawFd) -> Result<()> {
        on_file("ring_doorbell", doorbell, |kernel, file| {
            kernel.count_down(file);
            Ok(())
        })
    }
}
