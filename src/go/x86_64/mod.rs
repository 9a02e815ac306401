//! - [`launch`]: loads the library into a static program.
//! - [`calls`]: patches a program, and passes its system calls on.
//! - [`recognition`]: finds the instructions to patch.
//! - [`handover`]: what the first tells the second.

mod calls;
mod handover;
mod launch;
mod recognition;
mod sys;

pub use calls::attach;
pub use launch::{before_main, launcher};
pub use recognition::recognise;
