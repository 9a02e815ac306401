//! Loads a second, dynamic program beside the static one, as the kernel would have loaded it.
//!
//! That host is the `rsrust` command. The dynamic loader brings in libc and the library for it, and
//! it then starts the static program.

use std::ffi::{CStr, CString, OsStr, c_long};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use libc::{AT_BASE, AT_ENTRY, AT_NULL, AT_PHDR, AT_PHNUM, AT_RANDOM, user_regs_struct};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use rustix::rand::{GetRandomFlags, getrandom};

use super::tracee::Tracee;
use crate::arch::handover::{self, Handover};
use crate::arch::recognition::Mapped;
use crate::arch::sys::PAGE;

/// Besides the lists of arguments and variables.
const STACK_SIZE: usize = 1 << 20;
/// These would not have reached a static program, and must not reach its host.
const HIDDEN: [&[u8]; 3] = [b"LD_", b"MALLOC_", b"GLIBC_TUNABLES="];

pub struct Plan<'a> {
    pub path: &'a CStr,
    pub preload: &'a CStr,
    pub environment: &'a [&'a CStr],
    /// The addresses in the program's file of its entry point and of a `syscall` instruction.
    pub entry: usize,
    pub syscall: usize,
}

struct Host<'a> {
    tracee: &'a Tracee,
    syscall: usize,
    /// The top of the free part of the host's stack.
    stack: usize,
}

/// A file that has been mapped there.
struct Object {
    base: usize,
    entry: usize,
    headers: usize,
    header_count: usize,
    loader: Option<CString>,
}

/// Takes the registers that start the program, and returns those that start its host.
pub fn load(
    tracee: &Tracee,
    start: &user_regs_struct,
    plan: &Plan<'_>,
) -> io::Result<user_regs_struct> {
    let (stack, entry) = (start.rsp as usize, start.rip as usize);
    let mut words = (stack..).step_by(8).map(|at| tracee.read(at));
    let mut take = |count: usize| words.by_ref().take(count).collect::<io::Result<Vec<_>>>();
    let count = take(1)?[0];
    let (arguments, variables) = (take(count + 1)?, take(plan.environment.len() + 1)?);
    let mut auxiliary = Vec::new();
    while let [key, value] = take(2)?[..]
        && key as u64 != AT_NULL
    {
        auxiliary.push((key as u64, value));
    }
    let given = |wanted| auxiliary.iter().find(|(key, _)| *key == wanted).map_or(0, |pair| pair.1);

    let bias = entry.wrapping_sub(plan.entry);
    let mut host = Host { tracee, syscall: plan.syscall.wrapping_add(bias), stack: 0 };
    // The file may have been replaced since it was read.
    if tracee.read(host.syscall)? as u16 != 0x050f {
        return Err(io::Error::other("the program has changed"));
    }
    let size = STACK_SIZE + 8 * (arguments.len() + variables.len());
    host.stack = host.reserve(size)? + size;
    let command = CString::new(std::env::current_exe()?.into_os_string().into_vec())?;
    let program = host.map(&command)?;
    let loader = host.map(&program.loader.ok_or(io::Error::other("rsrust is static"))?)?;

    let handover = Handover {
        stack,
        entry,
        headers: given(AT_PHDR),
        header_count: given(AT_PHNUM),
        bias,
        tracer: std::process::id() as usize,
        path: host.push(plan.path.to_bytes_with_nul())?,
        command: host.push(command.to_bytes_with_nul())?,
        preload: host.push(plan.preload.to_bytes_with_nul())?,
    };
    // Its own stack guard tells the host's threads from those of a static C library.
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let changed = [
        (AT_PHDR, program.headers),
        (AT_PHNUM, program.header_count),
        (AT_ENTRY, program.entry),
        (AT_BASE, loader.base),
        (AT_RANDOM, host.push(&random)?),
        (handover::KEY, host.push(handover.as_bytes())?),
        (AT_NULL, 0),
    ];
    auxiliary.retain(|(key, _)| changed.iter().all(|(other, _)| other != key));

    let mut words = vec![count];
    words.extend(arguments);
    words.push(host.push(&[b"LD_PRELOAD=", plan.preload.to_bytes_with_nul()].concat())?);
    // A thread can register only one area, and a static C library has its own.
    words.push(host.push(b"GLIBC_TUNABLES=glibc.pthread.rseq=0\0")?);
    let shown =
        plan.environment.iter().zip(variables).filter(|(text, _)| is_shown(text.to_bytes()));
    words.extend(shown.map(|(_, address)| address).chain([0]));
    words.extend(
        auxiliary.into_iter().chain(changed).flat_map(|(key, value)| [key as usize, value]),
    );
    let rsp = host.push(&words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>())?;
    Ok(user_regs_struct { rip: loader.entry as u64, rsp: rsp as u64, ..*start })
}

fn is_shown(variable: &[u8]) -> bool {
    variable.starts_with(b"LD_LIBRARY_PATH=")
        || !HIDDEN.iter().any(|name| variable.starts_with(name))
}

impl Host<'_> {
    fn call(&self, number: c_long, arguments: [usize; 6]) -> io::Result<usize> {
        self.tracee.syscall(self.syscall, number, arguments)
    }

    fn reserve(&self, size: usize) -> io::Result<usize> {
        let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        self.call(libc::SYS_mmap, [0, size, access as usize, flags as usize, usize::MAX, 0])
    }

    fn push(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stack = (self.stack - bytes.len()) / 16 * 16;
        self.tracee.write(self.stack, bytes).map(|()| self.stack)
    }

    fn map(&mut self, path: &CStr) -> io::Result<Object> {
        let file = Mapped::new(&File::open(OsStr::from_bytes(path.to_bytes()))?)?;
        let name = self.push(path.to_bytes_with_nul())?;
        let fd = self.call(libc::SYS_openat, [libc::AT_FDCWD as usize, name, 0, 0, 0, 0])?;
        let object = self.map_segments(&file, fd);
        self.call(libc::SYS_close, [fd, 0, 0, 0, 0, 0])?;
        object
    }

    fn map_segments(&self, file: &Mapped, fd: usize) -> io::Result<Object> {
        let elf = file.elf()?;
        let segments = elf.segments().filter(|_| elf.ehdr.e_type == libc::ET_DYN);
        let segments = segments.ok_or(io::Error::other("rsrust is not position-independent"))?;
        let loads = || segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        let size = loads().map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0);
        let base = self.reserve(size as usize)?;
        for segment in loads() {
            let (start, lead) = (base + segment.p_vaddr as usize, segment.p_vaddr as usize % PAGE);
            let (end, offset) = (start + segment.p_filesz as usize, segment.p_offset as usize);
            let has = |flag, access| if segment.p_flags & flag != 0 { access } else { 0 };
            let access = PROT_READ | has(libc::PF_W, PROT_WRITE) | has(libc::PF_X, PROT_EXEC);
            let (at, flags) = (start - lead, (MAP_PRIVATE | MAP_FIXED) as usize);
            self.call(libc::SYS_mmap, [at, end - at, access as usize, flags, fd, offset - lead])?;
            if segment.p_memsz > segment.p_filesz && end % PAGE != 0 {
                // The zeroed data begins inside the file's last page, and perhaps inside a word.
                let mut rest = self.tracee.read(end / 8 * 8)?.to_ne_bytes()[..end % 8].to_vec();
                rest.resize(PAGE - end / 8 * 8 % PAGE, 0);
                self.tracee.write(end / 8 * 8, &rest)?;
            }
        }
        let loader = segments.iter().find(|segment| segment.p_type == libc::PT_INTERP);
        let loader =
            loader.and_then(|name| CStr::from_bytes_until_nul(elf.segment_data(&name).ok()?).ok());
        Ok(Object {
            base,
            entry: base + elf.ehdr.e_entry as usize,
            headers: base + elf.ehdr.e_phoff as usize,
            header_count: elf.ehdr.e_phnum.into(),
            loader: loader.map(CStr::to_owned),
        })
    }
}
