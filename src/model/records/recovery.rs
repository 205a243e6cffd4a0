//! Which records `recover` turns back into claims.

use std::{collections::BTreeMap, sync::Arc};

use super::record::{Record, State};
use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{ClaimRef, VolumeSpec},
    },
    paths::{export_path::ExportPath, names},
};

fn is_in_use(record: &Record) -> bool {
    // A crash or a full export can keep a record from ever saying that its PV was made.
    let is_made = record.state == State::Live || (record.state == State::Creating && record.directory() == record.path);
    is_made && record.released_at.is_none()
}

pub fn is_candidate(record: &Record, include_retained: bool) -> bool {
    is_in_use(record) || (include_retained && matches!(record.state, State::Live | State::Retained))
}

/// Its PV is only reserved for the claim, which gets a new UID.
pub fn unbound(record: Record) -> Record {
    let claim = record.claim.as_deref().map(|claim| Arc::new(ClaimRef { uid: "".into(), ..claim.clone() }));
    Record { claim, ..record }
}

/// What to do about the `cluster` whose volumes are recovered. Our own id is empty if no cluster could be asked.
pub fn former_cluster_advice(cluster: &str, identity: &Identity) -> Option<String> {
    let advice = format!(
        "These volumes are of the cluster {cluster}. If that cluster is gone for good, add it to the chart's \
         value formerClusters (FORMER_CLUSTERS={cluster})."
    );
    let check = "First make sure that it is not your running cluster, whose id is printed by: \
                 kubectl get namespace kube-system -o jsonpath={.metadata.uid}";
    match &*identity.cluster {
        "" => Some(format!("{advice} {check}")),
        _ => (!identity.is_cluster(cluster)).then_some(advice),
    }
}

/// A static Retain volume on an archive. The same input gives the same name, so that it can be applied twice.
pub fn of_archive(path: ExportPath, recorded: Option<&Record>, claim: ClaimRef) -> Record {
    let was = recorded.map(|record| &*record.spec);
    let disk = was.and_then(|was| was.disk);
    let spec = VolumeSpec {
        size: was.map_or("1Gi".into(), |was| was.size.clone()),
        access_modes: [if disk.is_some() { "ReadWriteOnce" } else { "ReadWriteMany" }.to_owned()].into(),
        driver: disk.and_then(|_| was?.driver.clone()),
        disk,
        mount_options: was.map(|was| was.mount_options.clone()).unwrap_or_default(),
        gid: was.and_then(|was| was.gid),
        ..VolumeSpec::default()
    };
    let pv = format!("recovered-{}", names::digest(&format!("{}/{path}", claim.key())));
    Record { pv: pv.into(), claim: Some(claim.into()), spec: spec.into(), path, ..Record::default() }
}

/// One record for each claim name: a live one before a retained one, then the newest. The rest are passed over.
pub fn choose(records: Vec<Record>) -> (Vec<Record>, Vec<Record>) {
    let rank = |record: &Record| (is_in_use(record), record.created_at);
    let mut best_first = records;
    best_first.sort_by_key(|record| std::cmp::Reverse(rank(record)));
    let mut chosen = BTreeMap::new();
    let mut passed_over = Vec::new();
    let mut volumes = std::collections::HashSet::new();
    for record in best_first {
        match record.claim.as_ref().map(|claim| (claim.namespace.clone(), claim.name.clone())) {
            Some(claim) if !chosen.contains_key(&claim) && volumes.insert(record.pv.clone()) => {
                chosen.insert(claim, record);
            }
            _ => passed_over.push(record),
        }
    }
    (chosen.into_values().collect(), passed_over)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::fixtures::record;

    #[test]
    fn a_claim_name_gets_its_newest_live_volume() {
        let made = |pv: &str, state, second| Record {
            pv: pv.into(),
            state,
            created_at: Timestamp::from_second(second).unwrap(),
            ..record(pv)
        };
        let (chosen, rest) =
            choose(vec![made("old", State::Live, 1), made("new", State::Live, 2), made("kept", State::Retained, 3)]);
        assert_eq!((chosen, rest.len()), (vec![made("new", State::Live, 2)], 2));
    }
}
