//! Builds the executable for the wheel, since maturin leaves a `[[bin]]` out of a PyO3 wheel.
//!
//! With the `wheel` feature, OUT_DIR gets the executable at each path that it has in the wheel,
//! and pyproject.toml packs those files. Without the feature, nothing happens here.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const NAME: &str = env!("CARGO_PKG_NAME");

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "wheel") {
        return Ok(());
    }
    for input in ["src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let windows = env::var_os("CARGO_CFG_WINDOWS").is_some();
    let file = format!("{NAME}{}", if windows { ".exe" } else { "" });
    let built = build_executable(&out.join("target"))?.join(&file);

    // `supervised()` names the first copy. The installer puts the second on PATH, where a Python
    // launcher would not do: on Windows it stays between the supervisor and the parent it watches.
    let scripts = format!("hermes_procid-{}.data/scripts", env!("CARGO_PKG_VERSION"));
    for folder in ["hermes_procid/bin", &scripts] {
        fs::create_dir_all(out.join(folder))?;
        fs::copy(&built, out.join(folder).join(&file))?;
    }
    Ok(())
}

/// Returns the folder that holds the executable. The outer build has its own target folder locked.
fn build_executable(target_dir: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let profile = env::var("PROFILE")?;
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--bin", NAME, "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--target-dir")
        .arg(target_dir)
        .status()?;
    if !status.success() {
        return Err(format!("building the {NAME} executable failed: {status}").into());
    }
    Ok(target_dir.join(target).join(profile))
}
