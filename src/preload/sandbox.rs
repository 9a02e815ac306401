//! Keeps the process on TCP if a seccomp filter from before its start forbids what a lane needs.

use log::info;
use rsrust_os::linux::Linux;
use rsrust_os::linux::filter::{self, Verdict};
use rsrust_os::{Errno, Processes};
use rsrust_settings::Settings;
use rsrust_status::{Failure, Reason, Step, Summary};

/// If not, it tells the log and the summary. It cannot tell `rsrust ss`, which takes more calls.
pub fn allows_lanes(settings: &Settings) -> bool {
    let errno = match filter::try_out(settings.rendezvous.is_some()) {
        Verdict::Harmless => return true,
        Verdict::KillsFor(call) => {
            info!("all on TCP: the seccomp filter kills for {call}");
            Errno::NOSYS
        }
        Verdict::Refuses(call, errno) => {
            info!("all on TCP: the seccomp filter refuses {call}: {errno}");
            // In a summary, that one stands for a filter that kills.
            if errno == Errno::NOSYS { Errno::PERM } else { errno }
        }
        Verdict::Unknown(errno) => {
            info!("all on TCP: the seccomp filter cannot be tried out: {errno}");
            errno
        }
    };
    if let Some(path) = &settings.summary_file {
        let failure = Failure::new(Step::Probe, errno.raw_os_error()).because(Reason::Seccomp);
        let summary = Summary::of_failure(Linux::process_id().cast_unsigned(), failure);
        Linux::append_to(path, &format!("{summary}\n"));
    }
    false
}
