//! The state that librdmacm keeps for the whole process.
//!
//! librdmacm opens a verbs context on each device it meets, allocates on it whenever a first id
//! reaches that device, and never closes it. That holds up the removal of the device, and in a
//! forked child the context's descriptors are gone. Unloading the library is the only reset.

use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rdma_sys::ibv_context;
use rsrust_status::{Failure, Step};
use rustix::process::{Pid, getpid};

use super::device::{DeviceKey, DeviceList, adopt_context, close_context, release_context};
use super::library::{Cm, Handle, Verbs};
use super::{created, leftovers};
use crate::Descriptors;

const NAME: &str = "librdmacm.so.1";

static LOADED: Mutex<Option<Loaded>> = Mutex::new(None);

struct Loaded {
    handle: Handle,
    process: Pid,
    users: usize,
    wants_unload: bool,
    contexts: Vec<Context>,
}

struct Context {
    raw: NonNull<ibv_context>,
    device: DeviceKey,
    descriptors: &'static dyn Descriptors,
    /// Keeps `device` from being freed, and its address from naming another device.
    _devices: DeviceList,
}

// SAFETY: verbs objects are not tied to a thread.
unsafe impl Send for Context {}

fn loaded() -> MutexGuard<'static, Option<Loaded>> {
    LOADED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps librdmacm loaded.
pub(super) struct CmLibrary {
    pub cm: Cm,
    pub verbs: &'static Verbs,
    descriptors: &'static dyn Descriptors,
}

impl CmLibrary {
    pub fn load(descriptors: &'static dyn Descriptors) -> Result<Self, Failure> {
        let load = || Self::open(descriptors).map(|library| (library.start(), library));
        // Given that variable, libibverbs opens a file as it starts, and keeps it.
        let (started, library) = match std::env::var_os("VERBS_LOG_FILE") {
            Some(_) => descriptors.in_window(load)?,
            None => descriptors.apart(load)?,
        };
        started.map(|()| library)
    }

    /// The first channel makes both libraries read their files, and load the providers. It may
    /// also wait five seconds for a missing device file.
    fn start(&self) -> Result<(), Failure> {
        // SAFETY: the library is loaded, and nothing else knows the channel.
        unsafe {
            let channel = created(Step::CreateChannel, (self.cm.rdma_create_event_channel)())?;
            (self.cm.rdma_destroy_event_channel)(channel.as_ptr());
        }
        Ok(())
    }

    fn open(descriptors: &'static dyn Descriptors) -> Result<Self, Failure> {
        crate::host::check_before_loading()?;
        let verbs = Verbs::load()?;
        let mut slot = loaded();
        if let Some(inherited) = slot.take_if(|state| state.process != getpid()) {
            inherited.forget_parent(verbs, descriptors);
        }
        let state = match &mut *slot {
            Some(state) => state,
            empty => empty.insert(Loaded::new()?),
        };
        let cm = Cm::find_in(&state.handle)?;
        state.users += 1;
        Ok(Self { cm, verbs, descriptors })
    }

    /// Runs a call in which an id may be the first to reach a device, which librdmacm then opens.
    /// The context is adopted even if the call fails.
    pub fn reaching_device<T>(&self, call: impl FnOnce() -> T) -> T {
        self.descriptors.in_window(|| {
            let outcome = call();
            if let Some(context) = leftovers::take_opened() {
                // SAFETY: librdmacm has not closed it.
                unsafe { self.adopt(context) };
            }
            outcome
        })
    }

    /// # Safety
    /// `raw` must be a live context of librdmacm's.
    unsafe fn adopt(&self, raw: NonNull<ibv_context>) {
        let descriptors = self.descriptors;
        let mut slot = loaded();
        let Some(state) = slot.as_mut() else { return };
        // SAFETY: the caller vouches for the context.
        let device = unsafe { DeviceKey::of(raw) };
        if state.contexts.iter().all(|known| known.device != device) {
            // SAFETY: as above.
            unsafe { adopt_context(raw, descriptors) };
            let _devices = DeviceList::new(self.verbs, descriptors);
            state.contexts.push(Context { raw, device, descriptors, _devices });
        }
    }

    /// Closes librdmacm's descriptors on a device that is being removed.
    ///
    /// # Safety
    /// An id on that device must still be alive.
    pub unsafe fn let_go_of(&self, device: DeviceKey) {
        let mut slot = loaded();
        let Some(state) = slot.as_mut() else { return };
        for context in state.contexts.extract_if(.., |context| context.device == device) {
            // SAFETY: the id keeps the context alive. With -1 in their place, librdmacm's later
            // calls on it fail instead of reaching another file.
            context.descriptors.in_window(|| unsafe {
                release_context(context.raw, context.descriptors);
                for fd in disown(context.raw).into_iter().filter(|fd| *fd >= 0) {
                    rustix::io::close(fd);
                }
            });
        }
    }

    pub fn unload_when_unused(&self) {
        if let Some(state) = loaded().as_mut() {
            state.wants_unload = true;
        }
    }
}

impl Drop for CmLibrary {
    fn drop(&mut self) {
        let mut slot = loaded();
        let Some(state) = slot.as_mut() else { return };
        state.users = state.users.saturating_sub(1);
        if let Some(state) = slot.take_if(|state| state.users == 0 && state.wants_unload) {
            *slot = state.unload(self.verbs, self.descriptors);
        }
    }
}

impl Loaded {
    fn new() -> Result<Self, Failure> {
        // If the program has loaded it first, its contexts are not ours to touch.
        let is_foreign = Handle::is_loaded(NAME);
        let handle = Handle::open(NAME)?;
        if !is_foreign {
            // SAFETY: the handle has just loaded it.
            unsafe { leftovers::watch(NAME) };
        }
        let (process, contexts) = (getpid(), Vec::new());
        Ok(Self { handle, process, users: 0, wants_unload: false, contexts })
    }

    /// Returns the state again if the program holds the library too.
    fn unload(mut self, verbs: &'static Verbs, descriptors: &dyn Descriptors) -> Option<Self> {
        self.drop_removed_devices(verbs, descriptors);
        // SAFETY: the last user is gone.
        unsafe { self.handle.close() };
        if Handle::is_loaded(NAME) {
            return Some(Self { handle: Handle::open(NAME).ok()?, wants_unload: false, ..self });
        }
        for context in self.contexts {
            // SAFETY: the context's owner has been unloaded without closing it.
            unsafe { close_context(verbs, context.raw, context.descriptors) };
        }
        // SAFETY: it is no longer loaded.
        unsafe { leftovers::free_all() };
        None
    }

    fn forget_parent(mut self, verbs: &'static Verbs, descriptors: &dyn Descriptors) {
        self.drop_removed_devices(verbs, descriptors);
        for context in &self.contexts {
            // SAFETY: the context is alive, and its descriptors were closed after the fork.
            unsafe { disown(context.raw) };
        }
        // SAFETY: the parent's users were forgotten at the fork.
        unsafe { self.handle.close() };
    }

    /// librdmacm may have freed the context of a device that went away unnoticed.
    fn drop_removed_devices(&mut self, verbs: &'static Verbs, descriptors: &dyn Descriptors) {
        let present = DeviceList::new(verbs, descriptors);
        self.contexts.retain(|context| present.contains(context.device));
    }
}

/// Takes the descriptor numbers out of a live context.
unsafe fn disown(context: NonNull<ibv_context>) -> [i32; 2] {
    let context = context.as_ptr();
    // SAFETY: the caller vouches for the context.
    unsafe {
        [(&raw mut (*context).cmd_fd).replace(-1), (&raw mut (*context).async_fd).replace(-1)]
    }
}
