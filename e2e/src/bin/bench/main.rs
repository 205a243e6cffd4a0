//! Measures the binary on a real control plane, beside a floor: the least that any provisioner must do.
//! `docs/performance.md` gives the method.

mod archives;
mod backups;
mod bursts;
mod busy;
mod copies;
mod crowd;
mod exports;
mod floor;
mod footprint;
mod load;
mod many_backups;
mod profile;
mod report;
mod seed;
mod trees;

use std::time::Instant;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Group {
    /// The binary's size, memory at rest, and API requests
    Rest,
    /// Binding and deleting --claims at once
    Burst,
    /// Binding and deleting --many-claims at once
    LargeBurst,
    /// Time for a claim, and memory, beside --volumes
    Crowd,
    /// Processor time and memory beside --archives, and the time to expire --expiring
    Archives,
    /// Measuring, cloning and erasing --files on a slow filesystem
    Trees,
    /// The space of a snapshot of --files, and the last pass of their move on a slow filesystem
    Copies,
    /// Memory for two snapshots and a move of --copied-files
    LargeCopies,
    /// Time for a claim while --erased-files are erased and a clone runs
    Busy,
    /// Binding --claims over four exports, and the memory of an export
    Exports,
    /// Moving claims that are in use, and a volume with --snapshots
    Moves,
    /// Backing up and restoring --backed-up-files, beside restic alone
    Backups,
    /// Lists, claims and memory beside --backups
    ManyBackups,
    /// restic's memory for a backup and a restore of --copied-files
    LargeBackup,
}

/// Measures the binary that NFS_PROVISIONER_BIN names, and prints a table. A missed target is not an error.
#[derive(Parser)]
struct Options {
    /// The groups of rows to measure [default: all]
    groups: Vec<Group>,
    /// Runs of each row
    #[arg(long, default_value_t = 3, value_parser = at_least(1))]
    runs: usize,
    /// Runs of large-burst, moves and backups
    #[arg(long, default_value_t = 1, value_parser = at_least(1))]
    large_runs: usize,
    /// Claims in a burst
    #[arg(long, default_value_t = 300, value_parser = at_least(1))]
    claims: usize,
    /// Claims in a large burst
    #[arg(long, default_value_t = 3_000, value_parser = at_least(1))]
    many_claims: usize,
    /// Volumes in the crowd, which is compared with a tenth as many
    #[arg(long, default_value_t = 10_000, value_parser = at_least(10))]
    volumes: usize,
    /// Archives beside a claim, which is compared with a fiftieth as many. Memory is measured with twice as many
    #[arg(long, default_value_t = 50_000, value_parser = at_least(50))]
    archives: usize,
    /// Archives that expire together, which are compared with a quarter as many
    #[arg(long, default_value_t = 8_000, value_parser = at_least(4))]
    expiring: usize,
    /// Small files in a tree
    #[arg(long, default_value_t = 1_000, value_parser = at_least(1))]
    files: usize,
    /// Empty files to erase. The clone has a quarter as many
    #[arg(long, default_value_t = 1_000_000, value_parser = at_least(4))]
    erased_files: usize,
    /// Empty files in large-copies
    #[arg(long, default_value_t = 1_000_000, value_parser = at_least(1))]
    copied_files: usize,
    /// Snapshots that move, which are compared with a tenth as many
    #[arg(long, default_value_t = 1_000, value_parser = at_least(10))]
    snapshots: usize,
    /// Files of 4 KiB that are backed up
    #[arg(long, default_value_t = 100_000, value_parser = at_least(100))]
    backed_up_files: usize,
    /// Backups in the repository
    #[arg(long, default_value_t = 5_000, value_parser = at_least(1))]
    backups: usize,
    /// Milliseconds added to each call on a slow filesystem
    #[arg(long, default_value_t = 5, value_parser = at_least(1))]
    delay: usize,
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    (least..).into()
}

fn main() {
    let options = Options::parse();
    let groups = if options.groups.is_empty() { Group::value_variants() } else { &options.groups };
    report::heading();
    for group in groups {
        let start = Instant::now();
        match group {
            Group::Rest => footprint::at_rest(options.runs),
            Group::Burst => bursts::small(&options),
            Group::LargeBurst => bursts::large(&options),
            Group::Crowd => crowd::measure(&options),
            Group::Archives => archives::measure(&options),
            Group::Trees => trees::measure(&options),
            Group::Copies => copies::beside_rsync(&options),
            Group::LargeCopies => copies::memory(&options),
            Group::Busy => busy::measure(&options),
            Group::Exports => exports::serve(&options),
            Group::Moves => exports::move_between(&options),
            Group::Backups => backups::beside_restic(&options),
            Group::ManyBackups => many_backups::measure(&options),
            Group::LargeBackup => backups::memory(&options),
        }
        eprintln!("({group:?} took {:.0?})", start.elapsed());
    }
}
