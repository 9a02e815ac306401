use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use rsrust_settings::*;
use tempfile::TempDir;

mod files;

/// A directory that is both `HOME` and `/etc` for a program called `/usr/bin/redis-server`.
struct Host(TempDir);

impl Host {
    fn with_system_file(contents: impl AsRef<[u8]>) -> Self {
        let host = Self(TempDir::new().unwrap());
        host.write("system.toml", contents);
        host
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    fn load(&self, variables: &[(&str, &str)], privileged: bool) -> (Settings, Vec<Problem>) {
        Settings::load_from(Surroundings {
            variable: &|name| match name {
                "HOME" => Some(self.0.path().into()),
                _ => variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()),
            },
            program_paths: &|| vec!["/usr/bin/redis-server".into()],
            system_file: &self.0.path().join("system.toml"),
            privileged,
        })
    }
}

fn good(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Settings {
    let (settings, problems) = Host::with_system_file(file).load(variables, false);
    assert_eq!(problems, []);
    settings
}

fn rules(text: &str) -> Settings {
    good("", &[(RULES_VARIABLE, text)])
}

/// The one problem found, having checked that it turned everything off.
fn problem(file: &str, variables: &[(&str, &str)]) -> String {
    let (settings, problems) = Host::with_system_file(file).load(variables, false);
    assert!(settings.is_off() && !settings.has_stock_rules());
    let [problem] = &problems[..] else { panic!("{problems:?}") };
    assert_eq!(problem.to_string().lines().count(), 1);
    problem.to_string()
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn to(settings: &Settings, server: &str) -> Policy {
    settings.policy(Role::Client, address("10.0.0.1:40000"), address(server))
}

#[test]
fn values_are_read_as_people_spell_them() {
    for size in ["65536", "65_536", "64k", "64K", "64 KiB", " 64kB ", "0.0625M"] {
        assert_eq!(good("", &[("RSRUST_RING_SIZE", size)]).ring_size, Some(65_536), "{size}");
    }
    for time in ["500", "500us", "500 µs", "0.5ms", "500000NS"] {
        assert_eq!(good("", &[("RSRUST_SPIN", time)]).spin, Duration::from_micros(500), "{time}");
    }
    assert_eq!(good("", &[("RSRUST_FABRIC", "RDMA, shm")]).fabrics, Fabrics::BOTH);
    assert_eq!(good("", &[("RSRUST_MODE", "")]).mode, Mode::Auto);
}

#[test]
fn files_are_read_as_people_save_them() {
    let plain = "version = 1\nmode = \"eager\"\nring_size = \"64k\"\n";
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [Vec<u8>; 5] = [
        plain.into(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
        b"# caf\xe9\rMODE = Eager # it's quick\r\tRing-Size=64 KiB".into(),
        b"mode = 'eager'\nring_size = 65536\nrule = [{ port = [1, 2], mode = 'off' }]".into(),
        utf16,
    ];
    for file in files {
        let settings = good(file, &[]);
        assert_eq!((settings.mode, settings.ring_size), (Mode::Eager, Some(65_536)));
    }
}

#[test]
fn a_bad_variable_is_named_with_what_it_accepts() {
    assert_eq!(
        problem("[[rule]]\nstock = true\nmode = 'require'", &[("RSRUST_MODE", "fa\nst")]),
        r#"RSRUST_MODE: bad mode "fa\nst"; expected auto, eager, require, observe or off"#
    );
    for (name, value) in [
        ("RSRUST_RING_SIZE", "100k"),
        ("RSRUST_RING_SIZE", "8k"),
        ("RSRUST_RING_SIZE", "128M"),
        ("RSRUST_MEMORY", "65.536"),
        ("RSRUST_MEMORY", "99999999999999999999999999999999999999999T"),
        ("RSRUST_SPIN", "11ms"),
        ("RSRUST_SPIN", "-1"),
        ("RSRUST_LOG", "loud"),
        ("RSRUST_TOS", "256"),
        ("RSRUST_TRUST_HOSTS", "some"),
        ("RSRUST_CONFIG", "/no/such/file"),
        ("RSRUST_CONFIG", "/dev/zero"),
        ("RSRUST_KEY_FILE", "/no/such/file"),
        ("RSRUST_RULES", "port=80"),
        ("RSRUST_RULES", "port=90-80 mode=off"),
        ("RSRUST_RULES", "subnet=10.0.0.0/33 mode=off"),
        ("RSRUST_RULES", "port=1 mode=off port=2 mode=eager"),
    ] {
        let line = problem("", &[(name, value)]);
        assert!(line.starts_with(name), "{line}");
    }
}

#[test]
fn a_bad_file_is_reported_by_line_and_cause() {
    for (file, expected) in [
        ("\r\nmode = 'eager\r\n", ":2: not valid TOML"),
        ("\n\nmdoe = 'off'", ":3: unknown setting \"mdoe\""),
        ("mode = 'off'\nMode = 'auto'", ":2: mode is already set on line 1"),
        ("novel = 1\nversion = 2", ":2: bad version \"2\"; expected 1"),
        ("[general]\nmode = 'off'", ":1: unknown section [general]"),
        ("[[rule]]\nmode = 'off'\nport = 70000", ":3: bad port \"70000\""),
        ("[[rule]]\nmode = 'off'\nport = []", ":3: bad port"),
        ("[[rule]]\nmode = 'off'\n[[rule]]\nport = 1", ":3: the rule sets nothing"),
    ] {
        let line = problem(file, &[]);
        assert!(line.contains(&format!("system.toml{expected}")), "{line}");
    }
}

#[test]
fn one_file_is_read_the_named_else_the_users_else_the_systems() {
    let host = Host::with_system_file("spin = 1\nmode = 'eager'");
    let spin = |variables| host.load(variables, false).0.spin.as_micros();
    assert_eq!(spin(&[]), 1);
    host.write(".config/rsrust.toml", "spin = 2");
    assert_eq!(spin(&[]), 2);
    assert_eq!(host.load(&[], false).0.mode, Mode::Auto);
    let named = [(CONFIG_VARIABLE, &*host.write("named.toml", "spin = 3"))];
    assert_eq!(spin(&named), 3);
    assert_eq!(spin(&[(CONFIG_VARIABLE, "/dev/null")]), 50);
}

#[test]
fn a_privileged_program_reads_only_the_system_file() {
    let host = Host::with_system_file("spin = 1");
    host.write(".config/rsrust.toml", "spin = 2");
    let variables = [("RSRUST_LOG_FILE", "/x"), (CONFIG_VARIABLE, "/y"), (RULES_VARIABLE, "z")];
    let (settings, problems) = host.load(&variables, true);
    assert_eq!((settings.spin.as_micros(), settings.log_file, problems), (1, None, vec![]));
}

#[test]
fn the_environment_beats_the_file_and_in_each_a_rule_beats_the_plain_value() {
    let file = "mode = 'off'\n[[rule]]\nport = '80-81'\nmode = 'require'";
    let settings = good(file, &[]);
    assert_eq!(to(&settings, "10.0.0.2:80").mode, Mode::Require);
    assert_eq!(to(&settings, "10.0.0.2:82").mode, Mode::Off);
    assert!(settings.may_require() && !settings.is_off());
    assert!(good(file, &[("RSRUST_MODE", "off")]).is_off());

    let settings = good(file, &[("RSRUST_MODE", "auto"), (RULES_VARIABLE, "port=81 mode=eager")]);
    let outcome = |server| (to(&settings, server).mode, to(&settings, server).by_rule);
    assert_eq!(outcome("10.0.0.2:80"), (Mode::Auto, false));
    assert_eq!(outcome("10.0.0.2:81"), (Mode::Eager, true));
    assert_eq!(settings.origin(Key::Mode), &Origin::Variable("RSRUST_MODE"));
}

#[test]
fn rules_match_the_peers_subnet_and_the_servers_port() {
    let settings = rules("role=server subnet = 10.1.0.0/16, fd00::/8 port=80 mode=off");
    let excluded =
        |local, peer| settings.policy(Role::Server, address(local), address(peer)).by_rule;
    assert!(excluded("10.0.0.1:80", "10.1.2.3:999"));
    assert!(excluded("[::1]:80", "[::ffff:10.1.2.3]:999"));
    assert!(excluded("[::1]:80", "[fd12::1]:999"));
    assert!(!excluded("10.1.2.3:80", "10.2.0.1:999"));
    assert!(!excluded("10.0.0.1:999", "10.1.2.3:80"));
    assert!(!to(&settings, "10.1.2.3:80").by_rule);
    assert!(to(&rules("subnet=::ffff:10.0.0.0/104 mode=off"), "10.9.9.9:1").by_rule);
    assert_eq!(
        settings.rules()[0].to_string(),
        "role=server subnet=10.1.0.0/16,fd00::/8 port=80 mode=off"
    );
}

#[test]
fn rules_match_the_program_by_name_path_or_prefix() {
    let matches = |program| rules(&format!("program={program} mode=off")).has_rules();
    assert!(
        ["redis-server", "redis*", "nginx,redis-server", "/usr/bin/*"].into_iter().all(matches)
    );
    assert!(!["redis", "/opt/redis-server", "usr*"].into_iter().any(matches));
}

#[test]
fn each_field_comes_from_the_first_rule_that_sets_it() {
    let policy =
        to(&rules("port=80 mode=eager; mode=off fabric=rdma dial_public=on;"), "10.0.0.2:80");
    assert_eq!((policy.mode, policy.fabrics.shm, policy.dial_public), (Mode::Eager, false, true));
    assert!(!policy.stock);
}

#[test]
fn trust_hosts_is_accepted_and_changes_nothing() {
    let rules = [("RSRUST_RULES", "port=80 trust_hosts=on"), ("RSRUST_TRUST_HOSTS", "on")];
    let [with, without] = [good("trust_hosts = on", &rules), good("", &[])];
    assert_eq!(to(&with, "10.0.0.2:80"), to(&without, "10.0.0.2:80"));
}

#[test]
fn a_rule_overrides_the_traffic_class() {
    let rules = "port=80 tos=0x6A; port=81 tos=auto";
    let settings = good("tos = 32", &[("RSRUST_RULES", rules)]);
    let policies = ["10.0.0.2:80", "10.0.0.2:81", "10.0.0.2:82"].map(|at| to(&settings, at));
    assert_eq!(policies.map(|policy| policy.tos), [Some(106), None, Some(32)]);
}

#[test]
fn a_listener_takes_stock_clients_if_any_peer_may_be_one() {
    let listens = |text| rules(text).stock_listener(address("0.0.0.0:5001"));
    assert!(listens("port=5001 stock=on"));
    assert!(listens("subnet=10.0.0.0/8 stock=on; stock=off"));
    assert!(listens("subnet=10.0.0.0/8 stock=off; stock=on"));
    assert!(!listens("role=client stock=on"));
    assert!(!listens("port=5001 stock=off; stock=on"));
    assert!(!listens("mode=off; stock=on"));
    assert!(!listens(""));
}

#[test]
fn the_key_is_found_beside_the_file_and_never_shown() {
    let host = Host::with_system_file("key_file = 'key'");
    host.write("key", "0123456789abcdef\r\n");
    let (settings, _) = host.load(&[], false);
    assert_eq!(settings.secret(), Some(&b"0123456789abcdef"[..]));
    assert!(format!("{settings:?}").contains("<secret>"));

    host.write("key", "0123456789abcde\n");
    let (settings, problems) = host.load(&[], false);
    assert!(settings.is_off() && problems[0].cause.contains("holds 15 bytes"));
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let file = "spin = 1.5ms\n[[rule]]\nsubnet = ['::/0'] # é\nport = 1-2\nmode = \"off\"\n";
    for position in 0..file.len() {
        for byte in *b"\0\n\"'=[.\xff" {
            let mut damaged = file.as_bytes().to_vec();
            damaged[position] = byte;
            let (settings, problems) = Host::with_system_file(damaged).load(&[], false);
            assert_eq!(settings.mode == Mode::Off, !problems.is_empty());
        }
    }
}
