//! A thread that is known to be inside its blocking call.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::{fs, path::Path};

use crate::pair::pause;

pub struct Sleeper<T>(JoinHandle<T>);

impl<T: Send + 'static> Sleeper<T> {
    /// Returns once the thread has been seen asleep twice in a row, or has ended.
    pub fn start(call: impl FnOnce() -> T + Send + 'static) -> Self {
        let (tell, hear) = mpsc::channel();
        let thread = thread::spawn(move || {
            tell.send(fs::read_link("/proc/thread-self").unwrap()).unwrap();
            call()
        });
        let status = Path::new("/proc").join(hear.recv().unwrap()).join("stat");
        let mut times = 0;
        while times < 2 && !thread.is_finished() {
            pause();
            let is_asleep = fs::read_to_string(&status).is_ok_and(|text| text.contains(") S "));
            times = if is_asleep { times + 1 } else { 0 };
        }
        Self(thread)
    }

    pub fn finish(self) -> T {
        self.0.join().unwrap()
    }
}
