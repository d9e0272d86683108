fn main() {
    // Cargo detects changes to the embedded files, but not newly added files.
    println!("cargo::rerun-if-changed=../web-static");
}
