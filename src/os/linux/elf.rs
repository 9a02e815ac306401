//! The dynamic symbol tables of the loaded objects.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};

use crate::{Errno, Result};

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const VERSION_HIDDEN: u16 = 0x8000;

/// A program or library. What it points to lasts while that stays loaded.
#[derive(Clone, Copy)]
pub struct Object {
    base: usize,
    pub path: &'static CStr,
    segments: &'static [Elf64_Phdr],
}

#[derive(Clone, Copy)]
struct Tables {
    base: usize,
    names: *const c_char,
    symbols: *const Elf64_Sym,
    versions: *const u16,
    hashes: *const u32,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: usize,
    /// False for a version that is kept only for old programs.
    pub is_default: bool,
    value: usize,
    base: usize,
}

/// A word of an object's memory, and what it should hold.
pub struct Edit {
    pub at: usize,
    pub value: usize,
}

impl Symbol {
    /// Makes later look-ups of this symbol give `address`.
    pub fn pointed_at(&self, address: usize) -> Edit {
        Edit { at: self.value, value: address.wrapping_sub(self.base) }
    }

    /// Makes later look-ups pass over this symbol.
    pub fn removed(&self) -> Edit {
        Edit { at: self.value, value: 0 }
    }
}

/// Shows `visit` each object in the order of loading, until it returns a value. No object is
/// unloaded meanwhile.
pub fn find_map<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(Object) -> bool;
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader's own record, and the closure below.
        unsafe { (*step.cast::<Step>())(Object::new(&*info)).into() }
    }
    let mut found = None;
    let mut step: Step = &mut |object| {
        found = visit(object);
        found.is_some()
    };
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut step).cast()) };
    found
}

impl Object {
    /// # Safety
    /// `info` must come from the loader.
    unsafe fn new(info: &dl_phdr_info) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            Self { base: info.dlpi_addr as usize, path: CStr::from_ptr(info.dlpi_name), segments }
        }
    }

    fn tables(&self) -> Option<Tables> {
        let base = self.base;
        let dynamic = self.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        let entries = base.wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
        // SAFETY: a dynamic section is mapped, and ends with a tag of 0.
        let entries = (0..).map(|index| unsafe { *entries.add(index) });
        let [mut names, mut symbols, mut versions, mut hashes] = [None; 4];
        for [tag, at] in entries.take_while(|[tag, _]| *tag != 0) {
            // The loader has added the base, unless the section is read-only.
            let at = Some(if at < base { base.wrapping_add(at) } else { at });
            match tag {
                DT_STRTAB => names = at,
                DT_SYMTAB => symbols = at,
                DT_VERSYM => versions = at,
                DT_GNU_HASH => hashes = at,
                _ => {}
            }
        }
        Some(Tables {
            base,
            names: names? as _,
            symbols: symbols? as _,
            versions: versions.unwrap_or(0) as _,
            hashes: hashes? as _,
        })
    }

    /// The tables for unwinding, with which their segment ends.
    pub fn unwinding_tables(&self) -> Option<std::ops::Range<usize>> {
        let start = self.segments.iter().find(|it| it.p_type == libc::PT_GNU_EH_FRAME)?.p_vaddr;
        let loaded = self.segments.iter().filter(|it| it.p_type == libc::PT_LOAD);
        let end = loaded.map(|it| it.p_vaddr + it.p_memsz).find(|end| *end > start)?;
        Some(self.base + start as usize..self.base + end as usize)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segment(libc::PT_LOAD, address).is_some()
    }

    /// Every version of `name` that this object defines.
    pub fn definitions(self, name: &CStr) -> impl Iterator<Item = Symbol> {
        self.tables().into_iter().flat_map(|tables| tables.definitions(name))
    }

    /// True also if it lacks the kind of table that we can search.
    pub fn may_define(self, name: &CStr) -> bool {
        self.tables().is_none_or(|tables| tables.definitions(name).next().is_some())
    }

    /// The address of `name`, in its default version if it has one.
    pub fn address_of(self, name: &CStr) -> Option<usize> {
        self.definitions(name).max_by_key(|symbol| symbol.is_default).map(|symbol| symbol.address)
    }

    /// Makes all the edits or none, and leaves the pages' protection as it was.
    ///
    /// # Safety
    /// The edits must lie in one table of this object, and keep it valid.
    pub unsafe fn edit(&self, edits: &[Edit]) -> Result<()> {
        let places = || edits.iter().map(|edit| edit.at);
        let Some((low, high)) = places().min().zip(places().max()) else { return Ok(()) };
        let protection = self.protection(low).filter(|low| Some(*low) == self.protection(high));
        let (protection, start) = (protection.ok_or(Errno::FAULT)?, page_of(low));
        // SAFETY: the pages lose no right, and the caller vouches for the words.
        unsafe {
            mprotect(start as _, high + 1 - start, protection | MprotectFlags::WRITE)?;
            for edit in edits {
                AtomicUsize::from_ptr(edit.at as _).store(edit.value, Release);
            }
            let _ = mprotect(start as _, high + 1 - start, protection);
        }
        Ok(())
    }

    fn protection(&self, address: usize) -> Option<MprotectFlags> {
        let relocated = self.segment(libc::PT_GNU_RELRO, address);
        if relocated.is_some_and(|segment| address < page_of(self.range(segment).end)) {
            return Some(MprotectFlags::READ);
        }
        let flags = self.segment(libc::PT_LOAD, address)?.p_flags;
        let mut protection = MprotectFlags::READ;
        protection.set(MprotectFlags::WRITE, flags & libc::PF_W != 0);
        protection.set(MprotectFlags::EXEC, flags & libc::PF_X != 0);
        Some(protection)
    }

    fn segment(&self, kind: u32, address: usize) -> Option<&Elf64_Phdr> {
        let mut segments = self.segments.iter();
        segments.find(|segment| segment.p_type == kind && self.range(segment).contains(&address))
    }

    fn range(&self, segment: &Elf64_Phdr) -> Range<usize> {
        let start = self.base.wrapping_add(segment.p_vaddr as usize);
        start..start + segment.p_memsz as usize
    }
}

impl Tables {
    fn definitions(self, name: &CStr) -> impl Iterator<Item = Symbol> {
        let hash = name
            .to_bytes()
            .iter()
            .fold(5381_u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(u32::from(*byte)));
        // SAFETY: the layout of a GNU hash table: four words, a filter, buckets, then chains.
        let (first, chains, mut next) = unsafe {
            let [buckets, first, filter, _] = *self.hashes.cast::<[u32; 4]>();
            let table = self.hashes.add(4 + 2 * filter as usize);
            let start = hash.checked_rem(buckets).map(|bucket| *table.add(bucket as usize));
            (first, table.add(buckets as usize), start.filter(|start| *start >= first.max(1)))
        };
        let candidates = std::iter::from_fn(move || {
            let index = next?;
            // SAFETY: a chain goes on until a link with its low bit set.
            let link = unsafe { *chains.add((index - first) as usize) };
            next = (link & 1 == 0).then_some(index + 1);
            Some((index as usize, link))
        });
        // SAFETY: the hash table gave the index, which holds for the symbols and their versions.
        candidates.filter(move |(_, link)| link | 1 == hash | 1).filter_map(
            move |(index, _)| unsafe {
                let symbol = self.symbols.add(index);
                let value = (&raw const (*symbol).st_value) as usize;
                let offset = AtomicUsize::from_ptr(value as _).load(Relaxed);
                let is_defined = offset != 0 && (*symbol).st_shndx != 0;
                (is_defined && CStr::from_ptr(self.names.add((*symbol).st_name as usize)) == name)
                    .then(|| Symbol {
                        address: self.base.wrapping_add(offset),
                        is_default: self.versions.is_null()
                            || *self.versions.add(index) & VERSION_HIDDEN == 0,
                        value,
                        base: self.base,
                    })
            },
        )
    }
}

fn page_of(address: usize) -> usize {
    address & !(rustix::param::page_size() - 1)
}

/// Whether the program or any of its libraries defines `symbol`, even one that was opened privately.
pub fn is_defined(symbol: &CStr) -> bool {
    find_map(|object| object.address_of(symbol)).is_some()
}
