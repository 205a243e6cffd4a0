//! What the controller costs: disk, memory and API requests.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use e2e::{Cluster, Controller, Proxy, Request, TestEnv, provisioner_program};

use crate::load::{Claims, Server, env_on, start};
use crate::report::{Runs, Target, alone};

/// Time for the work that follows a start or a claim.
pub const SETTLING: Duration = Duration::from_secs(3);
const REST: Duration = Duration::from_secs(12);
const COUNTED_CLAIMS: usize = 20;

/// A field of /proc/PID/status: `VmRSS` is the resident memory now, and `VmHWM` its peak.
pub fn mebibytes(controller: &Controller, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", controller.id())).expect("the controller runs");
    let line = status.lines().find(|line| line.starts_with(field)).expect("a field on memory");
    line.split_whitespace().find_map(|word| word.parse::<f64>().ok()).expect("a number of KiB") / 1024.0
}

/// Of the main thread, which does everything but filesystem calls.
pub fn processor_milliseconds(controller: &Controller) -> f64 {
    let times = fs::read_to_string(format!("/proc/{}/schedstat", controller.id())).expect("the controller runs");
    times.split(' ').find_map(|word| word.parse::<f64>().ok()).expect("a number of nanoseconds") / 1e6
}

/// A field of memory for each new controller, once it has served a claim, settled and been scraped.
pub fn after_cold_starts(env: &TestEnv, field: &str, runs: usize) -> Runs {
    let run = |_| {
        let controller = start(env.controller());
        Claims::new(env, Server::Controller, 1).bind();
        sleep(SETTLING);
        controller.http("/metrics");
        let memory = mebibytes(&controller, field);
        controller.terminate();
        memory
    };
    (0..runs).map(run).collect()
}

pub fn at_rest(runs: usize) {
    let size = fs::metadata(provisioner_program()).expect("the binary").len() as f64 / 1e6;
    alone("The binary, which is nearly all of the image", "MB", &Runs(vec![size]), Target::AtMost(20.0));

    let env = env_on(Cluster::start());
    alone("Memory at rest", "MiB", &after_cold_starts(&env, "VmRSS", runs), Target::AtMost(16.0));

    let proxy = Proxy::start(&env.cluster);
    let _controller = start(env.controller().via(&proxy));
    sleep(SETTLING);
    let working = requests_during(&proxy, || {
        Claims::new(&env, Server::Controller, COUNTED_CLAIMS).bind();
        sleep(SETTLING);
    });
    let writes = working.iter().filter(|request| request.is_write()).count();
    for (unit, count, most) in [("writes", writes, 2.0), ("reads", working.len() - writes, 1.0)] {
        let each = Runs(vec![count as f64 / COUNTED_CLAIMS as f64]);
        alone("API requests for each claim", unit, &each, Target::AtMost(most));
    }
    let resting = Runs(vec![requests_during(&proxy, || sleep(REST)).len() as f64]);
    alone(
        &format!("API requests in {REST:?} at rest, apart from the Lease's"),
        "requests",
        &resting,
        Target::AtMost(0.0),
    );
}

fn requests_during(proxy: &Proxy, work: impl FnOnce()) -> Vec<Request> {
    let before = proxy.requests().len();
    work();
    proxy.requests().into_iter().skip(before).filter(|request| request.resource() != "leases").collect()
}
