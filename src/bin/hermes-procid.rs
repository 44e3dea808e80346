//! The executable in the wheel.

// Loading libgcc_s would add a fifth to the supervisor's start-up. The Python module must keep it:
// glibc ends threads with that unwinder, and two copies cannot work on one stack.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
#[allow(unsafe_code)]
unsafe extern "C" {}

fn main() {
    std::process::exit(hermes_procid::cli::run(std::env::args_os().skip(1).collect()));
}
