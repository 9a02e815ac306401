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
    loader.zip(library).inspect(|(loader, library)| relay::note_program(loader, library));
}
