//! Which path a connection takes, and why. Codes and names are published: append, never renumber.

use std::{fmt, io};

use crate::CompletionStatus;

macro_rules! vocabulary {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident = $code:literal, $name:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum $kind {
            $($variant = $code,)*
        }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn from_code(code: u8) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| *known as u8 == code)
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }
        }
    };
}

vocabulary! {
    /// The way that bytes travel.
    Path {
        Tcp = 0, "tcp";
        Shm = 1, "shm";
        Rdma = 2, "rdma";
    }
}

vocabulary! {
    /// Which end of a connection a process holds: the one that connected, or the one that accepted.
    Role {
        Client = 1, "client";
        Server = 2, "server";
    }
}

vocabulary! {
    /// The cause that keeps a connection off a lane.
    Reason {
        NotBusy = 0, "not-busy";
        Connecting = 1, "setting-up";
        PlainPeer = 2, "plain-peer";
        Rule = 3, "rule";
        FabricOff = 4, "fabric-off";
        NoDevice = 5, "no-device";
        NoRoute = 6, "no-route";
        Memlock = 7, "memlock";
        DeviceLimit = 8, "device-limit";
        Budget = 9, "budget";
        SetupFailed = 10, "setup-failed";
        Untrusted = 11, "untrusted-peer";
        Version = 12, "peer-version";
        UnseenIo = 13, "unseen-io";
        Exec = 14, "exec";
        Passed = 15, "passed";
        Stdio = 16, "stdio";
        Unsupported = 17, "unsupported-call";
        Seccomp = 18, "seccomp";
        Shared = 19, "shared";
        PeerLeft = 20, "peer-left";
        LinkFailed = 21, "link-failed";
        Idle = 22, "idle";
        Credentials = 23, "credentials";
        Descriptors = 24, "descriptors";
        Protocol = 25, "protocol-error";
        OtherNamespace = 26, "other-namespace";
        UnmappedUser = 27, "unmapped-user";
        PeerClosed = 28, "peer-closed";
        Overflow = 29, "overflow";
        Rendezvous = 30, "rendezvous";
        Protected = 31, "protected";
        Unproven = 32, "unproven";
        SwitchedOff = 33, "switched-off";
        Observed = 34, "observed";
        NoGain = 35, "no-gain";
    }
}

vocabulary! {
    /// One step of setting up or running a lane.
    Step {
        LoadLibrary = 1, "load_library";
        CreateChannel = 2, "create_channel";
        CreateId = 3, "create_id";
        Bind = 4, "bind";
        Listen = 5, "listen";
        ResolveAddr = 6, "resolve_addr";
        ResolveRoute = 7, "resolve_route";
        OpenDevice = 8, "open_device";
        AllocPd = 9, "alloc_pd";
        CreateCompChannel = 10, "create_comp_channel";
        CreateCq = 11, "create_cq";
        CreateQp = 12, "create_qp";
        ModifyQp = 13, "modify_qp";
        Map = 14, "mmap";
        RegMr = 15, "reg_mr";
        Connect = 16, "connect";
        Accept = 17, "accept";
        Authenticate = 18, "authenticate";
        Post = 19, "post";
        Complete = 20, "complete";
        Memfd = 21, "memfd";
        CheckOwner = 22, "check_owner";
        StartThread = 23, "start_thread";
        OpenFolder = 24, "open_folder";
        Probe = 25, "probe";
        StandDown = 26, "stand_down";
        CheckOptions = 27, "check_options";
        Exchange = 28, "exchange";
        ChooseRail = 29, "choose_rail";
    }
}

/// A failed step with the errno it really gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub reason: Reason,
    pub step: Step,
    pub errno: i32,
    /// Bytes asked for, where the step concerns memory; otherwise 0.
    pub wanted: u64,
    /// The limit in bytes that refused them, where known; otherwise 0.
    pub limit: u64,
    pub completion: CompletionStatus,
}

impl Failure {
    pub const fn new(step: Step, errno: i32) -> Self {
        Self {
            reason: Reason::SetupFailed,
            step,
            errno,
            wanted: 0,
            limit: 0,
            completion: CompletionStatus::NONE,
        }
    }

    #[must_use]
    pub const fn because(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    /// The errno's own text, unless that would mislead.
    pub fn cause(&self) -> String {
        match self.reason {
            _ if self.step == Step::StandDown => "later bytes took TCP, uncounted".into(),
            _ if self.completion != CompletionStatus::NONE => {
                format!("{}; {}", io::Error::from_raw_os_error(self.errno), self.completion)
            }
            Reason::NoRoute if self.step == Step::ChooseRail && self.errno == libc::EPERM => {
                "TCP's path may be encrypted, so other rails need RSRUST_RAILS=on".into()
            }
            Reason::Unsupported if self.step == Step::CheckOptions => {
                "an option is set that only TCP can honour".into()
            }
            Reason::Protected if self.errno == libc::EKEYREJECTED => {
                "its segments are signed".into()
            }
            Reason::Protected if self.errno == libc::EMSGSIZE => {
                "its packets are wrapped, as by IPsec".into()
            }
            Reason::Unproven if self.errno == libc::ENODATA => "too little has been sent".into(),
            Reason::Unproven if self.errno == libc::EOPNOTSUPP => {
                "the kernel does not show the connection's headers".into()
            }
            Reason::Unproven if self.errno == libc::EADDRINUSE => {
                "its sequence numbers follow from an earlier connection's".into()
            }
            Reason::Unproven => "NAT has given another connection its addresses".into(),
            Reason::UnmappedUser => "the peer's user is not mapped".into(),
            Reason::Rendezvous if self.errno == libc::EPERM && self.step == Step::OpenFolder => {
                "anyone may write to it, and it is not sticky".into()
            }
            Reason::Seccomp if self.step == Step::Probe && self.errno == libc::ENOSYS => {
                "the filter would kill the program".into()
            }
            _ => io::Error::from_raw_os_error(self.errno).to_string(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.reason.name(), self.step.name(), self.cause())
    }
}

impl std::error::Error for Failure {}
