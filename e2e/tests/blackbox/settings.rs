//! Settings as people type them work like clean ones, and wrong ones are named.

use std::net::TcpListener;
use std::process::Command;

use crate::steps::*;

fn bare(arguments: &[&str]) -> Outcome {
    run(Command::new(provisioner_program()).args(arguments).env_clear())
}

#[test]
fn help_names_every_variable_flag_and_command() {
    let help = bare(&["--help"]).ok();
    let variables = "PROVISIONER_NAME PROVISIONER_ALIASES NFS_SERVER NFS_PATH MOUNT_PATH NFS_SERVER_ALIASES \
        FORMER_CLUSTERS LOCAL_EXPORT ENABLE_LEADER_ELECTION LEASE_DURATION POD_NAMESPACE POD_NAME NFS_DEFAULT_MODE \
        NFS_DEFAULT_UID NFS_DEFAULT_GID HTTP_ADDR USAGE_INTERVAL KUBECONFIG LOG_FORMAT LOG_LEVEL";
    for variable in variables.split(' ') {
        assert_says(&help, &[variable, &format!("--{}", variable.to_lowercase().replace('_', "-"))]);
    }
    assert_says(&help, &["doctor", "preflight", "volumes", "archives", "recover", "completions"]);
}

#[test]
fn the_version_is_the_charts() {
    let chart = parse_yaml(&std::fs::read_to_string(chart_dir().join("Chart.yaml")).unwrap());
    assert_eq!(bare(&["--version"]).ok(), format!("nfs-provisioner {}\n", text(&chart[0]["appVersion"])));
}

#[test]
fn completions_complete_a_command_in_bash_and_exist_for_other_shells() {
    let completing = r#"COMP_WORDS=(nfs-provisioner arch) COMP_CWORD=1
        $(complete -p nfs-provisioner | sed 's/.*-F \([^ ]*\).*/\1/') nfs-provisioner arch nfs-provisioner
        echo "${COMPREPLY[@]}""#;
    let script = format!("{}\n{completing}", bare(&["completions", "bash"]).ok());
    assert_eq!(run_with_input(&mut Command::new("bash"), &script).ok(), "archives\n");
    for shell in ["zsh", "fish"] {
        assert_says(&bare(&["completions", shell]).ok(), &["recover", "include-retained"]);
    }
    assert_says(&bare(&["completions", "tcsh"]).refused(), &["tcsh", "bash"]);
}

#[test]
fn a_wrong_or_missing_variable_gives_one_line_that_names_it() {
    let env = TestEnv::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        ("PROVISIONER_NAME", ""),
        ("PROVISIONER_NAME", "two words"),
        ("PROVISIONER_ALIASES", "fine,not fine"),
        ("NFS_SERVER", " "),
        ("NFS_SERVER", "127.0.0.1:/srv/nfs"),
        ("NFS_SERVER", "127.0.0.1:2049"),
        ("NFS_SERVER", "nfs://127.0.0.1"),
        ("NFS_SERVER", "127.0.0.1\nlocalhost"),
        ("NFS_PATH", ""),
        ("NFS_PATH", "srv/nfs"),
        ("NFS_PATH", "127.0.0.1:/srv/nfs"),
        ("NFS_PATH", "/srv/../nfs"),
        ("NFS_SERVER_ALIASES", "localhost:/srv"),
        ("FORMER_CLUSTERS", "production"),
        ("LOCAL_EXPORT", "maybe"),
        ("ENABLE_LEADER_ELECTION", "flase"),
        ("LEASE_DURATION", "15"),
        ("LEASE_DURATION", "0s"),
        ("POD_NAMESPACE", "a/b"),
        ("NFS_DEFAULT_MODE", "0778"),
        ("NFS_DEFAULT_UID", "-1"),
        ("NFS_DEFAULT_GID", "4294967295"),
        ("HTTP_ADDR", "127.0.0.1:99999"),
        ("HTTP_ADDR", &taken.local_addr().unwrap().to_string()),
        ("USAGE_INTERVAL", "often"),
        ("LOG_FORMAT", "xml"),
        ("LOG_LEVEL", "loud"),
        ("KUBECONFIG", "/no/such/file"),
    ];
    let unclear: Vec<_> = (cases.iter())
        .map(|(name, value)| (name, value, env.controller().env(name, value).run(&[]).refused()))
        .filter(|(name, _, error)| !error.contains(*name) || error.lines().count() != 1)
        .collect();
    assert!(unclear.is_empty(), "{unclear:#?}");
}

#[test]
fn a_wrong_value_ends_with_status_1_and_a_wrong_flag_with_2() {
    let status =
        |arguments: &[&str]| Command::new(provisioner_program()).args(arguments).env_clear().output().unwrap().status;
    assert_eq!(status(&["--lease-duration", "15"]).code(), Some(1));
    assert_eq!(status(&["archives", "--namespace", "a/b"]).code(), Some(1));
    assert_eq!(status(&["--no-such-flag"]).code(), Some(2));
}

#[test]
fn a_blank_value_is_the_default_and_a_command_ignores_the_controllers_variables() {
    let env = with_class(json!({}));
    env.controller().env("LOG_LEVEL", "loud").run(&["archives", "--namespace", ""]).ok();
    let blank = ["ENABLE_LEADER_ELECTION", "LEASE_DURATION", "NFS_DEFAULT_MODE", "LOG_FORMAT", "LOG_LEVEL"];
    let _controller = blank.iter().fold(env.controller(), |launch, name| launch.env(name, "''")).start();
    assert_eq!(env.mode(&env.volume("data").path), 0o777);
    assert_eq!(env.api.get(&env.lease_path()).unwrap()["spec"]["leaseDurationSeconds"], 15);
}

#[test]
fn variables_as_people_type_them_work_like_clean_ones() {
    let env = with_class(json!({}));
    let typed = [
        ("PROVISIONER_NAME", format!("\"{}\"\r\n", env.provisioner)),
        ("NFS_SERVER", " 127.0.0.1\r".into()),
        ("NFS_PATH", format!("'{}//' ", env.export.server_path)),
        ("MOUNT_PATH", format!("{}/\r", env.export.dir.display())),
        ("POD_NAMESPACE", format!("{}\n", env.id)),
        ("LOCAL_EXPORT", " TRUE".into()),
        ("ENABLE_LEADER_ELECTION", "Yes".into()),
        ("LEASE_DURATION", "20 S".into()),
        ("NFS_DEFAULT_MODE", "'750'".into()),
        ("NFS_DEFAULT_UID", String::new()),
        ("FORMER_CLUSTERS", " ".into()),
        ("HTTP_ADDR", " 127.0.0.1:0\r".into()),
        ("LOG_LEVEL", "Info ".into()),
    ];
    let _controller = typed.iter().fold(env.controller(), |launch, (name, value)| launch.env(name, value)).start();
    let volume = env.bound(&env.claim("data"));
    let path = env.export.on_server(&volume.claim.default_directory());
    assert_eq!(source_of(&volume.pv), json!({"server": "127.0.0.1", "path": path}));
    assert_eq!(env.mode(&volume.path), 0o750);
    assert_eq!(env.api.get(&env.lease_path()).unwrap()["spec"]["leaseDurationSeconds"], 20);
}

#[test]
fn a_flag_wins_over_its_variable_and_ipv6_gets_brackets() {
    let env = with_class(json!({}));
    let _controller = env.controller().args(&["--nfs-server", "0:0::1"]).start();
    let volume = env.volume("data");
    assert_eq!(source_of(&volume.pv)["server"], "[::1]");
    assert_eq!(env.release(&volume), Archived);
}

#[test]
fn parameters_and_annotations_as_people_type_them_work_like_clean_ones() {
    let (env, _controller) =
        serving(json!({"archiveOnDelete": " False\r\n", "mountPermissions": "'770'", "onDelete": ""}));
    let by_parameters = env.volume("parameters");
    assert_eq!((env.mode(&by_parameters.path), env.release(&by_parameters)), (0o770, Erased));

    env.annotate_class("ondelete", "\"ARCHIVE\"");
    let mode = annotations(json!({"k8s-sigs.io/nfs-directory-mode": " 0o750\r"}));
    let by_annotations = env.filled(&env.claim_with("annotations", mode));
    assert_eq!((env.mode(&by_annotations.path), env.release(&by_annotations)), (0o750, Archived));
}

#[test]
fn an_unreadable_parameter_keeps_claims_pending_until_an_annotation_corrects_it() {
    let (env, _controller) = serving(json!({"onDelete": "remove"}));
    let cases = [
        ("archiveOnDelete", "flase"),
        ("allowSharing", "sure"),
        ("mountPermissions", "rwxr-x---"),
        ("uid", "postgres"),
        ("gid", "4294967295"),
        ("archiveRetention", "6m"),
        ("autoRestore", "2"),
    ];
    for (name, value) in cases {
        let suffix = name.to_lowercase();
        env.refused(&env.claim_with(&suffix, env.other_class(&suffix, json!({name: value}))), &[name, value]);
    }
    let claim = env.claim("data");
    env.refused(&claim, &["\"remove\"", "nfs-provisioner/onDelete"]);
    assert!(env.export.tree().is_empty());
    env.annotate_class("onDelete", "delete");
    env.bound(&claim);
}

#[test]
fn an_unknown_parameter_is_a_warning_that_names_the_nearest() {
    let env = TestEnv::new();
    let class = env.class(json!({"archiveOnDelte": "false"}));
    let _controller = env.start();
    let (volume, _) = env.archived(&env.claim("data"));
    env.event(&volume.claim.uid, "ProvisioningWarning", &["archiveOnDelte", "archiveOnDelete"]);
    env.event(text(&class["metadata"]["uid"]), "ClassWarning", &["archiveOnDelte", "archiveOnDelete"]);
}
