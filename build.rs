//! Builds the executable for the wheel, since maturin leaves a `[[bin]]` out of a PyO3 wheel.
//!
//! With the `wheel` feature, OUT_DIR gets the executable at each path that it has in the wheel,
//! and pyproject.toml packs those files. Without the feature, nothing happens here.
//!
//! If `HERMES_PROCID_EXECUTABLE` names a file, that is packed instead. A release's Linux wheels get
//! the static executable of scripts/build-executable.sh in this way.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const NAME: &str = env!("CARGO_PKG_NAME");
const PREBUILT: &str = "HERMES_PROCID_EXECUTABLE";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "wheel") {
        return Ok(());
    }
    println!("cargo::rerun-if-env-changed={PREBUILT}");

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let windows = env::var_os("CARGO_CFG_WINDOWS").is_some();
    let file = format!("{NAME}{}", if windows { ".exe" } else { "" });
    let built = match env::var(PREBUILT) {
        Ok(path) if !path.is_empty() => {
            println!("cargo::rerun-if-changed={path}");
            PathBuf::from(path)
        }
        _ => build_executable(&out.join("target"))?.join(&file),
    };

    // `supervised()` names the first copy. The installer puts the second on PATH, where a Python
    // launcher would not do: on Windows it stays between the supervisor and the parent it watches.
    let scripts = format!("hermes_procid-{}.data/scripts", python_version()?);
    for folder in ["hermes_procid/bin", &scripts] {
        fs::create_dir_all(out.join(folder))?;
        fs::copy(&built, out.join(folder).join(&file))
            .map_err(|error| format!("{}: {error}", built.display()))?;
    }
    Ok(())
}

/// The crate's version as the wheel's folders spell it: `0.3.0-rc.1` is `0.3.0rc1` (PEP 440).
fn python_version() -> Result<String, Box<dyn Error>> {
    let version = env!("CARGO_PKG_VERSION");
    let Some((release, prerelease)) = version.split_once('-') else { return Ok(version.into()) };
    match prerelease.split_once('.') {
        Some(("dev", number)) => Ok(format!("{release}.dev{number}")),
        Some(("alpha", number)) => Ok(format!("{release}a{number}")),
        Some(("beta", number)) => Ok(format!("{release}b{number}")),
        Some(("rc", number)) => Ok(format!("{release}rc{number}")),
        _ => Err(format!("{version}: write a prerelease as dev.N, alpha.N, beta.N or rc.N").into()),
    }
}

/// Whether this is a native build on Linux, and the machine has glibc as a static library.
fn has_static_glibc() -> bool {
    let is_native = env::var("HOST") == env::var("TARGET") && env::var_os("RUSTC_LINKER").is_none();
    let found = || Command::new("cc").arg("-print-file-name=libc.a").output();
    is_native
        && env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux")
        && found().is_ok_and(|found| found.stdout.starts_with(b"/"))
}

/// The outer build's compiler flags, with the C runtime linked statically where that is possible.
///
/// On musl and MSVC the executable would otherwise need `libgcc_s` or `VCRUNTIME140.dll`, which a
/// clean machine lacks. With glibc, the dynamic loader would add a tenth to each short command.
/// rustc lets this flag win over the `-crt-static` that maturin passes for the Python module.
fn rustflags() -> Result<String, Box<dyn Error>> {
    let outer = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let mut flags = Vec::from_iter(outer.split_terminator('\x1f'));
    if matches!(env::var("CARGO_CFG_TARGET_ENV").as_deref(), Ok("musl" | "msvc")) {
        flags.push("-Ctarget-feature=+crt-static");
    } else if has_static_glibc() {
        // At a fixed address there is nothing to relocate, so all keepers share those pages.
        flags.extend(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"]);
    }
    Ok(flags.join("\x1f"))
}

/// Returns the folder that holds the executable. The outer build has its own target folder locked.
fn build_executable(target_dir: &Path) -> Result<PathBuf, Box<dyn Error>> {
    for input in ["src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = env::var("TARGET")?;
    let profile = env::var("PROFILE")?;
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--bin", NAME, "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--target-dir")
        .arg(target_dir)
        // A keeper waits on system calls, so smaller code costs it no speed, and saves memory.
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "s")
        .env("CARGO_ENCODED_RUSTFLAGS", rustflags()?)
        .status()?;
    if !status.success() {
        return Err(format!("building the {NAME} executable failed: {status}").into());
    }
    Ok(target_dir.join(target).join(profile))
}
