//! `volumes`: what is on the export, and what deleting it would do.

use crate::steps::*;

fn list(bed: &Bed, arguments: &[&str]) -> Value {
    bed.controller().args(&["volumes", "-o", "json"]).run(arguments).json()
}

#[test]
fn volumes_says_what_deleting_each_would_do_and_what_else_is_there() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION, "onDelete": "delete"}));
    bed.export.write("team/used/file", "older than the claim");
    bed.export.write("team/stray\u{1b}[2J/file", "nobody's");
    let at = |name: &str, path: &str| bed.filled(&bed.claim_at(name, path));
    let live = [at("own", "team/own"), at("used", "team/used"), at("one", "shared"), at("two", "shared")];
    let left = at("left", "shared");
    bed.reclaim(&left);
    let retained = bed.filled(&bed.claim_with("retained", bed.other_class("retain", json!({"onDelete": "retain"}))));
    bed.reclaim(&retained);
    live.iter().for_each(|volume| drop(bed.record(volume, "live")));

    let listed = list(&bed, &[]);
    for (volume, fate) in live.iter().zip(["erased", "archived instead", "left in place", "left in place"]) {
        let row = row(&listed, "volume", &volume.name);
        let expected = json!({
            "state": "live", "namespace": bed.id, "claim": volume.claim.name,
            "path": bed.export.on_server(&volume.path), "requestedBytes": 1 << 20,
        });
        assert!(expected.as_object().unwrap().iter().all(|(field, value)| row[field] == *value), "{row:#}");
        assert!(text(&row["onDelete"]).starts_with(fate), "{row:#}");
    }
    assert_eq!(row(&listed, "state", "left")["volume"], *left.name);
    assert_eq!(row(&listed, "state", "retained")["volume"], *retained.name);
    assert_eq!(row(&listed, "state", "unexplained")["path"], bed.export.on_server("team/stray\u{1b}[2J"));

    let table = bed.controller().run(&["volumes"]).ok();
    assert_says(&table, &[&bed.export.on_server("team/own"), "retained", "unexplained"]);
    assert!(!table.contains('\u{1b}'), "{table:?}");
}

#[test]
fn volumes_measures_sorts_and_narrows_and_writes_nothing() {
    let (bed, _controller) = serving(json!({}));
    let other = bed.namespace("other");
    for (namespace, name, request, used) in
        [(&bed.id, "a", "900Mi", 2), (&bed.id, "b", "2Gi", 1), (&other, "c", "1Gi", 3)]
    {
        let volume = bed.bound(&bed.claim_in(namespace, name, requesting(request)));
        bed.export.write(&volume.file("big"), &"x".repeat(used << 20));
        bed.record(&volume, "live");
    }
    let claims =
        |arguments| list(&bed, arguments).as_array().unwrap().iter().map(|row| text(&row["claim"])).collect::<String>();
    assert_eq!(claims(&["--sort", "claim"]), "abc");
    assert_eq!(claims(&["--sort", "requested"]), "bca");
    assert_eq!(claims(&["--sort", "used", "--measure"]), "cab");
    assert_eq!(row(&list(&bed, &["-n", &other]), "state", "live")["usedBytes"], Value::Null);

    let faults = FaultServer::start();
    let measured = bed.controller().with_faults(&faults).run(&["volumes", "--measure", "-o", "json"]).json();
    assert_eq!(row(&measured, "claim", "c")["usedBytes"].as_u64().map(|bytes| bytes >> 20), Some(3));
    assert!(faults.writes().is_empty());
}
