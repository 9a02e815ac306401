//! What a connection costs before it is busy.

use crate::Workshop;

fn program() -> Workshop {
    Workshop::new().compile("program", "young.c", "")
}

#[test]
fn a_short_connection_makes_only_the_programs_own_calls() {
    let Workshop(site) = program();
    let calls = |preload: &str| {
        site.a.sh(format!("strace -qq -o trace -E LD_PRELOAD={preload} ./program calls")).succeed();
        // Some clocks have no way round the kernel.
        site.a.sh("sed -n '/^getppid/,/^getppid/s/(.*//p' trace | grep -v clock_gettime").succeed()
    };
    let plain = calls("");
    assert_eq!(plain.matches("connect\n").count(), 3, "{plain}");
    assert_eq!(calls(&preload_tests::built("librsrust.so")), plain);
}

#[test]
fn an_idle_connection_takes_less_than_a_kibibyte() {
    let Workshop(site) = program();
    let bytes: usize = site.a.sh("./program memory").preload().succeed().trim().parse().unwrap();
    assert!((1..1024).contains(&bytes), "{bytes} bytes");
}
