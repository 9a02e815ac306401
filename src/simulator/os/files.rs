//! The files and pipes of sendfile and splice. The programs always give sendfile an offset.

use std::io::Read;
use std::os::fd::RawFd;

use rsrust_os::{Errno, Files, Result};

use super::Sim;
use super::descriptors::on_file;
use crate::kernel::Kind;
use crate::machine::kernel;

pub fn append(pipe: RawFd, bytes: &[u8]) -> Result<usize> {
    on_file("write_pipe", pipe, |kernel, file| {
        kernel.memory(file).extend(bytes);
        Ok(bytes.len())
    })
}

impl Files for Sim {
    fn is_pipe(fd: RawFd) -> bool {
        on_file("is_pipe", fd, |kernel, file| Ok(matches!(kernel.kind(file), Kind::Pipe(_))))
            == Ok(true)
    }

    fn pipe_size(_: RawFd) -> Result<usize> {
        Ok(64 << 10)
    }

    fn read_pipe(pipe: RawFd, into: &mut [u8]) -> Result<usize> {
        on_file("read_pipe", pipe, |kernel, file| {
            let bytes = kernel.memory(file);
            let len = (&bytes[..]).read(into).ok().filter(|len| *len > 0).ok_or(Errno::AGAIN)?;
            Ok(bytes.drain(..len).count())
        })
    }

    /// Now and then it finds less room, as if the pipe had another writer.
    fn write_pipe(pipe: RawFd, bytes: &[u8]) -> Result<usize> {
        let room =
            kernel(
                |it| if it.rng.u8(..4) == 0 { it.rng.usize(..=bytes.len()) } else { bytes.len() },
            );
        if room == 0 { Err(Errno::AGAIN) } else { append(pipe, &bytes[..room]) }
    }

    fn has_contents(_: RawFd) -> bool {
        true
    }

    fn position(_: RawFd) -> Result<u64> {
        Ok(0)
    }

    fn seek(_: RawFd, _: u64) -> Result<()> {
        unreachable!("a call with an offset moved its file");
    }

    fn read_at(file: RawFd, into: &mut [u8], at: u64) -> Result<usize> {
        on_file("read_at", file, |kernel, file| {
            (&kernel.memory(file)[at as usize..]).read(into).or(Err(Errno::IO))
        })
    }
}
