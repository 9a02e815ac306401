use std::env;
use std::path::Path;

fn main() {
    let compiler = |name: &str| {
        let source = format!("probe/sys/{name}.c");
        println!("cargo::rerun-if-changed={source}");
        (cc::Build::new().file(&source).warnings_into_errors(true).clone(), source)
    };
    for name in ["control_flow", "stack"] {
        compiler(name).0.compile(name);
    }

    let (build, source) = compiler("destructor");
    let library = Path::new(&env::var("OUT_DIR").expect("cargo sets it")).join("destructor.so");
    let mut link = build.get_compiler().to_command();
    let status = link.args(["-shared", &source, "-o"]).arg(library).status().expect("run cc");
    assert!(status.success(), "{source} did not build");
}
