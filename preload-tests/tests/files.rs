//! The files that the library creates are their owner's alone, whatever the umask.

use preload_tests::Site;

const TALK: &str = "/usr/bin/python3 -c '
import socket
listener = socket.create_server((\"127.0.0.1\", 0))
client = socket.create_connection(listener.getsockname())
server, _ = listener.accept()
for _ in range(100):
    client.send(b\"x\")
    server.recv(1)'";

/// The mode of the log and of the summary, once each has had a line.
fn modes_after(preparation: &str) -> String {
    let site = Site::shm();
    site.a.sh(preparation).succeed();
    let variables = "RSRUST_LOG=info RSRUST_LOG_FILE=log RSRUST_SUMMARY=summary";
    site.a.sh(format!("umask 0; {variables} {TALK}")).preload().succeed();
    site.a.sh("[[ -s log && -s summary ]]; stat -c %a log summary").succeed()
}

mod shm {
    use super::*;

    #[test]
    fn a_new_log_and_summary_are_private() {
        assert_eq!(modes_after(":"), "600\n600\n");
    }

    #[test]
    fn files_that_exist_keep_their_modes() {
        assert_eq!(
            modes_after("touch log summary; chmod 640 log; chmod 622 summary"),
            "640\n622\n"
        );
    }
}
