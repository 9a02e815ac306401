//! Servers that hand each connection to another process.

use preload_tests::{Payload, Site, on_both_fabrics};

use crate::{LANE_SHARE, PAYLOAD, serve};

const HANDED_ON_SHARE: f64 = 0.9;

fn echo_through(site: &Site, payload: &Payload, server: impl Fn(u16) -> String) {
    let (address, port) = (&site.a.address, site.free_port());
    let _server = serve(site, port, server(port));
    let client = site.b.sh(format!("socat -b 65536 -t 60 - TCP:{address}:{port} <payload | cksum"));
    assert_eq!(client.preload().run().quiet_success(), payload.checksum);
}

fn echo_on_a_lane(site: &Site, share: f64, server: impl Fn(u16) -> String) {
    let (payload, meter) = (Payload::create(&site.b, PAYLOAD), site.meter());
    echo_through(site, &payload, server);
    meter.assert_lane_share(2 * payload.length, share);
}

fn socat(program: &str) -> impl Fn(u16) -> String {
    move |port| format!("socat -b 65536 -t 60 TCP-LISTEN:{port},fork {program}")
}

fn socat_with_fork_and_exec(site: &Site) {
    echo_on_a_lane(site, LANE_SHARE, socat("EXEC:cat"));
}

/// Here `cat` gets the socket itself, as its standard streams.
fn socat_in_the_manner_of_inetd(site: &Site) {
    echo_on_a_lane(site, HANDED_ON_SHARE, socat("EXEC:cat,nofork"));
}

fn passed_to_a_worker(site: &Site) {
    site.a.write_file("server.py", include_str!("../fixtures/pass_to_worker.py"));
    echo_on_a_lane(site, HANDED_ON_SHARE, |port| format!("/usr/bin/python3 server.py {port}"));
}

/// sshd runs itself again, and then leaves the key exchange to a child under a seccomp filter.
fn scp_to_sshd(site: &Site) {
    let (payload, port) = (Payload::create(&site.b, PAYLOAD), site.free_port());
    let (address, folder) = (&site.a.address, &site.a.folder);
    let prepare =
        "((EUID)) || mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N '' -f key; id -un; cat key";
    let prepared = site.a.sh(prepare).succeed();
    let (user, key) = prepared.split_once('\n').expect("a user and a key");
    site.b.write_file("key", key);
    let sshd = format!(
        "/usr/sbin/sshd -D -e -f /dev/null -h $PWD/key -oListenAddress={address}:{port} \
        -oAuthorizedKeysFile=$PWD/key.pub -oPasswordAuthentication=no -oStrictModes=no -oPidFile=none"
    );
    let sshd = format!("{sshd} '-oSubsystem=sftp internal-sftp'");
    let _server = serve(site, port, sshd);
    let scp = format!(
        "chmod 600 key; scp -F none -i key -P {port} -oBatchMode=yes -oStrictHostKeyChecking=no \
        -oUserKnownHostsFile=known payload {user}@{address}:{folder}/copy"
    );
    let meter = site.meter();
    site.b.sh(scp).preload().succeed();
    meter.assert_lane_share(payload.length, HANDED_ON_SHARE);
    assert_eq!(site.a.sh("cksum <copy").succeed(), payload.checksum);
}

/// The daemon forks for the connection, and its child forks again to receive.
fn rsync_to_its_daemon(site: &Site) {
    let (payload, port) = (Payload::create(&site.b, PAYLOAD), site.free_port());
    let (address, folder) = (&site.a.address, &site.a.folder);
    site.a.write_file(
        "rsyncd.conf",
        &format!("use chroot = no\n[files]\npath = {folder}\nread only = no\n"),
    );
    let daemon = format!(
        "rsync --daemon --no-detach --config rsyncd.conf --address {address} --port {port}"
    );
    let _server = serve(site, port, daemon);
    let meter = site.meter();
    site.b.sh(format!("rsync payload rsync://{address}:{port}/files/copy")).preload().succeed();
    meter.assert_lane_share(payload.length, HANDED_ON_SHARE);
    assert_eq!(site.a.sh("cksum <copy").succeed(), payload.checksum);
}

on_both_fabrics!(
    socat_with_fork_and_exec,
    #[ignore = "slow in the lab"]
    socat_in_the_manner_of_inetd,
    #[ignore = "slow in the lab"]
    passed_to_a_worker,
    #[ignore = "slow in the lab"]
    scp_to_sshd,
    #[ignore = "slow in the lab"]
    rsync_to_its_daemon,
);
