//! A process under ptrace, from its exec until its first instruction.

use std::ffi::{c_int, c_long, c_uint};
use std::io;

use libc::{pid_t, user_regs_struct};

const WORD: usize = size_of::<usize>();
const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;
const EXEC_STOP: c_int = libc::SIGTRAP | libc::PTRACE_EVENT_EXEC << 8;

pub struct Tracee(pid_t);

impl Tracee {
    /// The process runs on.
    pub fn seize(pid: pid_t) -> io::Result<Self> {
        let options = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD;
        Self(pid).request(libc::PTRACE_SEIZE, 0, options as usize).map(|()| Self(pid))
    }

    /// Returns the registers with which the new program starts.
    pub fn await_exec(&self) -> io::Result<user_regs_struct> {
        self.await_stop(EXEC_STOP, libc::PTRACE_CONT)?;
        self.run_to_syscall_stop()?;
        self.registers()
    }

    /// Makes a system call there, with the `syscall` instruction at `instruction`.
    pub fn syscall(
        &self,
        instruction: usize,
        number: c_long,
        arguments: [usize; 6],
    ) -> io::Result<usize> {
        let [rdi, rsi, rdx, r10, r8, r9] = arguments.map(|argument| argument as u64);
        let (rip, rax) = (instruction as u64, number as u64);
        self.set_registers(&user_regs_struct {
            rip,
            rax,
            rdi,
            rsi,
            rdx,
            r10,
            r8,
            r9,
            ..self.registers()?
        })?;
        self.run_to_syscall_stop()?;
        self.run_to_syscall_stop()?;
        match self.registers()?.rax as isize {
            errno @ -4095..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
            value => Ok(value as usize),
        }
    }

    pub fn read(&self, address: usize) -> io::Result<usize> {
        let mut word = 0usize;
        self.request(libc::PTRACE_PEEKDATA, address, &raw mut word as usize).map(|()| word)
    }

    /// Pads the bytes with zeros to a whole word.
    pub fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(WORD).zip((address..).step_by(WORD)).try_for_each(|(chunk, at)| {
            let mut word = [0; WORD];
            word[..chunk.len()].copy_from_slice(chunk);
            self.request(libc::PTRACE_POKEDATA, at, usize::from_ne_bytes(word))
        })
    }

    pub fn release(self, registers: &user_regs_struct) -> io::Result<()> {
        self.set_registers(registers)?;
        self.request(libc::PTRACE_DETACH, 0, 0)
    }

    fn registers(&self) -> io::Result<user_regs_struct> {
        // SAFETY: the registers are plain numbers.
        let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as usize).map(|()| registers)
    }

    fn set_registers(&self, registers: &user_regs_struct) -> io::Result<()> {
        self.request(libc::PTRACE_SETREGS, 0, std::ptr::from_ref(registers) as usize)
    }

    fn run_to_syscall_stop(&self) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, 0, 0)?;
        self.await_stop(SYSCALL_STOP, libc::PTRACE_SYSCALL)
    }

    /// Signals are passed on, as none has a handler yet. A stop takes effect again at the release.
    fn await_stop(&self, wanted: c_int, resume: c_uint) -> io::Result<()> {
        loop {
            let mut status = 0;
            // SAFETY: `status` is valid for the write.
            if unsafe { libc::waitpid(self.0, &mut status, libc::__WALL) } < 0 {
                return Err(io::Error::last_os_error());
            }
            match status >> 8 {
                _ if !libc::WIFSTOPPED(status) => {
                    return Err(io::Error::from_raw_os_error(libc::ESRCH));
                }
                stop if stop == wanted => return Ok(()),
                signal @ ..=64 => self.request(resume, 0, signal as usize)?,
                _ => self.request(resume, 0, 0)?,
            }
        }
    }

    /// The kernel's own form of the call, in which a word that is read goes to `data`.
    fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        let arguments = [request as usize, self.0 as usize, address, data];
        // SAFETY: each caller above passes a pointer of the type that its request takes.
        match unsafe { crate::arch::sys::syscall(libc::SYS_ptrace, arguments) } {
            errno @ ..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
            _ => Ok(()),
        }
    }
}
