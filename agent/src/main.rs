fn main() -> std::process::ExitCode {
    syshold::cli::main()
}
