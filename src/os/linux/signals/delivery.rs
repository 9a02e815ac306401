//! Runs a handler now, or puts it off until its thread stops deferring.
//!
//! A signal that is put off is blocked meanwhile. An ordinary one is sent again. A real-time one
//! would then queue behind those that came after it, so it is held here and delivered by hand.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

use libc::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, sighandler_t, siginfo_t, ucontext_t};

use super::kernel::{self, Action, bit, change_mask, mask_in};
use crate::linux::{arch, raw};

pub type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);

const FIRST_REAL_TIME: c_int = 32;
/// The part of a `siginfo_t` that the kernel keeps.
type Info = [u64; 6];

/// In [`State::faults`]: the thread's mask is known to let our faults be caught.
pub const FAULTS_ADMITTED: u64 = 1;

type GetContext = unsafe extern "C" fn(*mut ucontext_t) -> c_int;
static GETCONTEXT: OnceLock<Option<GetContext>> = OnceLock::new();

/// Runs at load. musl lacks the function, and would refuse to load a library that links it.
pub fn find_getcontext() {
    // SAFETY: the name is a C string, and the result is null or that function.
    GETCONTEXT.get_or_init(|| unsafe {
        std::mem::transmute::<*mut c_void, _>(libc::dlsym(libc::RTLD_NEXT, c"getcontext".as_ptr()))
    });
}

/// A thread's signal state. Atomics, because its handlers read and write them.
pub struct State {
    pub deferring: AtomicBool,
    /// Signals that we have blocked.
    pub deferred: AtomicU64,
    /// Signals whose handlers have run since this was last cleared.
    pub handled: AtomicU64,
    /// Whether the program has chosen asynchronous cancellation, which is a signal too.
    pub cancels_anywhere: AtomicBool,
    /// How often deferring has begun. It wraps.
    pub calls: AtomicU32,
    /// What [`super::masks`] knows of the mask.
    pub faults: AtomicU64,
    errno: Cell<*mut c_int>,
    /// Where on the stack the latest handler began, until it returns, and for which signal.
    frame: AtomicUsize,
    running: AtomicI32,
    /// A bit for each of the [`SLOTS`] that is this thread's.
    slots: AtomicU64,
}

/// Not thread-local, since libc takes such memory from every thread's stack, however small.
static SLOTS: [Slot; 64] = [const { Slot { signal: AtomicI32::new(0), held: Cell::new(None) } }; _];

struct Slot {
    /// 0 if the slot is free.
    signal: AtomicI32,
    held: Cell<Option<Held>>,
}

// SAFETY: only the thread that has claimed `signal` uses `held`.
unsafe impl Sync for Slot {}

#[derive(Clone, Copy)]
struct Held {
    handler: Handler,
    info: Info,
    /// A child of fork inherits no signal.
    thread: i32,
}

thread_local! {
    static STATE: State = const { State::new() };
}

impl State {
    const fn new() -> Self {
        Self {
            deferring: AtomicBool::new(false),
            deferred: AtomicU64::new(0),
            handled: AtomicU64::new(0),
            cancels_anywhere: AtomicBool::new(false),
            calls: AtomicU32::new(0),
            faults: AtomicU64::new(0),
            errno: Cell::new(std::ptr::null_mut()),
            frame: AtomicUsize::new(0),
            running: AtomicI32::new(0),
            slots: AtomicU64::new(0),
        }
    }

    /// The reference must stay on this thread.
    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: the value has no destructor, so it lasts as long as the thread.
        STATE.with(|state| unsafe { &*std::ptr::from_ref(state) })
    }

    /// Spares each hook two calls into libc.
    #[inline(always)]
    pub fn errno(&self) -> &Cell<c_int> {
        // SAFETY: libc's location is valid for the life of the thread, which alone uses `self`.
        unsafe {
            if self.errno.get().is_null() {
                self.errno.set(libc::__errno_location());
            }
            &*self.errno.get().cast()
        }
    }

    /// Delivers what was put off.
    #[cold]
    pub fn release(&self) {
        let mut blocked = self.deferred.swap(0, Relaxed);
        for (index, slot) in SLOTS.iter().enumerate() {
            let is_own = self.slots.load(Relaxed) & 1 << index != 0;
            let signal = if is_own { slot.signal.load(Relaxed) } else { 0 };
            if signal != 0 && blocked & bit(signal) != 0 {
                let held = slot.held.take();
                self.slots.fetch_and(!(1 << index), Relaxed);
                slot.signal.store(0, SeqCst);
                if let Some(held) = held.filter(|held| held.thread == raw::thread_id()) {
                    blocked = held.deliver(signal, blocked);
                }
            }
        }
        change_mask(SIG_UNBLOCK, blocked);
    }
}

pub fn is_deferring() -> bool {
    State::current().deferring.load(Relaxed)
}

/// # Safety
/// The arguments must be fit for `handler`.
#[inline]
pub unsafe fn run(handler: Handler, signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let state = State::current();
    // Calls made by the handler must not unblock these: its return would block them again.
    let deferred = state.deferred.swap(0, Relaxed);
    let handled = state.handled.load(Relaxed);
    let outer = (state.frame.swap(stack_position(), Relaxed), state.running.swap(signal, Relaxed));
    // The handler has a mask of its own.
    let faults = state.faults.fetch_and(!FAULTS_ADMITTED, Relaxed);
    // SAFETY: the caller's promise.
    unsafe { handler(signal, info, context) };
    state.faults.store(faults, Relaxed);
    state.frame.store(outer.0, Relaxed);
    state.running.store(outer.1, Relaxed);
    state.handled.store(handled | bit(signal), Relaxed);
    state.deferred.fetch_or(deferred, Relaxed);
}

/// # Safety
/// The last three arguments must be those of the frame that the kernel made for `forwarder`.
#[cold]
pub unsafe fn defer(
    handler: Handler,
    forwarder: sighandler_t,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    let state = State::current();
    // Another signal's frame may have come on top of this one, and what it blocked must stay blocked
    // after our return. No more may come before that.
    change_mask(SIG_BLOCK, u64::MAX);
    let earlier = state.deferred.fetch_or(bit(signal), Relaxed);
    // SAFETY: the caller's promise.
    unsafe { *mask_in(context) |= earlier | bit(signal) };
    // valgrind ignores that mask, so a signal that is sent again would come back for ever.
    let has_come_back = earlier & bit(signal) != 0;
    let claim = |slot: &Slot| slot.signal.compare_exchange(0, signal, SeqCst, Relaxed).is_ok();
    if (signal >= FIRST_REAL_TIME || has_come_back)
        && let Some(index) = SLOTS.iter().position(claim)
    {
        state.slots.fetch_or(1 << index, Relaxed);
        // SAFETY: the kernel's frame has room for the record, whether or not it was asked to fill it.
        let info = unsafe { info.cast::<Info>().read_volatile() };
        return SLOTS[index].held.set(Some(Held { handler, info, thread: raw::thread_id() }));
    }
    let mut action = Action::of(signal);
    if action.has(libc::SA_RESETHAND) && action.handler == libc::SIG_DFL {
        action.handler = forwarder;
        action.install(signal);
    }
    kernel::send_to_self(signal, action.has(libc::SA_SIGINFO).then_some(info));
}

impl Held {
    /// Calls the handler with the stack, mask and context that the kernel would give it. Takes and
    /// returns the signals that only we keep blocked.
    #[inline(never)]
    fn deliver(self, signal: c_int, blocked: u64) -> u64 {
        unsafe extern "C" fn call(work: *mut c_void) {
            // SAFETY: the closure below, which outlives this call.
            unsafe { (*work.cast::<&mut dyn FnMut()>())() }
        }
        let (action, stack) = (Action::of(signal), kernel::alternate_stack());
        let before = change_mask(SIG_BLOCK, action.mask);
        let mut after = before & !blocked;
        let mut work: &mut dyn FnMut() = &mut || {
            let mut info = MaybeUninit::<siginfo_t>::zeroed();
            let mut context = MaybeUninit::<ucontext_t>::zeroed();
            let (info, context) = (info.as_mut_ptr(), context.as_mut_ptr());
            // SAFETY: both records are ours, and are filled in before the handler sees them.
            unsafe {
                info.cast::<Info>().write(self.info);
                if let Some(Some(getcontext)) = GETCONTEXT.get() {
                    getcontext(context);
                }
                ((*context).uc_stack, *mask_in(context)) = (stack, after);
                if action.has(libc::SA_NODEFER) {
                    change_mask(SIG_UNBLOCK, bit(signal) & !action.mask);
                }
                run(self.handler, signal, info, context);
                after = *mask_in(context);
            }
        };
        if action.has(libc::SA_ONSTACK)
            && stack.ss_flags & (libc::SS_DISABLE | libc::SS_ONSTACK) == 0
        {
            let top = (stack.ss_sp as usize + stack.ss_size) & !15;
            // SAFETY: the program set this stack aside for its handlers, and none is on it.
            unsafe { arch::call_on_stack((&raw mut work).cast(), call, top) };
        } else {
            work();
        }
        change_mask(SIG_SETMASK, after | blocked);
        blocked & !after
    }
}

/// Whether one of the program's handlers may be among our callers. Free unless one has begun and
/// not returned; then the stack and the mask tell whether it was left by a long jump.
pub fn in_signal_handler() -> bool {
    let state = State::current();
    let (frame, signal) = (state.frame.load(Relaxed), state.running.load(Relaxed));
    if frame == 0 || signal == 0 {
        return false;
    }
    let stack = kernel::alternate_stack();
    let began_on_alternate = frame.wrapping_sub(stack.ss_sp as usize) < stack.ss_size;
    let has_its_mask =
        || change_mask(SIG_BLOCK, 0) & bit(signal) != 0 || Action::of(signal).has(libc::SA_NODEFER);
    let inside = stack.ss_flags & libc::SS_ONSTACK != 0
        || !began_on_alternate && stack_position() < frame && has_its_mask();
    if !inside {
        state.frame.store(0, Relaxed);
    }
    inside
}

#[inline(always)]
fn stack_position() -> usize {
    let here = 0_u8;
    std::hint::black_box(&raw const here) as usize
}
