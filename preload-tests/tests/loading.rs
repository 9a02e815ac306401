//! Loading the library, into programs that have no use for it too.

use preload_tests::{Site, built};

#[test]
fn library_needs_no_rdma_library_to_load() {
    let site = Site::shm();
    let needed = site.a.sh(format!("readelf -d {} | grep NEEDED", built("librsrust.so"))).succeed();
    assert!(needed.contains("libc.so"), "{needed}");
    assert!(!needed.contains("ibverbs") && !needed.contains("rdmacm"), "{needed}");
}

/// libc takes it from the stack of every thread, even one of the smallest size.
#[test]
fn thread_local_memory_is_small() {
    let script =
        format!("readelf -lW {} | awk '$1 == \"TLS\" {{ print $6 }}'", built("librsrust.so"));
    let size = Site::shm().a.sh(script).succeed();
    assert!(
        u64::from_str_radix(size.trim().trim_start_matches("0x"), 16).unwrap() <= 448,
        "{size}"
    );
}

#[test]
fn programs_without_sockets_see_no_change() {
    const SCRIPT: &str = "ls /proc/self/fd /proc/self/task/*/fd | grep -v task
        grep -E '^(Threads|Sig(Blk|Ign|Cgt))' /proc/self/status
        bash -c 'echo $(seq 3 | sort -r)'
        python3 -c 'import subprocess; subprocess.run([\"id\"], check=True)'";
    let site = Site::shm();
    assert_eq!(site.a.sh(SCRIPT).eager().run().quiet_success(), site.a.sh(SCRIPT).succeed());
}

/// Constructors run from the last library to the first, so this one runs before ours.
#[test]
fn socket_calls_before_our_constructor() {
    let site = Site::shm();
    site.a.write_file("early.c", include_str!("fixtures/early_sockets.c"));
    site.a.sh("cc -shared -fPIC early.c -o early.so").succeed();
    let early = site.a.sh("LD_PRELOAD=$LD_PRELOAD:$PWD/early.so /bin/true").eager();
    assert_eq!(early.run().quiet_success(), "early\n");
}

/// In the lab, where the tests are root and can give a program away.
mod rdma {
    use preload_tests::{Site, built, quote};

    /// The program links the library, as the loader ignores LD_PRELOAD for it.
    #[test]
    fn a_setuid_program_ignores_the_environment() {
        let site = Site::rdma();
        let library = quote(&built("librsrust.so"));
        site.a.write_file("main.c", "int socket(); int main() { return socket(2, 1, 0) < 0; }");
        site.a.sh(format!("cp {library} . && cc main.c $PWD/librsrust.so -o program")).succeed();
        let run = || site.a.sh("RSRUST_MODE=bogus ./program").run();
        let ordinary = run();
        assert!(ordinary.stderr.contains("RSRUST_MODE"), "{ordinary}");

        site.a.sh("chown nobody program && chmod u+s program").succeed();
        assert_eq!(run().quiet_success(), "");
    }
}
