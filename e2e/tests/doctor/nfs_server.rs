//! Answers the calls that ask an NFS server what it serves, on one loopback port.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

const NFS: u32 = 100_003;
const MOUNT: u32 = 100_005;
const SUCCESS: u32 = 0;

pub struct ServerConfig {
    pub versions: Vec<&'static str>,
    /// Absent on a server without the mount service.
    pub exports: Option<Vec<String>>,
    /// Whether the server closes every connection without an answer.
    pub down: bool,
}

pub struct NfsServer {
    pub port: u16,
    config: Arc<Mutex<ServerConfig>>,
}

impl NfsServer {
    pub fn start(export: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let config =
            ServerConfig { versions: vec!["3", "4.0", "4.1"], exports: Some(vec![export.into()]), down: false };
        let config = Arc::new(Mutex::new(config));
        let served = config.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(stream, &served))));
        Self { port, config }
    }

    pub fn change(&self, change: impl FnOnce(&mut ServerConfig)) {
        change(&mut self.config.lock().unwrap());
    }

    /// Mount options that send every call here.
    pub fn options(&self, version: &str) -> Vec<String> {
        vec![format!("nfsvers={version}"), format!("port={}", self.port), format!("mountport={}", self.port)]
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn text(text: &str) -> Vec<u8> {
    let mut bytes = [&words(&[text.len() as u32]), text.as_bytes()].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn answer(mut stream: TcpStream, config: &Mutex<ServerConfig>) -> io::Result<()> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let mut call = vec![0; header[3].into()];
    stream.read_exact(&mut call)?;
    let call: Vec<_> = call.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word)).collect();
    let config = config.lock().unwrap();
    let serves = |start: String| config.versions.iter().any(|version| version.starts_with(&start));
    let result = match (call[3], call[4], call[5], &config.exports) {
        _ if config.down => return Ok(()),
        (NFS, major, 0, _) if serves(major.to_string()) => words(&[SUCCESS]),
        (NFS, _, 0, _) => words(&[2, 3, 4]),
        (NFS, 4, 1, _) => words(&[SUCCESS, if serves(format!("4.{}", call[11])) { 0 } else { 10_021 }, 0, 0]),
        (MOUNT, 3, 5, Some(paths)) => {
            let entry = |path: &String| [words(&[1]), text(path), words(&[1]), text("*"), words(&[0])].concat();
            [words(&[SUCCESS]), paths.iter().flat_map(entry).collect(), words(&[0])].concat()
        }
        _ => words(&[1]),
    };
    stream.write_all(&[words(&[(1 << 31) | (20 + result.len() as u32), call[0], 1, 0, 0, 0]), result].concat())
}
