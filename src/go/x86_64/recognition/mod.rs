//! Finds where a Go program calls the kernel. Anything short of an exact match is refused.

mod image;
mod stubs;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::Path;

pub use image::{Image, Loaded, Mapped};
use stubs::{SYSCALL, Stub};

use super::sys;
use crate::Obstacle;

/// Go aligns functions to a multiple of this.
const ALIGNMENT: usize = 16;
/// The runtime's stubs come from one source file, and lie this close after the first.
const RUNTIME_SPAN: usize = 8 << 10;
/// A static C library is linked last, and lies this close to the end.
const LIBC_SPAN: usize = 4 << 20;
/// glibc has one, and musl two.
const MAX_LIBC_SITES: usize = 8;

/// A `syscall` instruction, and the instructions before it that can run anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub movable: usize,
    pub syscall: usize,
    /// C code may keep data below its stack pointer.
    pub in_c: bool,
}

pub struct Program<'a> {
    /// The segment that holds the sites, and its address.
    pub code: &'a [u8],
    pub address: usize,
    pub sites: Vec<Site>,
}

/// Whether the program in this file can be accelerated on this machine.
pub fn recognise(program: &Path) -> Result<(), Obstacle> {
    let file = File::open(program).and_then(|file| Mapped::new(&file));
    let image = file.as_ref().ok().and_then(Image::of_file).ok_or(Obstacle::Stubs)?;
    Program::find(&image).map(drop)
}

impl<'a> Program<'a> {
    pub fn find(image: &Image<'a>) -> Result<Self, Obstacle> {
        let mut program = (image.code.iter())
            .find_map(|&(address, code)| Self::in_segment(address, code, image.code_holds_data))
            .ok_or(Obstacle::Stubs)?;
        if image.has_static_libc {
            program.sites.extend(program.libc_sigactions().ok_or(Obstacle::StaticLibc)?);
        }
        if sys::has_fs_instructions() { Ok(program) } else { Err(Obstacle::FsBase) }
    }

    fn in_segment(address: usize, code: &'a [u8], holds_data: bool) -> Option<Self> {
        // The data may include another program, whose stubs are not ours to change.
        let embedded =
            || (1..code.len()).find(|at| code[*at..].starts_with(b"\x7fELF\x02\x01\x01"));
        let code = &code[..holds_data.then(embedded).flatten().unwrap_or(code.len())];
        let mut program = Self { code, address, sites: Vec::new() };

        let general = program.search(&stubs::GENERAL, address, usize::MAX)?;
        let exit = program.search(&stubs::EXIT, address, usize::MAX)?;
        let in_runtime = |stub| program.search(stub, exit.syscall, RUNTIME_SPAN);
        let sigaction = in_runtime(&stubs::SIGACTION)?;
        // The linker leaves out what a program never calls.
        let poller = stubs::POLLER.iter().filter_map(in_runtime);
        let vfork = program.search(&stubs::VFORK, address, usize::MAX);
        program.sites = [general, exit, sigaction].into_iter().chain(poller).chain(vfork).collect();
        Some(program)
    }

    fn search(&self, stub: &Stub, from: usize, span: usize) -> Option<Site> {
        let end = from.saturating_add(span).min(self.address.checked_add(self.code.len())?);
        let first_bytes = stub.heads[0].first_chunk::<4>();
        (from.checked_next_multiple_of(ALIGNMENT)?..end).step_by(ALIGNMENT).find_map(|at| {
            let code = Some(&self.code[at - self.address..])
                .filter(|code| code.first_chunk() == first_bytes)?;
            let head = stub.heads.iter().find(|head| code.starts_with(head))?;
            let rest = code[head.len()..].strip_prefix(stub.movable)?.strip_prefix(SYSCALL)?;
            let movable = at + head.len();
            let site = Site { movable, syscall: movable + stub.movable.len(), in_c: false };
            rest.starts_with(stub.tail).then_some(site)
        })
    }

    /// The calls of `rt_sigaction` in a static C library. `None` if one may have been missed.
    fn libc_sigactions(&self) -> Option<Vec<Site>> {
        let load_number = stubs::SIGACTION.movable;
        let after_go = self.sites.iter().map(|site| site.syscall).max()? - self.address;
        let code = &self.code[after_go.max(self.code.len().saturating_sub(LIBC_SPAN))..];
        let address_of = |rest: &[u8]| self.address + self.code.len() - rest.len();
        let mut sites = Vec::new();
        for start in (0..code.len()).map(|at| &code[at..]).filter(|at| at.starts_with(load_number))
        {
            let mut rest = &start[load_number.len()..];
            for _ in 0..8 {
                rest = &rest[stubs::simple_move(rest).unwrap_or(0)..];
            }
            match rest.windows(2).take(24).position(|bytes| bytes == SYSCALL) {
                Some(0) => sites.push(Site {
                    movable: address_of(start),
                    syscall: address_of(rest),
                    in_c: true,
                }),
                // A return or a jump shows that the number was no call's.
                Some(_) if !matches!(rest[0], 0xc3 | 0xe9 | 0xeb) => return None,
                _ => {}
            }
        }
        (1..=MAX_LIBC_SITES).contains(&sites.len()).then_some(sites)
    }
}
