//! This command is also the launcher of static Go programs, and their host.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

type Strings = *const *const c_char;

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn(c_int, Strings, Strings) = before_main;

extern "C" fn before_main(_count: c_int, arguments: Strings, environment: Strings) {
    // SAFETY: this is a constructor, and glibc passes it these lists.
    unsafe { rsrust_go::before_main(arguments, environment) }
}
