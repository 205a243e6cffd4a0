//! Against scripted servers on loopback. The tests of `doctor` in `e2e/` have a well-behaved one.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use proptest::prelude::*;

use super::*;
use crate::{model::fixtures::seeded, nfs_rpc::call};

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// An accepted reply to `call`, in two fragments. `rest` starts with its status.
fn reply(call: &[u32], rest: &[u32]) -> Vec<u8> {
    bytes(&[&[20, call[0], 1, 0, 0, 0, (1 << 31) | (4 * rest.len() as u32)], rest].concat())
}

/// `answer` gets a call's words: 3 is the program, 4 the version, 5 the procedure, and the arguments start at 10.
fn serve(answer: impl Fn(&[u32]) -> Vec<u8> + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut header = [0; 4];
            stream.read_exact(&mut header).unwrap();
            let mut call = vec![0; usize::from(header[3])];
            stream.read_exact(&mut call).unwrap();
            let words: Vec<_> = call.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word)).collect();
            stream.write_all(&answer(&words)).unwrap();
        }
    });
    port
}

fn at(port: u16) -> Server<'static> {
    Server { portmapper_port: port, ..Server::new("127.0.0.1", Some(port), None) }
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

#[test]
fn a_minor_version_without_a_clear_answer_is_not_refused() {
    let port = serve(|call| match (call[4], call.get(11)) {
        (4, None) => reply(call, &[0]),
        (4, Some(0)) => reply(call, &[0, NFS4ERR_MINOR_VERS_MISMATCH]),
        (4, Some(1)) => reply(call, &[0, NFS4_OK]),
        (4, _) => bytes(&[(1 << 31) | 20, call[0], 1, 1, 1, 5]),
        _ => reply(call, &[2, 4, 4]),
    });
    let versions = wait(at(port).versions()).unwrap();
    let four = |minor| Version { major: 4, minor: Some(minor) };
    assert_eq!(versions.served(), [four(1)]);
    assert_eq!([Version::major(3), four(0), four(2)].map(|version| versions.refuses(version)), [true, true, false]);
}

#[test]
fn the_portmapper_says_where_the_exports_are() {
    let path = u32::from_be_bytes(*b"/srv");
    let mountd = serve(move |call| reply(call, &[0, 1, 4, path, 1, 1, 0x2a << 24, 0, 1, 1, 0x2f << 24, 0, 0]));
    let portmapper = serve(move |call| reply(call, &[0, if call[10] == MOUNT { mountd.into() } else { 0 }]));
    assert_eq!(wait(at(portmapper).exports()).unwrap(), ["/srv", "/"]);
    assert!(matches!(wait(at(portmapper).registered_port(NFS, 3)), Err(RpcError::NotServed)));
}

#[test]
fn another_service_a_hang_up_and_silence_are_errors() {
    let web = serve(|_| b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec());
    assert!(matches!(wait(at(web).versions()), Err(RpcError::Garbled)));
    assert!(matches!(wait(at(serve(|_| Vec::new())).versions()), Err(RpcError::Io(_))));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(matches!(wait(at(silent.local_addr().unwrap().port()).versions()), Err(RpcError::Silent)));
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn any_reply_is_read_or_refused(words in prop::collection::vec(prop_oneof![0..6u32, any::<u32>()], 0..12)) {
        let record = bytes(&[&[(1 << 31) | (8 + 4 * words.len() as u32), call::XID, 1], &words[..]].concat());
        prop_assert!(call::results(&record).unwrap_or_default().len() < record.len());
        prop_assert!(Xdr(&bytes(&words)).text().unwrap_or_default().chars().count() <= 4 * words.len());
    }
}
