//! Finds the records for which `recover` prints PVs and claims.

use std::collections::BTreeSet;

use super::inventory::Inventory;
use crate::controller::replies::Replies;
use crate::model::{
    commands::{
        needs::needs,
        protocol::{Recovery, Reply},
    },
    error::{Explanation, ReconcileError},
    kubernetes::objects::ClaimRef,
    paths::{export_path::ExportPath, found::Found, names::is_id},
    records::{record::Record, recovery},
    settings::values::clean,
    text::quoted,
};

type Result<T, E = ReconcileError> = std::result::Result<T, E>;

/// The records, or why this export has none.
type Recovered = Result<Vec<Record>, String>;

pub async fn answer(inventory: Inventory<'_>, recovery: Recovery, replies: &Replies) -> Result<()> {
    let recovered = match recovery {
        Recovery::Archive { archive, into, claim } => of_archive(inventory, &archive, &into, claim).await?,
        Recovery::Lost { claim, cluster } => of_lost_claim(inventory, &claim, cluster.as_deref())?,
        Recovery::Cluster { namespace, cluster, include_retained } => {
            of_cluster(inventory, namespace.as_deref(), cluster.as_deref(), include_retained, replies).await?
        }
    };
    match recovered {
        Ok(records) => {
            for record in records {
                replies.send(Reply::Recovered(Box::new(record))).await;
            }
        }
        Err(cause) => replies.send(Reply::NotFound(cause)).await,
    }
    Ok(())
}

async fn locate(inventory: Inventory<'_>, typed: &str) -> Result<Option<ExportPath>> {
    let address = inventory.view.address();
    if is_id(typed)
        && let [target] = &inventory.with_ids(&[typed.to_owned()]).await?[..]
    {
        return Ok(Some(target.directory()).filter(ExportPath::is_recordable));
    }
    Ok(if typed.starts_with('/') { address.locate(&address.server, typed).ok() } else { ExportPath::parse(typed).ok() })
}

async fn of_archive(inventory: Inventory<'_>, typed: &str, into: &str, name: Option<String>) -> Result<Recovered> {
    let Inventory { view, store } = inventory;
    let address = view.address();
    let Some(path) = locate(inventory, clean(typed)).await?.filter(|path| !path.is_root()) else {
        return Ok(Err(format!(
            "{} is not a path that a PV can have inside the export {}",
            quoted(typed),
            address.path
        )));
    };
    if !matches!(store.mount.find(&path).await?, Found::Directory { .. }) {
        let cause = format!("{} is not an ID or a directory on {address}", quoted(typed));
        return Ok(Err(format!("{cause}. `nfs-provisioner archives` lists them")));
    }
    let recorded = store.records.near(&path).into_iter().find(|record| record.directory() == path);
    let old_name = recorded.as_ref().and_then(|record| record.claim_name()).map(str::to_owned);
    let name = name.or(old_name).unwrap_or("recovered".into());
    let claim = ClaimRef { namespace: into.into(), name: name.into(), ..ClaimRef::default() };
    Ok(Ok(vec![recovery::of_archive(path, recorded.as_deref(), claim)]))
}

fn candidates(inventory: Inventory<'_>, cluster: Option<&str>, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
    let is_wanted = |record: &Record| cluster.is_none_or(|cluster| *record.cluster == *cluster) && wanted(record);
    inventory.store.records.select(is_wanted).iter().map(|record| Record::clone(record)).collect()
}

/// Its PV keeps the claim's UID, without which Kubernetes leaves the claim Lost.
fn of_lost_claim(inventory: Inventory<'_>, key: &str, cluster: Option<&str>) -> Result<Recovered> {
    let records = candidates(inventory, cluster, |record| {
        record.claim.as_ref().is_some_and(|claim| *claim.key() == *key) && recovery::is_candidate(record, true)
    });
    the_one_cluster(inventory, &records)?;
    let newest = records.into_iter().max_by_key(|record| record.created_at);
    let none = || format!("{} has no record of a volume of {key}. Try `archives`", inventory.view.address());
    Ok(newest.map(|record| vec![record]).ok_or_else(none))
}

fn the_one_cluster<'a>(inventory: Inventory<'_>, records: &'a [Record]) -> Result<Option<&'a str>> {
    let clusters: BTreeSet<_> = records.iter().map(|record| &*record.cluster).collect();
    let describe = |id: &&str| match **id == *inventory.view.identity.cluster {
        true => format!("{id} (the one that runs here)"),
        false => (*id).to_owned(),
    };
    if clusters.len() > 1 {
        let cause = format!(
            "the export has volumes of the clusters {}",
            Vec::from_iter(clusters.iter().map(describe)).join(", ")
        );
        return Err(ReconcileError::Refused(Explanation {
            cause,
            fix: Some("Name the one to recover with --cluster".into()),
        }));
    }
    Ok(clusters.first().copied())
}

async fn of_cluster(
    inventory: Inventory<'_>,
    namespace: Option<&str>,
    cluster: Option<&str>,
    include_retained: bool,
    replies: &Replies,
) -> Result<Recovered> {
    let Inventory { view, store } = inventory;
    let is_wanted = |record: &Record| {
        (namespace.is_none() || record.namespace() == namespace) && recovery::is_candidate(record, include_retained)
    };
    let mut found = Vec::new();
    for record in candidates(inventory, cluster, is_wanted) {
        match store.mount.find(&record.path).await? {
            Found::Directory { .. } => found.push(record),
            _ => {
                replies.advise(format!("Left out PV {}: {} is gone.", record.pv, store.server_path(&record.path))).await
            }
        }
    }
    let Some(cluster) = the_one_cluster(inventory, &found)?.map(str::to_owned) else {
        let narrowed = [("namespace", namespace), ("cluster", cluster)];
        let narrowed = narrowed.map(|(kind, name)| name.map(|name| format!(" of {kind} {name}")).unwrap_or_default());
        let cause = format!("{} has no record of a live volume{}", inventory.view.address(), narrowed.concat());
        return Ok(Err(format!("{cause}. Try --include-retained, or `archives`")));
    };
    let (chosen, passed_over) = recovery::choose(found);
    for record in passed_over {
        let left_out = format!("Left out PV {} on {}", record.pv, store.server_path(&record.path));
        replies.advise(format!("{left_out}: it has no claim name of its own. --archive reaches it.")).await;
    }
    let namespaces: BTreeSet<_> = chosen.iter().filter_map(Record::namespace).collect();
    replies.advise(format!("Create these namespaces first: {}.", Vec::from_iter(namespaces).join(", "))).await;
    for need in needs(&chosen) {
        replies.advise(need).await;
    }
    if let Some(advice) = recovery::former_cluster_advice(&cluster, &view.identity) {
        replies.advise(advice).await;
    }
    Ok(Ok(chosen.into_iter().map(recovery::unbound).collect()))
}
