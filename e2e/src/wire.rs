//! The network between restic and a repository's server, on which a test can stop a request, or cut the line.

use std::{
    io::{Read, Write, copy},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, OnceLock},
    thread,
};

/// It is given a request's method and path, and may block. If it returns false, the connection is cut.
type Hook = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// How the requests start that are refused, and the HTTP status that they get.
type Refusal = (&'static str, &'static str);

pub struct Wire {
    pub port: u16,
    hook: Arc<Mutex<Hook>>,
    refusal: Arc<OnceLock<Refusal>>,
}

fn carry(
    mut client: TcpStream,
    mut server: TcpStream,
    hook: &Mutex<Hook>,
    refusal: &OnceLock<Refusal>,
) -> std::io::Result<()> {
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || copy(&mut answers, &mut back).and(back.shutdown(Shutdown::Both)));
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        // A client sends no request before it has the answer to the last, so each starts a piece.
        let start = String::from_utf8_lossy(&buffer[..length.min(200)]).into_owned();
        let hook = hook.lock().unwrap().clone();
        if start.split_once(" HTTP/1.1\r\n").is_some_and(|(request, _)| !hook(request)) {
            break;
        }
        if let Some((_, status)) = refusal.get().filter(|(refused, _)| start.starts_with(refused)) {
            write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
            return copy(&mut client, &mut std::io::sink()).map(drop);
        }
        server.write_all(&buffer[..length])?;
    }
    server.shutdown(Shutdown::Both).and(client.shutdown(Shutdown::Both))
}

impl Wire {
    pub(crate) fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let wire = Self {
            port: listener.local_addr().expect("it is bound").port(),
            hook: Arc::new(Mutex::new(Arc::new(|_| true))),
            refusal: Arc::default(),
        };
        let (hook, refusal) = (wire.hook.clone(), wire.refusal.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (hook, refusal) = (hook.clone(), refusal.clone());
                thread::spawn(move || carry(client, TcpStream::connect(("127.0.0.1", server_port))?, &hook, &refusal));
            }
        });
        wire
    }

    /// From now on, answers each request that starts like this with this HTTP status.
    pub fn refuse(&self, start: &'static str, status: &'static str) {
        self.refusal.get_or_init(|| (start, status));
    }

    pub fn intercept(&self, hook: impl Fn(&str) -> bool + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Arc::new(hook);
    }
}
