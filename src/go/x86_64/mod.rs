//! - [`launch`]: loads the library into a static program.
//! - [`detour`]: sends other programs' execs there.
//! - [`calls`]: patches a program, and passes its system calls on.
//! - [`recognition`]: finds the instructions to patch.
//! - [`handover`]: what the first tells the second.

mod calls;
mod detour;
mod handover;
mod launch;
mod recognition;
mod sys;

pub use calls::attach;
pub use detour::Detour;
pub use launch::{before_main, launcher};
pub use recognition::recognise;
