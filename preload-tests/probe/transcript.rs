//! What a case saw, line by line. It must be the same with and without the library.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

/// A copy of standard output, which some cases replace with their socket.
static OUTPUT: OnceLock<OwnedFd> = OnceLock::new();

/// Records each expression and its value.
macro_rules! note {
    ($($value:expr),+ $(,)?) => {{
        $($crate::transcript::write(format_args!("{} -> {:?}", stringify!($value), $value));)+
    }};
}

pub fn open() {
    OUTPUT.get_or_init(|| rustix::io::fcntl_dupfd_cloexec(std::io::stdout(), 0).unwrap());
}

/// Unbuffered, so that a fork copies no line and a kill loses none.
pub fn write(line: fmt::Arguments) {
    let line = line.to_string().replace('\n', " ") + "\n";
    rustix::io::write(OUTPUT.get().unwrap(), line.as_bytes()).unwrap();
}
