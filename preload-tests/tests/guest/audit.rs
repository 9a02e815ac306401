//! Holds the decisions in `audit.txt` against the library and against glibc's headers.

use std::collections::BTreeSet;

use preload_tests::{Site, built, quote};

/// Prints the functions that glibc declares with a descriptor among their parameters.
const TAKE_A_DESCRIPTOR: &str = r#"
    dpkg -L libc6-dev | grep '\.h$' | grep -vE '/(bits|gnu|finclude)/|regexp|elf\.h|vm86' |
    sed 's/.*/#include <&>/' | cc -D_GNU_SOURCE -w -E -P - | tr '\n;' ' \n' |
    grep -E '\bint +\*?\w*(fd2?|filde?s|filedes|sock\w*)\b *[,)[]|pollfd|fd_set|aiocb' |
    grep -oP 'extern [^(]*?\K\w+(?= *\()'"#;

fn decided(decision: &str) -> BTreeSet<String> {
    let groups = include_str!("audit.txt").split("\n[").filter(|group| group.starts_with(decision));
    groups.flat_map(|group| group.lines().skip(1).flat_map(words)).collect()
}

fn words(text: &str) -> BTreeSet<String> {
    text.split_whitespace().map(String::from).collect()
}

fn output_of(script: &str) -> BTreeSet<String> {
    words(&Site::shm().a.sh(script).succeed())
}

#[test]
fn the_hooks_are_those_decided() {
    let hooks = quote(concat!(env!("CARGO_MANIFEST_DIR"), "/../src/preload/hooks"));
    let hooked = output_of(&format!(
        r#"nm -D --defined-only {} | awk '$2 == "T" && $3 != "rsrust_relay" {{ print $3 }}'
        cd {hooks}; cat syscall* arch/x86_64.rs | grep -oP '\bSYS_\w+' | grep -v SYS_futex"#,
        built("librsrust.so")
    ));
    let decided_hooked = decided("hooked");
    let differences: Vec<_> = hooked.symmetric_difference(&decided_hooked).collect();
    assert!(differences.is_empty(), "hooked or decided, but not both: {differences:?}");
    assert!(decided("harmless").is_disjoint(&hooked));
}

#[test]
fn every_function_that_takes_a_descriptor_has_a_decision() {
    let functions = output_of(TAKE_A_DESCRIPTOR);
    assert!(functions.contains("sendmsg") && functions.len() > 100, "{functions:?}");
    let undecided = &(&functions - &decided("hooked")) - &decided("harmless");
    assert!(undecided.is_empty(), "{undecided:?}");
}

/// A second name would be a way round the hook.
#[test]
fn every_public_alias_of_a_hooked_function_is_hooked() {
    let hooked = decided("hooked");
    let script = r#"nm -D --defined-only "$(cc -print-file-name=libc.so.6)" | grep -v PRIVATE |
        awk '/ [TW] .*@@/ { sub(/@.*/, "", $3); names[$1] = names[$1] "," $3 }
            END { for (address in names) print substr(names[address], 2) }'"#;
    for names in output_of(script) {
        let count = names.split(',').filter(|name| hooked.contains(*name)).count();
        assert!(count == 0 || count == names.split(',').count(), "{names}");
    }
}
