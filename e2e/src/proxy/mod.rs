//! Stands between the controller and the real API server, to count requests and to make them go wrong.
//! It passes the client's own token on, so RBAC still applies.

mod request;

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread;

use serde_json::json;
use ureq::{Body, http};

use crate::{Api, Cluster, Gate};
pub use request::Request;

/// Whether a hook is asked before a call is made, or after it was made and before the caller hears of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Pass,
    /// Answers with this HTTP status.
    Fail(u16),
    /// Answers as an overloaded API server does: 429 in plain text, with these seconds in `Retry-After`.
    Throttle(u32),
    /// Closes the connection without an answer.
    Disconnect,
}

type Hook = Arc<dyn Fn(&Request, Phase) -> Verdict + Send + Sync>;

#[derive(Default)]
struct State {
    hook: Option<Hook>,
    requests: Vec<Request>,
    held: Vec<String>,
    connections: Vec<Weak<TcpStream>>,
    watches: Vec<Weak<TcpStream>>,
    away: bool,
    dropped: bool,
}

struct Shared {
    upstream: Api,
    state: Mutex<State>,
    released: Condvar,
}

pub struct Proxy {
    pub url: String,
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let address = listener.local_addr().expect("a bound address");
        let shared =
            Arc::new(Shared { upstream: cluster.api.clone(), state: Mutex::default(), released: Condvar::new() });
        let serving = shared.clone();
        thread::spawn(move || serving.accept(&listener));
        Self { url: format!("http://{address}"), address, shared }
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.state().requests.clone()
    }

    /// Replaces the hook that decides each request. It may block.
    pub fn intercept(&self, hook: impl Fn(&Request, Phase) -> Verdict + Send + Sync + 'static) {
        self.shared.state().hook = Some(Arc::new(hook));
    }

    /// Replaces the hook with one that holds the chosen requests at a gate.
    pub fn hold(&self, chosen: impl Fn(&Request, Phase) -> bool + Send + Sync + 'static) -> Gate {
        let gate = Gate::default();
        let held = gate.clone();
        self.intercept(move |request, phase| {
            if chosen(request, phase) {
                held.pass();
            }
            Verdict::Pass
        });
        gate
    }

    /// Delays the watch events of a resource, such as `persistentvolumes`, so that the client's cache goes stale.
    pub fn hold_watches(&self, resource: &str) {
        self.shared.state().held.push(resource.into());
    }

    pub fn release_watches(&self) {
        self.shared.state().held.clear();
        self.shared.released.notify_all();
    }

    /// Ends every watch with 410 Gone. The client must list again, and never sees the events that were held.
    pub fn expire_watches(&self) {
        self.fail_watches(410, "Expired");
    }

    /// Ends every watch with an error event. The events that were held are not sent on it.
    pub fn fail_watches(&self, code: u16, reason: &str) {
        let event = json!({"type": "ERROR", "object": status(code, reason)});
        for watch in self.shared.state().watches.drain(..).filter_map(|watch| watch.upgrade()) {
            drop(write_chunk(&watch, &format!("{event}\n")).and_then(|()| write_chunk(&watch, "")));
            drop(watch.shutdown(Shutdown::Both));
        }
        self.release_watches();
    }

    /// Closes every connection, and each new one until `come_back`.
    pub fn go_away(&self) {
        let mut state = self.shared.state();
        state.away = true;
        state
            .connections
            .drain(..)
            .filter_map(|open| open.upgrade())
            .for_each(|open| drop(open.shutdown(Shutdown::Both)));
    }

    pub fn come_back(&self) {
        self.shared.state().away = false;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.go_away();
        self.release_watches();
        self.shared.state().hook = None;
        self.shared.state().dropped = true;
        // Wakes the listener, so that it sees that.
        drop(TcpStream::connect(self.address));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten().map(Arc::new) {
            let mut state = self.state();
            if state.dropped {
                return;
            }
            if !state.away {
                state.connections.push(Arc::downgrade(&client));
                let shared = self.clone();
                thread::spawn(move || shared.serve(&client));
            }
        }
    }

    fn serve(&self, client: &Arc<TcpStream>) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut reader = BufReader::new(&**client);
        loop {
            let request = Request::read(&mut reader)?;
            self.state().requests.push(request.clone());
            if !self.allows(&request, Phase::Before, client)? {
                continue;
            }
            let mut response = self.forward(&request).map_err(io::Error::other)?;
            if request.is_watch() && response.status() == 200 {
                self.stream(&request, response.into_body(), client)?;
                continue;
            }
            let body = response.body_mut().with_config().read_to_string().map_err(io::Error::other)?;
            if self.allows(&request, Phase::After, client)? {
                respond(client, response.status().as_u16(), &body)?;
            }
        }
    }

    /// Asks the hook, and carries out any other verdict than `Pass`.
    fn allows(&self, request: &Request, phase: Phase, client: &TcpStream) -> io::Result<bool> {
        let hook = self.state().hook.clone();
        match hook.map_or(Verdict::Pass, |hook| hook(request, phase)) {
            Verdict::Pass => Ok(true),
            Verdict::Fail(code) => respond(client, code, &status(code, "Injected").to_string()).map(|()| false),
            Verdict::Throttle(seconds) => throttle(client, seconds).map(|()| false),
            Verdict::Disconnect => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    fn forward(&self, request: &Request) -> Result<http::Response<Body>, ureq::Error> {
        let start =
            http::Request::builder().method(&*request.method).uri(format!("{}{}", self.upstream.url, request.path));
        let builder = request.headers.iter().fold(start, |builder, (name, value)| builder.header(name, value));
        self.upstream.agent.run(builder.body(&request.body)?)
    }

    fn stream(&self, request: &Request, events: Body, client: &Arc<TcpStream>) -> io::Result<()> {
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n";
        (&**client).write_all(head.as_bytes())?;
        let this = Arc::downgrade(client);
        self.state().watches.push(this.clone());
        for event in BufReader::new(events.into_reader()).lines() {
            let is_held = |state: &mut State| state.held.iter().any(|held| held == request.resource());
            drop(self.released.wait_while(self.state(), is_held));
            write_chunk(client, &format!("{}\n", event?))?;
        }
        self.state().watches.retain(|watch| !watch.ptr_eq(&this));
        write_chunk(client, "")
    }
}

fn status(code: u16, reason: &str) -> serde_json::Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": "a fault made by the test",
    })
}

fn respond(mut client: &TcpStream, code: u16, body: &str) -> io::Result<()> {
    let head = format!("HTTP/1.1 {code} \r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    client.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}

fn throttle(mut client: &TcpStream, seconds: u32) -> io::Result<()> {
    let body = "Too many requests, please try again later.\n";
    let head = format!("HTTP/1.1 429 \r\nretry-after: {seconds}\r\ncontent-length: {}", body.len());
    client.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}

fn write_chunk(mut client: &TcpStream, chunk: &str) -> io::Result<()> {
    client.write_all(format!("{:x}\r\n{chunk}\r\n", chunk.len()).as_bytes())
}
