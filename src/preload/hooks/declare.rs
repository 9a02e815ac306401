//! The ways to declare a hook. Each makes a `resolve` function for [`super::linking`] to list.

/// Declares hooks through redhook. In a body, `real()` makes the program's call unchanged, and
/// `next` is libc's function. Where libc has none, an `else` block takes its place, or ENOSYS.
macro_rules! hooks {
    (
        $real:ident, $next:ident;
        $(
            $(#[$doc:meta])*
            fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $output:ty $body:block
            $(else $absent:block)?
        )*
    ) => {
        $(
            $(#[$doc])*
            #[allow(non_snake_case, clippy::unused_unit)]
            pub mod $name {
                #[allow(unused_imports)]
                use super::*;

                redhook::hook! {
                    unsafe fn $name($($arg: $type),*) -> $output => hook {
                        #[allow(unused_variables)]
                        let $next = function;
                        #[allow(unused_variables)]
                        // SAFETY: the program's own arguments.
                        let $real = move || unsafe { $next()($($arg),*) };
                        $body
                    }
                }

                type Function = unsafe extern "C" fn($($type),*) -> $output;

                /// redhook's own cache needs a stack frame, which rules out reaching libc by a jump.
                pub static NEXT: crate::hooks::next::Next = crate::hooks::next::Next::new(name!($name));

                #[inline]
                pub fn function() -> Function {
                    // SAFETY: the address is that of a function of this name, or of `absent`.
                    unsafe { std::mem::transmute::<usize, Function>(NEXT.get().unwrap_or_else(look_up)) }
                }

                #[cold]
                #[inline(never)]
                fn look_up() -> usize {
                    NEXT.set(NEXT.find().unwrap_or(absent as Function as usize))
                }

                #[allow(unused_variables, unreachable_code)]
                unsafe extern "C" fn absent($($arg: $type),*) -> $output {
                    $(return $absent;)?
                    crate::hooks::next::unsupported()
                }
            }
        )*

        pub fn resolve(each: &mut dyn FnMut(&std::ffi::CStr, usize)) {
            $(each($name::NEXT.name, $name::function() as usize);)*
        }
    };
}

/// Declares hooks that cannot be ordinary functions: they return twice, take any number of
/// arguments, or look at their return address. Each runs a preparation, which sees the first four
/// arguments, then jumps to the real function with the caller's registers and stack as they were.
macro_rules! shims {
    ($($name:ident => $prepare:expr;)*) => {
        $(
            #[allow(non_snake_case)]
            mod $name {
                #[allow(unused_imports)]
                use super::*;

                pub static NEXT: crate::hooks::next::Next = crate::hooks::next::Next::new(name!($name));

                trampoline!($name, |arguments| {
                    let prepare: fn([usize; 4]) = $prepare;
                    prepare(arguments);
                    NEXT.function().unwrap_or(crate::hooks::next::no_function())
                });
            }
        )*

        pub fn resolve(each: &mut dyn FnMut(&std::ffi::CStr, usize)) {
            $($name::NEXT.function().inspect(|next| each($name::NEXT.name, *next));)*
        }
    };
}

/// Declares hooks that take a string and any number of others, which they get as an array.
macro_rules! variadics {
    ($($name:ident => $body:expr;)*) => {
        $(
            mod $name {
                use std::ffi::{c_char, c_int};

                use super::*;

                pub static NEXT: crate::hooks::next::Next = crate::hooks::next::Next::new(name!($name));

                extern "C" fn hook(first: *const c_char, others: *const *const c_char) -> c_int {
                    ($body)(first, others)
                }

                #[unsafe(naked)]
                #[unsafe(no_mangle)]
                unsafe extern "C" fn $name() {
                    call_with_array!(hook)
                }
            }
        )*

        pub fn resolve(each: &mut dyn FnMut(&std::ffi::CStr, usize)) {
            $($name::NEXT.function().inspect(|next| each($name::NEXT.name, *next));)*
        }
    };
}

/// Exports `$name`, which jumps to the address that `$choose` returns for its first four arguments.
macro_rules! trampoline {
    ($name:ident, $choose:expr) => {
        extern "C" fn choose(a: usize, b: usize, c: usize, d: usize) -> usize {
            let choose: fn([usize; 4]) -> usize = $choose;
            choose([a, b, c, d])
        }

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            choose_and_jump!(choose)
        }
    };
}

macro_rules! name {
    ($name:ident) => {
        match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => unreachable!(),
        }
    };
}
