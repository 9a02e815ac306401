//! What an operator does with programs that are running.

mod answers;
mod compose;
mod manual;
mod observe;
mod stream;
mod switch;
mod upgrade;

use preload_tests::{Command, Host, built, quote};
use serde_json::Value;

fn rsrust<'host>(host: &'host Host, arguments: &str) -> Command<'host> {
    host.sh(format!("{} {arguments}", quote(&built("rsrust"))))
}

#[track_caller]
fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in:\n{text}"))
}

#[track_caller]
fn report(host: &Host, arguments: &str) -> Value {
    json(&rsrust(host, &format!("{arguments} --json")).succeed())
}

/// Wraps a script so that its /etc is the folder `etc`, where `rsrust off --host` harms nobody.
fn with_own_etc(script: &str) -> String {
    let script = quote(&format!("mount --no-mtab --bind etc /etc\n{script}"));
    format!(
        "[[ -d etc ]] || {{ mkdir etc; cp -dR /etc/{{alternatives,ld.so.cache,passwd,group}} etc; }}
        unshare $( ((EUID)) && echo --map-root-user) --mount bash -eo pipefail -c {script}"
    )
}

/// A text with its layout taken out.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The manual's first block of code in this language.
fn recipe(language: &str) -> &'static str {
    let manual = include_str!("../../../docs/rolling-out.md");
    let (_, rest) = manual.split_once(&format!("```{language}\n")).expect("such a block");
    rest.split_once("```").expect("its end").0
}
