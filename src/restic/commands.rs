//! The commands that restic is given, and what is read from its output.

use std::{
    fmt,
    io::{self, BufRead, Write},
    time::Duration,
};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};

use super::session::{Restic, Terms};
use crate::model::{
    acting::Owner,
    backups::{
        call::{Call, Place, UNLISTED},
        catalog::Listed,
        description::{DESCRIPTION_FILE, Description},
        failure::{Complaints, ResticError, Trouble},
        node::{Node, from_top, pattern_for},
    },
    paths::export_path::{ExportPath, RESERVED, SNAPSHOTS},
    snapshots::snapshot::Contents,
};

/// For what somebody waits for, and is cheap to do again.
const BRIEFLY: Duration = Duration::from_secs(2);
/// The next attempt sends only what this one has not.
const A_WHILE: Duration = Duration::from_secs(20);
/// The next attempt starts from nothing.
const LONG: Duration = Duration::from_mins(5);
/// Each read through NFS takes a round trip.
const READS_AT_ONCE: &str = "--read-concurrency=8";

pub struct Sending<'a> {
    pub site: &'a str,
    pub tags: Vec<String>,
    pub directory: Place,
    pub user: Option<Owner>,
    /// The restic snapshot whose files are not read again if they are unchanged.
    pub parent: Option<&'a str>,
    /// It is a volume that is in use, and not a snapshot.
    pub is_live: bool,
    pub has_server_snapshots: bool,
}

pub struct Sent {
    pub stored_as: Box<str>,
    pub contents: Contents,
}

/// A line of progress, or the summary.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(alias = "files_restored", alias = "total_files_processed")]
    files_done: u64,
    #[serde(alias = "bytes_restored", alias = "total_bytes_processed")]
    bytes_done: u64,
    dirs_new: u64,
    dirs_changed: u64,
    dirs_unmodified: u64,
    snapshot_id: Option<Box<str>>,
}

fn call<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Call {
    Call { arguments: arguments.into_iter().chain(["--json"]).map(Vec::from).collect(), ..Call::default() }
}

fn terms(doing: &'static str, patience: Duration) -> Terms {
    Terms { doing, patience, is_harmless: |_| false }
}

/// A stale handle is not among these. The file may have been replaced, or the server may have dropped a whole folder.
fn has_vanished(error: &str) -> bool {
    error.ends_with("no such file or directory")
}

/// Owners are checked afterwards. Our own copies leave out devices, and attributes that a server refuses.
fn is_of_metadata(error: &str) -> bool {
    ["lchown ", "mknod ", "xattr."].iter().any(|start| error.starts_with(start))
}

/// Takes the items of a list one at a time, since that of a large repository would fill our memory.
struct Each<F>(F);

impl<'de, F: FnMut(Listed)> Visitor<'de> for Each<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of snapshots")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.0)(item);
        }
        Ok(())
    }
}

impl Restic<'_> {
    fn last_status(self, output: &mut dyn BufRead) -> io::Result<Status> {
        output.lines().try_fold(Status::default(), |last, line| {
            let status = serde_json::from_str(&line?).unwrap_or(last);
            (self.report)(status.files_done, status.bytes_done);
            Ok(status)
        })
    }

    /// For a command that takes a lock. `unlock` removes only those whose restic has surely ended.
    fn locking(self, locking: &Call, terms: Terms) -> Result<(Status, Complaints), ResticError> {
        let run = |call| self.run(call, terms, |output| self.last_status(output));
        let unlock = call(["unlock"]);
        match run(locking) {
            Err(error) if error.trouble == Trouble::Locked => run(&unlock).and_then(|_| run(locking)),
            ran => ran,
        }
    }

    pub fn init(self) -> Result<(), ResticError> {
        self.run(&call(["init"]), terms("make the repository", BRIEFLY), |_| Ok(())).map(drop)
    }

    /// Returns what restic says of a snapshot that it cannot read, which it passes over with success.
    pub fn list(self, take: impl FnMut(Listed)) -> Result<Option<String>, ResticError> {
        let read =
            |output: &mut dyn BufRead| Ok(serde_json::Deserializer::from_reader(output).deserialize_seq(Each(take))?);
        let terms = terms("read the backup repository", BRIEFLY);
        let ((), said) = self.run(&call(["snapshots", "--no-lock"]), terms, read)?;
        match &said.error {
            Some(error) if error.starts_with(UNLISTED) => Err(said.failure(terms.doing, None)),
            _ => Ok(said.error),
        }
    }

    fn store(self, mut call: Call, site: &str, tags: &[String], terms: Terms) -> Result<Sent, ResticError> {
        let tags = tags.iter().map(|tag| format!("--tag={tag}"));
        call.arguments.extend(tags.chain([format!("--host={site}")]).map(Vec::from));
        let (status, said) = self.locking(&call, terms)?;
        let entries = status.files_done + status.dirs_new + status.dirs_changed + status.dirs_unmodified;
        let stored_as = status.snapshot_id.ok_or_else(|| said.failure(terms.doing, None))?;
        Ok(Sent { stored_as, contents: Contents { entries, apparent_bytes: status.bytes_done } })
    }

    pub fn send(self, sending: Sending) -> Result<Sent, ResticError> {
        let Sending { site, tags, directory, user, parent, is_live, has_server_snapshots } = sending;
        let mut options = vec![parent.map_or("--force".into(), |parent| format!("--parent={parent}"))];
        // A link changes the ctime. The parent's snapshot still exists, so no other file can have one of its inodes.
        options.extend((!is_live).then(|| "--ignore-ctime".into()));
        options.extend(is_live.then(|| format!("--iexclude={RESERVED}*")));
        options.extend(has_server_snapshots.then(|| format!("--exclude={SNAPSHOTS}")));
        let backup =
            call(["backup", ".", "--no-scan", READS_AT_ONCE].into_iter().chain(options.iter().map(String::as_str)));
        let terms = terms("send the backup", A_WHILE);
        let terms = if is_live { Terms { is_harmless: has_vanished, ..terms } } else { terms };
        self.store(Call { directory: Some(directory), user, is_confined: is_live, ..backup }, site, &tags, terms)
    }

    /// Returns the restic snapshot that has it.
    pub fn describe(
        self,
        site: &str,
        description: &Description,
        owner_list: Option<Place>,
    ) -> Result<Box<str>, ResticError> {
        let backup =
            Call { input: owner_list, ..call(["backup", "--force", "--stdin", "--stdin-filename", DESCRIPTION_FILE]) };
        let quiet = Restic { report: &|_, _| {}, ..self };
        Ok(quiet.store(backup, site, &description.tags(), terms("write to the backup repository", A_WHILE))?.stored_as)
    }

    /// restic may refuse and still succeed, so only a listing shows what is gone. Returns what it has said.
    pub fn forget(self, snapshots: &[Box<str>]) -> Result<Option<String>, ResticError> {
        let mut remark = None;
        for some in snapshots.chunks(1000) {
            let forget = call(["forget"].into_iter().chain(some.iter().map(|id| &**id)));
            let (_, said) = self.locking(&forget, terms("delete from the backup repository", A_WHILE))?;
            remark = remark.or(said.error).or(said.remarks.into_iter().next());
        }
        Ok(remark)
    }

    pub fn prune(self) -> Result<(), ResticError> {
        self.locking(&call(["prune"]), terms("prune the backup repository", LONG)).map(drop)
    }

    /// Reads back one of so many parts of the data, and checks all else.
    pub fn check(self, part: u32, parts: u32) -> Result<(), ResticError> {
        let check = call(["check", "--no-lock", &format!("--read-data-subset={part}/{parts}")]);
        self.run(&check, terms("verify the backup repository", LONG), |_| Ok(())).map(drop)
    }

    /// Writes one file, or the whole as an archive. restic checks each piece against its hash.
    pub fn dump(self, snapshot: &str, path: &str, to: &mut dyn Write) -> Result<(), ResticError> {
        let copy = |output: &mut dyn BufRead| {
            let mut done = 0;
            while let piece @ [_, ..] = output.fill_buf()? {
                let length = piece.len();
                to.write_all(piece)?;
                output.consume(length);
                done += length as u64;
                (self.report)(0, done);
            }
            Ok(())
        };
        self.run(&call(["dump", "--no-lock", snapshot, path]), terms("read the backup", LONG), copy).map(drop)
    }

    /// A folder and what it lists, or else the whole tree. A path that is missing gives nothing.
    pub fn nodes(
        self,
        snapshot: &str,
        folder: Option<&ExportPath>,
        mut take: impl FnMut(Node),
    ) -> Result<(), ResticError> {
        let mut ls = call(["ls", "--no-lock", snapshot]);
        ls.arguments.extend(folder.map(from_top));
        let read = |output: &mut dyn BufRead| {
            for line in output.lines() {
                Some(serde_json::from_str::<Node>(&line?)?)
                    .filter(|node| !node.path.is_empty())
                    .into_iter()
                    .for_each(&mut take);
            }
            Ok(())
        };
        self.run(&ls, terms("list the backup", A_WHILE), read).map(drop)
    }

    /// Fills the folder `target` in `directory`. Returns a warning if it lacks something that is not data.
    pub fn restore(
        self,
        snapshot: &str,
        only: Option<&ExportPath>,
        (directory, target): (Place, &str),
        user: Option<Owner>,
    ) -> Result<Option<String>, ResticError> {
        let kept = ["--include-xattr=user.*", "--include-xattr=system.posix_acl_*", "--include-xattr=system.nfs4_acl"];
        let mut restore =
            call(["restore", "--no-lock", "--sparse", snapshot, "--target", target].into_iter().chain(kept));
        restore.arguments.extend(only.map(|path| [b"--include=".to_vec(), pattern_for(path)].concat()));
        let terms = Terms { is_harmless: is_of_metadata, ..terms("restore the backup", LONG) };
        let (_, said) =
            self.run(&Call { directory: Some(directory), user, ..restore }, terms, |output| self.last_status(output))?;
        let lack =
            said.harmless.into_iter().find(|error| error.starts_with("mknod ") || error.starts_with("xattr.LSet "));
        Ok(lack.map(|error| {
            format!(
                "the server refused some devices or extended attributes of the backup, such as in: {}",
                error.replace(&format!("/proc/self/cwd/{target}"), "")
            )
        }))
    }
}
