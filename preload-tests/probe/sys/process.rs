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
    Execlp,
    Execle,
    Execve,
    Fexecve,
}

fn shell_arguments(script: &CStr) -> [*const c_char; 4] {
    [SHELL.as_ptr(), c"-c".as_ptr(), script.as_ptr(), null()]
}

/// The script gets the arguments 1 to 7, so that a list of them does not fit in registers.
fn exec(how: Exec, program: &CStr, script: &CStr) -> Result {
    let list = [SHELL, c"-c", script, c"0", c"1", c"2", c"3", c"4", c"5", c"6", c"7"];
    let (list, end) = (list.map(CStr::as_ptr), null::<c_char>());
    let ([a, b, c, d, e, f, g, h, i, j, k], vector) = (list, [&list[..], &[end]].concat());
    let (path, vector, environment) = (program.as_ptr(), vector.as_ptr(), BARE_ENVIRONMENT);
    let name = program[c"/bin/".count_bytes()..].as_ptr();
    match how {
        Exec::Execv => call!(execv(path, vector)),
        Exec::Execvp => call!(execvp(name, vector)),
        Exec::Execl => call!(execl(path, a, b, c, d, e, f, g, h, i, j, k, end)),
        Exec::Execlp => call!(execlp(name, a, b, c, d, e, f, g, h, i, j, k, end)),
        Exec::Execle => {
            call!(execle(path, a, b, c, d, e, f, g, h, i, j, k, end, environment.as_ptr()))
        }
        Exec::Execve => call!(execve(path, vector, environment.as_ptr())),
        Exec::Fexecve => call!(fexecve(open(path, O_RDONLY), vector, environment.as_ptr())),
    }
}

pub fn exec_shell(how: Exec, script: &CStr) {
    panic!("exec returned {:?}", exec(how, SHELL, script));
}

pub fn exec_missing_program(how: Exec) -> Result {
    exec(how, c"/bin/no-such-program", c"")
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
