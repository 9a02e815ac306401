//! Rings, a link's frames, marks, resume headers and greetings. The first byte says which.
#![no_main]

#[path = "../../lane/tests/properties/hostile.rs"]
mod hostile;
#[path = "../../lane/tests/properties/input.rs"]
mod input;
#[path = "../../lane/tests/properties/lying_link.rs"]
mod lying_link;
#[path = "../../lane/tests/properties/memory.rs"]
mod memory;
#[path = "../../lane/tests/properties/wire.rs"]
mod wire;

const CHECKS: [fn(&[u8]) -> bool; 5] =
    [hostile::ring, lying_link::frames, hostile::marks, hostile::resume, hostile::greeting];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((which, rest)) = bytes.split_first() {
        CHECKS[usize::from(*which) % CHECKS.len()](rest);
    }
});
