//! The live switch, which `rsrust off` and `rsrust on` set in a running process.
//!
//! It is kept in the soft RLIMIT_LOCKS, which Linux has not enforced since 2.4.25. The kernel lets only
//! the process's user or root change that, needs no help from the process, and passes it on through
//! fork and exec, whatever becomes of the environment.

/// While this file exists, every process that can see it is switched off.
pub const HOST_SWITCH: &str = "/etc/rsrust.off";

/// The high bits of a limit that is a switch. No real limit is so large.
const MARK: u64 = 0x727;
const MARK_SHIFT: u32 = 52;
const OFF: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    is_off: bool,
    /// The servers' ports for which the opposite holds, or 0.
    exceptions: [u16; Self::MOST_PORTS],
}

impl Switch {
    pub const MOST_PORTS: usize = 3;
    pub const ON: Self = Self { is_off: false, exceptions: [0; Self::MOST_PORTS] };
    pub const OFF: Self = Self { is_off: true, ..Self::ON };

    pub fn from_limit(limit: u64) -> Self {
        if limit >> MARK_SHIFT != MARK {
            return Self::ON;
        }
        Self { is_off: limit & OFF != 0, exceptions: [0, 16, 32].map(|at| (limit >> at) as u16) }
    }

    pub fn to_limit(self) -> u64 {
        let ports = self.exceptions.iter().rev().fold(0, |all, port| all << 16 | u64::from(*port));
        MARK << MARK_SHIFT | if self.is_off { OFF } else { 0 } | ports
    }

    pub fn is_off_for(self, server_port: u16) -> bool {
        self.is_off != self.exceptions.contains(&server_port)
    }

    /// `None` if that would make too many exceptions.
    #[must_use]
    pub fn with_port(mut self, port: u16, is_off: bool) -> Option<Self> {
        if self.is_off_for(port) != is_off {
            let (old, new) = if is_off == self.is_off { (port, 0) } else { (0, port) };
            *self.exceptions.iter_mut().find(|known| **known == old)? = new;
        }
        Some(self)
    }
}

impl std::fmt::Display for Switch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ports: Vec<_> =
            self.exceptions.iter().filter(|it| **it != 0).map(u16::to_string).collect();
        match (self.is_off, ports.is_empty()) {
            (false, true) => f.write_str("on"),
            (true, true) => f.write_str("off"),
            (false, false) => write!(f, "off for port {}", ports.join(", ")),
            (true, false) => write!(f, "off but for port {}", ports.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Switch;

    #[test]
    fn ports_are_switched_one_by_one_and_survive_the_limit() {
        let two = Switch::ON.with_port(80, true).unwrap().with_port(65535, true).unwrap();
        assert_eq!(Switch::from_limit(two.to_limit()), two);
        assert_eq!([80, 443, 65535].map(|port| two.is_off_for(port)), [true, false, true]);
        assert_eq!(two.with_port(1, true).unwrap().with_port(2, true), None);
        assert_eq!(two.with_port(80, false).unwrap().with_port(65535, false), Some(Switch::ON));

        let all_but_one = Switch::from_limit(Switch::OFF.with_port(22, false).unwrap().to_limit());
        assert_eq!([22, 80].map(|port| all_but_one.is_off_for(port)), [false, true]);
        assert_eq!([0, 1000, u64::MAX].map(Switch::from_limit), [Switch::ON; 3]);
    }
}
