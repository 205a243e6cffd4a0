//! Asks the API server whether the provisioner has the access that it needs, and writes the RBAC that would grant it.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::{
    authentication::v1::SelfSubjectReview,
    authorization::v1::{
        ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
        SubjectAccessReviewSpec,
    },
};
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};

use super::{error::ApiError, request::patiently};

const RBAC: &str = "rbac.authorization.k8s.io";
const SERVICE_ACCOUNT: &str = "system:serviceaccount:";

pub struct Needs {
    pub namespace: String,
    /// Absent without leader election.
    pub lease: Option<String>,
    pub locks: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    group: &'static str,
    resource: &'static str,
    verbs: Vec<&'static str>,
    name: Option<String>,
    /// Absent for a rule of the ClusterRole.
    namespace: Option<String>,
}

/// What a review found lacking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    denied: Vec<Rule>,
    needed: Vec<Rule>,
}

impl Needs {
    fn rules(&self) -> Vec<Rule> {
        let everywhere = |group, resource, verbs: &[&'static str]| Rule {
            group,
            resource,
            verbs: verbs.to_vec(),
            name: None,
            namespace: None,
        };
        let here = |group, resource, verbs: &[&'static str], name: Option<&String>| Rule {
            name: name.cloned(),
            namespace: Some(self.namespace.clone()),
            ..everywhere(group, resource, verbs)
        };
        let mut rules = vec![
            everywhere("", "persistentvolumes", &["get", "list", "watch", "create", "patch", "delete"]),
            everywhere("", "persistentvolumeclaims", &["get", "list", "watch"]),
            everywhere("", "persistentvolumeclaims/status", &["patch"]),
            everywhere("storage.k8s.io", "storageclasses", &["get", "list", "watch"]),
            everywhere("events.k8s.io", "events", &["create"]),
            Rule { name: Some("kube-system".into()), ..everywhere("", "namespaces", &["get"]) },
        ];
        if let Some(lease) = &self.lease {
            rules.push(here("coordination.k8s.io", "leases", &["create"], None));
            rules.push(here("coordination.k8s.io", "leases", &["get", "list", "watch", "update"], Some(lease)));
        }
        rules.extend(self.locks.iter().map(|lock| here("", "endpoints", &["list", "watch"], Some(lock))));
        rules
    }
}

impl Rule {
    fn attributes(&self, verb: &str) -> ResourceAttributes {
        let mut parts = self.resource.split('/').map(str::to_owned);
        ResourceAttributes {
            group: Some(self.group.into()),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(verb.into()),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            ..Default::default()
        }
    }

    fn describe(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        let place = self.namespace.as_ref().map_or("cluster-wide".into(), |place| format!("in namespace {place}"));
        format!("{} {}{name} {place}", self.verbs.join(", "), self.resource)
    }

    fn manifest(&self) -> Value {
        let mut rule = json!({"apiGroups": [self.group], "resources": [self.resource], "verbs": self.verbs});
        if let Some(name) = &self.name {
            rule["resourceNames"] = json!([name]);
        }
        rule
    }
}

impl Missing {
    /// One line with each verb, resource and namespace.
    pub fn describe(&self) -> String {
        format!("missing access: {}", self.denied.iter().map(Rule::describe).collect::<Vec<_>>().join("; "))
    }

    /// Whether something is lacking in the pod's namespace, or else cluster-wide.
    pub fn lacks_in(&self, namespace: bool) -> bool {
        self.denied.iter().any(|rule| rule.namespace.is_some() == namespace)
    }

    /// The roles that lack something, as YAML. Each is whole, so that applying a later one takes nothing away.
    pub fn remedy(&self, account: Option<&Account>) -> String {
        let scopes: BTreeSet<_> = self.denied.iter().map(|rule| rule.namespace.as_ref()).collect();
        let name =
            account.map_or("nfs-provisioner".into(), |account| format!("{}:{}", account.namespace, account.name));
        let mut objects = Vec::new();
        for namespace in scopes {
            let version = format!("{RBAC}/v1");
            let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
            let mut metadata = json!({"name": format!("{name}:access")});
            if let Some(namespace) = namespace {
                metadata["namespace"] = json!(namespace);
            }
            let rules = self.needed.iter().filter(|rule| rule.namespace.as_ref() == namespace);
            let rules: Vec<_> = rules.map(Rule::manifest).collect();
            objects.push(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
            objects.extend(account.map(|account| {
                json!({
                    "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
                    "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
                    "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": account.namespace}],
                })
            }));
        }
        let yaml = serde_saphyr::to_string_multiple(&objects).expect("JSON values can be written as YAML");
        let unbound = if account.is_some() { "" } else { "# Bind this to the provisioner's ServiceAccount.\n" };
        format!("---\n{unbound}{}", yaml.trim_end())
    }
}

/// Reviews `account`, or else the client's own identity.
async fn allows(client: &Client, account: Option<&Account>, action: ResourceAttributes) -> Result<bool, ApiError> {
    let resource_attributes = Some(action);
    let post = PostParams::default();
    let status = if let Some(Account { namespace, name }) = account {
        let everyone = ["system:authenticated".into(), "system:serviceaccounts".into()];
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("{SERVICE_ACCOUNT}{namespace}:{name}")),
            groups: Some(everyone.into_iter().chain([format!("system:serviceaccounts:{namespace}")]).collect()),
            resource_attributes,
            ..Default::default()
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let reviews = Api::<SubjectAccessReview>::all(client.clone());
        patiently(|| reviews.create(&post, &review)).await?.status
    } else {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
        patiently(|| reviews.create(&post, &review)).await?.status
    };
    Ok(status.is_some_and(|status| status.allowed))
}

/// What `account`, or else the client's own identity, lacks.
pub async fn review(client: &Client, needs: &Needs, account: Option<&Account>) -> Result<Option<Missing>, ApiError> {
    let needed = needs.rules();
    let mut denied = try_join_all(needed.iter().map(|rule| denied_part(client, account, rule))).await?;
    denied.retain(|rule| !rule.verbs.is_empty());
    Ok((!denied.is_empty()).then_some(Missing { denied, needed }))
}

async fn denied_part(client: &Client, account: Option<&Account>, rule: &Rule) -> Result<Rule, ApiError> {
    // In turn, since each concurrent request costs a connection.
    let mut verbs = Vec::new();
    for &verb in &rule.verbs {
        if !allows(client, account, rule.attributes(verb)).await? {
            verbs.push(verb);
        }
    }
    Ok(Rule { verbs, ..rule.clone() })
}

/// The client's ServiceAccount, if it is one. Kubernetes 1.27 does not tell.
pub async fn own_account(client: &Client) -> Option<Account> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let post = PostParams::default();
    let question = SelfSubjectReview::default();
    let user = match patiently(|| reviews.create(&post, &question)).await {
        Ok(review) => review.status?.user_info?.username?,
        // A server too old for the question forbids it, and names the user in doing so.
        Err(refusal) => refusal.to_string().split('"').find(|part| part.starts_with(SERVICE_ACCOUNT))?.to_owned(),
    };
    let (namespace, name) = user.strip_prefix(SERVICE_ACCOUNT)?.split_once(':')?;
    Some(Account { namespace: namespace.into(), name: name.into() })
}
