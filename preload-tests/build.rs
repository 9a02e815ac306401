fn main() {
    const SOURCE: &str = "probe/sys/control_flow.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).warnings_into_errors(true).compile("control_flow");
}
