//! The chart accepts a setting exactly when the binary does, apart from the range of a time. Each table is given to both.

use e2e::{TestEnv, eventually, merged, text};
use serde_json::{Value, json};

use crate::rendered::{template, values_with};

/// Inputs of one kind: the names that take them, those to accept, and those to refuse.
struct Kind<Name: 'static> {
    names: &'static [Name],
    accepted: &'static [&'static str],
    refused: &'static [&'static str],
}

impl<Name: Copy> Kind<Name> {
    /// The first name gets every input. The others share its reader, and get one input of each sort.
    fn rows(&self) -> Vec<(Name, &'static str, bool)> {
        let mut rows = Vec::new();
        for (index, &name) in self.names.iter().enumerate() {
            let count = if index == 0 { usize::MAX } else { 1 };
            rows.extend(self.accepted.iter().take(count).map(|&input| (name, input, true)));
            rows.extend(self.refused.iter().take(count).map(|&input| (name, input, false)));
        }
        rows
    }
}

/// Times of the right form, which only the binary refuses.
const OUT_OF_RANGE: &[&str] = &["0.5s", "999ms", "366d", "53w", "0.0001h"];
const BOOLEANS: &[&str] = &[" Yes", "true", "F", "on", "0", "'false'"];
const NOT_BOOLEANS: &[&str] = &["flase", "y", "2"];
const MODES: &[&str] = &["0o770", "0770", "770", "0", "2770", "007777", "'750'", "0O755"];
const NOT_MODES: &[&str] = &["0778", "17777", "rwxr-x---", "0x1ff", "-1", "+770", "0o"];
const IDS: &[&str] = &["0", "4294967294", " 1000 ", "007", "+5"];
const NOT_IDS: &[&str] = &["-1", "4294967295", "99999999999999999999", "postgres", "1.5", "1000:1000"];

/// Each name is a parameter, and a key of the value `storageClass`.
const PARAMETERS: &[Kind<&str>] = &[
    Kind {
        names: &["archiveOnDelete", "allowSharing", "allowClaimPermissions", "autoRestore", "measureUsage"],
        accepted: BOOLEANS,
        refused: NOT_BOOLEANS,
    },
    Kind { names: &["mountPermissions"], accepted: MODES, refused: NOT_MODES },
    Kind { names: &["uid", "gid"], accepted: IDS, refused: NOT_IDS },
    Kind { names: &["gidMin", "gidMax"], accepted: &[""], refused: &["2000"] },
    Kind {
        names: &["onDelete"],
        accepted: &["archive", "Retain", " DELETE", "true", "False", "yes", "0"],
        refused: &["retian", "remove", "archived"],
    },
    Kind {
        names: &["archiveRetention"],
        accepted: &["30d", "Forever", "1w 2d", "1.5 days", "2wks", "1s", "900w"],
        refused: &["0d", "0", "30", "6m", "1d 5min", "1y", "0.5s", "-1d", ".5d", "1.2.3d", "never", "3sols"],
    },
    Kind {
        names: &["snapshotEvery"],
        accepted: &[
            "1d",
            "Daily",
            "never",
            "0",
            "30min",
            "1 week",
            "6h 30s",
            "0 2 * * *",
            "*/15 8-18 * * Mon-Fri",
            "@daily",
        ],
        refused: &["7", "1m", "0min", "1h 5min", "monthly", "0 2 * *", "0 0 2 * * *", "forever"],
    },
    Kind {
        names: &["snapshotsKept"],
        accepted: &["1", " 14 ", "1000", "hourly=24,daily=7", "Daily=7 weekly: 4"],
        refused: &["0", "1001", "-1", "all", "dayly=7", "daily"],
    },
    Kind { names: &["timeZone"], accepted: &["Europe/Berlin", " utc"], refused: &[] },
    Kind {
        names: &["pathPattern"],
        accepted: &[
            "shared",
            "/${.PVC.namespace}/${.PVC.name}-${.PV.name}",
            "${ .pvc.Name }",
            "${pvc.metadata.namespace}/${pvc.metadata.name}/${pv.metadata.name}",
            "${.PVC.labels.app}/${.PVC.annotations.nfs.io/storage-path}",
            "${.PVC.name}-${.PVC.uid}",
            "${.PVC.name}${.PVC.ID}${.PVC.uuid}${.PVC.metadata.name}${.PVC.spec.volumeName}${.PVC.status.phase}",
            "${.PVC.name}${.PVC.storageClass}${.PVC.storageClassName}${.PVC.volumeName}${.PVC.pvName}",
            "${.PVC.name}-${.PVC.creationTimestamp}",
            "${.PVC.name}/${.PVC.volume}",
        ],
        refused: &[
            "${.PVC.nmae}",
            "${.PVC.uids}",
            "${.PV.uid}",
            "${.PVC.labels.}",
            "${.PVC.annotations}",
            "${namespace}",
            "${}",
            "${.PVC.name",
            "{.PVC.name}",
            "$(.PVC.name)",
            "<namespace>",
            "a/.PVC.name",
        ],
    },
];

/// Each name is a value of the chart, and the variable that it sets.
const VARIABLES: &[Kind<(&str, &str)>] = &[
    Kind {
        names: &[("leaderElection.leaseDuration", "LEASE_DURATION")],
        accepted: &["1s", "20 S", "1m30s", "1500ms", "365d"],
        refused: &["0", "0s", "15", "999ms", "366d", "1y", "-5s"],
    },
    Kind {
        names: &[("usageInterval", "USAGE_INTERVAL")],
        accepted: &["0", "0s", "6h", "1.5h", "500ms", "1month"],
        refused: &["6", "daily", "53w", "0.0001h", "h", "6 parsecs"],
    },
    Kind {
        names: &[
            ("leaderElection.enabled", "ENABLE_LEADER_ELECTION"),
            ("localExport", "LOCAL_EXPORT"),
            ("actAsOwner", "ACT_AS_OWNER"),
        ],
        accepted: BOOLEANS,
        refused: NOT_BOOLEANS,
    },
    Kind { names: &[("nfs.defaultMode", "NFS_DEFAULT_MODE")], accepted: MODES, refused: NOT_MODES },
    Kind {
        names: &[("nfs.defaultUid", "NFS_DEFAULT_UID"), ("nfs.defaultGid", "NFS_DEFAULT_GID")],
        accepted: IDS,
        refused: NOT_IDS,
    },
    Kind {
        names: &[("provisionerAliases", "PROVISIONER_ALIASES"), ("storageClass.provisionerName", "PROVISIONER_NAME")],
        accepted: &["Example.com/NFS_1", "nfs, fuseim.pri/ifs"],
        refused: &["two words", "a/b/c", "/nfs", "nfs-"],
    },
    Kind {
        names: &[("nfs.serverAliases", "NFS_SERVER_ALIASES")],
        accepted: &["LocalHost.", "127.0.0.1, ::1", "[::1]"],
        refused: &["localhost:/srv", "localhost:2049", "-localhost"],
    },
    Kind {
        names: &[("formerClusters", "FORMER_CLUSTERS")],
        accepted: &["00000000-0000-4000-8000-00000000000A", "0000000000004000800000000000000a"],
        refused: &["production", "00000000-0000-4000-8000-00000000000a00000000-0000-4000-8000-00000000000b"],
    },
    Kind { names: &[("httpAddress", "HTTP_ADDR")], accepted: &[], refused: &["127.0.0.1:99999", "127.0.0.1"] },
    Kind { names: &[("log.format", "LOG_FORMAT")], accepted: &["JSON", "'text'"], refused: &["xml"] },
    Kind { names: &[("log.level", "LOG_LEVEL")], accepted: &["Debug "], refused: &["loud"] },
];

/// The parameters of a class, the one that a refusal must name, and whether they are accepted.
fn classes() -> Vec<(Value, &'static str, bool)> {
    let ranges = [
        (json!({}), true),
        (json!({"gidMax": "2000"}), true),
        (json!({"uid": "5"}), true),
        (json!({"mountPermissions": "02770"}), true),
        (json!({"gidMax": "1999"}), false),
        (json!({"gidMin": "0"}), false),
        (json!({"gid": "0"}), false),
        (json!({"mountPermissions": "0770"}), false),
        (json!({"mountPermissions": "0"}), false),
    ];
    let range = json!({"gidMin": "2000", "gidMax": "10000"});
    let ranges = ranges.map(|(change, accepted)| (merged(range.clone(), &change), "gidMin", accepted));
    let single = PARAMETERS.iter().flat_map(Kind::rows);
    single.map(|(name, input, accepted)| (json!({name: input}), name, accepted)).chain(ranges).collect()
}

/// How the chart's answer differs from the expected one, if it does.
fn charts_mistake(values: &Value, key: &str, accepted: bool) -> Option<String> {
    let accepted = accepted || OUT_OF_RANGE.iter().any(|time| values.to_string().contains(&format!("\"{time}\"")));
    let outcome = template(&values.to_string(), &[]);
    let is_plain = outcome.stderr.contains("execution error at") && outcome.stderr.contains(key);
    (if accepted { !outcome.success } else { !is_plain }).then(|| format!("{values}: {}", outcome.stderr))
}

#[test]
fn the_chart_reads_class_parameters() {
    let mistakes = classes().into_iter().filter_map(|(parameters, name, accepted)| {
        charts_mistake(&json!({"storageClass": parameters}), &format!("storageClass.{name}"), accepted)
    });
    assert_eq!(mistakes.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_chart_reads_variables() {
    let mistakes = VARIABLES
        .iter()
        .flat_map(Kind::rows)
        .filter_map(|((key, _), input, accepted)| charts_mistake(&values_with(key, json!(input)), key, accepted));
    assert_eq!(mistakes.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_chart_reads_bare_numbers_as_their_text() {
    for (values, key, accepted) in [
        (json!({"storageClass": {"archiveRetention": 30}}), "storageClass.archiveRetention", false),
        (json!({"storageClass": {"archiveRetention": 0}}), "storageClass.archiveRetention", false),
        (json!({"storageClass": {"mountPermissions": 0}}), "", true),
        (json!({"storageClass": {"gidMin": 0, "gidMax": 9}}), "storageClass.gidMin", false),
        (json!({"extraStorageClasses": [{"name": "a", "gidMin": 5}]}), "extraStorageClasses[0].gidMin", false),
        (json!({"storageClass": {"gidMin": 5, "annotations": {"nfs-provisioner/gidMax": 9}}}), "", true),
        (json!({"leaderElection": {"leaseDuration": 0}}), "leaderElection.leaseDuration", false),
        (json!({"usageInterval": 6}), "usageInterval", false),
    ] {
        assert_eq!(charts_mistake(&values, key, accepted), None);
    }
}

#[test]
fn the_binary_reads_class_parameters() {
    let env = TestEnv::new();
    let _controller = env.start();
    // An unknown parameter gets a warning whatever the others are, which shows that the class has been read.
    let create = |name: String, parameters: Value| {
        let class = json!({"metadata": {"name": name}, "parameters": merged(parameters, &json!({"marker": "x"}))});
        let uid = text(&env.class_with(class)["metadata"]["uid"]).to_owned();
        env.event(&uid, "ClassWarning", &["marker"]);
        uid
    };
    let rows = classes();
    let uids: Vec<_> =
        (0..).zip(&rows).map(|(index, row)| create(format!("{}-{index}", env.id), row.0.clone())).collect();
    create(format!("{}-last", env.id), json!({}));

    let is_refused = |uid| env.events(uid).iter().any(|event| text(&event["note"]).contains("will stay Pending"));
    let mistakes = rows.iter().zip(&uids).filter(|((_, _, accepted), uid)| is_refused(uid) == *accepted);
    assert_eq!(mistakes.map(|((parameters, ..), _)| parameters.to_string()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_binary_reads_variables() {
    let env = TestEnv::new();
    for ((_, variable), input, accepted) in VARIABLES.iter().flat_map(Kind::rows) {
        let controller = env.controller().env(variable, input).spawn();
        let started = eventually("the controller to start or end", || match controller.status() {
            Some(_) => Some(false),
            None => controller.log().contains("serving HTTP").then_some(true),
        });
        let log = controller.log();
        assert_eq!(started, accepted, "{variable}={input:?}: {log}");
        assert!(started || (log.contains(variable) && log.lines().count() == 1), "{log}");
    }
}
