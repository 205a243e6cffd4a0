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
use crate::{
    export::dir::{Handle, Stat, errno},
    model::csi::disk::runs_of_data,
};

/// The bytes that are copied between two checks of the gate.
const CHUNK: u64 = 32 << 20;
/// A file that lacks fewer bytes than this has no hole worth keeping.
const SMALLEST_HOLE: u64 = 4096;
const BUFFER_BYTES: usize = 64 << 10;

fn seek(file: &Handle, from: u64, what: Whence) -> nix::Result<i64> {
    file.call(|| lseek(file.file(), from.cast_signed(), what))
}

/// A run of a file's bytes that is all data, or all one hole.
#[derive(Clone, Copy, Default)]
struct Extent {
    is_data: bool,
    end: u64,
}

impl Extent {
    /// Where a server cannot tell, all is data.
    fn at(file: &Handle, offset: u64, size: u64) -> Self {
        let next = |what| seek(file, offset, what).map(i64::unsigned_abs);
        match next(Whence::SeekData) {
            Err(Errno::ENXIO) => Self { is_data: false, end: size },
            Ok(data) if data > offset => Self { is_data: false, end: data.min(size) },
            _ => Self {
                is_data: true,
                end: next(Whence::SeekHole).ok().filter(|end| *end > offset).map_or(size, |end| end.min(size)),
            },
        }
    }
}

pub struct DataCopier<'a> {
    pass: &'a Pass<'a>,
    refuses_reflinks: AtomicBool,
    /// Whether the copy's filesystem says where holes are. NFS does not before version 4.2, nor does every server after it.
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
        self.pass.take_room(if self.pass.has_disk { 0 } else { stat.allocated }, copy)?;
        match self.copy_on_server(source, stat, copy) {
            Ok(false) => {}
            // The server wants one user who may use both files, and they may have been opened as two.
            Err(Errno::EACCES) => copy.write(|copy| copy.set_len(stat.size))?,
            copied => return copied.map(drop),
        }
        self.copy_all_but_zeros(source, copy, stat.size)
    }

    fn may_have_holes(&self, stat: &Stat) -> bool {
        stat.size.saturating_sub(stat.allocated) >= SMALLEST_HOLE || self.pass.has_disk
    }

    /// Returns false if that would fill the file's holes. The copy is then one hole of the right size.
    fn copy_on_server(&self, source: &Handle, stat: &Stat, copy: &Handle) -> nix::Result<bool> {
        if !self.may_have_holes(stat) {
            return self.copy_range(source, copy, stat.size).map(|()| true);
        }
        copy.write(|copy| copy.set_len(stat.size))?;
        // A source that shows no hole is compressed, or its server cannot tell. The copy starts as one hole, which tests
        // its own filesystem, but says nothing of another.
        let reports_holes = || *self.reports_holes.get_or_init(|| seek(copy, 0, Whence::SeekHole) == Ok(0));
        let shows_holes = seek(source, 0, Whence::SeekHole).is_ok_and(|hole| hole.unsigned_abs() < stat.size);
        if shows_holes || (copy.stat()?.device == stat.device && reports_holes()) {
            return self.copy_between_holes(source, copy, stat.size).map(|()| true);
        }
        Ok(false)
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

    /// For two files of one size. It reads the holes of neither.
    pub fn are_equal(&self, files: [(&Handle, &Stat); 2]) -> nix::Result<bool> {
        let [(_, &Stat { size, .. }), (copy, _)] = files;
        let mut sides = files.map(|(file, stat)| {
            let extent =
                if self.may_have_holes(stat) { Extent::default() } else { Extent { is_data: true, end: size } };
            (file, extent, vec![0; BUFFER_BYTES])
        });
        let mut offset = 0;
        while offset < size {
            copy.gate.check()?;
            for (file, extent, _) in sides.iter_mut().filter(|(_, extent, _)| extent.end <= offset) {
                *extent = Extent::at(file, offset, size);
            }
            let end = sides[0].1.end.min(sides[1].1.end);
            if !sides.iter().any(|(_, extent, _)| extent.is_data) {
                offset = end;
                continue;
            }
            let length = usize::try_from(end - offset).map_or(BUFFER_BYTES, |left| left.min(BUFFER_BYTES));
            for (file, extent, buffer) in &mut sides {
                if !extent.is_data {
                    buffer[..length].fill(0);
                    continue;
                }
                match file.file().read_exact_at(&mut buffer[..length], offset) {
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                    read => read.map_err(errno)?,
                }
            }
            self.pass.progress.bytes.fetch_add(length as u64, Relaxed);
            if sides[0].2[..length] != sides[1].2[..length] {
                return Ok(false);
            }
            offset += length as u64;
        }
        Ok(true)
    }

    /// Starts at each file's offset. `io::copy` calls `copy_file_range`, which is the server's own copy if it has one.
    fn copy_range(&self, source: &Handle, copy: &Handle, mut left: u64) -> nix::Result<()> {
        while left > 0 {
            self.pass.take_room_in_image(left.min(CHUNK), copy)?;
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
            for run in runs_of_data(&buffer[..read]) {
                self.pass.take_room_in_image(run.len() as u64, copy)?;
                copy.write(|copy| copy.write_all_at(&buffer[run.clone()], offset + run.start as u64))?;
                self.pass.progress.bytes.fetch_add(run.len() as u64, Relaxed);
            }
            offset = if read == 0 { size } else { offset + read as u64 };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        export::{Export, Progress, WriteGate, copy::pass::Purpose},
        model::fixtures::address,
    };

    #[test]
    fn a_file_stays_sparse_if_only_the_new_server_reports_holes() {
        let folder = tempfile::tempdir().unwrap();
        let export = Export::new(folder.path().into(), address(), true).behind(WriteGate::new(|| true));
        let (root, progress) = (export.root().unwrap(), Progress::default());
        let bytes: Vec<_> = (0..=1 << 20).map(|place| u8::from(place % BUFFER_BYTES == 0)).collect();
        root.replace_file("source", &bytes).unwrap();
        let (source, copy) = (root.open_file("source".as_ref()).unwrap(), root.create_anew("copy").unwrap());
        // So a sparse file looks through NFS 3: it takes little, and all of it is data.
        let stat = Stat { allocated: 0, device: u64::MAX, ..source.stat().unwrap() };
        let pass = Pass::new(Purpose::Mirror, &export, &progress);
        let copier = DataCopier { refuses_reflinks: true.into(), ..DataCopier::new(&pass) };
        copier.copy(&source, &stat, &copy).unwrap();
        assert!(std::fs::read(folder.path().join("copy")).unwrap() == bytes);
        assert!(copy.stat().unwrap().allocated < stat.size / 4);
    }
}
