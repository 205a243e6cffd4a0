//! Beside many volumes. One controller makes them all; to a second, of another name and export, they are others'.

use e2e::Cluster;

use crate::Options;
use crate::footprint::after_cold_starts;
use crate::load::{Claims, Server, bed_on, single_claims, start};
use crate::report::{Target, alone, beside};

/// The binder goes over every Pending claim again and again, so smaller waves fill a cluster sooner.
const WAVE: usize = 250;

pub fn measure(&Options { volumes, runs, .. }: &Options) {
    let ours = bed_on(Cluster::start());
    let [floor, neighbour] = [(); 2].map(|()| bed_on(ours.cluster.clone()));
    let controller = start(ours.controller());

    let few = volumes / 10;
    let [(ours_few, floor_few), (ours_many, floor_many)] = [few, volumes - few].map(|added| {
        for made in (0..added).step_by(WAVE) {
            Claims::new(&ours, Server::Controller, WAVE.min(added - made)).bind();
        }
        (single_claims(&ours, Server::Controller, runs), single_claims(&floor, Server::Floor, runs))
    });
    let (work, name) = (format!("One claim beside {volumes} volumes"), format!("beside {few}"));
    beside(&format!("{work} of our own"), "ms", &ours_many, (&name, &ours_few), Target::AtMostTimes(1.2));
    beside(&format!("{work}, for the floor"), "ms", &floor_many, (&name, &floor_few), Target::None);
    controller.terminate();

    for (bed, whose, most) in [(&neighbour, "others", 28.0), (&ours, "our own", 48.0)] {
        let work = format!("Peak memory from a cold start beside {volumes} volumes of {whose}");
        alone(&work, "MiB", &after_cold_starts(bed, "VmHWM", runs), Target::AtMost(most));
    }
}
