//! What the controller costs: disk, memory and API requests.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e::{Cluster, Controller, Launch, Proxy, Request, provisioner_program};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::load::{Claims, Server, env_on, start};
use crate::report::{Runs, Target, alone};

/// A controller is idle when it takes under `IDLE_MILLISECONDS` of processor time in this stretch.
const IDLE_STRETCH: Duration = Duration::from_secs(1);
const IDLE_MILLISECONDS: f64 = 20.0;
const LONGEST_SETTLING: Duration = Duration::from_secs(300);
const REST: Duration = Duration::from_secs(12);
const COUNTED_CLAIMS: usize = 20;

/// A field of /proc/PID/status: `VmRSS` is the resident memory now, and `VmHWM` its peak.
pub fn mebibytes(controller: &Controller, field: &str) -> f64 {
    try_mebibytes(controller, field).expect("the controller runs")
}

/// Absent once the process has ended.
pub fn try_mebibytes(process: &Controller, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().find_map(|word| word.parse::<f64>().ok())? / 1024.0)
}

/// The processor time of all its threads since it started, including those that have ended.
pub fn processor_milliseconds(controller: &Controller) -> f64 {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(controller.id().cast_signed()));
    Duration::from(clock.and_then(ClockId::now).expect("the controller runs")).as_secs_f64() * 1000.0
}

/// Waits for the end of the work that follows a start or a claim.
pub fn await_idle(controller: &Controller) {
    let start = Instant::now();
    while start.elapsed() < LONGEST_SETTLING {
        let before = processor_milliseconds(controller);
        sleep(IDLE_STRETCH);
        if processor_milliseconds(controller) - before < IDLE_MILLISECONDS {
            return;
        }
    }
    eprintln!("(The controller is still busy after {LONGEST_SETTLING:?}, and the next row includes that work)");
}

/// A field of memory for each new controller, once it has served a claim, settled and been scraped.
pub fn after_cold_starts(launch: &Launch, field: &str, runs: usize) -> Runs {
    let run = |_| {
        let controller = start(launch.clone());
        Claims::new(launch.environment(), Server::Controller, 1).bind();
        await_idle(&controller);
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
    alone("Memory at rest", "MiB", &after_cold_starts(&env.controller(), "VmRSS", runs), Target::AtMost(16.0));

    let proxy = Proxy::start(&env.cluster);
    let controller = start(env.controller().via(&proxy));
    await_idle(&controller);
    let working = requests_during(&proxy, || {
        Claims::new(&env, Server::Controller, COUNTED_CLAIMS).bind();
        await_idle(&controller);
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
