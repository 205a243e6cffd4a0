//! Looks at the export where it is mounted, and never waits long for it.

use std::{sync::Arc, time::Duration};

use nix::{errno::Errno, unistd::geteuid};

use super::{
    checks::export::{FULL, NOT_NFS, PERMISSIONS, READ_ONLY},
    facts::ExportFacts,
    finding::Report,
    install::Install,
    user::User,
};
use crate::{
    export::{Export, FsError, Stat, Threads},
    model::{
        error::{Explain, Explanation},
        paths::export_path::ExportPath,
        settings::permissions::Permissions,
    },
};

const DEADLINE: Duration = Duration::from_secs(10);

struct Mount {
    export: Export,
    threads: Threads,
}

impl Mount {
    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Export) -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        let export = self.export.clone();
        tokio::time::timeout(DEADLINE, self.threads.run(move || call(&export))).await.unwrap_or_else(|_| {
            let cause = format!("it gave no answer within {} s", DEADLINE.as_secs());
            Err(FsError::new(Errno::ETIMEDOUT, cause)
                .with_fix("Bring the server or the network back, and work resumes"))
        })
    }
}

/// `directories` are those of bound PVs, by the PV's name.
pub async fn examine_export(
    install: &Install,
    export: Export,
    directories: Vec<(Arc<str>, ExportPath)>,
    report: &mut Report,
) -> ExportFacts {
    let mount = Mount { export, threads: Threads::new(1) };
    let mut found = ExportFacts::default();
    if let Err(error) = look(&mount, install, directories, &mut found, report).await {
        report.skip("the volumes' directories", "the export cannot be read");
        found.trouble = Some(trouble(error));
    }
    found
}

/// Returns early with an error after which nothing more can be read.
async fn look(
    mount: &Mount,
    install: &Install,
    directories: Vec<(Arc<str>, ExportPath)>,
    found: &mut ExportFacts,
    report: &mut Report,
) -> Result<(), FsError> {
    let is_timeout = |error: &FsError| error.errno == Errno::ETIMEDOUT;
    let status = mount.ask(Export::inspect).await?;
    // Some servers report no size at all.
    found.free_bytes = (status.size > 0).then_some(status.free);
    found.source = status.source;

    let us = geteuid().as_raw();
    match mount.ask(Export::probe_write).await {
        Ok(Stat { uid, gid, .. }) => {
            found.anonymous = (us == 0 && uid != 0).then(|| User { uid, groups: vec![gid] });
        }
        Err(error) if is_timeout(&error) => return Err(error),
        Err(FsError { errno: Errno::EACCES, .. })
            if install.workload.as_ref().is_some_and(|it| it.uid() != i64::from(us)) =>
        {
            report.skip("whether the provisioner may write", format!("uid {us} may not, but its pod has another"));
        }
        Err(error) => found.trouble = Some(trouble(error)),
    }

    for (volume, path) in directories {
        let seen = match mount.ask(move |export| export.stat(&path)).await {
            Ok(Stat { mode, uid, gid, .. }) => Some(Permissions { mode: Some(mode), uid: Some(uid), gid: Some(gid) }),
            Err(FsError { errno: Errno::ENOENT, .. }) => None,
            Err(error) if is_timeout(&error) => return Err(error),
            Err(error) => {
                report.skip("a volume's directory", error.explain().to_string());
                continue;
            }
        };
        found.directories.insert(volume, seen);
    }
    Ok(())
}

fn trouble(error: FsError) -> (&'static str, Explanation) {
    let check = match error.errno {
        Errno::EMEDIUMTYPE | Errno::ENOENT | Errno::ENOTDIR => NOT_NFS,
        Errno::EACCES | Errno::EPERM => PERMISSIONS,
        Errno::EROFS => READ_ONLY,
        Errno::ENOSPC | Errno::EDQUOT => FULL,
        Errno::ESTALE => "export-stale",
        Errno::ETIMEDOUT => "export-hangs",
        _ => "export-error",
    };
    (check, error.explain())
}
