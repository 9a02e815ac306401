//! Starts a static Go program with the library inside.
//!
//! The kernel executes the program itself, so `/proc/PID/exe` and everything else that it records
//! are the program's. A tracer stops it before its first instruction, loads a host beside it, and
//! lets go. Both the launcher and the host are the `rsrust` command, before its `main`.

mod host;
mod tracee;
mod tracer;

use std::arch::asm;
use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use host::Plan;
use rustix::io::FdFlags;
use tracer::Tracer;

use super::handover::{Handover, LAUNCHER};
use super::recognition::{Image, Mapped, Program};
use super::sys::{self, Strings};
use crate::Obstacle;

unsafe extern "C" {
    static mut __curbrk: *mut c_void;
}

/// A command that becomes `program`. Add its whole `argv`. `preload` is as in `LD_PRELOAD`.
pub fn launcher(program: &Path, preload: &OsStr) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(OsStr::from_bytes(LAUNCHER.to_bytes())).arg(preload).arg("").arg(program);
    Ok(command)
}

/// Returns unless this process is a launcher or a host. Rust's own start-up would change the signals
/// and descriptors that the program inherits.
///
/// # Safety
/// Call it from a constructor of the command, with the lists that libc passes.
pub unsafe fn before_main(arguments: Strings, environment: Strings) {
    // SAFETY: the caller's promise. `words` has shown that the list is long enough.
    unsafe {
        if let Some(handover) = Handover::find() {
            start_program(handover);
        }
        let words: Vec<_> = sys::strings(arguments).take(4).collect();
        if let [name, preload, descriptor, path] = words[..]
            && name == LAUNCHER
        {
            let is_quiet = !descriptor.is_empty();
            let descriptor = descriptor.to_str().ok().and_then(|number| number.parse().ok());
            let file = descriptor.map(|fd| File::from_raw_fd(fd));
            Launch { preload, file, is_quiet, path, arguments: arguments.add(4), environment }
                .run();
        }
    }
}

struct Launch<'a> {
    preload: &'a CStr,
    /// From a program that executes itself.
    file: Option<File>,
    is_quiet: bool,
    path: &'a CStr,
    arguments: Strings,
    environment: Strings,
}

impl Launch<'_> {
    fn run(&self) -> ! {
        let traced = self.exec_traced();
        // A security module may refuse only the traced exec, so the plain one has the last word.
        self.complain(traced);
        let error = self.exec();
        let _ = writeln!(io::stderr(), "rsrust: cannot run {}: {error}", self.path().display());
        std::process::exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }

    fn exec_traced(&self) -> Obstacle {
        let file = self.file.as_ref().map_or_else(|| File::open(self.path()), File::try_clone);
        let Ok(file) = file.and_then(|file| Mapped::new(&file)) else { return Obstacle::Stubs };
        let (Ok(elf), Some(image)) = (file.elf(), Image::of_file(&file)) else {
            return Obstacle::Stubs;
        };
        let syscall = match Program::find(&image) {
            Ok(program) => program.sites[0].syscall,
            Err(obstacle) => return obstacle,
        };
        // SAFETY: the list is libc's, and nothing changes it.
        let environment = &unsafe { sys::strings(self.environment) }.collect::<Vec<_>>();
        let (path, preload, entry) = (self.path, self.preload, elf.ehdr.e_entry as usize);
        let plan = Plan { path, preload, environment, entry, syscall };
        let tracer = Tracer::start(&plan, |error| self.complain(Obstacle::Tracing(error)));
        Obstacle::Tracing(tracer.map_or_else(|error| error, |_tracer| self.exec()))
    }

    /// By the path if it still names the file, as the kernel names the process after it.
    fn exec(&self) -> io::Error {
        let identity =
            |file: io::Result<std::fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        let file =
            self.file.as_ref().inspect(|file| _ = rustix::io::fcntl_setfd(file, FdFlags::CLOEXEC));
        // SAFETY: the path is a C string, and the lists are libc's.
        unsafe {
            match file.filter(|file| identity(file.metadata()) != identity(self.path().metadata()))
            {
                Some(file) => libc::fexecve(file.as_raw_fd(), self.arguments, self.environment),
                None => libc::execve(self.path.as_ptr(), self.arguments, self.environment),
            }
        };
        io::Error::last_os_error()
    }

    fn complain(&self, obstacle: Obstacle) {
        crate::record(self.path(), &obstacle);
        if !self.is_quiet {
            let name = self.path().display();
            let _ = writeln!(io::stderr(), "rsrust: {name} {obstacle}; it will use plain TCP");
        }
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.path.to_bytes()))
    }
}

/// The host's part. The library's constructor has run, and has patched the program if it could.
///
/// # Safety
/// Nothing of the command may run afterwards.
unsafe fn start_program(handover: &'static Handover) -> ! {
    tracer::reap(handover.tracer as libc::pid_t);
    // An exec by descriptor has left the wrong name.
    let path = handover.strings()[0];
    let name = path.to_bytes().iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    let _ = rustix::thread::set_name(&path[name..]);
    // SAFETY: there is one thread. The break belongs to the program's own C library, if it has one:
    // with this value our sbrk fails, and malloc maps its memory. The registers are the kernel's.
    unsafe {
        __curbrk = usize::MAX as *mut c_void;
        asm!("mov rsp, {}", "jmp {}", in(reg) handover.stack, in(reg) handover.entry, in("rdx") 0, options(noreturn))
    }
}
