//! The second names under which glibc exports hooked functions.

use std::ffi::CStr;

use rsrust_os::linux::elf;

use crate::hooks::next::{self, Next};

macro_rules! aliases {
    ($($alias:ident = $name:ident,)*) => {
        $(
            #[allow(non_snake_case)]
            mod $alias {
                use super::*;

                pub static ALIAS: Alias = Alias::new(name!($alias), name!($name));

                trampoline!($alias, |_| ALIAS.target());
            }
        )*

        pub fn resolve(each: &mut dyn FnMut(&CStr, usize)) {
            for alias in [$(&$alias::ALIAS),*] {
                alias.target();
                alias.real.function().inspect(|real| each(alias.real.name, *real));
            }
        }
    };
}

aliases! {
    _IO_fclose = fclose,
    _IO_fdopen = fdopen,
    _IO_popen = popen,
    __clone = clone,
    __close = close,
    __connect = connect,
    __dup2 = dup2,
    __fcntl = fcntl,
    __fork = fork,
    __poll = poll,
    __read = read,
    __select = select,
    __send = send,
    __sigaction = sigaction,
    __vfork = vfork,
    __write = write,
}

pub struct Alias {
    real: Next,
    /// The function of the usual name that comes after our hook.
    usual: Next,
    target: Next,
}

impl Alias {
    const fn new(alias: &'static CStr, usual: &'static CStr) -> Self {
        Self { real: Next::new(alias), usual: Next::new(usual), target: Next::new(alias) }
    }

    /// Our hook, unless an interposer after us may be using the alias as its way to libc.
    fn target(&self) -> usize {
        self.target.get().unwrap_or_else(|| {
            let is_libcs = |next: &Next| next.function().is_some_and(next::is_in_glibc);
            let hook = elf::find_map(|object| {
                next::is_ours(&object).then(|| object.address_of(self.usual.name))
            });
            let hook = hook.flatten().filter(|_| is_libcs(&self.real) && is_libcs(&self.usual));
            self.target.set(hook.or_else(|| self.real.function()).unwrap_or(next::no_function()))
        })
    }
}
