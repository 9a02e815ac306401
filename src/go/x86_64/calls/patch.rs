//! Redirects a program's `syscall` instructions, in memory only.
//!
//! The instructions before each one move to a thunk, and a jump takes their place. The `syscall`
//! itself stays, for the calls that must be made there.

use std::ffi::c_void;
use std::io;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::arch::recognition::{Program, Site};
use crate::arch::sys::PAGE;

const JUMP: u8 = 0xe9;
const JUMP_LENGTH: usize = 5;

/// Each site will jump to `target(site)`, with the address of its `syscall` in rcx. After a
/// failure the program is as it was.
///
/// # Safety
/// `program` must be this process's, and not yet running.
pub unsafe fn apply(program: Program<'_>, target: impl Fn(&Site) -> usize) -> io::Result<()> {
    let (start, end) = (program.address / PAGE * PAGE, program.address + program.code.len());
    let page = page_below(start)?;
    let (mut thunks, mut jumps) = (Vec::new(), Vec::new());
    for site in &program.sites {
        let distance = (page + thunks.len()) as isize - (site.movable + JUMP_LENGTH) as isize;
        jumps.push((site.movable, i32::try_from(distance).map_err(io::Error::other)?));
        thunks
            .extend(&program.code[site.movable - program.address..site.syscall - program.address]);
        // mov rcx, SYSCALL; mov r11, TARGET; jmp r11. A system call would overwrite both registers.
        let (syscall, target) = (site.syscall.to_le_bytes(), target(site).to_le_bytes());
        thunks.extend([&b"\x48\xb9"[..], &syscall, b"\x49\xbb", &target, b"\x41\xff\xe3"].concat());
    }
    assert!(thunks.len() <= PAGE);

    let run = MprotectFlags::READ | MprotectFlags::EXEC;
    // SAFETY: the page is ours, and nothing runs the code yet. The whole segment changes its
    // protection, so that it stays one mapping. It stays executable, so that a policy against
    // changed code refuses us before the change.
    unsafe {
        std::ptr::copy_nonoverlapping(thunks.as_ptr(), page as *mut u8, thunks.len());
        mm::mprotect(page as *mut c_void, PAGE, run)?;
        mm::mprotect(start as *mut c_void, end - start, run | MprotectFlags::WRITE)?;
        for (at, distance) in jumps {
            (at as *mut u8).write(JUMP);
            ((at + 1) as *mut i32).write_unaligned(distance);
        }
        let _ = mm::mprotect(start as *mut c_void, end - start, run);
    }
    Ok(())
}

/// A new page within a jump's reach. The heap grows above the program.
fn page_below(address: usize) -> io::Result<usize> {
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE);
    let mut places =
        (1..4096).map_while(|step| address.checked_sub(step << 18).filter(|at| *at > 0));
    // SAFETY: the kernel refuses a place that is taken.
    let page =
        places.find_map(|at| unsafe { mm::mmap_anonymous(at as _, PAGE, access, flags) }.ok());
    page.map(|page| page as usize).ok_or(io::ErrorKind::OutOfMemory.into())
}
