//! The steps of one exchange, in either role.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rsrust_lane::exchange::{Knock, Message, RailAddress};
use rsrust_rsocket::Hello;
use rsrust_status::{Failure, Reason, Step};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, SendFlags, SocketType};

use super::joint::Joint;
use super::sockets::{self, GARBLED, Line, failed, with_port};
use super::tools::Tools;
use crate::sys::{Adopted, DeviceKey};
use crate::{CmId, Event, Extra, ListenerId, PathOptions, Sizes, Stream};

/// The milliseconds between knocks. A host says at most once a second that nobody is there.
const KNOCKS: [u64; 6] = [10, 30, 120, 480, 460, 200];
/// For a caller's request, and for the first write.
const PATIENCE: Duration = Duration::from_secs(1);
const NO_RAIL: Failure = Failure::new(Step::ChooseRail, libc::ENETUNREACH).because(Reason::NoRoute);
const OTHER_VERSION: Failure =
    Failure::new(Step::Exchange, libc::EPROTONOSUPPORT).because(Reason::Version);
/// As for the connection manager: somebody listens there.
const REFUSED: Failure = Failure::new(Step::Exchange, libc::ECONNREFUSED);

enum Stage {
    /// With the number of knocks so far.
    Knocking(Adopted, usize),
    Connecting,
    AwaitingChoice(Vec<super::Rail>),
    Joined(Joint, Hello),
    AwaitingRequest(ListenerId),
    Requested(Vec<RailAddress>),
    AwaitingJoin(Joint),
    Testing(Box<Stream>),
    Established,
}

pub(super) struct Call {
    id: CmId,
    stage: Stage,
    line: Option<Line>,
    /// Ours, then the peer's.
    addresses: [SocketAddr; 2],
    /// A dial's. A probe has none.
    offer: Option<(Sizes, Extra)>,
    /// The peer's.
    greeting: Extra,
    /// A client's choice: its own rail, then the server's.
    pair: Option<[RailAddress; 2]>,
    pub port: Option<(DeviceKey, u8)>,
    pub path: PathOptions,
    pub due: Option<Instant>,
}

impl Call {
    fn new(id: CmId, stage: Stage, addresses: [SocketAddr; 2], due: Instant) -> Self {
        let (line, offer, greeting, pair, port, path) = Default::default();
        Self { id, stage, line, addresses, offer, greeting, pair, port, path, due: Some(due) }
    }

    pub fn dial(
        id: CmId,
        [local, peer]: [SocketAddr; 2],
        offer: Option<(Sizes, Extra)>,
        tools: &mut Tools<'_>,
    ) -> Result<Self, Failure> {
        let socket = sockets::bound(tools.descriptors(), SocketType::DGRAM, with_port(local, 0));
        let socket = socket.and_then(|it| net::connect(&it, &peer).map(|()| it)).map_err(failed)?;
        tools.watch(&socket, id.0, EventFlags::IN)?;
        Ok(Self {
            offer,
            ..Self::new(id, Stage::Knocking(socket, 0), [local, peer], Instant::now())
        })
    }

    pub fn answer(id: CmId, listener: ListenerId, line: Line, addresses: [SocketAddr; 2]) -> Self {
        let stage = Stage::AwaitingRequest(listener);
        Self { line: Some(line), ..Self::new(id, stage, addresses, Instant::now() + PATIENCE) }
    }

    pub fn awaits_request(&self) -> bool {
        matches!(self.stage, Stage::AwaitingRequest(_))
    }

    pub fn accept(
        &mut self,
        sizes: Sizes,
        greeting: Extra,
        tools: &mut Tools<'_>,
    ) -> Result<(), Failure> {
        let Stage::Requested(peers) = &self.stage else {
            return Err(Failure::new(Step::Accept, libc::EINVAL));
        };
        let own = tools.rails(self.path);
        let Some((rail, peer)) = tools.chooser.choose(&own, peers) else {
            self.refuse(Extra::default(), NO_RAIL.errno);
            return Err(NO_RAIL);
        };
        let joint = Joint::new(
            (tools.devices, tools.channel),
            (rail, peer),
            (self.id.0, sizes, self.path),
        )?;
        let rails = [rail.address, peer];
        self.send(&Message::Choice { greeting, rails, party: joint.party() })?;
        (self.pair, self.port, self.stage) =
            (Some(rails), Some(joint.port), Stage::AwaitingJoin(joint));
        Ok(())
    }

    pub fn refuse(&self, greeting: Extra, errno: i32) {
        let _ = self.send(&Message::Refusal { greeting, errno: errno as u8 });
    }

    /// What to report of a call that is over.
    pub fn end(self, failure: Failure, tools: &mut Tools<'_>) -> Option<Event> {
        let cm_id = self.id;
        match self.stage {
            Stage::Established => return Some(Event::Disconnected { cm_id }),
            Stage::AwaitingRequest(_) => return None,
            _ => {}
        }
        if failure.reason == Reason::NoRoute {
            self.refuse(Extra::default(), failure.errno);
            self.pair.into_iter().for_each(|pair| tools.chooser.note_failure(pair));
        }
        let extra = if failure == REFUSED { self.greeting } else { Extra::default() };
        Some(Event::Failed { cm_id, failure, extra })
    }

    /// Goes as far as it can.
    pub fn advance(&mut self, tools: &mut Tools<'_>) -> Result<Option<Event>, Failure> {
        let is_late = self.due.take_if(|due| *due <= Instant::now()).is_some();
        match &mut self.stage {
            Stage::Knocking(..) => return self.knock(is_late, tools).map(|()| None),
            Stage::Connecting => return self.request(tools).map(|()| None),
            Stage::Testing(stream) => {
                stream.drain_events();
                stream.arm();
                stream.pump().map_err(unreachable)?;
                if stream.is_settled() {
                    return self.finish_test(tools).map(Some);
                }
            }
            _ => {}
        }
        match self.line.as_mut().map_or(Ok(None), Line::receive)? {
            Some(message) => self.hear(message, tools),
            None if is_late => Err(unreachable(failed(Errno::TIMEDOUT))),
            None => Ok(None),
        }
    }

    fn knock(&mut self, is_late: bool, tools: &mut Tools<'_>) -> Result<(), Failure> {
        let Stage::Knocking(socket, knocks) = &mut self.stage else { return Ok(()) };
        match sockets::receive_knock(socket) {
            Ok(Some((Knock::Answer(port), _))) => return self.connect(port, tools),
            Ok(Some((Knock::ForeignAnswer, _))) => return Err(OTHER_VERSION),
            Ok(_) | Err(Errno::AGAIN) => {}
            Err(errno) => return Err(failed(errno)),
        }
        if is_late {
            let gap = KNOCKS.get(*knocks).ok_or(failed(Errno::TIMEDOUT))?;
            net::send(&*socket, &Knock::encode(None), SendFlags::empty()).map_err(failed)?;
            (*knocks, self.due) = (*knocks + 1, Some(Instant::now() + Duration::from_millis(*gap)));
        }
        Ok(())
    }

    fn connect(&mut self, port: u16, tools: &mut Tools<'_>) -> Result<(), Failure> {
        self.offer.ok_or(REFUSED)?;
        let [local, peer] = self.addresses;
        let socket = sockets::bound(tools.descriptors(), SocketType::STREAM, with_port(local, 0));
        let socket = socket.map_err(failed)?;
        match net::connect(&socket, &with_port(peer, port)) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(failed(errno)),
        }
        tools.watch(&socket, self.id.0, EventFlags::OUT)?;
        (self.line, self.stage, self.due) =
            (Some(Line::new(socket, port)), Stage::Connecting, None);
        Ok(())
    }

    fn request(&mut self, tools: &mut Tools<'_>) -> Result<(), Failure> {
        let (Some(line), Some((_, greeting))) = (&self.line, self.offer) else { return Ok(()) };
        let own = tools.rails(self.path);
        let rails = own.iter().map(|rail| rail.address).collect();
        match line.send(&Message::Request { greeting, rails }) {
            Err(Errno::AGAIN) => return Ok(()),
            sent => sent.map_err(failed)?,
        }
        tools.unwatch(&line.socket);
        tools.watch(&line.socket, self.id.0, EventFlags::IN)?;
        self.stage = Stage::AwaitingChoice(own);
        Ok(())
    }

    fn hear(&mut self, message: Message, tools: &mut Tools<'_>) -> Result<Option<Event>, Failure> {
        let ([local, peer], cm_id) = (self.addresses, self.id);
        if matches!(self.stage, Stage::Established) {
            return Err(GARBLED);
        }
        // Should a step fail, this stage has the call reported as one that never was established.
        let stage = std::mem::replace(&mut self.stage, Stage::Connecting);
        match (stage, message) {
            (Stage::AwaitingRequest(listener), Message::Request { greeting, rails }) => {
                (self.stage, self.greeting, self.due) = (Stage::Requested(rails), greeting, None);
                return Ok(Some(Event::Request { listener, cm_id, local, peer, extra: greeting }));
            }
            (_, Message::Refusal { greeting, errno: 0 }) => {
                self.greeting = greeting;
                return Err(REFUSED);
            }
            (_, Message::Refusal { errno, .. }) => {
                return Err(Failure { errno: errno.into(), ..NO_RAIL });
            }
            (
                Stage::AwaitingChoice(own),
                Message::Choice { greeting, rails: [peers, ours], party },
            ) => {
                let is_named =
                    |rail: &&super::Rail| rail.address == ours && ours.fit(peers).is_some();
                let (rail, (sizes, _)) =
                    own.iter().find(is_named).zip(self.offer).ok_or(GARBLED)?;
                let wishes = (cm_id.0, sizes, self.path);
                let mut joint = Joint::new((tools.devices, tools.channel), (rail, peers), wishes)?;
                let hello = joint.join(party).map_err(unreachable)?;
                self.send(&Message::Joined(joint.party()))?;
                (self.greeting, self.port) = (greeting, Some(joint.port));
                self.stage = Stage::Joined(joint, hello);
            }
            (Stage::AwaitingJoin(mut joint), Message::Joined(party)) => {
                let hello = joint.join(party).map_err(unreachable)?;
                let mut stream = joint.into_stream(hello, self.port_bytes());
                tools.watch(stream.channel_fd(), cm_id.0, EventFlags::IN)?;
                stream.arm();
                stream.greet();
                (self.stage, self.due) = (Stage::Testing(stream), Some(Instant::now() + PATIENCE));
            }
            (Stage::Joined(joint, hello), Message::Ready) => {
                let [clients, servers] = self.port_bytes();
                return Ok(Some(self.establish(joint.into_stream(hello, [servers, clients]))));
            }
            _ => return Err(GARBLED),
        }
        Ok(None)
    }

    fn finish_test(&mut self, tools: &mut Tools<'_>) -> Result<Event, Failure> {
        self.send(&Message::Ready)?;
        let Stage::Testing(stream) = std::mem::replace(&mut self.stage, Stage::Connecting) else {
            return Err(GARBLED);
        };
        tools.unwatch(stream.channel_fd());
        Ok(self.establish(stream))
    }

    fn establish(&mut self, stream: Box<Stream>) -> Event {
        (self.stage, self.due) = (Stage::Established, None);
        let [local, peer] = self.addresses;
        Event::Established { cm_id: self.id, stream, local, peer, extra: self.greeting }
    }

    fn port_bytes(&self) -> [u8; 2] {
        self.line.as_ref().map_or(0, |line| line.port).to_be_bytes()
    }

    fn send(&self, message: &Message) -> Result<(), Failure> {
        self.line.as_ref().map_or(Ok(()), |line| line.send(message)).map_err(failed)
    }
}

/// A failure that shows that this pair of rails does not lead to the peer.
fn unreachable(failure: Failure) -> Failure {
    match failure.errno {
        libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENODEV => {
            Failure { errno: failure.errno, ..NO_RAIL }
        }
        _ => failure,
    }
}
