//! The stacks on which calls run, as a goroutine's own is too small.
//!
//! A thread holds one for the length of a call, so none is lost when a thread exits. They are
//! never freed, which lets the lists be walked without a lock, by a signal handler too.

use std::arch::naked_asm;
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::arch::sys::{self, PAGE};

const SIZE: usize = 256 << 10;
const LIST_BITS: u32 = 6;
const HASH: usize = 0x9e37_79b9_7f4a_7c15;

/// A thread uses the list that its thread pointer picks, and so tends to get the same stack again.
static LISTS: [AtomicPtr<Stack>; 1 << LIST_BITS] = [const { AtomicPtr::new(null_mut()) }; _];

/// Lies at the top of its stack, and starts as zeros.
#[repr(C, align(64))]
pub struct Stack {
    /// The program's thread pointer for the thread that holds it, or 0.
    owner: AtomicUsize,
    next: AtomicPtr<Stack>,
    /// The holder's [`Call`].
    pub call: AtomicUsize,
    /// How many signal handlers are running on top of that call.
    pub interruptions: AtomicUsize,
    /// The thread pointer that libc gets, or 0, and the owner that it was last prepared for.
    pub tls: AtomicUsize,
    pub tls_owner: AtomicUsize,
}

/// The registers of a system call, on the program's stack. Its stack pointer was just above.
#[repr(C)]
pub struct Call {
    /// The call's number, and then its result.
    pub rax: usize,
    pub arguments: [usize; 6],
    /// Where the program goes on. This starts as the address of its `syscall` instruction.
    pub resume: usize,
}

impl Call {
    pub fn finish(&mut self, result: isize) {
        self.rax = result as usize;
        self.resume += 2;
    }
}

impl Stack {
    pub fn owner(&self) -> usize {
        self.owner.load(Relaxed)
    }

    pub fn contains(&self, address: usize) -> bool {
        let top = std::ptr::from_ref(self) as usize;
        (top + size_of::<Self>() - SIZE..top).contains(&address)
    }

    /// The stacks that the thread with this pointer holds.
    pub fn held_by(owner: usize) -> impl Iterator<Item = &'static Self> {
        // SAFETY: a listed stack is never freed.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        std::iter::successors(follow(list(owner)), move |stack| follow(&stack.next))
            .filter(move |stack| stack.owner() == owner)
    }

    /// Frees a stack whose holder will not come back.
    pub fn release(&self) {
        self.tls_owner.store(0, Relaxed);
        self.owner.store(0, Release);
    }

    /// Lists a stack that is new. A process `confined` by seccomp may not be allowed mprotect.
    pub fn adopt(&'static self, confined: bool) {
        if self.owner() != 0 {
            return;
        }
        let (owner, this) = (sys::fs(), std::ptr::from_ref(self).cast_mut());
        let bottom = this as usize + size_of::<Self>() - SIZE;
        if !confined {
            // SAFETY: the lowest page is unused, and becomes a guard.
            unsafe { sys::syscall(libc::SYS_mprotect, [bottom, PAGE, libc::PROT_NONE as usize]) };
        }
        self.owner.store(owner, Relaxed);
        let _ = list(owner).fetch_update(Release, Relaxed, |first| {
            self.next.store(first, Relaxed);
            Some(this)
        });
    }
}

fn list(owner: usize) -> &'static AtomicPtr<Stack> {
    &LISTS[owner.wrapping_mul(HASH) >> (usize::BITS - LIST_BITS)]
}

/// Runs the function in r11, an `extern "C" fn(&'static Stack, &mut Call)`, on a stack of ours.
///
/// It is reached by a jump, with a system call's registers and the place to resume in rcx. Like
/// that call it changes only rax, rcx, r11 and the flags. It takes 72 bytes of the goroutine's
/// stack, out of the 800 that Go keeps for functions that cannot grow it.
#[unsafe(naked)]
pub unsafe extern "C" fn switch() {
    naked_asm!(
        "push rcx; push r9; push r8; push r10; push rdx; push rsi; push rdi; push rax",
        "push r11",
        // Take a free stack from this thread's list.
        "2: rdfsbase r8",
        "movabs rax, {hash}; imul rax, r8; shr rax, 64 - {list_bits}",
        "lea rdi, [rip + {lists}]; mov rdi, [rdi + 8 * rax]",
        "3: test rdi, rdi; jz 5f",
        "xor eax, eax; cmp [rdi + {owner}], rax; jne 4f",
        "lock cmpxchg [rdi + {owner}], r8; je 7f",
        "4: mov rdi, [rdi + {next}]; jmp 3b",
        // Or map one. With no memory, wait for either: the call must not go round the library.
        "5: mov eax, {mmap}; mov esi, {size}; mov edx, {access}; mov r10d, {flags}",
        "mov r8, -1; xor r9d, r9d; syscall",
        "test rax, rax; jns 6f",
        "mov eax, {sched_yield}; syscall; jmp 2b",
        "6: lea rdi, [rax + {size} - {header}]",
        "7: pop r11; mov rsi, rsp; mov [rdi + {call}], rsi",
        "lea rsp, [rdi - 256]",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "call r11",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "lea rdi, [rsp + 256]; mov rsp, [rdi + {call}]",
        "mov qword ptr [rdi + {owner}], 0",
        "pop rax; pop rdi; pop rsi; pop rdx; pop r10; pop r8; pop r9; pop rcx",
        "jmp rcx",
        hash = const HASH,
        list_bits = const LIST_BITS,
        lists = sym LISTS,
        owner = const offset_of!(Stack, owner),
        next = const offset_of!(Stack, next),
        call = const offset_of!(Stack, call),
        header = const size_of::<Stack>(),
        size = const SIZE,
        mmap = const libc::SYS_mmap,
        access = const libc::PROT_READ | libc::PROT_WRITE,
        flags = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK | libc::MAP_NORESERVE,
        sched_yield = const libc::SYS_sched_yield,
    )
}
