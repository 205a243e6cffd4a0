//! The oracle of these histories. It goes by the files that the test wrote, and by nothing that the controller did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use e2e::Export;

const MARK: &str = "mark ";
const SNAPSHOTS: &str = ".nfs-provisioner-snapshots/";
const UNFINISHED: [&str; 2] = [".nfs-provisioner-move-", ".nfs-provisioner-copy-"];

/// A file that a tenant wrote, or a copy of one.
struct File {
    path: String,
    mark: String,
}

impl File {
    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    fn content(&self) -> (String, String) {
        (self.name().into(), self.mark.clone())
    }

    /// Whether it is outside the copies that are under way.
    fn is_settled(&self) -> bool {
        !UNFINISHED.iter().any(|name| self.path.contains(name))
    }

    fn is_of_snapshot(&self) -> bool {
        self.path.starts_with(SNAPSHOTS)
    }
}

fn files(export: &Export) -> Vec<File> {
    let marked =
        |(path, content): (_, Option<String>)| Some(File { path, mark: content.filter(|it| it.starts_with(MARK))? });
    export.tree().into_iter().filter_map(marked).collect()
}

#[derive(Default)]
pub struct Ledger {
    /// Each mark, and the one that it was written over.
    earlier: BTreeMap<String, Option<String>>,
    /// The names and marks that each export must have, by its path on the server. No policy here erases anything.
    kept: BTreeMap<String, BTreeSet<(String, String)>>,
    /// How often a file that only one export has was looked for in a list.
    looked_for: usize,
}

impl Ledger {
    pub fn new_mark(&mut self, earlier: Option<&str>) -> String {
        let mark = format!("{MARK}{}", self.earlier.len());
        self.earlier.insert(mark.clone(), earlier.map(String::from));
        mark
    }

    /// For after the test itself has overwritten or removed files.
    pub fn excuse(&mut self, export: &Export) {
        let present: BTreeSet<_> = files(export).iter().filter(|it| it.is_settled()).map(File::content).collect();
        let staged = files(export).into_iter().filter(|it| !it.is_settled()).map(|it| it.content());
        let kept = self.kept.entry(export.server_path.clone()).or_default();
        *kept = staged.filter(|content| kept.contains(content)).chain(present).collect();
    }

    /// What the export has had, and has nowhere now.
    pub fn losses(&mut self, export: &Export) -> Vec<(String, String)> {
        let files = files(export);
        let kept = self.kept.entry(export.server_path.clone()).or_default();
        kept.extend(files.iter().filter(|file| file.is_settled()).map(File::content));
        kept.difference(&files.iter().map(File::content).collect()).cloned().collect()
    }

    /// A snapshot is a moment, so only its copy will do. For other files so does what their tenant has made of them since.
    fn stands_for(&self, theirs: &File, file: &File) -> bool {
        if file.is_of_snapshot() && file.is_settled() {
            return theirs.path == file.path && theirs.mark == file.mark;
        }
        let mut lineage = std::iter::successors(Some(&theirs.mark), |mark| self.earlier[*mark].as_ref());
        theirs.is_settled()
            && theirs.is_of_snapshot() == file.is_of_snapshot()
            && theirs.name() == file.name()
            && lineage.any(|mark| *mark == file.mark)
    }

    /// The files that only `export` has, and that lie in none of the `listed` paths of its server.
    pub fn unlisted(&mut self, export: &Export, other: &Export, listed: &[&str]) -> Vec<String> {
        let theirs = files(other);
        let mut only_here = files(export);
        only_here.retain(|file| !theirs.iter().any(|theirs| self.stands_for(theirs, file)));
        self.looked_for += only_here.len();
        let paths = only_here.iter().map(|file| export.on_server(&file.path));
        paths.filter(|path| !listed.iter().any(|listed| Path::new(path).starts_with(listed))).collect()
    }

    pub fn summary(&self) -> String {
        format!("{} marks, {} files looked for in a status", self.earlier.len(), self.looked_for)
    }
}

#[test]
fn the_ledger_objects_to_a_lost_file_and_to_an_only_copy_that_is_not_listed() {
    let env = e2e::TestEnv::new();
    let (old, new) = (&env.export, &env.extra_export("new"));
    let mut ledger = Ledger::default();
    let first = ledger.new_mark(None);
    old.write("data/file", &first);
    assert!(ledger.losses(old).is_empty());
    assert!(ledger.unlisted(old, new, &[&old.on_server("data")]).is_empty());
    new.write("other/file", &ledger.new_mark(None));
    new.write(".nfs-provisioner-move-0/file", &first);
    assert_eq!(ledger.unlisted(old, new, &[&old.on_server("dat")]), [old.on_server("data/file")]);

    new.write("data/file", &ledger.new_mark(Some(&first)));
    assert!(ledger.unlisted(old, new, &[]).is_empty());
    assert!(ledger.unlisted(new, old, &[]).contains(&new.on_server("data/file")));
    old.write(".nfs-provisioner-snapshots/id/file", &first);
    assert_eq!(ledger.unlisted(old, new, &[]).len(), 1);

    old.write("data/file", "");
    old.write(".nfs-provisioner-snapshots/id/file", "");
    assert_eq!(ledger.losses(old), [("file".into(), first)]);
}
