//! Files in every form that users save them in, and of the largest size.

use super::*;

#[test]
fn every_encoding_is_read_with_and_without_quotes() {
    let quoted = "# caf\u{e9}\r\nring_size = \"64k\"\r\n[[rule]]\r\nsubnet = \"10.0.0.0/8\"\r\nmode = \"off\"\r\n";
    for text in [quoted.to_owned(), quoted.replace('"', "")] {
        let marked = format!("\u{feff}{text}");
        let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
        let (little, big): (Vec<u8>, Vec<u8>) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
        let with_stray_newline = [&little[..], b"\n"].concat();
        for file in [text.into(), marked.into(), little, big, with_stray_newline] {
            let settings = good(file, &[]);
            assert_eq!(settings.ring_size, Some(65_536));
            assert_eq!(to(&settings, "10.1.2.3:80").mode, Mode::Off);
        }
    }
}

#[test]
fn subnets_are_read_as_people_spell_them() {
    for (written, shown) in [
        ("10.1.2.3", "10.1.2.3/32"),
        ("10.1.2.3/08", "10.1.2.3/8"),
        ("::ffff:10.1.2.3", "10.1.2.3/32"),
        ("[::ffff:10.0.0.0]/104", "10.0.0.0/8"),
        ("0.0.0.0/0", "0.0.0.0/0"),
    ] {
        let settings = rules(&format!("subnet={written} mode=off"));
        assert_eq!(settings.rules()[0].to_string(), format!("subnet={shown} mode=off"));
        assert!(to(&settings, "10.1.2.3:80").by_rule && !to(&settings, "[fd00::1]:80").by_rule);
    }
    problem("", &[(RULES_VARIABLE, "subnet=::ffff:10.0.0.0/95 mode=off")]);
}

/// Work that grew with the square of the number of rules would take minutes here.
#[test]
fn tens_of_thousands_of_rules_are_read_and_matched() {
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let host = |n: u16| format!("10.1.{}.{}", n >> 8, n & 0xff);
        let pair =
            |n| format!("[[rule]]\nport={n}\nmode=off\n[[rule]]\nsubnet={}\nmode=eager\n", host(n));
        let settings = good((1..=14_000).map(pair).collect::<String>(), &[]);
        assert!(settings.rules()[27_999].origin.to_string().ends_with(":83998"));
        for n in 2..14_000 {
            let mode = |port: u16| to(&settings, &format!("{}:{port}", host(n))).mode;
            assert_eq!([n, n + 1, 20_000].map(mode), [Mode::Off, Mode::Eager, Mode::Eager]);
        }
        assert!(!settings.stock_listener(address("0.0.0.0:80")));

        let unknown: String = (0..100_000).map(|n| format!("k{n}=1\n")).collect();
        done.send(Host::with_system_file(unknown).load(&[], false).1.len())
    });
    assert_eq!(finished.recv_timeout(Duration::from_secs(90)), Ok(20));
}
