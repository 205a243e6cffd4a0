//! Rule 16: one directory is one path, however it is spelled.

use crate::steps::*;

const PAIRS: [(&str, &str); 3] = [("Media", "media"), ("caf\u{e9}", "cafe\u{301}"), ("Team/db", "team/DB")];

fn erasing(env: TestEnv) -> (TestEnv, Controller) {
    env.class(json!({"pathPattern": BY_ANNOTATION, "onDelete": "delete"}));
    let controller = env.start();
    (env, controller)
}

fn claim_elsewhere(env: &TestEnv, namespace: &str, name: &str, path: &str) -> Claim {
    env.claim_in(namespace, name, annotations(json!({"dir": path})))
}

#[test]
fn on_a_server_that_ignores_case_two_spellings_are_one_directory() {
    if !has_fuse() {
        return;
    }
    let (env, _controller) = erasing(TestEnv::ignoring_case());
    let other = env.namespace("other");
    for (number, (one, another)) in PAIRS.into_iter().enumerate() {
        let first = env.filled(&env.claim_at(&format!("first-{number}"), one));
        let second = env.filled(&env.claim_at(&format!("second-{number}"), another));
        env.reclaim(&first);
        assert_eq!(env.export.read(&second.file(&second.name)), Some(second.name.clone()), "{one}");
        env.refused(&claim_elsewhere(&env, &other, &format!("stranger-{number}"), one), &["overlaps", "allowSharing"]);
    }
}

#[test]
fn on_such_a_server_a_static_pv_holds_and_a_clone_stays_out_of_its_source() {
    if !has_fuse() {
        return;
    }
    let (env, _controller) = erasing(TestEnv::ignoring_case());
    let volume = env.filled(&env.claim_at("data", "Data"));
    let inside = merged(clone_of("data"), &annotations(json!({"dir": "DATA/copy"})));
    env.refused(&env.claim_with("clone", inside), &["cannot be copied", "overlaps"]);
    env.pv_with(&env.id, "dATA", json!({}));
    assert_eq!(env.release(&volume), InPlace);
}

#[test]
fn on_other_servers_two_spellings_are_apart() {
    let (env, _controller) = erasing(TestEnv::new());
    let other = env.namespace("other");
    for (number, (one, another)) in PAIRS.into_iter().enumerate() {
        let first = env.filled(&env.claim_at(&format!("first-{number}"), one));
        let second = env.filled(&claim_elsewhere(&env, &other, &format!("second-{number}"), another));
        assert_eq!([env.release(&first), env.data_of(&second)], [Erased, InPlace], "{one}");
    }
    env.filled(&env.claim_at("source", "Source"));
    env.bound(&env.claim_with("clone", merged(clone_of("source"), &annotations(json!({"dir": "source"})))));
}
