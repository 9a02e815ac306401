//! Starting, replacing, confining and ending processes.

use std::ffi::{CStr, c_char};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr::{null, null_mut};

use libc::*;

use super::{Fd, Plain, Result};

const SHELL: &CStr = c"/bin/sh";

/// An environment without `LD_PRELOAD`.
const BARE_ENVIRONMENT: [*const c_char; 2] = [c"PATH=/usr/bin:/bin".as_ptr(), null()];

pub struct Child(pub(super) pid_t);

impl Child {
    pub fn wait(self) -> String {
        let mut status = 0;
        call!(waitpid(self.0, &mut status, 0)).unwrap();
        ExitStatus::from_raw(status).to_string()
    }
}

/// Returns `None` in the child. The cases that call this have one thread of their own.
pub fn fork_process() -> Option<Child> {
    let child = call!(fork()).unwrap();
    (child != 0).then_some(Child(child as pid_t))
}

pub fn in_child(work: impl FnOnce()) -> Child {
    fork_process().unwrap_or_else(|| {
        work();
        std::process::exit(0)
    })
}

pub fn exit_without_handlers() -> ! {
    // SAFETY: ending the process breaks no invariant.
    unsafe { _exit(0) }
}

pub fn become_daemon() -> Result {
    call!(daemon(1, 1))
}

/// The ways to exec. Those that take an environment leave the library out of it.
#[derive(Clone, Copy)]
pub enum Exec {
    Execv,
    Execvp,
    Execl,
    Execve,
    Fexecve,
}

fn shell_arguments(script: &CStr) -> [*const c_char; 4] {
    [SHELL.as_ptr(), c"-c".as_ptr(), script.as_ptr(), null()]
}

pub fn exec_shell(how: Exec, script: &CStr) {
    let (arguments, environment) = (shell_arguments(script), BARE_ENVIRONMENT);
    let ([path, flag, script, end], arguments) = (arguments, arguments.as_ptr());
    let result = match how {
        Exec::Execv => call!(execv(path, arguments)),
        Exec::Execvp => call!(execvp(c"sh".as_ptr(), arguments)),
        Exec::Execl => call!(execl(path, path, flag, script, end)),
        Exec::Execve => call!(execve(path, arguments, environment.as_ptr())),
        Exec::Fexecve => call!(fexecve(open(path, O_RDONLY), arguments, environment.as_ptr())),
    };
    panic!("exec returned {result:?}");
}

pub fn exec_missing_program() -> Result {
    let arguments = shell_arguments(c"");
    call!(execv(c"/nonexistent".as_ptr(), arguments.as_ptr()))
}

/// Runs a script without the library, with `socket` as its input and output.
pub fn spawn_shell(script: &CStr, socket: Fd) -> Child {
    let (mut child, mut actions) = (0, posix_spawn_file_actions_t::zeroed());
    let (arguments, environment) = (shell_arguments(script), BARE_ENVIRONMENT);
    let (arguments, environment) = (arguments.as_ptr().cast(), environment.as_ptr().cast());
    // SAFETY: the actions are initialised before use, and both lists end in a null pointer.
    let error = unsafe {
        posix_spawn_file_actions_init(&mut actions);
        posix_spawn_file_actions_adddup2(&mut actions, socket.0, STDIN_FILENO);
        posix_spawn_file_actions_adddup2(&mut actions, socket.0, STDOUT_FILENO);
        posix_spawn(&mut child, SHELL.as_ptr(), &actions, null(), arguments, environment)
    };
    assert_eq!(error, 0);
    Child(child)
}

pub fn run_system(script: &CStr) -> Result {
    call!(system(script.as_ptr()))
}

/// `nobody` for root. Any other user can only become itself, which still replaces its credentials.
fn other_user() -> uid_t {
    let user = rustix::process::getuid();
    if user.is_root() { 65534 } else { user.as_raw() }
}

pub fn change_user() -> Result {
    call!(setgid(getgid()))?;
    call!(setuid(other_user()))
}

pub fn change_effective_user_and_back() -> Result {
    call!(seteuid(other_user()))?;
    call!(seteuid(getuid()))
}

pub fn change_root_to_working_folder() -> Result {
    call!(chroot(c".".as_ptr()))
}

/// Installs a seccomp filter that kills the process on any of these system calls.
pub fn forbid_system_calls(numbers: &[c_long]) -> Result {
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &number in numbers {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 1));
        steps.push(step(BPF_RET, SECCOMP_RET_KILL_PROCESS, 0));
    }
    steps.push(step(BPF_RET, SECCOMP_RET_ALLOW, 0));
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    call!(prctl(PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize))?;
    call!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, &program, null_mut::<c_void>()))
}
