//! What can be learnt about this host without the RDMA libraries.

use std::ffi::CStr;

use rsrust_status::{Failure, Reason, Step};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, geteuid, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::Descriptors;

/// At this limit or below, libibverbs prints a warning as it starts. No stream fits in it anyway.
const WARNING_MEMLOCK: u64 = 32 << 10;
/// What the smallest rings register.
const SMALLEST_STREAM: u64 = 40 << 10;

/// Whether the kernel offers any verbs device.
pub fn has_device() -> bool {
    find_device().is_ok()
}

/// The most that this process may register, if anything bounds it.
pub fn memlock_limit() -> Option<u64> {
    let exempt =
        capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)
}

/// Refuses the hosts on which libibverbs would find nothing, or would write to stderr.
pub(crate) fn check_before_loading() -> Result<(), Failure> {
    let absent = |errno: Errno| {
        let failure = failure(Step::LoadLibrary, errno.raw_os_error());
        if failure.reason == Reason::SetupFailed {
            failure.because(Reason::NoDevice)
        } else {
            failure
        }
    };
    find_device().map_err(absent)?;
    // The list of drivers, as packaged and as built from source. To read it takes two descriptors.
    let drivers = || {
        open_folder(c"/etc/libibverbs.d").or_else(|_| open_folder(c"/usr/local/etc/libibverbs.d"))
    };
    drivers().and_then(|_held| drivers()).map_err(absent)?;
    match getrlimit(Resource::Memlock).current {
        Some(limit) if limit <= WARNING_MEMLOCK && !geteuid().is_root() => {
            // What the kernel answers to a registration under such a limit.
            let errno = if limit == 0 { libc::EPERM } else { libc::ENOMEM };
            Err(Failure { wanted: SMALLEST_STREAM, limit, ..Failure::new(Step::RegMr, errno) }
                .because(Reason::Memlock))
        }
        _ => Ok(()),
    }
}

/// A failed step, with the reason that its errno gives away.
pub(crate) fn failure(step: Step, errno: i32) -> Failure {
    let reason = match (step, errno) {
        (_, libc::EMFILE | libc::ENFILE) => Reason::Descriptors,
        (Step::CreateChannel | Step::OpenDevice, libc::ENODEV | libc::ENOENT) => Reason::NoDevice,
        (Step::Bind, libc::ENODEV | libc::EADDRNOTAVAIL) => Reason::NoRoute,
        (Step::ResolveAddr | Step::ResolveRoute, _) => Reason::NoRoute,
        (Step::Post | Step::Complete, _) => Reason::LinkFailed,
        _ => Reason::SetupFailed,
    };
    Failure::new(step, errno).because(reason)
}

/// Tells a refusal by RLIMIT_MEMLOCK from one by the device: both give ENOMEM.
pub(crate) fn explain_refusal(
    failure: Failure,
    wanted: usize,
    descriptors: &dyn Descriptors,
) -> Failure {
    let failure = Failure { wanted: wanted as u64, ..failure };
    if !matches!(failure.errno, libc::ENOMEM | libc::EPERM) {
        return failure;
    }
    match memlock_limit() {
        Some(limit)
            if descriptors
                .in_window(pinned_bytes)
                .is_none_or(|now| now + failure.wanted > limit) =>
        {
            Failure { limit, ..failure }.because(Reason::Memlock)
        }
        _ => failure.because(Reason::DeviceLimit),
    }
}

/// The start of a small text file.
pub(crate) fn read_text<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a str> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let length = rustix::io::read(file, &mut *buffer).ok()?;
    str::from_utf8(&buffer[..length]).ok()
}

fn pinned_bytes() -> Option<u64> {
    let mut buffer = [0; 2048];
    let (_, rest) = read_text(c"/proc/self/status", &mut buffer)?.split_once("VmPin:")?;
    Some(rest.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn find_device() -> Result<(), Errno> {
    let folder = open_folder(c"/sys/class/infiniband_verbs")
        .map_err(|errno| if errno == Errno::NOENT { Errno::NODEV } else { errno })?;
    let mut entries = folder.map_while(Result::ok);
    let found = entries.any(|entry| entry.file_name().to_bytes().starts_with(b"uverbs"));
    if found { Ok(()) } else { Err(Errno::NODEV) }
}

fn open_folder(path: &CStr) -> Result<Dir, Errno> {
    Dir::new(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}
