//! A checked stream in each direction, with a blocking thread for each and random sizes.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;

use crate::chat::pattern;
use crate::endpoint::wait_for;

const LARGEST_CALL_BITS: u32 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Silent,
    /// With pauses in which everything arrives and the peer falls asleep.
    Bursts,
    Flood,
}

#[derive(Default)]
pub struct Progress {
    pub bytes: AtomicU64,
    pub timeouts: AtomicU64,
}

impl Progress {
    /// Counts a call. Returns the bytes it moved, or `None` if it should be made again.
    fn count(&self, outcome: io::Result<usize>) -> io::Result<Option<u64>> {
        match outcome {
            Ok(len) => {
                self.bytes.fetch_add(len as u64, SeqCst);
                Ok(Some(len as u64))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.timeouts.fetch_add(1, SeqCst);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

pub struct Shared {
    pub socket: TcpStream,
    pub sent: Progress,
    pub received: Progress,
    finishing: AtomicBool,
}

pub struct Transfer {
    pub shared: Arc<Shared>,
    pub reader: JoinHandle<io::Result<()>>,
    pub writer: JoinHandle<io::Result<()>>,
}

pub struct Outcome {
    pub sent: u64,
    pub received: u64,
    pub errors: Vec<ErrorKind>,
}

impl Transfer {
    /// The `ledger` holds the count of accepted bytes, for whoever outlives this process.
    pub fn start(socket: TcpStream, pace: Pace, seed: u64, ledger: Option<File>) -> Self {
        let (sent, received, finishing) = Default::default();
        let shared = Arc::new(Shared { socket, sent, received, finishing });
        let (reading, writing) = (shared.clone(), shared.clone());
        let reader = thread::spawn(move || reading.read(Rng::with_seed(!seed)));
        let writer = thread::spawn(move || writing.write(pace, Rng::with_seed(seed), ledger));
        Self { shared, reader, writer }
    }

    /// Shuts our direction down, and reads to the end of the other.
    pub fn finish(self) -> Outcome {
        self.shared.finishing.store(true, SeqCst);
        self.writer.thread().unpark();
        let threads = [self.reader, self.writer];
        wait_for("both directions to end", || {
            threads.iter().all(JoinHandle::is_finished).then_some(())
        });
        let errors =
            threads.into_iter().filter_map(|thread| thread.join().expect("no panic").err());
        let errors = errors.map(|error| error.kind()).collect();
        let [sent, received] =
            [&self.shared.sent, &self.shared.received].map(|side| side.bytes.load(SeqCst));
        Outcome { sent, received, errors }
    }
}

impl Shared {
    fn read(&self, mut rng: Rng) -> io::Result<()> {
        let mut buffer = vec![0; 1 << LARGEST_CALL_BITS];
        loop {
            let (offset, buffer) =
                (self.received.bytes.load(SeqCst), &mut buffer[..call_size(&mut rng)]);
            match self.received.count((&self.socket).read(buffer))? {
                Some(0) => return Ok(()),
                Some(len) => {
                    let bytes = &buffer[..len as usize];
                    assert!(bytes == pattern(offset, bytes.len()), "wrong bytes after {offset}");
                }
                None => {}
            }
        }
    }

    fn write(&self, pace: Pace, mut rng: Rng, ledger: Option<File>) -> io::Result<()> {
        while !self.finishing.load(SeqCst) {
            if pace == Pace::Silent {
                thread::park();
                continue;
            }
            let bytes = pattern(self.sent.bytes.load(SeqCst), call_size(&mut rng));
            self.sent.count((&self.socket).write(bytes))?;
            if let Some(ledger) = &ledger {
                ledger.write_all_at(&self.sent.bytes.load(SeqCst).to_le_bytes(), 0)?;
            }
            if pace == Pace::Bursts && rng.u8(..40) == 0 {
                thread::sleep(Duration::from_millis(rng.u64(..80)));
            }
        }
        self.socket.shutdown(Shutdown::Write)
    }
}

fn call_size(rng: &mut Rng) -> usize {
    let bits = rng.u32(..=LARGEST_CALL_BITS);
    rng.usize(1..=1 << bits)
}
