//! The next step in undoing a cut-over's renames, from what is on the export now.

use super::intent::Swap;
use crate::model::paths::found::Found;

#[derive(Debug, PartialEq, Eq)]
pub enum Reversal {
    Done,
    /// Rename the new data back to its reserved name.
    TakeOut,
    /// Rename the archive back to the path.
    PutBack {
        inode: u64,
    },
    /// The old data cannot go back, so it stays an archive.
    KeepArchive,
}

/// `is_exposed`: somebody has made a PV of the path again, so pods may have written to whatever is there.
pub fn next_reversal(swap: &Swap, at_path: Found, at_archive: Found, is_exposed: bool) -> Reversal {
    let archived = swap.outgoing.filter(|inode| at_archive == Found::Directory { inode: *inode });
    // Without the first rename there was no second, whatever inode a restored backup has given the path.
    let has_come_in = at_path == Found::Directory { inode: swap.incoming } && archived == swap.outgoing;
    match archived {
        _ if has_come_in && !is_exposed => Reversal::TakeOut,
        Some(inode) if at_path == Found::Nothing => Reversal::PutBack { inode },
        Some(_) => Reversal::KeepArchive,
        None => Reversal::Done,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::path;

    #[test]
    fn renames_are_reversed_unless_pods_may_have_seen_the_new_data() {
        let (old, new, other) = (Some(1), Some(2), Some(3));
        let cases = [
            // outgoing, at the path, at the archive, exposed, step
            (old, old, None, false, Reversal::Done),
            (old, None, old, false, Reversal::PutBack { inode: 1 }),
            (old, None, old, true, Reversal::PutBack { inode: 1 }),
            (old, new, old, false, Reversal::TakeOut),
            (old, new, old, true, Reversal::KeepArchive),
            (old, other, old, false, Reversal::KeepArchive),
            (old, new, None, false, Reversal::Done),
            (old, None, other, false, Reversal::Done),
            (None, new, None, false, Reversal::TakeOut),
            (None, new, None, true, Reversal::Done),
            (None, other, None, false, Reversal::Done),
        ];
        let found = |inode: Option<u64>| inode.map_or(Found::Nothing, |inode| Found::Directory { inode });
        for (number, (outgoing, at_path, at_archive, is_exposed, expected)) in cases.into_iter().enumerate() {
            let swap = Swap { path: path("a"), incoming: 2, outgoing, archive: None };
            assert_eq!(next_reversal(&swap, found(at_path), found(at_archive), is_exposed), expected, "case {number}");
        }
    }
}
