//! What runs when the library is loaded, around a fork, and at exit.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::{linking, note};
use crate::sockets::descriptors::hidden;
use crate::sockets::process::{self, fork::Fork};
use crate::sys::section::Section;
use crate::{runtime, sys};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

thread_local! {
    /// Without a destructor, so that using it never calls the program's malloc.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

extern "C" fn on_load() {
    let _section = Section::enter();
    linking::link();
    if !linking::is_in_charge() {
        return;
    }
    runtime::start();
    if runtime::is_active() {
        hidden::make_room();
        super::go::attach();
        // SAFETY: the handlers last as long as the library.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
}

pub extern "C" fn on_exit() {
    note(process::before_exit);
}

pub extern "C" fn before_fork() {
    if runtime::is_active()
        && let Some(fork) = Fork::prepare()
    {
        FORK.set(Some(ManuallyDrop::new(fork)));
    }
}

pub extern "C" fn in_parent() {
    after_fork(false);
}

pub extern "C" fn in_child() {
    after_fork(true);
}

fn after_fork(in_child: bool) {
    if let Some(fork) = FORK.take() {
        // The fork's own errno is newer than the one that the section saved.
        let errno = sys::errno();
        ManuallyDrop::into_inner(fork).finish(in_child);
        sys::set_errno(errno);
    }
}
