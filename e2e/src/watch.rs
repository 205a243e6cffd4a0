//! Follows a collection, for callers that must hear of a change at once.

use std::io::{BufRead, BufReader, Lines};
use std::time::Instant;

use serde_json::Value;
use ureq::BodyReader;

use crate::{Api, PATIENCE, text};

/// The events of a collection since the watch was made. It ends after `PATIENCE` or more without any.
pub struct Watch {
    api: Api,
    path: String,
    version: String,
    heard_at: Instant,
    stream: Lines<BufReader<BodyReader<'static>>>,
}

impl Api {
    #[track_caller]
    pub fn watch(&self, path: &str) -> Watch {
        let list = self.request("GET", &format!("{path}?limit=1"), None).ok();
        self.watch_from(path, text(&list["metadata"]["resourceVersion"]))
    }

    fn watch_from(&self, path: &str, version: &str) -> Watch {
        let url =
            format!("{}{path}?watch=true&resourceVersion={version}&timeoutSeconds={}", self.url, PATIENCE.as_secs());
        let request = self.agent.get(url).header("authorization", format!("Bearer {}", self.token));
        let response = request.call().unwrap_or_else(|error| panic!("watch {path}: {error}"));
        let stream = BufReader::new(response.into_body().into_reader()).lines();
        Watch { api: self.clone(), path: path.into(), version: version.into(), heard_at: Instant::now(), stream }
    }
}

impl Iterator for Watch {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        loop {
            match self.stream.next() {
                Some(Ok(line)) => {
                    let event: Value = serde_json::from_str(&line).expect("a watch gives JSON");
                    assert!(event["type"].is_string() && event["type"] != "ERROR", "watch {}: {event}", self.path);
                    self.version = text(&event["object"]["metadata"]["resourceVersion"]).into();
                    self.heard_at = Instant::now();
                    return Some(event);
                }
                // A busy API server ends watches early.
                _ if self.heard_at.elapsed() < PATIENCE => {
                    self.stream = self.api.watch_from(&self.path, &self.version).stream
                }
                _ => return None,
            }
        }
    }
}
