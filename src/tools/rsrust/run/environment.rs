//! The environment that the program inherits.
#![allow(unsafe_code)]

use std::process::Command;

/// Sets in this process the variables that `edit` sets on a command. A command with variables of
/// its own would pass the whole environment on sorted.
pub fn change<T>(edit: impl FnOnce(&mut Command) -> T) -> T {
    let mut edited = Command::new("");
    let value = edit(&mut edited);
    for (name, value) in edited.get_envs() {
        // SAFETY: `rsrust run` has one thread.
        unsafe { std::env::set_var(name, value.unwrap_or_default()) };
    }
    value
}
