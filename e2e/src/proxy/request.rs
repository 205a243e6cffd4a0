//! Reads a Kubernetes API request from a connection.

use std::io::{self, BufRead};

const FORWARDED_HEADERS: [&str; 4] = ["accept", "authorization", "content-type", "user-agent"];

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    pub body: String,
    pub(super) headers: Vec<(String, String)>,
}

impl Request {
    /// The plural in its path, such as `persistentvolumes`.
    pub fn resource(&self) -> &str {
        let path = self.path.split('?').next().unwrap_or_default();
        let version_ends = if path.starts_with("/api/") { 3 } else { 4 };
        match path.split('/').skip(version_ends).collect::<Vec<_>>()[..] {
            ["namespaces", _, resource, ..] | [resource, ..] => resource,
            [] => "",
        }
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    /// Whether it asks for a page of a list.
    pub fn is_list(&self) -> bool {
        let path = self.path.split('?').next().unwrap_or_default();
        self.method == "GET" && !self.is_watch() && path.ends_with(self.resource())
    }

    /// Whether it changes anything. An access review is a POST that doesn't.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.resource().ends_with("reviews")
    }

    pub(super) fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut slots = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head).map_err(io::Error::other)?;
        let header = |name: &str| {
            let found = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(found.value).into_owned())
        };
        let mut body = vec![0; header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok(Self {
            method: parsed.method.unwrap_or_default().into(),
            path: parsed.path.unwrap_or_default().into(),
            body: String::from_utf8(body).map_err(io::Error::other)?,
            headers: FORWARDED_HEADERS.iter().filter_map(|&name| Some((name.into(), header(name)?))).collect(),
        })
    }
}
