//! Relaxed ordering, ECE and the time-out, on providers that have them and on those that do not.

use preload_tests::Site;

use super::{finish_on_an_unbroken_lane, strict, strict_site};
use crate::stress::{Role, Stage, Stream};

/// Each end has a profile and some variables. Returns their logs.
fn logs_of(site: &Site, ends: [(&str, &[(&str, &str)]); 2]) -> [String; 2] {
    let [server, client] = ends.map(|(profile, variables)| {
        move |command| {
            variables.iter().fold(strict(command, profile), |it, (name, value)| it.env(name, value))
        }
    });
    finish_on_an_unbroken_lane(Stream::start(Stage::new(site), Role::Server, "", server, client))
}

fn both_ends_take_the_options_they_share(site: &Site) {
    let ends = [("mlx5", &[("STRICT_ECE", "3")][..]), ("mlx5", &[("STRICT_ECE", "6")])];
    for log in logs_of(site, ends) {
        assert!(log.contains("strict: ece 0x2\n"), "{log}");
        assert!(log.contains("ordering relaxed") && !log.contains("ordering strict"), "{log}");
    }
}

mod rdma {
    use super::*;

    #[test]
    fn ece_is_agreed() {
        both_ends_take_the_options_they_share(&strict_site());
    }

    #[test]
    fn ece_is_agreed_on_another_rail() {
        both_ends_take_the_options_they_share(&strict_site().on_front_end());
    }

    #[test]
    fn ece_is_not_used_if_one_end_lacks_or_forbids_it() {
        let site = strict_site();
        for other in [("irdma", &[][..]), ("mlx5", &[("RSRUST_ECE", "off")])] {
            for log in logs_of(&site, [("mlx5", &[]), other]) {
                assert!(!log.contains("strict: ece 0x"), "an option is in use: {log}");
            }
        }
    }

    #[test]
    fn an_old_library_gets_strict_ordering_and_the_time_out_is_ours_to_set() {
        let ends = [("old_mlx4", &[][..]), ("mlx5", &[("RSRUST_ACK_TIMEOUT", "100ms")])];
        let [old, tuned] = logs_of(&strict_site(), ends);
        assert!(old.contains("ordering strict") && old.contains("strict: timeout 16"), "{old}");
        assert!(tuned.contains("strict: timeout 15"), "{tuned}");
    }
}
