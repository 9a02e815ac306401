//! C streams.

use crate::Workshop;

#[test]
fn written_bytes_are_counted_for_fwrite() {
    Workshop::new()
        .compile("streams", "streams.c", "")
        .passes("./streams written_bytes_are_counted");
}
