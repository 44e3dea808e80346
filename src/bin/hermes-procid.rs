//! The executable in the wheel.

fn main() {
    std::process::exit(hermes_procid::cli::run(std::env::args_os().skip(1).collect()));
}
