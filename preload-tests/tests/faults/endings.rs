//! RDMA is cut under idle lanes, and then their connections end.

use preload_tests::Site;

use crate::links::{CUT, Damage};
use crate::stress::{Figures, Role, Stage, figures};

/// Returns the client's figures, once the server has got all that it should.
fn end_on_a_cut_link(connections: u64, how: &str) -> Figures {
    let site = Site::rdma();
    let stage = Stage::new(&site);
    // The pipe keeps the job alive for as long as a forked child is.
    let arguments = format!("{connections} {how} | cat");
    let mut ends =
        Role::BOTH.map(|role| stage.command(role, "", "end", &arguments).preload().start());
    ends.iter_mut().for_each(|end| end.wait_for_output("idle"));
    let _damage = Damage::inflict(&site.a, CUT);
    stage.host(Role::Client).sh(": >end").succeed();
    let [_, client] = ends.map(|end| end.wait().success());
    figures(&client)
}

mod rdma {
    use super::*;

    /// The link takes 2 s to be found dead, and that must not be paid for each connection.
    #[test]
    fn closes_do_not_wait_in_turn() {
        let took = end_on_a_cut_link(5, "close")["took_ms"];
        assert!(took < 4000, "five closes took {took} ms");
    }

    #[test]
    #[ignore = "slow"]
    fn last_bytes_arrive_after_a_close() {
        end_on_a_cut_link(2, "send");
    }

    #[test]
    fn child_carries_on_when_the_parent_exits() {
        end_on_a_cut_link(1, "fork");
    }
}
