//! A small blocking client for the Kubernetes API. Objects are JSON values, and paths name them.

use serde_json::Value;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, http};

use crate::{PATIENCE, text};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub(crate) agent: Agent,
    pub(crate) token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "the API server answered {}: {}", self.status, self.body);
        self.body
    }

    #[track_caller]
    fn unless_absent(self) -> Option<Value> {
        (self.status != 404).then_some(self).map(Self::ok)
    }
}

impl Api {
    pub fn new(url: &str, authority_pem: &[u8], token: &str) -> Self {
        let roots = parse_pem(authority_pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        #[expect(deprecated, reason = "ring is what the binary uses, and a second library would slow every build")]
        let crypto = rustls::crypto::ring::default_provider().into();
        let tls =
            TlsConfig::builder().root_certs(RootCerts::from(roots)).unversioned_rustls_crypto_provider(crypto).build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(32)
            .max_idle_connections_per_host(32)
            .build();
        Self { url: url.into(), agent: config.into(), token: token.into() }
    }

    /// A patch is a JSON merge patch.
    pub fn try_request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply, ureq::Error> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", content_type)
            .body(body.map(Value::to_string).unwrap_or_default())?;
        let request = self.agent.configure_request(request).timeout_global(Some(PATIENCE)).build();
        let mut response = self.agent.run(request)?;
        let body = response.body_mut().with_config().read_to_string()?;
        Ok(Reply { status: response.status().as_u16(), body: serde_json::from_str(&body).unwrap_or(body.into()) })
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Reply {
        self.try_request(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        self.request("GET", path, None).unless_absent()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.request("GET", path, None).ok()["items"].take()).unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.request("POST", &collection_of(object), Some(object)).ok()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.request("PATCH", path, Some(patch)).ok()
    }

    /// Asks for deletion and does not wait. An object that is already gone is fine.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.request("DELETE", path, None).unless_absent();
    }
}

/// The API path of an object that has its `apiVersion` and `kind`.
pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), text(&object["metadata"]["name"]))
}

fn collection_of(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version == "v1" { "api" } else { "apis" };
    let kind = text(&object["kind"]).to_lowercase();
    let ending = match kind.as_str() {
        "endpoints" => "",
        _ if kind.ends_with('s') => "es",
        _ => "s",
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{kind}{ending}"),
        None => format!("/{root}/{version}/{kind}{ending}"),
    }
}
