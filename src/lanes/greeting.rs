//! The greetings with which a handshake begins, on RDMA and in a rendezvous folder.

use rsrust_lane::greeting::Greeting;
use rsrust_os::Os;
use rsrust_settings::Settings;
use rsrust_status::{Failure, Reason, Step};

pub const UNTRUSTED: Failure =
    Failure::new(Step::Authenticate, libc::EACCES).because(Reason::Untrusted);
pub const OTHER_VERSION: Failure =
    Failure::new(Step::Accept, libc::EPROTONOSUPPORT).because(Reason::Version);

pub fn own<O: Os>(
    settings: &Settings,
    server_port: u16,
    hint: Option<u8>,
) -> Result<Greeting, Failure> {
    Ok(Greeting {
        has_key: settings.secret().is_some(),
        hint,
        is_quick: false,
        server_port,
        random: random::<O, _>()?,
    })
}

/// The peer's greeting, if a handshake with it can succeed.
pub fn agree(own: Greeting, peer: Option<Greeting>) -> Result<Greeting, Failure> {
    Some(peer.ok_or(OTHER_VERSION)?).filter(|peer| peer.has_key == own.has_key).ok_or(UNTRUSTED)
}

pub fn random<O: Os, const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    O::random(&mut bytes)
        .map_err(|errno| Failure::new(Step::Authenticate, errno.raw_os_error()))?;
    Ok(bytes)
}
