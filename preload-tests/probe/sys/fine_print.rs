//! Calls with the arguments and results that the usual wrappers leave out.

use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use libc::*;

use super::{Epoll, Fd, Plain, Result};
use crate::data::Data;

/// The bytes, the message's flags, and the level, type and value of an integer control message.
pub type WithControl = (Data, c_int, Option<[c_int; 3]>);

impl Fd {
    /// For rustix, whose system calls are inline instructions that no preloaded library sees.
    pub fn round_libc(self) -> BorrowedFd<'static> {
        // SAFETY: a closed number only makes the call fail, since cases own no descriptor by type.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }

    /// `room` is for control data, up to 32 bytes.
    pub fn recv_with_control(
        self,
        length: usize,
        room: usize,
        flags: c_int,
    ) -> Result<WithControl> {
        let (mut bytes, mut control) = (vec![0_u8; length], [0 as c_int; 8]);
        let mut part = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let mut message = msghdr {
            msg_iov: &mut part,
            msg_iovlen: 1,
            msg_control: control.as_mut_ptr().cast(),
            msg_controllen: room.min(size_of_val(&control)),
            ..Plain::zeroed()
        };
        bytes.truncate(call!(recvmsg(self.0, &mut message, flags))?);
        let [_, _, level, kind, value, ..] = control;
        let found = (message.msg_controllen > 0).then_some([level, kind, value]);
        Ok((Data(bytes), message.msg_flags, found))
    }

    /// Gives an offset for the source, or else for this descriptor.
    pub fn splice_at_offset(self, source: Fd, for_source: bool) -> Result {
        let mut offset = 0;
        let mut offsets = [null_mut(); 2];
        offsets[usize::from(!for_source)] = &raw mut offset;
        call!(splice(source.0, offsets[0], self.0, offsets[1], 1, 0))
    }
}

impl Epoll {
    /// The tokens that are ready now, in the order in which they are reported.
    pub fn tokens_in_order(self, most: usize) -> Result<Vec<u64>> {
        let mut ready = vec![epoll_event { events: 0, u64: 0 }; most];
        let count = call!(epoll_wait(self.0.0, ready.as_mut_ptr(), most as c_int, 0))?;
        Ok(ready[..count].iter().map(|event| event.u64).collect())
    }
}
