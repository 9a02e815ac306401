use std::net::{TcpListener, TcpStream};

use rustix::net::{self, AddressFamily, SocketType};

use super::*;
use crate::rendezvous::accept;

struct Connection {
    sent: SentSyn,
    received: ReceivedSyn,
    client: SocketAddr,
    server: SocketAddr,
}

fn connect(loopback: &str, tag: Tag) -> Connection {
    let listener = TcpListener::bind((loopback, 0)).unwrap();
    keep_syns(&listener);
    let server = listener.local_addr().unwrap();
    let family = if server.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket(family, SocketType::STREAM, None).unwrap();
    let tagging = Tagging::begin(&socket, tag, server).unwrap();
    net::connect(&socket, &server).unwrap();
    let sent = tagging.end(&socket).unwrap();
    let (accepted, client) = listener.accept().unwrap();
    Connection { sent, received: ReceivedSyn::take(accepted).unwrap(), client, server }
}

#[test]
fn a_server_reaches_only_the_client_that_sent_its_syn() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, (tag, _lock)) = (folder.path(), lease(folder.path(), 1).unwrap());
    let [own, other] = ["127.0.0.1", "::1"].map(|loopback| connect(loopback, tag));
    for (Connection { sent, received, client, server }, wrong) in [(&own, &other), (&other, &own)] {
        let (listener, _name, meeting) = listen(folder, *sent, *client, *server).unwrap();
        // Another process's sweep leaves a live listener alone.
        lease(folder, 2).unwrap();
        assert!(accept(&listener).unwrap().is_none());
        assert_eq!(dial(folder, *received, *client, *server).unwrap().1, meeting);
        assert!(accept(&listener).unwrap().is_some());
        let refusal = dial(folder, wrong.received, *client, *server).unwrap_err();
        assert_eq!(refusal.reason, Reason::PlainPeer);
    }
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[test]
fn a_link_in_the_folder_is_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, (tag, _lock)) = (folder.path(), lease(folder.path(), 1).unwrap());
    let Connection { sent, received, client, server } = connect("127.0.0.1", tag);
    let (listener, _name, _) = listen(folder, sent, client, server).unwrap();
    let file = folder.read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::rename(&file, folder.join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("elsewhere", &file).unwrap();
    assert_eq!(dial(folder, received, client, server).unwrap_err().errno, libc::ENOTSOCK);
    assert!(accept(&listener).unwrap().is_none());
}

#[test]
fn a_plain_clients_syn_has_no_tag() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    keep_syns(&listener);
    let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    assert_eq!(ReceivedSyn::take(listener.accept().unwrap().0), None);
}
