fn main() -> std::process::ExitCode {
    rocstack::main()
}
