//! Works out what a seccomp filter would say to one of our calls.

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET,
};
use libc::{BPF_K, BPF_LD, BPF_MEM, BPF_RET, BPF_ST, c_long, sock_filter};

/// An argument that no list names, and that has none of the flags which filters look for.
pub const ORDINARY: u32 = 1 << 31;

/// The filter's result. `None` if it takes a step that libseccomp's never do. `first` and
/// `others` are the call's arguments.
pub fn run(steps: &[sock_filter], number: c_long, first: u32, others: u32) -> Option<u32> {
    // `struct seccomp_data`, in little-endian words.
    let mut data = [0; 16];
    data.iter_mut().step_by(2).for_each(|word| *word = others);
    (data[0], data[1], data[4]) = (number as u32, crate::arch::AUDIT, first);
    let (mut at, mut value, mut memory) = (0, 0, [0; 16]);
    loop {
        let &sock_filter { code, jt, jf, k } = steps.get(at)?;
        let branch = |taken| usize::from(if taken { jt } else { jf });
        let (class, kind) = (u32::from(code) & 7, u32::from(code) & !7);
        at += 1;
        match (class, kind) {
            (BPF_LD, BPF_ABS) => value = *data.get(k as usize / 4)?,
            (BPF_LD, BPF_MEM) => value = *memory.get(k as usize)?,
            (BPF_ST, 0) => *memory.get_mut(k as usize)? = value,
            (BPF_ALU, BPF_AND) => value &= k,
            (BPF_JMP, BPF_JA) => at += k as usize,
            (BPF_JMP, BPF_JEQ) => at += branch(value == k),
            (BPF_JMP, BPF_JGT) => at += branch(value > k),
            (BPF_JMP, BPF_JGE) => at += branch(value >= k),
            (BPF_JMP, BPF_JSET) => at += branch(value & k != 0),
            (BPF_RET, BPF_K) => return Some(k),
            (BPF_RET, BPF_A) => return Some(value),
            _ => return None,
        }
    }
}
