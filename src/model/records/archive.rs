//! Which claims may need an archive.

use super::record::Record;
use crate::model::{
    kubernetes::objects::Claim,
    paths::names::{self, PREFIX, RESTORE_FROM},
    settings::values::clean,
};

/// Whether an annotation asks for a restore, or was meant to.
pub fn means_restore(key: &str) -> bool {
    names::resembles(key, RESTORE_FROM) || key.to_ascii_lowercase().starts_with(&format!("{PREFIX}restor"))
}

/// Whether a claim that has no volume yet may be about to restore this archive.
pub fn is_wanted_by(archive: &Record, claim: &Claim) -> bool {
    let annotations = claim.request.iter().flat_map(|request| &request.annotations);
    let mut asked = annotations.filter(|(key, _)| means_restore(key)).map(|(_, name)| clean(name).to_ascii_lowercase());
    claim.is_waiting()
        && archive.namespace() == Some(&claim.id.namespace)
        && (archive.is_named(&claim.id.name) || asked.any(|name| archive.is_named(&name)))
}

/// Rule 17: whether a claim of which one of the other two functions holds needs the archive. `has_directory` is known
/// of a claim whose PV is on one of our exports.
pub fn is_needed_by(archive: &Record, claim: &Claim, has_directory: Option<bool>) -> bool {
    has_directory.map_or(claim.is_waiting() || claim.lost || claim.volume.as_deref() == Some(&archive.pv), |has| !has)
}

/// Rule 17: whether the archive may be this claim's only data, should the claim turn out to have no directory.
pub fn may_belong_to(archive: &Record, claim: &Claim) -> bool {
    let mut names =
        [Some(&*claim.id.name), claim.restore_from.as_deref(), claim.volume.as_deref()].into_iter().flatten();
    claim.volume.is_some()
        && !claim.terminating
        && archive.namespace() == Some(&claim.id.namespace)
        && names.any(|name| archive.is_named(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{PV, archive, claim_ref, request},
        kubernetes::objects::ClaimRef,
    };

    #[test]
    fn an_archive_matters_to_the_claims_of_its_namespace_that_name_it() {
        let pending = |namespace: &str, name: &str| Claim {
            id: ClaimRef { namespace: namespace.into(), name: name.into(), ..claim_ref() },
            ..Claim::default()
        };
        let bound = |namespace, name| Claim { volume: Some("other".into()), ..pending(namespace, name) };
        let asking = Some(Box::new(request(&[("nfs-provisioner/restoreFrom", " Data")])));
        let cases = [
            // claim, wanted, may belong
            (pending("app", "data"), true, false),
            (Claim { request: asking, ..pending("app", "new") }, true, false),
            (pending("other", "data"), false, false),
            (bound("app", "data"), false, true),
            (Claim { restore_from: Some("data".into()), ..bound("app", "new") }, false, true),
            (Claim { volume: Some(PV.into()), ..bound("app", "new") }, false, true),
            (bound("app", "new"), false, false),
            (bound("other", "data"), false, false),
            (Claim { terminating: true, ..bound("app", "data") }, false, false),
        ];
        for (claim, wanted, belongs) in cases {
            assert_eq!(
                (is_wanted_by(&archive("a"), &claim), may_belong_to(&archive("a"), &claim)),
                (wanted, belongs),
                "{claim:?}"
            );
        }
    }
}
