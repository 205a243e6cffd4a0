//! A file whose fate is followed through an open handle, so that neither a rename nor a copy can mislead.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// What may happen to data, from the gentlest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Kept,
    Moved,
    Erased,
}

pub struct Witness {
    pub name: String,
    /// Where it is expected.
    pub home: PathBuf,
    file: File,
}

/// Where a witness was when a backup was made.
pub struct Sighting {
    name: String,
    home: PathBuf,
    location: PathBuf,
}

impl Witness {
    /// The directory must be there already.
    pub fn place(directory: &Path, name: String) -> Self {
        let path = directory.join(&name);
        let mut file = File::create_new(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        file.write_all(name.as_bytes()).unwrap();
        let mut witness = Self { name, home: path, file };
        witness.home = witness.location();
        witness
    }

    /// Nothing for a file that is erased.
    pub fn sighting(&self) -> Option<Sighting> {
        let sighting = Sighting { name: self.name.clone(), home: self.home.clone(), location: self.location() };
        (self.fate() != Fate::Erased).then_some(sighting)
    }

    /// Follows the copy that a restore has put where the file was seen.
    pub fn find_again(Sighting { name, home, location }: &Sighting) -> Self {
        let file = File::open(location).unwrap_or_else(|error| panic!("{}: {error}", location.display()));
        Self { name: name.clone(), home: home.clone(), file }
    }

    pub fn location(&self) -> PathBuf {
        fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).unwrap()
    }

    pub fn fate(&self) -> Fate {
        let location = self.location();
        let mut content = vec![0; self.name.len()];
        let is_whole = self.file.read_exact_at(&mut content, 0).is_ok() && content == self.name.as_bytes();
        let is_doomed = location.to_string_lossy().contains("/.nfs-provisioner-erase-");
        if !is_whole || is_doomed || self.file.metadata().unwrap().nlink() == 0 {
            Fate::Erased
        } else if location == self.home {
            Fate::Kept
        } else {
            Fate::Moved
        }
    }

    /// The name of the directory that it is in.
    pub fn folder(&self) -> String {
        self.location().parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into()
    }
}
