//! The manual's examples run as they are written, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use preload_tests::{Site, built, quote};
use rustix::process::geteuid;

use crate::with_own_etc;

/// The others install things, or need a second host.
const PAGES: [&str; 6] =
    ["will-it-help", "rolling-out", "watching", "troubleshooting", "turning-off", "settings"];

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")
}

/// All of each `sh` block, and the lines behind a prompt in each `console` block.
fn commands(page: &str) -> String {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let lines = blocks.flat_map(|(language, text)| {
        text.lines().filter_map(move |line| match language {
            "sh" => Some(line),
            "console" => line.strip_prefix("$ "),
            _ => None,
        })
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn every_example_succeeds() {
    let folder = quote(built("rsrust").trim_end_matches("/rsrust"));
    for name in PAGES {
        let (site, page) = (Site::shm(), docs().join(name).with_extension("md"));
        // The doctor fails for a unit that needs its drop-in.
        let script = commands(&fs::read_to_string(page).expect("read a page"))
            .replace("--unit redis-server", "--unit redis-server >out || grep Environment= out");
        assert!(script.contains("rsrust "), "{name} has no example");
        // tcpdump changes its groups, which only real root may.
        let sudo = if geteuid().is_root() { r#""$@""# } else { r#"[[ $1 == tcpdump ]] || "$@""# };
        let setup =
            format!("export PATH={folder}:$PATH LD_LIBRARY_PATH={folder}; sudo() {{ {sudo}; }}");
        let run = site.a.sh(with_own_etc(&format!("{setup}\n{script}"))).run();
        assert!(!run.stderr.contains("cannot be preloaded"), "{run}");
        run.success();
    }
}

fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
    kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let pages = fs::read_dir(docs()).expect("list the pages").map(|entry| entry.unwrap().path());
    let pages = pages.chain(["../README.md", "../CHANGELOG.md"].map(|name| docs().join(name)));
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            let mut headings = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            assert!(heading.is_empty() || headings.any(|it| it == heading), "{page:?}: {link}");
        }
    }
}
