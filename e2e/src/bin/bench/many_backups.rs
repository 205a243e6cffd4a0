//! Lists, claims and memory beside a repository with many backups.

use std::fs;

use aes::{
    Aes128, Aes256,
    cipher::{BlockEncrypt, KeyInit, KeyIvInit, StreamCipher},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use e2e::{Cluster, Repository, TestEnv, merged, text};
use poly1305::Poly1305;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::{
    Options,
    footprint::{await_idle, mebibytes},
    load::{Claims, Server, env_on, seconds, start},
    report::{Runs, Target, alone, beside},
};

const BACKUPS_OF_A_CLAIM: usize = 17;

/// Stores a restic snapshot as restic's design document says, since restic itself would take an hour. Returns its ID.
fn store(repository: &Repository, key: &Value, snapshot: &Value) -> String {
    let [encrypt, k, r] = ["/encrypt", "/mac/k", "/mac/r"]
        .map(|part| BASE64_STANDARD.decode(key.pointer(part).map_or("", text)).expect("base64"));
    let (nonce, mut content) = (fastrand::u128(..).to_ne_bytes(), snapshot.to_string().into_bytes());
    ctr::Ctr128BE::<Aes256>::new(encrypt[..].into(), &nonce.into()).apply_keystream(&mut content);
    let mut s = nonce.into();
    Aes128::new(k[..].into()).encrypt_block(&mut s);
    let mac = Poly1305::new([&r[..], &s[..]].concat()[..].into()).compute_unpadded(&content);
    let file = [&nonce[..], &content, &mac[..]].concat();
    let id: String = digest(&SHA256, &file).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    fs::write(repository.dir.join("snapshots").join(&id), file).expect("a file in the repository");
    id
}

/// Copies the repository's one backup, under other IDs and claim names.
fn multiply(repository: &Repository, count: usize) {
    let key = repository.restic(&["cat", "masterkey"]).json();
    let [files, description] = &repository.snapshots()[..] else { panic!("one backup") };
    let (name, encoded) = text(&description["tags"][1]).split_once('=').expect("a description");
    let model: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).expect("base64")).expect("JSON");
    for number in 1..count {
        let (id, claim) = (format!("{number:012x}"), format!("data-{}", number / BACKUPS_OF_A_CLAIM));
        let data = store(
            repository,
            &key,
            &merged(files.clone(), &json!({"tags": ["nfs-provisioner", format!("claim={claim}"), format!("id={id}")]})),
        );
        let own = json!({"backup": {"data": data, "snapshot": {"id": id, "claim": claim, "number": number}}});
        let tag = format!("{name}={}", BASE64_URL_SAFE_NO_PAD.encode(merged(model.clone(), &own).to_string()));
        store(repository, &key, &merged(description.clone(), &json!({"tags": [format!("describes={id}"), tag]})));
    }
}

pub fn measure(&Options { backups, claims, runs, .. }: &Options) {
    let repository = Repository::with_real_key();
    let list = |env: &TestEnv| env.controller().run(&["backups", "-o", "json"]).json().as_array().map_or(0, Vec::len);
    let [mut lists, mut singles, mut bursts, mut floors, mut growths] = <[Runs; 5]>::default();
    let mut with_one = None;
    for _ in 0..runs {
        let floor = env_on(Cluster::start());
        Claims::new(&floor, Server::Floor, 1).bind();
        floors.0.push(Claims::new(&floor, Server::Floor, claims).bind());
        drop(floor);

        let env = TestEnv::on(Cluster::start(), &[]);
        env.class(json!({"autoRestore": "true"}));
        let launch = env.controller().backing_up(&repository);
        let worker = repository.worker(launch.clone());
        let with_one = *with_one.get_or_insert_with(|| {
            let controller = start(launch.clone());
            let labels = json!({"metadata": {"labels": {"app.kubernetes.io/name": "app", "app.kubernetes.io/instance": "release"}}});
            env.export.write(&env.bound(&env.claim_with("data", labels)).file("file"), "data");
            launch.run(&["backups", "create", "data", "--yes"]).ok();
            list(&env);
            let memory = mebibytes(&controller, "VmHWM");
            controller.terminate();
            multiply(&repository, backups);
            memory
        });
        let controller = start(launch);
        e2e::until("the repository to be read", || controller.metric("backups", &[]) == Some(backups as f64));
        Claims::new(&env, Server::Controller, 1).bind();
        lists.0.push(seconds(|| assert_eq!(list(&env), backups)));
        e2e::until("the repository to be read again", || worker.children().is_empty());
        await_idle(&controller);
        growths.0.push(mebibytes(&controller, "VmHWM") - with_one);
        singles.0.push(Claims::new(&env, Server::Controller, 1).bind());
        bursts.0.push(Claims::new(&env, Server::Controller, claims).bind());
    }
    alone(&format!("`backups`, with {backups} backups"), "s", &lists, Target::AtMost(2.0));
    alone("An `autoRestore` claim that has none of them", "s", &singles, Target::AtMost(2.0));
    beside(&format!("{claims} such claims at once"), "s", &bursts, ("floor", &floors), Target::AtMostTimes(1.2));
    alone("The controller's peak memory with them, above that with one", "MiB", &growths, Target::AtMost(16.0));
}
