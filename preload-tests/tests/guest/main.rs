//! The library as a guest in an odd process: beside plug-ins, other interposers and chained signal
//! handlers. Each C program here checks itself, first on plain TCP and then preloaded.

mod audit;
mod descriptors;
mod faults;
mod filters;
mod linking;
mod signals;
mod starting;
mod streams;
mod young;

use preload_tests::Site;

/// A host on which the C files of this folder can be compiled.
struct Workshop(Site);

impl Workshop {
    fn new() -> Self {
        Self(Site::shm())
    }

    fn compile(self, output: &str, source: &str, flags: &str) -> Self {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest");
        let source = preload_tests::quote(&format!("{folder}/{source}"));
        let warnings = "-Wall -Werror -Wno-unused-function";
        self.0.a.sh(format!("cc {warnings} -O1 -pthread {source} -o {output} {flags}")).succeed();
        self
    }

    fn library(self, output: &str, source: &str, flags: &str) -> Self {
        self.compile(output, source, &format!("-shared -fPIC {flags}"))
    }

    #[track_caller]
    fn passes(&self, script: &str) {
        assert_eq!(self.0.a.sh(script).run().quiet_success(), "passed\n", "on plain TCP");
        let preloaded = self.0.a.sh(script).eager().env("EXPECT_LANES", 1);
        assert_eq!(preloaded.run().quiet_success(), "passed\n");
    }
}
