//! The entry from Go programs, whose system calls go round libc.

pub fn attach() {
    rsrust_go::attach(rsrust_go::Hooks {
        // The exported name leads to our hook, or to an interposer in front of it.
        syscall: libc::syscall,
        before_vfork: || {
            super::fork::before_lending_memory();
            // Go's child makes its calls straight to the kernel.
            super::with_process(|process| process.context().note_vfork_end());
        },
    });
}
