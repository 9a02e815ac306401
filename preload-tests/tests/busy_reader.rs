//! A reader that is always behind must not cost a TCP send for each small record.

use preload_tests::Site;

const RECORDS: u64 = 100_000;

#[test]
fn small_records_to_a_reader_that_works_between_reads_leave_tcp() {
    let site = Site::shm();
    let script = format!(
        "import os, socket, time
listener = socket.create_server(('127.0.0.1', 0))
if os.fork():
    stream, total = listener.accept()[0], 0
    while part := stream.recv(1 << 16):
        total += len(part)
        time.sleep(0.001)
    print(total)
else:
    stream = socket.create_connection(listener.getsockname())
    for _ in range({RECORDS}):
        stream.send(bytes(64))"
    );
    site.a.write_file("records.py", &script);
    let meter = site.meter();
    let total = site.a.sh("python3 records.py").preload().succeed();
    assert_eq!(total.trim(), (64 * RECORDS).to_string());
    meter.assert_lane_share(64 * RECORDS, 0.8);
}
