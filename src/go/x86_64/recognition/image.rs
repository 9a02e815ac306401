//! A program's code, in this process or in a file.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ptr::null_mut;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use libc::{Elf64_Phdr, PF_R, PF_W, PF_X, PT_INTERP, PT_LOAD, PT_PHDR, PT_TLS};
use rustix::mm::{MapFlags, ProtFlags};

use crate::arch::handover::Handover;
use crate::arch::sys;

/// The program of this process.
pub struct Loaded {
    headers: &'static [Elf64_Phdr],
    bias: usize,
}

/// The parts of a program that recognition reads.
pub struct Image<'a> {
    /// The executable segments, each with its address.
    pub code: Vec<(usize, &'a [u8])>,
    /// Older linkers put constants in the same segment as the code.
    pub code_holds_data: bool,
    pub has_static_libc: bool,
}

impl Loaded {
    pub fn find(handover: Option<&Handover>) -> Option<Self> {
        let (at, count) = match handover {
            Some(handover) => (handover.headers, handover.header_count),
            None => (sys::auxiliary(libc::AT_PHDR), sys::auxiliary(libc::AT_PHNUM)),
        };
        // SAFETY: these are the headers that the kernel or the dynamic loader mapped.
        let headers = unsafe { std::slice::from_raw_parts(at as *const Elf64_Phdr, count) };
        let own = headers.iter().find(|header| header.p_type == PT_PHDR);
        let bias = own.map(|own| at.wrapping_sub(own.p_vaddr as usize));
        Some(Self { headers, bias: handover.map(|handover| handover.bias).or(bias)? })
    }

    /// A quick test, as every program pays for it. Go's linker puts the build information first in
    /// the data, and has any other linker export this symbol. A look-up that fails would start the
    /// program's malloc, for its message.
    pub fn looks_like_go(&self, may_be_defined: fn(&CStr) -> bool) -> bool {
        const SYMBOL: &CStr = c"_cgo_topofstack";
        let has_information = |data: &[u8]| data.starts_with(b"\xff Go buildinf:");
        self.segments(PF_W).any(|(_, data)| has_information(data))
            // SAFETY: the name is a C string. A failure's message is not left for the program.
            || may_be_defined(SYMBOL) && unsafe {
                !libc::dlsym(libc::RTLD_DEFAULT, SYMBOL.as_ptr()).is_null()
                    || libc::dlerror().is_null()
            }
    }

    pub fn image(&self) -> Image<'static> {
        let kinds: Vec<_> = self.headers.iter().map(|each| (each.p_type, each.p_flags)).collect();
        Image::new(self.segments(PF_X).collect(), &kinds)
    }

    fn segments(&self, flag: u32) -> impl Iterator<Item = (usize, &'static [u8])> {
        let flags = PF_R | flag;
        let chosen =
            move |each: &&Elf64_Phdr| each.p_type == PT_LOAD && each.p_flags & flags == flags;
        self.headers.iter().filter(chosen).map(|header| {
            let at = self.bias.wrapping_add(header.p_vaddr as usize);
            // SAFETY: the segment is mapped and readable, and the program has not begun to run.
            (at, unsafe { std::slice::from_raw_parts(at as *const u8, header.p_filesz as usize) })
        })
    }
}

impl<'a> Image<'a> {
    pub fn of_file(file: &'a Mapped) -> Option<Self> {
        let elf = file.elf().ok()?;
        let segments = elf.segments()?;
        let code =
            segments.iter().filter(|each| each.p_type == PT_LOAD && each.p_flags & PF_X != 0);
        let code = code.map(|each| Some((each.p_vaddr as usize, elf.segment_data(&each).ok()?)));
        let kinds: Vec<_> = segments.iter().map(|each| (each.p_type, each.p_flags)).collect();
        Some(Self::new(code.collect::<Option<_>>()?, &kinds))
    }

    /// `kinds` has the type and flags of each program header.
    fn new(code: Vec<(usize, &'a [u8])>, kinds: &[(u32, u32)]) -> Self {
        let has = |wanted| kinds.iter().any(|(kind, _)| *kind == wanted);
        Self {
            code,
            code_holds_data: !kinds.contains(&(PT_LOAD, PF_R)),
            // Go's linker declares thread-local storage only for the dynamic loader.
            has_static_libc: has(PT_TLS) && !has(PT_INTERP),
        }
    }
}

/// A file in memory, of which only the pages that are read get loaded.
pub struct Mapped(*mut [u8]);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        let len = rustix::fs::fstat(file)?.st_size as usize;
        // SAFETY: a new mapping, wherever the kernel chooses.
        let at = unsafe {
            rustix::mm::mmap(null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, file, 0)
        }?;
        Ok(Self(std::ptr::slice_from_raw_parts_mut(at.cast(), len)))
    }

    pub fn elf(&self) -> io::Result<ElfBytes<'_, LittleEndian>> {
        // SAFETY: the mapping lasts as long as `self`. To cut a program's file short while it is
        // being started is as fatal here as it is in the dynamic loader.
        let elf = ElfBytes::minimal_parse(unsafe { &*self.0 }).map_err(io::Error::other)?;
        match (elf.ehdr.class, elf.ehdr.e_machine) {
            (elf::file::Class::ELF64, elf::abi::EM_X86_64) => Ok(elf),
            _ => Err(io::Error::other("not a program for x86-64")),
        }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        let _ = unsafe { rustix::mm::munmap(self.0.cast(), self.0.len()) };
    }
}
