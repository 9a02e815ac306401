//! Stands in for the unwinder that Rust's standard library links, so that we need no libgcc_s.
//!
//! A panic aborts, so nothing of ours unwinds or has anything to clean up. `pthread_cancel` loads the
//! real unwinder, which passes our frames by their tables. If it asks Rust about one, these say that
//! there is nothing to do. Only this library sees them.

returning_zero!(
    "_Unwind_Backtrace, _Unwind_DeleteException, _Unwind_FindEnclosingFunction, _Unwind_GetCFA,",
    "_Unwind_GetDataRelBase, _Unwind_GetIP, _Unwind_GetIPInfo, _Unwind_GetLanguageSpecificData,",
    "_Unwind_GetRegionStart, _Unwind_GetTextRelBase, _Unwind_RaiseException, _Unwind_Resume,",
    "_Unwind_SetGR, _Unwind_SetIP"
);
