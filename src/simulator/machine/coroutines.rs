//! Stacks for simulated threads. All the simulator's unsafe is here.

use std::cell::{Cell, RefCell};
use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};

const STACK: usize = 512 << 10;

thread_local! {
    /// That of the running coroutine, or null.
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub struct Context(Option<Coroutine<(), (), (), DefaultStack>>);

impl Context {
    pub fn new(work: Box<dyn FnOnce()>) -> Self {
        let stack = SPARE_STACKS.with_borrow_mut(Vec::pop);
        let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK).expect("map a stack"));
        Self(Some(Coroutine::with_stack(stack, |yielder, ()| {
            YIELDER.set(yielder);
            work();
        })))
    }

    pub fn resume(&mut self) {
        self.0.as_mut().expect("it has not been dropped").resume(());
        YIELDER.set(ptr::null());
    }
}

/// As with a killed thread, nothing on its stack is dropped.
impl Drop for Context {
    fn drop(&mut self) {
        let Some(mut coroutine) = self.0.take() else { return };
        // SAFETY: neither the core nor the simulator lends what is on its stack to another thread,
        // or relies on a destructor for soundness.
        unsafe { coroutine.force_reset() };
        // At the end of the program the pool may be gone first.
        let _ = SPARE_STACKS.try_with(|spare| spare.borrow_mut().push(coroutine.into_stack()));
    }
}

/// Returns to the scheduler.
pub fn suspend() {
    let yielder = YIELDER.get();
    // SAFETY: a yielder lives on its coroutine's stack, and is in `YIELDER` only while that runs.
    unsafe { yielder.as_ref() }.expect("a simulated thread is running").suspend(());
    YIELDER.set(yielder);
}
