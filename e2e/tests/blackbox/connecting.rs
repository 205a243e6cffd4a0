//! A kubeconfig and an environment that work with kubectl work with the commands too.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use crate::steps::*;

/// Leads to 127.0.0.1 without a resolver, and yet counts as a name, so a proxy applies to it.
const REMOTE: &str = "127.1";
/// A name in the API server's certificate.
const CERTIFIED: &str = "kubernetes";

/// An HTTP proxy that takes every CONNECT to the test's API server, whatever host is asked for.
struct Tunnel {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Tunnel {
    fn to(env: &TestEnv) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tunnel = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let (server, requests) = (env.api.url.replace("https://", ""), tunnel.requests.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, requests) = (server.clone(), requests.clone());
                thread::spawn(move || Self::relay(&client, &server, &requests));
            }
        });
        tunnel
    }

    fn relay(mut client: &TcpStream, server: &str, requests: &Mutex<Vec<String>>) -> io::Result<()> {
        let head: Vec<_> =
            BufReader::new(client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        requests.lock().unwrap().push(head.join("\n"));
        let server = TcpStream::connect(server)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            drop(io::copy(&mut from, &mut to));
            to.shutdown(Shutdown::Both)
        };
        thread::scope(|scope| {
            scope.spawn(|| pass(client, &server));
            pass(&server, client)
        })
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The requests since the last call.
    fn take(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).join("\n")
    }
}

fn administrators(env: &TestEnv) -> Value {
    serde_json::from_slice(&fs::read(&env.cluster.kubeconfig).unwrap()).unwrap()
}

fn saved(config: &Value) -> PathBuf {
    let path = scratch_dir("client").join("kubeconfig");
    fs::write(&path, config.to_string()).unwrap();
    path
}

fn with_host(env: &TestEnv, host: &str) -> Value {
    let mut config = administrators(env);
    config["clusters"][0]["cluster"]["server"] = env.api.url.replace("127.0.0.1", host).into();
    config["clusters"][0]["cluster"]["tls-server-name"] = CERTIFIED.into();
    config
}

fn with_user(env: &TestEnv, user: Value) -> Value {
    let mut config = administrators(env);
    config["users"][0]["user"] = user;
    config
}

/// A command that succeeds only if it can read the cluster.
fn using<'a>(env: &'a TestEnv, config: &Value) -> Launch<'a> {
    env.controller().env("KUBECONFIG", saved(config)).args(&["volumes"])
}

#[test]
fn a_proxy_is_used_however_it_is_named() {
    let env = TestEnv::new();
    let tunnel = Tunnel::to(&env);
    for (host, variable, value) in [
        (REMOTE, "HTTPS_PROXY", tunnel.url()),
        (REMOTE, "HTTPS_PROXY", tunnel.address.clone()),
        (REMOTE, "https_proxy", format!("{}/", tunnel.url())),
        (CERTIFIED, "HTTPS_PROXY", tunnel.url()),
    ] {
        using(&env, &with_host(&env, host)).env(variable, &value).env("NO_PROXY", ".invalid,localhost").run(&[]).ok();
        assert_says(&tunnel.take(), &[&format!("CONNECT {host}:")]);
    }

    let mut config = administrators(&env);
    config["clusters"][0]["cluster"]["proxy-url"] = tunnel.url().into();
    using(&env, &config).env("NO_PROXY", "*").run(&[]).ok();
    assert_says(&tunnel.take(), &["CONNECT 127.0.0.1:"]);
}

#[test]
fn no_proxy_and_a_server_on_loopback_bypass_the_proxy() {
    let env = TestEnv::new();
    let tunnel = Tunnel::to(&env);
    for (host, variable, value) in [
        (REMOTE, "NO_PROXY", REMOTE),
        (REMOTE, "NO_PROXY", "*"),
        // As a name, the host is in the domain "1".
        (REMOTE, "NO_PROXY", "1"),
        (REMOTE, "no_proxy", "localhost, .invalid,*.test,192.0.2.0/24,::1,127.1"),
        (REMOTE, "NO_PROXY", ",localhost,,127.1,"),
        (REMOTE, "NO_PROXY", "<local>,192.0.2.*,a.invalid;b.invalid,192.0.2.0/33,127.1"),
        ("127.0.0.1", "NO_PROXY", ""),
        ("localhost", "NO_PROXY", ".invalid"),
    ] {
        let outcome =
            using(&env, &with_host(&env, host)).env("HTTPS_PROXY", tunnel.url()).env(variable, value).run(&[]);
        assert!(outcome.success && tunnel.take().is_empty(), "{host} with {variable}={value}: {outcome:?}");
    }
}

#[test]
fn a_list_of_kubeconfigs_is_merged_and_may_name_missing_files() {
    let env = TestEnv::new();
    let whole = env.cluster.kubeconfig.display();
    let missing = scratch_dir("client").join("missing").display().to_string();
    let [users, rest] = [json!({"clusters": [], "contexts": []}), json!({"users": []})]
        .map(|patch| saved(&merged(administrators(&env), &patch)).display().to_string());
    let empty = scratch_dir("client").join("empty");
    fs::write(&empty, "").unwrap();
    let run = |list: &str| env.controller().env("KUBECONFIG", list).run(&["volumes"]);
    for list in [
        format!("{missing}:{whole}"),
        format!(":{whole}:{missing}:"),
        format!("{users}:{missing}:{rest}"),
        format!("{}:{whole}", empty.display()),
    ] {
        run(&list).ok();
    }
    assert_says(&run(&missing).refused(), &[&missing]);
}

#[test]
fn a_context_is_chosen_by_name() {
    let env = TestEnv::new();
    let mut config = administrators(&env);
    let stranger = json!({"name": "stranger", "context": {"cluster": "e2e", "user": "stranger"}});
    config["contexts"].as_array_mut().unwrap().push(stranger);
    config["users"].as_array_mut().unwrap().push(json!({"name": "stranger", "user": {"token": "wrong"}}));
    for current in [json!("stranger"), Value::Null] {
        config["current-context"] = current;
        let launch = using(&env, &config);
        launch.run(&[]).refused();
        launch.run(&["--context", "e2e"]).ok();
        assert_says(&launch.run(&["--context=e2f"]).refused(), &["e2f", "e2e", "stranger"]);
    }
}

#[test]
fn the_servers_certificate_is_checked_as_the_kubeconfig_says() {
    let env = TestEnv::new();
    let mut config = administrators(&env);
    let server = config["clusters"][0]["cluster"].take();
    let authority = run(Command::new("base64").args(["-w0", text(&server["certificate-authority"])])).ok();
    for (patch, works) in [
        (json!({"certificate-authority": null, "certificate-authority-data": authority}), true),
        (json!({"certificate-authority": null, "insecure-skip-tls-verify": true}), true),
        (json!({"certificate-authority": null}), false),
        (json!({"tls-server-name": "other.invalid"}), false),
    ] {
        config["clusters"][0]["cluster"] = merged(server.clone(), &patch);
        let outcome = using(&env, &config).run(&[]);
        assert_eq!(outcome.success, works, "{patch}: {outcome:?}");
    }
}

#[test]
fn a_credential_plugin_is_run_and_told_of_the_cluster() {
    let env = TestEnv::new();
    let version = "client.authentication.k8s.io/v1";
    let status = administrators(&env)["users"][0]["user"].take();
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
    let script = r#"echo "$KUBERNETES_EXEC_INFO" | grep -qF "$1" && echo "$2""#;
    let exec = json!({
        "apiVersion": version, "interactiveMode": "Never", "provideClusterInfo": true,
        "command": "sh", "args": ["-c", script, "sh", env.api.url, credential],
    });
    using(&env, &with_user(&env, json!({"exec": exec}))).run(&[]).ok();
}

#[test]
fn the_id_token_of_an_oidc_provider_is_sent() {
    let env = TestEnv::new();
    let account = env.rbac.iter().find(|object| object["kind"] == "ServiceAccount").unwrap();
    let token = env.cluster.token(&env.id, text(&account["metadata"]["name"]));
    let refreshable = json!({"idp-issuer-url": env.api.url, "client-id": "kubectl", "refresh-token": "unused"});
    for config in [json!({}), refreshable] {
        let provider = json!({"name": "oidc", "config": merged(config, &json!({"id-token": token}))});
        using(&env, &with_user(&env, json!({"auth-provider": provider}))).run(&[]).ok();
    }
}

#[test]
fn a_client_certificate_of_version_1_gets_the_cause_and_a_way_round() {
    let env = TestEnv::new();
    let dir = scratch_dir("certificate");
    let openssl = |arguments: &str| run(Command::new("openssl").args(arguments.split(' ')).current_dir(&dir)).ok();
    openssl("req -new -newkey rsa:2048 -nodes -subj /CN=admin -keyout key -out request");
    // Since 3.2, OpenSSL makes version 1 only when it is asked to.
    if run(Command::new("openssl").args(["req", "-help"])).stderr.contains("-x509v1") {
        openssl("req -x509v1 -config /dev/null -in request -key key -out certificate");
    } else {
        openssl("x509 -req -in request -signkey key -out certificate");
    }
    assert_says(&openssl("x509 -in certificate -noout -text"), &["Version: 1 "]);

    let user = json!({"client-certificate": dir.join("certificate"), "client-key": dir.join("key")});
    let error = using(&env, &with_user(&env, user)).run(&[]).refused();
    assert_says(&error, &["version 1", "token"]);
    assert!(!error.contains("private key"), "{error}");
}
