//! A rollback to the released binary, which knows nothing of limits.

use e2e::{SimulatedQuotas, TestEnv, released_program, until};
use serde_json::json;

use crate::data::{Outcome, filled, outcome};

#[test]
#[ignore = "needs scripts/build-released.sh"]
fn limits_outlast_a_rollback_and_catch_up_with_what_it_did() {
    let env = TestEnv::new();
    env.class(json!({"enforceSize": "true"}));
    let quotas = SimulatedQuotas::on(&env.export);
    let _agent = quotas.start_agent(&env);
    let today = env.controller().with_quotas(&quotas).start();
    let [resized, deleted] = ["resized", "deleted"].map(|name| filled(&env, &env.claim(name)));
    today.terminate();

    let released = env.controller().program(released_program()).start();
    let new = filled(&env, &env.claim("new"));
    env.api.patch(&resized.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": "5Mi"}}}}));
    until("the resize", || env.pv(&resized.name).unwrap()["spec"]["capacity"]["storage"] == "5Mi");
    env.reclaim(&deleted);
    assert_eq!(outcome(&env, &deleted, "deleted"), Outcome::Archived);
    assert_eq!([&resized, &new].map(|volume| quotas.limit(&volume.path)), [Some(1), None]);
    assert!(!released.log().contains("ignoring"));
    released.terminate();

    let _today = env.controller().with_quotas(&quotas).start();
    quotas.limit_becomes(&resized.path, Some(5));
    quotas.limit_becomes(&new.path, Some(1));
    until("the archive's wish to go", || env.export.names(".nfs-provisioner-quotas/wishes").len() == 2);
}
