//! Makes connections in either role.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Endpoint {
    pub is_server: bool,
    pub address: SocketAddr,
    listener: Option<TcpListener>,
}

impl Endpoint {
    pub fn new(is_server: bool, address: SocketAddr) -> Self {
        Self { is_server, address, listener: None }
    }

    pub fn at_port(&self, port: u16) -> Self {
        Self::new(self.is_server, SocketAddr::new(self.address.ip(), port))
    }

    /// A client waits for its server to listen.
    pub fn open(&mut self) -> io::Result<TcpStream> {
        let socket = if self.is_server {
            let bind = || TcpListener::bind(self.address).expect("listen");
            self.listener.get_or_insert_with(bind).accept()?.0
        } else {
            wait_for("a listener", || match TcpStream::connect(self.address) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => None,
                outcome => Some(outcome),
            })?
        };
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    /// Leaves the port free for another server.
    pub fn open_once(mut self) -> TcpStream {
        self.open().expect("open a connection")
    }
}

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(
            (start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}
