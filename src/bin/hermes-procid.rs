//! The executable in the wheel.
#![cfg_attr(all(unix, not(test)), no_main)]

#[cfg(all(unix, not(test)))]
hermes_procid::define_main!(hermes_procid::cli::run);

#[cfg(windows)]
fn main() {
    std::process::exit(hermes_procid::cli::run(std::env::args_os().skip(1).collect()));
}

/// musl's own allocator maps and unmaps pages so often that it adds a twentieth to a short command.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;
