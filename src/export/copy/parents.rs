//! Makes the folders above a mirror as they are above its source.

use nix::errno::Errno;

use crate::{
    export::{error::FsError, root::Export},
    model::{
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{copy_path, digest},
        },
        settings::permissions::Permissions,
    },
};

impl Export {
    /// Makes the missing folders above `path`, with the mode and owner of those above `source` that have their names.
    /// `mirror` calls this, and so must whoever writes beside the mirror before it.
    pub fn make_parents_like(&self, path: &ExportPath, from: &Self, source: &ExportPath) -> Result<(), FsError> {
        let pairs = path.ancestors().zip(source.ancestors()).take_while(|(ours, theirs)| ours.name() == theirs.name());
        for (parent, model) in pairs.collect::<Vec<_>>().into_iter().rev() {
            if self.find(&parent)? != Found::Nothing {
                continue;
            }
            let model = from.stat(&model)?;
            // The mirror has yet to be made in it.
            let wanted = Permissions { mode: Some(model.mode | 0o700), uid: Some(model.uid), gid: Some(model.gid) };
            // A folder that exists is left as it is, so it gets its name only when it has all else.
            let draft = copy_path(&parent, &digest(&source.to_string()));
            let inode = self.make_draft(&draft, wanted)?;
            match self.rename(&draft, inode, &parent) {
                Err(error) if matches!(error.errno, Errno::EEXIST | Errno::ENOTEMPTY) => self.clear(&draft)?,
                renamed => renamed?,
            }
        }
        Ok(())
    }

    /// Gives it as much of `wanted` as the server allows, and returns its inode.
    fn make_draft(&self, draft: &ExportPath, wanted: Permissions) -> Result<u64, FsError> {
        let mode = wanted.mode.unwrap_or_default() & 0o777;
        self.make_parent(draft)?.open_or_make(draft.name(), mode).map_err(self.cannot("create", draft))?;
        for asked in [wanted, Permissions { uid: None, ..wanted }, Permissions { uid: None, gid: None, ..wanted }] {
            match self.set_permissions(draft, asked).map_err(|error| (error.errno, error)) {
                Ok(()) => break,
                Err((Errno::EPERM | Errno::EACCES | Errno::EINVAL | Errno::EOPNOTSUPP, _)) => {}
                Err((_, error)) => return Err(error),
            }
        }
        Ok(self.stat(draft)?.inode)
    }
}
