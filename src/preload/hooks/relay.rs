//! The library as a program: a relay, which [`rsrust_os::linux::relay`] starts.

use rsrust_os::linux::{Linux, elf, relay};

use super::next;

entry_point!(rsrust_relay => main);

extern "C" fn main() -> ! {
    relay::enter(rsrust_process::relay::run::<Linux>)
}

pub fn note_program() {
    let is_loader = |object: &elf::Object| {
        let name = next::file_name(object.path);
        name.starts_with(b"ld-") && object.address_of(c"_rtld_global").is_some()
    };
    let loader = elf::find_map(|object| is_loader(&object).then_some(object.path));
    let library = elf::find_map(|object| next::is_ours(&object).then_some(object.path));
    let folder_of = |name: &[u8]| {
        elf::find_map(|object| {
            let file = Some(next::file_name(object.path)).filter(|file| file.starts_with(name))?;
            object.path.to_bytes().strip_suffix(file).filter(|folder| folder.starts_with(b"/"))
        })
    };
    let folders = Vec::from_iter(folder_of(b"libc.so"));
    loader.zip(library).inspect(|(loader, library)| relay::note_program(loader, library, &folders));
}
