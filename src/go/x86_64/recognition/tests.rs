use super::stubs::{EXIT, GENERAL, SIGACTION, VFORK};
use super::*;

const ADDRESS: usize = 0x40_0000;

fn link(functions: &[&Stub]) -> Vec<u8> {
    let mut code = Vec::new();
    for stub in functions {
        code.extend([stub.heads[0], stub.movable, SYSCALL, stub.tail].concat());
        code.resize(code.len().next_multiple_of(32), 0xcc);
    }
    code
}

fn image(code: &[u8]) -> Image<'_> {
    Image { code: vec![(ADDRESS, code)], code_holds_data: false, has_static_libc: false }
}

#[test]
fn any_change_to_a_needed_stub_is_refused() {
    let code = link(&[&GENERAL, &EXIT, &SIGACTION]);
    assert_eq!(Program::find(&image(&code)).unwrap().sites.len(), 3);
    for at in (0..code.len()).filter(|at| code[*at] != 0xcc) {
        let mut changed = code.clone();
        changed[at] ^= 1;
        assert!(matches!(Program::find(&image(&changed)), Err(Obstacle::Stubs)), "byte {at}");
        assert!(matches!(Program::find(&image(&code[..at])), Err(Obstacle::Stubs)), "length {at}");
    }
}

#[test]
fn a_program_embedded_in_the_data_is_left_alone() {
    let mut code = link(&[&GENERAL, &EXIT, &SIGACTION]);
    code.extend(b"\x7fELF\x02\x01\x01 and more");
    code.extend(link(&[&VFORK]));
    let sites = |code_holds_data| {
        Program::find(&Image { code_holds_data, ..image(&code) }).unwrap().sites.len()
    };
    assert_eq!((sites(false), sites(true)), (4, 3));
}

#[test]
fn a_static_libc_must_show_its_sigaction() {
    let go = link(&[&GENERAL, &EXIT, &SIGACTION]);
    let last_site = |between: &[u8]| {
        let code = [&go, SIGACTION.movable, between, SYSCALL].concat();
        let found = Program::find(&Image { has_static_libc: true, ..image(&code) });
        found.ok().and_then(|program| program.sites.last().copied())
    };
    let movable = ADDRESS + go.len();
    assert_eq!(last_site(b""), Some(Site { movable, syscall: movable + 5, in_c: true }));
    // mov r10d, 8; mov rsi, rbx
    assert_eq!(last_site(b"\x41\xba\x08\0\0\0\x48\x89\xde").unwrap().syscall, movable + 14);
    // lea rsi, [rip]
    assert_eq!(last_site(b"\x48\x8d\x35\0\0\0\0"), None);
}
