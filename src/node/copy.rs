//! Answers the leader's request for a copy of a disk that is in use. A failure loses the copy, and no write of the pod.

use std::{
    io::ErrorKind,
    os::unix::fs::FileExt,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    attached::Attached,
    block_device::BlockDevice,
    error::{NodeError, Result, cannot},
    ext4,
    image::open_buffered,
    loops::{LoopDevice, Mark},
    turns::{self, Turn, Work},
};
use crate::{
    export::{Dir, Handle},
    model::{
        csi::{
            disk::{IMAGE, runs_of_data},
            ext4_layout::{BLOCK_BYTES, CHUNK_BYTES, needed_chunks},
            node_files::{ANSWER, Answer, COW, HOLDER, Holder, REQUEST, Request},
        },
        settings::permissions::Permissions,
    },
};

const CHUNKS_IN_A_READ: usize = 16;
/// More unwritten data would make the kernel hold back the pod's writes too.
const BYTES_BETWEEN_SYNCS: u64 = 4 << 20;
const REPORT_PAUSE: Duration = Duration::from_secs(2);
const TURN_PAUSE: Duration = Duration::from_millis(50);

/// Ends the disk's copy, if there is one. No other starts until the turn is dropped.
pub fn end(place: &Path) -> Result<Turn> {
    let _ending = turns::take(Work::EndCopy, place)?;
    loop {
        match turns::take(Work::Copy, place) {
            Ok(turn) => return Ok(turn),
            Err(_) => sleep(TURN_PAUSE),
        }
    }
}

/// Returns only when the pod's writes pass again.
pub fn rest(attached: &Attached) {
    while let Err(error) = attached.layer().rest() {
        tracing::error!(cause = %error, "a disk may be suspended");
        sleep(REPORT_PAUSE);
    }
}

struct Copier<'a> {
    attached: &'a Attached,
    place: &'a Path,
    request: Request,
    directory: Dir,
    work: Dir,
}

/// The caller has the turn `Copy` of `place`.
pub fn answer(attached: &Attached, place: &Path, us: &Holder) -> Result<()> {
    let directory = attached.folder.open()?;
    let Some(request) = directory.read_json::<Request>(REQUEST).map_err(cannot("read the request"))? else {
        return Ok(());
    };
    if directory.read_json(HOLDER).map_err(cannot("read the request"))?.as_ref() != Some(us) {
        return Ok(());
    }
    let work = directory.open_dir(request.folder().as_ref()).map_err(cannot("open the folder for the copy"))?;
    let copier = Copier { attached, place, request, directory, work };
    let copied = match copier.work.read_json(ANSWER).map_err(cannot("read the answer"))? {
        None => copier.copy(),
        Some(Answer::Copying(_)) => Err(NodeError::CopyEnded("the plugin or its node has restarted during the copy")),
        Some(_) => return Ok(()),
    };
    let is_full = |kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    if let Err(error) = &copied {
        tracing::warn!(?place, cause = %error, "a copy of a disk has failed");
        [IMAGE, COW].iter().for_each(|name| _ = copier.work.remove_file(name));
    }
    copier.say(&match copied {
        Ok(()) => Answer::Done,
        Err(NodeError::NoRoom) => Answer::NoRoom,
        Err(NodeError::System { error, .. }) if is_full(error.kind()) => Answer::NoRoom,
        Err(_) if ext4::has_seen_errors(&attached.top()) => {
            Answer::Failed("the disk has stopped after an error".into())
        }
        Err(error) => Answer::Failed(error.to_string()),
    })
}

impl Copier<'_> {
    fn say(&self, answer: &Answer) -> Result<()> {
        self.work.write_json(ANSWER, answer).map_err(cannot("answer the leader"))
    }

    /// It is like the image, so that the leader can use it whichever user that is.
    fn create(&self, name: &str, bytes: u64) -> Result<Handle> {
        let create = || {
            let image = self.directory.stat_entry(IMAGE.as_ref())?;
            let file = open_buffered(&self.work, name, Some(image.mode & 0o666))?;
            _ = file.set_permissions(Permissions { uid: Some(image.uid), gid: Some(image.gid), mode: None });
            _ = file.chmod(image.mode & 0o666);
            file.write(|file| file.set_len(bytes))?;
            std::io::Result::Ok(file)
        };
        create().map_err(cannot("create a file for the copy"))
    }

    fn copy(&self) -> Result<()> {
        let Self { attached, work, .. } = self;
        let layer = attached.layer();
        let disk = layer.device().ok_or(NodeError::NoMapper)?;
        let (cow_bytes, room) = self.request.shares(disk.bytes());
        if cow_bytes == 0 {
            return Err(NodeError::NoRoom);
        }
        self.say(&Answer::Copying(0))?;
        let (copy, cow) = (self.create(IMAGE, disk.bytes())?, self.create(COW, cow_bytes)?);
        // Each open file is told of a failed write once, and the loop device may have been told already.
        let witness = open_buffered(work, COW, None).map_err(cannot("open the COW file"))?;
        // The client then removes it when it is closed, whatever becomes of us.
        work.unlink(COW.as_ref()).map_err(cannot("remove the COW file"))?;
        let (store, _in_use) = LoopDevice::attach(cow.file(), Mark(0), true)?;
        let copy_snapshot = || {
            let snapshot = self.take_snapshot(&store.0)?;
            let copied = self.transfer(&snapshot, &copy, room);
            // Device-mapper never flushes the COW file, and would have served a failed write as zeros.
            witness.file().sync_all().map_err(cannot("write the COW file"))?;
            layer.check_snapshot().and(copied)
        };
        let copied = copy_snapshot();
        rest(attached);
        copied?;
        copy.file().sync_all().map_err(cannot("write the copy"))?;
        match attached.holds_lock() {
            true => Ok(()),
            false => Err(NodeError::CopyEnded("the node has lost the disk's lock during the copy")),
        }
    }

    /// A failed write is told to one flush of the loop device. If that was ours, the pod's own would succeed, so its ext4
    /// is stopped instead. We send none to a Block disk.
    fn take_snapshot(&self, cow: &BlockDevice) -> Result<BlockDevice> {
        let Self { attached, place, .. } = *self;
        let witness = open_buffered(&self.directory, IMAGE, None).map_err(cannot("open the image"))?;
        witness.file().sync_data().map_err(NodeError::WritesFailed)?;
        let flush_and_take = || {
            // What is written now need not be while the pod waits.
            attached.flush()?;
            // A thread that wrote to the frozen ext4 would keep a killed plugin from ending, and so from being replaced.
            let _no_writer = loop {
                self.check_not_ended()?;
                match turns::take(Work::Attach, place) {
                    Ok(turn) => break turn,
                    Err(_) => sleep(TURN_PAUSE),
                }
            };
            attached.layer().take_snapshot(cow)
        };
        flush_and_take().inspect_err(|_| {
            if witness.file().sync_data().is_err() {
                ext4::stop(&attached.top());
            }
        })
    }

    fn check_not_ended(&self) -> Result<()> {
        match turns::is_taken(Work::EndCopy, self.place) {
            true => Err(NodeError::CopyEnded("the disk was detached or grown during the copy")),
            false => Ok(()),
        }
    }

    fn report(&self, bytes_read: u64) -> Result<()> {
        if self.directory.read_json(REQUEST).map_err(cannot("read the request"))?.as_ref() != Some(&self.request) {
            return Err(NodeError::CopyEnded("the leader no longer waits for the copy"));
        }
        self.say(&Answer::Copying(bytes_read))
    }

    /// Leaves out zeros, and what a filesystem does not use.
    fn transfer(&self, snapshot: &BlockDevice, copy: &Handle, room: u64) -> Result<()> {
        let unreadable = || cannot("read the snapshot");
        let (size, mut reader) = (snapshot.bytes(), snapshot.reader().map_err(unreadable())?);
        let read_block =
            |block: u64| Ok(reader.read(block.saturating_mul(BLOCK_BYTES), BLOCK_BYTES as usize)?.to_vec());
        let needed = match self.attached.is_block() {
            true => vec![true; size.div_ceil(CHUNK_BYTES) as usize],
            false => needed_chunks(size, read_block).map_err(unreadable())?,
        };
        let (mut end, mut read, mut written, mut synced, mut reported_at) = (0, 0, 0, 0, Instant::now());
        for chunks in needed.chunk_by(bool::eq).flat_map(|run| run.chunks(CHUNKS_IN_A_READ)) {
            let start = end;
            end = size.min(start + chunks.len() as u64 * CHUNK_BYTES);
            if chunks.contains(&false) {
                continue;
            }
            self.check_not_ended()?;
            let bytes = reader.read(start, (end - start) as usize).map_err(unreadable())?;
            for run in runs_of_data(bytes) {
                written += run.len() as u64;
                if written > room {
                    return Err(NodeError::NoRoom);
                }
                let offset = start + run.start as u64;
                copy.write(|copy| copy.write_all_at(&bytes[run], offset)).map_err(cannot("write the copy"))?;
            }
            read += end - start;
            if written - synced >= BYTES_BETWEEN_SYNCS {
                copy.file().sync_data().map_err(cannot("write the copy"))?;
                synced = written;
            }
            if reported_at.elapsed() >= REPORT_PAUSE {
                self.report(read)?;
                reported_at = Instant::now();
            }
        }
        tracing::info!(place = ?self.place, read, written, "copied a disk that is in use");
        Ok(())
    }
}
