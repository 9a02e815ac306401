//! Open files, and the descriptors that name them.

use std::os::fd::RawFd;

use libc::{POLLIN, POLLOUT};
use rsrust_os::{Errno, Result};

use super::epoll::Epoll;
use super::processes::{Descriptor, Pid};
use super::{FileId, Kernel, Kind};

pub struct File {
    pub(super) kind: Kind,
    /// Descriptors, and messages that carry it.
    pub(super) references: u32,
    is_nonblocking: bool,
    /// The epoll sets that it has been in.
    pub(super) watchers: Vec<FileId>,
}

impl Kernel {
    /// The file closes when the last reference that is taken to it is released.
    pub fn create(&mut self, kind: Kind) -> FileId {
        self.files.push(File { kind, references: 0, is_nonblocking: false, watchers: Vec::new() });
        FileId(self.files.len() - 1)
    }

    pub fn kind(&mut self, file: FileId) -> &mut Kind {
        &mut self.files[file.0].kind
    }

    pub fn is_open(&self, file: FileId) -> bool {
        self.files[file.0].references > 0
    }

    pub fn is_nonblocking(&mut self, file: FileId) -> &mut bool {
        &mut self.files[file.0].is_nonblocking
    }

    pub fn retain(&mut self, file: FileId) {
        self.files[file.0].references += 1;
    }

    pub fn release(&mut self, file: FileId) {
        self.files[file.0].references -= 1;
        if self.is_open(file) {
            return;
        }
        self.leave_epoll_sets(file);
        match self.kind(file) {
            Kind::Tcp(_) => self.close_socket(file),
            Kind::Unix(_) => self.close_unix(file),
            Kind::Epoll(set) => *set = Epoll::default(),
            Kind::Counter(_) | Kind::Kept | Kind::Memory(_) | Kind::Pipe(_) => {}
        }
    }

    pub fn descriptor(&mut self, process: Pid, fd: RawFd) -> Result<&mut Descriptor> {
        self.process(process).descriptors.get_mut(&fd).ok_or(Errno::BADF)
    }

    pub fn file(&mut self, process: Pid, fd: RawFd) -> Result<FileId> {
        Ok(self.descriptor(process, fd)?.file)
    }

    /// Gives the file the first free number from `lowest`.
    pub fn open(&mut self, process: Pid, lowest: RawFd, descriptor: Descriptor) -> Result<RawFd> {
        let owner = self.process(process);
        let free = (lowest..).find(|fd| !owner.descriptors.contains_key(fd));
        let free = free.filter(|_| !owner.is_out_of_descriptors || !descriptor.is_ours);
        self.retain(descriptor.file);
        if let Some(fd) = free {
            self.open_at(process, fd, descriptor);
        }
        self.release(descriptor.file);
        free.ok_or(Errno::MFILE)
    }

    /// As dup3.
    pub fn open_at(&mut self, process: Pid, fd: RawFd, descriptor: Descriptor) {
        self.retain(descriptor.file);
        let _ = self.close(process, fd);
        self.process(process).descriptors.insert(fd, descriptor);
    }

    pub fn close(&mut self, process: Pid, fd: RawFd) -> Result<()> {
        let owner = self.process(process);
        let file = owner.descriptors.remove(&fd).ok_or(Errno::BADF)?.file;
        // As with a POSIX lock, closing any descriptor of the file is enough.
        owner.rolls.retain(|roll| *roll != file);
        owner.rolls_being_left.retain(|roll| *roll != file);
        self.release(file);
        Ok(())
    }

    /// Every poll event that the file has now.
    pub fn events(&mut self, file: FileId) -> i16 {
        let readable_if = |is_readable| if is_readable { POLLIN } else { 0 };
        match self.kind(file) {
            Kind::Tcp(socket) => socket.poll(),
            Kind::Epoll(_) => readable_if(self.epoll_has_events(file)),
            Kind::Counter(count) => readable_if(*count > 0) | POLLOUT,
            Kind::Unix(socket) => readable_if(socket.is_readable()) | POLLOUT,
            Kind::Kept | Kind::Memory(_) => POLLIN | POLLOUT,
            Kind::Pipe(bytes) => readable_if(!bytes.is_empty()) | POLLOUT,
        }
    }

    pub fn count_up(&mut self, file: FileId) {
        let Kind::Counter(count) = self.kind(file) else { panic!("{file:?} is no eventfd") };
        *count += 1;
        self.wake(file, POLLIN);
    }

    pub fn count_down(&mut self, file: FileId) {
        let Kind::Counter(count) = self.kind(file) else { panic!("{file:?} is no eventfd") };
        *count -= 1;
        self.wake(file, POLLOUT);
    }

    pub fn take_count(&mut self, file: FileId) -> u64 {
        let Kind::Counter(count) = self.kind(file) else { panic!("{file:?} is no eventfd") };
        std::mem::take(count)
    }

    pub fn memory_if_any(&mut self, file: FileId) -> Option<&mut Vec<u8>> {
        if let Kind::Memory(bytes) = self.kind(file) { Some(bytes) } else { None }
    }

    pub fn memory(&mut self, file: FileId) -> &mut Vec<u8> {
        let (Kind::Memory(bytes) | Kind::Pipe(bytes)) = self.kind(file) else {
            panic!("{file:?} holds no bytes")
        };
        bytes
    }
}
