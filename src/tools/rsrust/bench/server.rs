//! The end that follows one client's orders.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;

use super::control::{Control, Order};
use super::progress;
use super::worker::Worker;

/// Each load listens at the same address in turn, so a firewall need open one port only.
pub fn serve(listener: TcpListener, library: &Path) -> anyhow::Result<()> {
    let (stream, _) = listener.accept()?;
    drop(listener);
    let address = stream.local_addr()?;
    let mut control = Control::new(stream)?;
    follow_orders(&mut control, address, library).inspect_err(|error| control.send_failure(error))
}

fn follow_orders(control: &mut Control, address: SocketAddr, library: &Path) -> anyhow::Result<()> {
    control.greet()?;
    let client = control.peer()?.ip();
    if !client.is_loopback() {
        progress(format_args!("serving {client}"));
    }
    while let Some(order) = control.receive::<Option<Order>>()? {
        let mut worker = Worker::server(order, address, library)?;
        control.send(&())?;
        control.receive::<()>()?;
        control.send(&worker.outcome()?)?;
    }
    Ok(())
}
