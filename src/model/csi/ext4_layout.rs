//! Which parts of a cleanly frozen ext4 a copy needs.
//!
//! `e2image` would also read the journal and the reserved descriptor blocks, which on a large disk with little data are
//! more than the data. It also keeps to no budget.

use std::{io, ops::Range};

pub const BLOCK_BYTES: u64 = 4096;
pub const CHUNK_BYTES: u64 = CHUNK_BLOCKS * BLOCK_BYTES;
const CHUNK_BLOCKS: u64 = 16;
const INODE_BYTES: u64 = 256;
const DESCRIPTOR_BYTES: u64 = 64;
const JOURNAL_INODE: u64 = 8;
const BLOCK_UNINIT: u64 = 2;

/// The offset and length of a field of the superblock, the bits that count, and what they are in an ext4 as we make it.
const EXPECTED: [(usize, usize, u64, u64); 11] = [
    (0x38, 2, !0, 0xef53),
    (0x18, 4, !0, 2),            // blocks of 4 KiB
    (0x14, 4, !0, 0),            // the first block
    (0x20, 4, !0, GROUP_BLOCKS), // blocks in a group
    (0x3a, 2, !0, 1),            // no error has been seen
    (0x58, 2, !0, INODE_BYTES),
    (0xfe, 2, !0, DESCRIPTOR_BYTES),
    (0xe0, 4, !0, JOURNAL_INODE),
    (0x5c, 4, 0x204, 0x4),     // has_journal, and not sparse_super2
    (0x60, 4, !0x2000, 0x2c2), // filetype, extent, 64bit and flex_bg, and so not needs_recovery
    (0x64, 4, 0x601, 0x401),   // sparse_super and metadata_csum, and not bigalloc
];
const GROUP_BLOCKS: u64 = 8 * BLOCK_BYTES;

fn number(bytes: &[u8], at: usize, length: usize) -> u64 {
    bytes.iter().skip(at).take(length).rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// A number that is stored in two halves.
fn halves(bytes: &[u8], low: usize, high: usize, length: usize) -> u64 {
    number(bytes, high, length) << (8 * length) | number(bytes, low, length)
}

fn has_superblock(group: u64) -> bool {
    group < 2 || [3_u64, 5, 7].iter().any(|base| base.pow(group.ilog(*base)) == group)
}

fn span(start: u64, blocks: u64) -> Range<u64> {
    start..start.saturating_add(blocks)
}

/// The journal's blocks but its first. A freeze has emptied it.
fn journal_body(inode: &[u8]) -> Vec<Range<u64>> {
    let is_flat = number(inode, 0x28, 2) == 0xf30a && number(inode, 0x2e, 2) == 0;
    let extents = (0..4).take_while(|index| is_flat && (*index as u64) < number(inode, 0x2a, 2));
    let body = |at: usize| {
        let (start, blocks) = (number(inode, at + 6, 2) << 32 | number(inode, at + 8, 4), number(inode, at + 4, 2));
        start + u64::from(number(inode, at, 4) == 0)..start + if blocks > 0x8000 { 0 } else { blocks }
    };
    extents.map(|index| body(0x34 + 12 * index)).collect()
}

/// Says of each chunk of the device whether it is needed. Of anything that is not as expected, all is.
pub fn needed_chunks(
    device_bytes: u64,
    mut read_block: impl FnMut(u64) -> io::Result<Vec<u8>>,
) -> io::Result<Vec<bool>> {
    let chunks = device_bytes.div_ceil(CHUNK_BYTES) as usize;
    let first = read_block(0)?;
    let superblock = first.get(1024..).unwrap_or_default();
    let blocks = halves(superblock, 0x4, 0x150, 4);
    let is_known = EXPECTED.iter().all(|(at, length, bits, value)| number(superblock, *at, *length) & bits == *value);
    if !is_known || blocks > device_bytes / BLOCK_BYTES {
        return Ok(vec![true; chunks]);
    }
    let (groups, inodes) = (blocks.div_ceil(GROUP_BLOCKS), number(superblock, 0x28, 4));
    let descriptor_blocks = (groups * DESCRIPTOR_BYTES).div_ceil(BLOCK_BYTES);
    let descriptors = (1..=descriptor_blocks).map(&mut read_block).collect::<io::Result<Vec<_>>>()?.concat();

    let mut needed = vec![false; chunks];
    let mut set = |chunks: Range<u64>, is_needed: bool| {
        let count = chunks.end.saturating_sub(chunks.start) as usize;
        needed.iter_mut().skip(chunks.start as usize).take(count).for_each(|chunk| *chunk = is_needed);
    };
    let (mut empty, mut metadata) = (Vec::new(), Vec::new());
    for (group, descriptor) in (0..groups).zip(descriptors.chunks(DESCRIPTOR_BYTES as usize)) {
        let [block_bitmap, inode_bitmap, table] = [0, 4, 8].map(|at| halves(descriptor, at, at + 0x20, 4));
        if number(descriptor, 0x12, 2) & BLOCK_UNINIT == 0 {
            let bits = read_block(block_bitmap)?;
            for (chunk, bits) in (group * GROUP_BLOCKS / CHUNK_BLOCKS..).zip(bits.chunks(CHUNK_BLOCKS as usize / 8)) {
                set(chunk..chunk + 1, bits.iter().any(|byte| *byte != 0));
            }
        }
        let used_inodes = inodes.saturating_sub(halves(descriptor, 0x1c, 0x32, 2));
        empty.push(span(table, inodes * INODE_BYTES / BLOCK_BYTES));
        metadata.push(span(table, (used_inodes * INODE_BYTES).div_ceil(BLOCK_BYTES)));
        metadata.extend([span(block_bitmap, 1), span(inode_bitmap, 1)]);
        metadata.extend(has_superblock(group).then(|| span(group * GROUP_BLOCKS, 1 + descriptor_blocks)));
        if group == 0 {
            let at = ((JOURNAL_INODE - 1) * INODE_BYTES) as usize;
            empty.extend(journal_body(read_block(table)?.get(at..).unwrap_or_default()));
        }
    }
    for Range { start, end } in empty {
        set(start.div_ceil(CHUNK_BLOCKS)..end / CHUNK_BLOCKS, false);
    }
    for Range { start, end } in metadata.into_iter().filter(|blocks| !blocks.is_empty()) {
        set(start / CHUNK_BLOCKS..end.div_ceil(CHUNK_BLOCKS), true);
    }
    Ok(needed)
}

#[cfg(test)]
mod tests {
    #![expect(clippy::disallowed_methods, reason = "the test makes its own images")]

    use std::{
        fs::{self, File},
        os::unix::fs::FileExt,
        path::Path,
        process::Command,
    };

    use super::*;

    fn run(folder: &Path, script: &str) {
        let mut shell = Command::new("sh");
        let output = shell.args(["-ec", &format!("PATH=$PATH:/sbin; {script}")]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
    }

    fn needed_of(path: &Path) -> Vec<bool> {
        let image = File::open(path).unwrap();
        let read = |block| {
            let mut bytes = vec![0; BLOCK_BYTES as usize];
            image.read_exact_at(&mut bytes, block * BLOCK_BYTES).map(|()| bytes)
        };
        needed_chunks(image.metadata().unwrap().len(), read).unwrap()
    }

    const FORMAT: &str = "mke2fs -qF -t ext4 -b 4096 -I 256 -m 0 -E nodiscard,lazy_itable_init,lazy_journal_init";

    #[test]
    fn the_needed_chunks_make_a_whole_filesystem_and_are_little_more_than_its_files() {
        for (size, mebibytes) in [("16M", 4), ("1G", 20), ("10G", 100)] {
            let folder = tempfile::tempdir().unwrap();
            let here = folder.path();
            run(here, &format!("mkdir -p files/small out; head -c {mebibytes}M /dev/urandom >files/large"));
            for name in 0..300 {
                fs::write(here.join(format!("files/small/{name}")), name.to_string()).unwrap();
            }
            run(here, &format!("truncate -s {size} disk copy; {FORMAT} -d files disk"));
            let needed = needed_of(&here.join("disk"));
            let disk = File::open(here.join("disk")).unwrap();
            let copy = File::options().write(true).open(here.join("copy")).unwrap();
            let offsets = Vec::from_iter((0..).zip(needed).filter(|(_, is)| *is).map(|(at, _)| at * CHUNK_BYTES));
            let mut chunk = vec![0; CHUNK_BYTES as usize];
            for offset in &offsets {
                disk.read_exact_at(&mut chunk, *offset).and_then(|()| copy.write_all_at(&chunk, *offset)).unwrap();
            }
            run(here, "e2fsck -fn copy; debugfs -R 'rdump large small out' copy; diff -r files out");
            let bytes = offsets.len() as u64 * CHUNK_BYTES;
            assert!(bytes <= (mebibytes << 20) * 3 / 2, "{bytes} bytes of {size}");
        }
    }

    #[test]
    fn all_is_needed_of_a_filesystem_that_is_in_use_or_damaged_or_not_ours() {
        let changes =
            ["feature needs_recovery", "ssv state 3", "feature meta_bg", "feature bigalloc", "feature -has_journal"];
        for change in changes {
            let folder = tempfile::tempdir().unwrap();
            run(folder.path(), &format!("truncate -s 64M disk; {FORMAT} disk"));
            assert!(needed_of(&folder.path().join("disk")).contains(&false));
            run(folder.path(), &format!("debugfs -w -R '{change}' disk"));
            assert!(!needed_of(&folder.path().join("disk")).contains(&false), "{change}");
        }
    }
}
