//! The quota agent, and volumes whose size is no limit or is nearly reached.

use e2e::SimulatedQuotas;
use serde_json::json;

use crate::fixture::DoctorFixture;

#[test]
fn the_agent_and_each_volume_that_needs_attention_are_named() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let quotas = SimulatedQuotas::on(&env.export);
    let _controller = fixture.start();
    let doctor = || fixture.doctor(&env.controller().with_quotas(&quotas).as_administrator(), &[]);
    let [_, full, past] = ["empty", "full", "past"].map(|name| env.bound(&env.claim(name)));
    env.export.write(&full.file("file"), &"x".repeat(1_000_000));
    env.export.write(&past.file("file"), &"x".repeat(2_000_000));
    doctor().only(&[]);

    env.api.patch(&env.class_path(), &json!({"metadata": {"annotations": {"nfs-provisioner/enforceSize": "true"}}}));
    doctor().only(&["quota-agent"]).fault("quota-agent", &["no quota agent", "quota-agent --path"]);

    quotas.mount("ext4", true);
    quotas.map_to(65534);
    let agent = quotas.start_agent(env);
    env.event(&past.claim.uid, "SizeNotEnforced", &["it holds"]);
    e2e::until("two limits", || quotas.status()["granted"][1].is_string());
    let mut report = doctor();
    // The stand-in squashes only probes, so the files of a test that is not root seem to be another user's.
    report.findings.retain(|finding| finding["check"] != "other-owners");
    report.only(&["size-not-enforced", "volume-nearly-full"]);
    assert_eq!(
        report.fault("size-not-enforced", &["allows 1.0 MiB"])["object"],
        format!("PersistentVolumeClaim {}", fixture.key("past"))
    );
    assert_eq!(
        report.warning("volume-nearly-full", &[])["object"],
        format!("PersistentVolumeClaim {}", fixture.key("full"))
    );
    let text = env.controller().with_quotas(&quotas).as_administrator().run(&["doctor"]).stdout;
    assert!(text.contains("2 volumes have a size limit"), "{text}");

    quotas.map_to(0);
    let report = doctor();
    report.fault("root-not-limited", &["ext4", "export with root_squash"]);
    assert!(report.notes.contains("a size limit that root can pass"), "{report:?}");

    agent.kill();
    let mut status = quotas.status();
    status["writtenAt"] = json!("2020-01-02T03:04:05Z");
    env.export.write(".nfs-provisioner-quotas/status.json", &status.to_string());
    doctor().fault("quota-agent", &["has stopped", "2020-01-02T03:04:05Z", "still hold"]);
}
