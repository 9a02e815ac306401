//! What runs when the library is loaded, and at exit.

use std::ffi::{c_int, c_void};
use std::ptr;

use rsrust_os::linux::guard::HookGuard;
use rsrust_os::linux::{hidden, standard, wiped};

use super::{before_exit, linking, next, relay};
use crate::state;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

unsafe extern "C" {
    fn __cxa_atexit(run: extern "C" fn(*mut c_void), arg: *mut c_void, owner: *mut c_void)
    -> c_int;
}

type Handler = extern "C" fn();
type RegisterAtfork = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;

extern "C" fn on_load() {
    extern "C" fn last_handler(_: *mut c_void) {
        before_exit();
    }
    let guard = HookGuard::enter();
    linking::link();
    if !linking::is_in_charge() {
        return;
    }
    state::start();
    if state::is_active() {
        wiped::start();
        standard::start();
        hidden::make_room();
        super::go::attach();
        relay::note_program();
        // SAFETY: the handlers last as long as the library. One with no owner, and as early as
        // this, runs after every library's destructor.
        unsafe {
            // `pthread_atfork` would link this name, for lack of which musl would refuse to load us.
            if let Some(register) = next::after_us(c"__register_atfork") {
                let register = std::mem::transmute::<usize, RegisterAtfork>(register);
                register(state::before_fork, state::in_parent, state::in_child, ptr::null_mut());
            }
            __cxa_atexit(last_handler, ptr::null_mut(), ptr::null_mut());
        }
        drop(guard);
        super::inheritance::at_start();
    }
}
