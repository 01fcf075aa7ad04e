//! The `otela` command.

fn main() -> std::process::ExitCode {
    otela::main()
}
