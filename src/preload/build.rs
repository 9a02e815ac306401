//! Gives the library an entry point, so that the dynamic loader can run it as a relay.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,--entry=rsrust_relay");
}
