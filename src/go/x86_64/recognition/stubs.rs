//! The machine code of the functions through which Go calls the kernel.
//!
//! They are written in assembly, so no compiler option, stripping or renaming changes them.

pub const SYSCALL: &[u8] = b"\x0f\x05";

/// A whole function, around its one `syscall` instruction.
pub struct Stub {
    /// The start, which differs between releases.
    pub heads: &'static [&'static [u8]],
    /// The last instructions before the call. There is room for a jump, and they can run anywhere.
    pub movable: &'static [u8],
    pub tail: &'static [u8],
}

/// The runtime's `Syscall6`, which serves package syscall and, from Go 1.20, the poller.
pub const GENERAL: Stub = Stub {
    heads: &[b"\x49\x89\xf2\x48\x89\xfa"],
    movable: b"\x48\x89\xce\x48\x89\xdf",
    tail: b"\x48\x3d\x01\xf0\xff\xff\x76\x15\x48\xf7\xd8\x48\x89\xc1\x48\xc7\xc0\xff\xff\xff\xff\
            \x48\xc7\xc3\0\0\0\0\xc3\x48\x89\xd3\x48\xc7\xc1\0\0\0\0\xc3",
};

/// `runtime.exit`.
pub const EXIT: Stub =
    Stub { heads: &[b"\x8b\x7c\x24\x08"], movable: b"\xb8\xe7\0\0\0", tail: b"\xc3" };

/// `runtime.rt_sigaction`.
pub const SIGACTION: Stub = Stub {
    heads: &[b"\x48\x8b\x7c\x24\x08\x48\x8b\x74\x24\x10\x48\x8b\x54\x24\x18\x4c\x8b\x54\x24\x20"],
    movable: b"\xb8\x0d\0\0\0",
    tail: b"\x89\x44\x24\x28\xc3",
};

/// Go 1.19's `runtime.epollcreate1`, `epollctl` and `epollwait`.
pub const POLLER: [Stub; 3] = [
    Stub {
        heads: &[b"\x8b\x7c\x24\x08"],
        movable: b"\xb8\x23\x01\0\0",
        tail: b"\x89\x44\x24\x10\xc3",
    },
    Stub {
        heads: &[b"\x8b\x7c\x24\x08\x8b\x74\x24\x0c\x8b\x54\x24\x10\x4c\x8b\x54\x24\x18"],
        movable: b"\xb8\xe9\0\0\0",
        tail: b"\x89\x44\x24\x20\xc3",
    },
    Stub {
        heads: &[b"\x8b\x7c\x24\x08\x48\x8b\x74\x24\x10\x8b\x54\x24\x18\x44\x8b\x54\x24\x1c\
                   \x49\xc7\xc0\0\0\0\0"],
        movable: b"\xb8\x19\x01\0\0",
        tail: b"\x89\x44\x24\x20\xc3",
    },
];

/// `syscall.rawVforkSyscall`, with one, two or three arguments.
pub const VFORK: Stub = Stub {
    heads: &[
        b"\x48\x8b\x7c\x24\x10\x48\xc7\xc6\0\0\0\0\x48\xc7\xc2\0\0\0\0\
          \x49\xc7\xc2\0\0\0\0\x49\xc7\xc0\0\0\0\0\x49\xc7\xc1\0\0\0\0",
        b"\x48\x8b\x7c\x24\x10\x48\x8b\x74\x24\x18\x48\xc7\xc2\0\0\0\0\
          \x49\xc7\xc2\0\0\0\0\x49\xc7\xc0\0\0\0\0\x49\xc7\xc1\0\0\0\0",
        b"\x48\x8b\x7c\x24\x10\x48\x8b\x74\x24\x18\x48\x8b\x54\x24\x20\
          \x49\xc7\xc2\0\0\0\0\x49\xc7\xc0\0\0\0\0\x49\xc7\xc1\0\0\0\0",
    ],
    movable: b"\x48\x8b\x44\x24\x08\x41\x5c",
    tail: b"\x41\x54\x48\x3d\x01\xf0\xff\xff\x76\x12",
};

/// The length of the instruction that `code` starts with, if it is a move that can run anywhere. A C
/// compiler puts those between loading a call's number and making it.
pub fn simple_move(code: &[u8]) -> Option<usize> {
    let prefix = usize::from(code.first()? & 0xf0 == 0x40);
    // Another register, or a place just above the stack pointer.
    let operand = |bytes: &[u8]| match *bytes {
        [0xc0..=0xff, ..] => Some(1),
        [mode, 0x24, ..] if mode & 0xc7 == 0x04 => Some(2),
        [mode, 0x24, _, ..] if mode & 0xc7 == 0x44 => Some(3),
        _ => None,
    };
    let length = match &code[prefix..] {
        // xor, movsxd, mov and lea
        [0x31 | 0x63 | 0x89 | 0x8b | 0x8d, rest @ ..] => 1 + operand(rest)?,
        // movups and movaps
        [0x0f, 0x11 | 0x29, rest @ ..] => 2 + operand(rest)?,
        // mov of a constant
        [0xb9..=0xbf, _, _, _, _, ..] if prefix == 0 || code[0] == 0x41 => 5,
        _ => return None,
    };
    Some(prefix + length)
}
