//! Servers that fork and exec for each connection: socat and sshd.

use preload_tests::{MIB, Payload, Site, on_both_fabrics};

use crate::{LANE_SHARE, PAYLOAD, serve};

fn echo_through_socat(site: &Site, payload: &Payload, program: &str) {
    let (address, port) = (&site.a.address, site.free_port());
    let _server =
        serve(site, port, format!("socat -b 65536 -t 60 TCP-LISTEN:{port},fork {program}"));
    let client = site.b.sh(format!("socat -b 65536 -t 60 - TCP:{address}:{port} <payload | cksum"));
    assert_eq!(client.preload().run().quiet_success(), payload.checksum);
}

fn socat_with_fork_and_exec(site: &Site) {
    let (payload, meter) = (Payload::create(&site.b, PAYLOAD / 2), site.meter());
    echo_through_socat(site, &payload, "EXEC:cat");
    meter.assert_lane_share(2 * payload.length, LANE_SHARE);
}

/// Here `cat` gets the socket itself, as its standard streams, so it stays on TCP.
fn socat_in_the_manner_of_inetd(site: &Site) {
    echo_through_socat(site, &Payload::create(&site.b, 2 * MIB), "EXEC:cat,nofork");
}

/// No share is asked for: sshd shares the socket with a child under a seccomp filter.
fn ssh_to_sshd(site: &Site) {
    let (payload, port) = (Payload::create(&site.a, 2 * MIB), site.free_port());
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
    let _server = serve(site, port, sshd);
    let ssh = format!(
        "chmod 600 key; ssh -F none -i key -p {port} -oBatchMode=yes -oStrictHostKeyChecking=no \
        -oUserKnownHostsFile=known {user}@{address} cat {folder}/payload | cksum"
    );
    assert_eq!(site.b.sh(ssh).preload().succeed(), payload.checksum);
}

on_both_fabrics!(
    socat_with_fork_and_exec,
    #[ignore = "slow in the lab"]
    socat_in_the_manner_of_inetd,
    #[ignore = "slow in the lab"]
    ssh_to_sshd,
);
