//! Chooses the proxy for the API server by kubectl's rules.

use std::net::IpAddr;

use anyhow::Context;
use http::{Uri, uri::Authority};
use ipnet::IpNet;

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
}

fn host_of(authority: &Authority) -> String {
    authority.host().trim_matches(['[', ']']).to_lowercase()
}

/// An entry of NO_PROXY that cannot be read matches nothing.
fn matches(entry: &str, host: &str, port: u16) -> bool {
    let ip = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let Ok(entry) = entry.parse::<Authority>() else { return false };
    let name = host_of(&entry);
    let is_beneath = ip.is_none() && host.ends_with(&format!(".{}", name.trim_start_matches(['*', '.'])));
    name == "*" || ((host == name || is_beneath) && entry.port_u16().is_none_or(|only| only == port))
}

fn is_direct(server: &Uri, no_proxy: &str) -> bool {
    let host = server.authority().map(host_of).unwrap_or_default();
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    is_local || no_proxy.split(',').any(|entry| matches(entry.trim(), &host, server.port_u16().unwrap_or(443)))
}

/// `named` is the kubeconfig's `proxy-url`, to which there are no exceptions.
pub fn proxy_for(server: &Uri, named: Option<String>) -> anyhow::Result<Option<Uri>> {
    let general = || variable("HTTPS_PROXY").filter(|_| !is_direct(server, &variable("NO_PROXY").unwrap_or_default()));
    let proxy = named.filter(|url| !url.is_empty()).or_else(general);
    let url = proxy.map(|proxy| if proxy.contains("://") { proxy } else { format!("http://{proxy}") });
    url.map(|url| url.parse()).transpose().context("its proxy-url, or HTTPS_PROXY, is not a URL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_domains_networks_and_ports() {
        for (host, direct, proxied) in [
            ("api.k.test:6443", "k.test .K.test *.k.test api.k.test:6443 a,*", "pi.k.test .api.k.test k.test:443 ,"),
            ("192.0.2.1", "192.0.2.1 192.0.2.0/24 192.0.2.1:443", "2.1 192.0.2.* 192.0.2.2/32 ::/0"),
            ("[2001:db8::1]", "2001:db8:0::1 2001:db8::/32 [2001:db8::1]:443", "::1 <local>"),
        ] {
            let server = format!("https://{host}").parse().unwrap();
            assert_eq!(direct.split(' ').find(|list| !is_direct(&server, list)), None);
            assert_eq!(proxied.split(' ').find(|list| is_direct(&server, list)), None);
        }
    }
}
