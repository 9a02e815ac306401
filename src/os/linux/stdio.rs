//! glibc's streams, which reach their descriptors through tables of functions.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::elf::{Edit, Object};

/// Where read, write and close are in `struct _IO_jump_t`.
const ENTRIES: [usize; 3] = [14, 15, 17];
const ERROR_SEEN: c_int = 0x20;
const NOT_CANCELLABLE: c_int = 2;

/// `struct _IO_FILE`, which is part of glibc's ABI.
#[repr(C)]
pub struct File {
    flags: c_int,
    _pointers: [usize; 13],
    pub fd: RawFd,
    flags2: c_int,
    _others: [usize; 3],
    offset: i64,
    _more: [usize; 6],
    /// From glibc 2.42, fwrite works out from this what to return after an error. Before, it is padding.
    total_written: u64,
    _padding: u64,
}

const _: () = assert!(std::mem::offset_of!(File, fd) == 112 && size_of::<File>() == 216);
const _: () = assert!(std::mem::offset_of!(File, total_written) == 200);

impl File {
    pub fn is_cancellable(&self) -> bool {
        self.flags2 & NOT_CANCELLABLE == 0
    }

    /// What a table's write function must record.
    pub fn note_write(&mut self, written: usize, failed: bool) {
        self.flags |= if failed { ERROR_SEEN } else { 0 };
        self.offset += if self.offset >= 0 { written as i64 } else { 0 };
        self.total_written = self.total_written.wrapping_add(written as u64);
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Functions {
    pub read: unsafe extern "C" fn(*mut File, *mut c_void, isize) -> isize,
    pub write: unsafe extern "C" fn(*mut File, *const c_void, isize) -> isize,
    pub close: unsafe extern "C" fn(*mut File) -> c_int,
}

static GLIBC: OnceLock<Functions> = OnceLock::new();
static REPLACED: AtomicBool = AtomicBool::new(false);

/// Whether all that libc reads and writes for a stream passes our hooks.
pub fn is_seen() -> bool {
    REPLACED.load(Relaxed)
}

/// What the tables held before [`replace`].
#[inline]
pub fn glibc() -> Option<&'static Functions> {
    GLIBC.get()
}

/// Puts `ours` in the tables of narrow and wide files, if they are laid out as we know them.
///
/// # Safety
/// `libc` must be glibc, and `ours` must do all that its functions do.
pub unsafe fn replace(libc: Object, ours: Functions) -> Option<()> {
    let [read, write, close] =
        [c"_IO_file_read", c"_IO_file_write", c"_IO_file_close"].map(|name| libc.address_of(name));
    let theirs = [read?, write?, close?];
    let ours = [ours.read as usize, ours.write as usize, ours.close as usize];
    // SAFETY: these are the three functions, in order.
    GLIBC.get_or_init(|| unsafe { std::mem::transmute::<[usize; 3], Functions>(theirs) });
    let mut edits = Vec::new();
    for table in [c"_IO_file_jumps", c"_IO_wfile_jumps"] {
        let table = libc.address_of(table)? as *const usize;
        for ((entry, theirs), value) in ENTRIES.into_iter().zip(theirs).zip(ours) {
            let at = table.wrapping_add(entry);
            // SAFETY: the tables have had 21 entries since glibc 2.1.
            (unsafe { *at } == theirs).then(|| edits.push(Edit { at: at as usize, value }))?;
        }
    }
    // SAFETY: the caller's promise.
    unsafe { libc.edit(&edits) }.ok()?;
    REPLACED.store(true, Relaxed);
    Some(())
}
