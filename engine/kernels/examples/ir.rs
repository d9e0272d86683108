//! Prints the loop IR of an HLO file's instructions, or of those named.
//!
//! ```text
//! cargo run -p thunkscope-kernels --example ir -- FILE [INSTRUCTION ...]
//! ```

use std::error::Error;
use std::io::Write;

use thunkscope_hlo::{parse, read_text};
use thunkscope_kernels::{Aliasing, Target, lower_kernel};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments
        .next()
        .ok_or("missing argument: the path of an HLO text file")?;
    let names: Vec<_> = arguments.collect();
    let module = parse(&read_text(path.as_ref())?, &path)?;
    let mut out = std::io::stdout().lock();
    let mut computations = vec![module.entry()];
    while let Some(computation) = computations.pop() {
        for &id in &module[computation].instructions {
            let (name, op) = (&module[id].name, &module[id].op);
            let callees = op.sequenced_computations();
            let chosen = names.is_empty() || names.iter().any(|chosen| **chosen == **name);
            if op.is_thunk() && callees.is_empty() && chosen {
                match lower_kernel(&module, id, &Aliasing::default(), Target::Cpu) {
                    Ok(kernel) => writeln!(out, "{name}:\n{kernel}")?,
                    Err(reason) => writeln!(out, "{name}: {reason}\n")?,
                }
            }
            computations.extend(callees);
        }
    }
    Ok(())
}
