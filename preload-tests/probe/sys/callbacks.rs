//! Code that libc runs for a program's other libraries: around a fork, and on the way out.

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libc::{RTLD_NOW, dlopen, dlsym, pthread_atfork};

use super::new_file;

type Callback = Box<dyn Fn() + Send + Sync>;

static FORK_HANDLERS: OnceLock<(Registered, [Callback; 3])> = OnceLock::new();
static LAST_WORDS: OnceLock<(Finaliser, Callback)> = OnceLock::new();

/// When fork handlers were registered, which decides whether they nest inside the preloaded library's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Registered {
    BeforeEveryLibrary,
    InMain,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finaliser {
    LibraryDestructor,
    /// Runs after every library's destructor.
    FirstExitHandler,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[used]
#[unsafe(link_section = ".preinit_array")]
static BEFORE_EVERY_LIBRARY: extern "C" fn() = {
    extern "C" fn register() {
        extern "C" fn exiting(_: c_int, _: *mut c_void) {
            finalise(Finaliser::FirstExitHandler);
        }
        register_fork_handlers::<true>();
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(exiting, null_mut()) };
    }
    register
};

fn register_fork_handlers<const EARLY: bool>() {
    extern "C" fn run<const EARLY: bool, const INDEX: usize>() {
        if let Some((when, handlers)) = FORK_HANDLERS.get()
            && EARLY == (*when == Registered::BeforeEveryLibrary)
        {
            handlers[INDEX]();
        }
    }
    // SAFETY: the handlers are safe functions that live as long as the program.
    unsafe { pthread_atfork(Some(run::<EARLY, 0>), Some(run::<EARLY, 1>), Some(run::<EARLY, 2>)) };
}

/// Once in a case.
pub fn around_forks(
    when: Registered,
    prepare: impl Fn() + Send + Sync + 'static,
    parent: impl Fn() + Send + Sync + 'static,
    child: impl Fn() + Send + Sync + 'static,
) {
    register_fork_handlers::<false>();
    FORK_HANDLERS.get_or_init(|| (when, [Box::new(prepare), Box::new(parent), Box::new(child)]));
}

fn finalise(caller: Finaliser) {
    if let Some((_, work)) = LAST_WORDS.get().filter(|(chosen, _)| *chosen == caller) {
        work();
    }
}

/// Once in a case.
pub fn at_exit(finaliser: Finaliser, work: impl Fn() + Send + Sync + 'static) {
    extern "C" fn unloading() {
        finalise(Finaliser::LibraryDestructor);
    }
    LAST_WORDS.get_or_init(|| (finaliser, Box::new(work)));
    let file = new_file(include_bytes!(concat!(env!("OUT_DIR"), "/destructor.so")));
    let path = CString::new(format!("/proc/self/fd/{}", file.0)).unwrap();
    // SAFETY: the library is destructor.c, in which `on_unload` is a pointer to such a function.
    unsafe {
        let library = dlopen(path.as_ptr(), RTLD_NOW);
        assert!(!library.is_null());
        dlsym(library, c"on_unload".as_ptr()).cast::<extern "C" fn()>().write(unloading);
    }
}
