"""One module per subcommand. Each defines a Click command or group named `cli`."""
