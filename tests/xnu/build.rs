//! Makes the library, and none of its dependencies, choose its code for macOS.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=target_os=\"macos\"");
}
