//! Reads when each volume last got a snapshot.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use nix::errno::Errno;

use super::{
    facts::History,
    finding::Report,
    patience::{Budget, CALLS_AT_ONCE, Mount},
    sight::ExamineRequest,
};
use crate::{
    export::{Export, FsError},
    model::{
        paths::{export_path::ExportPath, names::is_id},
        snapshots::snapshot::{Condition, Snapshot, top_folder},
    },
};

fn read_folder(export: &Export, folder: &ExportPath, budget: Budget) -> Result<Vec<Snapshot>, FsError> {
    let read = |id: &String| {
        budget.check()?;
        Ok(Snapshot::decode(folder, id, export.read_file(&folder.child(&format!("{id}.json")))?.as_deref()))
    };
    export.names_in(folder)?.iter().filter(|name| is_id(name)).map(read).collect()
}

/// By PV. A snapshot stays in the folder of the claim for which it was taken, so all of a namespace are read.
pub async fn histories(
    mount: &Mount,
    question: &ExamineRequest,
    report: &mut Report,
) -> Result<BTreeMap<Arc<str>, History>, FsError> {
    let budget = Budget::start();
    let mut folders = Vec::new();
    for namespace in mount.ask(|export| export.names_in(&top_folder())).await? {
        if question.namespaces.contains(&namespace) {
            budget.check()?;
            let parent = top_folder().child(&namespace);
            let list =
                move |export: &Export| Ok(Vec::from_iter(export.names_in(&parent)?.iter().map(|it| parent.child(it))));
            folders.extend(mount.ask(list).await?);
        }
    }
    let read = async |folder: ExportPath| {
        let job = move |export: &Export| match budget.check().and_then(|()| read_folder(export, &folder, budget)) {
            // It may be that of another cluster, which comes as another user.
            Err(closed @ FsError { errno: Errno::EACCES, .. }) => Ok(Err(closed)),
            read => read.map(Ok),
        };
        mount.survey(budget, job).await
    };
    let mut read = stream::iter(folders).map(read).buffer_unordered(CALLS_AT_ONCE);
    let mut histories = BTreeMap::<_, History>::new();
    while let Some(snapshots) = read.try_next().await? {
        let snapshots = snapshots.map_err(|closed| report.skip("a folder of snapshots", closed.to_string()));
        for snapshot in snapshots.into_iter().flatten().filter(|snapshot| snapshot.condition == Condition::Whole) {
            if question.is_ours(&snapshot.cluster, &snapshot.provisioner) {
                let history = histories.entry(snapshot.pv.clone()).or_default();
                history.claim = format!("{}/{}", snapshot.namespace(), snapshot.claim);
                let scheduled = snapshot.kept.map(|_| (snapshot.number, snapshot.taken_at));
                history.last_scheduled = history.last_scheduled.max(scheduled);
                history.first = history.first.into_iter().chain(scheduled.map(|(_, date)| date)).min();
            }
        }
    }
    Ok(histories)
}
