//! A unit's namespaces, devices and limits.

use rsrust_settings::{Settings, format_size, parse_size};
use rsrust_status::Reason;

use super::{DropIn, Unit};
use crate::advice::advice;

const RDMA: &str = "RDMA";

pub fn check_namespaces(unit: &Unit, settings: &Settings, drop_in: &mut DropIn<'_>) {
    if unit.is_on("PrivateUsers")
        && !matches!(unit.value("PrivateUsers"), Some("full" | "identity"))
    {
        let user = unit.value("User").filter(|user| *user != "root");
        let known = user.map_or("root".into(), |user| format!("root or {user}"));
        let text = format!(
            "under PrivateUsers= only peers that run as {known} get a lane; others show as {}",
            Reason::UnmappedUser.name()
        );
        let purpose = format!("peers on this host that do not run as {known}");
        drop_in.suggest("users", text, "PrivateUsers=no", &purpose);
    }
    if let Some(folder) = &settings.rendezvous {
        let writable = unit.words("ReadWritePaths");
        let covers = |path: &String| folder.starts_with(path.trim_start_matches(['-', '+']));
        if unit.value("ProtectSystem") == Some("strict") && !writable.iter().any(covers) {
            let text = "ProtectSystem=strict makes the rendezvous folder read-only";
            let line = format!("ReadWritePaths=\"{}\"", folder.display());
            drop_in.suggest("network", text, &line, "connecting to containers");
        }
    } else if unit.is_on("PrivateNetwork") || unit.value("NetworkNamespacePath").is_some() {
        let remedy = advice(Reason::OtherNamespace).remedy;
        drop_in.findings.warn("network", "the service has a network namespace of its own", remedy);
    }
}

pub fn check_rdma(unit: &Unit, settings: &Settings, drop_in: &mut DropIn<'_>) {
    if unit.is_on("PrivateDevices") {
        drop_in.suggest(
            "devices",
            "PrivateDevices= hides /dev/infiniband",
            "PrivateDevices=no",
            RDMA,
        );
    }
    let allowed = unit.values("DeviceAllow");
    // ProtectClock= adds an entry of its own, and any entry closes the list.
    if !allowed.is_empty()
        || unit.is_on("ProtectClock")
        || unit.value("DevicePolicy").is_some_and(|policy| policy != "auto")
    {
        for device in ["char-infiniband_verbs", "/dev/infiniband/rdma_cm"] {
            if !allowed.iter().any(|entry| entry.starts_with(device)) {
                let text = format_args!("the device policy does not allow {device}");
                drop_in.suggest("devices", text, &format!("DeviceAllow={device} rw"), RDMA);
            }
        }
    }
    let limit = unit.value("LimitMEMLOCK").and_then(|both| both.split(':').next());
    let budget = settings.memory_budget as u64;
    if limit != Some("infinity") && limit.and_then(parse_size).is_none_or(|bytes| bytes < budget) {
        let text =
            format_args!("LimitMEMLOCK= is not set to the budget of {}", format_size(budget));
        drop_in.suggest("memlock", text, "LimitMEMLOCK=infinity", RDMA);
    }
}
