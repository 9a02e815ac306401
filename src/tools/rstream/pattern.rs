//! The data of `-T v`: each byte is its position in the stream, modulo 256.

use anyhow::{Result, bail};

/// One direction. It runs on through every test and connection.
#[derive(Default)]
pub struct Pattern {
    position: u64,
}

impl Pattern {
    pub fn fill(&mut self, buffer: &mut [u8]) {
        let first = self.position as u8;
        for (index, byte) in buffer.iter_mut().enumerate() {
            *byte = first.wrapping_add(index as u8);
        }
        self.skip(buffer.len() as u64);
    }

    pub fn check(&mut self, bytes: &[u8]) -> Result<()> {
        for (position, &byte) in (self.position..).zip(bytes) {
            if byte != position as u8 {
                bail!(
                    "data verification failed at byte {position}: got {byte}, expected {} \
                     (does the peer run with -T v too?)",
                    position as u8
                );
            }
        }
        self.skip(bytes.len() as u64);
        Ok(())
    }

    pub fn skip(&mut self, bytes: u64) {
        self.position = self.position.wrapping_add(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_runs_on_and_a_wrong_byte_is_located() {
        let (mut sender, mut receiver) = (Pattern::default(), Pattern::default());
        let mut buffer = [0; 300];
        sender.fill(&mut buffer);
        receiver.check(&buffer).unwrap();
        sender.fill(&mut buffer);
        assert_eq!(buffer[0], 44);
        buffer[7] = 0;
        let error = receiver.check(&buffer).unwrap_err().to_string();
        assert!(error.contains("at byte 307: got 0, expected 51"), "{error}");
    }
}
