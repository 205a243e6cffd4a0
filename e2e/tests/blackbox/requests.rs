//! How much the controller asks of the API server and the export.

use std::time::Duration;

use crate::steps::*;

/// The requests so far that are not the Lease's.
fn work(proxy: &Proxy) -> Vec<Request> {
    proxy.requests().into_iter().filter(|request| request.resource() != "leases").collect()
}

#[test]
fn a_claim_costs_two_writes_and_at_most_one_read() {
    const CLAIMS: usize = 10;
    let env = with_class(json!({}));
    let proxy = Proxy::start(&env.cluster);
    let controller = env.controller().via(&proxy).start();
    controller.ready();
    let before = work(&proxy).len();
    let claims: Vec<_> = (0..CLAIMS).map(|number| env.claim(&format!("data-{number}"))).collect();
    for claim in &claims {
        env.record(&env.bound(claim), "live");
        env.event(&claim.uid, "ProvisioningSucceeded", &[]);
    }
    stays(A_WHILE, "2 writes and at most 1 read for each claim", || {
        let (writes, reads): (Vec<_>, Vec<_>) = work(&proxy).split_off(before).into_iter().partition(Request::is_write);
        writes.len() == 2 * CLAIMS && reads.iter().filter(|read| !read.is_watch()).count() <= CLAIMS
    });
}

#[test]
fn at_rest_only_the_lease_is_asked_for_and_nothing_is_written() {
    let env = with_class(json!({}));
    let proxy = Proxy::start(&env.cluster);
    let faults = FaultServer::start();
    let _controller = env.controller().via(&proxy).with_faults(&faults).start();
    let (archived, _) = env.archived(&env.claim("archived"));
    env.event(&archived.uid, "VolumeArchived", &[]);
    let live = env.volume("live");
    env.record(&live, "live");
    env.event(&live.claim.uid, "ProvisioningSucceeded", &[]);
    env.refused(&env.claim_with("block", json!({"spec": {"volumeMode": "Block"}})), &[]);

    // With the node plugin on, a cluster without the snapshot CRDs is asked now and then whether it has them.
    let is_work = |request: &&Request| env.driver.is_none() || !request.path.contains("snapshot.storage.k8s.io");
    let activity = || (work(&proxy).iter().filter(is_work).count(), faults.writes().len());
    let before = activity();
    let with_leases = proxy.requests().len();
    // Longer than the pause after which a waiting claim is looked at again.
    stays(Duration::from_secs(12), "no request and no write", || activity() == before);
    assert!(proxy.requests().len() > with_leases, "the Lease was not renewed");
}

#[test]
fn a_restart_beside_settled_volumes_writes_nothing() {
    let (env, controller) = serving(json!({}));
    env.archived(&env.claim("archived"));
    env.record(&env.volume("live"), "live");
    controller.terminate();

    let proxy = Proxy::start(&env.cluster);
    let faults = FaultServer::start();
    let _controller = env.controller().via(&proxy).with_faults(&faults).start();
    stays(A_WHILE, "no write", || !work(&proxy).iter().any(Request::is_write) && faults.writes().is_empty());
}
