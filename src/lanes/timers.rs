//! The core's time limits, each with its reason. The figures that only tune a spin are beside it.

use rsrust_os::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

// A lane's life

/// Between heartbeats. One costs as much as several messages, which a quiet
/// connection would notice.
pub const SHORTEST_HEARTBEAT: Nanos = SECOND;
/// The same in a process with many lanes. A cut path must stall a stream within about 2 s.
pub const LONGEST_HEARTBEAT: Nanos = 1500 * MILLISECOND;
/// How stale our knowledge of a killed peer may be.
pub const PEER_CHECK: Nanos = 250 * MICROSECOND;
/// A peer that is alive does not show that the connection is, so the kernel is asked this often. A
/// connection with a message every 10 ms must hardly notice.
pub const KERNEL_CHECK: Nanos = 200 * MILLISECOND;
/// A lane that carries nothing for this long is retired.
pub const IDLE_PERIOD: Nanos = 30 * SECOND;
/// It stands for the round trip over which a TCP receiver measures its reader: one tick of its timestamps.
pub const AUTOTUNING_PERIOD: Nanos = MILLISECOND;
/// A reader that takes nothing for this long has paused, and its ring may be widened.
pub const READER_PAUSE: Nanos = 200 * MICROSECOND;
/// One that takes nothing for this long has stalled, and its sender turns to TCP.
pub const SHM_STALL: Nanos = 25 * MILLISECOND;
/// The same on RDMA, where a sender sees less of its reader.
pub const RDMA_STALL: Nanos = 250 * MILLISECOND;
/// A queue pair that confirms nothing for this long is given up. A dead link fails by itself a
/// little sooner, but a peer that posts no receives, or a stuck device, never does.
pub const LINK_SILENCE: Nanos = 3 * SECOND;
/// A reader whose waits we may not see, and that leaves bytes unread for this long, is woken by TCP.
pub const READER_NEGLECT: Nanos = 250 * MILLISECOND;
/// On a blocking socket among many, that is this long for each of them.
pub const NEGLECT_PER_LANE: Nanos = 8 * MILLISECOND;
/// Up to this.
pub const LONGEST_NEGLECT: Nanos = 2 * SECOND;
/// A thread that can have no bell looks at its lanes this often.
pub const NAP_WITHOUT_BELL: Nanos = MILLISECOND;
/// A link that has had no lane for this long is closed. To make it again costs some milliseconds.
pub const LINK_LINGER: Nanos = 5 * SECOND;
/// How stale our knowledge of the live switch may be. `rsrust off` takes effect within a second.
pub const SWITCH_CHECK: Nanos = 400 * MILLISECOND;
/// The same for a connection that is switched off, and for the service thread while it is awake anyway.
pub const PROMPT_SWITCH_CHECK: Nanos = 10 * MILLISECOND;
/// The same for a cgroup's CPU quota, which takes several files to learn.
pub const QUOTA_CHECK: Nanos = 10 * SECOND;

// Set-up

/// A slow connection tries for a lane this often. It must be less than a listener's life.
pub const ATTEMPT_GAP: Nanos = 250 * MILLISECOND;
/// After a failure. Each further one makes the pause four times as long.
pub const FIRST_PAUSE: Nanos = 10 * MILLISECOND;
/// The same after a search has found another holder. One that has just passed the socket on is most
/// likely about to close it.
pub const FIRST_LOAN_PAUSE: Nanos = 500 * MICROSECOND;
/// Less than an RDMA listener's life.
pub const LONGEST_PAUSE: Nanos = 8 * SECOND;
/// For a peer that has had a lane, and so is known to have the library.
pub const LONGEST_PAUSE_AFTER_LANE: Nanos = 2 * SECOND;
/// A link that has worked is expected back.
pub const LONGEST_PAUSE_AFTER_BREAK: Nanos = SECOND / 2;
/// Each break stalls the stream for seconds. So a lane that breaks again before it has lived this
/// long is left for twice as long each time.
pub const STEADY_LIFE: Nanos = 60 * SECOND;
/// A client that nobody calls in this time takes its peer for a plain one, and frees the descriptor.
pub const SHM_LISTENER_LIFE: Nanos = 2 * SECOND;
/// The same on RDMA, where to listen again costs more.
pub const RDMA_LISTENER_LIFE: Nanos = 10 * SECOND;
/// A client's connections may each be too brief for a first contact. Their listeners stay this long.
pub const LISTENER_LINGER: Nanos = SECOND;
/// A client that has offered a connection on its links waits this long before it listens for another.
pub const ANSWER_PATIENCE: Nanos = 100 * MILLISECOND;
/// A server that has links to a client's host waits this long for the offer before it dials.
pub const OFFER_PATIENCE: Nanos = 10 * MILLISECOND;
/// A busy client may take a new link up for as long as it is offered, so no other is made meanwhile.
pub const LINK_MEETING: Nanos = OFFER_LIFE;
/// A first contact on one host takes less than this.
pub const CONTACT_GAP: Nanos = 10 * MILLISECOND;
/// Memory that a client has not taken up in this time is given back.
pub const OFFER_LIFE: Nanos = SECOND;
/// The kernel resends a lost packet within 6.1 s. It would go on for more than a minute with a
/// host that has no RDMA device.
pub const DIAL_LIFE: Nanos = 7 * SECOND;
/// An answer takes less than this, even on an emulated host.
pub const PROMPT_ANSWER: Nanos = SECOND;
/// A knock is answered within this time, if the client is there and the way is open.
pub const KNOCK_PATIENCE: Nanos = 100 * MILLISECOND;
/// A host that did not answer is forgotten after this long, as it may have been mended.
pub const SILENCE_REMEMBERED: Nanos = 600 * SECOND;
/// Long enough for a lost packet to be sent again.
pub const PROBE_ACKNOWLEDGEMENT: Nanos = SECOND;
/// A bulk transfer pauses this long for a set-up that it would starve of a core. A wait for readiness
/// goes on, up to [`PROMPT_ANSWER`], only while the set-up makes headway.
pub const LONGEST_GIVING_WAY: Nanos = 200 * MILLISECOND;
/// Until its peer admits it to a new RDMA lane, it puts 256 KiB on TCP in this time.
pub const ADMISSION_PACE: Nanos = 100 * MILLISECOND;
/// A non-blocking call only yields its core, for about as long as one yield takes on a busy one.
pub const LONGEST_YIELDING: Nanos = 3 * MILLISECOND;
/// In `require` mode, a connection with no lane by then fails.
pub const REQUIRED_WITHIN: Nanos = 5 * SECOND;
/// Such a connection dials this often.
pub const REQUIRED_RETRY: Nanos = 64 * MILLISECOND;
/// It stops dialling in time to report why.
pub const REQUIRED_LIFE: Nanos = 4 * SECOND;
/// Its accept waits this long for the client, whose connect has only just returned, to listen.
pub const REQUIRED_GREETING: Nanos = 100 * MILLISECOND;

// The end of a lane

/// How long the peer's adapter may confirm nothing while a call waits. Giving up loses nothing:
/// the rest goes over TCP.
pub const LAST_CONFIRMATION: Nanos = SECOND;
/// The same for an answer from the peer's process, which may be stopped.
pub const LAST_ANSWER: Nanos = 200 * MILLISECOND;
/// How long the kernel may refuse bytes that nobody will be left to send.
pub const KERNEL_PATIENCE: Nanos = 5 * SECOND;
/// A stream also stops when the peer is killed, and a resume record sent then would turn its clean
/// end of file into a reset. So one that carries nothing waits this long for the FIN.
pub const NOTICE_DELAY: Nanos = 200 * MILLISECOND;
/// A few bytes that begin like a record are the program's own if no more follow in this time.
pub const HEADER_PATIENCE: Nanos = 2 * SECOND;
/// After a break, a close waits this long for its bytes to arrive before the peer's record resets it.
pub const LAST_ACKNOWLEDGEMENT: Nanos = 200 * MILLISECOND;
/// How long a process that is leaving waits for its lanes' last marks to arrive.
pub const LAST_MARKS_AT_EXIT: Nanos = 200 * MILLISECOND;
/// Another thread's close takes no longer, unless it was cancelled, or an RDMA link is dead.
pub const CLOSE_PATIENCE: Nanos = SECOND;

// Relatives and relays

/// Nothing wakes a process that waits for a relative, so it looks again this often.
pub const RELATIVE_CHECK: Nanos = 5 * MILLISECOND;
/// A call that finds a relative in its way pauses for this long, so that its program does not spin.
pub const RELATIVE_PAUSE: Nanos = 500 * MICROSECOND;
/// A relative that searches the store of descriptors hides one for less than this.
pub const STORE_PAUSE: Nanos = 250 * MICROSECOND;
/// How long the first call on a socket waits for a relative to let go of an RDMA lane. After that it
/// waits only as it would for data or for room.
pub const RELATIVE_PATIENCE: Nanos = 500 * MILLISECOND;
/// The same when nothing can go on without it.
pub const OWNER_PATIENCE: Nanos = 15 * SECOND;
/// A relative that is running ends a step within this time, unless it is inside a call that blocks.
pub const STEP_PATIENCE: Nanos = MILLISECOND;
/// A relative that is running sends its wake byte well within this time.
pub const WAKE_BYTE_PATIENCE: Nanos = 25 * MILLISECOND;
/// How long a sleeping reader gets to wake and take a backlog, and a relative to end its exec, before a
/// relay starts.
pub const SLEEPER_PATIENCE: Nanos = 100 * MILLISECOND;
/// A relative that a relay's start has woken takes the stand-in within this time.
pub const SWAP_PATIENCE: Nanos = 5 * MILLISECOND;
/// A lane that is slow to end may go to a relay, which wakes nobody who sleeps on the real socket.
pub const RELAY_CHECK: Nanos = 200 * MILLISECOND;
/// How long TCP bytes that a backlog is waiting for may be on their way.
pub const BACKLOG_IN_FLIGHT: Nanos = 5 * SECOND;
/// How long a new relay and its starter wait for each other.
pub const RELAY_START: Nanos = 100 * MILLISECOND;
/// How long a relay has to pass on what we have sent, and to offer the real socket. The connection's
/// lock is held meanwhile, so a later call asks again instead.
pub const RELAY_OFFER: Nanos = MILLISECOND;
/// How long it is asked again and again where there will be no later chance. A call that may block
/// waits as long, without the lock, to learn whether the relay is slow or stopped.
pub const LAST_RELAY_OFFER: Nanos = 30 * MILLISECOND;
/// How long it has for what it needs no peer for.
pub const RELAY_ANSWER: Nanos = 5 * SECOND;
/// How long a holder that is leaving waits for the relay's peer to make room.
pub const RELAY_FLUSH: Nanos = SECOND;
/// The same for the first process of a container, which is certain to take the relay with it.
pub const LAST_RELAY_FLUSH: Nanos = 60 * SECOND;

// The service thread

/// Between its visits to a lane that has bytes waiting to go, or is ending.
pub const HURRIED_VISIT: Nanos = MILLISECOND;
/// To one that is in use, or that a relative may ask for.
pub const VISIT: Nanos = 20 * MILLISECOND;
/// Among many lanes that is this long for each of them, so that the visits cost little in all.
pub const VISIT_PER_LANE: Nanos = 2 * MILLISECOND;
/// Up to this. So long after its last send, a killed process's connection may end in a reset.
pub const LONGEST_VISIT: Nanos = SECOND;
/// To one that has stopped, and between its looks at the socket of one that sends.
pub const SLOW_VISIT: Nanos = 100 * MILLISECOND;
/// It stays away this long from a connection whose lock the program has.
pub const FIRST_LOCK_RETRY: Nanos = MILLISECOND;
/// That doubles up to this.
pub const LONGEST_LOCK_RETRY: Nanos = 20 * MILLISECOND;
/// It stays this long after its last work, because starting again is slow.
pub const THREAD_LINGER: Nanos = 2 * SECOND;
/// How often it wakes, to look at the live switch and whether the program's last thread has ended.
pub const LAST_THREAD_CHECK: Nanos = SECOND / 2;
/// How long it and a fork wait for each other. Loading the RDMA libraries on a busy host takes seconds.
pub const FORK_PATIENCE: Nanos = 10 * SECOND;
/// The same in a signal handler, which may have interrupted the very malloc that the thread needs.
pub const HANDLER_PATIENCE: Nanos = SECOND;

// Stock rsocket peers

/// How long listen and connect wait for the service thread.
pub const STOCK_SETUP: Nanos = 8 * SECOND;
/// An arrival that has not been accepted in this time may lose its place to a new one: whoever
/// accepted it may not have had the library.
pub const STOCK_ARRIVAL: Nanos = 2 * SECOND;
/// When the process leaves, a connection that is still open must be quiet for this long.
pub const BRIDGE_QUIET: Nanos = 100 * MILLISECOND;
/// Its peer may then take nothing for this long before we stop waiting for it.
pub const BRIDGE_STUCK: Nanos = 10 * SECOND;
