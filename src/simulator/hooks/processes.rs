//! fork, exec, exit, and passing a socket on.

use std::os::fd::RawFd;
use std::rc::Rc;

use rsrust_os::time::NEVER;
use rsrust_process::{adoption, calls, exec, exit, fork, hand_over};
use rsrust_registry::Guard;
use rsrust_status::Reason;

use super::descriptors::is_unseen;
use super::{Libc, Preset};
use crate::kernel::{Life, Pid};
use crate::machine::{self, kernel, syscall, world};
use crate::os::{Forked, Sim};

fn real_fork() -> Pid {
    syscall(format_args!("fork"), |kernel, parent| kernel.fork(parent))
}

impl Libc {
    /// `make_child` gets the child's id at the instant of the fork, and returns what it will run.
    ///
    /// Here a child has no copy of its parent's memory, and reads the original. So it runs first, and
    /// is not preempted until it has taken over.
    pub fn fork(self, is_seen: bool, make_child: impl FnOnce(Pid) -> Box<dyn FnOnce()>) {
        let mut plan = Rc::new(is_seen.then(|| self.note(fork::prepare)).flatten());
        let (child, childs_plan) = (real_fork(), Rc::clone(&plan));
        let main = make_child(child);
        machine::spawn_at_once(child, "child", move || {
            let adopt =
                |parent: &_| fork::adopt(&Forked::default(), parent, (*childs_plan).as_ref());
            Self::adopt(self.note(adopt));
            drop(childs_plan);
            machine::allow_preemption();
            main();
        });
        machine::wait_for(NEVER, || {
            (Rc::strong_count(&plan) == 1 || kernel(|kernel| kernel.life(child)) == Life::Ended)
                .then_some(())
        });
        if let Some(plan) = Rc::get_mut(&mut plan).and_then(Option::take) {
            self.note(|process| fork::finish(process, plan));
        }
    }

    /// By vfork, or else by posix_spawn. `announce` gets the child's id. The child runs `delay`
    /// before its exec.
    pub fn run_true(
        self,
        by_vfork: bool,
        delay: impl FnOnce() + 'static,
        announce: impl FnOnce(Pid),
    ) {
        let real = || {
            let (parent, child) = (machine::current_process(), real_fork());
            announce(child);
            kernel(|kernel| kernel.process(child).memory = parent);
            (if by_vfork { self } else { Self::PLAIN }).give_to(child);
            machine::spawn(child, "true", move || {
                delay();
                Self::current().exec(false);
                Self::current().exit();
            });
            machine::wait_for(NEVER, || {
                kernel(|kernel| {
                    (kernel.process(child).image > 0 || kernel.life(child) == Life::Ended)
                        .then_some(())
                })
            });
        };
        if by_vfork {
            self.note(fork::before_vfork);
            real();
            self.note(fork::after_vfork);
        } else {
            calls::spawn(self, real);
        }
    }

    /// The calling thread goes on as the new program.
    pub fn exec(self, keeps_the_library: bool) {
        self.note(exec::before_exec);
        syscall(format_args!("exec"), |kernel, process| kernel.exec(process));
        world(|world| {
            let others = world.threads_of(world.current_process());
            others.into_iter().for_each(|id| {
                if id != world.current() {
                    world.discard_thread(id)
                }
            });
        });
        Self::start_with_sockets(keeps_the_library);
    }

    /// A program finds the connections that it has been given.
    pub fn start_with_sockets(has_the_library: bool) {
        let process = machine::current_process();
        Self::load(has_the_library.then_some(Preset::TinyRings)).note(|library| {
            let open = kernel(|kernel| kernel.process(process).descriptors.clone()).into_keys();
            let numbers: Vec<_> = open.filter(|fd| adoption::is_connection::<Sim>(*fd)).collect();
            adoption::adopt(library, &numbers, is_unseen);
        });
    }

    pub fn exit(self) {
        self.note(exit::before_exit);
        syscall(format_args!("exit"), |kernel, process| kernel.end_process(process));
        machine::end_thread();
    }

    /// To a new process, whose id `announce` gets. The number stays the same.
    pub fn pass(self, fd: RawFd, announce: impl FnOnce(Pid)) {
        self.note(|process| hand_over::descriptor(process, fd, Reason::Passed));
        announce(syscall(format_args!("sendmsg(SCM_RIGHTS, {fd})"), |kernel, process| {
            let (file, host) =
                (kernel.file(process, fd).expect("it is open"), kernel.process(process).host);
            let receiver = kernel.start_process(host);
            kernel.open_at(receiver, fd, file.for_the_program());
            receiver
        }));
    }

    pub fn has_only_lanes(self) -> bool {
        let is_steady = |mut conn: Guard<'_, Sim>| {
            conn.socket().has_lane() && conn.socket().state().retiring().is_none()
        };
        self.note(|process| {
            process.ids().all(|id| process.lock_if_mature(id).is_some_and(is_steady))
        }) == Some(true)
    }

    pub fn fail_to_exec(self) {
        calls::exec(self, machine::step);
    }

    /// The library stands down for good.
    pub fn confine_by_seccomp(self) {
        self.note(|process| hand_over::everything(process, Reason::Seccomp));
        Self::load(None);
    }

    pub fn change_credentials(self, for_good: bool) {
        calls::change_credentials(self, for_good, machine::step);
    }
}
