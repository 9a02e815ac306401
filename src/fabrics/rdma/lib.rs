//! rsocket streams on libibverbs and librdmacm.
//!
//! A [`ConnectionManager`] listens, dials and accepts; each connection that connects yields a [`Stream`].
//! Nothing here prints or waits. Both libraries are loaded on first need, and only on a host
//! that has a device.
//!
//! A forked child must `mem::forget` the objects it inherits, close their [`Descriptors`] and
//! start again with a new connection manager. Do not fork while another thread is inside this crate.

mod connection;
mod descriptors;
mod devices;
mod endpoint;
mod event;
mod host;
mod manager;
mod path;
mod rails;
mod sizes;
mod space;
mod stream;
#[allow(unsafe_code)]
mod sys;

pub use descriptors::{Descriptors, Untracked};
pub use event::{CmId, Event, Extra, ListenerId};
pub use host::{has_device, memlock_limit};
pub use manager::ConnectionManager;
pub use path::{PathOptions, RailUse, Tuning};
pub use rails::{Rail, list_rails};
pub use rsrust_lane::link::Wire;
pub use sizes::Sizes;
pub use space::Space;
pub use stream::Stream;
