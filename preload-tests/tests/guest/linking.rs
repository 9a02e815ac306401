//! The dynamic linker's other ways, and other guests in the same process.

use preload_tests::built;

use crate::Workshop;

fn workshop() -> Workshop {
    Workshop::new().compile("linking", "linking.c", "").library("plugin.so", "plugin.c", "")
}

#[test]
fn plugins_reach_the_hooks() {
    let workshop = workshop().library("loader.so", "plugin.c", "-DLOADER");
    workshop.passes("./linking deep_binding");
    workshop.passes("./linking next_from_a_plugin");
    workshop.passes(
        r#"LD_PRELOAD="$LD_PRELOAD ./loader.so" ./linking deep_binding_before_our_constructor"#,
    );
}

#[test]
fn a_second_libc_finds_every_socket_on_tcp() {
    workshop().passes("./linking new_namespace");
}

#[test]
fn another_interposer_on_either_side() {
    let workshop = workshop().library("other.so", "interposer.c", "");
    for order in ["$LD_PRELOAD ./other.so", "./other.so $LD_PRELOAD"] {
        for case in ["plainly", "deep_binding_past_an_interposer"] {
            workshop.passes(&format!(r#"LD_PRELOAD="{order}" ./linking {case}"#));
        }
    }
}

#[test]
fn a_wrapper_of_dlsym_on_either_side() {
    let workshop = workshop().library("wrapper.so", "dlsym_wrapper.c", "");
    for order in ["$LD_PRELOAD ./wrapper.so", "./wrapper.so $LD_PRELOAD"] {
        workshop.passes(&format!(r#"LD_PRELOAD="{order}" ./linking plainly"#));
    }
}

#[test]
fn two_copies_of_the_library() {
    let workshop = workshop();
    workshop.0.a.sh(format!("cp {} copy.so", built("librsrust.so"))).succeed();
    workshop.passes(r#"LD_PRELOAD="$LD_PRELOAD${LD_PRELOAD:+ ./copy.so}" ./linking deep_binding"#);
}

#[test]
fn functions_that_differ_between_versions_of_libc() {
    let workshop = workshop();
    workshop.passes("./linking newer_functions");
    workshop.passes("./linking current_version_of_posix_spawn");
}

#[test]
fn under_valgrind() {
    let workshop = workshop();
    workshop.passes("valgrind -q --tool=none ./linking plainly");
    workshop.passes("valgrind -q --tool=none ./linking signals_amid_calls");
}

#[test]
fn loading_leaves_the_programs_malloc_alone() {
    workshop().passes("./linking malloc_has_not_started");
}

#[test]
fn under_the_address_sanitizer() {
    let workshop = Workshop::new().compile("linking", "linking.c", "-fsanitize=address");
    let options = "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0";
    workshop.passes(&format!("{options} ./linking plainly"));
    workshop.passes(&format!(
        r#"{options} LD_PRELOAD="$(cc -print-file-name=libasan.so) $LD_PRELOAD" ./linking plainly"#
    ));
}

#[test]
fn liburing_in_a_program_and_in_a_plugin() {
    const CASE: &str = "only_its_sockets_leave_their_lanes";
    let workshop = Workshop::new().compile("ring", "liburing.c", "-luring");
    let workshop = workshop.library("ring.so", "liburing.c", "-luring");
    workshop.passes(&format!("./ring {CASE}"));
    workshop.passes(&format!(
        r#"python3 -c 'import ctypes; ctypes.CDLL("./ring.so").{CASE}(); print("passed")'"#
    ));
}
