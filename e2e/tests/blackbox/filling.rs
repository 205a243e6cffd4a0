//! A tenant fills the export.

use crate::steps::*;

#[test]
fn a_filling_export_is_scanned_at_once_and_the_warning_names_who_grew() {
    let env = TestEnv::new();
    let class = env.class(json!({}));
    let Some(launch) = after_mounting(&env, "mount -t tmpfs -o size=8m small .") else { return };
    let controller = launch.env("USAGE_INTERVAL", "6h").start();
    let [quiet, greedy] = ["quiet", "greedy"].map(|name| env.bound(&env.claim_with(name, requesting("1Gi"))));
    let on_export = |path: String| format!("/proc/{}/root{}", controller.id(), env.export.path(&path).display());
    until("a live record", || {
        std::fs::read_to_string(on_export(env.record_path(&greedy))).is_ok_and(|it| it.contains("live"))
    });
    std::fs::write(on_export(quiet.file("small")), "x").unwrap();
    std::fs::write(on_export(greedy.file("large")), vec![1; 9 << 20]).unwrap_err();

    let warning = env.event(text(&class["metadata"]["uid"]), "ExportFilling", &[&format!("{}/greedy grew by", env.id)]);
    assert!(!warning.contains("quiet"), "{warning}");
    env.event(&greedy.claim.uid, "ExportFilling", &["greedy"]);
    let table = env.controller().run(&["volumes", "--sort", "used"]).ok();
    let [headers, first] = [0, 1].map(|line| table.lines().nth(line).unwrap().split_whitespace());
    let first: std::collections::HashMap<_, _> = headers.zip(first).collect();
    assert!(first["CLAIM"] == "greedy" && first["USED"].ends_with("Mi") && first["MEASURED"].ends_with('s'), "{table}");
    assert_says(&table, &["is full"]);
    assert!(!env.reasons(&quiet.claim.uid).contains(&"ExportFilling".into()));
}
