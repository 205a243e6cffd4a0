//! Rule 18: how a leader whose export fails hands the Lease to a replica whose export works.
//!
//! The leader says in an annotation of the Lease that it wants a successor. A standby that is ready answers in a
//! second one, and only then does the leader step down. So replicas that are all failing never trade places, and
//! one of them stays to tell the claims why they wait.

use std::collections::BTreeMap;

/// Its value is the leader that asks, so that it means nothing once another holds the Lease.
const SUCCESSOR_WANTED: &str = "nfs-provisioner/successor-wanted-by";
const SUCCESSOR: &str = "nfs-provisioner/successor";

type Annotations = BTreeMap<String, String>;

fn is_wanted(annotations: &Annotations, leader: &str) -> bool {
    annotations.get(SUCCESSOR_WANTED).is_some_and(|asker| asker == leader)
}

pub fn awaits_offer(annotations: &Annotations, leader: &str) -> bool {
    is_wanted(annotations, leader) && !annotations.contains_key(SUCCESSOR)
}

pub fn has_successor(annotations: &Annotations, leader: &str) -> bool {
    is_wanted(annotations, leader) && annotations.contains_key(SUCCESSOR)
}

pub fn ask(annotations: &mut Annotations, leader: &str) {
    annotations.insert(SUCCESSOR_WANTED.into(), leader.into());
}

pub fn offer(annotations: &mut Annotations, standby: &str) {
    annotations.insert(SUCCESSOR.into(), standby.into());
}

pub fn clear(annotations: &mut Annotations) {
    annotations.remove(SUCCESSOR_WANTED);
    annotations.remove(SUCCESSOR);
}
