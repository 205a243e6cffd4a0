//! Copies the bytes of a file, on the server where it can do that, and keeps the holes.

use std::{
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use nix::{
    errno::Errno,
    unistd::{Whence, lseek},
};

use super::pass::Pass;
use crate::export::dir::{Handle, Stat, errno};

/// The bytes that are copied between two checks of the gate.
const CHUNK: u64 = 32 << 20;
/// A file that lacks fewer bytes than this has no hole worth keeping.
const SMALLEST_HOLE: u64 = 4096;
const BUFFER_BYTES: usize = 64 << 10;

fn seek(file: &Handle, from: u64, what: Whence) -> nix::Result<i64> {
    file.call(|| lseek(file.file(), from.cast_signed(), what))
}

pub struct DataCopier<'a> {
    pass: &'a Pass<'a>,
    refuses_reflinks: AtomicBool,
    /// Whether the filesystem says where holes are. NFS does not before version 4.2, nor does every server after it.
    reports_holes: OnceLock<bool>,
}

impl<'a> DataCopier<'a> {
    pub fn new(pass: &'a Pass<'a>) -> Self {
        Self { pass, refuses_reflinks: false.into(), reports_holes: OnceLock::new() }
    }

    /// `source` has just been opened, and `copy` is a new file.
    pub fn copy(&self, source: &Handle, stat: &Stat, copy: &Handle) -> nix::Result<()> {
        if stat.size == 0 || self.reflink(source, stat, copy)? {
            self.pass.progress.bytes.fetch_add(stat.size, Relaxed);
            return self.pass.take_room(0, copy);
        }
        if self.pass.must_reflink {
            return Err(Errno::EBUSY);
        }
        self.pass.take_room(stat.allocated, copy)?;
        match self.copy_on_server(source, stat, copy) {
            // The server wants one user who may use both files, and they may have been opened as two.
            Ok(false) | Err(Errno::EACCES) => {}
            copied => return copied.map(drop),
        }
        copy.write(|copy| copy.set_len(stat.size))?;
        self.copy_all_but_zeros(source, copy, stat.size)
    }

    /// Returns false if that would fill the file's holes.
    fn copy_on_server(&self, source: &Handle, stat: &Stat, copy: &Handle) -> nix::Result<bool> {
        if stat.size.saturating_sub(stat.allocated) < SMALLEST_HOLE && !self.pass.has_disk {
            return self.copy_range(source, copy, stat.size).map(|()| true);
        }
        if self.reports_holes.get() == Some(&false) {
            return Ok(false);
        }
        // The source has holes, or the server compresses it. The copy starts as one hole, which tests the filesystem.
        copy.write(|copy| copy.set_len(stat.size))?;
        let reports_holes = *self.reports_holes.get_or_init(|| seek(copy, 0, Whence::SeekHole) == Ok(0));
        if reports_holes { self.copy_between_holes(source, copy, stat.size).map(|()| true) } else { Ok(false) }
    }

    /// Returns whether the server could do it.
    fn reflink(&self, source: &Handle, stat: &Stat, copy: &Handle) -> nix::Result<bool> {
        if self.refuses_reflinks.load(Relaxed) {
            return Ok(false);
        }
        match copy.reflink(source) {
            Ok(()) => {}
            Err(Errno::EOPNOTSUPP | Errno::EXDEV | Errno::ENOTTY | Errno::ENOSYS | Errno::EPERM) => {
                self.refuses_reflinks.store(true, Relaxed);
                return Ok(false);
            }
            // ZFS cannot share blocks that it has not written yet, and btrfs none of some files.
            Err(Errno::EAGAIN | Errno::EINVAL | Errno::EACCES) => return Ok(false),
            Err(errno) => return Err(errno),
        }
        // Older ZFS reports success for a part of a file.
        if copy.stat_afresh("".as_ref())?.size < stat.size {
            return copy.write(|copy| copy.set_len(0)).map(|()| false);
        }
        self.pass.has_reflinks.store(true, Relaxed);
        Ok(true)
    }

    /// For two files of one size.
    pub fn are_equal(&self, source: &Handle, copy: &Handle, size: u64) -> nix::Result<bool> {
        let mut buffers = [vec![0; BUFFER_BYTES], vec![0; BUFFER_BYTES]];
        for offset in (0..size).step_by(BUFFER_BYTES) {
            copy.gate.check()?;
            let length = usize::try_from(size - offset).map_or(BUFFER_BYTES, |left| left.min(BUFFER_BYTES));
            for (file, buffer) in [source, copy].into_iter().zip(&mut buffers) {
                match file.file().read_exact_at(&mut buffer[..length], offset) {
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                    read => read.map_err(errno)?,
                }
            }
            self.pass.progress.bytes.fetch_add(length as u64, Relaxed);
            if buffers[0][..length] != buffers[1][..length] {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Starts at each file's offset. `io::copy` calls `copy_file_range`, which is the server's own copy if it has one.
    fn copy_range(&self, source: &Handle, copy: &Handle, mut left: u64) -> nix::Result<()> {
        while left > 0 {
            let copied = copy.write(|mut copy| io::copy(&mut source.file().take(left.min(CHUNK)), &mut copy))?;
            self.pass.progress.bytes.fetch_add(copied, Relaxed);
            left = if copied == 0 { 0 } else { left - copied };
        }
        Ok(())
    }

    fn copy_between_holes(&self, source: &Handle, copy: &Handle, size: u64) -> nix::Result<()> {
        let next = |from: u64, what| match seek(source, from, what) {
            Err(Errno::ENXIO) => Ok(size),
            found => found.map(|offset| offset.unsigned_abs().min(size)),
        };
        let mut start = 0;
        while start < size {
            let end = next(start, Whence::SeekHole)?;
            for mut file in [source.file(), copy.file()] {
                file.seek(SeekFrom::Start(start)).map_err(errno)?;
            }
            self.copy_range(source, copy, end.saturating_sub(start))?;
            start = if end < size { next(end, Whence::SeekData)?.max(start + 1) } else { size };
        }
        Ok(())
    }

    /// Reads the whole file through this process, since only its content shows where holes may be.
    fn copy_all_but_zeros(&self, source: &Handle, copy: &Handle, size: u64) -> nix::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut offset = 0;
        while offset < size {
            source.gate.check()?;
            let wanted = usize::try_from(size - offset).map_or(BUFFER_BYTES, |left| left.min(BUFFER_BYTES));
            let read = source.file().read_at(&mut buffer[..wanted], offset).map_err(errno)?;
            if buffer[..read].iter().any(|byte| *byte != 0) {
                copy.write(|copy| copy.write_all_at(&buffer[..read], offset))?;
                self.pass.progress.bytes.fetch_add(read as u64, Relaxed);
            }
            offset = if read == 0 { size } else { offset + read as u64 };
        }
        Ok(())
    }
}
