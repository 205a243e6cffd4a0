//! The examples of `docs/how-to.md`, run as they are written.

use crate::steps::*;

/// An administrator who works in the environment's namespace.
struct Reader<'a>(&'a TestEnv);

impl Reader<'_> {
    /// Runs one shell block of a section, and gives its output.
    fn follow(&self, heading: &str, block: usize, placeholders: &[(&str, &str)]) -> String {
        let env = self.0;
        let home = scratch_dir("how-to");
        let page = std::fs::read_to_string(repository().join("docs/how-to.md")).unwrap();
        let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
        let example = section.split("```sh\n").nth(block + 1).and_then(|rest| rest.split("```").next()).unwrap();
        let names = [("cluster.local/nfs-provisioner", &*env.provisioner), ("nfs-client", &env.id)];
        let example = names.iter().chain(placeholders).fold(example.to_owned(), |text, (a, b)| text.replace(a, b));
        let preamble = r#"cd; program=("$@"); nfs-provisioner() { "${program[@]}" "$@"; }
            kubectl() { "$KUBECTL" --namespace "$POD_NAMESPACE" "$@"; }"#;
        let launch = env
            .controller()
            .as_administrator()
            .as_unsquashed_root()
            .env("HOME", home)
            .env("KUBECTL", kube_program("kubectl"));
        launch.under(&["bash", "-euo", "pipefail", "-c", &format!("{preamble}\n{example}"), "bash"]).run(&[]).ok()
    }

    fn volume(&self, name: &str) -> Volume {
        self.0.bound_by_name(&self.0.id, name)
    }
}

#[test]
fn every_example_does_what_the_page_says() {
    if !has_root() {
        return;
    }
    let (env, controller) = serving_as_owner_of_all(json!({}));
    let reader = Reader(&env);
    let follow = |heading| reader.follow(heading, 0, &[]);

    follow("Owner and mode");
    let db = reader.volume("db");
    assert_eq!((env.owner(&db.path), env.mode(&db.path)), ((999, 999), 0o700));
    env.export.write(&db.file("table"), "rows");

    follow("Resize");
    until("the new size", || env.api.get(&db.claim.api_path()).unwrap()["status"]["capacity"]["storage"] == "5Gi");
    reader.follow("Resize", 1, &[]);
    let quota = format!("/api/v1/namespaces/{}/resourcequotas/nfs", env.id);
    let used = format!("{}.storageclass.storage.k8s.io/requests.storage", env.id);
    until("the quota to count the claim", || env.api.get(&quota).unwrap()["status"]["used"][&used] == "5Gi");

    follow("Clone");
    let copy = reader.volume("db-copy");
    assert_eq!(env.export.read(&copy.file("table")).as_deref(), Some("rows"));

    follow("Undelete");
    let restored = reader.volume("db");
    assert_ne!(restored.name, db.name);
    assert_eq!(env.export.read(&restored.file("table")).as_deref(), Some("rows"));

    follow("List and expire archives");
    env.gone(&copy);
    assert_eq!(env.record(&copy, "archived")["retentionSeconds"], 30 * 24 * 3600);
    let archive = env.export.on_server(&format!("archived-{}", copy.path));
    assert_says(
        &reader.follow("List and expire archives", 1, &[]),
        &[&env.id_of(&format!("archived-{}", copy.path)), "db-copy"],
    );

    reader.follow("Open any archive", 0, &[("ARCHIVE", &archive), ("NAMESPACE", &env.id)]);
    assert_eq!(env.export.read(&reader.volume("old-data").file("table")).as_deref(), Some("rows"));

    follow("A group for each volume");
    let private = reader.volume("private");
    assert_eq!((env.owner(&private.path).1, env.mode(&private.path)), (40000, 0o2770));

    env.record(&private, "live");
    drop(controller);
    let rebuilt = in_second_cluster(&env, json!({}));
    let reader = Reader(&rebuilt);
    reader.follow("After the loss of a cluster", 0, &[]);
    assert_eq!([reader.volume("db").path, reader.volume("private").path], [restored.path, private.path]);
}

#[test]
fn an_undelete_renames_a_claim_and_makes_it_a_csi_directory_even_under_the_policy_delete() {
    if !has_root() {
        return;
    }
    let env = TestEnv::with_plugin();
    env.class_with(json!({"provisioner": env.provisioner, "parameters": {"onDelete": "delete"}}));
    let csi_class = format!("{}-csi", env.id);
    env.class_with(json!({"metadata": {"name": csi_class}}));
    let _controller = env.start();
    let reader = Reader(&env);
    let db = env.bound(&env.claim("db"));
    env.export.write(&db.file("table"), "rows");

    reader.follow("Rename a claim", 0, &[]);
    let renamed = reader.volume("orders");
    assert!(renamed.pv["spec"]["nfs"].is_object());
    assert_eq!(env.export.read(&renamed.file("table")).as_deref(), Some("rows"));

    let classes = [&env.id, &csi_class].map(|class| format!("storageClassName: {class}"));
    reader.follow("Rename a claim", 0, &[("pvc db", "pvc orders"), (&classes[0], &classes[1])]);
    let turned = reader.volume("orders");
    assert_eq!(turned.pv["spec"]["csi"]["driver"], env.class_provisioner());
    assert_eq!(env.export.read(&turned.file("table")).as_deref(), Some("rows"));
    assert_eq!(env.export.names(""), [&*turned.path]);
}
