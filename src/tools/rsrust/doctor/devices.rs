//! Whether each RDMA port is up, has an address, and may be opened by this user.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use rsrust_rdma::{ConnectionManager, Untracked};
use rsrust_status::Reason;

use super::Findings;
use crate::ports::Port;

const CONNECTION_MANAGER: &str = "/dev/infiniband/rdma_cm";

/// Returns the ports that are worth testing.
pub fn check<'a>(ports: &'a [Port], findings: &mut Findings) -> Vec<&'a Port> {
    if ports.is_empty() {
        findings.warn(
            "device",
            "no RDMA device, so connections to other hosts stay on TCP",
            "Nothing, for programs on one host. Otherwise load the adapter's driver; a container \
             needs /dev/infiniband.",
        );
        return Vec::new();
    }
    let mut usable: Vec<_> = ports.iter().filter(|port| check_port(port, findings)).collect();
    usable.retain(|port| check_verbs_node(port, findings));
    let may_connect = check_node(Path::new(CONNECTION_MANAGER), "rdma_ucm", findings);
    if !may_connect || usable.is_empty() || !check_libraries(findings) {
        usable.clear();
    }
    usable
}

/// A spare port is common, so one that cannot be used is only a warning.
fn check_port(port: &Port, findings: &mut Findings) -> bool {
    let Port { state, link_layer, gids, .. } = port;
    let name = port.name();
    if let Some((fault, remedy)) = fault_of(port) {
        findings.warn("device", format_args!("{name} {fault}"), remedy);
        return false;
    }
    let addresses: Vec<_> = port.addresses.iter().map(ToString::to_string).collect();
    let network = format!("{} {}", port.interfaces.join(" "), addresses.join(" "));
    let rate = if port.is_soft_roce { "in software" } else { &port.rate };
    findings
        .fine("device", format!("{name} is {state}: {link_layer} {rate}, {gids} GIDs, {network}"));
    warn_if_software(port, findings);
    true
}

fn fault_of(port: &Port) -> Option<(String, &'static str)> {
    if port.is_iwarp {
        let remedy = "Switch the adapter to RoCE, if it can do both.";
        let fault = "is iWARP, where a lane would need the TCP port that its connection holds";
        Some((fault.into(), remedy))
    } else if port.state != "ACTIVE" {
        let remedy = "Check the cable and `ip link`. On InfiniBand, INIT means no subnet manager.";
        Some((format!("is {}", port.state), remedy))
    } else if port.gids == 0 {
        Some(("has no GID".into(), "Give its network interface an IP address."))
    } else if port.addresses.is_empty() {
        let remedy = "Nothing: lanes can take it as a rail, in a pod with RSRUST_RAILS=on. To test it \
                      here, give its network interface an address (IPoIB on InfiniBand).";
        Some(("has no IP address in this network namespace".into(), remedy))
    } else {
        None
    }
}

fn warn_if_software(port: &Port, findings: &mut Findings) {
    if port.is_soft_roce {
        findings.warn(
            "soft-roce",
            format_args!("{} is Soft-RoCE, which is slower than TCP", port.device),
            "Use it for testing only. For speed use an RDMA adapter, or set RSRUST_FABRIC=shm.",
        );
    }
}

fn check_verbs_node(port: &Port, findings: &mut Findings) -> bool {
    if port.node.is_none() {
        let text = format_args!("{} has no interface for programs", port.device);
        findings.fail("permissions", text, "Run `modprobe ib_uverbs`.");
    }
    port.node.as_ref().is_some_and(|node| check_node(node, "ib_uverbs", findings))
}

fn check_node(node: &Path, module: &str, findings: &mut Findings) -> bool {
    let Err(error) = File::options().read(true).write(true).open(node) else {
        findings.fine("permissions", format_args!("{} opens", node.display()));
        return true;
    };
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => {
            "Give this user read and write access (`chmod 666`, or rdma-core's udev rules). Under \
             systemd check DeviceAllow=; in a container pass --device /dev/infiniband."
                .into()
        }
        _ => format!(
            "Run `modprobe {module}`. Under systemd turn off PrivateDevices=; in a container pass \
             --device /dev/infiniband."
        ),
    };
    findings.fail("permissions", format_args!("cannot open {}: {error}", node.display()), remedy);
    false
}

fn check_libraries(findings: &mut Findings) -> bool {
    match ConnectionManager::new(&Untracked) {
        Ok(_) => {
            findings.fine("rdma-libraries", "libibverbs and librdmacm load and find a device");
            return true;
        }
        // They are not even loaded under a tiny limit, which has its own finding.
        Err(failure) if failure.reason == Reason::Memlock => {}
        Err(failure) => findings.fail_at("rdma-libraries", "libibverbs or librdmacm", &failure),
    }
    false
}
