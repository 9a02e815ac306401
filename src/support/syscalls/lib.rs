//! The system calls and address families that the library uses of its own accord.
//!
//! The doctor holds a unit's sandbox against these lists, and a test holds them against strace.

/// Makes a table of `SYS_` constants, by purpose.
macro_rules! calls {
    ($($purpose:ident: $($constant:ident)*;)*) => {
        &[$($($crate::Call {
            constant: stringify!($constant),
            number: libc::$constant,
            purpose: $crate::Purpose::$purpose,
        },)*)*]
    };
}

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
pub mod filter;

/// What a call is first needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Every program, with or without a socket.
    Load,
    /// Following a connection, and a lane in shared memory.
    Lane,
    /// Sharing a lane with a relative, or handing it to another program.
    Handover,
    /// Meeting in a rendezvous folder.
    Folder,
    Rdma,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    constant: &'static str,
    pub number: libc::c_long,
    pub purpose: Purpose,
}

impl Call {
    pub fn name(&self) -> &'static str {
        self.constant.trim_start_matches("SYS_")
    }

    /// Whether the program would notice nothing if a filter failed it.
    pub fn may_fail(&self) -> bool {
        match self.number {
            // Podman refuses it.
            libc::SYS_vmsplice => true,
            // Unread bytes cannot be handed on without these.
            libc::SYS_clone | libc::SYS_socketpair | libc::SYS_wait4 => false,
            _ => self.purpose > Purpose::Lane,
        }
    }

    /// Whether it moves a socket's bytes, with flags that the program may never use.
    pub fn moves_bytes(&self) -> bool {
        [libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_sendmsg, libc::SYS_sendto]
            .contains(&self.number)
    }
}

const COMMON: &[Call] = calls! {
    Load: SYS_close SYS_fcntl SYS_fstat SYS_futex SYS_geteuid SYS_getpid SYS_gettid SYS_madvise
        SYS_mmap SYS_mprotect SYS_mremap SYS_munmap SYS_newfstatat SYS_openat SYS_prlimit64 SYS_read
        SYS_readlinkat SYS_rt_sigaction SYS_rt_sigprocmask SYS_getcwd SYS_write SYS_clock_gettime
        SYS_exit_group SYS_getsockopt;
    Lane: SYS_accept4 SYS_bind SYS_connect SYS_dup3 SYS_epoll_create1 SYS_epoll_ctl SYS_epoll_pwait
        SYS_eventfd2 SYS_fchmod SYS_fstatfs SYS_ftruncate SYS_getpeername SYS_getrandom
        SYS_getsockname SYS_ioctl SYS_listen SYS_memfd_create SYS_nanosleep SYS_ppoll SYS_preadv2
        SYS_recvfrom SYS_recvmsg SYS_rt_tgsigqueueinfo SYS_sched_getaffinity SYS_sched_yield
        SYS_sendmsg SYS_sendto SYS_setsockopt SYS_shutdown SYS_socket SYS_tgkill SYS_lseek
        SYS_pread64 SYS_pwritev2 SYS_vmsplice SYS_sigaltstack;
    Handover: SYS_clone SYS_close_range SYS_getdents64 SYS_kill SYS_pidfd_open SYS_pipe2 SYS_prctl
        SYS_setsid SYS_socketpair SYS_wait4 SYS_chdir SYS_execve SYS_exit;
    Folder: SYS_fchmodat SYS_unlinkat;
    Rdma: SYS_clone3 SYS_getcpu SYS_rseq SYS_set_robust_list;
};

pub fn calls() -> impl Iterator<Item = &'static Call> {
    COMMON.iter().chain(arch::CALLS)
}

/// Those that a process may come to make.
pub fn needed(has_folder: bool, has_rdma: bool) -> impl Iterator<Item = &'static Call> {
    calls().filter(move |call| match call.purpose {
        Purpose::Folder => has_folder,
        Purpose::Rdma => has_rdma,
        _ => true,
    })
}

/// Whether the program would notice nothing if a filter refused this family. A relay needs `AF_INET`.
pub fn family_may_fail(family: libc::c_int) -> bool {
    family != libc::AF_INET
}

/// Those that it makes sockets in. It can do without `AF_NETLINK`.
pub const FAMILIES: [(&str, libc::c_int); 4] = [
    ("AF_UNIX", libc::AF_UNIX),
    ("AF_NETLINK", libc::AF_NETLINK),
    ("AF_INET", libc::AF_INET),
    ("AF_INET6", libc::AF_INET6),
];
