//! The names that we give to PVs, directories and keys. They are stored, so they never change.

use super::export_path::{ExportPath, MAX_NAME_BYTES, RESERVED};
use crate::model::text::cut;

pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const GID: &str = "pv.beta.kubernetes.io/gid";
pub const BETA_MOUNT_OPTIONS: &str = "volume.beta.kubernetes.io/mount-options";
pub const PREFIX: &str = "nfs-provisioner/";
pub const ON_DELETE: &str = "nfs-provisioner/onDelete";
pub const CLUSTER: &str = "nfs-provisioner/cluster";
pub const PROOF: &str = "nfs-provisioner/proof";
pub const ADOPTED: &str = "nfs-provisioner/adopted";
/// On an adopted PV, the class of ours that counts in place of its own.
pub const CLASS: &str = "nfs-provisioner/class";
pub const SCRATCH: &str = "nfs-provisioner/scratch";
/// With `mode`, `uid` or `gid` after it, an annotation by which a claim asks for that.
pub const PERMISSION_PREFIX: &str = "k8s-sigs.io/nfs-directory-";
pub const RESTORE_FROM: &str = "nfs-provisioner/restore-from";
pub const IGNORE_OWNERS: &str = "nfs-provisioner/ignore-owners";
pub const PROVISIONER_LABEL: &str = "nfs-provisioner/provisioner";
pub const SNAPSHOT_EVERY: &str = "nfs-provisioner/snapshotEvery";
pub const BACKUP_EVERY: &str = "nfs-provisioner/backupEvery";
/// As the value of `RESTORE_FROM`, it asks for an empty volume.
pub const RESTORE_NOTHING: &str = "none";
pub const SNAPSHOT_FOLDER: &str = ".nfs-provisioner-snapshots";
pub const CUT_OVER_FOLDER: &str = ".nfs-provisioner-cut-overs";
pub const ARRIVAL_FOLDER: &str = ".nfs-provisioner-arrivals";
pub const FETCH_FOLDER: &str = ".nfs-provisioner-fetches";
pub const PIN_FOLDER: &str = ".nfs-provisioner-pins";
pub const QUOTA_FOLDER: &str = ".nfs-provisioner-quotas";
pub const ARCHIVED: &str = "archived-";

const MAX_TAG_BYTES: usize = 100;
/// Among 100,000 archives, the chance that any two have one ID is 1 in 50,000.
const ID_DIGITS: usize = 12;

/// Whether an annotation was meant to be `known`, give or take letter case, a slip or two, and a likely prefix.
pub fn resembles(key: &str, known: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("", key));
    let known = known.trim_start_matches(PREFIX);
    (prefix.is_empty() || prefix.contains("nfs") || prefix == "k8s-sigs.io")
        && strsim::levenshtein(&name.to_ascii_lowercase(), &known.to_ascii_lowercase()) <= 2
}

pub fn volume_name(claim_uid: &str) -> String {
    format!("pvc-{claim_uid}")
}

/// Whether Kubernetes made this PV name from a UID, so that it can stand in no other volume's directory name.
pub fn is_unique(pv: &str) -> bool {
    pv.len() == 40 && pv.strip_prefix("pvc-").is_some_and(|uid| uuid::Uuid::try_parse(uid).is_ok())
}

/// A PV's name as it stands in file names: whole, unless it is very long.
pub fn tag(pv: &str) -> String {
    if pv.len() <= MAX_TAG_BYTES {
        return pv.to_owned();
    }
    format!("{}-{}", cut(pv, MAX_TAG_BYTES - 17), digest(pv))
}

/// 16 hexadecimal digits that stand for a text.
pub fn digest(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// The ID by which commands know a directory. `pv` is empty for one that has no record.
pub fn id(pv: &str, directory: &ExportPath) -> String {
    cut(&digest(&format!("{pv}/{directory}")), ID_DIGITS).to_owned()
}

pub fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether a snapshot's tree could have this path: `<folder>/<namespace>/<claim>/<ID>`.
pub fn is_snapshot_tree(path: &ExportPath) -> bool {
    matches!(Vec::from_iter(path.names())[..], [SNAPSHOT_FOLDER, _, _, id] if is_id(id))
}

/// Where `restore --only` makes its copy. It is in the volume, since nothing can be renamed into one that has a limit.
pub fn partial_restore_path(volume: &ExportPath) -> ExportPath {
    volume.child(&format!("{RESERVED}-restore"))
}

/// The name under which `restore --only` puts what has the name of something that exists.
pub fn restored_name(name: &[u8], id: &str) -> Vec<u8> {
    let end = format!(".restored-{id}");
    let room = MAX_NAME_BYTES - end.len();
    let start = str::from_utf8(name).map_or(&name[..name.len().min(room)], |name| cut(name, room).as_bytes());
    [start, end.as_bytes()].concat()
}

/// Shortens only the start, since the end makes a name unique.
fn fitted(start: &str, end: &str) -> String {
    format!("{}{end}", cut(start, MAX_NAME_BYTES.saturating_sub(end.len())))
}

pub fn default_path(namespace: &str, claim: &str, pv: &str) -> ExportPath {
    // An administrator can write anything in a claimRef.
    let start = format!("{namespace}-{claim}").replace('/', "-");
    ExportPath::default().child(&fitted(&start, &format!("-{}", tag(pv))))
}

/// The names that a volume's archive may have, in the order in which they are tried.
pub fn archive_paths<'a>(path: &'a ExportPath, pv: &str) -> impl Iterator<Item = ExportPath> + use<'a> {
    let whole = format!("{ARCHIVED}{}", path.name());
    let tag = tag(pv);
    (1..100).map(move |attempt| {
        let number = if attempt == 1 { String::new() } else { format!("-{attempt}") };
        if path.name().contains(&tag) && whole.len() + number.len() <= MAX_NAME_BYTES {
            return path.sibling(&format!("{whole}{number}"));
        }
        let start = whole.strip_suffix(&format!("-{tag}")).unwrap_or(&whole);
        path.sibling(&fitted(start, &format!("-{tag}{number}")))
    })
}

/// The unique PV name in the name of an archive, ours or the incumbent's.
pub fn archived_volume(name: &str) -> Option<&str> {
    volume_in(name.strip_prefix(ARCHIVED)?)
}

/// The last unique PV name in a directory's name.
pub fn volume_in(name: &str) -> Option<&str> {
    name.rmatch_indices("pvc-").filter_map(|(start, _)| name.get(start..start + 40)).find(|pv| is_unique(pv))
}

pub fn erase_path(path: &ExportPath, pv: &str) -> ExportPath {
    path.sibling(&format!("{RESERVED}-erase-{}", tag(pv)))
}

pub fn is_for_erasing(name: &str) -> bool {
    name.strip_prefix(RESERVED).is_some_and(|rest| rest.starts_with("-erase-"))
}

pub fn copy_path(path: &ExportPath, pv: &str) -> ExportPath {
    path.sibling(&format!("{RESERVED}-copy-{}", tag(pv)))
}

/// Where a move keeps its copy of a directory until the cut-over, and its notes on that copy.
pub fn move_paths(path: &ExportPath) -> [ExportPath; 2] {
    let digest = digest(&path.to_string());
    ["", "-notes"].map(|ending| path.sibling(&format!("{RESERVED}-move-{digest}{ending}")))
}

pub fn is_of_move(name: &str) -> bool {
    name.strip_prefix(RESERVED).is_some_and(|rest| rest.starts_with("-move-"))
}

/// A PV name that no volume has.
pub fn fresh_volume_name() -> String {
    volume_name(&uuid::Uuid::new_v4().to_string())
}

pub fn fresh_id() -> String {
    id(&fresh_volume_name(), &ExportPath::default())
}

/// A PV name that no volume has, and that is the same each time for one `seed`.
pub fn derived_volume_name(seed: &str) -> String {
    volume_name(&uuid::Uuid::from_u128(u128::from_str_radix(&digest(seed), 16).unwrap_or_default()).to_string())
}

/// Whether `erase_path`, `copy_path` or `move_paths` could have given this name.
pub fn is_leftover(name: &str) -> bool {
    let kinds = ["-erase-", "-copy-", "-move-"];
    name.strip_prefix(RESERVED).is_some_and(|rest| kinds.iter().any(|kind| rest.starts_with(kind)))
}

/// The command that takes our finalizer off our PVs.
pub fn way_back(label: &str) -> String {
    format!(
        "kubectl get pv -l {PROVISIONER_LABEL}={label} -o name | xargs -r kubectl patch -p \
         '{{\"metadata\":{{\"$deleteFromPrimitiveList/finalizers\":[\"{FINALIZER}\"]}}}}'"
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{PV, path, seeded};

    #[test]
    fn an_archive_holds_the_pv_name_once() {
        let first = |place: &ExportPath| archive_paths(place, PV).next().unwrap().to_string();
        assert_eq!(first(&default_path("app", "data", PV)), format!("archived-app-data-{PV}"));
        assert_eq!(first(&path("app/data")), format!("app/archived-data-{PV}"));
        assert_eq!(archived_volume(&format!("archived-pvc-data-{PV}-2")), Some(PV));
        assert_eq!(archived_volume("archived-logs"), None);
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn names_fit_and_stay_unique(claim in "[a-zé]{1,253}", pv in "[0-9]{1,253}") {
            let place = default_path(&"n".repeat(63), &claim, &pv);
            let all: Vec<_> = archive_paths(&place, &pv).chain([place.clone(), erase_path(&place, &pv)]).collect();
            prop_assert!(all.iter().all(|name| name.as_str().len() <= MAX_NAME_BYTES && name.name().contains(&tag(&pv))));
            prop_assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), all.len());
        }
    }
}
