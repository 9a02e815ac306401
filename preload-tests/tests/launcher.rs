//! `rsrust run`: the program gets the library, and its caller notices nothing else.

use preload_tests::{Output, Site, built, quote};

fn run(site: &Site, script: &str) -> Output {
    site.a.sh(format!("rsrust={}\n{script}", quote(&built("rsrust")))).run()
}

#[test]
fn it_adds_the_library_once_after_an_existing_preload() {
    let script = "LD_PRELOAD=libm.so.6 $rsrust run -- $rsrust run -- printenv LD_PRELOAD";
    let preload = run(&Site::shm(), script).quiet_success();
    assert!(
        preload.starts_with("libm.so.6:/") && preload.ends_with("/librsrust.so\n"),
        "{preload}"
    );
    assert_eq!(preload.matches("librsrust").count(), 1);
}

#[test]
fn it_works_from_a_folder_with_a_space_in_its_name() {
    let script = format!(
        "mkdir 'a b'; cp $rsrust {} 'a b'; 'a b/rsrust' run -- cat /proc/self/maps",
        quote(&built("librsrust.so"))
    );
    assert!(run(&Site::shm(), &script).quiet_success().contains("a b/librsrust.so"));
}

#[test]
fn it_passes_on_the_status_and_signals() {
    let site = Site::shm();
    for options in ["", "--summary"] {
        let status = |command| run(&site, &format!("$rsrust run {options} -- {command}")).status;
        assert_eq!(status("sh -c 'exit 42'"), 42);
        assert_eq!(status("sh -c 'kill -USR2 $$'"), 140);
        assert_eq!(status("no-such-program"), 127);
        assert_eq!(status("/etc/passwd"), 126);

        let script = format!(
            "rm -f ready
            $rsrust run {options} -- sh -c 'trap \"exit 7\" TERM; >ready; while sleep 0.05; do :; done' &
            until [[ -f ready ]]; do sleep 0.02; done
            kill $!; wait $!"
        );
        assert_eq!(run(&site, &script).status, 7);

        let signal_state = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
        let both = format!("trap '' USR1; {signal_state}; $rsrust run {options} -- {signal_state}");
        let states = run(&site, &both).success();
        let (direct, launched) = states.split_at(states.len() / 2);
        assert_eq!(direct, launched);
    }
}

#[test]
fn it_warns_of_programs_that_cannot_be_accelerated() {
    let site = Site::shm();
    let warning = |script| run(&site, script).stderr;
    assert!(warning("$rsrust run -- ldconfig --version").contains("is statically linked"));
    let go = "objcopy --add-section .go.buildinfo=/etc/passwd /bin/true go; $rsrust run -- ./go";
    assert!(warning(go).contains("is a Go program"));
    assert_eq!(warning("$rsrust run -- true"), "");

    let script = format!("cp {} {} .", quote(&built("rsrust")), quote(&built("librsrust.so")));
    site.a.sh(script).succeed();
    let setuid = site.a.sh("./rsrust run -- mount --version").unprivileged().run();
    assert!(setuid.stderr.contains("is setuid"), "{setuid}");
}

#[test]
fn a_bad_option_stops_it_but_a_bad_variable_does_not() {
    let site = Site::shm();
    let refused = run(&site, "$rsrust run --ring-size 3k -- echo ran");
    assert_eq!((refused.status, &*refused.stdout), (2, ""));
    assert!(refused.stderr.contains("expected auto, or a power of two"), "{refused}");
    assert_eq!(run(&site, "RSRUST_RING_SIZE=3k $rsrust run -- echo ran").success(), "ran\n");
}

#[test]
fn the_summary_gives_paths_and_reasons_even_for_a_killed_program() {
    let site = Site::shm();
    let script = "
        $rsrust run --summary -- socat -u TCP-LISTEN:5001,ignoreeof /dev/null 2>server &
        $rsrust run --summary -- socat -u /dev/zero,readbytes=100000000 TCP:127.0.0.1:5001,retry=99,interval=0.05 2>client
        kill $!; wait $! || true
        cat server client";
    let summaries = run(&site, script).success();
    let shares = summaries.lines().filter(|line| line.starts_with("shm "));
    let shares: Vec<f64> =
        shares.map(|line| line.rsplit([' ', '%']).nth(1).unwrap().parse().unwrap()).collect();
    assert!(shares.len() == 2 && shares.iter().all(|share| *share > 50.0), "{summaries}");

    let script = "
        socat -u TCP-LISTEN:5002 /dev/null &
        until ss -ltn | grep -q :5002; do sleep 0.02; done
        $rsrust run --json --rule 'port=5002 mode=off' -- socat -u /dev/zero,readbytes=1000 TCP:127.0.0.1:5002";
    let summary = run(&site, script);
    assert!(summary.stderr.contains(r#""reasons":{"rule":{"connections":1"#), "{summary}");
}
