//! The table through which a loaded library calls the functions of others.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use rustix::mm::{self, MprotectFlags};

use super::page_size;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: isize,
}

/// Good for as long as the library stays loaded.
pub(super) struct Imports {
    base: usize,
    /// Pairs of a tag and a value, up to a tag of 0.
    dynamic: *const [usize; 2],
    /// The pages that the loader made read-only once it had filled them in.
    sealed: Range<usize>,
}

impl Imports {
    /// # Safety
    /// The caller must keep that library loaded, and must have bound it with `RTLD_NOW`.
    pub unsafe fn of(file_name: &str) -> Option<Self> {
        type Search<'a> = (&'a str, Option<Imports>);
        unsafe extern "C" fn visit(
            info: *mut dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader's own record, and the search below.
            unsafe {
                let (info, (file_name, found)) = (&*info, &mut *search.cast::<Search<'_>>());
                if CStr::from_ptr(info.dlpi_name).to_bytes().ends_with(file_name.as_bytes()) {
                    let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                    *found = Imports::new(info.dlpi_addr as usize, headers);
                }
                found.is_some().into()
            }
        }
        let mut search: Search<'_> = (file_name, None);
        // SAFETY: the search outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    fn new(base: usize, headers: &[Elf64_Phdr]) -> Option<Self> {
        let segment = |kind| {
            let header = headers.iter().find(|header| header.p_type == kind)?;
            let start = base + header.p_vaddr as usize;
            Some(start..start + header.p_memsz as usize)
        };
        let relro = segment(libc::PT_GNU_RELRO).unwrap_or_default();
        let dynamic = segment(libc::PT_DYNAMIC)?.start as *const _;
        Some(Self { base, dynamic, sealed: page_of(relro.start)..page_of(relro.end) })
    }

    /// What the library's calls to `name` reach, if it makes any.
    pub fn target(&self, name: &CStr) -> Option<usize> {
        // SAFETY: a slot is a word of the library's.
        self.slots(name).next().map(|slot| unsafe { *(slot as *const usize) })
    }

    /// Returns whether all its calls to `name` now reach `function`.
    ///
    /// # Safety
    /// `function` must do what that one does, for as long as the library is loaded.
    pub unsafe fn redirect(&self, name: &CStr, function: usize) -> bool {
        self.slots(name).all(|slot| {
            // SAFETY: the page holds only data of the library's, and gets its access back.
            unsafe {
                let protect = |access| {
                    !self.sealed.contains(&slot)
                        || mm::mprotect(page_of(slot) as *mut c_void, page_size(), access).is_ok()
                };
                if !protect(MprotectFlags::READ | MprotectFlags::WRITE) {
                    return false;
                }
                (slot as *mut usize).write_volatile(function);
                protect(MprotectFlags::READ);
                true
            }
        })
    }

    /// The addresses of the words that the loader has filled in with that of `name`.
    fn slots(&self, name: &CStr) -> impl Iterator<Item = usize> {
        let (symbols, names) = (self.address(DT_SYMTAB), self.address(DT_STRTAB));
        let is_named = move |relocation: &&Relocation| {
            let (Some(symbols), Some(names)) = (symbols, names) else { return false };
            // SAFETY: the loader has followed the same indices.
            unsafe {
                let symbol = &*(symbols as *const Elf64_Sym).add((relocation.info >> 32) as usize);
                let found = CStr::from_ptr((names + symbol.st_name as usize) as *const c_char);
                relocation.addend == 0 && found == name
            }
        };
        let tables = [self.table(DT_RELA, DT_RELASZ), self.table(DT_JMPREL, DT_PLTRELSZ)];
        tables.into_iter().flatten().filter(is_named).map(|it| self.base + it.offset)
    }

    fn table(&self, start: usize, size: usize) -> &[Relocation] {
        let (Some(start), Some(size)) = (self.address(start), self.value(size)) else { return &[] };
        // SAFETY: the loader has read the same table.
        unsafe { slice::from_raw_parts(start as *const Relocation, size / size_of::<Relocation>()) }
    }

    /// The loader adds the base to these, unless the section is read-only.
    fn address(&self, tag: usize) -> Option<usize> {
        self.value(tag).map(|value| if value < self.base { self.base + value } else { value })
    }

    fn value(&self, tag: usize) -> Option<usize> {
        // SAFETY: nothing beyond the last entry is read.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|it| it[1])
    }
}

fn page_of(address: usize) -> usize {
    address - address % page_size()
}
