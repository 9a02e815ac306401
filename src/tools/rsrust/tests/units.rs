//! `rsrust doctor --unit` on unit files. Some tests need `systemd-analyze`, and none a running systemd.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder with the command, a file in the library's place, and `test.service`.
struct Service(TempDir);

impl Service {
    fn new(settings: &str) -> Self {
        let service = Self(TempDir::new_in("/tmp").unwrap());
        fs::write(service.0.path().join("librsrust.so"), "").unwrap();
        fs::create_dir(service.0.path().join("test.service.d")).unwrap();
        let unit = format!(
            "[Unit]\nPrivateUsers=yes\n[Service]\nExecStart=/bin/true\n\
             Environment=RSRUST_FABRIC=shm \"LD_PRELOAD=libm.so.6 {}\"\n{settings}\n",
            service.library()
        );
        fs::write(service.0.path().join("test.service"), unit).unwrap();
        service
    }

    fn library(&self) -> String {
        self.0.path().join("librsrust.so").display().to_string()
    }

    fn report(&self) -> Value {
        let mut doctor = Command::new(env!("CARGO_BIN_EXE_rsrust"));
        doctor.args(["doctor", "--json", "--unit"]).arg(self.0.path().join("test.service"));
        let output = doctor.output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["ok"], output.status.success(), "{report}");
        report
    }

    /// The settings in the drop-in, having checked that with it nothing is left to add.
    fn remedy(&self) -> Vec<String> {
        let drop_in = self.report()["drop_in"].as_str().unwrap_or_default().to_owned();
        fs::write(self.0.path().join("test.service.d/mended.conf"), &drop_in).unwrap();
        let after = self.report();
        assert!(after["drop_in"].is_null() && after["ok"] == true, "{after}");
        drop_in.lines().filter(|line| !line.starts_with(['#', '['])).map(String::from).collect()
    }
}

#[test]
fn the_drop_in_holds_only_what_is_missing() {
    let cases: [(&str, &[&str]); 12] = [
        ("", &[]),
        ("RestrictAddressFamilies=AF_INET AF_UNIX", &[]),
        ("RestrictAddressFamilies=AF_INET", &["RestrictAddressFamilies=AF_UNIX"]),
        ("RestrictAddressFamilies=~AF_UNIX", &["RestrictAddressFamilies=AF_UNIX"]),
        ("RestrictAddressFamilies=AF_INET\nRestrictAddressFamilies=", &[]),
        ("SystemCallFilter=@system-service\nSystemCallFilter=~ @privileged @resources", &[]),
        (
            "SystemCallFilter=~@mount \\\n# why\n  memfd_create:EPERM",
            &["SystemCallFilter=memfd_create"],
        ),
        (
            "SystemCallFilter=@system-service\r\nSystemCallFilter=~memfd_create fchmod sync\r",
            &["SystemCallFilter=fchmod memfd_create"],
        ),
        (
            "ProtectSystem=strict\nEnvironment=RSRUST_RENDEZVOUS=/run/a",
            &[r#"ReadWritePaths="/run/a""#],
        ),
        (
            "SystemCallFilter=~unlinkat\nEnvironment=RSRUST_RENDEZVOUS=/run/a",
            &["SystemCallFilter=unlinkat"],
        ),
        ("PrivateUsers=true", &["PrivateUsers=no"]),
        ("PrivateUsers=true\nPrivateUsers=Off", &[]),
    ];
    for (settings, expected) in cases {
        assert_eq!(Service::new(settings).remedy(), expected, "{settings}");
    }
}

#[test]
fn a_library_that_the_sandbox_hides_is_brought_in() {
    let service = Service::new("PrivateTmp=yes\nNoExecPaths=/\nExecPaths=/usr/lib");
    let expected =
        ["BindReadOnlyPaths", "ExecPaths"].map(|key| format!("{key}={}", service.library()));
    assert_eq!(service.remedy(), expected);
}

#[test]
fn a_bad_setting_in_the_unit_fails_it() {
    let report = Service::new("Environment=RSRUST_MODE=fast").report();
    assert!(report["ok"] == false && report.to_string().contains("bad mode"), "{report}");
}

#[test]
fn what_is_not_a_service_is_refused_by_name() {
    for unit in ["no-such-unit", "/no/such.service", "/dev/null", "/etc/passwd"] {
        let mut doctor = Command::new(env!("CARGO_BIN_EXE_rsrust"));
        let output = doctor.args(["doctor", "--unit", unit]).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(unit), "{output:?}");
    }
}
