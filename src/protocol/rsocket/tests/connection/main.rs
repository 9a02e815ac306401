//! Two ends joined in memory.

mod end;
mod hostile;
mod random;
mod traces;
mod wire;
