//! The shapes of people's public values files and classes. Each is taken over, or refused with a fix that works.

use e2e::{Cluster, TestEnv, parse_yaml, run, text};

use crate::release::{Release, fixture};
use crate::rendered::{assert_has, file_with};
use crate::takeover::TAKEOVER;

#[test]
fn each_shape_is_taken_over_or_refused_with_a_fix_that_works() {
    // Several of them make a default class, which the whole cluster sees.
    let cluster = Cluster::start();
    for shape in parse_yaml(include_str!("fixtures/shapes.yaml"))[0].as_array().unwrap() {
        println!("{}", shape["shape"]);
        let env = TestEnv::on(cluster.clone(), &[]);
        let release = Release::new(&env);
        let values = file_with(&shape["values"].to_string());
        run(release.with_chart("install", &fixture("older-chart")).arg("-f").arg(values)).ok();
        let older = release.class();

        let mut takeover = format!("{TAKEOVER},image.tag=next");
        if let Some(name) = shape["values"]["nameOverride"].as_str() {
            takeover += &format!(",nameOverride={name}");
        }
        let outcome = release.upgrade(&takeover, &[]);
        let notes = match shape["refusal"].as_str() {
            None => outcome.ok(),
            Some(words) => {
                let mut refusal = outcome.refused();
                assert_has(&refusal, &[words]);
                if let Some(pattern) = shape["pattern"].as_str() {
                    release.paste(&refusal, "kubectl delete storageclass");
                    refusal = format!("  --set-string 'storageClass.pathPattern={pattern}'");
                }
                release.upgrade_as_told(&takeover, &refusal)
            }
        };
        assert_has(&notes, &[text(&shape["warning"])]);
        if shape["pattern"].is_null() {
            for field in ["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode", "mountOptions"] {
                assert_eq!(release.class()[field], older[field], "{field}");
            }
        }
    }
}
