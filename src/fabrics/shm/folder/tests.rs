use super::*;
use crate::rendezvous::accept;

const PLACE: Place = Place { client_port: 40000, sequence_number: 0x1234_5678 };

#[test]
fn a_server_reaches_the_listener_of_its_own_place() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let (listener, name, inode) = listen(folder, PLACE).unwrap();
    sweep(folder).unwrap();
    assert!(accept(&listener).unwrap().is_none());
    assert_eq!(dial(folder, PLACE, None).unwrap().1, inode);
    assert!(accept(&listener).unwrap().is_some());

    assert_eq!(dial(folder, PLACE, Some(inode)).unwrap_err().reason, Reason::PlainPeer);
    assert!(accept(&listener).unwrap().is_none());

    let twin = Place { sequence_number: 0x1235_5678, ..PLACE };
    assert_eq!(dial(folder, twin, None).unwrap_err().reason, Reason::PlainPeer);
    drop(name);
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[test]
fn a_name_is_taken_from_the_dead_but_not_from_the_living() {
    let folder = tempfile::tempdir().unwrap();
    let (listener, name, _) = listen(folder.path(), PLACE).unwrap();
    assert_eq!(listen(folder.path(), PLACE).err().unwrap().errno, libc::EADDRINUSE);
    std::mem::forget(name);
    drop(listener);
    assert!(listen(folder.path(), PLACE).is_ok());
}

#[test]
fn a_link_in_the_folder_is_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let (listener, _name, _) = listen(folder, PLACE).unwrap();
    let file = folder.read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::rename(&file, folder.join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("elsewhere", &file).unwrap();
    assert_eq!(dial(folder, PLACE, None).unwrap_err().errno, libc::ENOTSOCK);
    assert!(accept(&listener).unwrap().is_none());
}
