//! Gives the library an entry point, so that the dynamic loader can run it as a relay, and puts the
//! code that most programs run together.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,--entry=rsrust_relay");
    println!("cargo::rustc-link-arg-cdylib=-T{}/layout.ld", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=layout.ld");
}
