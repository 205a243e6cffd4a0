//! Many claims at once. Each measurement has a new control plane, and the floor and the controller take turns.

use e2e::{Cluster, Controller, PATIENCE, SlowExport, TestEnv, within};

use crate::Options;
use crate::footprint::{await_idle, mebibytes};
use crate::load::{Claims, Server, env_on, start};
use crate::profile::Profile;
use crate::report::{Runs, Target, alone, beside};

#[derive(Default)]
struct Figures {
    bind: Runs,
    delete: Runs,
    peak: Runs,
    binding: Profile,
    deleting: Profile,
}

/// The events of success follow a burst, and must not be timed with the deletions.
fn await_events(env: &TestEnv, controller: &Controller, count: usize) {
    let path = format!("/api/v1/namespaces/{}/events?fieldSelector=reason%3DProvisioningSucceeded", env.id);
    within(10 * PATIENCE, "an event for each claim", || {
        await_idle(controller);
        (env.api.list(&path).len() >= count).then_some(())
    });
}

impl Figures {
    fn add_run(&mut self, server: Server, count: usize, delay: Option<usize>) {
        let env = env_on(Cluster::start());
        let slow = delay.map(|delay| SlowExport::new(&env.export, delay));
        let launch = slow.as_ref().map_or_else(|| env.controller(), |slow| slow.controller(&env));
        let controller = (server == Server::Controller).then(|| start(launch));
        // The binder starts a little later than the rest of the controller manager.
        Claims::new(&env, server, 1).bind();

        let claims = Claims::new(&env, server, count);
        self.bind.0.push(self.binding.add_run(&env.api, count, || claims.bind()));
        self.peak.0.extend(controller.as_ref().map(|controller| mebibytes(controller, "VmHWM")));
        match slow {
            Some(slow) => slow.assert_delayed(count),
            None => {
                if let Some(controller) = &controller {
                    await_events(&env, controller, count);
                }
                self.delete.0.push(self.deleting.add_run(&env.api, count, || claims.delete()));
            }
        }
    }
}

fn measure(count: usize, runs: usize, delay: usize, deleting: Target, memory: Target) {
    let [mut floor, mut ours, mut slowed] = <[Figures; 3]>::default();
    for _ in 0..runs {
        floor.add_run(Server::Floor, count, None);
        ours.add_run(Server::Controller, count, None);
        slowed.add_run(Server::Controller, count, Some(delay));
    }
    let work = format!("{count} claims at once until Bound");
    beside(&work, "s", &ours.bind, ("floor", &floor.bind), Target::AtMostTimes(1.15));
    let work = format!("{work}, {delay} ms for each filesystem call");
    beside(&work, "s", &slowed.bind, ("floor", &floor.bind), Target::AtMostTimes(1.3));
    let work = format!("Deleting {count} claims until their PVs are gone");
    beside(&work, "s", &ours.delete, ("floor", &floor.delete), deleting);
    floor.binding.show("The floor's binding");
    ours.binding.show("Our binding");
    slowed.binding.show("Our binding, with the delay");
    floor.deleting.show("The floor's deleting");
    ours.deleting.show("Our deleting");
    alone(&format!("Peak memory while binding {count} claims"), "MiB", &ours.peak, memory);
}

pub fn small(options: &Options) {
    measure(options.claims, options.runs, options.delay, Target::None, Target::AtMost(20.0));
}

pub fn large(options: &Options) {
    measure(options.many_claims, options.large_runs, options.delay, Target::AtMostTimes(1.4), Target::None);
}
