//! The `heter-ps` command.

fn main() -> std::process::ExitCode {
    heter_cli::internal::main()
}
