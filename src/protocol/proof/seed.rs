//! Stretches the caller's random bytes, so that this crate makes no system call.

use rand_core::{CryptoRng, Error, RngCore, impls};
use sha2::{Digest, Sha256};

pub(crate) struct Seeded {
    seed: [u8; 32],
    blocks: u64,
}

impl Seeded {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { seed, blocks: 0 }
    }
}

impl RngCore for Seeded {
    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        for piece in bytes.chunks_mut(32) {
            self.blocks += 1;
            let block = Sha256::new_with_prefix(self.seed).chain_update(self.blocks.to_be_bytes());
            piece.copy_from_slice(&block.finalize()[..piece.len()]);
        }
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.fill_bytes(bytes);
        Ok(())
    }

    fn next_u32(&mut self) -> u32 {
        impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        impls::next_u64_via_fill(self)
    }
}

impl CryptoRng for Seeded {}
