//! Remembers, from one pass to the next, which file is a true copy of which version of its source.
//!
//! A note is a digest of eight bytes. A pass appends one for each file to a log on the export. The next pass sorts that
//! log a part at a time, and then reads one page for each question. So memory does not grow with the tree.
//! A note that is lost costs only a copy.
//!
//! A mirror that sets aside has notes of a second kind in the same log, which say that it wrote an entry itself.

use std::{io::Write, os::unix::fs::FileExt};

use nix::sys::stat::SFlag;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};

use crate::export::dir::{Dir, Handle, Stat, errno, if_present};

pub const NOTES: &str = "notes";
const LOG: &str = "log";
const SORTED: &str = "sorted";
const NOTE_BYTES: usize = size_of::<Note>();
const PAGE_NOTES: usize = 512;
const SORTED_AT_ONCE: usize = 1 << 17;
/// After this much data the log is written early, so that a pass that is cut short loses little work.
const BYTES_AT_RISK: u64 = 256 << 20;

pub type Note = u64;

/// `counts_ctime`: the copy's ctime counts too. It cannot if new hard links to the copy will change it.
pub fn note(source: &Stat, copy: &Stat, counts_ctime: bool) -> Note {
    let mut digest = Context::new(&SHA256);
    for (stat, changed) in [(source, Some(source.changed)), (copy, Some(copy.changed).filter(|_| counts_ctime))] {
        let times = [stat.modified].into_iter().chain(changed).flat_map(|time| [time.tv_sec(), time.tv_nsec()]);
        let numbers = [stat.inode, stat.size].into_iter();
        numbers.chain(times.map(i64::cast_unsigned)).for_each(|number| digest.update(&number.to_le_bytes()));
    }
    shortened(digest)
}

/// Says that we wrote this entry. A directory is known by its inode alone, since its entries change all else.
pub fn written_note(copy: &Stat, counts_ctime: bool) -> Note {
    let mut digest = Context::new(&SHA256);
    digest.update(b"written");
    [copy.kind.bits().into(), copy.inode].iter().for_each(|number: &u64| digest.update(&number.to_le_bytes()));
    if copy.kind != SFlag::S_IFDIR {
        digest.update(&copy.size.to_le_bytes());
        let times = [copy.modified].into_iter().chain(counts_ctime.then_some(copy.changed));
        times.flat_map(|time| [time.tv_sec(), time.tv_nsec()]).for_each(|number| digest.update(&number.to_le_bytes()));
    }
    shortened(digest)
}

fn shortened(digest: Context) -> Note {
    digest.finish().as_ref().first_chunk().map_or(0, |bytes| Note::from_le_bytes(*bytes))
}

fn decode(bytes: &[u8]) -> impl Iterator<Item = Note> {
    bytes.as_chunks().0.iter().map(|bytes| Note::from_le_bytes(*bytes))
}

fn append(file: &Handle, notes: &[Note]) -> nix::Result<()> {
    let bytes: Vec<_> = notes.iter().flat_map(|note| note.to_le_bytes()).collect();
    if bytes.is_empty() { Ok(()) } else { file.write(|mut file| file.write_all(&bytes)) }
}

fn each_note(file: &Handle, mut take: impl FnMut(Note)) -> nix::Result<()> {
    let mut buffer = vec![0; 1 << 18];
    let mut offset = 0;
    loop {
        let read = file.file().read_at(&mut buffer, offset).map_err(errno)? / NOTE_BYTES * NOTE_BYTES;
        if read == 0 {
            return Ok(());
        }
        decode(&buffer[..read]).for_each(&mut take);
        offset += read as u64;
    }
}

/// The notes of earlier passes.
struct Sorted {
    file: Handle,
    /// The first note of each page.
    firsts: Vec<Note>,
}

impl Sorted {
    fn of(logs: Vec<Handle>, work: &Dir) -> nix::Result<Option<Self>> {
        let bytes = logs.iter().map(|log| Ok(log.stat()?.size)).sum::<nix::Result<u64>>()?;
        let parts = bytes.div_ceil((SORTED_AT_ONCE * NOTE_BYTES) as u64);
        if parts == 0 {
            return Ok(None);
        }
        let file = work.create_anew(SORTED)?;
        let mut firsts = Vec::new();
        let mut written = 0;
        for part in 0..parts {
            let mut notes = Vec::new();
            let is_in_part = |note| (u128::from(note) * u128::from(parts)) >> Note::BITS == part.into();
            for log in &logs {
                // Digests are spread evenly, so only a damaged log can crowd one part.
                each_note(log, |note| {
                    notes.extend((is_in_part(note) && notes.len() < 2 * SORTED_AT_ONCE).then_some(note))
                })?;
            }
            notes.sort_unstable();
            notes.dedup();
            firsts.extend(notes.iter().skip((PAGE_NOTES - written % PAGE_NOTES) % PAGE_NOTES).step_by(PAGE_NOTES));
            written += notes.len();
            append(&file, &notes)?;
        }
        drop(logs);
        file.close()?;
        work.rename(SORTED.as_ref(), work, NOTES.as_ref())?;
        Ok(Some(Self { file: work.open_file(NOTES.as_ref())?, firsts }))
    }

    fn has(&self, note: Note) -> nix::Result<bool> {
        let Some(page) = self.firsts.partition_point(|first| *first <= note).checked_sub(1) else { return Ok(false) };
        let mut bytes = [0; PAGE_NOTES * NOTE_BYTES];
        let offset = (page * bytes.len()) as u64;
        let read = self.file.file().read_at(&mut bytes, offset).map_err(errno)?;
        Ok(decode(&bytes[..read]).any(|found| found == note))
    }
}

pub struct Notes {
    earlier: Option<Sorted>,
    log: Handle,
    /// The notes that the log lacks, and the size of the files that they are of.
    unwritten: Mutex<(Vec<Note>, u64)>,
}

impl Notes {
    /// Takes up what is in the folder `work`, and the notes of `another` folder's pass.
    pub fn open(work: &Dir, another: Option<Handle>) -> nix::Result<Self> {
        let own = [NOTES, LOG].into_iter().filter_map(|name| if_present(work.open_file(name.as_ref())).transpose());
        let earlier = Sorted::of(own.chain(another.map(Ok)).collect::<nix::Result<_>>()?, work)?;
        Ok(Self { earlier, log: work.create_anew(LOG)?, unwritten: Mutex::default() })
    }

    pub fn has(&self, note: Note) -> nix::Result<bool> {
        self.earlier.as_ref().map_or(Ok(false), |earlier| earlier.has(note))
    }

    pub fn is_first_pass(&self) -> bool {
        self.earlier.is_none()
    }

    /// `effort` is the bytes that were read to learn this.
    pub fn add(&self, note: Note, effort: u64) -> nix::Result<()> {
        let mut unwritten = self.unwritten.lock();
        unwritten.0.push(note);
        unwritten.1 += effort;
        if unwritten.0.len() < PAGE_NOTES && unwritten.1 < BYTES_AT_RISK {
            return Ok(());
        }
        append(&self.log, &std::mem::take(&mut *unwritten).0)
    }

    /// After a pass that has not seen all of its copy, the next one takes up both its notes and the earlier ones.
    pub fn suspend(self) -> nix::Result<()> {
        drop(self.earlier);
        append(&self.log, &self.unwritten.into_inner().0).and(self.log.close())
    }

    /// After a whole pass, its notes replace the earlier ones.
    pub fn finish(self, work: &Dir) -> nix::Result<()> {
        self.suspend()?;
        work.rename(LOG.as_ref(), work, NOTES.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::write_gate::WriteGate;

    #[test]
    fn a_stored_note_keeps_its_meaning() {
        let folder = tempfile::tempdir().unwrap();
        let work = Dir::root(folder.path(), WriteGate::new(|| true)).unwrap();
        let time = nix::sys::time::TimeSpec::new;
        let stat = Stat { inode: 1, size: 2, modified: time(3, 4), changed: time(5, 6), ..work.stat().unwrap() };
        work.replace_file(NOTES, &[209, 230, 216, 235, 196, 22, 127, 188]).unwrap();
        assert!(Notes::open(&work, None).unwrap().has(note(&stat, &stat, true)).unwrap());
    }

    #[test]
    fn notes_outlast_a_pass_that_is_cut_short_and_not_one_that_drops_them() {
        let folder = tempfile::tempdir().unwrap();
        let work = Dir::root(folder.path(), WriteGate::new(|| true)).unwrap();
        let spread = |number: u64| number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let count = 2 * SORTED_AT_ONCE as u64 + 7;
        let whole = Notes::open(&work, None).unwrap();
        (1..count).for_each(|number| whole.add(spread(number), 0).unwrap());
        whole.finish(&work).unwrap();
        Notes::open(&work, None).unwrap().add(spread(count), BYTES_AT_RISK).unwrap();

        let resumed = Notes::open(&work, None).unwrap();
        assert!((1..=count).all(|number| resumed.has(spread(number)).unwrap()));
        assert!(!(count + 1..count + 1000).any(|number| resumed.has(spread(number)).unwrap()));
        resumed.add(spread(5), 0).unwrap();
        resumed.finish(&work).unwrap();
        let last = Notes::open(&work, None).unwrap();
        assert_eq!([5, 6].map(|number| last.has(spread(number)).unwrap()), [true, false]);
    }
}
