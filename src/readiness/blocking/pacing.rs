//! The waits that a lane's set-up may cause.
//!
//! In `require` mode a connection gets a lane before its first byte, or fails. Otherwise only a bulk
//! transfer waits, so as not to outrun its set-up, and only in a call that may block.

use rsrust_lanes::timers::{REQUIRED_GREETING, REQUIRED_WITHIN, SHM_STALL};
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Os, Result};
use rsrust_registry::{Registry, service};
use rsrust_socket::SocketId;

use super::call::Call;
use crate::give_way;

/// Call before each send or receive on a socket without a lane. Fails only in `require` mode.
#[inline(never)]
pub fn advance<O: Os>(call: &mut Call<'_, O>) -> Result<()> {
    let mut promoter = call.socket()?.promoter();
    promoter.promote_if_due();
    let (overdue, in_background) = (promoter.is_overdue(), promoter.is_in_background());
    if promoter.take_loan_check() {
        O::on_spare_stack(|| check_loan(call))?;
    }
    if in_background {
        start_service(call);
        give_way(call)?;
    }
    if overdue { insist(call) } else { Ok(()) }
}

fn check_loan<O: Os>(call: &mut Call<'_, O>) -> Result<()> {
    let (own_calls, may_wait) = (u32::from(call.is_counted()), call.timeout()? == Some(NEVER));
    let (conn, start) = (call.conn()?, O::now());
    if let Some(unanswered) = conn.end_loan(own_calls, may_wait).filter(|_| may_wait) {
        let id = conn.socket().id();
        call.unlock();
        call.caller.registry.learn_relays_pace(id, unanswered);
    }
    call.socket()?.promoter().note_loan_check(O::now() - start);
    Ok(())
}

fn start_service<O: Os>(call: &mut Call<'_, O>) {
    if call.caller.registry.context().resources().mailbox().needs_thread() {
        call.unlock();
        service::start_if_needed(call.caller.registry);
    }
}

/// The client will send nothing before it has a lane, so a server in `require` mode cannot wait for
/// a reason to make its next call.
pub fn greet<O: Os>(registry: &Registry<O>, id: SocketId) {
    O::wait_until(REQUIRED_GREETING, || {
        registry.claim(id).is_none_or(|mut conn| {
            let mut promoter = conn.socket().promoter();
            promoter.insist() || promoter.is_in_background()
        })
    });
}

#[cold]
fn insist<O: Os>(call: &mut Call<'_, O>) -> Result<()> {
    O::wait_until(REQUIRED_WITHIN, || {
        let settled = call.socket().map_or(true, |socket| socket.promoter().insist());
        call.unlock();
        start_service(call);
        settled
    });
    let mut promoter = call.socket()?.promoter();
    if promoter.is_overdue() { Err(O::on_spare_stack(|| promoter.refuse())) } else { Ok(()) }
}

fn give_way<O: Os>(call: &mut Call<'_, O>) -> Result<()> {
    let registry = call.caller.registry;
    let mailbox = registry.context().resources().mailbox();
    if mailbox.is_setting_up() && call.socket()?.promoter().is_in_bulk() && O::cores() <= 2 {
        let deadline = match call.timeout()? {
            None => {
                // A program that spins has no wait to pause in, but the core can still change hands.
                let has_no_wait = mailbox.take_outrun();
                mailbox.note_outrun();
                // It is about to meet EAGAIN, and wait. A yield would let the reader make room first.
                if call.socket()?.writer().take_cut_short() {
                    return Ok(());
                }
                call.unlock();
                match has_no_wait {
                    true => give_way::lend_core(registry),
                    false => O::yield_now(),
                }
                return Ok(());
            }
            Some(NEVER) => NEVER,
            Some(_) => call.deadline()?,
        };
        call.unlock();
        give_way::pause(registry, deadline);
    }
    Ok(())
}

/// Call before each step of a sendfile or a splice into the socket.
pub fn before_step<O: Os>(call: &mut Call<'_, O>) -> Result<()> {
    advance(call)?;
    if call.socket()?.writer().room(1).is_none() {
        let_reader_catch_up(call)?;
    }
    Ok(())
}

/// Call before a send on TCP. Returns whether it waited, so that the lane must be asked again.
#[inline]
pub fn let_reader_catch_up<O: Os>(call: &mut Call<'_, O>) -> Result<bool> {
    match call.socket()?.promoter().lead_over_reader() {
        Some(patience) if !O::signal_is_deferred() => catch_up(call, patience),
        _ => Ok(false),
    }
}

#[cold]
fn catch_up<O: Os>(call: &mut Call<'_, O>, patience: Nanos) -> Result<bool> {
    let (caller, timeout, socket) = (call.caller, call.timeout()?, call.socket()?);
    // A pause in a wait holds up the program's other sockets too, so the peer must be worth it.
    if timeout.is_none() && socket.promoter().expects_local_lane() {
        caller.habits.ahead_of_reader.set(Some(socket.id()));
    }
    if timeout.is_none() || socket.writer().room(1).is_some() {
        return Ok(false);
    }
    let patience = match timeout {
        Some(NEVER) => patience,
        _ => patience.min(O::until(call.deadline()?) / 2),
    };
    let waited = give_way::await_reader(caller.registry, patience, || {
        let is_ahead = call.socket().is_ok_and(give_way::is_still_ahead);
        call.unlock();
        start_service(call);
        is_ahead
    });
    call.socket()?.promoter().note_waited(waited);
    Ok(true)
}

/// Call after a send. Waits, if the call may, until the reader has come for more and found nothing.
#[cold]
pub fn let_reader_run_dry<O: Os>(mut call: Call<'_, O>) {
    if call.timeout() == Ok(Some(NEVER)) {
        O::wait_until(SHM_STALL, || {
            let is_behind = call.socket().is_ok_and(|socket| socket.writer().sends_wake_bytes());
            call.unlock();
            !is_behind || O::signal_is_deferred()
        });
    }
}
