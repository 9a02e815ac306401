//! Joins queue pairs without the kernel's connection manager, so that their addresses need not be
//! those at which the two ends meet, nor even be in this network namespace.
//!
//! A listener is a UDP socket. A dialler knocks there, and is told of a TCP port. On that connection it
//! lists its rails, the listener chooses a pair, and each tells of its queue pair.

mod call;
mod choice;
mod joint;
mod ports;
mod sockets;
mod tools;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Instant;

use rsrust_lane::exchange::Knock;
use rsrust_status::{Failure, Reason, Step};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, SendFlags, SocketType};

use self::call::Call;
use self::choice::Chooser;
pub use self::ports::{Rail, list_rails};
use self::sockets::{Line, failed, with_port};
use self::tools::Tools;
use crate::devices::Devices;
use crate::sys::{Adopted, Channel, DeviceKey};
use crate::{CmId, Event, Extra, ListenerId, PathOptions, Sizes};

/// Callers that have yet to say what they want. A newer one takes the place of the oldest.
const MOST_SILENT: usize = 8;

struct Listener {
    door: Adopted,
    /// Made for the first knock.
    lines: Option<Adopted>,
}

#[derive(Default)]
pub(crate) struct Exchange {
    listeners: BTreeMap<ListenerId, Listener>,
    calls: BTreeMap<CmId, Call>,
    chooser: Chooser,
    set: Option<Adopted>,
    events: VecDeque<Event>,
}

/// The connection manager's own.
pub(crate) type Shared<'a> = (&'a mut Devices, &'a Channel);

impl Exchange {
    pub fn fd(&self) -> Option<RawFd> {
        self.set.as_ref().map(|set| set.as_fd().as_raw_fd())
    }

    pub fn due(&self) -> Option<Instant> {
        self.calls.values().filter_map(|call| call.due).min()
    }

    pub fn has(&self, id: CmId) -> bool {
        self.calls.contains_key(&id)
    }

    pub fn listen(
        &mut self,
        id: ListenerId,
        address: SocketAddr,
        shared: Shared<'_>,
    ) -> Result<(), Failure> {
        let mut tools = tools(shared, &mut self.chooser, &mut self.set);
        let door =
            sockets::bound(tools.descriptors(), SocketType::DGRAM, address).map_err(failed)?;
        tools.watch(&door, id.0, EventFlags::IN)?;
        self.listeners.insert(id, Listener { door, lines: None });
        Ok(())
    }

    pub fn unlisten(&mut self, id: ListenerId) {
        self.listeners.remove(&id);
    }

    pub fn dial(
        &mut self,
        id: CmId,
        addresses: [SocketAddr; 2],
        offer: Option<(Sizes, Extra)>,
        shared: Shared<'_>,
    ) -> Result<(), Failure> {
        let call =
            Call::dial(id, addresses, offer, &mut tools(shared, &mut self.chooser, &mut self.set))?;
        self.calls.insert(id, call);
        Ok(())
    }

    pub fn set_path(&mut self, id: CmId, path: PathOptions) {
        self.calls.entry(id).and_modify(|call| call.path = path);
    }

    pub fn accept(
        &mut self,
        id: CmId,
        sizes: Sizes,
        extra: Extra,
        shared: Shared<'_>,
    ) -> Result<(), Failure> {
        let mut tools = tools(shared, &mut self.chooser, &mut self.set);
        self.calls.get_mut(&id).map_or(Ok(()), |call| call.accept(sizes, extra, &mut tools))
    }

    pub fn reject(&mut self, id: CmId, extra: Extra) {
        self.calls.remove(&id).inspect(|call| call.refuse(extra, 0));
    }

    pub fn hang_up(&mut self, id: CmId) {
        self.calls.remove(&id);
    }

    /// Each with the device and the port that it is on.
    pub fn ports(&self) -> impl Iterator<Item = (CmId, (DeviceKey, u8))> {
        self.calls.iter().filter_map(|(id, call)| Some((*id, call.port?)))
    }

    /// Ends a call whose queue pair, port or device has failed.
    pub fn fail(&mut self, id: CmId, shared: Shared<'_>) -> Option<Event> {
        let failure = Failure::new(Step::Complete, libc::EIO).because(Reason::LinkFailed);
        self.calls.remove(&id)?.end(failure, &mut tools(shared, &mut self.chooser, &mut self.set))
    }

    /// `next_token` names new calls.
    pub fn poll(
        &mut self,
        (devices, channel): Shared<'_>,
        mut next_token: impl FnMut() -> u64,
    ) -> Option<Event> {
        if self.events.is_empty() {
            for token in self.ready() {
                let mut tools = tools((devices, channel), &mut self.chooser, &mut self.set);
                if let Some(listener) = self.listeners.get_mut(&ListenerId(token)) {
                    let knock = listener.answer_knock(token, &mut tools);
                    self.events.extend(knock.ok().map(|()| Event::Probed));
                    let id = CmId(next_token());
                    let call = listener.take_call((ListenerId(token), id), &mut tools);
                    self.calls.extend(call.map(|call| (id, call)));
                    self.limit_silent_callers();
                } else if let Some(call) = self.calls.get_mut(&CmId(token)) {
                    self.events.extend(call.advance(&mut tools).unwrap_or_else(|failure| {
                        self.calls.remove(&CmId(token))?.end(failure, &mut tools)
                    }));
                }
            }
        }
        self.events.pop_front()
    }

    fn ready(&self) -> Vec<u64> {
        let Some(set) = &self.set else { return Vec::new() };
        let (mut events, now) = (Vec::<epoll::Event>::with_capacity(32), Instant::now());
        let _ = epoll::wait(set, spare_capacity(&mut events), Some(&Timespec::default()));
        let late = self.calls.iter().filter(|(_, call)| call.due.is_some_and(|due| due <= now));
        events.iter().map(|event| { event.data }.u64()).chain(late.map(|(id, _)| id.0)).collect()
    }

    fn limit_silent_callers(&mut self) {
        let mut silent = self.calls.iter().rev().filter(|(_, call)| call.awaits_request());
        if let Some(oldest) = silent.nth(MOST_SILENT).map(|(id, _)| *id) {
            self.calls.remove(&oldest);
        }
    }
}

fn tools<'a>(
    (devices, channel): Shared<'a>,
    chooser: &'a mut Chooser,
    set: &'a mut Option<Adopted>,
) -> Tools<'a> {
    Tools { devices, channel, chooser, set }
}

impl Listener {
    fn answer_knock(&mut self, token: u64, tools: &mut Tools<'_>) -> Result<(), Errno> {
        let (port, asker) = match sockets::receive_knock(&self.door)? {
            Some((Knock::Question, asker)) => (self.port_for_lines(token, tools)?, asker),
            Some((Knock::ForeignQuestion, asker)) => (0, asker),
            _ => return Err(Errno::BADMSG),
        };
        net::sendto(&self.door, &Knock::encode(Some(port)), SendFlags::empty(), &asker).map(drop)
    }

    fn port_for_lines(&mut self, token: u64, tools: &mut Tools<'_>) -> Result<u16, Errno> {
        let lines = match &mut self.lines {
            Some(lines) => lines,
            none => {
                let address = with_port(sockets::local_address(&self.door)?, 0);
                let lines = sockets::bound(tools.descriptors(), SocketType::STREAM, address)?;
                net::listen(&lines, MOST_SILENT as i32)?;
                tools.watch(&lines, token, EventFlags::IN).or(Err(Errno::NOMEM))?;
                none.insert(lines)
            }
        };
        Ok(sockets::local_address(lines)?.port())
    }

    fn take_call(
        &mut self,
        (listener, id): (ListenerId, CmId),
        tools: &mut Tools<'_>,
    ) -> Option<Call> {
        let accepted = Line::accept(tools.descriptors(), self.lines.as_ref()?);
        // Out of descriptors, the socket would stay readable.
        let (line, addresses) = accepted
            .inspect_err(|errno| _ = self.lines.take_if(|_| *errno != Errno::AGAIN))
            .ok()?;
        tools.watch(&line.socket, id.0, EventFlags::IN).ok()?;
        Some(Call::answer(id, listener, line, addresses))
    }
}
